"""Traces a rule through the window once, and applies the result to batches of coalitions."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, cast

import cvxportfolio as cvx
import numpy as np

from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.batch.period import Period
from portexplain.engine.batch.transfer import RowModels
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.interface import Coalitions, OutputFlags
from portexplain.engine.rules.driver import PolicyDriver, RuleMarket
from portexplain.engine.rules.sequential import allocate_policy_outputs
from portexplain.engine.tape import VALUE, WEIGHTS, Tape, TraceGuard, UntraceableError
from portexplain.engine.tracers import (
    TracedNames,
    TracedNumber,
    TracedSeries,
    get_traced_output,
    is_tracer,
)
from portexplain.problem import BacktestProblem, Rule
from portexplain.problem.cvxportfolio_internals import iterate_estimators


def trace_rule(rule: Rule, market: RuleMarket, players: Mapping[str, bool]) -> list[Tape]:
    """Return a Tape for each period, valid for all coalitions that agree with `players`.

    Args:
        players: Whether each player is present. The rule may not ask about any other name.

    Raises:
        UntraceableError: The rule failed, or its statements may differ between those coalitions.
    """
    guard = TraceGuard()
    try:
        policy = rule.build_policy(cast(frozenset[str], TracedNames(guard, players)))
        driver = PolicyDriver(market, _prepare_policy(policy, guard))
        return [_trace_period(driver, period, guard) for period in range(len(market.dates) - 1)]
    except (Exception, SystemExit) as error:
        # An error of the rule's own is raised again when it runs on real weights.
        raise UntraceableError(guard.reason or "it raised an error while it was traced") from error


def _prepare_policy(policy: Any, guard: TraceGuard) -> Any:
    """Return a copy to trace, since tracers remain in it and the original may be used again."""
    if isinstance(policy, cvx.MultiPeriodOptimization):
        guard.reject_trace("it solves an optimisation problem")
    policy = copy.deepcopy(policy)
    for estimator in iterate_estimators(policy):
        if type(estimator) is cvx.AdaptiveRebalance:
            estimator.__class__ = _BranchlessAdaptiveRebalance
    return policy


def _trace_period(driver: PolicyDriver, period: int, guard: TraceGuard) -> Tape:
    tape = Tape(guard)
    driver.start_period(period)
    weights = TracedSeries(tape, WEIGHTS, driver.universe)
    target = driver.evaluate_policy(period, weights, TracedNumber(tape, VALUE))
    if get_traced_output(weights, driver.universe) != WEIGHTS:
        guard.reject_trace("it changes `current_weights` in place")
    if is_tracer(target):
        tape.output = get_traced_output(target, driver.universe)
    else:
        tape.output = driver.convert_target(target)
    driver.end_period(period)
    guard.raise_if_rejected()
    return tape


class _BranchlessAdaptiveRebalance(cvx.AdaptiveRebalance):
    """Selects each portfolio's branch by multiplying with 0 or 1, which is exact."""

    def values_in_time(self, current_weights: Any, **kwargs: Any) -> Any:
        target = self.target.current_value
        distance = np.sqrt(np.square(current_weights - target).sum())
        limit = self.tracking_error.current_value
        return (distance > limit) * target + (distance <= limit) * current_weights


class VectorizedPolicy:
    """A `BatchPolicy` that evaluates each period's Tape for a whole chunk of coalitions."""

    def __init__(
        self,
        problem: BacktestProblem,
        market: RuleMarket,
        tapes: Sequence[Tape],
        coalitions: Coalitions,
        output_flags: OutputFlags,
        portfolios: PortfolioState,
    ) -> None:
        self._market, self._tapes, self._portfolios = market, tapes, portfolios
        self._initial_value = problem.simulation.initial_value
        self._outputs = allocate_policy_outputs(problem, len(coalitions), output_flags)

    def update_targets(self, period: Period, workspaces: Workspaces) -> None:
        portfolios = self._portfolios
        weights = self._market.gather_weights(period.index, portfolios)
        values = portfolios.value * self._initial_value
        targets = self._tapes[period.index].compute_targets(weights, values)
        self._market.write_targets(period.index, portfolios, targets)

    def get_transfer_models(self) -> RowModels:
        return []

    def get_outputs(self) -> dict[str, np.ndarray]:
        return self._outputs
