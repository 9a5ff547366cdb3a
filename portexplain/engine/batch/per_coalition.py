"""Evaluates the user's terms and charged costs for one coalition, on its own holdings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.engine.batch.affine_period import AffinePeriod
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.batch.period import Period, pack_terms
from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.batch.policy import OptimizingPolicy
from portexplain.engine.batch.simulator import BatchSimulator
from portexplain.engine.batch.transfer import RowModels
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.canonical.analysis import analyze_curvature
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.custom_terms import VALUE, WEIGHTS, CustomTerm
from portexplain.engine.canonical.forms import CanonicalizationError, pad_stock_axis
from portexplain.engine.interface import Backtests, Coalitions, OutputFlags, Progress
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.reference.index_exits import compute_exit_cost
from portexplain.errors import PortexplainError
from portexplain.problem import BacktestProblem, Term
from portexplain.problem.cvxportfolio_internals import TotalSimulatorCost

# Rows that advance together. One that calls the user's code holds its own copy of the terms.
_MAX_CALLING_ROWS = 16
_MAX_AFFINE_ROWS = 64


@contextmanager
def _defer_user_errors() -> Iterator[None]:
    """Send the coalition to the reference engine, which runs it or reports the user's error."""
    try:
        yield
    except PortexplainError:
        raise
    except Exception as error:
        raise CanonicalizationError(str(error)) from error


class PerCoalitionPolicy:
    """A `BatchPolicy` that solves each row alone, with the terms that depend on its holdings."""

    def __init__(
        self,
        periods: PeriodProblems,
        coalitions: Coalitions,
        output_flags: OutputFlags,
        portfolios: PortfolioState,
    ) -> None:
        self._periods, self._portfolios = periods, portfolios
        self._variant_weights = [variant.weight for variant in periods.variants]
        problem, variants = periods.context.problem, periods.variants
        self._rows: list[tuple[OptimizingPolicy, dict[int, CustomTerm]]] = []
        for row in range(len(coalitions)):
            coalition = coalitions.take([row])
            views = PortfolioState._make(array[row : row + 1] for array in portfolios)
            terms = {
                index: CustomTerm(term, problem.market, problem.strategy.horizon, is_charged=False)
                for index, term in periods.per_coalition_terms.items()
                if variants[index].is_enabled(coalition.terms)[0]
            }
            policy = OptimizingPolicy(problem, variants, coalition, output_flags, views)
            self._rows.append((policy, terms))

    def update_targets(self, period: Period, workspaces: Workspaces) -> None:
        is_affine = self._periods.has_affine_terms
        affine = AffinePeriod(period, self._variant_weights) if is_affine else None
        for row in np.flatnonzero(self._portfolios.bankruptcy_row == 0).tolist():
            policy, _ = self._rows[row]
            own = affine.get_period(self._portfolios.weights[row]) if affine else period
            policy.update_targets(self._add_terms(own, row), workspaces)

    def get_transfer_models(self) -> RowModels:
        return [
            (rows + row, model)
            for row, (policy, _) in enumerate(self._rows)
            for rows, model in policy.get_transfer_models()
        ]

    def get_outputs(self) -> dict[str, np.ndarray]:
        outputs = [policy.get_outputs() for policy, _ in self._rows]
        return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}

    def _add_terms(self, period: Period, row: int) -> Period:
        if not (custom_terms := self._rows[row][1]):
            return period
        context, terms = self._periods.context, list(period.terms)
        listed = context.market.listed[period.index]
        state = self._portfolios.weights[row, : len(listed)], float(self._portfolios.value[row])
        for index, term in custom_terms.items():
            with _defer_user_errors():
                steps = term.canonicalize_period(context, period.index, *state)
            terms[index] = tuple(analyze_curvature(step, pad_stock_axis(listed)) for step in steps)
        return replace(period, **pack_terms(terms, self._variant_weights, period.program.tradable))


