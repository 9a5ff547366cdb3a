"""The optimising batch policy: solves each coalition's problem for its target weights."""

from collections.abc import Sequence

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.batch.compiled_policy import PortfolioState, plan_trades
from portexplain.engine.batch.period import Period, TermVariant
from portexplain.engine.batch.transfer import RatioCache, RowModels, TransferModels
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.canonical.forms import CanonicalTerm, pad_stock_axis
from portexplain.engine.interface import (
    Coalitions,
    OutputFlags,
    SolverFailure,
    UndefinedPayoffError,
)
from portexplain.engine.optimality.gradients import find_multipliers
from portexplain.engine.optimality.subdifferential import SolvedPeriod
from portexplain.engine.solvers.program import FAILED, INFEASIBLE_BOUNDS, SOLVED, SOLVED_RELAXED
from portexplain.engine.tolerances import ACTIVE_TOLERANCE
from portexplain.problem import BacktestProblem


class OptimizingPolicy:
    """A `BatchPolicy` that runs the compiled solvers, and Clarabel on the rows where they fail."""

    def __init__(
        self,
        problem: BacktestProblem,
        variants: list[TermVariant],
        coalitions: Coalitions,
        output_flags: OutputFlags,
        portfolios: PortfolioState,
        ratios: RatioCache | None = None,
    ) -> None:
        """MULTIPLIERS needs a chunk of one row, over all of the market's stocks."""
        self._problem, self._variants, self._coalitions = problem, variants, coalitions
        self._marks_decisive = OutputFlags.DECISIVE in output_flags
        self._records_binding = OutputFlags.DETAIL in output_flags
        count, self._width = portfolios.present.shape
        marked_count = count if self._marks_decisive else 0
        enabled = np.column_stack([each.is_enabled(coalitions.terms) for each in variants])
        # Shares the simulator's arrays, and adds the solvers' state.
        self._portfolios = portfolios._replace(
            variants=np.ascontiguousarray(enabled),
            requires_conic_solver=np.zeros(count, dtype=bool),
            status=np.zeros(count, dtype=np.int64),
            multipliers=np.zeros((count, 0)),
            traded_count=np.zeros(count, dtype=np.int64),
            dual_periods=np.zeros(count, dtype=np.int64),
            decisive_stocks=np.zeros((marked_count, self._width), dtype=bool),
            decisive_variants=np.zeros((marked_count, len(variants)), dtype=bool),
        )
        self._relaxed_periods, self._fallback_periods = np.zeros((2, count), dtype=np.int64)
        binding_shape = len(problem.market.listed), len(problem.strategy.terms)
        self._binding = np.zeros((count if self._records_binding else 0, *binding_shape), bool)
        self._multipliers = self._transfer_models = None
        if OutputFlags.MULTIPLIERS in output_flags:
            self._multipliers = np.zeros(binding_shape)
        if OutputFlags.TRANSFER in output_flags:
            self._transfer_models = TransferModels(problem, variants, enabled, ratios)
        self._row_models: RowModels = []

    def update_targets(self, period: Period, workspaces: Workspaces) -> None:
        """Raises InfeasibleError, UndefinedPayoffError or SolverFailure for an unsolved row."""
        portfolios, function_count = self._portfolios, len(period.program.functions)
        if portfolios.multipliers.shape[1] != function_count:
            multipliers = np.zeros((len(portfolios.value), function_count))
            portfolios = self._portfolios = portfolios._replace(multipliers=multipliers)
        is_conic = period.requires_conic_solver
        portfolios.requires_conic_solver[:] = is_conic.any() and portfolios.variants @ is_conic
        buffers = workspaces.get_buffers(period, self._width)
        plan_trades(*buffers, portfolios)
        self._last_plan = buffers.work.x
        if portfolios.status.any():
            self._handle_statuses(period, workspaces)
        if self._records_binding:
            self._record_binding(period)
        if self._marks_decisive:
            portfolios.decisive_variants[:, is_conic] = True
        if self._multipliers is not None and not portfolios.bankruptcy_row[0]:
            self._record_multipliers(period, self._multipliers[period.index])
        if self._transfer_models is not None:
            self._row_models = self._transfer_models.build_models(period)
            if self._marks_decisive:  # a risk limit with slack may still define the coefficient
                portfolios.decisive_variants[:, self._transfer_models.relevant_variants] = True

    def get_solution(self, period: Period) -> SolvedPeriod:
        """Return the latest solution, if the chunk has one row over all of the market's stocks."""
        portfolios = self._portfolios
        terms: dict[int, tuple[float, Sequence[CanonicalTerm]]] = {
            index: (self._variants[index].weight, period.terms[index])
            for index in np.flatnonzero(portfolios.variants[0]).tolist()
        }
        is_free = portfolios.present[0] & period.program.tradable
        value, is_relaxed = float(portfolios.value[0]), portfolios.status[0] == SOLVED_RELAXED
        return SolvedPeriod(terms, value, is_free, self._last_plan.copy(), bool(is_relaxed))

    def get_transfer_models(self) -> RowModels:
        return self._row_models

    def get_outputs(self) -> dict[str, np.ndarray]:
        outputs: dict[str, np.ndarray] = {
            "relaxed_periods": self._relaxed_periods,
            "fallback_periods": self._fallback_periods,
            "dual_periods": self._portfolios.dual_periods,
        }
        if self._marks_decisive:
            outputs["decisive_stocks"] = self._get_decisive_stocks()
            outputs["decisive_terms"] = self._get_decisive_terms()
        if self._records_binding:
            outputs["binding"] = self._binding
        if self._multipliers is not None:
            outputs["multipliers"] = self._multipliers[None]
        return outputs

    def _handle_statuses(self, period: Period, workspaces: Workspaces) -> None:
        status = self._portfolios.status
        is_wrongly_relaxed = (status == SOLVED_RELAXED) & self._coalitions.require_feasible
        for row in np.flatnonzero((status > SOLVED_RELAXED) | is_wrongly_relaxed).tolist():
            self._run_fallback(period, workspaces, row)
        self._relaxed_periods += status == SOLVED_RELAXED

    def _run_fallback(self, period: Period, workspaces: Workspaces, row: int) -> None:
        # Imported here because most runs never need Clarabel.
        from portexplain.engine.batch.fallback import ConicFallback
        from portexplain.engine.conic.solver import ConicSolverError, UnboundedProgramError

        portfolios, coalition = self._portfolios, self._coalitions.take([row])
        buffers = workspaces.get_buffers(period, len(period.program.tradable))
        portfolio = self._expand_portfolio(period, row)
        fallback = ConicFallback(self._problem, self._variants, period, buffers, portfolio)
        if portfolios.status[row] == INFEASIBLE_BOUNDS:
            raise fallback.explain_infeasible_bounds()
        try:
            if portfolios.status[row] == FAILED:
                self._last_plan, is_relaxed = fallback.solve_plan()
                target, is_reduced = self._last_plan[1], len(portfolios.indices) > 0
                portfolios.target[row] = target[portfolios.indices[row]] if is_reduced else target
                portfolios.status[row] = SOLVED_RELAXED if is_relaxed else SOLVED
                self._fallback_periods[row] += 1
                if self._marks_decisive:
                    portfolios.decisive_stocks[row] = portfolios.decisive_variants[row] = True
            if portfolios.status[row] == SOLVED_RELAXED and coalition.require_feasible[0]:
                raise fallback.explain_infeasibility()
        except UnboundedProgramError:
            raise UndefinedPayoffError("unbounded", coalition, period.date) from None
        except ConicSolverError as error:
            raise SolverFailure(str(error), coalition, period.date) from None

    def _expand_portfolio(self, period: Period, row: int) -> PortfolioState:
        """Return a copy of one portfolio, over all of the market's stocks."""
        portfolio = PortfolioState._make(array[row : row + 1].copy() for array in self._portfolios)
        if not len(portfolio.indices):
            return portfolio
        weights = period.buy_and_hold.holdings[None] / portfolio.value[0]
        absent_trades = portfolio.outside_trades
        if len(absent_trades):
            weights = period.buy_and_hold.holdings - absent_trades
            absent_trades[0, portfolio.indices[0]] = portfolio.absent_trades[0]
        weights[0, portfolio.indices[0]] = portfolio.weights[0]
        return portfolio._replace(
            indices=portfolio.indices[:0],
            present=pad_stock_axis(self._coalitions.stocks[row : row + 1]),
            weights=weights,
            target=np.zeros_like(weights),
            absent_trades=absent_trades,
        )

    def _record_binding(self, period: Period) -> None:
        portfolios = self._portfolios
        is_solvent = portfolios.bankruptcy_row == 0
        for row, variant in np.argwhere(portfolios.variants & is_solvent[:, None]):
            term_index = self._variants[variant].term_index
            if term_index is not None:
                target = portfolios.target[row]
                variables = np.array([target - portfolios.weights[row], target])
                is_free = portfolios.present[row] & period.program.tradable
                self._binding[row, period.index, term_index] = _is_binding(
                    period.terms[variant][0], variables, is_free, portfolios.value[row]
                )

    def _record_multipliers(self, period: Period, multipliers: FloatArray) -> None:
        if (by_variant := find_multipliers(self.get_solution(period))) is None:
            multipliers[:] = np.nan
            return
        for variant, multiplier in by_variant.items():
            if (term_index := self._variants[variant].term_index) is not None:
                multipliers[term_index] = multiplier

    def _get_decisive_stocks(self) -> BoolArray:
        market = self._problem.market
        decisive = self._portfolios.decisive_stocks[:, : len(market.stocks)]
        is_excluded = self._problem.simulation.absent_stocks == "excluded"
        return decisive | (is_excluded & (market.initial_weights != 0))

    def _get_decisive_terms(self) -> BoolArray:
        decisive = np.zeros(self._coalitions.terms.shape, dtype=bool)
        decisive[:] = [term.is_objective for term in self._problem.strategy.terms.values()]
        for index, variant in enumerate(self._variants):
            if variant.term_index is not None:
                decisive[:, variant.term_index] |= self._portfolios.decisive_variants[:, index]
        return decisive


def _is_binding(
    term: CanonicalTerm, variables: FloatArray, is_free: BoolArray, value: float
) -> bool:
    """Return whether a bound on a free stock, or a coupling constraint, is active or violated.

    Args:
        variables: The trades and the post-trade weights, of shape (2, stocks).
        is_free: The stocks that may trade, of shape (stocks,).
        value: The portfolio's value, as a multiple of its starting value.
    """
    for bound in term.bounds:
        violations = bound.scale_to_value(value).compute_violation(variables)
        if np.any(is_free & (violations > -ACTIVE_TOLERANCE)):
            return True
    for constraint in term.constraints:
        if constraint.is_equality:
            return True
        expression = constraint.expression.scale_to_value(value)
        tolerance = ACTIVE_TOLERANCE * expression.compute_constraint_scale()
        if expression.evaluate(variables) > -tolerance:
            return True
    return False
