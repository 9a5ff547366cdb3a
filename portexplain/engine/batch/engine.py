"""The batch engine: canonicalizes each period once, and runs all coalitions on every core."""

from functools import partial

import numpy as np

from portexplain.arrays import IntArray
from portexplain.engine.batch.benchmark_positions import find_path_dependent_stocks
from portexplain.engine.batch.period_problems import FittedTerm, PeriodProblems
from portexplain.engine.batch.policy import OptimizingPolicy
from portexplain.engine.batch.runner import BatchRunner, partition_rows, use_forecast_settings
from portexplain.engine.batch.simulator import BatchSimulator
from portexplain.engine.batch.transfer import RatioCache
from portexplain.engine.interface import (
    Backtests,
    Coalitions,
    OutputFlags,
    Progress,
    SolverFailure,
    UndefinedPayoffError,
)
from portexplain.problem import BacktestProblem

_BATCH_SIZE, _CONIC_BATCH_SIZE, _RECOMPUTING_BATCH_SIZE = 256, 8, 4096
# In a market this small, a portfolio of all stocks costs no more than a reduced one.
_MAX_UNREDUCED_STOCKS = 32
# A policy is dense if more stocks than this are decisive, or nearly all of them.
_MAX_SPARSE_STOCKS, _MAX_SPARSE_FRACTION = 64, 0.9
# The widest reduced portfolio, as a fraction of the market. Gathering a covariance costs the
# square of the width, which a sparse policy's solver would never have read.
_MAX_DENSE_WIDTH, _MAX_SPARSE_WIDTH = 0.85, 0.3
_WIDTHS_PER_OCTAVE = 4


class BatchEngine:
    """An `Engine` that runs an OptimizingPolicy in a BatchSimulator for each chunk of a batch."""

    _allows_per_coalition = False

    def __init__(self, problem: BacktestProblem, thread_count: int) -> None:
        """Raises CanonicalizationError if `problem` needs another engine."""
        self._problem, self._market, self._thread_count = problem, problem.market, thread_count
        with use_forecast_settings():
            self._periods = PeriodProblems(problem, thread_count, self._allows_per_coalition)
            first = self._periods[0]
        self._runner = BatchRunner(self._periods, thread_count)
        first.validate_charges()
        self._full_width = len(first.program.tradable)
        self.name = "clarabel" if first.requires_conic_solver.any() else "kernel"
        self._recomputes_forecasts = self._periods.exceeds_quotas(first)
        self.is_dense: bool | None = None
        self._ratios: RatioCache = {}

    @property
    def problem(self) -> BacktestProblem:
        return self._problem

    @property
    def fitted_terms(self) -> list[FittedTerm]:
        return self._periods.fitted_terms

    @property
    def batch_size(self) -> int:
        if self._recomputes_forecasts:
            return _RECOMPUTING_BATCH_SIZE
        return _BATCH_SIZE if self.name == "kernel" else _CONIC_BATCH_SIZE

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        widths = np.full(len(coalitions), self._full_width)
        if self._problem.simulation.follows_benchmark:
            output_flags &= ~OutputFlags.DECISIVE  # an absent stock trades, so all are decisive
        depends_on_density = OutputFlags.DECISIVE in output_flags or not coalitions.stocks.all()
        if (
            depends_on_density
            and not output_flags & (OutputFlags.DETAIL | OutputFlags.MULTIPLIERS)
            and len(self._market.stocks) > _MAX_UNREDUCED_STOCKS
        ):
            if self.is_dense is None:
                # This backtest computes the forecasts, so it counts as one of the batch.
                progress = _scale_progress(progress, len(coalitions) / (len(coalitions) + 1))
            if self.detect_density(progress):
                output_flags &= ~OutputFlags.DECISIVE
            if OutputFlags.DECISIVE not in output_flags:
                included = coalitions.stocks | find_path_dependent_stocks(self._problem)
                reduced = round_up_widths(included.sum(axis=1))
                fraction = _MAX_DENSE_WIDTH if self.is_dense else _MAX_SPARSE_WIDTH
                widths = np.where(reduced <= fraction * self._full_width, reduced, widths)
        return self._simulate_batch(coalitions, widths, output_flags, progress)

    def marks_decisive(self) -> bool:
        """Test whether `run` computes the DECISIVE output, when that is the only one requested."""
        return not (self._problem.simulation.follows_benchmark or self.detect_density())

    def detect_density(self, progress: Progress | None = None) -> bool:
        """Return whether too many stocks are decisive to repay marking them, at O(stocks)."""
        if self.is_dense is None:
            is_large = len(self._market.stocks) > _MAX_UNREDUCED_STOCKS
            self.is_dense = is_large and self._has_many_decisive_stocks(progress)
        return self.is_dense

    def _has_many_decisive_stocks(self, progress: Progress | None) -> bool:
        stock_count = len(self._market.stocks)
        coalition = Coalitions.make_grand_coalition(self._problem)
        widths = np.array([self._full_width])
        try:
            decisive = self._simulate_batch(
                coalition, widths, OutputFlags.DECISIVE, progress
            ).decisive_stocks
        except UndefinedPayoffError, SolverFailure:
            return False  # raised again if that coalition is requested
        assert decisive is not None
        return int(decisive.sum()) > min(_MAX_SPARSE_STOCKS, _MAX_SPARSE_FRACTION * stock_count)

    def _simulate_batch(
        self,
        coalitions: Coalitions,
        widths: IntArray,
        output_flags: OutputFlags,
        progress: Progress | None,
    ) -> Backtests:
        has_single_rows = self.name != "kernel" or OutputFlags.MULTIPLIERS in output_flags
        chunks = partition_rows(widths, self._thread_count, has_single_rows)
        create_simulator = partial(self._create_simulator, output_flags=output_flags)
        return self._runner.run_chunks(coalitions, chunks, create_simulator, progress)

    def _create_simulator(
        self, chunk: Coalitions, width: int, output_flags: OutputFlags
    ) -> BatchSimulator:
        problem, variants = self._problem, self._periods.variants
        make_policy = partial(
            OptimizingPolicy, problem, variants, chunk, output_flags, ratios=self._ratios
        )
        return BatchSimulator(problem, chunk, output_flags, width, make_policy)


def round_up_widths(stock_counts: IntArray) -> IntArray:
    """Round each coalition's stock count up to a width that fills whole SIMD registers.

    The widths are few, so that a batch has large chunks, and depend on nothing but the count.
    """
    octaves = 2 ** np.ceil(np.log2(np.maximum(stock_counts, 4))).astype(np.int64)
    steps = np.maximum(octaves // (2 * _WIDTHS_PER_OCTAVE), np.minimum(octaves, 16))
    return np.maximum(-(-stock_counts // steps), 1) * steps


def _scale_progress(progress: Progress | None, factor: float) -> Progress | None:
    return None if progress is None else lambda count: progress(count * factor)
