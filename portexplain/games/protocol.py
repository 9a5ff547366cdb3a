"""The interface between the games and the estimators."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from numpy.typing import ArrayLike

from portexplain.arrays import FloatArray


@runtime_checkable
class Game(Protocol):
    """A cooperative game with one payoff per metric. The policy game and the edit game are two.

    The estimators need only the call. They also use `batch_size`, `cells`, `estimate_work`,
    `evaluate_with_states` and `score_states` on a game that has them, as `PolicyGame` does.
    """

    @property
    def players(self) -> Sequence[str]:
        """The names of the input columns."""

    @property
    def metrics(self) -> Sequence[str]:
        """The names of the leading output columns."""

    def __call__(self, masks: ArrayLike, /) -> FloatArray:
        """Map presence flags, (coalitions, players), to payoffs, (coalitions, outputs).

        A row's payoff is deterministic, and does not depend on the other rows.
        """
