"""Backtests the policy as written up to one period, and returns that period's problem."""

from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter

from portexplain.arrays import FloatArray
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.batch.per_coalition import PerCoalitionPolicy, create_custom_costs
from portexplain.engine.batch.period import Period, TermVariant, pack_terms
from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.batch.policy import OptimizingPolicy
from portexplain.engine.batch.simulator import BatchSimulator
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.canonical.canonicalizer import TermsByStep
from portexplain.engine.interface import Coalitions, OutputFlags, Progress
from portexplain.engine.optimality.subdifferential import SolvedPeriod
from portexplain.engine.term_check import mark_per_coalition
from portexplain.problem import BacktestProblem


@dataclass(frozen=True)
class CapturedPeriod:
    """One period's terms for the policy's own holdings, which may be solved with changes."""

    problem: BacktestProblem
    variants: list[TermVariant]
    period: Period
    portfolio: PortfolioState  # one row, before the trade
    workspaces: Workspaces

    def get_term_name(self, index: int) -> str | None:
        """Return None for a variant that is no term: the cash return, or the terminal target."""
        variant = self.variants[index]
        return None if variant.term_index is None else variant.name

    def solve_plan(self, changes: dict[int, TermsByStep] | None = None) -> SolvedPeriod:
        """Solve on the same solvers as the backtest. Infeasible constraints are relaxed.

        Args:
            changes: Replacements of terms, by index in `variants`.

        Raises:
            InfeasibleError, UndefinedPayoffError, SolverFailure: As in a backtest.
        """
        period = self.period
        if changes:
            terms = [changes.get(index, steps) for index, steps in enumerate(period.terms)]
            weights = [variant.weight for variant in self.variants]
            period = replace(period, **pack_terms(terms, weights, period.program.tradable))
        coalition = Coalitions.make_grand_coalition(self.problem)
        policy = OptimizingPolicy(
            self.problem, self.variants, coalition, OutputFlags.NONE, self.portfolio
        )
        policy.update_targets(period, self.workspaces)
        return policy.get_solution(period)


class _CapturingPolicy(PerCoalitionPolicy):
    """Keeps the latest period, with the custom terms evaluated, and the state before its trade."""

    def _add_terms(self, period: Period, row: int) -> Period:
        self.latest_period = super()._add_terms(period, row)
        self.latest_portfolio = PortfolioState._make(each.copy() for each in self._portfolios)
        return self.latest_period


def capture_period(
    problem: BacktestProblem, index: int, thread_count: int, progress: Progress
) -> tuple[CapturedPeriod, FloatArray]:
    """Return the period at `index`, and the weights after its trade as executed, (stocks,).

    Raises:
        CanonicalizationError: If a term or a charged cost has no canonical form.
    """
    # A shared form of a custom term would be fitted and checked on the whole window.
    problem = mark_per_coalition(problem, attrgetter("is_custom"))
    periods = PeriodProblems(problem, thread_count, allows_per_coalition=True)
    first = periods[0]
    first.validate_charges()
    coalition = Coalitions.make_grand_coalition(problem, require_feasible=True)
    policies, workspaces = list[_CapturingPolicy](), Workspaces()

    def create_policy(portfolios: PortfolioState) -> _CapturingPolicy:
        policies.append(_CapturingPolicy(periods, coalition, OutputFlags.NONE, portfolios))
        return policies[0]

    width, costs = len(first.program.tradable), create_custom_costs(periods, row_count=1)
    simulator = BatchSimulator(problem, coalition, OutputFlags.DETAIL, width, create_policy, costs)
    for period in islice(periods, index + 1):
        simulator.run_period(period, workspaces)
        progress(1 / (index + 1))
    weights, (policy,) = simulator.get_backtests().weights, policies
    assert weights is not None
    state = policy.latest_period, policy.latest_portfolio
    return CapturedPeriod(problem, periods.variants, *state, workspaces), weights[0, index]
