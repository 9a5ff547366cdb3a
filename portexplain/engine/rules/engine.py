"""The engine that runs cvxportfolio policy objects on the batch simulator."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from portexplain.arrays import BoolArray
from portexplain.engine.batch.per_coalition import create_custom_costs
from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.batch.runner import BatchRunner, partition_rows, use_forecast_settings
from portexplain.engine.batch.simulator import BatchSimulator
from portexplain.engine.canonical.forms import CanonicalizationError, pad_stock_axis
from portexplain.engine.interface import Backtests, Coalitions, OutputFlags, Progress
from portexplain.engine.optimality.transfer_replay import replay_transfer_coefficients
from portexplain.engine.reference.coalition_policy import suppress_warnings
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.rules.driver import RuleMarket
from portexplain.engine.rules.sequential import SequentialPolicy
from portexplain.engine.rules.vectorized import VectorizedPolicy, trace_rule
from portexplain.engine.tape import Tape, UntraceableError
from portexplain.engine.term_check import mark_per_coalition
from portexplain.errors import PortexplainError
from portexplain.problem import BacktestProblem, Strategy

_VECTORIZED_BATCH_SIZE = 256
# A rule is traced for each subset of its players, which must be few to be met again.
_MAX_TRACED_PLAYERS = 6
_REPLAY_TOLERANCE = 1e-9  # of a weight

_LOG = logging.getLogger(__name__)


class RuleEngine:
    """An `Engine` named `vectorized` if the strategy's rule can be traced, or else `sequential`.

    A strategy of terms is sequential, and is solved through cvxpy.

    Attributes:
        sequential_reason: Why the rule as written cannot be traced, if it cannot.
    """

    sequential_reason: str | None = None

    def __init__(self, problem: BacktestProblem, thread_count: int) -> None:
        """Raises CanonicalizationError if the batch simulator cannot charge the problem's costs."""
        self._problem, self._rule = problem, problem.strategy.rule
        self._market, self._thread_count = RuleMarket(problem.market), thread_count
        self._width = len(pad_stock_axis(problem.market.listed[0]))
        with use_forecast_settings():
            self._periods = _build_simulator_periods(problem)
        self._runner = BatchRunner(self._periods, thread_count)
        self._tapes: dict[bytes, list[Tape] | None] = {}
        players = np.ones(len(problem.strategy.term_names), dtype=bool)
        is_traced = self._rule is not None and self._get_tapes(players) is not None
        self.name = "vectorized" if is_traced else "sequential"
        self.batch_size = _VECTORIZED_BATCH_SIZE if is_traced else 1

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        if self.name == "sequential":
            return self._run_sequential(coalitions, output_flags, progress)
        term_sets, groups = np.unique(coalitions.terms, axis=0, return_inverse=True)
        parts = []
        for group, terms in enumerate(term_sets):
            rows, tapes = np.flatnonzero(groups == group), self._get_tapes(terms)
            run_part = (
                self._run_sequential if tapes is None else partial(self._run_vectorized, tapes)
            )
            parts.append((rows, run_part(coalitions.take(rows), output_flags, progress)))
        return Backtests.concatenate_in_order(parts)

    def _run_sequential(
        self, coalitions: Coalitions, output_flags: OutputFlags, progress: Progress | None = None
    ) -> Backtests:
        rows = (coalitions.take([row]) for row in range(len(coalitions)))
        with self._problem.run_user_code(), suppress_warnings():
            run_row = self._run_replayed if OutputFlags.TRANSFER in output_flags else self._run_row
            return Backtests.concatenate([run_row(row, output_flags, progress) for row in rows])

    def _run_replayed(
        self, coalition: Coalitions, output_flags: OutputFlags, progress: Progress | None
    ) -> Backtests:
        """Add the transfer coefficients, which are not zero if the rule is an optimizer."""
        flags = output_flags & ~OutputFlags.TRANSFER | OutputFlags.DETAIL
        run = self._run_row(coalition, flags, progress)
        assert run.weights is not None
        coefficients = replay_transfer_coefficients(
            self._problem, coalition, run.weights[0], run.returns[0]
        )
        run = replace(run, transfer_coefficients=coefficients[None])
        return (
            run if OutputFlags.DETAIL in output_flags else replace(run, weights=None, binding=None)
        )

    def _run_row(
        self, coalition: Coalitions, output_flags: OutputFlags, progress: Progress | None
    ) -> Backtests:
        def create_simulator(chunk: Coalitions, width: int) -> BatchSimulator:
            make_policy = partial(
                SequentialPolicy, self._problem, self._market, chunk, output_flags
            )
            costs = create_custom_costs(self._periods, row_count=1)
            return BatchSimulator(self._problem, chunk, output_flags, width, make_policy, costs)

        chunks = [(self._width, np.zeros(1, dtype=np.int64))]
        try:
            return self._runner.run_chunks(coalition, chunks, create_simulator, progress)
        except CanonicalizationError:  # a custom cost failed, which the reference engine reports
            return ReferenceEngine(self._problem).run(coalition, output_flags)

    def _run_vectorized(
        self,
        tapes: Sequence[Tape],
        coalitions: Coalitions,
        output_flags: OutputFlags,
        progress: Progress | None = None,
    ) -> Backtests:
        def create_simulator(chunk: Coalitions, width: int) -> BatchSimulator:
            make_policy = partial(
                VectorizedPolicy, self._problem, self._market, tapes, chunk, output_flags
            )
            return BatchSimulator(self._problem, chunk, output_flags, width, make_policy)

        widths = np.full(len(coalitions), self._width)
        chunks = partition_rows(widths, self._thread_count)
        return self._runner.run_chunks(coalitions, chunks, create_simulator, progress)

    def _get_tapes(self, terms: BoolArray) -> list[Tape] | None:
        """Return the tapes of the coalitions with these `terms`, or None if there are none."""
        key = terms.tobytes()
        if key not in self._tapes:
            try:
                self._tapes[key] = self._trace_and_replay(terms)
            except UntraceableError as reason:
                self._tapes[key] = None
                self.sequential_reason = self.sequential_reason or str(reason)
        return self._tapes[key]

    def _trace_and_replay(self, terms: BoolArray) -> list[Tape]:
        rule = self._rule
        assert rule is not None
        for name in self._periods.per_coalition_costs:
            raise UntraceableError(f"the cost `{name}` depends on the holdings")
        if len(terms) > _MAX_TRACED_PLAYERS:
            raise UntraceableError(f"it has more than {_MAX_TRACED_PLAYERS} `players`")
        players = dict(zip(rule.players, terms.tolist(), strict=True))
        with self._problem.run_user_code(), suppress_warnings(), use_forecast_settings():
            tapes = trace_rule(rule, self._market, players)
        if rule.is_custom and not self._matches_replay(tapes, terms):
            raise UntraceableError("a replay differed from its trace")
        return tapes

    def _matches_replay(self, tapes: Sequence[Tape], terms: BoolArray) -> bool:
        """Compare the tapes with the rule itself, on a coalition without every third stock."""
        stocks = np.arange(len(self._problem.market.stocks)) % 3 != 1
        coalition = Coalitions(stocks[None], terms[None], require_feasible=np.zeros(1, dtype=bool))
        try:
            actual = self._run_vectorized(tapes, coalition, OutputFlags.DETAIL).weights
            expected = self._run_sequential(coalition, OutputFlags.DETAIL).weights
        except PortexplainError:
            return False  # raised again if a requested coalition has the same fault
        assert actual is not None and expected is not None
        return np.allclose(actual, expected, rtol=0, atol=_REPLAY_TOLERANCE)


def _build_simulator_periods(problem: BacktestProblem) -> PeriodProblems:
    """Return periods that hold the market data and the charged costs, and no policy."""
    strategy = problem.strategy
    benchmark = strategy.metric_benchmark if problem.simulation.follows_benchmark else None
    empty = Strategy(
        benchmark=benchmark,
        user_sources=strategy.user_sources,
        location=strategy.location,
        include_cash_return=False,
    )
    problem = replace(problem, strategy=empty)
    periods = PeriodProblems(problem, allows_per_coalition=True)
    if fitted := [item.term for item in periods.fitted_terms]:  # their shared form is not proved
        periods = PeriodProblems(
            mark_per_coalition(problem, fitted.__contains__), allows_per_coalition=True
        )
    periods[0].validate_charges()
    return periods
