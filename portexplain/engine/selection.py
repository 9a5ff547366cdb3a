"""Selects the engine for a problem, and the processes that it runs in."""

import logging
from importlib.util import find_spec

from joblib import cpu_count

from portexplain.engine.factory import EngineFactory, create_rule_engine
from portexplain.engine.interface import CheckCache, Engine
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.problem import BacktestProblem

_LOG = logging.getLogger(__name__)


def open_engine(
    problem: BacktestProblem,
    engine: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    check_cache: CheckCache | None = None,
) -> Engine:
    """Return the batch engine if it supports `problem`, and otherwise the reference engine.

    Args:
        engine: "auto", or "cvxportfolio" to force the reference engine.
        jobs: The number of threads or worker processes. By default, one per core.
        scheduler: The address of a Dask scheduler, whose workers then run the backtests.
        check_cache: Stores the result of the replay of custom terms.
    """
    if scheduler and find_spec("distributed") is None:
        raise InputError(
            f"{format_option('scheduler')} needs Dask. Install it with: pip install "
            "'portexplain[dask]'"
        )
    jobs = jobs or cpu_count()
    local_engine: Engine | None = None
    if engine == "auto":
        local_engine, problem = _try_batch_engine(problem, jobs, check_cache)
    is_sequential = local_engine is not None and local_engine.name == "sequential"
    factory = EngineFactory(problem, local_engine is not None, is_sequential)
    local_engine = local_engine or factory.create_engine(jobs)
    if scheduler:
        from portexplain.engine.dask_cluster import ClusterEngine

        return ClusterEngine(local_engine, factory, scheduler)
    if local_engine.name in ("kernel", "vectorized") or jobs == 1:
        return local_engine
    from portexplain.engine.processes import ProcessEngine

    return ProcessEngine(local_engine, factory, jobs)


def _try_batch_engine(
    problem: BacktestProblem, thread_count: int, cache: CheckCache | None
) -> tuple[Engine | None, BacktestProblem]:
    """Return the engine, and the problem from which a worker creates the same one."""
    from portexplain.engine.canonical import CanonicalizationError
    from portexplain.engine.term_check import create_checked_engine

    try:
        if problem.strategy.rule is not None:
            return create_rule_engine(problem, thread_count, cache), problem
        try:
            engine = create_checked_engine(problem, thread_count, cache)
        except CanonicalizationError as reason:
            _LOG.info("Solving each coalition through cvxpy, which is much slower: %s", reason)
            factory = EngineFactory(problem, uses_batch_engine=True, is_sequential=True)
            return factory.create_engine(thread_count), problem
    except CanonicalizationError as reason:
        _LOG.info("Running on cvxportfolio's simulator, which is much slower: %s", reason)
        return None, problem
    if engine.name == "per-coalition":
        _LOG.info("Calling the Python terms that depend on the holdings for each coalition.")
    return engine, engine.problem
