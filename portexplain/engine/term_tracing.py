"""Proves, with the tracers that rules use, that a custom term has no branch on the portfolio.

Two analytic functions that agree at random points agree everywhere. So the form that is fitted to
such a term at a few portfolios also holds for the portfolios of every other coalition.
"""

from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom

from portexplain.engine import tape as tapes
from portexplain.engine.canonical.compiled_term import CompiledTerm
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.custom_terms import VALUE, WEIGHTS, CustomTerm
from portexplain.engine.read_guard import GuardedRead, WeightsGuard
from portexplain.engine.tracers import TracedNumber, TracedSeries, is_traced_on, is_tracer
from portexplain.problem import Term
from portexplain.problem.cvxportfolio_internals import MONEY_LIMIT_TYPES, iterate_estimators

_MONEY_LIMIT_METHODS = [each.values_in_time for each in MONEY_LIMIT_TYPES]


class _TracedParameter(cp.Parameter):
    """A Parameter that also accepts a tracer as its value."""

    tracer: Any = None

    @property
    def value(self) -> Any:
        return super().value if self.tracer is None else self.tracer

    @value.setter
    def value(self, value: Any) -> None:
        self.tracer = value if is_tracer(value) else None
        if self.tracer is None:
            cp.Parameter.value.fset(self, value)  # type: ignore[attr-defined]


def is_analytic_term(term: Term, context: EstimatorContext, is_charged: bool) -> bool:
    """Test whether `term` is analytic in each period's weights and value, and keeps neither."""
    horizon = 1 if is_charged else context.problem.strategy.horizon
    objects, guard = CustomTerm(term, context.market, horizon, is_charged), tapes.TraceGuard()
    try:
        for period in range(len(context.market.listed)):
            objects.start_period(context, period)
            for step, compiled in objects.steps.items():
                _trace_step(compiled, context, period, step, tapes.Tape(guard))
    except Exception, GuardedRead:  # the term's own error is raised again on real weights
        return False
    return True


def _trace_step(
    compiled: CompiledTerm, context: EstimatorContext, period: int, step: int, tape: tapes.Tape
) -> None:
    """Raises UntraceableError unless the step's expressions are analytic in the portfolio."""
    parameters = [each for item in compiled.expressions for each in item.parameters()]
    if context.market.starts_universe[period]:
        if any(type(each) not in (cp.Parameter, _TracedParameter) for each in parameters):
            tape.guard.reject_trace("a parameter may compute its own value")
        _accept_tracers(compiled, parameters)
    arguments = context.get_portfolio_arguments(period, context.market.initial_weights, 1.0)
    assets = arguments[WEIGHTS].index
    arguments[WEIGHTS] = TracedSeries(tape, tapes.WEIGHTS, assets)
    arguments[VALUE] = TracedNumber(tape, tapes.VALUE)
    trades = dict.fromkeys(("u", "h_plus"), WeightsGuard(assets)) if compiled.is_charged else {}
    compiled.update_parameters(context, period, step, arguments | trades)
    tape.output = tapes.WEIGHTS  # ends the recording, so that a later use of a tracer is rejected
    if not all(is_traced_on(each.tracer, tape) for each in parameters if _is_traced(each)):
        tape.guard.reject_trace("a parameter keeps an earlier period's portfolio")
    if not tape.is_analytic or any(map(_has_kink, compiled.expressions)):
        tape.guard.reject_trace("it is not analytic in the portfolio")
    tape.guard.raise_if_rejected()


def _accept_tracers(compiled: CompiledTerm, parameters: list[cp.Parameter]) -> None:
    for parameter in parameters:
        parameter.__class__ = _TracedParameter
    for estimator in iterate_estimators(compiled.estimator):
        # These methods only divide an array by the value, in place, which a tracer cannot record.
        if getattr(type(estimator), "values_in_time", None) in _MONEY_LIMIT_METHODS:
            estimator.values_in_time = lambda **_: None


def _is_traced(parameter: _TracedParameter) -> bool:
    return parameter.tracer is not None


def _has_kink(node: Any) -> bool:
    """Test for a nonlinear atom, such as `cp.pos(held)`, that folds a traced parameter's value."""
    if isinstance(node, cp.atoms.atom.Atom) and not isinstance(node, AffAtom):
        constants = [each for each in node.args if not each.variables()]
        is_folded = len(constants) > 1 or len(constants) == len(node.args)
        if is_folded and any(_is_traced(each) for item in constants for each in item.parameters()):
            return True
    return any(map(_has_kink, node.args))
