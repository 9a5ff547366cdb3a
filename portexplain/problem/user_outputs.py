"""Evaluates the user's objects through the window, without an engine or a solver.

The outputs show whether the code is deterministic, and they key the cache, since the code may
depend on more than its files. This module imports cvxportfolio, so import it lazily.
"""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from portexplain.arrays import FloatArray
from portexplain.data.adapter import MarketDataAdapter
from portexplain.errors import InputError, PortexplainError
from portexplain.problem.backtest_problem import BacktestProblem
from portexplain.problem.cvxportfolio_internals import isolate_money_limits, iterate_summands
from portexplain.problem.object_content import compute_content_digest, is_builtin

# Relative to an array's 1-norm. It admits the rounding of sums whose order depends on threads.
RELATIVE_TOLERANCE = 1e-10
# Stands for infinities and NaN in a checksum.
_NON_FINITE_VALUE = 1e6


@dataclass
class _Outputs:
    """What one object returned.

    Attributes:
        tokens: Digests of built-in objects, multipliers, and the types of exceptions.
        checksums: (period, array of shape (count, 2)) pairs; see `_compute_checksum`.
    """

    tokens: list[str] = field(default_factory=list)
    checksums: list[tuple[int, FloatArray]] = field(default_factory=list)


@dataclass(frozen=True)
class _UserObject:
    label: str
    build: Callable[[], Any]
    is_charged: bool = False


def validate_determinism(problem: BacktestProblem) -> str:
    """Return a digest of the outputs of the user's code, which runs three times.

    Each run has new objects, so their own state is allowed. The second reveals state outside
    them, such as a counter, and the third, on a new import, randomness at import time.

    Raises:
        InputError: Two runs differ.
    """
    objects = list(_iter_user_objects(problem))
    unloaders = {each.unload for each in problem.strategy.user_sources if each.unload}
    with problem.run_user_code(), warnings.catch_warnings(action="ignore"):
        expected = _evaluate_objects(problem, objects)
        _compare_runs(problem, objects, expected)
        if unloaders:
            for unload in unloaders:
                unload()
            _compare_runs(problem, objects, expected)
    return _compute_digest(expected)


def compute_outputs_digest(problem: BacktestProblem) -> str:
    """Run the user's code once, which fills its access logs, and hash its outputs."""
    with problem.run_user_code(), warnings.catch_warnings(action="ignore"):
        return _compute_digest(_evaluate_objects(problem, list(_iter_user_objects(problem))))


def _compute_digest(outputs: list[_Outputs]) -> str:
    digest = hashlib.sha256()
    for each in outputs:
        digest.update(repr(each.tokens).encode())
        for _, checksums in each.checksums:
            digest.update(checksums.tobytes())
    return digest.hexdigest()


def _iter_user_objects(problem: BacktestProblem) -> Iterator[_UserObject]:
    strategy, market = problem.strategy, problem.market
    terms = [
        *((f"`{name}`", term, False) for name, term in strategy.terms.items()),
        *((f"`{name}`", term.when_off, False) for name, term in strategy.terms.items()),
        *((f"the cost `{name}`", term, True) for name, term in problem.simulation.costs.items()),
        ("the benchmark", strategy.benchmark, False),
        ("the benchmark", strategy.reference_benchmark, False),
    ]
    for name, term, is_charged in terms:
        if term is not None and (term.is_custom or strategy.is_imported):
            label = f"{term.location or strategy.location}: {name}"
            yield _UserObject(label, partial(term.build, market), is_charged)
    if (rule := strategy.rule) is not None and rule.is_custom:
        for players in dict.fromkeys([rule.players, ()]):
            build = partial(rule.build_policy, frozenset([*market.stocks, *players]))
            yield _UserObject(f"{strategy.location}: the policy", build)


def _compare_runs(
    problem: BacktestProblem, objects: list[_UserObject], expected: list[_Outputs]
) -> None:
    actual = _evaluate_objects(problem, objects)
    for user_object, first, second in zip(objects, expected, actual, strict=True):
        periods = [
            period
            for (period, before), (_, after) in zip(first.checksums, second.checksums, strict=False)
            if before.shape != after.shape
            or (np.abs(before - after) > RELATIVE_TOLERANCE * before[:, 1:]).any()
        ]
        if periods or first.tokens != second.tokens:
            date = f" on {problem.market.dates[min(periods)]:%Y-%m-%d}" if periods else ""
            raise InputError(
                f"{user_object.label} is non-deterministic: it gave two answers for the same "
                f"input{date}. Seed random numbers in the constructor, as in `self.rng = "
                "np.random.default_rng(0)`, keep state in the object, and do not read the clock."
            )


