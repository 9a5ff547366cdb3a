"""Subgames that are estimated concurrently and share their parent game's budget."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.shapley import registry
from portexplain.shapley.budgeted_game import LARGE_BATCH, BudgetedGame
from portexplain.shapley.interface import InterimEstimate, LazyEstimate


def build_partition_masks(
    sets: Sequence[Sequence[int]], n_players: int, set_name: str
) -> BoolArray:
    """Validate disjoint, non-empty `sets` of player indices; return masks, (sets, players).

    `set_name`, such as "group", labels a set in error messages.
    """
    masks = np.zeros((len(sets), n_players), dtype=bool)
    for row, players in enumerate(sets):
        if not len(players):
            raise InputError(f"The {set_name} at position {row} is empty. Fill it or remove it.")
        for player in players:
            if not 0 <= player < n_players:
                raise InputError(
                    f"A {set_name} names player {player}; the players are 0 to {n_players - 1}."
                )
            if masks[:, player].any():
                raise InputError(f"Player {player} is listed twice. Put it in one {set_name} only.")
            masks[row, player] = True
    return masks


class Subgame:
    """A payoff whose players are the rows of `members`, (players, parent players).

    The parent's other players are fixed at `present`, (parent players,).
    """

    def __init__(
        self, parent: BudgetedGame, members: BoolArray, present: BoolArray | bool = False
    ) -> None:
        self.parent, self.n_players = parent, len(members)
        self.batch_size = LARGE_BATCH if parent.prefers_large_batches else 0
        self._members, self._present = members.astype(np.float32), present
        self._is_member, self._set_indices = members.any(axis=0), members.argmax(axis=0)
        parent.evaluate_empty_and_grand()  # determines has_subcubes
        if parent.has_subcubes:
            self.cells = self._evaluate_with_decisive
        if parent.has_states:
            self.evaluate_with_states = self._evaluate_with_states
            self.score_states = parent.score_states

    def __call__(self, masks: BoolArray) -> FloatArray:
        return self.parent(self._expand_masks(masks))

    def estimate_work(self, masks: BoolArray) -> FloatArray:
        """Return the work of each coalition in the parent game, (coalitions,)."""
        return self.parent.estimate_work(self._expand_masks(masks))

    def _evaluate_with_decisive(self, masks: BoolArray) -> tuple[FloatArray, BoolArray]:
        values, decisive = self.parent.evaluate_with_decisive(self._expand_masks(masks))
        return values, decisive @ self._members.T > 0

    def _evaluate_with_states(self, masks: BoolArray) -> tuple[FloatArray, FloatArray]:
        return self.parent.evaluate_with_states(self._expand_masks(masks))

    def _expand_masks(self, masks: BoolArray) -> BoolArray:
        return masks.take(self._set_indices, axis=1) & self._is_member | self._present


class BudgetedSubgame(BudgetedGame):
    """A subgame with a part of the parent's budget, counted in work if the parent's is."""

    def __init__(self, subgame: Subgame, max_evaluations: int, name: str) -> None:
        parent = self._parent = subgame.parent
        super().__init__(
            subgame,
            subgame.n_players,
            max_evaluations,
            parent.primary_columns.stop,
            None,
            name,
            parent.precision,
        )
        self.has_budget, self.caps_work = parent.has_budget, parent.caps_work

    def require_budget(self, min_count: int) -> None:
        min_count = min(min_count, 2**self.n_players)
        if self.budget < min_count:
            required_budget = ceil(
                (self._parent.budget + 1) * (min_count + 1) / max(self.budget, 1)
            )
            raise InputError(
                f"A budget of {self._parent.budget:,} is too small for {self._name}. "
                f"Set {format_option('budget')} to {required_budget:,} or more."
            )


class SubgameEstimator:
    """Runs an estimator on a subgame round by round; `exact` if every coalition fits."""

    def __init__(self, game: BudgetedGame, estimator: str, rng: Generator) -> None:
        self.game = game
        is_enumerable = game.budget >= 2**game.n_players
        self._updates: Iterator[LazyEstimate] = registry.load_estimator(
            "exact" if is_enumerable else estimator
        )(game, rng)
        self._update = next(self._updates)
        self.is_finished = isinstance(self._update, InterimEstimate) and self._update.exact

    @property
    def reserved_budget(self) -> int:
        """The number of evaluations that it may still use."""
        return 0 if self.is_finished else self.game.remaining_evaluations

    def run_round(self) -> None:
        # An estimator with a target precision sizes its next round from this.
        self.game.expected_evaluations = min(2 * self.game.evaluation_count, self.game.budget)
        update = next(self._updates, None)
        self._update = update or self._update
        self.is_finished = update is None or (isinstance(update, InterimEstimate) and update.exact)

    def compute_estimate(self) -> InterimEstimate:
        """Return the latest estimate, with half-widths of zero if it is exact."""
        update = self._update = (
            self._update if isinstance(self._update, InterimEstimate) else self._update()
        )
        return (
            InterimEstimate(update.values, np.zeros_like(update.values), True)
            if update.exact
            else update
        )
