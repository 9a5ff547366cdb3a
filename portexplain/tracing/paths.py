"""Classifies, relocates and hashes the paths that the user's code accesses."""

import hashlib
import os
import site
import stat
import sysconfig
import zoneinfo
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from portexplain.digests import compute_file_digest

MISSING = "missing"
DIRECTORY = "directory"
# A pipe, a device or a file without read permission.
UNREADABLE = "unreadable"
# They differ between two checkouts of one commit.
_IGNORED_ENTRIES = frozenset({"__pycache__", ".git"})


@dataclass(frozen=True)
class Relocation:
    """Makes code read from `copy` whatever it would read from `work_tree`.

    Attributes:
        work_tree: The repository's root, without symbolic links.
        copy: The root of another version, without symbolic links. Native readers open files
            unobserved, so it must be complete before the code runs, untracked files included.
    """

    work_tree: Path
    copy: Path

    def map_to_work_tree(self, path: str) -> str:
        """Return the normalized path that the absolute `path` stands for."""
        # Normalized last, because `..` may lead out of the copy.
        return os.path.normpath(_replace_root(path, self.copy, self.work_tree))

    def map_to_copy(self, path: str) -> str:
        """Return the path to read in place of the normalized absolute `path`."""
        # The work tree may be reached through a link, but links inside it belong to one version.
        for ancestor in (*reversed(Path(path).parents), Path(path)):
            real_ancestor = Path(os.path.realpath(ancestor))
            if real_ancestor.is_relative_to(self.work_tree):
                real_path = _replace_root(path, ancestor, real_ancestor)
                return _replace_root(real_path, self.work_tree, self.copy)
        return path


def _replace_root(path: str, old_root: Path, new_root: Path) -> str:
    if not Path(path).is_relative_to(old_root):
        return path
    return str(new_root / Path(path).relative_to(old_root))


def is_library_path(path: str) -> bool:
    """Test whether the absolute `path` belongs to Python, a package or the operating system."""
    return (path + os.sep).startswith(_list_library_prefixes())


@cache
def _list_library_prefixes() -> tuple[str, ...]:
    directories = [
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        *zoneinfo.TZPATH,
        str(Path(__file__).parent.parent),
        *("/proc", "/sys"),
    ]
    resolvers = os.path.abspath, os.path.realpath
    return tuple({resolve(each) + os.sep for each in directories for resolve in resolvers})


def compute_path_state(path: str, is_listing: bool) -> str:
    """Return a digest of the file's content or, if `is_listing`, of the directory's entries.

    Returns MISSING, DIRECTORY or UNREADABLE where there is nothing to hash.
    """
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return _hash_file(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        if not stat.S_ISDIR(status.st_mode):
            return UNREADABLE
        if not is_listing:
            return DIRECTORY
        names = sorted(set(os.listdir(path)) - _IGNORED_ENTRIES)
        return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()
    except FileNotFoundError, NotADirectoryError, ValueError:
        return MISSING
    except OSError:
        return UNREADABLE


@lru_cache(maxsize=2**16)
def _hash_file(path: str, revision: tuple[int, ...]) -> str:
    """`revision` only keys the memoization, for code that reopens a file in every period."""
    return compute_file_digest(path)
