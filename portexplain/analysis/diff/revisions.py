"""Loads the two versions of a policy that `diff` compares, from files or from a git commit."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from portexplain.analysis.diff.commit_tree import (
    NOT_IN_COMMIT,
    OUTSIDE_REPOSITORY,
    CommitTree,
)
from portexplain.analysis.diff.git import GitError, Repository
from portexplain.config.confinement import find_allowed_root, validate_paths
from portexplain.config.document import decode_document
from portexplain.config.import_scope import ImportScope
from portexplain.config.loader import parse_spec
from portexplain.config.models import Spec
from portexplain.config.terms import map_values
from portexplain.errors import InputError
from portexplain.flags import format_option, is_command_line
from portexplain.tracing.paths import Relocation

# As in git's rename detection.
MIN_RENAME_SIMILARITY = 0.5
SHORT_COMMIT_LENGTH = 10


@dataclass(frozen=True)
class PolicyVersions:
    """The inputs of a diff.

    Attributes:
        old: The old policy, or the error that loading it raised.
        old_label: Its name in reports.
        tree: The commit that the old policy was read from, if it was.
    """

    old: Spec | InputError
    new: Spec
    old_label: str
    tree: CommitTree | None = None

    @property
    def specs(self) -> list[Spec]:
        return [each for each in (self.old, self.new) if isinstance(each, Spec)]


def load_old_policy(load: Callable[[bool], Spec], allow_python: bool) -> Spec | InputError:
    """Return `load(allow_python)`, or its error if the policy is invalid.

    A valid policy that `allow_python` rejects raises, because its checks must not be skipped.
    """
    try:
        return load(allow_python)
    except InputError as error:
        if allow_python:
            return error
        rejection = error
    if isinstance(load_old_policy(load, True), Spec):  # Loading runs no user code.
        raise rejection
    return rejection


@contextmanager
def open_versions_at(
    ref: str, old_path: Path | None, new: Spec, allow_python: bool
) -> Iterator[PolicyVersions]:
    """Yield `new`, and its version in the merge base of `ref` and HEAD.

    The old version's files are in a temporary directory that lasts until the context exits.

    Args:
        old_path: The old version's path; by default that of `new`, or the one it was moved from.
    """
    repository = _find_repository(ref, new.path)
    commit = repository.find_merge_base(ref)
    revision = ref if commit == repository.find_commit(ref) else commit[:SHORT_COMMIT_LENGTH]
    with TemporaryDirectory(prefix="portexplain-") as directory:
        tree = CommitTree(repository, commit, Path(directory).resolve())
        path = Path(os.path.abspath(old_path)) if old_path else _find_old_path(tree, new)
        label = f"{revision}:{tree.format_path(path)}"
        old: Spec | InputError
        if (content := _read_policy(tree, path, label)) is not None:
            old = load_old_policy(
                lambda allow: _parse_policy(tree, content, path, new.path.parent, label, allow),
                allow_python,
            )
        elif old_path:
            raise InputError(f"{old_path} is not in {revision}. Give the path that it had there.")
        else:
            old = InputError(
                f"{label} does not exist; if the policy was renamed, give both names, as in "
                f"{_format_two_name_call(ref)}."
            )
        if isinstance(old, InputError):
            old = InputError(str(old).replace(f"{tree.mirror}{os.sep}", f"{revision}:"))
        else:
            old = _restore_data(tree, old, new)
            if not allow_python:
                validate_paths(old, [find_allowed_root(new.path), tree.mirror])
        yield PolicyVersions(old, new, label, tree)


def _find_repository(ref: str, policy: Path) -> Repository:
    """Return the policy's repository or, if the command runs in a superproject of it, that one."""
    try:
        repository = Repository.from_directory(policy.parent)
    except GitError as error:
        raise InputError(
            f"{format_option('base', ref)} needs a git repository, and none can be opened at "
            f"{policy.parent} ({error})."
        ) from None
    working_directory = Path.cwd().resolve()
    while not working_directory.is_relative_to(repository.root):
        superproject = repository.query_line("rev-parse", "--show-superproject-working-tree")
        if not superproject:
            break
        repository = Repository.from_directory(Path(superproject))
    return repository


def _read_policy(tree: CommitTree, path: Path, label: str) -> bytes | None:
    """Return the content of `path` in the commit, or None if the commit has no such file."""
    reason = tree.find_missing_reason(path)
    if reason == NOT_IN_COMMIT:
        return None
    if reason not in (None, OUTSIDE_REPOSITORY):
        raise InputError(f"{label} cannot be read: {reason}.")
    with suppress(OSError):
        return tree.restore_input(path).read_bytes()
    return None


def _find_old_path(tree: CommitTree, new: Spec) -> Path:
    """Return the path of `new` if the commit has it, or else the deleted file that it replaces."""
    if tree.find_missing_reason(new.path) != NOT_IN_COMMIT:
        return new.path
    scores = {}
    for path in tree.list_files():
        if path.suffix in (new.path.suffix, ".yaml", ".yml") and not os.path.lexists(path):
            if tree.find_missing_reason(path) or not tree.restore_input(path).is_file():
                continue
            text = tree.restore_input(path).read_text("utf-8", "replace")
            similarity = SequenceMatcher(None, text.split(), new.text.split(), False).ratio()
            pairs = zip(reversed(path.parts), reversed(new.path.parts), strict=False)
            common_suffix = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
            if common_suffix or similarity >= MIN_RENAME_SIMILARITY:
                scores[path] = len(common_suffix), similarity
    best = sorted(path for path, score in scores.items() if score == max(scores.values()))
    if len(best) > 1:
        names = " or ".join(tree.format_path(path) for path in best)
        raise InputError(
            f"{new.label} may have been moved from {names}. Give both names, as in "
            f"{_format_two_name_call('REF')}."
        )
    return best[0] if best else new.path


def _parse_policy(
    tree: CommitTree,
    content: bytes,
    path: Path,
    new_directory: Path,
    label: str,
    allow_python: bool,
) -> Spec:
    def create_scope() -> ImportScope:
        directory = tree.restore_tree(path.parent, new_directory)
        return ImportScope.create(directory, Relocation(tree.root, tree.mirror))

    text = decode_document(content, label)
    return parse_spec(text, path, allow_python, label, create_scope, content)


def _restore_data(tree: CommitTree, old: Spec, new: Spec) -> Spec:
    """Return `old` with each data path replaced by that of the commit's version."""
    paths = {}
    for path in {ref.path for ref in old.list_files()}:
        paths[path] = tree.restore_input(path)
        # An untracked file moves with its directory.
        moved = Path(os.path.normpath(new.path.parent / os.path.relpath(path, old.path.parent)))
        if path not in tree.unversioned and not paths[path].exists() and moved.exists():
            paths[path] = tree.restore_input(moved)
    return map_values(old, Path, lambda path: paths.get(path, path))


def _format_two_name_call(ref: str) -> str:
    base = format_option("base", ref)
    return f"diff {base} OLD NEW" if is_command_line() else f"diff(OLD, NEW, {base})"
