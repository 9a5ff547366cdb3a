"""The explanation of one period, in arrays and by the names of the terms."""

from dataclasses import dataclass
from typing import NamedTuple

from portexplain.arrays import FloatArray
from portexplain.problem.policy_objects import generate_unique_names

# A smaller trade is solver error.
MIN_TRADE = 1e-9


@dataclass(frozen=True)
class ConstraintEffect:
    """What one constraint does in the period.

    Attributes:
        objective_gain: The rise in the objective when it is removed: infinite if the problem is
            then unbounded, and NaN if the other constraints then conflict.
        cash_without: The weight of cash when it is removed; NaN unless the gain is finite.
    """

    name: str
    is_active: bool
    multiplier: float
    objective_gain: float
    cash_without: float


class OtherGradients(NamedTuple):
    """The parts of the optimality condition that are no term. None where they do not apply."""

    cash: FloatArray | None
    later_steps: FloatArray | None
    not_tradable: FloatArray | None  # the multiplier of a zero trade, in a stock without a price

    def append_to(self, by_term: dict[str, FloatArray]) -> dict[str, FloatArray]:
        """Return all parts by name. A term keeps its name if one of these has it too."""
        parts = {name: part for name, part in self._asdict().items() if part is not None}
        names = generate_unique_names(parts, by_term)
        return by_term | dict(zip(names, parts.values(), strict=True))


@dataclass(frozen=True)
class PeriodExplanation:
    """Every array has shape (stocks,).

    Attributes:
        gradients: By term, and then those of `OtherGradients`.
        forecast_name, forecasts: The return term of the entry forecasts, if there is one.
        entry_forecasts: By index, for the stocks that were requested.
    """

    weights_before: FloatArray
    target_weights: FloatArray
    weights_after: FloatArray
    objective: float
    gradients: dict[str, FloatArray]
    constraints: list[ConstraintEffect]
    forecast_name: str | None
    forecasts: FloatArray | None
    entry_forecasts: dict[int, float | None]
