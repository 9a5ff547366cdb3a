"""The types that estimators accept and return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from numpy.typing import ArrayLike

from portexplain.arrays import BoolArray, FloatArray

# Maps bool (coalitions, players) to float (coalitions, columns) or (coalitions,). Optional members:
# - `cells(masks) -> (values, decisive)`. A player is *decisive* at a coalition unless the payoff
#   certifies that it is null there: flipping any set of non-decisive players leaves the value
#   unchanged. The coalitions so reached form a *subcube*, which costs one evaluation.
# - `batch_size`: 1,000 or more requests few, large batches.
# - `estimate_work(masks) -> (coalitions,)`: the cost of each evaluation as a fraction of the grand
#   coalition's, a function of the mask alone. The default is 1.
# - `keep_evaluations(game)`: receives the `BudgetedGame` after the estimate, to reuse its payoffs.
# - The two methods of `StatePayoff`.
Payoff = Callable[[BoolArray], ArrayLike]


class StatePayoff(Protocol):
    """A payoff that is close to a cheap function of a vector that is nearly additive in players."""

    def evaluate_with_states(self, masks: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the payoffs, and the vectors, (coalitions, state columns)."""

    def score_states(self, states: FloatArray) -> FloatArray:
        """Approximate the primary columns, (rows, columns). Error here adds variance, not bias."""


# Called with the evaluations so far and the number expected in all: an upper bound while that is
# unknown. If it has a method `report_sampling(SamplingProgress)`, that is called instead.
OnProgress = Callable[[int, int], None]

Stopped = Literal["exact", "precision", "budget", "limit", "interrupted"]


@dataclass(frozen=True)
class InterimEstimate:
    """An estimator's result after a round."""

    values: FloatArray  # (players, columns)
    half_width: FloatArray | None = None  # of the 95% interval; None where there is none
    exact: bool = False


# An expensive estimate is yielded as a function, which is called only if the result is needed.
LazyEstimate = InterimEstimate | Callable[[], InterimEstimate]


@dataclass(frozen=True)
class Estimate:
    """Shapley values with their 95% intervals, and the reason that estimation stopped."""

    values: FloatArray  # (players, columns)
    low: FloatArray | None  # None where the estimator has no interval; the values when exact
    high: FloatArray | None
    baseline: FloatArray  # (columns,): the payoff of the empty coalition
    full: FloatArray  # (columns,): the payoff of the grand coalition
    estimator: str
    evaluations: int  # distinct coalitions passed to the payoff
    stopped: Stopped

    @property
    def exact(self) -> bool:
        return self.stopped == "exact"
