"""Leave-one-out and add-one effects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from portexplain.analysis.backtest import BacktestSummary, summarize_backtests
from portexplain.arrays import FloatArray
from portexplain.engine.interface import Backtests
from portexplain.games.failures import UndefinedGameError
from portexplain.games.policy import PolicyGame

MAX_SUBSTITUTE_CANDIDATES = 12


@dataclass(frozen=True)
class MarginalEffects:
    """Each player's marginal contribution at both ends of the coalition lattice.

    Attributes:
        leave_one_out: v(N) - v(N - {i}), of shape (players, metrics).
        add_one: v({i}) - v({}), of the same shape.
        without: By player, the backtest without it, for those that may keep a stock out.
    """

    leave_one_out: FloatArray
    add_one: FloatArray
    without: dict[str, BacktestSummary]

    @classmethod
    def compute_within_budget(
        cls, budget: int | None, game: PolicyGame, full: BacktestSummary, baseline: BacktestSummary
    ) -> Self | None:
        """Return None if the backtests exceed `budget`, or if one of them has no payoff."""
        player_count = len(game.players)
        if budget is not None and budget < min(2 * player_count, 2**player_count):
            return None
        try:
            removal_effects, addition_effects = _compute_flip_effects(game, full, baseline)
            candidates = _find_substitute_candidates(game, full, removal_effects)
            without = summarize_backtests(game, ~np.eye(player_count, dtype=bool)[candidates])
        except UndefinedGameError:
            # Under `groups` or `order` the estimate may not involve that coalition.
            return None
        names = (game.players[index] for index in candidates)
        return cls(0.0 - removal_effects, addition_effects, dict(zip(names, without, strict=True)))


def _compute_flip_effects(
    game: PolicyGame, full: BacktestSummary, baseline: BacktestSummary
) -> FloatArray:
    """Return the payoff change from flipping each player, of shape (2, players, metrics).

    Index 0 starts from the grand coalition, and index 1 from the empty one. Only decisive players
    are backtested; the effect of any other is zero.
    """
    player_count = len(game.players)
    endpoints = Backtests.concatenate([full.backtest, baseline.backtest])
    decisive = game.player_set.get_decisive(endpoints)
    endpoint, player = np.nonzero(np.ones((2, player_count)) if decisive is None else decisive)
    masks = (endpoint == 0)[:, None] ^ (player[:, None] == np.arange(player_count))
    game.cached_engine.reporter.start_stage("Leaving out one player at a time", len(masks))
    effects = np.zeros((2, player_count, len(game.metrics)))
    # The same call as the estimator's, so that its cached backtests are found.
    payoffs = game(masks) if decisive is None else game.cells(masks)[0]
    effects[endpoint, player] = payoffs - game.compute_payoffs(endpoints)[endpoint]
    return effects


def _find_substitute_candidates(
    game: PolicyGame, summary: BacktestSummary, leave_one_out: FloatArray
) -> list[int]:
    """Return the indices of the players most likely to keep out a stock that is never held."""
    stocks = [name for name in game.players if name in summary.weights]
    if all(map(summary.is_held, stocks)):
        return []
    weights = [
        abs(summary.compute_average_weight(name)) if name in stocks else 1 for name in game.players
    ]
    influential = np.flatnonzero(leave_one_out.any(axis=1)).tolist()
    return sorted(influential, key=lambda index: -weights[index])[:MAX_SUBSTITUTE_CANDIDATES]
