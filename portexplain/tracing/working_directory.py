"""Runs the functions of a relocated version in that version's copy of the working directory.

Its relative paths then also hold for native readers and subprocesses, which no wrapper sees.
"""

import os
import sys
from contextlib import suppress
from functools import cache
from types import CodeType

from portexplain.tracing.access_log import ACCESS_LOGS
from portexplain.tracing.hooks import suspend_tracing

_EVENTS = sys.monitoring.events
# Python assigns no purpose to these.
_FREE_TOOL_IDS = (3, 4)

_relocated_files: dict[str, str] = {}  # source file -> package
# The number of relocated frames that are running, and the directory to return to at 0.
_depth, _original_directory = 0, ""


def relocate_working_directory(code: CodeType, package: str) -> None:
    """Change directory while `code`, or any function that it defines, is running."""
    _relocated_files[code.co_filename] = package
    events = _EVENTS.PY_START | _EVENTS.PY_RESUME | _EVENTS.PY_RETURN | _EVENTS.PY_YIELD
    sys.monitoring.set_local_events(_register_tool(), code, events)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            relocate_working_directory(constant, package)


@cache
def _register_tool() -> int:
    tool_id = next(each for each in _FREE_TOOL_IDS if sys.monitoring.get_tool(each) is None)
    sys.monitoring.use_tool_id(tool_id, "portexplain")
    for event in (_EVENTS.PY_START, _EVENTS.PY_RESUME, _EVENTS.PY_THROW):
        sys.monitoring.register_callback(tool_id, event, _enter_frame)
    for event in (_EVENTS.PY_RETURN, _EVENTS.PY_YIELD, _EVENTS.PY_UNWIND):
        sys.monitoring.register_callback(tool_id, event, _leave_frame)
    # These two cannot be enabled for single code objects.
    sys.monitoring.set_events(tool_id, _EVENTS.PY_THROW | _EVENTS.PY_UNWIND)
    return tool_id


def _enter_frame(code: CodeType, *_: object) -> None:
    global _depth, _original_directory
    if code.co_filename not in _relocated_files:
        return
    _depth += 1
    if _depth == 1:
        _original_directory = os.getcwd()
        log = ACCESS_LOGS.get(_relocated_files[code.co_filename])
        # The old version may lack the directory. The wrappers then still relocate its paths.
        with suspend_tracing(), suppress(OSError):
            os.chdir(log.relocate_path(_original_directory) if log else _original_directory)


def _leave_frame(code: CodeType, *_: object) -> None:
    global _depth
    if _depth and code.co_filename in _relocated_files:
        _depth -= 1
        if not _depth:
            os.chdir(_original_directory)
