"""Start-up and a whole run beside cvxportfolio, and what the game and cache add to a backtest.

python -m benchmarks.startup [POLICY] [--repeats N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peer import time_fastest_setting
from portexplain import load_game

COMMAND = [sys.executable, "-m", "portexplain"]
ATTRIBUTE = [*COMMAND, "attribute"]
DOW = Path(__file__).parent.parent / "sample_configs" / "dow.yaml"
COALITION_COUNT, BATCH_SIZE = 4096, 256
PEER_PERIOD_COUNT = 60


def measure_seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure_best_seconds(command, repeats):
    def run_command():
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise SystemExit(process.stderr)

    return min(measure_seconds(run_command) for _ in range(repeats))


def measure_startup(policy, cache, repeats):
    rerun = [*ATTRIBUTE, policy, "--cache-dir", cache]
    measure_best_seconds(rerun, 1)
    peer = measure_best_seconds([sys.executable, "-c", "import cvxportfolio"], repeats)
    print(f"{'import cvxportfolio':24}{peer:7.2f} s")
    for name, command in (("--help", [*COMMAND, "--help"]), ("unchanged rerun", rerun)):
        seconds = measure_best_seconds(command, repeats)
        print(f"{name:24}{seconds:7.2f} s{seconds / peer:7.2f}x")


def measure_whole_run(policy, repeats):
    peer_seconds = time_fastest_setting(policy, PEER_PERIOD_COUNT).backtest_seconds
    seconds = measure_best_seconds([*ATTRIBUTE, policy, "--no-cache"], repeats)
    print(f"{'cvxportfolio backtest':24}{peer_seconds:7.2f} s")
    print(f"{'attribute --no-cache':24}{seconds:7.2f} s{seconds / peer_seconds:7.2f}x")


def measure_overhead(policy, **caching):
    """Microseconds a coalition inside the engine and outside it, in the estimators' batches."""
    game = load_game(policy, jobs=1, **caching)
    rng = np.random.default_rng(0)
    masks = rng.random((COALITION_COUNT, len(game.players))) < 0.5
    game.cells(np.ones((1, len(game.players)), dtype=bool))
    engine, in_engine = game.cached_engine.engine, []
    run = engine.run

    def run_timed(*arguments, **options):
        started = time.perf_counter()
        backtests = run(*arguments, **options)
        in_engine.append(time.perf_counter() - started)
        return backtests

    engine.run = run_timed
    total = measure_seconds(
        lambda: [game.cells(each) for each in np.split(masks, COALITION_COUNT // BATCH_SIZE)]
    )
    return 1e6 * sum(in_engine) / COALITION_COUNT, 1e6 * (total - sum(in_engine)) / COALITION_COUNT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, nargs="?", default=DOW)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measure_startup(arguments.policy, Path(directory, "results"), arguments.repeats)
        measure_whole_run(arguments.policy, arguments.repeats)
        for name in ("no", "cold", "warm"):
            in_engine, overhead = measure_overhead(
                arguments.policy, cache=name != "no", cache_dir=directory
            )
            print(f"{name + ' cache':24}{overhead:7.1f} µs a coalition, engine {in_engine:.0f} µs")


if __name__ == "__main__":
    main()
