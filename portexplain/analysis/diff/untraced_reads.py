"""Detects that the old version's Python reads the work tree through a reader that no hook sees.

Relative paths and those built from `__file__` lead such a reader to the commit's mirror, but any
other absolute path leads it to the new version's file. So the old version runs once more, in a new
process, while the operating system reports what is opened.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from importlib.util import source_from_cache
from pathlib import Path
from typing import NamedTuple

from portexplain.analysis.diff.commit_tree import CommitTree
from portexplain.config.import_scope import list_untraceable_imports
from portexplain.config.models import Spec
from portexplain.data.market import MarketData
from portexplain.errors import InputError, PortexplainError
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.repeatability import try_policy_backtest
from portexplain.io.problem import build_problem
from portexplain.tracing.open_monitor import FileEvents, OpenMonitor
from portexplain.tracing.paths import compute_path_state, is_library_path

OPENED = "the old Python opens the present one through {}; build its path from `__file__`"
DELETED = (
    "it is deleted, and the old Python may look for it in the work tree through {}; build its "
    "path from `__file__` first, in a change of its own"
)
UNOBSERVED = (
    "it has changed, and the old Python may open it through {}; to rule that out, the code must "
    "run in a second process, on Linux with inotify"
)
# A larger file holds data, not the names of other files.
MAX_SCANNED_BYTES = 2**20
_DOCUMENTATION_SUFFIXES = (".md", ".rst")
# Package metadata and caches, which are untracked but are not inputs.
_GENERATED_SUFFIXES = (".egg-info", ".dist-info", "__pycache__", ".nbi", ".nbc")


class _Observation(NamedTuple):
    """What one backtest of the old version did.

    Attributes:
        redirected: The committed files whose copy in the mirror it read.
        events: Those of the work tree, or None if they are unavailable.
    """

    has_succeeded: bool
    redirected: set[Path]
    events: FileEvents | None


class UntracedReads:
    """Compares what a run of `old` opens with the differences between commit and work tree."""

    def __init__(self, tree: CommitTree, old: Spec, new: Spec, pool: EnginePool) -> None:
        self._tree, self._old, self._new, self._pool = tree, old, new, pool
        self._observation: _Observation | None = None

    def observe_reads(self) -> None:
        """Run the old version, if that is still due and it is known to have such a reader.

        Call this before it runs in this process too, where it may keep a lock on a database.
        """
        if self._observation is not None or not self._list_readers():
            return
        try:
            market = self._pool.get_market(self._old)
        except InputError:  # The old version cannot run, whatever its Python reads.
            return
        self._pool.reporter.start_stage("Observing the old version's reads")
        self._observation = self._run_backtest(market)
        events = self._observation.events
        # Another process, such as an editor, may have opened a file meanwhile.
        if events and (
            self._has_opened_committed_file(events) or any(self._iter_opened_inputs(events))
        ):
            repeated = self._run_backtest(market).events or events
            events.opened.intersection_update(repeated.opened)

    def find_inputs(self, has_old_failed: bool) -> dict[Path, str]:
        """Return the reason for each path that the old version may have read in its new state.

        Args:
            has_old_failed: The outcome of its run in this process.
        """
        self.observe_reads()
        if self._observation is None:
            return {}
        has_succeeded, redirected, events = self._observation
        reasons: dict[Path, str] = {}
        if events is None or not (has_succeeded or has_old_failed):
            reasons |= dict.fromkeys(self._list_changed_paths(), UNOBSERVED)
        if events is not None:
            # An attempt to open a missing file raises no event.
            is_any_suspect = not has_succeeded or self._has_opened_committed_file(events)
            reasons |= dict.fromkeys(self._list_deleted_inputs(redirected, is_any_suspect), DELETED)
            reasons |= self._iter_opened_inputs(events)
        reader = min(self._list_readers())
        return {path: reason.format(reader) for path, reason in reasons.items()}

    def _has_opened_committed_file(self, events: FileEvents) -> bool:
        """Test for evidence that the old code holds an absolute path into the work tree."""
        return not events.opened.isdisjoint(self._tree.list_files())

    def _list_changed_paths(self) -> list[Path]:
        """Return every edit, addition and deletion but those of policies, source and documents."""
        tree = self._tree
        added = [
            path
            for directory in filter(Path.is_dir, tree.list_directories())
            for path in directory.iterdir()
            if not (os.path.lexists(tree.to_mirror(path)) or path.name in (".git", "__pycache__"))
        ]
        specs = self._old, self._new
        own = {spec.path for spec in specs}
        own.update(
            path for spec in specs for code in spec.list_user_code() for path in code.source_paths
        )
        return [
            path
            for path in (*filter(self._has_changed, tree.list_files()), *added, *self._link_targets)
            if own.isdisjoint([path, tree.to_mirror(path)])
            and path.suffix not in _DOCUMENTATION_SUFFIXES
        ]

    def _list_deleted_inputs(self, redirected: set[Path], is_any_suspect: bool) -> list[Path]:
        """Return the deleted files that the old code names or, if `is_any_suspect`, all of them.

        Documentation, and what it is known to read from the commit, are left out.
        """
        explained = self._list_policy_files() | self._list_code_inputs(redirected)
        names = self._list_mentioned_names().difference(*map(_list_name_endings, explained))
        return [
            path
            for path in set(self._tree.list_files()) - explained
            if not (os.path.lexists(path) or path.suffix in _DOCUMENTATION_SUFFIXES)
            and (is_any_suspect or not names.isdisjoint(_list_name_endings(path)))
        ]

    def _list_readers(self) -> list[str]:
        """Describe the untraceable readers that the source imports, or that have been used."""
        return [
            reader
            for code in self._old.list_user_code()
            if code.sources
            for reader in (*list_untraceable_imports(code.sources), *code.get_records().untraceable)
        ]

    @cached_property
    def _link_targets(self) -> dict[Path, Path]:
        """The present target of each path that the change has made a symlink, or retargeted."""
        tree, targets = self._tree, {}
        for link in filter(Path.is_symlink, tree.list_files() + tree.list_directories()):
            with suppress(InputError):  # A symlink loop is an error only for a reader of it.
                if link.resolve() != tree.resolve_symlinks(link):
                    targets[link] = link.resolve()
        return targets

    def _run_backtest(self, market: MarketData) -> _Observation:
        from portexplain.engine.processes import call_in_new_process

        task = partial(_try_backtest, self._old, market, self._pool.execution.engine)
        with (
            self._record_mirror_reads() as redirected,
            OpenMonitor(self._list_watched_directories()) as monitor,
        ):
            return _Observation(call_in_new_process(task), redirected, monitor.read_events())

    @contextmanager
    def _record_mirror_reads(self) -> Iterator[set[Path]]:
        """Yield a set that, on exit, has the files whose copy was read, by its access time."""
        copies = {
            path: copy
            for path in self._tree.list_files()
            if (copy := self._tree.to_mirror(path)).is_file(follow_symlinks=False)
        }
        for copy in copies.values():
            os.utime(copy, ns=(0, copy.stat().st_mtime_ns))
        paths: set[Path] = set()
        yield paths
        paths.update(path for path, copy in copies.items() if _has_access_time(copy))

    def _list_watched_directories(self) -> list[Path]:
        targets = self._link_targets.values()
        directories = [target.parent for target in targets]
        for root in (self._tree.root, *targets):
            for directory, names, _ in root.walk():
                directories.append(directory)
                names[:] = [name for name in names if not _is_tool_directory(directory / name)]
        return directories

    def _list_policy_files(self) -> set[Path]:
        """Return the committed files that are a policy, or the old one's data or source."""
        old, tree = self._old, self._tree
        inputs = {ref.path for ref in old.list_files()} | {old.path, self._new.path}
        inputs.update(path for code in old.list_user_code() for path in code.source_paths)
        return {
            path
            for path in tree.list_files()
            if not inputs.isdisjoint([path, tree.to_mirror(path), *tree.to_mirror(path).parents])
        }

    def _list_code_inputs(self, redirected: set[Path]) -> set[Path]:
        """Return the files that the old code is known to read from the commit alone."""
        logs = [code.access_log for code in self._old.list_user_code() if code.access_log]
        # An absolute path that is given to `exists`, say, may go to an untraced reader too.
        absolute = {path for log in logs for path in log.relocated_paths}
        paths = redirected.union(*(log.list_files() for log in logs))
        return {path for path in paths if absolute.isdisjoint([path, *path.parents])}

    def _list_mentioned_names(self) -> set[str]:
        """Return the words of the old policy, its code's files and the environment."""
        paths = [
            self._tree.to_mirror(path)
            for code in self._old.list_user_code()
            for path in code.list_files()
            if path.is_relative_to(self._tree.root)
        ]
        texts = [
            path.read_text("utf-8", "replace")
            for path in paths
            if path.is_file() and path.stat().st_size <= MAX_SCANNED_BYTES
        ]
        text = "\n".join([*texts, self._old.text, *os.environ.values()])
        return set(re.findall(r"[\w.-]+", text))

    def _has_changed(self, path: Path) -> bool:
        versions = path, self._tree.to_mirror(path)
        return len({compute_path_state(str(each), is_listing=True) for each in versions}) > 1

    def _iter_opened_inputs(self, events: FileEvents) -> Iterator[tuple[Path, str]]:
        """Yield the opened paths that are changed or untracked, each with its reason."""
        # Python itself lists these.
        import_directories = {Path(entry).resolve() for entry in (os.curdir, *sys.path)}
        for path in events.opened - import_directories:
            for link, target in self._link_targets.items():
                if path.is_relative_to(target):
                    yield link, OPENED
            with suppress(ValueError):
                path = Path(source_from_cache(path))
            if not (path.is_relative_to(self._tree.root) and path.exists()):
                continue
            reason = self._tree.find_missing_reason(path)
            if reason and (path in events.written or self._is_generated(path)):
                continue
            if self._has_changed(path):
                yield path, OPENED
            elif reason and path.is_file():
                yield path, reason

    def _is_generated(self, path: Path) -> bool:
        """Test whether the untracked `path` belongs to a tool, as hidden files do."""
        parts = path.relative_to(self._tree.root).parts
        return any(part.startswith(".") or part.endswith(_GENERATED_SUFFIXES) for part in parts)


def _try_backtest(spec: Spec, market: MarketData, engine: str) -> bool:
    """Return whether the policy's backtest succeeds."""
    with suppress(PortexplainError):
        return try_policy_backtest(build_problem(spec, market), engine) is not None
    return False


def _list_name_endings(path: Path) -> list[str]:
    """Return the name, and each ending that a format string such as f"{ticker}.csv" may spell."""
    return [path.name, *(path.name[index:] for index in range(1, path.name.rfind(".") + 1))]


def _has_access_time(path: Path) -> bool:
    return path.exists() and path.stat().st_atime_ns > 0


def _is_tool_directory(path: Path) -> bool:
    return path.name == ".git" or is_library_path(str(path)) or (path / "pyvenv.cfg").exists()
