"""Canonicalizes each term once per period, for all coalitions and engines on a market."""

from concurrent.futures import Future
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.canonical.analysis import analyze_curvature, infer_value_exponents
from portexplain.engine.canonical.compiled_term import CompiledTerm
from portexplain.engine.canonical.context import EstimatorContext, is_time_invariant, uses_argument
from portexplain.engine.canonical.custom_terms import (
    VALUE,
    VALUE_PROBES,
    SharedCustomTerm,
    StateDependenceError,
)
from portexplain.engine.canonical.executors import run_inline
from portexplain.engine.canonical.forms import CanonicalizationError, CanonicalTerm, pad_stock_axis
from portexplain.engine.canonical.substitution import install_fast_validation, substitute_estimators
from portexplain.engine.spill_cache import Entry, SpillCache
from portexplain.errors import PortexplainError
from portexplain.problem import Term

# The term at each planning step.
TermsByStep = tuple[CanonicalTerm, ...]

_REGISTRIES: WeakKeyDictionary[MarketData, TermRegistry] = WeakKeyDictionary()


class TermRegistry:
    """The canonicalizers of one market, shared by all engines that run on it."""

    def __init__(self) -> None:
        self.cache = SpillCache()
        # Here, so that the many engines of a diff do not each log these events.
        self.has_logged_scratch = self.has_logged_recomputation = False
        self._canonicalizers: dict[tuple[Any, ...], TermCanonicalizer] = {}

    def get_canonicalizer(
        self, context: EstimatorContext, term: Term | None, is_charged: bool = False
    ) -> TermCanonicalizer:
        """Return the canonicalizer of `term`, or of the cash return if that is None.

        Args:
            is_charged: Evaluate a cost as the simulator charges it, on realized data.
        """
        strategy, value = context.problem.strategy, context.problem.simulation.initial_value
        horizon = 1 if is_charged else strategy.horizon
        # A term without a key is compared by identity.
        term_key, benchmark_key = (
            item and (item.key or item) for item in (term, strategy.benchmark)
        )
        key = (term_key, term and term.steps, is_charged, benchmark_key, horizon, value)
        if key not in self._canonicalizers:
            self._canonicalizers[key] = (
                CustomTermCanonicalizer(term, horizon, is_charged, self.cache)
                if term is not None and term.is_custom
                else TermCanonicalizer(term, horizon, is_charged, self.cache)
            )
        return self._canonicalizers[key]


def get_term_registry(market: MarketData) -> TermRegistry:
    return _REGISTRIES.setdefault(market, TermRegistry())


