"""The policy game: the players are stocks and terms, and the payoffs are backtest metrics."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from portexplain.arrays import BoolArray, FloatArray
from portexplain.cache.backtests import encode_coalition_keys
from portexplain.engine.interface import Backtests, OutputFlags, SolverFailure, UndefinedPayoffError
from portexplain.errors import InputError
from portexplain.games import failures
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.diagnostics import RunDiagnostics, compute_leverage_threshold
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.metrics import (
    RATIO_RISKS,
    MetricInputs,
    ReferenceReturns,
    compute_metrics,
    get_required_flags,
    get_resampling_flags,
    validate_metric_names,
)
from portexplain.games.players import PlayerSet
from portexplain.games.return_states import approximate_metrics, compute_states
from portexplain.games.span import EvaluationSpan
from portexplain.problem import BacktestProblem

# The fixed cost of a backtest, in units of the cost that one present stock adds.
FIXED_WORK_IN_STOCKS = 20

# Computes further payoff columns, (coalitions, columns), which follow the metrics.
ExtraPayoff = Callable[[MetricInputs], FloatArray]


class PolicyGame:
    """A `Game` that maps bool (coalitions, players) to float (coalitions, metrics)."""

    def __init__(
        self,
        cached_engine: CachedEngine,
        player_set: PlayerSet,
        metrics: Sequence[str],
        extra_payoffs: Sequence[ExtraPayoff] = (),
        output_flags: OutputFlags = OutputFlags.NONE,
        floors_risk: bool = True,
    ) -> None:
        """
        Args:
            output_flags: Of every backtest. Games with other flags share no cached backtests.
            floors_risk: Whether the ratios' denominators have a floor from the policy as written.
        """
        self.cached_engine, self.player_set = cached_engine, player_set
        self.problem, self.market = cached_engine.problem, cached_engine.market
        self.players, self.kinds = list(player_set.players), list(player_set.kinds)
        self.metrics = list(metrics)
        self._floors_risk = floors_risk and not RATIO_RISKS.keys().isdisjoint(metrics)
        self.diagnostics = RunDiagnostics()
        self.span = EvaluationSpan.from_problem(self.problem)
        # Totals over the window cannot be cut to a span, so trading is then kept by period.
        get_flags = get_required_flags if self.span.is_whole else get_resampling_flags
        self._metric_flags = get_flags(metrics)
        self._extra_payoffs, self.output_flags = extra_payoffs, output_flags | self._metric_flags

    @classmethod
    def from_problem(
        cls,
        problem: BacktestProblem,
        execution: Execution,
        players: str = "all",
        metrics: Sequence[str] | None = None,
        reporter: ProgressReporter | None = None,
    ) -> Self:
        """Return the game of `problem`. No backtest runs until it is evaluated.

        Args:
            players: "all", "stocks" or "terms".
            metrics: The payoffs. By default, `problem.attribution.metrics`.
        """
        settings = problem.attribution
        defaults = validate_metric_names(settings.metrics, settings.metrics_location)
        names = validate_metric_names(metrics) if metrics else defaults
        return cls(
            CachedEngine(problem, execution, reporter),
            PlayerSet.from_problem(problem, players),
            names,
        )

    @cached_property
    def reference_returns(self) -> ReferenceReturns:
        reference_returns = ReferenceReturns.from_problem(self.problem, self.metrics)
        if not self._floors_risk:
            return reference_returns
        with self.translate_errors():
            policy_backtest = self.span.slice_backtests(self.cached_engine.get_policy_backtest())
        return reference_returns.with_risk_floors(policy_backtest, self.metrics)

    @property
    def batch_size(self) -> int:
        return self.cached_engine.batch_size

    def __call__(self, masks: ArrayLike) -> FloatArray:
        return self._evaluate_masks(masks, OutputFlags.NONE)[0]

    def cells(self, masks: ArrayLike) -> tuple[FloatArray, BoolArray | None]:
        """Return the payoffs and, if the engine computes them, the decisive players."""
        return self._evaluate_masks(masks, OutputFlags.DECISIVE)

    def evaluate_with_states(self, masks: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the payoffs of one or more coalitions, and their returns as state vectors."""
        chunks = self._run_chunks(self._validate_masks(masks), OutputFlags.NONE)
        parts = [
            (self._compute_columns(inputs), compute_states(inputs.returns))
            for inputs in map(self._build_inputs, chunks)
        ]
        payoffs, states = zip(*parts, strict=True)
        return np.vstack(payoffs), np.vstack(states)

    def score_states(self, states: FloatArray) -> FloatArray:
        """Return the part of each metric that state vectors explain, (rows, metrics)."""
        return approximate_metrics(states, self.reference_returns, self.metrics)

    def estimate_work(self, masks: ArrayLike) -> FloatArray:
        """Return each coalition's cost in backtests of the whole policy, (coalitions,)."""
        player_set = self.player_set
        is_stock = player_set.flag_indices < player_set.stock_count
        absent = np.count_nonzero(is_stock & ~self._validate_masks(masks), axis=1)
        present = player_set.fixed_flags[: player_set.stock_count].sum() - absent
        return (FIXED_WORK_IN_STOCKS + present) / (FIXED_WORK_IN_STOCKS + player_set.stock_count)

    def run_backtests(
        self, masks: ArrayLike, output_flags: OutputFlags = OutputFlags.NONE
    ) -> Backtests:
        """Return the whole backtests of `masks`, all held in memory, and record no diagnostics."""
        with self.translate_errors():
            return self.cached_engine.run(
                self.player_set.to_coalitions(self._validate_masks(masks)),
                output_flags | self._metric_flags,
            )

    def track_leverage(self) -> float:
        """Return the whole policy's leverage, and derive the diagnostics' threshold from it."""
        flags = np.ones(len(self.players), dtype=bool)
        leverage = float(
            self.run_backtests(flags, self.output_flags | OutputFlags.DECISIVE).max_leverage[0]
        )
        self.diagnostics.leverage_threshold = compute_leverage_threshold(leverage)
        return leverage

    def compute_payoffs(self, backtests: Backtests) -> FloatArray:
        """Return the metrics and then the extra payoffs over `span`, (coalitions, outputs)."""
        return self._compute_columns(self._build_inputs(backtests))

    def _build_inputs(self, backtests: Backtests) -> MetricInputs:
        return MetricInputs(self.span.slice_backtests(backtests), self.reference_returns)

    def _compute_columns(self, inputs: MetricInputs) -> FloatArray:
        extra_columns = (compute_columns(inputs) for compute_columns in self._extra_payoffs)
        return np.hstack([compute_metrics(inputs, self.metrics), *extra_columns])

    def _evaluate_masks(
        self, masks: ArrayLike, output_flags: OutputFlags
    ) -> tuple[FloatArray, BoolArray | None]:
        masks = self._validate_masks(masks)
        if not len(masks):
            return np.empty((0, len(self.metrics))), masks
        payoffs, decisive = [], []
        for backtests in self._run_chunks(masks, output_flags):
            payoffs.append(self.compute_payoffs(backtests))
            if (flags := self.player_set.get_decisive(backtests)) is not None:
                decisive.append(flags)
        return np.vstack(payoffs), np.vstack(decisive) if len(decisive) == len(payoffs) else None

    def _run_chunks(self, masks: BoolArray, output_flags: OutputFlags) -> Iterator[Backtests]:
        coalitions = self.player_set.to_coalitions(masks)
        with self.translate_errors():
            for chunk, backtests in self.cached_engine.iter_chunks(
                coalitions, output_flags | self.output_flags
            ):
                self.diagnostics.record(encode_coalition_keys(chunk), backtests)
                yield backtests

    def _validate_masks(self, masks: ArrayLike) -> BoolArray:
        array = np.atleast_2d(masks)
        if array.shape[1:] != (len(self.players),):
            raise InputError(
                f"The masks have shape {array.shape}, but the game takes a row per coalition and a "
                f"column for each of its {len(self.players)} players."
            )
        if array.dtype != bool and not np.isin(array, (0, 1)).all():
            raise InputError("The masks must hold only True and False: present and absent.")
        return array.astype(bool, copy=False)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Replace an engine's error by one that names the absent players."""
        try:
            yield
        except UndefinedPayoffError as error:
            raise failures.make_game_error(self.problem, self.cached_engine.engine, error) from None
        except SolverFailure as error:
            subject = failures.describe_coalition(self.problem, error.coalition)
            raise failures.make_solver_error(error, subject) from error
