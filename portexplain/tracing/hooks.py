"""An audit hook, and wrappers of the functions that raise no audit event or need another path.

Both act only inside `trace_user_code`, and only on calls that come from a user's module, which
they identify from the stack: the terms of two versions can alternate within one backtest.
"""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache, partial, update_wrapper
from importlib.util import resolve_name, source_from_cache
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit
from weakref import WeakKeyDictionary

from portexplain.errors import RunError
from portexplain.tracing.access_log import ACCESS_LOGS, AccessLog
from portexplain.tracing.paths import compute_path_state, is_library_path

# Each of these takes a path as its first argument. The audit hook records the first group.
_AUDITED_FUNCTIONS = {
    "builtins": ("open",),
    "io": ("open",),
    "numpy": ("genfromtxt", "loadtxt"),  # They keep a reference to the built-in `open`.
    "os": ("open", "listdir", "scandir"),
    "sqlite3": ("connect",),
}
_METADATA_FUNCTIONS = {
    "os": ("stat", "access"),
    "os.path": ("exists", "lexists", "isfile", "isdir"),
}
# Native code, which reads a file or a whole directory tree.
_NATIVE_READERS = {
    "pandas": ("read_hdf", "read_parquet"),
    "polars": ("read_csv", "read_parquet", "scan_csv", "scan_parquet"),
    "pyarrow.csv": ("read_csv",),
    "pyarrow.dataset": ("dataset",),
    "pyarrow.feather": ("read_feather", "read_table"),
    "pyarrow.parquet": ("read_pandas", "read_table"),
    "pyreadstat": ("read_sav",),  # pandas.read_spss
    "scipy.io": ("mmread",),
    "tables": ("open_file",),  # pandas.HDFStore
}
# The global of a user's module that replaces `importlib.import_module` for it.
RESOLVER_NAME = "__import_module__"
_PATH_KEYWORDS = ("file", "fname", "path", "source", "input_file", "database")
_UNTRACEABLE_EVENTS = {
    "os.fork": "a subprocess",
    "os.posix_spawn": "a subprocess",
    "os.system": "a subprocess",
    "subprocess.Popen": "a subprocess",
    "_posixsubprocess.fork_exec": "a subprocess",
    "socket.connect": "a network connection",
}
_LISTING_EVENTS = ("os.listdir", "os.scandir")
_THREAD_EVENT = "_thread.start_joinable_thread"
_UNPICKLE_EVENT = "pickle.find_class"
_EVENTS = frozenset(
    {
        "open",
        "sqlite3.connect",
        _THREAD_EVENT,
        _UNPICKLE_EVENT,
        *_LISTING_EVENTS,
        *_UNTRACEABLE_EVENTS,
    }
)


class Caller(NamedTuple):
    """The log of the innermost user frame, and the names of its modules that are on the stack."""

    log: AccessLog
    modules: frozenset[str]


class _ThreadState(threading.local):
    # Set while a hook runs, so that its own file operations are not traced.
    is_suspended = False


_thread_state = _ThreadState()
# The threads that user code has started, whose stacks may hold library frames only.
_thread_callers: WeakKeyDictionary[threading.Thread, Caller] = WeakKeyDictionary()
_lock = threading.RLock()
_depth = 0
_cleanup = ExitStack()
_patched_names: set[tuple[str, str]] = set()


@contextmanager
def trace_user_code() -> Iterator[None]:
    """Activate the hooks and send standard output to standard error, in all threads. Reentrant."""
    global _depth
    try:
        with _lock:
            _depth += 1
            if _depth == 1:
                _add_audit_hook()
                _cleanup.enter_context(_redirect_standard_output())
                _cleanup.callback(_patched_names.clear)
                _replace_function("os", "_exit", _wrap_exit)
                _replace_function("importlib", "import_module", _wrap_import_module)
                wrap_path_functions()
        yield
    finally:
        with _lock:
            _depth -= 1
            if not _depth:
                _cleanup.close()


@contextmanager
def _redirect_standard_output() -> Iterator[None]:
    with ExitStack() as stack:
        # The descriptor too, for subprocesses, native code and `sys.__stdout__`.
        with suppress(OSError):
            _flush_standard_output()
            descriptor = os.dup(1)
            stack.callback(os.close, descriptor)
            os.dup2(2, 1)
            stack.callback(os.dup2, descriptor, 1)
            stack.callback(_flush_standard_output)
        with redirect_stdout(sys.stderr):
            yield


