"""The CPU time that the paired ranges add to a six-edit `diff`, with an empty cache.

    python -m benchmarks.range_cost [--stocks 74] [--periods 252] [--budget N]

The process has already imported everything, so the ratio of a whole command is lower.
"""

import argparse
import math
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import portexplain
from benchmarks.diff_speed import HISTORY_ROWS, NEW, OLD, write_policy
from benchmarks.synthetic import make_synthetic_prices

REPETITIONS = 2


def measure_diff(old: Path, new: Path, budget: int | None, has_ranges: bool) -> float:
    # No window is long enough for this minimum, so nothing is resampled.
    disabled = patch("portexplain.games.paired.MIN_RESAMPLED_PERIODS", math.inf)
    with nullcontext() if has_ranges else disabled:
        started = time.process_time()
        portexplain.diff(old, new, budget=budget, jobs=1, cache=False)
        return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, default=74)
    parser.add_argument("--periods", type=int, default=252)
    parser.add_argument("--budget", type=int)
    options = parser.parse_args()
    prices = make_synthetic_prices(options.stocks, HISTORY_ROWS + options.periods + 1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, window = Path(temporary_directory), prices.index[[HISTORY_ROWS, -1]]
        prices.to_csv(directory / "prices.csv")
        old = write_policy(directory / "old.yaml", OLD, *window)
        new = write_policy(directory / "new.yaml", NEW, *window)
        measure_diff(old, old, None, has_ranges=True)
        without, with_ranges = (
            min(measure_diff(old, new, options.budget, has_ranges) for _ in range(REPETITIONS))
            for has_ranges in (False, True)
        )
    print(f"without {without:.2f} s, with {with_ranges:.2f} s: {with_ranges / without - 1:+.0%}")


if __name__ == "__main__":
    main()
