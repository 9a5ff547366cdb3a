"""Restores the files of a commit in a temporary directory that mirrors the work tree."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from portexplain.analysis.diff import git_lfs
from portexplain.analysis.diff.git import SUBMODULE_MODE, SYMLINK_MODE, Repository, TreeEntry
from portexplain.errors import InputError
from portexplain.io.file_names import partition_table_files

MAX_SYMLINK_DEPTH = 40

NOT_IN_COMMIT = "it is untracked, ignored or added since that commit"
OUTSIDE_REPOSITORY = "it is outside the repository"
# The commit has no such path, as opposed to a path whose content is unavailable.
ABSENT_REASONS = (NOT_IN_COMMIT, OUTSIDE_REPOSITORY)
MISSING_LFS_OBJECT = "its Git LFS object is missing; run `git lfs fetch --all`"
MISSING_SUBMODULE_COMMIT = (
    "its submodule's commit is missing; run `git submodule update --init` and fetch in it"
)


@dataclass(frozen=True)
class _Module:
    """The superproject or a submodule at `commit`. `path` is its location in the work tree."""

    repository: Repository
    commit: str
    path: Path


class CommitTree:
    """Maps work tree paths to their content in a commit, across symlinks, submodules and Git LFS.

    Files are written on demand. The mirror has the commit's symlinks, retargeted to itself.

    Attributes:
        unversioned: The reason, for each requested path that had to be read as it is now.
    """

    def __init__(self, repository: Repository, commit: str, mirror: Path) -> None:
        self.root, self.mirror = repository.root, mirror
        self.unversioned: dict[Path, str] = {}
        self._entries: dict[Path, tuple[_Module, TreeEntry]] = {}
        self._children: dict[Path, set[Path]] = defaultdict(set)
        self._modules: list[_Module] = []
        self._restored: set[Path] = set()
        self._missing: dict[Path, str] = {}
        self._add_module(_Module(repository, commit, self.root))

    def list_files(self) -> list[Path]:
        """Return the work tree paths of the commit's files, without unvisited submodules'."""
        return [path for path, (_, entry) in self._entries.items() if entry.mode != SUBMODULE_MODE]

    def list_directories(self) -> list[Path]:
        """Return the work tree paths of the commit's directories."""
        return list(self._children)

    def list_missing_submodules(self) -> list[Path]:
        """Return the visited submodules whose commit is unavailable."""
        return [path for path, why in self._missing.items() if why == MISSING_SUBMODULE_COMMIT]

    def format_path(self, path: Path) -> str:
        """Return `path` relative to `root`, or only its name, so that no directory is revealed."""
        for each in (path, path.parent.resolve() / path.name):
            if each.is_relative_to(self.root):
                return each.relative_to(self.root).as_posix()
        return path.name

    def find_missing_reason(self, path: Path) -> str | None:
        """Return why the commit has no content for the file at `path`, or None if it has."""
        return self._restore_file(self.resolve_symlinks(path))

    def restore_input(self, path: Path) -> Path:
        """Return the commit's version of the file or data directory at the absolute `path`.

        That is `path` itself if the file is unchanged, or if it has no version in the commit.
        """
        target = self.resolve_symlinks(path)
        if self._is_directory(target):
            self._restore_data_directory(path, target)
        elif reason := self._restore_file(target):
            if target.exists() or reason not in ABSENT_REASONS:
                self.unversioned[path] = reason
            return path if os.path.realpath(path) == os.path.realpath(target) else target
        elif path.is_file() and filecmp.cmp(path, self.to_mirror(target), shallow=False):
            return path
        # The suffix of a symlink, not that of its target, selects the reader.
        link = self.resolve_symlinks(path.parent) / path.name
        return self.to_mirror(link if link.is_relative_to(self.root) else target)

    def restore_tree(self, directory: Path, moved_to: Path) -> Path:
        """Complete the mirror for code that may open any path, and return its `directory`.

        Untracked files, and those whose old content is missing, link to the work tree.

        Args:
            moved_to: The present location of `directory`, and so of its untracked files.
        """
        self._restore_files(self._find_files(self.root, follow_symlinks=False).values())
        links = {path: path for path in self._missing}
        for module in self._modules:
            links |= {path: path for path in self._list_untracked(module.path, recursive=False)}
        directory, moved_to = self.resolve_symlinks(directory), moved_to.resolve()
        if moved_to != directory and moved_to.is_relative_to(self.root):
            for path in self._list_untracked(moved_to, recursive=True):
                links[directory / path.relative_to(moved_to)] = path
        for path, target in links.items():
            if "__pycache__" not in path.parts:  # Its bytecode is the new version's.
                self._link_to_work_tree(path, target)
        return self.to_mirror(directory)

    def to_mirror(self, path: Path) -> Path:
        """Return the location of `path` in the mirror, or `path` if it is outside the work tree."""
        return self.mirror / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def _add_module(self, module: _Module) -> None:
        self._modules.append(module)
        self._children.setdefault(module.path, set())
        for name, entry in module.repository.list_tree(module.commit).items():
            path = module.path / name
            self._entries[path] = module, entry
            while path != module.path and path not in self._children[path.parent]:
                self._children[path.parent].add(path)
                path = path.parent

    def _is_directory(self, path: Path) -> bool:
        return path in self._children

    def _open_submodule(self, path: Path) -> None:
        module, entry = self._entries.pop(path)
        name = path.relative_to(module.path).as_posix()
        if clone := module.repository.find_submodule(module.commit, name, entry.object_id):
            self._add_module(_Module(clone, entry.object_id, path))
        else:
            self._missing[path] = MISSING_SUBMODULE_COMMIT

    def resolve_symlinks(self, path: Path, depth: int = 0) -> Path:
        """Resolve `path` like `realpath`, with the commit's symlinks inside the work tree."""
        if depth > MAX_SYMLINK_DEPTH:
            raise InputError(f"{path}: the symbolic links form a loop.")
        current = Path(path.anchor)
        for part in path.parts[1:]:
            current = current.parent if part == ".." else current / part
            current = self._resolve_last_component(current, depth)
        return current

    def _resolve_last_component(self, path: Path, depth: int = 0) -> Path:
        if not path.is_relative_to(self.root):
            if not os.path.islink(path):
                return path
            return self.resolve_symlinks(path.parent / os.readlink(path), depth + 1)
        if path not in self._entries:
            return path
        module, entry = self._entries[path]
        if entry.mode == SUBMODULE_MODE:
            self._open_submodule(path)
        elif entry.mode == SYMLINK_MODE:
            text = os.fsdecode(module.repository.run_command("cat-file", "blob", entry.object_id))
            target = self.resolve_symlinks(path.parent / text, depth + 1)
            _create_symlink(self.to_mirror(path), self.to_mirror(target))
            return target
        return path

    def _find_files(self, directory: Path, follow_symlinks: bool) -> dict[Path, Path]:
        """Return path -> resolved path, for each file below the resolved `directory`."""
        files, pending, visited = {}, [(directory, directory)], set()
        while pending:
            path, target = pending.pop()
            if not self._is_directory(target):
                files[path] = target
            elif target not in visited:
                visited.add(target)
                self.to_mirror(target).mkdir(parents=True, exist_ok=True)
                for child in sorted(self._children[target]):
                    try:
                        resolved = self._resolve_last_component(child)
                    except InputError:  # A symlink loop is an error only for a reader of it.
                        continue
                    if follow_symlinks or resolved == child:
                        pending.append((path / child.name, resolved))
        return files

    def _restore_file(self, path: Path) -> str | None:
        """Restore the resolved `path`. Return the reason if the commit has no content for it."""
        self._restore_files([path])
        if not path.is_relative_to(self.root):
            return OUTSIDE_REPOSITORY
        for each in (path, *path.parents) if self._missing else ():
            if each in self._missing:
                return self._missing[each]
        return None if path in self._entries else NOT_IN_COMMIT

    def _restore_files(self, paths: Iterable[Path]) -> None:
        paths_by_module = defaultdict(list)
        for path in set(paths) - self._restored:
            if path in self._entries:
                paths_by_module[self._entries[path][0]].append(path)
        for module, files in paths_by_module.items():
            names = [path.relative_to(module.path).as_posix() for path in files]
            module.repository.export_files(module.commit, names, self.to_mirror(module.path))
            self._restored.update(files)
            for path in files:
                if not git_lfs.resolve_pointer(self.to_mirror(path), path, module.repository):
                    self._missing[path] = MISSING_LFS_OBJECT
                    self.to_mirror(path).unlink()

    def _restore_data_directory(self, path: Path, directory: Path) -> None:
        """Restore the resolved `directory`, and link the tables that have no old version."""
        files = self._find_files(directory, follow_symlinks=True)
        self._restore_files(files.values())
        files = {each: each for each in self._list_untracked(directory, recursive=True)} | files
        tables, _ = partition_table_files(each.relative_to(directory) for each in files)
        subdirectories = [
            each.relative_to(directory)
            for each, target in files.items()
            if target in self._missing or (target not in self._entries and target.is_dir())
        ]
        for name in {*tables, *subdirectories}:
            target = files[directory / name]
            if reason := self._restore_file(target):
                self.unversioned[path / name] = reason
                self._link_to_work_tree(target, target)

    def _link_to_work_tree(self, path: Path, target: Path) -> None:
        if path.is_relative_to(self.root):
            _create_symlink(self.to_mirror(path), target)

    def _list_untracked(self, directory: Path, recursive: bool) -> list[Path]:
        module = max(
            (each for each in self._modules if directory.is_relative_to(each.path)),
            key=lambda each: len(each.path.parts),
        )
        if module.repository.root != module.path:  # The submodule is not checked out.
            return []
        name = directory.relative_to(module.path).as_posix()
        return [module.path / each for each in module.repository.list_untracked(name, recursive)]


def _create_symlink(link: Path, target: Path) -> None:
    """Create `link`, unless it exists or one of its ancestors is a file or a symlink."""
    if link.parent.resolve() == link.parent:
        with suppress(FileExistsError, NotADirectoryError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
