"""Runs each coalition's policy on a batch engine that holds the terms of many such policies."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from portexplain.arrays import BoolArray, IntArray
from portexplain.data.market import MarketData
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.canonical import CanonicalizationError
from portexplain.engine.interface import (
    Backtests,
    CheckCache,
    Coalitions,
    Engine,
    OutputFlags,
    Progress,
    SolverFailure,
    UndefinedPayoffError,
)
from portexplain.engine.policy_function.calls import PolicyCalls
from portexplain.engine.policy_function.shared_state import SharedState
from portexplain.engine.policy_function.variants import PolicyVariant, TermCollection
from portexplain.engine.term_check import create_checked_engine
from portexplain.problem import BacktestProblem, Strategy, Term

# Every term of an engine costs each of its backtests some time, even where it is disabled.
_MAX_ENGINE_TERMS = 32
# Terms that differ by coalition are never reused, so their forecasts must be released.
_MAX_STORED_TERMS, _MAX_STORED_CALLS = 256, 4096
_NO_VARIANT = PolicyVariant(Strategy(), frozenset())


class _Call(NamedTuple):
    """The rows of a batch that share a call of the function."""

    rows: IntArray
    variant: PolicyVariant
    tested: BoolArray  # (stocks + players,): the names that the policy may depend on


@dataclass(eq=False)
class _Group:
    """Variants that run on one engine, which is created again when `terms` grows."""

    settings: Strategy
    terms: frozenset[Term]
    engine: BatchEngine | None = None
    order: list[Term] = field(default_factory=list)  # of the engine's terms
    is_supported: bool = True


class PolicyFunctionEngine:
    """The `Engine` of a rule whose function returns cvxportfolio's optimization policies."""

    def __init__(
        self,
        problem: BacktestProblem,
        thread_count: int,
        create_fallback: Callable[[], Engine],
        check_cache: CheckCache | None = None,
    ) -> None:
        """Raises CanonicalizationError unless the batch engine takes the policy as written.

        Args:
            create_fallback: Returns the engine for coalitions that have any other policy.
            check_cache: Stores the replay of the policy as written.
        """
        self.problem, self._thread_count = problem, thread_count
        self._create_fallback = cache(create_fallback)
        self._has_shared_state = False
        self._start_collection(problem.market)
        every_name = np.ones(
            (1, len(problem.market.stocks) + len(problem.strategy.term_names)), bool
        )
        ((_, variant, _),) = self._calls.iter_results(every_name)
        if variant is _NO_VARIANT:
            raise CanonicalizationError("the policy as written is no built-in optimization policy")
        self._written_terms = variant.ordered_terms
        group = self._find_group(variant)
        self._written_engine = group.engine = self._create_engine(group, check_cache)
        self.name = self._written_engine.name

    @property
    def batch_size(self) -> int:
        return self._written_engine.batch_size

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        if OutputFlags.DECISIVE in output_flags and not self._written_engine.marks_decisive():
            output_flags &= ~OutputFlags.DECISIVE
        parts, is_done = [], np.zeros(len(coalitions), dtype=bool)
        while not is_done.all():
            if (
                len(self._collection) > _MAX_STORED_TERMS
                or self._calls.stored_count > _MAX_STORED_CALLS
            ):
                self._start_collection(copy.copy(self.problem.market))
            remaining = np.flatnonzero(~is_done)
            for group, calls in self._assign_groups(coalitions.take(remaining)).items():
                rows = remaining[np.concatenate([call.rows for call in calls])]
                backtests = self._run_group(
                    group, calls, coalitions.take(rows), output_flags, progress
                )
                if OutputFlags.MULTIPLIERS in output_flags:
                    backtests = self._select_written_multipliers(backtests, group)
                parts.append((rows, self._convert_outputs(backtests, calls, output_flags)))
                is_done[rows] = True
        return Backtests.concatenate_in_order(parts)

    def _start_collection(self, market: MarketData) -> None:
        """Forget all policies. The forecasts of `market` are released with it."""
        strategy, self._market = self.problem.strategy, market
        self._collection, self._groups = TermCollection(strategy, market.assets), list[_Group]()
        names, self._state = (*market.stocks, *strategy.term_names), SharedState()
        self._calls = PolicyCalls(self._build_policy, self._convert_policy, names)

    def _build_policy(self, present: frozenset[str]) -> Any:
        assert self.problem.strategy.rule is not None
        digest = self._state.compute_digest()
        policy = self.problem.strategy.rule.build_policy(present)
        self._has_shared_state |= self._state.compute_digest() != digest
        return policy

    def _convert_policy(self, policy: Any) -> PolicyVariant:
        known_count = len(self._collection.templates)
        variant = self._collection.convert_policy(policy)
        for template in self._collection.templates[known_count:]:
            self._state.add_object(template)
        return variant or _NO_VARIANT

    def _assign_groups(self, coalitions: Coalitions) -> dict[_Group | None, list[_Call]]:
        """Assign rows until the collection is full. None stands for the fallback engine."""
        calls: dict[_Group | None, list[_Call]] = {}
        flags = np.hstack([coalitions.stocks, coalitions.terms])
        for call in map(_Call._make, self._calls.iter_results(flags)):
            if self._has_shared_state:
                every_name = np.ones(flags.shape[1], dtype=bool)
                return {None: [_Call(np.arange(len(flags)), _NO_VARIANT, every_name)]}
            group = None if call.variant is _NO_VARIANT else self._find_group(call.variant)
            calls.setdefault(group, []).append(call)
            if len(self._collection) > _MAX_STORED_TERMS:
                break
        return calls

    def _find_group(self, variant: PolicyVariant) -> _Group:
        """Custom terms select an engine's type, so a group's variants have the same ones."""
        candidates = [
            group
            for group in self._groups
            if group.settings is variant.settings
            and not any(term.is_custom for term in group.terms ^ variant.terms)
        ]
        for group in candidates:
            if variant.terms <= group.terms:
                return group
        for group in candidates:
            if len(group.terms | variant.terms) <= _MAX_ENGINE_TERMS:
                group.terms, group.engine = group.terms | variant.terms, None
                return group
        self._groups.append(_Group(variant.settings, variant.terms))
        return self._groups[-1]

    def _create_engine(self, group: _Group, check_cache: CheckCache | None = None) -> BatchEngine:
        strategy = self._collection.build_strategy(group.settings, group.terms)
        group.order = list(strategy.terms.values())
        problem = replace(self.problem, market=self._market, strategy=strategy)
        return create_checked_engine(problem, self._thread_count, check_cache)

    def _run_group(
        self,
        group: _Group | None,
        calls: list[_Call],
        coalitions: Coalitions,
        output_flags: OutputFlags,
        progress: Progress | None,
    ) -> Backtests:
        if group is not None and group.engine is None and group.is_supported:
            try:
                group.engine = self._create_engine(group)
                # All of its terms together are no policy, so it cannot test its own density.
                group.engine.is_dense = self._written_engine.detect_density()
            except CanonicalizationError:
                group.is_supported = False
        if group is None or group.engine is None:
            return self._get_fallback().run(coalitions, output_flags, progress)
        masks = np.array([[term in call.variant.terms for term in group.order] for call in calls])
        terms = np.repeat(masks.astype(bool), [len(call.rows) for call in calls], axis=0)
        try:
            return group.engine.run(replace(coalitions, terms=terms), output_flags, progress)
        except (UndefinedPayoffError, SolverFailure) as error:
            failed = error.coalition
            is_failed = (coalitions.stocks == failed.stocks).all(1) & (terms == failed.terms).all(1)
            is_failed &= coalitions.require_feasible == failed.require_feasible
            coalition = coalitions.take([int(is_failed.argmax())])
            raise type(error)(error.args[0], coalition, error.date) from None

    def _get_fallback(self) -> Engine:
        if self._has_shared_state:  # each backtest must directly follow its call of the function
            from portexplain.engine.reference.engine import ReferenceEngine

            return ReferenceEngine(self.problem)
        return self._create_fallback()

    def _select_written_multipliers(self, backtests: Backtests, group: _Group | None) -> Backtests:
        """Order the multipliers by the terms of the policy as written, with NaN for one unknown."""
        multipliers = np.full((*backtests.returns.shape, len(self._written_terms)), np.nan)
        if group is not None and backtests.multipliers is not None:
            for column, term in enumerate(self._written_terms):
                if term in group.order:
                    multipliers[..., column] = backtests.multipliers[..., group.order.index(term)]
        return replace(backtests, multipliers=multipliers)

    def _convert_outputs(
        self, backtests: Backtests, calls: list[_Call], output_flags: OutputFlags
    ) -> Backtests:
        """Replace the outputs by term with those by player, and give all parts the same fields."""
        count, (period_count, stock_count) = len(backtests.returns), self._market.listed.shape
        outputs: dict[str, Any] = {"decisive_stocks": None, "decisive_terms": None}
        if backtests.dual_periods is None:
            outputs["dual_periods"] = np.zeros(count, dtype=np.int64)
        if OutputFlags.DETAIL in output_flags:
            shape = count, period_count, len(self.problem.strategy.term_names)
            outputs["binding"] = np.zeros(shape, dtype=bool)
        if OutputFlags.DECISIVE in output_flags:
            tested = np.repeat(
                [call.tested for call in calls], [len(c.rows) for c in calls], axis=0
            )
            stocks = True if backtests.decisive_stocks is None else backtests.decisive_stocks
            outputs["decisive_stocks"] = tested[:, :stock_count] | stocks
            outputs["decisive_terms"] = tested[:, stock_count:]
        return replace(backtests, **outputs)