def _evaluate_objects(problem: BacktestProblem, objects: list[_UserObject]) -> list[_Outputs]:
    """An exception ends an object's run. The engine reports it, if real holdings cause it too."""
    results = [_Outputs() for _ in objects]
    evaluators = []
    for user_object, outputs in zip(objects, results, strict=True):
        try:
            built = user_object.build()
        except InputError:
            outputs.tokens.append(InputError.__name__)
            continue
        for part in _iter_parts(built, outputs):
            digest, is_builtin_only = compute_content_digest(part)
            if is_builtin_only:
                outputs.tokens.append(digest)
            else:
                evaluators.append(_Evaluator(part, user_object.is_charged, outputs))
    adapter = MarketDataAdapter(problem.market)
    for period in range(len(problem.market.listed)):
        if evaluators:
            arguments = _make_arguments(problem, adapter, period)
            evaluators = [each for each in evaluators if each.try_period(period, *arguments)]
    return results


def _iter_parts(built: Any, outputs: _Outputs) -> Iterator[Any]:
    """Yield the terms of a built-in optimization policy, or else `built` itself."""
    if not (is_builtin(built) and isinstance(built, cvx.MultiPeriodOptimization)):
        yield built
        return
    for objective in built.objective:
        for term, multiplier in iterate_summands(objective):
            outputs.tokens.append(repr(multiplier))
            yield term
    for constraints in built.constraints:
        yield from constraints
    yield built.benchmark


def _make_arguments(
    problem: BacktestProblem, adapter: MarketDataAdapter, period: int
) -> tuple[pd.DatetimeIndex, dict[str, Any], dict[str, Any]]:
    """Return the calendar, and the arguments of a decision and of a charge, at equal weights."""
    calendar, value = problem.market.dates[period:], problem.simulation.initial_value
    past_returns, returns, past_volumes, volumes, prices = adapter.serve(calendar[0])
    weights = pd.Series(1 / len(returns), returns.index)
    decision = {
        "t": calendar[0],
        "past_returns": past_returns,
        "past_volumes": past_volumes,
        "current_prices": prices,
        "current_weights": weights,
        "current_portfolio_value": value,
    }
    charge = {"t_next": calendar[1], "current_returns": returns, "current_volumes": volumes}
    return calendar, decision, decision | charge | dict.fromkeys(("u", "h_plus"), weights * value)


class _Evaluator:
    """Takes one term or policy through the periods, and appends to `outputs`."""

    def __init__(self, estimator: Any, is_charged: bool, outputs: _Outputs) -> None:
        self._estimator, self._is_charged, self._outputs = estimator, is_charged, outputs
        self._universe = pd.Index([])
        self._parameters: list[cp.Parameter] = []

    def try_period(
        self,
        period: int,
        calendar: pd.DatetimeIndex,
        decision: dict[str, Any],
        charge: dict[str, Any],
    ) -> bool:
        """Return False if the estimator raised an exception."""
        estimator, universe = self._estimator, decision["current_weights"].index
        try:
            values = (
                [] if universe.equals(self._universe) else self._compile_term(universe, calendar)
            )
            if self._is_charged:
                values.append(estimator.simulate_recursive(**charge))
            elif isinstance(estimator, cvx.policies.Policy):
                values.append(estimator.values_in_time_recursive(**decision))
            else:
                estimator.values_in_time_recursive(**decision, mpo_step=0)
            values += (parameter.value for parameter in self._parameters)
            checksums = np.array([_compute_checksum(value) for value in values]).reshape(-1, 2)
        except PortexplainError:
            raise
        except Exception as error:
            self._outputs.tokens.append(f"{type(error).__name__} in period {period}")
            return False
        self._outputs.checksums.append((period, checksums))
        return True

    def _compile_term(self, universe: pd.Index, calendar: pd.DatetimeIndex) -> list[Any]:
        """Return the constants of the compiled term, and its value where it has no parameters."""
        estimator, self._universe = self._estimator, universe
        isolate_money_limits(estimator)
        estimator.initialize_estimator_recursive(universe=universe, trading_calendar=calendar)
        if self._is_charged or isinstance(estimator, cvx.policies.Policy):
            return []
        point = _make_projection(len(universe)) ** 2 / len(universe)
        names = ("z", "w_plus", "w_plus_minus_w_bm")
        compiled = estimator.compile_to_cvxpy(
            **{name: cp.Variable(len(universe), value=point) for name in names}
        )
        expressions = [
            cp.Expression.cast_to_const(expression)
            for item in (compiled if isinstance(compiled, list | tuple) else [compiled])
            for expression in (item.args if isinstance(item, cp.Constraint) else [item])
        ]
        self._parameters = [leaf for each in expressions for leaf in each.parameters()]
        constants = [leaf.value for each in expressions for leaf in each.constants()]
        return [*constants, *(each.value for each in expressions if not each.parameters())]


def _compute_checksum(value: Any) -> tuple[float, float]:
    """Return a projection of the array `value`, and its 1-norm."""
    array = np.asarray(value.toarray() if sparse.issparse(value) else value, dtype=float).ravel()
    array = np.where(np.isfinite(array), array, _NON_FINITE_VALUE)
    return (array * _make_projection(len(array))).sum(), np.abs(array).sum()


@lru_cache(maxsize=16)
def _make_projection(size: int) -> FloatArray:
    """Return distinct coefficients, so that a permutation changes the checksum."""
    return np.cos(np.arange(size, dtype=float))
