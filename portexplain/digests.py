"""Hashes files."""

import hashlib
from pathlib import Path


def compute_file_digest(path: str | Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal. Raises OSError."""
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
