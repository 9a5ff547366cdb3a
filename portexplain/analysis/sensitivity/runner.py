"""Backtests variants of one policy in as few batches as possible, and isolates those that fail."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from portexplain.arrays import BoolArray
from portexplain.config.models import Spec
from portexplain.config.terms import Term, to_canonical
from portexplain.engine.interface import (
    Coalitions,
    InfeasibleError,
    SolverFailure,
    UndefinedPayoffError,
)
from portexplain.errors import InputError
from portexplain.games import failures
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.change.edits import SECTIONS
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.versions import stack_term_masks, with_settings, with_term_variants
from portexplain.games.metrics import MetricInputs, ReferenceReturns, get_resampling_flags
from portexplain.games.span import EvaluationSpan
from portexplain.results.sensitivity import Status


class Failure(NamedTuple):
    status: Status
    reason: str


class VariantRunner:
    """Runs `specs`, of which the first is the policy as written.

    Attributes:
        outcomes: By index in `specs`, each finished variant's backtest or failure.
    """

    def __init__(self, specs: Sequence[Spec], pool: EnginePool, metrics: Sequence[str]) -> None:
        self._specs, self._pool, self._metrics = specs, pool, metrics
        self.outcomes: dict[int, MetricInputs | Failure] = {}
        self.engines: set[str] = set()

    def run_variants(self) -> None:
        """Fill `outcomes`. Raises the error of the policy as written, if it has one."""
        groups: dict[str, list[int]] = {}
        for index, spec in enumerate(self._specs):
            groups.setdefault(_compute_batch_key(spec), []).append(index)
        for indices in groups.values():
            self._run_group(indices)

    def _run_group(self, indices: list[int]) -> None:
        """Bisect a batch that raises an error, since one row stops all of them."""
        if len(indices) == 1:
            self._run_alone(indices[0])
            return
        try:
            runs = self._run_batch(*self._prepare_batch(indices))
        except InputError, SolverFailure:
            middle = len(indices) // 2
            self._run_group(indices[:middle])
            self._run_group(indices[middle:])
            return
        for index, run in zip(indices, runs, strict=True):
            if run is not None:
                self._record_outcome(index, run)
        for index in indices:
            if index not in self.outcomes:
                self._run_alone(index)

    def _run_alone(self, index: int) -> None:
        """Run one variant as `backtest` does, so that an error gives its date and its terms."""
        spec = self._specs[index]
        try:
            engine = self._pool.get_engine(spec)
            coalition = Coalitions.make_grand_coalition(engine.problem, require_feasible=True)
            (run,) = self._run_batch(engine, coalition)
        except (InputError, SolverFailure) as error:
            if index == 0:
                raise _explain_policy_error(spec, error) from None
            self._record_outcome(index, _describe_failure(error))
        else:
            assert run is not None
            self._record_outcome(index, run)

    def _record_outcome(self, index: int, outcome: MetricInputs | Failure) -> None:
        self.outcomes[index] = outcome
        self._pool.reporter.set_counts(len(self.outcomes), len(self._specs))

    def _prepare_batch(self, indices: Sequence[int]) -> tuple[CachedEngine, Coalitions]:
        """Return one engine for all of `indices`. Its rows relax constraints instead of raising."""
        specs = [self._specs[index] for index in indices]
        hybrid, term_masks = specs[0], dict[str, BoolArray]()
        if hybrid.policy.has_terms:
            # Otherwise the simulator would charge every variant of a cost.
            hybrid = with_settings(hybrid, "backtest", costs=hybrid.charged_costs)
            hybrid, term_masks = with_term_variants(hybrid, _iter_term_variants(specs))
        # No stock is absent, and the other rules for absent stocks cost time.
        engine = self._pool.get_engine(with_settings(hybrid, "attribution", absent="frozen"))
        multiples = np.array([spec.backtest.value for spec in specs]) / hybrid.backtest.value
        return engine, Coalitions(
            stocks=np.ones((len(specs), len(engine.market.stocks)), dtype=bool),
            terms=stack_term_masks(engine.problem.strategy.term_names, term_masks, len(specs)),
            require_feasible=np.zeros(len(specs), dtype=bool),
            value_multiples=None if (multiples == 1).all() else multiples,
        )

    def _run_batch(self, engine: CachedEngine, coalitions: Coalitions) -> list[MetricInputs | None]:
        """Return each row's inputs, or None where it relaxed a constraint or went bankrupt."""
        backtests = self._pool.run_backtests(
            engine, coalitions, get_resampling_flags(self._metrics)
        )
        self.engines.add(engine.name)
        is_valid = (backtests.relaxed_periods == 0) & (backtests.bankruptcy_row == 0)
        evaluated = EvaluationSpan.from_problem(engine.problem).slice_backtests(backtests)
        reference_returns = ReferenceReturns.from_problem(engine.problem, self._metrics)
        return [
            MetricInputs(evaluated.take([row]), reference_returns) if is_accepted else None
            for row, is_accepted in enumerate(is_valid | coalitions.require_feasible)
        ]


def _compute_batch_key(spec: Spec) -> str:
    """Return a key that is equal for variants that can be rows of one batch.

    Rows may differ in their terms and their starting value. The user's code is checked only near
    the problem's own value, so with it each value is a batch of its own.
    """
    is_custom = spec.policy.python or any(term.is_custom for _, term in spec.iter_terms())
    ignored = {"costs": None} if is_custom else {"costs": None, "value": None}
    backtest = spec.backtest.model_copy(update=ignored)
    policy = spec.policy.model_copy(update=dict.fromkeys(SECTIONS))
    return json.dumps(to_canonical([backtest, spec.charged_costs, policy]))


def _iter_term_variants(specs: Sequence[Spec]) -> Iterator[tuple[str, str, Term, BoolArray]]:
    for section in SECTIONS:
        for name in getattr(specs[0].policy, section):
            terms = [getattr(spec.policy, section)[name] for spec in specs]
            # An edit copies only the term that it changes.
            for term in {id(term): term for term in terms}.values():
                yield section, name, term, np.array([other is term for other in terms])


def _explain_policy_error(spec: Spec, error: InputError | SolverFailure) -> Exception:
    if isinstance(error, SolverFailure):
        return failures.make_solver_error(error, "the policy")
    if isinstance(error, UndefinedPayoffError):
        return failures.make_policy_error(spec.get_location("policy"), error)
    return error


def _describe_failure(error: InputError | SolverFailure) -> Failure:
    if isinstance(error, SolverFailure):
        return Failure("failed", f"the solver failed on {error.date}: {error.reason.rstrip('.')}")
    if isinstance(error, UndefinedPayoffError):
        return Failure(error.cause, error.get_summary())
    if isinstance(error, InfeasibleError):
        return Failure("infeasible", error.get_summary())
    return Failure("invalid", str(error).removeprefix(f"{error.location}: ").rstrip("."))
