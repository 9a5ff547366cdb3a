"""The CPU time of one period of a backtest, beside cvxportfolio's fastest setting.

    python -m benchmarks.backtest_speed [POLICY...] [--seconds S] [--clarabel]

Without a policy it takes the synthetic workloads. Our time is that of a batch through
`load_game(cache=False, jobs=1)`, with the forecasts already computed: first of the whole policy,
then of coalitions in which each stock is present with probability a half.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peer import time_fastest_setting
from benchmarks.workloads import DENSE_VARIANTS, HELD_OUT_VARIANTS, VARIANTS, write_workload
from portexplain import load_game

PERIOD_COUNT = 30
# The periods on which cvxportfolio is timed, in a market of up to and of over 200 stocks.
PEER_PERIOD_COUNTS = (30, 8)


def write_synthetic_policies(directory: Path) -> dict[str, Path]:
    sizes = [(74, variant) for variant in VARIANTS if variant not in DENSE_VARIANTS]
    sizes += [(500, variant) for variant in ("long-only", *DENSE_VARIANTS)]
    sizes = [size for size in sizes if size[1] not in HELD_OUT_VARIANTS]
    return {
        f"{variant}, {stock_count} stocks": write_workload(
            directory / str(index), stock_count, PERIOD_COUNT, variant
        )
        for index, (stock_count, variant) in enumerate(sizes)
    }


def draw_masks(game, count: int, presence: float = 0.5) -> np.ndarray:
    masks = np.random.default_rng(0).random((count, len(game.players))) < presence
    return masks | (np.array(game.kinds) != "stock")


def time_period(game, presence: float, min_seconds: float) -> float:
    """Return the CPU seconds of one period, from the first batch that lasts `min_seconds`."""
    count = 1
    while True:
        masks, started = draw_masks(game, count, presence), time.process_time()
        game(masks)
        seconds = time.process_time() - started
        if seconds >= min_seconds:
            return seconds / count / (len(game.market.dates) - 1)
        count = int(np.clip(1.3 * count * min_seconds / seconds, count + 1, 30 * count))


def compare_with_peer(name: str, policy: Path, options: argparse.Namespace) -> str:
    game = load_game(policy, cache=False, jobs=1)
    game(draw_masks(game, 1))
    whole, half = (time_period(game, presence, options.seconds) for presence in (1, 0.5))
    solvers = ("CLARABEL",) if options.clarabel else ("CLARABEL", "OSQP")
    peer = time_fastest_setting(policy, PEER_PERIOD_COUNTS[len(game.market.stocks) > 200], solvers)
    cells = (
        peer.setting,
        f"{1e3 * peer.period_seconds:.3g} ms",
        *(f"{1e6 * ours:.1f} µs | {peer.period_seconds / ours:,.0f}x" for ours in (whole, half)),
        str(len(game.diagnostics.used_fallback)),
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", type=Path, nargs="*")
    parser.add_argument("--seconds", type=float, default=1, help="the least time of a batch")
    parser.add_argument("--clarabel", action="store_true", help="keep cvxportfolio on Clarabel")
    options = parser.parse_args()
    print("| Policy | Fastest setting | cvxportfolio | Whole | Ratio | Half | Ratio | Fell back |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        named = {path.stem: path for path in options.policies}
        for name, policy in (named or write_synthetic_policies(Path(directory))).items():
            print(compare_with_peer(name, policy, options), flush=True)


if __name__ == "__main__":
    main()
