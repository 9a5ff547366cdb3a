"""A six-edit `portexplain diff` as a whole process, beside its 64 backtests in stock cvxportfolio.

    python -m benchmarks.diff_speed [--prices FILE]

cvxportfolio runs the old and the new policy with its default solver, and the mean of the two times
stands for each of the 64. The diff starts with an empty cache and a kernel that is compiled.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

from benchmarks.peer import time_fastest_setting
from benchmarks.synthetic import make_synthetic_prices

SPREAD = 5e-4
HISTORY_ROWS = 756
OLD = {"half_life": "2y", "risk": 5, "cap": 0.05, "turnover": 0.05, "leverage": 1, "cash": 5e4}
NEW = {"half_life": "6mo", "risk": 3, "cap": 0.1, "turnover": 0.1, "leverage": 0.9, "cash": 2e5}


def write_policy(path: Path, values: dict, start: pd.Timestamp, end: pd.Timestamp) -> Path:
    forecast = {"type": "HistoricalMeanReturn", "half_life": values["half_life"]}
    objective = {
        "alpha": {"type": "ReturnsForecast", "r_hat": forecast},
        "risk": {"type": "FullCovariance", "weight": values["risk"]},
        "trading": {"type": "TransactionCost", "a": SPREAD},
    }
    constraints = {
        "long_only": {"type": "LongOnly"},
        "leverage": {"type": "LeverageLimit", "limit": values["leverage"]},
        "cap": {"type": "MaxWeights", "limit": values["cap"]},
        "turnover": {"type": "TurnoverLimit", "delta": values["turnover"]},
        "cash": {"type": "MinCashBalance", "c_min": values["cash"]},
    }
    document = {
        "data": {"prices": "prices.csv"},
        "backtest": {"start": f"{start:%Y-%m-%d}", "end": f"{end:%Y-%m-%d}"},
        "policy": {"objective": objective, "constraints": constraints},
    }
    path.write_text(json.dumps(document))
    return path


def measure_diff(old: Path, new: Path, cache: Path) -> tuple[float, dict]:
    command = [sys.executable, "-m", "portexplain", "diff", old, new, "--format", "json", "--quiet"]
    started = time.perf_counter()
    output = subprocess.check_output([*command, "--cache-dir", cache])
    return time.perf_counter() - started, json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prices", type=Path, help="a wide CSV; by default, synthetic prices")
    parser.add_argument("--stocks", type=int, default=74)
    parser.add_argument("--periods", type=int, default=252)
    options = parser.parse_args()
    row_count = HISTORY_ROWS + options.periods + 1
    if options.prices:
        table = pd.read_csv(options.prices, index_col=0, parse_dates=True)
        prices = table.iloc[-row_count:, : options.stocks]
    else:
        prices = make_synthetic_prices(options.stocks, row_count)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        prices.to_csv(directory / "prices.csv")
        window = prices.index[[HISTORY_ROWS, -1]]
        old = write_policy(directory / "old.yaml", OLD, *window)
        new = write_policy(directory / "new.yaml", NEW, *window)
        measure_diff(old, old, directory / "warm-up")
        seconds, result = measure_diff(old, new, directory / "cache")
        peer_timings = [time_fastest_setting(path, options.periods) for path in (old, new)]
    peer_seconds = sum(timing.backtest_seconds for timing in peer_timings) / 2
    old_return, new_return = (252 * timing.returns.mean() for timing in peer_timings)
    return_metric, backtests = result["metrics"]["return"], result["backtests"]
    print(f"{prices.shape[1]} stocks, {options.periods} periods, {len(result['players'])} edits")
    returns = f"{return_metric['baseline']:.4f} {return_metric['full']:.4f}"
    print(f"portexplain diff  {seconds:7.1f} s  returns {returns}")
    print(
        f"cvxportfolio      {backtests * peer_seconds:7.1f} s  "
        f"returns {old_return:.4f} {new_return:.4f}  ({backtests} x {peer_seconds:.1f} s)"
    )
    print(f"ratio             {backtests * peer_seconds / seconds:7.0f} x")


if __name__ == "__main__":
    main()
