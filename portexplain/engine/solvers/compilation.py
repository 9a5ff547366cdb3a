"""The decorators that compile the solvers and the simulator, and the key of numba's cache."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import njit

from portexplain.engine.solvers.numba_internals import (
    IS_JIT_DISABLED,
    compile_into_library,
    on_first_compilation,
)

_OPTIONS: dict[str, Any] = {
    # Nothing here allocates, and counting references to dozens of arrays would dominate each call.
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "nsz"},  # not the rest: bounds are infinite, and order is precision
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
# numba's cache watches only the file of the entry point, not the files of what that calls.
_ENGINE_DIRECTORY = Path(__file__).parent.parent
_SOURCES = sorted(
    path
    for pattern in ("solvers/**/*.py", "batch/compiled_*.py", "canonical/forms.py", "tolerances.py")
    for path in _ENGINE_DIRECTORY.glob(pattern)
)
_SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]


def _validate_source(function: Callable[..., Any]) -> None:
    path = inspect.getfile(function)
    if Path(path) not in _SOURCES:
        raise ImportError(f"{path} has compiled code, so it must be in _SOURCES of {__name__}.")


def _compile_step[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    _validate_source(function)
    if IS_JIT_DISABLED:
        return function
    return cast(Function, compile_into_library(function, _OPTIONS | options))


def compile_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    return _compile_step(function)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is too small to be worth a call."""
    return _compile_step(function, forceinline=True)


def compile_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long sum, which vectorises only if it may be added up in any order."""
    return _compile_step(function, forceinline=True, fastmath=_OPTIONS["fastmath"] | {"reassoc"})


def compile_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, on any number of threads at once."""
    _validate_source(function)
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    options: dict[str, Any] = _OPTIONS | {"nogil": True, "no_cpython_wrapper": False}
    dispatcher: Any = njit(**options)(function)
    # Where no directory is writable it compiles on every run; with NUMBA_DISABLE_JIT, never.
    with suppress(RuntimeError, AttributeError):
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def _log_compilation() -> None:
    logging.getLogger(__name__).info(
        "Compiling the backtest kernel for this machine. This happens once."
    )


on_first_compilation("portexplain.", _log_compilation)
