"""CPU time of a policy as cvxportfolio objects, as a multiple of the same policy as a file.

    python -m benchmarks.object_speed [--stocks N]... [--variant NAME]... [--periods N] [--no-peer]

Both forms run in this process, on one core and without the cache. The best of the repeats counts.
"""

import argparse
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import portexplain
from benchmarks.peer import build_objects, time_fastest_setting
from benchmarks.workloads import VARIANTS, write_workload
from portexplain.io.load import load_market

MAX_TIME_RATIO = 1.2
PEER_PERIODS = 4
EXECUTION = {"jobs": 1, "cache": False, "progress": False}


def measure_cpu_seconds(calls, repeats: int) -> list[float]:
    """Interleave `calls`, so that a change in the machine's speed affects them alike."""
    best = [float("inf")] * len(calls)
    for _, (index, call) in product(range(repeats), enumerate(calls)):
        start = time.process_time()
        call()
        best[index] = min(best[index], time.process_time() - start)
    return best


def compare_forms(path: Path, budget: int, repeats: int) -> dict[str, list[float]]:
    """Return the seconds of the file and of the objects, by function."""
    spec = portexplain.load_spec(path)
    policy, simulator = build_objects(spec, load_market(spec), {})
    options = {
        "start": spec.backtest.start,
        "end": spec.backtest.end,
        "initial_value": spec.backtest.value,
        "mandatory": policy.constraints[0],
    }
    functions = {
        "backtest": partial(portexplain.backtest, **EXECUTION),
        "attribute": partial(portexplain.attribute, budget=budget, **EXECUTION),
    }
    return {
        name: measure_cpu_seconds(
            [partial(function, path), partial(function, policy, simulator, **options)], repeats
        )
        for name, function in functions.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, action="append")
    parser.add_argument("--variant", action="append", choices=VARIANTS)
    parser.add_argument("--periods", type=int, default=63)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="do not time cvxportfolio")
    arguments = parser.parse_args()
    variants = arguments.variant or ["long-only", "horizon 3", "daily factors"]
    print("| Policy | Stocks | Call | File, s | Objects, s | Ratio | cvxportfolio backtests |")
    print("|---|--:|---|--:|--:|--:|--:|")
    ratios = []
    for variant, stocks in product(variants, arguments.stocks or [20, 200]):
        with tempfile.TemporaryDirectory() as directory:
            path = write_workload(Path(directory), stocks, arguments.periods, variant)
            timings = compare_forms(path, arguments.budget, arguments.repeats)
            peer = None if arguments.no_peer else time_fastest_setting(path, PEER_PERIODS)
        for name, (file_seconds, object_seconds) in timings.items():
            ratios.append(object_seconds / file_seconds)
            backtests = f"{object_seconds / peer.backtest_seconds:.2f}" if peer else ""
            print(
                f"| {variant} | {stocks} | {name} | {file_seconds:.3f} | {object_seconds:.3f} | "
                f"{ratios[-1]:.2f} | {backtests} |",
                flush=True,
            )
    raise SystemExit(max(ratios) > MAX_TIME_RATIO)


if __name__ == "__main__":
    main()
