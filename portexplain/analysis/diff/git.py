"""Runs git. Nothing here modifies a work tree, an index or a reference."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from portexplain.errors import InputError, RunError
from portexplain.flags import format_option

SYMLINK_MODE, SUBMODULE_MODE = "120000", "160000"

# A hook inherits these, and they would override the repository and index of every command.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE")
# A checkout with these settings runs no hook, and leaves Git LFS pointers as they are.
_CHECKOUT_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    *("core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false"),
    *("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.required=false"),
)


class GitError(RunError):
    """A git command failed. The message quotes its standard error."""


class TreeEntry(NamedTuple):
    mode: str
    object_id: str


@dataclass(frozen=True)
class Repository:
    """A git directory and its work tree, `root`."""

    git_directory: Path
    root: Path

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Return the repository that contains `directory`, or else the one that $GIT_DIR names."""
        query = ("rev-parse", "--absolute-git-dir", "--show-toplevel")
        try:
            output = _run_git("-C", directory, *query)
        except GitError:
            if "GIT_DIR" not in os.environ:
                raise
            output = _run_git(*query, variables=os.environ)
        git_directory, root = os.fsdecode(output).splitlines()
        return cls(Path(git_directory), Path(root).resolve())

    def run_command(
        self, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] | None = None
    ) -> bytes:
        """Return the standard output of a git command, or raise GitError."""
        location = (f"--git-dir={self.git_directory}", f"--work-tree={self.root}")
        return _run_git("-C", self.root, *location, *arguments, stdin=stdin, variables=variables)

    def query_line(self, *arguments: str) -> str:
        """Return the line that a git command prints, or "" if the command fails."""
        with suppress(GitError):
            return os.fsdecode(self.run_command(*arguments)).rstrip("\r\n")
        return ""

    def find_commit(self, ref: str) -> str:
        """Return the ID of the commit that `ref` names, or "" if there is none."""
        return self.query_line("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def find_merge_base(self, ref: str) -> str:
        """Return the merge base of `ref` and HEAD, including a merge that is in progress."""
        prefix = format_option("base", ref)
        if not (commit := self.find_commit(ref)):
            raise InputError(
                f"{prefix}: git knows no such commit. In CI, fetch it first, since a shallow "
                "clone lacks other branches."
            )
        heads = ["HEAD", *filter(None, [self.find_commit("MERGE_HEAD")])]
        if merge_base := self.query_line("merge-base", commit, *heads):
            return merge_base
        if self.query_line("rev-parse", "--is-shallow-repository") == "true":
            raise InputError(
                f"{prefix}: this shallow clone lacks the merge base of {ref} and HEAD. Run `git "
                "fetch --unshallow`, or clone with `fetch-depth: 0` on GitHub or `GIT_DEPTH: 0` "
                "on GitLab."
            )
        raise InputError(
            f"{prefix}: {ref} and HEAD have unrelated histories, so there is no merge base. Name "
            "the branch that this one started from, or compare two files: diff OLD NEW."
        )

    def list_tree(self, commit: str) -> dict[str, TreeEntry]:
        """Return the files, symbolic links and submodules of `commit`, by path."""
        entries = {}
        for line in _split_records(self.run_command("ls-tree", "-r", "-z", "--full-tree", commit)):
            header, name = line.split("\t", 1)
            mode, _, object_id = header.split()
            if ".." not in name.split("/"):
                entries[name] = TreeEntry(mode, object_id)
        return entries

    def list_untracked(self, name: str, recursive: bool) -> list[str]:
        """Return the paths below `name` that the index lacks, ignored ones included.

        Args:
            recursive: List the files of an untracked directory, in place of the directory.
        """
        options = () if recursive else ("--directory",)
        return _split_records(self.run_command("ls-files", "--others", *options, "-z", "--", name))

    def export_files(self, commit: str, names: Iterable[str], destination: Path) -> None:
        """Write files below `destination`, with the filters and line endings of a checkout."""
        settings = [part for setting in _CHECKOUT_SETTINGS for part in ("-c", setting)]
        command = ("checkout-index", f"--prefix={destination}{os.sep}", "--force", "-z", "--stdin")
        with TemporaryDirectory(prefix="portexplain-index-") as directory:
            variables = {"GIT_INDEX_FILE": os.path.join(directory, "index")}
            self.run_command(*settings, "read-tree", commit, variables=variables)
            stdin = b"".join(os.fsencode(name) + b"\0" for name in names)
            self.run_command(*settings, *command, stdin=stdin, variables=variables)

    @property
    def common_directory(self) -> Path:
        """The git directory that all linked worktrees share."""
        return self.root / self.query_line("rev-parse", "--git-common-dir")

    def find_submodule(self, commit: str, name: str, submodule_commit: str) -> Self | None:
        """Return a clone that has `submodule_commit`, of the submodule at `name` in `commit`.

        The submodule may have been moved, removed or deinitialized since `commit`.
        """
        with suppress(GitError):
            checked_out = self.from_directory(self.root / name)
            if checked_out.root == self.root / name and checked_out.find_commit(submodule_commit):
                return checked_out
        listing = self.query_line(
            "config", "-z", f"--blob={commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
        )
        clones = (
            type(self)(directory / "modules" / key[len("submodule.") : -len(".path")], self.root)
            for key, _, path in (record.partition("\n") for record in listing.split("\0"))
            if path == name
            for directory in (self.git_directory, self.common_directory)
        )
        return next((clone for clone in clones if clone.find_commit(submodule_commit)), None)


def _split_records(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _run_git(
    *arguments: str | Path, stdin: bytes = b"", variables: Mapping[str, str] | None = None
) -> bytes:
    environment = {key: os.environ[key] for key in os.environ if key not in _REPOSITORY_VARIABLES}
    environment |= {"GIT_LITERAL_PATHSPECS": "1", **(variables or {})}
    try:
        process = subprocess.run(
            ["git", *arguments], input=stdin, env=environment, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise RunError(f"{format_option('base')} needs git, which is not installed.") from None
    if process.returncode:
        stderr = process.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise GitError(f"git: {stderr}")
    return process.stdout
