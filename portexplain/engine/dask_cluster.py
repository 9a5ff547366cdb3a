"""Distributes backtests over a Dask cluster."""

import threading
import weakref
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker

from portexplain.engine.factory import (
    EngineFactory,
    WorkerEngine,
    WorkerResult,
    compute_pool_batch_size,
    partition_batch,
)
from portexplain.engine.interface import Backtests, Coalitions, Engine, OutputFlags, Progress
from portexplain.errors import InputError, PortexplainError, RunError
from portexplain.version import __version__, compute_source_digest

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 5

# cvxpy is not thread-safe, and the batch engine uses all of a worker's threads by itself.
_ENGINE_LOCK = threading.Lock()

# Hash at import: a worker keeps running the code that it loaded, even if the files are upgraded.
compute_source_digest()


class ClusterEngine:
    """Sends the problem to each worker once, and afterwards only coalitions."""

    def __init__(self, local_engine: Engine, factory: EngineFactory, address: str) -> None:
        self._local_engine, self._address = local_engine, address
        self._client = _connect_client(address)
        self.close = weakref.finalize(self, self._client.close)
        self._plugin_name = f"portexplain-{self._client.id}"
        try:
            worker_count = self._count_workers()
            self._client.register_plugin(
                _CleanupSchedulerPlugin(self._plugin_name, self._client.id)
            )
            self._client.register_plugin(_EngineWorkerPlugin(self._plugin_name, factory.to_bytes()))
        except PortexplainError:
            raise
        except Exception as error:
            raise self._make_cluster_error(error) from error
        self.name = local_engine.name
        self.batch_size = compute_pool_batch_size(local_engine, worker_count)

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        results = []
        futures: list[Future] = []
        try:
            parts = partition_batch(coalitions, self._local_engine, self._count_workers())
            futures += self._client.map(
                _run_part,
                parts,
                plugin_name=self._plugin_name,
                output_flags=output_flags,
                pure=False,
            )
            for future in futures:
                results.append(self._wait_for_result(future))
                if progress:
                    progress(len(results[-1].returns))
        except PortexplainError:
            raise
        except (Exception, CancelledError) as error:
            raise self._make_cluster_error(error) from error
        finally:
            for future in futures:
                future.release()
        return Backtests.concatenate(results)

    def _wait_for_result(self, future: Future) -> Backtests:
        """Dask reruns the parts of a worker that dies, but would wait forever if none is left."""
        while True:
            try:
                outcome = future.result(timeout=_POLL_INTERVAL_SECONDS)
            except TimeoutError:
                self._count_workers()
                continue
            if isinstance(outcome, PortexplainError):
                raise outcome
            return outcome.merge_records()

    def _count_workers(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise RunError(
                f"The Dask scheduler at {self._address} has no workers. "
                f"Start some with `dask worker {self._address}`."
            ) from None
        return max(1, len(self._client.nthreads()))

    def _make_cluster_error(self, error: BaseException) -> RunError:
        if isinstance(error, KilledWorker):
            advice = "The same backtests killed several workers; give them more memory."
        else:
            advice = (
                "Check that it is still up, and that the scheduler and every worker have "
                f"portexplain {__version__} installed."
            )
        cause = f"{type(error).__name__}: {error}"
        return RunError(f"The Dask cluster at {self._address} failed ({cause}). {advice}")


def _describe_source() -> str:
    return f"{__version__} (source {compute_source_digest()[:16]})"


def _connect_client(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(
            f"{address!r} is not a scheduler's address ({error}). Write it as tcp://HOST:PORT."
        ) from error
    except OSError as error:
        raise RunError(
            f"No Dask scheduler answered at {address} within {CONNECT_TIMEOUT_SECONDS} seconds. "
            "Start one with `dask scheduler`, or check the address."
        ) from error


class _EngineWorkerPlugin(WorkerPlugin):
    """Creates a worker's engine. The scheduler also sends it to workers that join later."""

    def __init__(self, name: str, pickled_factory: bytes) -> None:
        self.name, self._pickled_factory = name, pickled_factory
        # A worker of an earlier release compares this attribute with its version, and so refuses.
        self._version = _describe_source()
        self._engine: WorkerEngine | None = None

    def get_engine(self, thread_count: int) -> WorkerEngine:
        if self._version != _describe_source():
            raise RunError(
                f"A Dask worker has portexplain {_describe_source()}, and this machine "
                f"{self._version}. Install the same commit everywhere, and restart the workers."
            )
        if self._engine is None:
            self._engine = WorkerEngine(self._pickled_factory, thread_count)
        return self._engine


class _CleanupSchedulerPlugin(SchedulerPlugin):
    """Frees the workers' copies of the market when the run ends, even if it was killed."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)
            scheduler.remove_plugin(self.name)


def _run_part(
    part: Coalitions, plugin_name: str, output_flags: OutputFlags
) -> WorkerResult | PortexplainError:
    """Return a PortexplainError instead of raising it, to keep it out of the cluster's logs."""
    worker = get_worker()
    engine_plugin: Any = worker.plugins[plugin_name]
    with _ENGINE_LOCK:
        try:
            return engine_plugin.get_engine(worker.state.nthreads).run_part(part, output_flags)
        except PortexplainError as error:
            return error
