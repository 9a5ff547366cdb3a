"""The return term in which entry forecasts are measured, and the search for one."""

from collections.abc import Callable
from dataclasses import dataclass

import cvxportfolio as cvx
import numpy as np
from scipy.optimize import brentq

from portexplain.arrays import FloatArray
from portexplain.problem import BacktestProblem, Role

_MAX_BRACKET_STEPS = 60


class NoEntryError(Exception):
    """The constraints forbid buying the stock, at any forecast."""


@dataclass(frozen=True)
class ForecastTerm:
    """The first forecast of the stocks' returns that has a positive weight.

    Attributes:
        decays: How a rise in its forecast carries to each planning step, of shape (horizon,).
    """

    name: str
    weight: float
    decays: FloatArray

    @classmethod
    def from_problem(cls, problem: BacktestProblem) -> ForecastTerm | None:
        for name, term in problem.strategy.terms.items():
            if term.role is Role.RETURN and term.weight > 0 and term.applies_at(0):
                if isinstance(estimator := term.build(problem.market), cvx.CashReturn):
                    continue
                decay = getattr(estimator, "decay", 1.0)
                steps = range(problem.strategy.horizon)
                decays = [term.applies_at(step) * decay**step for step in steps]
                return cls(name, term.weight, np.array(decays, dtype=float))
        return None

    def find_entry(
        self, forecast: float, compute_margin: Callable[[float], float], tolerance: float
    ) -> float | None:
        """Return the forecast at which the margin is zero, or None if there is none.

        Args:
            compute_margin: Maps a rise in `forecast` to the further rise that the plan withstands
                without buying the stock. It may raise NoEntryError.
        """
        try:
            low, high = 0.0, compute_margin(0.0)
            # The first margin is exact unless the later steps respond to the rise.
            if not self.decays[1:].any() or high <= tolerance:
                return forecast + high
            for _ in range(_MAX_BRACKET_STEPS):
                if abs(margin := compute_margin(high)) <= tolerance:
                    return forecast + high + margin
                if margin < 0:
                    return forecast + float(brentq(compute_margin, low, high, xtol=tolerance))
                low, high = high, high + max(margin, high - low)
        except NoEntryError:
            pass
        return None