def _flush_standard_output() -> None:
    if sys.__stdout__ is not None and not sys.__stdout__.closed:
        sys.__stdout__.flush()


def wrap_path_functions() -> None:
    """Wrap the functions of the modules that are imported by now, if the hooks are active."""
    for functions, record in (
        (_AUDITED_FUNCTIONS, None),
        (_METADATA_FUNCTIONS, _record_file),
        (_NATIVE_READERS, _record_tree),
    ):
        for module_name, names in functions.items():
            for name in names:
                _replace_function(module_name, name, partial(_PathFunction, record=record))


def _replace_function(module_name: str, name: str, wrap: Callable[[Any], Any]) -> None:
    module = sys.modules.get(module_name)
    with _lock:
        if _depth and (module_name, name) not in _patched_names and hasattr(module, name):
            _patched_names.add((module_name, name))
            _cleanup.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, wrap(getattr(module, name)))


def find_caller() -> Caller | None:
    """Return the user code on this thread's stack, unless it is merely importing a library."""
    if not _depth or _thread_state.is_suspended:
        return None
    found: list[tuple[AccessLog, str]] = []
    unnamed_log = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code, name = frame.f_code, str(frame.f_globals.get("__name__"))
        if (log := ACCESS_LOGS.get(name.partition(".")[0])) is not None:
            found.append((log, name))
        elif not found and code.co_name == "<module>" and is_library_path(code.co_filename):
            if unnamed_log is None and name != "__main__":
                return None
        elif unnamed_log is None:
            unnamed_log = ACCESS_LOGS.get(code.co_filename)
        frame = frame.f_back
    if found:
        innermost = found[0][0]
        return Caller(innermost, frozenset(name for log, name in found if log is innermost))
    if unnamed_log is not None:
        return Caller(unnamed_log, frozenset())
    return _thread_callers.get(threading.current_thread())


@contextmanager
def suspend_tracing() -> Iterator[None]:
    was_suspended, _thread_state.is_suspended = _thread_state.is_suspended, True
    try:
        yield
    finally:
        _thread_state.is_suspended = was_suspended


