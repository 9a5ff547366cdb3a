"""Lists the paths that any process opens, through Linux's inotify. Native readers count too."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self


class FileEvents(NamedTuple):
    """The files and directories that were opened, and the files that were written."""

    opened: set[Path]
    written: set[Path]


class OpenMonitor:
    """A context that observes `directories` and their entries, but not their subdirectories'."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._directories: dict[int, Path] = {}  # by watch descriptor
        self._inotify, self._is_complete = None, False
        if sys.platform != "linux":
            return
        from inotify_simple import INotify, flags

        # The kernel limits the number of instances and of watches.
        with suppress(OSError):
            self._inotify = INotify()
            for directory in directories:
                with suppress(FileNotFoundError, PermissionError):
                    descriptor = self._inotify.add_watch(directory, flags.OPEN | flags.MODIFY)
                    self._directories[descriptor] = directory
            self._is_complete = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._inotify is not None:
            self._inotify.close()

    def read_events(self) -> FileEvents | None:
        """Return the events since the last call, or None if any may have been missed."""
        if self._inotify is None or not self._is_complete:
            return None
        from inotify_simple import flags

        events = FileEvents(set(), set())
        for descriptor, mask, _, name in self._inotify.read(timeout=0):
            if mask & flags.Q_OVERFLOW:
                return None
            if mask & flags.OPEN:
                events.opened.add(self._directories[descriptor] / name)
            if mask & flags.MODIFY:
                events.written.add(self._directories[descriptor] / name)
        return events
