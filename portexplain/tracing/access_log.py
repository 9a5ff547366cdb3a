"""The record of the files and directories that one version of the user's code has accessed."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from portexplain.tracing.paths import (
    DIRECTORY,
    MISSING,
    Relocation,
    compute_path_state,
    is_library_path,
)

# Code that imports only these, or the standard library, reads files through observable calls.
TRACEABLE_PACKAGES = frozenset(
    {
        *("clarabel", "cvxportfolio", "cvxpy", "dateutil", "joblib", "numba", "numpy"),
        *("openpyxl", "pandas", "portexplain", "pydantic", "pytz", "scipy", "sklearn"),
        *("statsmodels", "tqdm", "typing_extensions", "yaml"),
    }
)

# By the package name or, for a module that was loaded from a path, by its source file.
ACCESS_LOGS: WeakValueDictionary[str, AccessLog] = WeakValueDictionary()


class Access(NamedTuple):
    """A file that was opened or looked for, or a directory that was listed, with its state then.

    Attributes:
        path: Absolute. For a relocated version, the path in the work tree that it stands for.
        state: A result of `compute_path_state`.
    """

    path: str
    is_listing: bool
    state: str


@dataclass
class AccessRecords:
    """The part of a log that a worker process returns. Values name the modules on the stack.

    Attributes:
        accesses: A file that changed during the run has several.
        untraceable: Descriptions of what may have read data unobserved, such as a subprocess.
    """

    accesses: dict[Access, set[str]] = field(default_factory=lambda: defaultdict(set))
    untraceable: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


class AccessLog:
    """The accesses of the modules in `package`. A process has one instance for each package.

    Attributes:
        directory: The directory of the code, whose files count even inside site-packages.
        relocated_paths: The work tree's paths that the code named, and a wrapper had to replace.
    """

    def __init__(self, package: str, directory: Path, relocation: Relocation | None) -> None:
        self.package, self.directory, self.relocation = package, directory, relocation
        self.records = AccessRecords()
        self.relocated_paths: set[Path] = set()
        self._created_paths: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return get_access_log, (self.package, self.directory, self.relocation)

    def normalize_path(self, path: str | Path) -> str:
        """Return `path` in the form of `Access.path`."""
        absolute = str(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        if self.relocation is None:
            return os.path.normpath(absolute)
        return self.relocation.map_to_work_tree(absolute)

    def relocate_path(self, path: str) -> str:
        """Return the path at which this version reads the normalized `path`."""
        if self.relocation is None or is_library_path(path):
            return path
        return self.relocation.map_to_copy(path)

    def compute_state(self, path: str, is_listing: bool = False) -> str:
        return compute_path_state(self.relocate_path(path), is_listing)

    def record_access(self, path: str | Path, modules: Iterable[str], is_listing: bool) -> None:
        path = self.normalize_path(path)
        is_library = is_library_path(path) and not (
            is_library_path(str(self.directory)) and Path(path).is_relative_to(self.directory)
        )
        if not (is_library or path in self._created_paths or "__pycache__" in path):
            access = Access(path, is_listing, self.compute_state(path, is_listing))
            self.records.accesses[access].update(modules)

    def record_creation(self, path: str) -> None:
        """Ignore later accesses of `path`, since the code itself has written its content."""
        self._created_paths.add(self.normalize_path(path))

    def record_untraceable(self, description: str, modules: Iterable[str]) -> None:
        self.records.untraceable[description].update(modules)

    def merge_records(self, records: AccessRecords) -> None:
        for access, modules in list(records.accesses.items()):
            self.records.accesses[access].update(modules)
        for description, modules in list(records.untraceable.items()):
            self.record_untraceable(description, modules)

    def select_records(self, modules: Collection[str]) -> AccessRecords:
        """Return the records of `modules`, and those that name no module."""

        def filter_by_module[Key](records: dict[Key, set[str]]) -> dict[Key, set[str]]:
            return {
                key: names
                for key, names in records.items()
                if not names or not names.isdisjoint(modules)
            }

        return AccessRecords(
            filter_by_module(self.records.accesses), filter_by_module(self.records.untraceable)
        )

    def list_files(self) -> list[Path]:
        """Return the existing files that were accessed."""
        return [
            Path(access.path)
            for access in self.records.accesses
            if not access.is_listing and access.state not in (MISSING, DIRECTORY)
        ]


def get_access_log(package: str, directory: Path, relocation: Relocation | None) -> AccessLog:
    return ACCESS_LOGS.setdefault(package, AccessLog(package, directory, relocation))
