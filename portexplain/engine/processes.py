"""Runs work in other processes: slow backtests in a pool, or a single call."""

import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from joblib.externals.loky import ProcessPoolExecutor

from portexplain.engine.factory import (
    EngineFactory,
    WorkerEngine,
    WorkerResult,
    compute_pool_batch_size,
    partition_batch,
)
from portexplain.engine.interface import Backtests, Coalitions, Engine, OutputFlags, Progress
from portexplain.engine.spill_cache import MEMORY, SCRATCH, Reservation
from portexplain.errors import RunError
from portexplain.flags import format_option

# A worker takes about half of this to import cvxportfolio. Less work is done in this process.
MIN_SECONDS_FOR_POOL = 6.0
# These may be sent to the whole process group, and only the parent handles them.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class ProcessEngine:
    """Runs in this process until the past and predicted work exceeds MIN_SECONDS_FOR_POOL."""

    def __init__(self, local_engine: Engine, factory: EngineFactory, jobs: int) -> None:
        self._local_engine, self._factory, self._jobs = local_engine, factory, jobs
        self._timed_row_count, self._timed_seconds = 0, 0.0
        self._pool: _WorkerPool | None = None
        self.name = local_engine.name
        self.batch_size = compute_pool_batch_size(local_engine, jobs)

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        parts, done_count = [], 0
        while (remaining_count := len(coalitions) - done_count) and not self._should_use_pool(
            remaining_count
        ):
            # Doubling measures the rate in few calls, without a long wait on one core.
            part = coalitions.take(slice(done_count, done_count + max(1, self._timed_row_count)))
            parts.append(self._run_locally(part, output_flags, progress))
            done_count += len(part)
        if remaining_count:
            parts += self._run_in_pool(
                coalitions.take(slice(done_count, None)), output_flags, progress
            )
        return Backtests.concatenate(parts)

    def _should_use_pool(self, row_count: int) -> bool:
        expected_seconds = self._timed_seconds * (1 + row_count / max(1, self._timed_row_count))
        return row_count > 1 and (self._pool is not None or expected_seconds > MIN_SECONDS_FOR_POOL)

    def _run_locally(
        self, part: Coalitions, output_flags: OutputFlags, progress: Progress | None
    ) -> Backtests:
        start_time = time.perf_counter()
        backtests = self._local_engine.run(part, output_flags, progress)
        self._timed_row_count += len(part)
        self._timed_seconds += time.perf_counter() - start_time
        return backtests

    def _run_in_pool(
        self, coalitions: Coalitions, output_flags: OutputFlags, progress: Progress | None
    ) -> list[Backtests]:
        pool = self._pool = self._pool or _WorkerPool(self._factory, self._jobs)
        try:
            return pool.run_parts(
                partition_batch(coalitions, self._local_engine, self._jobs), output_flags, progress
            )
        except BaseException:
            # Also on KeyboardInterrupt: the pending results are no longer needed.
            self._pool = None
            pool.stop()
            raise


class _WorkerPool:
    """Fresh interpreters, which unlike those of multiprocessing do not rerun the user's script."""

    def __init__(self, factory: EngineFactory, jobs: int) -> None:
        parent_pipe, write_end = Pipe(duplex=False)
        # Only the batch engine stores forecasts. Half is left for the other engines of a diff.
        self._reservations, quotas = [], []
        for quota in (MEMORY, SCRATCH):
            quotas.append(quota.available_bytes // (2 * jobs) if factory.uses_batch_engine else 0)
            self._reservations.append(Reservation(quota))
            self._reservations[-1].try_reserve(quotas[-1] * jobs)
        self._executor = ProcessPoolExecutor(
            jobs, initializer=_start_worker, initargs=(factory.to_bytes(), parent_pipe, quotas)
        )
        self.stop = weakref.finalize(self, _stop_workers, self._executor, write_end)

    def run_parts(
        self, parts: list[Coalitions], output_flags: OutputFlags, progress: Progress | None
    ) -> list[Backtests]:
        results = []
        try:
            with _block_stop_signals():
                futures = [self._executor.submit(_run_part, part, output_flags) for part in parts]
            # Waiting in order makes the error that is reported the same for any number of jobs.
            for future in futures:
                results.append(future.result().merge_records())
                if progress:
                    progress(len(results[-1].returns))
        except BrokenExecutor as error:
            raise RunError(
                "A worker process died, most likely for lack of memory. Try fewer "
                f"{format_option('jobs')}."
            ) from error
        return results


def call_in_new_process[T](function: Callable[[], T]) -> T:
    """Return the result of `function` in an interpreter that shares no state with this one."""
    parent_pipe, write_end = Pipe(duplex=False)
    executor = ProcessPoolExecutor(1, initializer=_attach_to_parent, initargs=(parent_pipe,))
    try:
        with _block_stop_signals():
            future = executor.submit(function)
        return future.result()
    except BrokenExecutor as error:
        raise RunError("A worker process died, most likely for lack of memory.") from error
    finally:
        _stop_workers(executor, write_end)


def _stop_workers(executor: ProcessPoolExecutor, write_end: Connection) -> None:
    # With parts still queued, the executor's own `kill_workers` ends in a traceback.
    write_end.close()
    executor.shutdown()


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Workers inherit the signal mask, so Ctrl-C cannot interrupt their imports."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


# Set in each worker process.
_engine: WorkerEngine


def _start_worker(pickled_factory: bytes, parent_pipe: Connection, quotas: list[int]) -> None:
    global _engine
    _attach_to_parent(parent_pipe)
    MEMORY.override_bytes, SCRATCH.override_bytes = quotas
    _engine = WorkerEngine(pickled_factory, thread_count=1)


def _attach_to_parent(parent_pipe: Connection) -> None:
    """Leave the stop signals to the parent, and exit with it."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_wait_for_parent_exit, args=(parent_pipe,), daemon=True).start()


def _wait_for_parent_exit(parent_pipe: Connection) -> None:
    """Nothing is ever sent, but the pipe closes however the parent ends, `kill -9` included."""
    with suppress(EOFError, OSError):
        parent_pipe.recv_bytes()
    os._exit(1)


def _run_part(part: Coalitions, output_flags: OutputFlags) -> WorkerResult:
    return _engine.run_part(part, output_flags)
