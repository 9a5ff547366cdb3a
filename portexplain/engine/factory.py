"""Opens the same engine in another process, and partitions a batch among such workers."""

import copy
import logging
import pickle
from dataclasses import dataclass
from functools import partial
from math import ceil

import cloudpickle

from portexplain.engine.interface import Backtests, CheckCache, Coalitions, Engine, OutputFlags
from portexplain.problem import BacktestProblem
from portexplain.tracing.access_log import AccessLog, AccessRecords

# Estimators sample in larger steps from this batch size up, so workers must not push it there.
_LARGE_BATCH_SIZE = 1000
_PARTS_PER_WORKER = 8

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineFactory:
    """A picklable description of the batch engine, or of the reference engine, for `problem`."""

    problem: BacktestProblem
    uses_batch_engine: bool
    is_sequential: bool = False  # calls the policy for each coalition, on the batch simulator

    def create_engine(self, thread_count: int) -> Engine:
        """Raises CanonicalizationError if the batch engine does not support the problem."""
        if self.is_sequential:
            from portexplain.engine.rules.engine import RuleEngine

            return RuleEngine(self.problem, thread_count)
        if self.uses_batch_engine and self.problem.strategy.rule is not None:
            return create_rule_engine(self.problem, thread_count)
        if self.uses_batch_engine:
            from portexplain.engine.term_check import create_batch_engine

            return create_batch_engine(self.problem, thread_count)
        from portexplain.engine.reference.engine import ReferenceEngine

        return ReferenceEngine(self.problem)

    def to_bytes(self) -> bytes:
        """A class that a script or a notebook defines is serialized by value."""
        return cloudpickle.dumps(self)


@dataclass(frozen=True)
class WorkerResult:
    """A worker's backtests, and what the user's code has read in that process."""

    backtests: Backtests
    records: list[tuple[AccessLog, AccessRecords]]

    def merge_records(self) -> Backtests:
        """Add the records to the logs, which unpickle to the parent's, and return the backtests."""
        for log, records in self.records:
            log.merge_records(records)
        return self.backtests


class WorkerEngine:
    """The engine of a worker process."""

    def __init__(self, pickled_factory: bytes, thread_count: int) -> None:
        factory: EngineFactory = pickle.loads(pickled_factory)
        self._problem = factory.problem
        with self._problem.run_user_code():
            self._engine = factory.create_engine(thread_count)

    def run_part(self, part: Coalitions, output_flags: OutputFlags) -> WorkerResult:
        with self._problem.run_user_code():
            backtests = self._engine.run(part, output_flags)
        logs = set(self._problem.access_logs)
        return WorkerResult(backtests, [(log, copy.deepcopy(log.records)) for log in logs])


def create_rule_engine(
    problem: BacktestProblem, thread_count: int, check_cache: CheckCache | None = None
) -> Engine:
    """Return the batch engine if the rule is a function that optimizes, or else the rule engine.

    Raises:
        CanonicalizationError: The batch simulator cannot charge the problem's costs.
    """
    from portexplain.engine.canonical import CanonicalizationError
    from portexplain.engine.policy_function.engine import PolicyFunctionEngine
    from portexplain.engine.rules.engine import RuleEngine

    create_fallback = partial(RuleEngine, problem, thread_count)
    try:
        return PolicyFunctionEngine(problem, thread_count, create_fallback, check_cache)
    except CanonicalizationError as reason:
        _LOG.debug("The solvers do not take the policy: %s", reason)
    engine = create_fallback()
    if engine.sequential_reason is not None:
        _LOG.info(
            "Calling the policy for each coalition, which is slower, because %s.",
            engine.sequential_reason,
        )
    return engine


def compute_pool_batch_size(engine: Engine, worker_count: int) -> int:
    """Return a batch size that keeps `worker_count` copies of `engine` busy."""
    size = engine.batch_size * worker_count
    return size if engine.batch_size >= _LARGE_BATCH_SIZE else min(size, _LARGE_BATCH_SIZE - 1)


def partition_batch(coalitions: Coalitions, engine: Engine, worker_count: int) -> list[Coalitions]:
    """Return consecutive parts: several per worker for load balance, if `batch_size` allows."""
    row_count = len(coalitions)
    balanced_size = ceil(row_count / (worker_count * _PARTS_PER_WORKER))
    size = min(max(balanced_size, engine.batch_size), ceil(row_count / worker_count))
    return [coalitions.take(slice(start, start + size)) for start in range(0, row_count, size)]
