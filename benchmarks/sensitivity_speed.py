"""`sensitivity` of all parameters, and a capacity sweep, beside one cvxportfolio backtest.

    python -m benchmarks.sensitivity_speed [POLICY] [--stocks N --periods N --variant NAME]

Each figure is the CPU time of an API call on one core without the cache, from reading the data to
the resampled ranges. The exit code is 1 if all parameters cost more than `--max-ratio`.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import portexplain
from benchmarks.peer import time_fastest_setting
from benchmarks.workloads import VARIANTS, write_workload

EXECUTION = {"jobs": 1, "cache": False, "progress": False}
CAPACITY = {"parameter": "backtest.value", "values": [1e6, 1e7, 3e7, 3e8, 1e9, 1e10]}


def measure_policy(path: Path, peer_periods: int) -> float:
    """Print the timings, and return the cost of all parameters in cvxportfolio backtests."""
    calls = {
        "all parameters": portexplain.sensitivity,
        "capacity": partial(portexplain.sensitivity, **CAPACITY),
        "backtest": portexplain.backtest,
    }
    peer = time_fastest_setting(path, peer_periods)
    print(f"{'cvxportfolio':15}{peer.backtest_seconds:8.2f} s  ({peer.setting})")
    ratios = {}
    for name, call in calls.items():
        started = time.process_time()
        result = call(path, **EXECUTION)
        seconds = time.process_time() - started
        ratios[name] = seconds / peer.backtest_seconds
        count = result.get_headline_values().get("variants")
        variants = f"  {count} variants" if count else ""
        print(f"{name:15}{seconds:8.2f} s  {ratios[name]:.3f} cvxportfolio backtests{variants}")
    return ratios["all parameters"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", nargs="?", type=Path, help="by default, a synthetic policy")
    parser.add_argument("--stocks", type=int, default=431)
    parser.add_argument("--periods", type=int, default=250)
    parser.add_argument("--variant", choices=VARIANTS, default="dense tracker")
    parser.add_argument("--peer-periods", type=int, default=4, help="extrapolated to the window")
    parser.add_argument("--max-ratio", type=float, default=0.25)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        # Loads the libraries and the compiled solvers.
        portexplain.sensitivity(write_workload(directory / "warm-up", 5, 5), **EXECUTION)
        path = options.policy or write_workload(
            directory, options.stocks, options.periods, options.variant
        )
        ratio = measure_policy(path, options.peer_periods)
    sys.exit(int(ratio > options.max_ratio))


if __name__ == "__main__":
    main()
