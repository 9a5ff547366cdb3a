"""Turns SIGINT and SIGTERM into KeyboardInterrupt, promptly even during native code."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

# A signal within this many seconds of the first is a duplicate: `timeout` and CI runners signal
# both the process and its process group.
DUPLICATE_SIGNAL_SECONDS = 1.0
# How long after the signal a cancelled task may take to unwind before the process exits anyway.
CANCELLATION_TIMEOUT_SECONDS = 2.5
# Windows delivers Ctrl-C only between waits, and a signal may be delivered to another thread.
POLL_SECONDS = 0.1


@dataclass
class _State:
    signal_number: int | None = None
    signal_time: float = -math.inf
    has_result: bool = False
    abandoned_task: Future | None = None


_state = _State()


@contextmanager
def handle_signals() -> Iterator[None]:
    """Install the handlers for one command. A signal that the parent ignores stays ignored."""
    global _state
    _state = _State()
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {
        number: signal.signal(number, _handle_signal)
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _handle_signal(number: int, _frame: FrameType | None) -> None:
    if _state.signal_number is None:
        _state.signal_number, _state.signal_time = number, time.monotonic()
        if not _state.has_result:
            raise KeyboardInterrupt
    elif time.monotonic() - _state.signal_time > DUPLICATE_SIGNAL_SECONDS:
        raise KeyboardInterrupt


def mark_result_ready() -> None:
    """From now on a first signal sets the exit code, but lets the result be written."""
    _state.has_result = True


def has_result() -> bool:
    return _state.has_result


def get_signal_exit_code() -> int | None:
    """Return 128 plus the number of the first signal received, or None if there was none."""
    return None if _state.signal_number is None else 128 + _state.signal_number


class InterruptibleExecutor:
    """Runs tasks on one worker thread, so that the main thread is free to handle signals.

    Python runs a handler only between bytecodes of the main thread, and one call of a compiled
    solver, or its compilation, can take many seconds.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "portexplain-engine")
        self._cancelled = False

    def run[T](self, task: Callable[[], T]) -> T:
        """Return the task's result. On KeyboardInterrupt, cancel it and raise without waiting."""
        if self._cancelled:
            raise KeyboardInterrupt
        future = self._executor.submit(task)
        try:
            while not wait([future], POLL_SECONDS).done:
                pass
        except KeyboardInterrupt:
            self._cancelled, _state.abandoned_task = True, future
            raise
        return future.result()

    def raise_if_cancelled(self) -> None:
        """A task calls this regularly, to unwind once it is cancelled."""
        if self._cancelled and threading.current_thread() is not threading.main_thread():
            raise KeyboardInterrupt

    def close(self) -> None:
        self._executor.shutdown(wait=False)


def exit_if_task_is_running(exit_code: int) -> None:
    """End the process at once if a cancelled task is late: a normal exit would join its thread."""
    if _state.abandoned_task is None:
        return
    timeout = _state.signal_time + CANCELLATION_TIMEOUT_SECONDS - time.monotonic()
    if not wait([_state.abandoned_task], max(timeout, 0.0)).done:
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(exit_code)
