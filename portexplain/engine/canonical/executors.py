"""Runs the dense linear algebra of upcoming periods on other threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from portexplain.data.market import MarketData

# Below these stock counts, threads lose as much to contention for the GIL as they gain. Missing
# returns make a covariance indefinite, and its eigendecomposition is one long LAPACK call.
_MIN_STOCK_COUNT, _MIN_STOCK_COUNT_WITH_MISSING_RETURNS = 500, 200
# Bounds the temporary (stocks, stocks) matrices of the periods in progress, if more than one.
_LOOKAHEAD_BYTES = 500 * 10**6
_MATRICES_PER_PERIOD = 8


def run_inline[Result](function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Call `function` on this thread. An exception is raised by the future's `result`."""
    future: Future[Result] = Future()
    _resolve_future(future, lambda: function(*arguments))
    return future


def _resolve_future[Result](future: Future[Result], function: Callable[[], Result]) -> None:
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)


class MatrixExecutor:
    """Runs pure numpy functions: on threads within `use_threads`, and otherwise inline.

    Attributes:
        lookahead: How many periods to start beyond the one that is awaited.
    """

    def __init__(self, thread_count: int, market: MarketData) -> None:
        stock_count = len(market.stocks)
        uses_threads = thread_count > 1 and (
            stock_count >= _MIN_STOCK_COUNT
            or (
                stock_count >= _MIN_STOCK_COUNT_WITH_MISSING_RETURNS
                and np.isnan(market.returns.to_numpy()).any()
            )
        )
        max_periods = _LOOKAHEAD_BYTES // (_MATRICES_PER_PERIOD * 8 * stock_count**2)
        self._max_lookahead = min(thread_count, max(max_periods, 1)) if uses_threads else 0
        self._thread_count, self.lookahead = thread_count, 0
        self._pool: ThreadPoolExecutor | None = None

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return (self._pool.submit if self._pool else run_inline)(function, *arguments)

    def submit_after[Value, Result](
        self, dependency: Future[Value], function: Callable[[Value], Result]
    ) -> Future[Result]:
        """Apply `function` to the result of `dependency`, without a thread waiting for that."""
        if dependency.done():
            return self.submit(lambda: function(dependency.result()))
        future: Future[Result] = Future()
        dependency.add_done_callback(
            lambda done: _resolve_future(future, lambda: function(done.result()))
        )
        return future

    @contextmanager
    def use_threads(self) -> Iterator[None]:
        if not self._max_lookahead:
            yield
            return
        self._pool = pool = ThreadPoolExecutor(self._thread_count)
        self.lookahead = self._max_lookahead
        try:
            yield
        finally:
            self._pool, self.lookahead = None, 0
            pool.shutdown(wait=False, cancel_futures=True)
