"""Results go to standard output or a file; messages go to standard error."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from portexplain.errors import RunError

_LOG = logging.getLogger("portexplain")
_CVXPORTFOLIO_LOG = logging.getLogger("cvxportfolio")


def write_text(text: str, output: Path | None = None, encoding: str = "utf-8") -> None:
    """Write `text` and a final newline to `output` atomically, or else to standard output."""
    content = (text if text.endswith("\n") else text + "\n").encode(encoding, "backslashreplace")
    if output is None:
        _write_stdout(content)
    else:
        write_atomically(output, content)


def print_message(message: str) -> None:
    """Print plain text to standard error."""
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        _redirect_to_null(sys.stderr.fileno())


def reopen_closed_streams() -> None:
    """Discard what is written to a standard stream that the parent closed, as with `>&-`.

    Otherwise the next file to be opened would take its descriptor, and receive that text.
    """
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        if getattr(sys, name) is None:
            _redirect_to_null(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", encoding="utf-8", closefd=False))


def write_atomically(path: Path, content: bytes) -> None:
    """Write a temporary file and rename it, so that a failure keeps the old content."""
    with _wrap_write_errors(path):
        if _is_stream(path):
            with suppress(BrokenPipeError), path.open("ab") as stream:
                stream.write(content)
            return
        target = path.resolve()
        temporary_path = _get_temporary_path(target)
        try:
            with temporary_path.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def check_writable(*paths: Path | None) -> None:
    """Raise RunError if a path cannot be written. Call this before a long run."""
    for path in filter(None, paths):
        with _wrap_write_errors(path):
            if path.is_dir():
                raise RunError(f"Cannot write {path}: it is a directory. Name a file.")
            if path.exists() and not os.access(path, os.W_OK):
                raise RunError(f"Cannot write {path}: it is read-only.")
            if not _is_stream(path):
                probe = _get_temporary_path(path.resolve())
                probe.touch()
                probe.unlink()


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the log records of portexplain and cvxportfolio while the context is open."""
    handler, cvxportfolio_handler, level = (
        _StderrHandler(),
        _DeduplicatingHandler(logging.WARNING),
        _LOG.level,
    )
    _LOG.addHandler(handler)
    _CVXPORTFOLIO_LOG.addHandler(cvxportfolio_handler)
    _LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        _LOG.removeHandler(handler)
        _CVXPORTFOLIO_LOG.removeHandler(cvxportfolio_handler)
        _LOG.setLevel(level)


def disable_info_logging() -> None:
    _LOG.setLevel(logging.WARNING)


class _StderrHandler(logging.Handler):
    """Prints each message once, since a command may open several engines for one policy."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._seen_messages:
            self._seen_messages.add(message)
            print_message(f"Warning: {message}" if record.levelno >= logging.WARNING else message)


class _DeduplicatingHandler(logging.Handler):
    """cvxportfolio repeats a warning for every forecast and every date."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._seen_origins: set[tuple[str, int]] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (origin := (record.pathname, record.lineno)) not in self._seen_origins:
            self._seen_origins.add(origin)
            print_message(f"Warning from cvxportfolio: {record.getMessage()}")


def _is_stream(path: Path) -> bool:
    """Whether `path` is a device, a pipe or /dev/stdout, which must not be replaced."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())


def _get_temporary_path(target: Path) -> Path:
    return target.with_name(f".portexplain-{os.getpid()}.partial")


@contextmanager
def _wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check that its directory exists, is writable and has free space."
        ) from error


def _write_stdout(content: bytes) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError as error:
        _redirect_to_null(sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise RunError(f"Cannot write the result: {error.strerror}.") from error


def _redirect_to_null(descriptor: int) -> None:
    """Python flushes a broken stream once more at exit, and would then exit with code 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.set_inheritable(descriptor, True)
