"""The forecast at which a stock would start to be bought, with everything else as it is."""

from dataclasses import replace
from functools import partial

import numpy as np

from portexplain.engine.canonical.forms import (
    EMPTY_ARRAY,
    Atom,
    AtomKind,
    CanonicalTerm,
    ScalarExpression,
    VariableKind,
)
from portexplain.engine.explanation.capture import CapturedPeriod
from portexplain.engine.explanation.forecast_term import ForecastTerm, NoEntryError
from portexplain.engine.explanation.records import MIN_TRADE
from portexplain.engine.interface import InfeasibleError, UndefinedPayoffError
from portexplain.engine.optimality.conditions import OptimalityConditions
from portexplain.engine.optimality.transfer import WeightedTerm
from portexplain.problem import Role

# Of an entry forecast, relative to the objective's scale.
_SHIFT_TOLERANCE = 1e-9


class EntrySearch:
    """Finds the entry forecasts of one period.

    Attributes:
        forecasts: The term's forecast of each stock at the first step, before its weight.
    """

    def __init__(
        self, captured: CapturedPeriod, conditions: OptimalityConditions, term: ForecastTerm
    ) -> None:
        self._captured, self._conditions, self._term = captured, conditions, term
        solution = conditions.period
        self._variant = next(i for i in solution.terms if captured.get_term_name(i) == term.name)
        _, self._steps = solution.terms[self._variant]
        first = CanonicalTerm(self._steps[0].cost.scale_to_value(solution.value))
        parts = WeightedTerm(Role.RETURN, 1.0, first).list_forecasts()
        self.forecasts = sum(parts, np.zeros(len(solution.is_free)))
        self._tolerance = _SHIFT_TOLERANCE * solution.compute_objective_scale()

    def find_entry_forecast(self, stock: int) -> float | None:
        """Return None for a stock that is bought already, or that no forecast would buy."""
        solution = self._conditions.period
        if solution.blocks[0, stock] > MIN_TRADE or not solution.is_free[stock]:
            return None
        compute_margin = partial(self._compute_margin, stock=stock)
        return self._term.find_entry(float(self.forecasts[stock]), compute_margin, self._tolerance)

    def _compute_margin(self, shift: float, stock: int) -> float:
        """Return the further rise that the plan withstands, while the stock's trade is zero."""
        conditions = self._conditions
        if shift or conditions.period.blocks[0, stock] < -MIN_TRADE:
            conditions = self._solve_without_trade(shift, stock)
        margin = conditions.compute_entry_shift(stock, self._term.weight * self._term.decays)
        if np.isinf(margin):
            raise NoEntryError
        return margin

    def _solve_without_trade(self, shift: float, stock: int) -> OptimalityConditions:
        is_stock = np.arange(len(self.forecasts)) == stock
        rise = Atom(AtomKind.LINEAR, VariableKind.POSITION, is_stock * -shift, 0.0 * is_stock)
        steps = [
            replace(form, cost=form.cost + ScalarExpression((rise,)) * decay)
            for form, decay in zip(self._steps, self._term.decays.tolist(), strict=True)
        ]
        bounds = tuple(
            Atom(kind, VariableKind.TRADE, EMPTY_ARRAY, np.where(is_stock, 0.0, limit))
            for kind, limit in ((AtomKind.LOWER_BOUND, -np.inf), (AtomKind.UPPER_BOUND, np.inf))
        )
        fixed = (replace(steps[0], bounds=bounds), *steps[1:])
        try:
            solution = self._captured.solve_plan({self._variant: fixed})
        except InfeasibleError, UndefinedPayoffError:
            raise NoEntryError from None
        if solution.is_relaxed:
            raise NoEntryError
        terms = solution.terms | {self._variant: (self._term.weight, steps)}
        return OptimalityConditions.from_period(replace(solution, terms=terms), stock)
