"""Confines an untrusted policy to its repository, so that it cannot print other files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from portexplain.config.models import Spec
from portexplain.errors import InputError
from portexplain.flags import format_no_python_option


def find_allowed_root(policy: Path) -> Path:
    """Return the repository of the file `policy` or, outside a repository, its directory."""
    return _find_repository_root(policy) or Path(os.path.abspath(policy)).parent.resolve()


def validate_policy_path(policy: Path) -> None:
    """Reject a policy file that is a symlink out of its repository."""
    if (root := _find_repository_root(policy)) and not _is_allowed(policy, [root]):
        raise InputError(
            f"{policy}: the policy file links outside its repository, which "
            f"{format_no_python_option()} refuses."
        )


def validate_paths(spec: Spec, roots: Sequence[Path]) -> None:
    """Reject a data file that lies outside the resolved `roots`, after resolving symlinks."""
    for ref in spec.list_files():
        for path in () if ref.is_in_memory else _iter_reachable_paths(ref.path):
            if not _is_allowed(path, roots):
                name = ref.given_name if path == ref.path else f"{path.name} in {ref.given_name}"
                raise InputError(
                    f"{spec.label}: with {format_no_python_option()}, data must lie in the "
                    "repository (not in its .git) or, outside one, in the policy's directory; "
                    f"{name} does not. Copy the data there, or drop that option for a policy that "
                    "you trust."
                )


def _find_repository_root(policy: Path) -> Path | None:
    directory = Path(os.path.abspath(policy)).parent
    for start in (directory, directory.resolve()):
        for candidate in (start, *start.parents):
            if os.path.exists(candidate / ".git") and not _is_submodule(candidate):
                return candidate.resolve()
    return None


def _is_submodule(directory: Path) -> bool:
    """Test whether `directory` has a gitfile that points into a superproject's `modules`."""
    if not os.path.isfile(gitfile := directory / ".git"):
        return False
    target = Path(gitfile.read_text(errors="replace").removeprefix("gitdir:").strip())
    return "modules" in target.parts and target.parent.name != "worktrees"


def _is_allowed(path: Path, roots: Sequence[Path]) -> bool:
    # The git directory may hold a CI job's credentials.
    target = Path(os.path.realpath(path))
    return any(
        target.is_relative_to(root) and ".git" not in map(str.lower, target.relative_to(root).parts)
        for root in roots
    )


def _iter_reachable_paths(path: Path) -> Iterator[Path]:
    """Yield `path` and each symlink below it, before descending into it."""
    yield path
    visited = set()
    for parent, subdirectories, files in path.walk(follow_symlinks=True):
        if parent.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(parent.resolve())
        # No reader enters a hidden directory.
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        yield from filter(Path.is_symlink, (parent / name for name in (*subdirectories, *files)))
