"""The sequence of a problem's periods, canonicalized on demand and cached."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from cvxportfolio import CashReturn

from portexplain.engine.batch.period import Period, PeriodBuilder, TermVariant
from portexplain.engine.canonical.canonicalizer import (
    CustomTermCanonicalizer,
    EmptyCanonicalizer,
    TermCanonicalizer,
    TermsByStep,
    get_term_registry,
)
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.custom_terms import StateDependenceError
from portexplain.engine.infeasibility import TERMINAL
from portexplain.engine.spill_cache import (
    MEMORY,
    SCRATCH,
    Entry,
    SpillCache,
    get_scratch_directory,
    serialize,
)
from portexplain.problem import BacktestProblem, Term

# The terms of one period that are not stored yet.
type _PendingTerms = dict[TermCanonicalizer, Future[TermsByStep]]

_LOG = logging.getLogger(__name__)
# Unlike the forecast of the cash return, it needs no earlier period.
_NO_CASH_FORECAST = Term.from_object(CashReturn(0.0))


class FittedTerm(NamedTuple):
    """A custom term, and the function from a period to its shared form."""

    term: Term
    is_charged: bool
    get_form: Callable[[int], TermsByStep]


class PeriodProblems:
    """Builds each period when it is first needed, and stores it within the quotas.

    Attributes:
        per_coalition_terms: The custom terms that depend on the holdings, by index in `variants`.
            They are empty in every period, since each coalition evaluates them for itself.
        per_coalition_costs: The same for the charged costs, by name.
        has_affine_terms: Whether some terms have affine atoms, which the programs do not evaluate.
        fitted_terms: The custom terms whose shared form is not proved, and so needs a replay.
    """

    def __init__(
        self, problem: BacktestProblem, thread_count: int = 1, allows_per_coalition: bool = False
    ) -> None:
        """Raises StateDependenceError for a per-coalition term, unless `allows_per_coalition`."""
        self._allows_per_coalition = allows_per_coalition
        strategy, market = problem.strategy, problem.market
        self._strategy, self._market = strategy, market
        self.context = self._charge_context = EstimatorContext(problem, thread_count)
        if market.exits.any():
            self._charge_context = EstimatorContext(
                replace(problem, market=market.market_with_exits)
            )
        self._registry, self._cache = get_term_registry(market), SpillCache()
        self.per_coalition_terms: dict[int, Term] = {}
        self.per_coalition_costs: dict[str, Term] = {}
        self.has_affine_terms = False
        self.fitted_terms: list[FittedTerm] = []
        self.variants = [TermVariant("the cash return", weight=float(strategy.include_cash_return))]
        cash = None if strategy.include_cash_return else _NO_CASH_FORECAST
        self._canonicalizers = [
            (self._registry.get_canonicalizer(self.context, cash), "The cash return")
        ]
        for index, (name, defined) in enumerate(strategy.terms.items()):
            for is_present, term in ((True, defined), (False, defined.when_off)):
                if term is not None:
                    weight = term.weight if term.is_objective else 1.0
                    self.variants.append(TermVariant(name, index, is_present, weight))
                    self._canonicalizers.append(self._register_term(name, term, is_charged=False))
        if strategy.terminal is not None:
            self.variants.append(TermVariant(TERMINAL))
        self._charges = [
            self._register_term(name, cost, is_charged=True)
            for name, cost in problem.simulation.costs.items()
        ]
        self._builder = PeriodBuilder(problem, [variant.weight for variant in self.variants])
        # Without the terms that each canonicalizer stores, which are loaded only if they are read.
        self._entries: dict[int, Entry[Period]] = {}

    def __len__(self) -> int:
        return len(self._market.listed)

    def __iter__(self) -> Iterator[Period]:
        """Yield the periods in order, while other threads factor the matrices of the next."""
        executor, pending = self.context.executor, deque[_PendingTerms]()
        self.context.forecasts.discard_futures()
        with executor.use_threads():
            for index in range(len(self)):
                end = min(index + executor.lookahead + 1, len(self))
                pending.extend(map(self._submit_terms, range(index + len(pending), end)))
                yield self._get_period(index, pending.popleft())
        self.context.forecasts.clear_caches()
        self._charge_context.forecasts.clear_caches()

    def __getitem__(self, index: int) -> Period:
        self.context.forecasts.discard_futures()
        return self._get_period(index, self._submit_terms(index))

    def _register_term(
        self, name: str, term: Term, is_charged: bool
    ) -> tuple[TermCanonicalizer, str]:
        """Return the canonicalizer of `term`, and its label in error messages."""
        canonicalizer = self._registry.get_canonicalizer(self.context, term, is_charged)
        label = f"{term.location or self._strategy.location}: {name}"
        if not isinstance(canonicalizer, CustomTermCanonicalizer):
            return canonicalizer, label
        context = self._charge_context if is_charged else self.context
        if not term.is_per_coalition and canonicalizer.has_shared_form(context, label):
            if canonicalizer.is_affine:
                self._require_per_coalition(label)
                self.has_affine_terms = True
            # Around an index exit, a charged cost sees a larger universe than in cvxportfolio.
            if canonicalizer.reads_state or context is not self.context:
                get_form = partial(canonicalizer.get_period, context, label)
                self.fitted_terms.append(FittedTerm(term, is_charged, get_form))
            return canonicalizer, label
        self._require_per_coalition(label)
        if is_charged:
            self.per_coalition_costs[name] = term
        else:
            self.per_coalition_terms[len(self.variants) - 1] = term
        horizon = 1 if is_charged else self._strategy.horizon
        return EmptyCanonicalizer(None, horizon, is_charged, self._cache), label

    def _require_per_coalition(self, label: str) -> None:
        if not self._allows_per_coalition:
            raise StateDependenceError(f"{label} depends on the holdings")

    def exceeds_quotas(self, first: Period) -> bool:
        """Predict from the first period whether some will be recomputed on every pass.

        Estimators adapt their batches to this, so it ignores what is stored or free at present.
        """
        payload, buffers = serialize(replace(first, terms=[]))
        period_bytes = len(payload) + sum(buffer.nbytes for buffer in buffers)
        return period_bytes * len(self) > MEMORY.limit_bytes + SCRATCH.limit_bytes

    def _submit_terms(self, index: int) -> _PendingTerms:
        pending: _PendingTerms = {}
        if index not in self._entries:
            groups = (self._canonicalizers, self.context), (self._charges, self._charge_context)
            for canonicalizers, context in groups:
                for canonicalizer, label in canonicalizers:
                    if index not in canonicalizer.entries and canonicalizer not in pending:
                        pending[canonicalizer] = canonicalizer.submit_period(context, index, label)
        return pending

    def _get_period(self, index: int, pending: _PendingTerms) -> Period:
        if index not in self._entries:
            return self._build_period(index, pending)
        period = self._entries[index].load()
        return replace(period, terms=_LazyTerms(self._canonicalizers, index, period.terms))

    def _build_period(self, index: int, pending: _PendingTerms) -> Period:
        caches = (self._registry.cache, self._cache)
        before = [(cache.requested_bytes, cache.spilled_bytes) for cache in caches]
        steps = {
            canonicalizer: canonicalizer.store_period(index, pending[canonicalizer])
            if canonicalizer in pending
            else canonicalizer.entries[index].load()
            for canonicalizer in dict(self._canonicalizers + self._charges)
        }
        terms, charges = (
            [steps[each] for each, _ in group] for group in (self._canonicalizers, self._charges)
        )
        period = self._builder.build_period(index, terms, charges)
        if all(index in canonicalizer.entries for canonicalizer in steps):
            entry = self._cache.store(replace(period, terms=period.terms[len(terms) :]))
            if entry is not None:
                self._entries[index] = entry
        after = [(cache.requested_bytes, cache.spilled_bytes) for cache in caches]
        self._log_storage(index, *np.subtract(after, before).sum(axis=0))
        return period

    def _log_storage(self, index: int, requested_bytes: int, spilled_bytes: int) -> None:
        """Log the first period that goes to disk, and the first that is not stored at all."""
        remaining_bytes = requested_bytes * (len(self) - index)
        date = self._market.dates[index].date()
        if index not in self._entries:
            if not self._registry.has_logged_recomputation:
                self._registry.has_logged_recomputation = True
                _LOG.warning(
                    "The forecasts from %s on, about %s MB, are computed again for each batch, "
                    "which is much slower. They exceed %s, and scratch disk is unavailable: %s.",
                    date,
                    _format_megabytes(remaining_bytes),
                    MEMORY.variable,
                    self._registry.cache.failure or self._cache.failure,
                )
        elif spilled_bytes and not self._registry.has_logged_scratch:
            self._registry.has_logged_scratch = True
            _LOG.info(
                "The forecasts exceed %s MB of memory (%s). Those from %s on go to temporary "
                "files in %s: about %s MB, of at most %s (%s).",
                _format_megabytes(MEMORY.limit_bytes),
                MEMORY.variable,
                date,
                get_scratch_directory(),
                _format_megabytes(remaining_bytes),
                _format_megabytes(SCRATCH.limit_bytes),
                SCRATCH.variable,
            )


class _LazyTerms(Sequence[TermsByStep]):
    """A stored period's terms by variant: those of `canonicalizers`, and then `extra_terms`."""

    def __init__(
        self,
        canonicalizers: list[tuple[TermCanonicalizer, str]],
        period: int,
        extra_terms: Sequence[TermsByStep],
    ) -> None:
        self._canonicalizers, self._period, self._extra_terms = canonicalizers, period, extra_terms

    def __len__(self) -> int:
        return len(self._canonicalizers) + len(self._extra_terms)

    def __getitem__(self, index: Any) -> Any:
        return self._terms[index]

    @cached_property
    def _terms(self) -> list[TermsByStep]:
        loaded = (
            canonicalizer.entries[self._period].load() for canonicalizer, _ in self._canonicalizers
        )
        return [*loaded, *self._extra_terms]


def _format_megabytes(byte_count: int) -> str:
    return f"{-(-byte_count // 10**6):,}"