class _PathFunction:
    """Records and relocates a function's path. Unlike a closure, it never binds as a method."""

    def __init__(
        self, function: Callable[..., Any], record: Callable[[Caller, str], None] | None
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._record = function, record

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        caller = find_caller()
        if caller is not None and kwargs.get("dir_fd") is None:
            with suspend_tracing():
                if args:
                    args = (self._trace_argument(caller, args[0]), *args[1:])
                for keyword in kwargs.keys() & _PATH_KEYWORDS:
                    kwargs[keyword] = self._trace_argument(caller, kwargs[keyword])
        result = self._function(*args, **kwargs)
        if caller is not None and isinstance(result, sqlite3.Connection):
            result.set_authorizer(partial(_authorize_statement, caller))
        return result

    def _trace_argument(self, caller: Caller, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._trace_argument(caller, item) for item in argument]
        path = _decode_path(argument)
        if path is None:
            return argument
        if self._record is not None:
            self._record(caller, path)
        if caller.log.relocation is None:
            return argument
        normalized = caller.log.normalize_path(path)
        if (relocated := caller.log.relocate_path(normalized)) == os.path.abspath(path):
            return argument
        caller.log.relocated_paths.add(Path(normalized))
        if isinstance(argument, str) and _is_file_uri(argument):
            return f"file:{quote(relocated)}?{urlsplit(argument).query}".removesuffix("?")
        return os.fsencode(relocated) if isinstance(argument, bytes) else relocated


def _authorize_statement(caller: Caller, action: int, *_: str | None) -> int:
    """Allow everything. SQLite opens an attached database without an audit event."""
    if action == sqlite3.SQLITE_ATTACH:
        caller.log.record_untraceable("SQLite's ATTACH", caller.modules)
    return sqlite3.SQLITE_OK


def _is_file_uri(text: str) -> bool:
    return text.startswith("file:")


def _decode_path(argument: Any) -> str | None:
    """Return None for a descriptor, a buffer, a remote URL or SQLite's in-memory database."""
    if not isinstance(argument, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(argument)
    path = unquote(urlsplit(path).path) if _is_file_uri(path) else path
    return None if path in ("", ":memory:") or "://" in path else path


def _record_file(caller: Caller, path: str) -> None:
    caller.log.record_access(path, caller.modules, is_listing=False)


def _record_tree(caller: Caller, path: str) -> None:
    _record_file(caller, path)
    root = caller.log.relocate_path(caller.log.normalize_path(path))
    for directory, _, names in os.walk(root, followlinks=True):
        caller.log.record_access(directory, caller.modules, is_listing=True)
        for name in names:
            _record_file(caller, os.path.join(directory, name))


def _wrap_exit(exit_process: Callable[[int], Any]) -> Callable[[int], Any]:
    process_id = os.getpid()

    def raise_system_exit(status: int) -> Any:
        # A forked child ends this way, with the user's frames still on its stack.
        if os.getpid() == process_id and find_caller() is not None:
            raise SystemExit(status)
        return exit_process(status)

    return raise_system_exit


def _wrap_import_module(import_module: Callable[..., Any]) -> Callable[..., Any]:
    def import_versioned_module(name: str, package: str | None = None) -> Any:
        # Only a direct call: a library's optional import must not find a user's module.
        resolver = sys._getframe(1).f_globals.get(RESOLVER_NAME)
        if resolver is not None:
            return resolver(resolve_name(name, package))
        module = import_module(name, package)
        if name in _NATIVE_READERS:
            wrap_path_functions()
        return module

    return import_versioned_module


@cache
def _add_audit_hook() -> None:
    """An audit hook cannot be removed, so it is added once and returns early when inactive."""
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _depth or event not in _EVENTS or (caller := find_caller()) is None:
        return
    if event == _UNPICKLE_EVENT:
        _alias_local_module(arguments[0])
        return
    is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    with suspend_tracing():
        if event in _UNTRACEABLE_EVENTS:
            caller.log.record_untraceable(_UNTRACEABLE_EVENTS[event], caller.modules)
        elif event == _THREAD_EVENT:
            if isinstance(thread := getattr(arguments[0], "__self__", None), threading.Thread):
                _thread_callers[thread] = caller
        elif event in _LISTING_EVENTS:
            path = _decode_path(os.curdir if arguments[0] is None else arguments[0])
            if path is not None and not is_import:
                caller.log.record_access(path, caller.modules, is_listing=True)
        elif (path := _decode_path(arguments[0])) is None:
            return
        elif event == "sqlite3.connect":
            # Committed rows stay in the write-ahead log until a checkpoint.
            for suffix in ("", "-wal"):
                _record_file(caller, path + suffix)
            _validate_relocation(caller.log, path)
        else:
            _handle_open(caller, path, arguments[2], is_import)


def _alias_local_module(name: str) -> None:
    """Let `pickle` find the caller's version of the module `name` under its public name."""
    resolvers = (frame.f_globals.get(RESOLVER_NAME) for frame, _ in walk_stack(sys._getframe()))
    if name == "__main__" or (resolver := next(filter(None, resolvers), None)) is None:
        return
    # pickle imports the top-level package too.
    for each in dict.fromkeys([name, name.partition(".")[0]]):
        module = resolver(each)
        if module is not (previous := sys.modules.get(each)):
            sys.modules[each] = module
            if previous is None:
                _cleanup.callback(sys.modules.pop, each, None)
            else:
                _cleanup.callback(sys.modules.update, {each: previous})


def _handle_open(caller: Caller, path: str, flags: int, is_import: bool) -> None:
    log = caller.log
    if flags & (os.O_TRUNC | os.O_EXCL):
        log.record_creation(path)
    if flags & os.O_WRONLY:
        return
    if is_import:
        with suppress(ValueError):
            path = source_from_cache(path)
    _record_file(caller, path)
    if is_import and not is_library_path(log.normalize_path(path)):
        ACCESS_LOGS[path] = log
    _validate_relocation(log, path)


def _validate_relocation(log: AccessLog, path: str) -> None:
    """Raise RunError if a relocated version is about to read another version's content."""
    normalized = log.normalize_path(path)
    if log.relocate_path(normalized) == normalized:
        return
    if log.compute_state(normalized) != compute_path_state(path, is_listing=False):
        raise RunError(
            f"The old version of your Python opens {path}, which has changed, through a call that "
            "cannot be redirected to the old copy. Build the path from `__file__`."
        )
