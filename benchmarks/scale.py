"""How the CPU time of a batch, forecasts included, grows with periods and with coalitions.

python -m benchmarks.scale
"""

import tempfile
import time
from pathlib import Path

from benchmarks.backtest_speed import draw_masks
from benchmarks.workloads import write_workload
from portexplain import load_game

# The variant, its stocks, and the smaller numbers of periods and of coalitions.
CASES = (
    ("long-only", 100, 100, 500),
    ("dense tracker", 500, 20, 30),
    ("daily factors", 3000, 20, 30),
)


def time_batch(policy: Path, coalition_count: int) -> float:
    started = time.process_time()
    game = load_game(policy, cache=False, jobs=1)
    game(draw_masks(game, coalition_count))
    return time.process_time() - started


def main() -> None:
    for variant, stock_count, period_count, coalition_count in CASES:
        with tempfile.TemporaryDirectory() as directory:
            short, long = (
                write_workload(Path(directory, str(count)), stock_count, count, variant)
                for count in (period_count, 10 * period_count)
            )
            time_batch(short, 1)  # imports and compilation
            base = time_batch(short, coalition_count)
            longer, larger = (
                time_batch(long, coalition_count),
                time_batch(short, 10 * coalition_count),
            )
        print(
            f"{variant}, {stock_count} stocks, {period_count} periods, {coalition_count} "
            f"coalitions: {base:.1f} s; ten times the periods {longer / base:.1f}x, ten times the "
            f"coalitions {larger / base:.1f}x"
        )


if __name__ == "__main__":
    main()
