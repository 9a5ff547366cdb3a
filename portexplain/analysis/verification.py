"""Replays coalitions on cvxportfolio's simulator, to verify the engine that ran them."""

from collections.abc import Sequence

import numpy as np

from portexplain.arrays import BoolArray
from portexplain.engine.interface import Backtests, Coalitions, OutputFlags, Progress
from portexplain.errors import InputError
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.execution import ProgressReporter
from portexplain.games.policy import PolicyGame
from portexplain.results.result import Verification


class _UncountedEngine:
    """Reports no progress: its backtests are too fast to predict the time of cvxportfolio's."""

    def __init__(self, cached_engine: CachedEngine) -> None:
        self._engine = cached_engine
        self.name, self.batch_size = cached_engine.name, cached_engine.batch_size

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        return self._engine.run(coalitions, output_flags, lambda _: None)


def start_verification(reporter: ProgressReporter, coalition_count: int) -> None:
    reporter.start_stage("Verifying on cvxportfolio", coalition_count)


def verify_coalitions(cached_engine: CachedEngine, coalitions: Coalitions) -> Verification:
    """Replay `coalitions` on cvxportfolio's simulator, and raise RunError on a mismatch."""
    from portexplain.engine.verification import verify

    engine = _UncountedEngine(cached_engine)
    report = verify(cached_engine.problem, engine, coalitions, cached_engine.reporter.advance)
    return Verification.model_validate(report, from_attributes=True)


def draw_verification_masks(
    player_count: int, max_count: int, seed: int, endpoints: Sequence[bool]
) -> BoolArray:
    """Return at most `max_count` distinct masks, of shape (coalitions, player_count).

    Args:
        endpoints: The leading masks: True for the grand coalition, False for the empty one. The
            others are random, with uniformly distributed sizes.
    """
    if max_count < 1:
        raise InputError(f"verify is {max_count}; it must be a positive number of coalitions.")
    rng = np.random.default_rng(seed)
    masks = dict.fromkeys((is_present,) * player_count for is_present in endpoints[:max_count])
    while len(masks) < min(max_count, 2**player_count):
        masks[tuple(rng.random(player_count) < rng.random())] = None
    return np.array(list(masks), dtype=bool)


def verify_sample(game: PolicyGame, max_count: int, seed: int) -> Verification:
    """Verify the grand coalition and at most `max_count` - 1 random ones."""
    masks = draw_verification_masks(len(game.players), max_count, seed, endpoints=[True])
    start_verification(game.cached_engine.reporter, len(masks))
    with game.translate_errors():
        return verify_coalitions(game.cached_engine, game.player_set.to_coalitions(masks))
