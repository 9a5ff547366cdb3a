"""Identifies the installed code."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.1.0"


@cache
def compute_source_digest() -> str:
    """Hash the source, because the version misses edits in a checkout or an install from git.

    The digest is the same on every platform, whose order of paths and line endings may differ.
    """
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parent.rglob("*.py"), key=lambda file: file.parts):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
