"""Takes the chunks of a batch through the periods, on several threads."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from math import ceil

import numpy as np

from portexplain.arrays import IntArray
from portexplain.engine.batch.period import Period
from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.batch.simulator import BatchSimulator
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.interface import Backtests, Coalitions, Progress
from portexplain.thread_pools import get_thread_pools

_BLOCK_WEIGHTS = 2500  # periods x stocks
# Weights in a chunk: few enough to stay in the processor's cache and to keep Ctrl-C prompt, many
# enough to outweigh the time that Python spends on each chunk and period.
_CHUNK_WEIGHTS = 20_480
_MIN_THREAD_WEIGHTS = 2_560
_MAX_CHUNK_ROWS = 1024


class BatchRunner:
    """Runs a BatchSimulator for each chunk of a batch. The chunks share each period's data."""

    def __init__(self, periods: PeriodProblems, thread_count: int) -> None:
        self._periods, self._thread_count = periods, thread_count
        self._thread_state = threading.local()
        self._block_length = ceil(_BLOCK_WEIGHTS / len(periods.context.market.stocks))

    def run_chunks(
        self,
        coalitions: Coalitions,
        chunks: list[tuple[int, IntArray]],
        create_simulator: Callable[[Coalitions, int], BatchSimulator],
        progress: Progress | None,
    ) -> Backtests:
        """`chunks` holds each chunk's width and rows, as `partition_rows` returns them."""
        simulators = [create_simulator(coalitions.take(rows), width) for width, rows in chunks]
        thread_count = min(self._thread_count, len(simulators))
        pool, cancelled = ThreadPoolExecutor(thread_count), threading.Event()
        try:
            with use_forecast_settings():
                self._run_blocks(
                    simulators, pool if thread_count > 1 else None, cancelled, progress
                )
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
        parts = zip(chunks, simulators, strict=True)
        return Backtests.concatenate_in_order(
            [(rows, simulator.get_backtests()) for (_, rows), simulator in parts]
        )

    def _run_blocks(
        self,
        simulators: list[BatchSimulator],
        pool: ThreadPoolExecutor | None,
        cancelled: threading.Event,
        progress: Progress | None,
    ) -> None:
        """Canonicalize the next block of periods while the threads simulate the current one."""
        periods, block_length = iter(self._periods), self._block_length
        block = list(islice(periods, block_length))
        while block:
            run_block = partial(self._run_block, block, cancelled)
            futures = [pool.submit(run_block, each) for each in simulators] if pool else []
            next_block = list(islice(periods, block_length))
            for index, simulator in enumerate(simulators):
                backtest_count = futures[index].result() if pool else run_block(simulator)
                if progress:
                    progress(backtest_count)
            block = next_block

    def _run_block(
        self, block: list[Period], cancelled: threading.Event, simulator: BatchSimulator
    ) -> float:
        """Run the periods of `block`, and return the progress made, in backtests."""
        workspaces = vars(self._thread_state).setdefault("workspaces", Workspaces())
        for period in block:
            if not cancelled.is_set():
                simulator.run_period(period, workspaces)
        return len(simulator.coalitions) * len(block) / len(self._periods)


def partition_rows(
    widths: IntArray, thread_count: int, has_single_rows: bool = False
) -> list[tuple[int, IntArray]]:
    """Return each chunk's width and rows. The widest come first, which evens out the threads' load.

    Args:
        has_single_rows: Give each row a chunk of its own, for the fallback solver or MULTIPLIERS.
    """
    chunks = []
    for width in np.unique(widths)[::-1].tolist():
        rows = np.flatnonzero(widths == width)
        weight_count = len(rows) * width
        count = max(ceil(weight_count / _CHUNK_WEIGHTS), ceil(len(rows) / _MAX_CHUNK_ROWS))
        balanced = thread_count * ceil(count / thread_count)
        count = min(balanced, max(count, weight_count // _MIN_THREAD_WEIGHTS))
        parts = np.array_split(rows, len(rows) if has_single_rows else count)
        chunks += [(width, part) for part in parts]
    return chunks


@contextmanager
def use_forecast_settings() -> Iterator[None]:
    """Silence pandas warnings, and use one BLAS thread so that sums are reproducible."""
    with warnings.catch_warnings(action="ignore"), get_thread_pools().limit(limits=1):
        yield
