"""Runs the user's Python: traces its files, diverts its output and reports its exceptions."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from portexplain.errors import InputError, PortexplainError, RunError
from portexplain.tracing.access_log import AccessLog
from portexplain.tracing.hooks import trace_user_code
from portexplain.tracing.paths import is_library_path


@dataclass(frozen=True)
class UserSource:
    """A class or function of the user's.

    Attributes:
        reference: Its name in error messages, as `module:name`.
        files: The paths of its source files, as tracebacks show them.
        access_log: The files that it has read, if a policy file names it.
        unload: Makes the next use import its modules again, if that is possible.
        uses_hash_order: Whether its source may depend on the order of a set, or on `hash`.
        uses_entropy: Whether its source may draw random numbers or read the clock.
    """

    reference: str
    files: frozenset[str] = frozenset()
    access_log: AccessLog | None = None
    unload: Callable[[], None] | None = None
    uses_hash_order: bool = False
    uses_entropy: bool = False

    @contextmanager
    def run_code(self, default_location: str = "") -> Iterator[None]:
        """Like `run_user_code`, for a direct call: every exception is this source's."""
        with run_user_code([self]):
            try:
                yield
            except PortexplainError:
                raise
            except Exception as error:
                raise convert_user_error(error, [self]) or _make_error(
                    error, self.reference, default_location
                ) from error


@contextmanager
def run_user_code(sources: Sequence[UserSource] = ()) -> Iterator[None]:
    """Enclose anything that may call the user's code, on any thread. Reentrant.

    Inside it, standard output goes to standard error and the `access_log`s are filled.

    Raises:
        InputError: The user's code raised an exception. The message has its file and line.
        RunError: It raised SystemExit.
    """
    try:
        with trace_user_code():
            yield
    except PortexplainError, KeyboardInterrupt:
        raise
    except BaseException as error:
        converted = convert_user_error(error, sources)
        if converted is None and isinstance(error, Exception):
            raise
        raise converted or _make_error(error, _UNKNOWN_REFERENCE, "") from error


_UNKNOWN_REFERENCE = "your Python"


def convert_user_error(
    error: BaseException, sources: Sequence[UserSource]
) -> PortexplainError | None:
    """Return `error` at the innermost line of the user's code, or None if it passed through none.

    A frame is the user's if it is in `sources`, or in no installed package.
    """
    frames = traceback.extract_tb(error.__traceback__)
    references = {file: each.reference for each in reversed(sources) for file in each.files}
    user_frames = [
        frame for frame in frames if frame.filename in references or _is_user_file(frame.filename)
    ]
    if not user_frames:
        return None
    known = (references[frame.filename] for frame in user_frames if frame.filename in references)
    location = f"{user_frames[-1].filename}:{user_frames[-1].lineno}"
    return _make_error(error, next(known, _UNKNOWN_REFERENCE), location)


def _is_user_file(filename: str) -> bool:
    # Frozen modules and Cython extensions have relative names.
    return os.path.isabs(filename) and not is_library_path(filename)


def _make_error(error: BaseException, reference: str, location: str) -> PortexplainError:
    prefix = f"{location}: " if location else ""
    if isinstance(error, SystemExit):
        return RunError(
            f"{prefix}{reference} raised SystemExit({error.code!r}), so the run has no result. "
            "Remove the call that exits."
        )
    return InputError(f"{prefix}{reference} raised {type(error).__name__}: {error}")
