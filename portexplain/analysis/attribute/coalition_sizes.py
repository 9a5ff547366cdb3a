"""How shares depend on who else is present: in small coalitions, and with every stock."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from portexplain.analysis.records import extract_shares
from portexplain.games.failures import UndefinedGameError
from portexplain.games.policy import PolicyGame
from portexplain.results.values import Share
from portexplain.shapley.api import shapley
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import MAX_EXACT_EVALUATIONS
from portexplain.shapley.interface import Estimate
from portexplain.shapley.small_coalitions import estimate_small_coalition_parts
from portexplain.shapley.subgames import Subgame
from portexplain.shapley.surrogate.estimator import MIN_BUDGET

# The game of terms may add this fraction of the work behind the shares, or enumerate three terms.
MAX_EXTRA_WORK_FRACTION = 0.04
MIN_TERM_GAME_BUDGET = 8

SharesByPlayer = dict[str, dict[str, Share]]


class RecordingGame(PolicyGame):
    """A game that keeps the evaluations of the latest estimate."""

    evaluations: BudgetedGame

    def keep_evaluations(self, evaluations: BudgetedGame) -> None:
        self.evaluations = evaluations


@dataclass(frozen=True)
class CoalitionSizeEffects:
    """By player and metric. A player is missing if its value could not be estimated cheaply.

    Attributes:
        small_coalitions: The part of the share that comes from small coalitions.
        with_all_stocks: A term's Shapley value in the game of the terms alone.
    """

    small_coalitions: SharesByPlayer = field(default_factory=dict)
    with_all_stocks: SharesByPlayer = field(default_factory=dict)

    @classmethod
    def from_estimate(
        cls, game: RecordingGame, estimate: Estimate, is_shapley: bool, seed: int
    ) -> Self:
        """`is_shapley` is False for the values of groups or tiers, which weigh sizes otherwise."""
        return cls(
            _estimate_small_parts(game, estimate) if is_shapley and len(game.players) > 1 else {},
            _estimate_term_game(game, is_shapley and estimate.exact, seed),
        )


def _estimate_small_parts(game: RecordingGame, estimate: Estimate) -> SharesByPlayer:
    with game.evaluations.limit_blas_threads():
        result = estimate_small_coalition_parts(game.evaluations, estimate)
    if result is None:
        return {}
    indices, parts = result
    assert parts.half_width is not None
    rows = np.stack(
        [parts.values, parts.values - parts.half_width, parts.values + parts.half_width]
    )
    return {
        game.players[index]: {
            metric: Share(value=value + 0.0, low=low, high=high)
            for metric, (value, low, high) in zip(game.metrics, row, strict=True)
        }
        for index, row in zip(indices, rows.transpose(1, 2, 0).tolist(), strict=True)
    }


def _estimate_term_game(game: RecordingGame, is_enumerated: bool, seed: int) -> SharesByPlayer:
    """`is_enumerated` means that the payoff of every coalition is known."""
    parent, is_stock = game.evaluations, np.array(game.kinds) == "stock"
    if is_stock.all() or not is_stock.any():
        return {}
    terms = np.flatnonzero(~is_stock)
    budget = max(int(MAX_EXTRA_WORK_FRACTION * parent.work), MIN_TERM_GAME_BUDGET)
    if is_enumerated:
        budget = MAX_EXACT_EVALUATIONS
    if budget < min(2 ** len(terms), max(MIN_BUDGET, len(terms))):
        return {}
    game.cached_engine.reporter.start_stage("Valuing the terms with every stock present")
    parent.reopen(budget)
    subgame = Subgame(parent, terms[:, None] == np.arange(len(is_stock)), present=is_stock)
    try:
        estimate = shapley(subgame, len(terms), budget=budget, seed=seed, lead=len(game.metrics))
    except UndefinedGameError:
        return {}
    if estimate.stopped == "interrupted":
        raise KeyboardInterrupt
    return {
        game.players[index]: extract_shares(estimate, row, game.metrics)
        for row, index in enumerate(terms)
    }
