"""Replaces a Git LFS pointer with the content that it names."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from portexplain.analysis.diff.git import GitError, Repository
from portexplain.digests import compute_file_digest

MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\s.*?^oid sha256:([0-9a-f]{64})\s",
    re.DOTALL | re.MULTILINE,
)


def resolve_pointer(file: Path, work_tree_file: Path, repository: Repository) -> bool:
    """Overwrite `file` with its object if it is a pointer. Return False if the object is missing.

    The object comes from `work_tree_file`, from the local store, or last from git-lfs, which may
    download it as a checkout would.
    """
    if file.stat().st_size > MAX_POINTER_BYTES:
        return True
    pointer = file.read_bytes()
    if not (match := _POINTER.match(pointer)):
        return True
    digest = match[1].decode()
    stored = repository.common_directory / "lfs" / "objects" / digest[:2] / digest[2:4] / digest
    for source in (work_tree_file, stored):
        if _has_digest(source, digest):
            shutil.copyfile(source, file)
            return True
    variables = {"GIT_LFS_SKIP_SMUDGE": "0", "GIT_TERMINAL_PROMPT": "0"}
    with suppress(GitError):
        file.write_bytes(
            repository.run_command("lfs", "smudge", stdin=pointer, variables=variables)
        )
    return _has_digest(file, digest)


def _has_digest(path: Path, digest: str) -> bool:
    with suppress(OSError):
        return compute_file_digest(path) == digest
    return False