class PerCoalitionCosts:
    """Calls `simulate` on each portfolio's own objects of the costs that have no shared form."""

    def __init__(self, context: EstimatorContext, costs: dict[str, Term], row_count: int) -> None:
        problem = context.problem
        self._context = context
        self._problem = replace(problem, simulation=replace(problem.simulation, costs=costs))
        self._costs = [
            TotalSimulatorCost([term.build(context.market) for term in costs.values()])
            for _ in range(row_count)
        ]

    def compute_costs(
        self, period: int, portfolios: PortfolioState, positions: FloatArray, sales: FloatArray
    ) -> FloatArray:
        """As in the simulator's `CustomCosts`."""
        context, costs = self._context, np.zeros(len(positions))
        for row in np.flatnonzero(portfolios.bankruptcy_row == 0).tolist():
            weights, value = portfolios.weights[row, : positions.shape[1]], portfolios.value[row]
            arguments = context.get_portfolio_arguments(period, weights, float(value))
            with _defer_user_errors():
                costs[row] = self._charge_row(row, period, arguments, positions[row], sales[row])
        if not np.isfinite(costs).all():
            raise CanonicalizationError("a charged cost is not finite")
        return costs

    def _charge_row(
        self,
        row: int,
        period: int,
        arguments: dict[str, Any],
        positions: FloatArray,
        sales: FloatArray,
    ) -> float:
        context, cost, value = self._context, self._costs[row], arguments[VALUE]
        if context.market.starts_universe[period]:
            if period:
                cost.finalize_estimator_recursive()
            context.initialize_estimator(cost, period)
        before = arguments[WEIGHTS] * value
        after = context.build_weights(period, positions) * value
        realized = context.get_realized_arguments(period) | {"u": after - before, "h_plus": after}
        total = float(cost.simulate_recursive(**arguments, **realized))
        if len(sales):
            exits = context.market.assets[np.flatnonzero(context.market.exits[period])]
            total += compute_exit_cost(
                self._problem, period, pd.Series(sales * value, exits), before
            )
        return total / value


class PerCoalitionEngine(BatchEngine):
    """The batch engine for a problem with affine terms, or per-coalition terms or costs.

    It runs on one thread, because cvxpy is not thread-safe. A coalition in which a term has no
    canonical form runs on the reference engine.
    """

    _allows_per_coalition = True

    def __init__(self, problem: BacktestProblem) -> None:
        super().__init__(problem, thread_count=1)
        periods = self._periods
        calls_user_code = periods.per_coalition_terms or periods.per_coalition_costs
        self.name = "per-coalition" if calls_user_code else "affine"
        self._max_row_count = _MAX_CALLING_ROWS if calls_user_code else _MAX_AFFINE_ROWS

    @property
    def batch_size(self) -> int:
        return self._max_row_count

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        output_flags &= ~OutputFlags.DECISIVE
        size = self._max_row_count
        starts = range(0, len(coalitions), size)
        parts = (coalitions.take(slice(start, start + size)) for start in starts)
        return Backtests.concatenate(
            [self._run_part(part, output_flags, progress) for part in parts]
        )

    def marks_decisive(self) -> bool:
        return False

    def detect_density(self, progress: Progress | None = None) -> bool:
        """No portfolio is reduced, so the density has no effect."""
        return False

    def _run_part(
        self, part: Coalitions, output_flags: OutputFlags, progress: Progress | None
    ) -> Backtests:
        chunks = [(self._full_width, np.arange(len(part)))]
        create_simulator = partial(self._create_simulator, output_flags=output_flags)
        with suppress(CanonicalizationError):
            return self._runner.run_chunks(part, chunks, create_simulator, progress)
        if len(part) > 1:
            rows = (part.take([row]) for row in range(len(part)))
            return Backtests.concatenate([self._run_part(row, output_flags, None) for row in rows])
        backtests = ReferenceEngine(self._problem).run(part, output_flags)
        if OutputFlags.MULTIPLIERS in output_flags:
            shape = 1, len(self._periods), part.terms.shape[1]
            backtests = replace(backtests, multipliers=np.full(shape, np.nan))
        return replace(backtests, dual_periods=np.zeros(1, dtype=np.int64))

    def _create_simulator(
        self, chunk: Coalitions, width: int, output_flags: OutputFlags
    ) -> BatchSimulator:
        periods = self._periods
        make_policy = partial(PerCoalitionPolicy, periods, chunk, output_flags)
        with _defer_user_errors():
            costs = create_custom_costs(periods, len(chunk))
            return BatchSimulator(self._problem, chunk, output_flags, width, make_policy, costs)


def create_custom_costs(periods: PeriodProblems, row_count: int) -> PerCoalitionCosts | None:
    """Return the costs that `periods` leaves out of its charges, if there are any."""
    costs = periods.per_coalition_costs
    return PerCoalitionCosts(periods.context, costs, row_count) if costs else None
