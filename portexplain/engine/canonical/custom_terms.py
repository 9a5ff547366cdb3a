"""Evaluates a term that runs the user's code: for one portfolio, or once for all of them."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from cvxportfolio.costs import SimulatorCost

from portexplain.arrays import FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.canonical.affine import fit_affine_term
from portexplain.engine.canonical.analysis import infer_value_exponents
from portexplain.engine.canonical.compiled_term import CompiledTerm
from portexplain.engine.canonical.context import EstimatorContext, memoize_forecasts
from portexplain.engine.canonical.forms import CanonicalizationError, CanonicalTerm, pad_stock_axis
from portexplain.engine.canonical.holdings import is_equivalent, rewrite_in_trades
from portexplain.engine.read_guard import GuardedRead, ReadGuard, WeightsGuard
from portexplain.problem import Term
from portexplain.problem.cvxportfolio_internals import isolate_money_limits

WEIGHTS, VALUE = "current_weights", "current_portfolio_value"
# Multiples of the initial value. One probe fits any ratio, so a custom term needs a second.
VALUE_PROBES = (16.0, 1 / 16)


class StateDependenceError(CanonicalizationError):
    """No one form of a term holds for all portfolios, so each coalition must evaluate it."""


class CustomTerm:
    """The objects of one backtest, one for each planning step, as in cvxportfolio.

    They may hold state, so the periods must be evaluated in order.

    Attributes:
        steps: The objects by planning step, for the steps at which the term applies.
    """

    def __init__(
        self, term: Term | None, market: MarketData, horizon: int, is_charged: bool
    ) -> None:
        """A `term` of None is the cash return."""
        self._horizon = horizon
        self.steps = {
            step: CompiledTerm(term, market, is_charged)
            for step in range(horizon)
            if term is None or term.applies_at(step)
        }
        for compiled in self.steps.values():
            memoize_forecasts(compiled.estimator)
            isolate_money_limits(compiled.estimator)
            if is_charged:
                _skip_cost_value(compiled.estimator)

    def start_period(self, context: EstimatorContext, period: int) -> None:
        """Compile the objects if `period` has a new universe."""
        if context.market.starts_universe[period]:
            for compiled in self.steps.values():
                if period:
                    compiled.estimator.finalize_estimator_recursive()
                compiled.compile_estimator(context, period)

    def canonicalize_period(
        self, context: EstimatorContext, period: int, weights: FloatArray, value: float
    ) -> list[CanonicalTerm]:
        """Return the form at each step, for the portfolio that `get_portfolio_arguments` takes."""
        self.start_period(context, period)
        return [
            self.steps[step].canonicalize_step(
                context, period, step, context.get_portfolio_arguments(period, weights, value)
            )
            if step in self.steps
            else CanonicalTerm()
            for step in range(self._horizon)
        ]


def _skip_cost_value(cost: Any) -> None:
    """Make `simulate` only set the parameters, with the arguments that cvxportfolio passes on."""
    if getattr(type(cost), "simulate", None) is not SimulatorCost.simulate:
        raise StateDependenceError("it defines `simulate`")
    names = ("t", "past_volumes", "past_returns", "current_prices", WEIGHTS, VALUE)
    cost.simulate = lambda **given: cost.values_in_time(**{name: given[name] for name in names})


class SharedCustomTerm:
    """Finds the form of a custom term that holds for every portfolio.

    The portfolio's state is replaced by ReadGuards. A term that reads none receives the calls that
    cvxportfolio would make, so its form is exact. One that reads some is evaluated at several
    states, and the form that is fitted to those needs a replay.

    Attributes:
        read_arguments: The subset of WEIGHTS and VALUE that the term has read.
        is_affine: Whether a form has affine atoms, which each portfolio must evaluate.
    """

    def __init__(self, term: Term, horizon: int, is_charged: bool) -> None:
        self._term, self._horizon, self._is_charged = term, horizon, is_charged
        self.read_arguments: set[str] = set()
        self.is_affine = False
        # The period that the objects expect, or None if they must be built again.
        self._next_period: int | None = None

    def canonicalize_period(self, context: EstimatorContext, period: int) -> list[CanonicalTerm]:
        """Return the form at each step. Raises StateDependenceError or CanonicalizationError."""
        while True:  # each GuardedRead adds to `read_arguments`
            with suppress(GuardedRead):
                return self._advance_to_period(context, period)

    def _advance_to_period(self, context: EstimatorContext, period: int) -> list[CanonicalTerm]:
        # Left at None by an exception or an interrupt, after which the state is unusable.
        first_period, self._next_period = self._next_period, None
        if first_period is None or first_period > period:
            first_period = 0
            self._objects = CustomTerm(self._term, context.market, self._horizon, self._is_charged)
        for index in range(first_period, period + 1):
            self._objects.start_period(context, index)
            steps = [self._fit_step(context, index, step) for step in range(self._horizon)]
        self._next_period = period + 1
        return steps

    def _fit_step(self, context: EstimatorContext, period: int, step: int) -> CanonicalTerm:
        if step not in self._objects.steps:
            return CanonicalTerm()
        if self._is_charged and WEIGHTS in self.read_arguments:
            raise StateDependenceError("it reads the current weights")
        cash, term = np.zeros(len(context.market.stocks)), None
        try:
            term = self._evaluate_step(context, period, step, cash, 1.0)
            if VALUE in self.read_arguments:
                probes = {
                    value: self._evaluate_step(context, period, step, cash, value)
                    for value in VALUE_PROBES
                }
                term = infer_value_exponents(term, probes)
            if WEIGHTS in self.read_arguments:
                term = self._fit_weights(context, period, step, term)
            if period.bit_count() <= 1:  # a logarithmic number of periods
                self._objects.steps[step].validate_form(context, period)
        except Exception as error:
            has_no_form = term is None and isinstance(error, CanonicalizationError)
            if has_no_form or not self.read_arguments:
                raise
            raise StateDependenceError(str(error)) from error
        return term

    def _fit_weights(
        self, context: EstimatorContext, period: int, step: int, term: CanonicalTerm
    ) -> CanonicalTerm:
        """Return `term`, which is for cash, rewritten in the trades or else as an affine term."""
        listed = context.market.listed[period]
        long_short = np.random.default_rng(period).normal(size=len(listed)) * listed
        long_only = np.abs(long_short) / np.abs(long_short).sum()
        states = [(long_short, 1.0), (long_only, VALUE_PROBES[0]), (0 * long_only, 1.0)]
        forms = [*(self._evaluate_step(context, period, step, *each) for each in states[:2]), term]

        def matches_forms(candidate: CanonicalTerm) -> bool:
            return all(
                is_equivalent(candidate, form, listed, *state, ignores_constant=True)
                for form, state in zip(forms, states, strict=True)
            )

        with suppress(CanonicalizationError):
            # Only at the first step do the positions less the current weights equal the trades.
            if step == 0 and matches_forms(rewritten := rewrite_in_trades(term, forms[0])):
                return rewritten
        anchor, other = pad_stock_axis(long_only), pad_stock_axis(long_short)
        affine = fit_affine_term(forms[1], anchor, forms[0], other)
        # Two of the forms define the fit, so add one at a third scale to test it.
        states.append((np.cos(np.arange(len(listed))) * listed / 100, 1.0))
        forms.append(self._evaluate_step(context, period, step, *states[-1]))
        if VALUE in self.read_arguments or not matches_forms(affine):
            raise CanonicalizationError("it is not affine in the current weights")
        self.is_affine = True
        return affine

    def _evaluate_step(
        self, context: EstimatorContext, period: int, step: int, weights: FloatArray, value: float
    ) -> CanonicalTerm:
        arguments = context.get_portfolio_arguments(period, weights, value)
        assets: pd.Index = arguments[WEIGHTS].index
        guards = {WEIGHTS: WeightsGuard(assets), VALUE: ReadGuard()}
        guards = {name: guard for name, guard in guards.items() if name not in self.read_arguments}
        # A nested estimator of a charged cost receives the executed trade too.
        trade_guard = WeightsGuard(assets)
        trades = {"u": trade_guard, "h_plus": trade_guard} if self._is_charged else {}
        try:
            return self._objects.steps[step].canonicalize_step(
                context, period, step, arguments | guards | trades
            )
        finally:
            if trade_guard.was_read:
                raise StateDependenceError("it reads the executed trade")
            if read := {name for name, guard in guards.items() if guard.was_read}:
                self.read_arguments |= read
                raise GuardedRead