class TermCanonicalizer:
    """Canonicalizes a term on demand, and stores the periods that fit in the cache.

    Attributes:
        entries: The stored periods, by index.
    """

    def __init__(
        self, term: Term | None, horizon: int, is_charged: bool, cache: SpillCache
    ) -> None:
        self._term, self._horizon, self._is_charged, self._cache = term, horizon, is_charged, cache
        self.entries: dict[int, Entry[TermsByStep]] = {}
        # The period that `_compiled` last completed, or None if it must be compiled again.
        self._last_period: int | None = None
        # A time-invariant term's result, and the benchmark weights that it was computed for.
        self._invariant_result: tuple[Future[TermsByStep], FloatArray] | None = None
        self._last_stored: tuple[Future[TermsByStep], Entry[TermsByStep]] | None = None

    def submit_period(
        self, context: EstimatorContext, period: int, label: str
    ) -> Future[TermsByStep]:
        """Evaluate the term on this thread, and start the analysis of its matrices.

        Args:
            label: Names the term in an error, which the future raises.
        """
        try:
            return self._start_period(context, period)
        except Exception as error:
            future: Future[TermsByStep] = Future()
            future.set_exception(self._translate_error(context, period, label, error))
            return future

    def store_period(self, period: int, future: Future[TermsByStep]) -> TermsByStep:
        """Wait for a future from `submit_period`, and return its result from the cache."""
        steps = future.result()
        if self._last_stored is not None and self._last_stored[0] is future:
            entry = self._last_stored[1]
        elif (new_entry := self._cache.store(steps)) is not None:
            entry = new_entry
            self._last_stored = future, entry
        else:
            return steps
        self.entries[period] = entry
        return entry.load()

    def _translate_error(
        self, context: EstimatorContext, period: int, label: str, error: Exception
    ) -> Exception:
        if isinstance(error, PortexplainError | StateDependenceError):
            return error
        translated: Exception
        if isinstance(error, CanonicalizationError):
            translated = CanonicalizationError(f"{label}: {error}")
        elif self._term is not None and self._term.is_custom:
            translated = CanonicalizationError(f"{label} raised {type(error).__name__}")
        else:
            translated = context.describe_failure(label, period, error)
        translated.__cause__ = error
        return translated

    def _start_period(self, context: EstimatorContext, period: int) -> Future[TermsByStep]:
        # Left at None by an exception or an interrupt, after which the state is unusable.
        last_period, self._last_period = self._last_period, None
        if last_period is None:
            self._build_estimator(context)
        universe_starts = context.forecasts.universe_starts
        if last_period is None or universe_starts[period] != universe_starts[last_period]:
            self._compiled.compile_estimator(context, int(universe_starts[period]))
            install_fast_validation(self._compiled.expressions)
            self._invariant_result = None
        future = self._canonicalize_period(context, period)
        self._last_period = period
        return future

    def _canonicalize_period(self, context: EstimatorContext, period: int) -> Future[TermsByStep]:
        benchmark = self._compiled.get_benchmark_weights(context, period)
        if self._invariant_result and (
            not benchmark.size or np.array_equal(benchmark, self._invariant_result[1])
        ):
            return self._invariant_result[0]
        applied = self._term and self._term.steps
        steps = [
            self._canonicalize_step(context, period, step)
            if not applied or step in applied
            else CanonicalTerm()
            for step in range(self._horizon if self._uses_step or applied else 1)
        ]
        # A result that later periods reuse is computed inline, where it cannot be cancelled.
        future = self._submit_analysis(context, period, steps, self._is_time_invariant)
        if self._is_time_invariant:
            self._invariant_result = future, benchmark
        return future

    def _submit_analysis(
        self, context: EstimatorContext, period: int, steps: list[CanonicalTerm], is_inline: bool
    ) -> Future[TermsByStep]:
        forms = (atom.quadratic for atom in steps[0].iter_atoms())
        is_dense = any(form.matrix is not None and form.definite is None for form in forms)
        submit = context.executor.submit if is_dense and not is_inline else run_inline
        return submit(
            _analyze_steps, steps, pad_stock_axis(context.market.listed[period]), self._horizon
        )

    def _build_estimator(self, context: EstimatorContext) -> None:
        self._compiled = CompiledTerm(self._term, context.market, self._is_charged)
        estimator = self._compiled.estimator
        self._uses_step = uses_argument(estimator, "mpo_step")
        self._uses_value = uses_argument(estimator, VALUE)
        self._is_time_invariant = is_time_invariant(estimator)
        substitute_estimators(estimator)
        if self._is_charged:  # `simulate` would also evaluate the cvxpy expression, which is unused
            estimator.simulate = estimator.values_in_time

    def _canonicalize_step(
        self, context: EstimatorContext, period: int, step: int
    ) -> CanonicalTerm:
        arguments = context.get_policy_arguments(period)
        term = self._compiled.canonicalize_step(context, period, step, arguments)
        if not self._uses_value:
            return term
        arguments[VALUE] *= VALUE_PROBES[0]
        probe = self._compiled.canonicalize_step(context, period, step, arguments)
        return infer_value_exponents(term, {VALUE_PROBES[0]: probe})


class CustomTermCanonicalizer(TermCanonicalizer):
    """Canonicalizes a term that runs the user's code, which is evaluated unchanged."""

    def __init__(self, term: Term, horizon: int, is_charged: bool, cache: SpillCache) -> None:
        super().__init__(term, horizon, is_charged, cache)
        self._shared = SharedCustomTerm(term, horizon, is_charged)
        self._has_shared_form: bool | None = None

    @property
    def reads_state(self) -> bool:
        return bool(self._shared.read_arguments)

    @property
    def is_affine(self) -> bool:
        return self._shared.is_affine

    def has_shared_form(self, context: EstimatorContext, label: str) -> bool:
        """Test every period for one form that holds for all portfolios, and store those forms.

        Raises:
            CanonicalizationError: If the term has no canonical form even for one portfolio.
        """
        if self._has_shared_form is None:
            try:
                for period in range(len(context.market.listed)):
                    steps = self.get_period(context, label, period)
                    if self._is_charged and steps[0].cost.compositions:
                        raise StateDependenceError("the simulator takes no composition")
                self._has_shared_form = True
            except StateDependenceError:
                self._has_shared_form = False
        return self._has_shared_form

    def get_period(self, context: EstimatorContext, label: str, period: int) -> TermsByStep:
        if period in self.entries:
            return self.entries[period].load()
        return self.store_period(period, self.submit_period(context, period, label))

    def _start_period(self, context: EstimatorContext, period: int) -> Future[TermsByStep]:
        steps = self._shared.canonicalize_period(context, period)
        return self._submit_analysis(context, period, steps, is_inline=False)


class EmptyCanonicalizer(TermCanonicalizer):
    """Stands for a term that each coalition evaluates for itself."""

    def _start_period(self, context: EstimatorContext, period: int) -> Future[TermsByStep]:
        return run_inline(lambda: (CanonicalTerm(),) * self._horizon)


def _analyze_steps(steps: list[CanonicalTerm], listed: BoolArray, step_count: int) -> TermsByStep:
    """Analyze each step's curvature. A single step is repeated `step_count` times."""
    return tuple(analyze_curvature(step, listed) for step in steps) * (step_count // len(steps))
