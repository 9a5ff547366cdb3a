"""Checksummed blobs in one SQLite file of bounded size.

Every operation is one transaction on its own connection, so processes can share the file and be
killed at any time. A cache failure never fails a run: a corrupt file is rebuilt, and one that is
locked, read-only or on a full disk is bypassed.
"""

import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from portexplain.errors import RunError
from portexplain.limits import read_size_limit

FILE_NAME = "cache-1.sqlite"
DEFAULT_MAX_MEGABYTES = 2000
LOCK_TIMEOUT_SECONDS = 5.0

# The file format fixes these names: a shelf is a namespace, and label and body hold keys and value.
_SCHEMA = """
PRAGMA synchronous = OFF;  -- checksums detect the corruption that a power failure may cause
PRAGMA page_size = 16384;
CREATE TABLE IF NOT EXISTS shelves (name BLOB PRIMARY KEY, used REAL);
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, shelf BLOB, checksum INTEGER, label BLOB, body BLOB
);
CREATE INDEX IF NOT EXISTS entries_by_shelf ON entries (shelf);
"""
# SQLite's error message quotes a corrupt schema, so it may be invalid UTF-8.
_STORAGE_ERRORS = (sqlite3.Error, UnicodeDecodeError, OSError)
_UNAVAILABLE_CODES = ("BUSY", "LOCKED", "FULL", "READONLY", "CANTOPEN", "IOERR", "PERM", "NOMEM")

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoreUsage:
    entries: int
    bytes: int


class BlobStore:
    """Entries grouped in namespaces. The least recently used namespace is evicted first."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        self.max_bytes = read_size_limit("PORTEXPLAIN_CACHE_MB", DEFAULT_MAX_MEGABYTES)
        self._readable = self._writable = True

    def add_entry(self, namespace: str, value: bytes, keys: bytes = b"") -> None:
        """Append an entry to `namespace`, unless it cannot fit in `max_bytes`.

        Args:
            value: The payload.
            keys: A short index of `value`, which `list_entries` returns without reading `value`.
        """
        name = namespace.encode()

        def insert_entry(db: sqlite3.Connection) -> None:
            db.execute("REPLACE INTO shelves VALUES (?, ?)", (name, time.time()))
            if self._evict_until_fits(db, len(keys) + len(value), protected=name):
                row = (name, _compute_checksum(name, keys, value), keys, value)
                db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?)", row)

        self._try_write(insert_entry)

    def list_entries(self, namespace: str, after_id: int = 0) -> list[tuple[int, bytes]]:
        """Return (id, keys) of each entry with an id above `after_id`, oldest first.

        The keys are unverified: only `read_value` compares the checksum.
        """
        name = namespace.encode()
        query = "SELECT id, CAST(label AS BLOB) FROM entries WHERE shelf = ? AND id > ? ORDER BY id"
        rows = self._try_read(lambda db: db.execute(query, (name, after_id)).fetchall()) or []
        if rows and not after_id:
            update_last_used = "UPDATE shelves SET used = ? WHERE name = ?"
            self._try_write(lambda db: db.execute(update_last_used, (time.time(), name)))
        return [(entry_id, keys or b"") for entry_id, keys in rows]

    def read_value(self, namespace: str, entry_id: int, keys: bytes) -> bytes | None:
        """Return the entry's value, or None if it was evicted or fails its checksum."""
        query = "SELECT CAST(checksum AS INTEGER), CAST(body AS BLOB) FROM entries WHERE id = ?"
        row = self._try_read(lambda db: db.execute(query, (entry_id,)).fetchone())
        if row is None:
            return None
        if row[0] == _compute_checksum(namespace.encode(), keys, row[1] or b""):
            return row[1]
        self._try_write(lambda db: db.execute("DELETE FROM entries WHERE id = ?", (entry_id,)))
        return None

    def read_latest(self, namespace: str) -> bytes | None:
        """Return the value of the newest entry in `namespace`, or None."""
        entries = self.list_entries(namespace)
        return self.read_value(namespace, *entries[-1]) if entries else None

    def get_usage(self) -> StoreUsage:
        entries = self._try_read(
            lambda db: db.execute("SELECT count(*) FROM entries").fetchone()[0]
        )
        return StoreUsage(entries or 0, self.path.stat().st_size if self.path.is_file() else 0)

    def clear(self) -> None:
        try:
            self._delete_file()
        except OSError as error:
            raise RunError(f"Cannot clear {self.path}: {error.strerror}.") from error

    def _evict_until_fits(self, db: sqlite3.Connection, size: int, protected: bytes) -> bool:
        """Evict namespaces other than `protected`, and return whether `size` bytes then fit.

        A namespace that fills the store keeps its oldest entries, which a rerun reads first.
        """
        if size > self.max_bytes or self._has_capacity(db, size):
            return size <= self.max_bytes
        oldest_first = "SELECT name FROM shelves WHERE name != ? ORDER BY used"
        for evicted in db.execute(oldest_first, (protected,)).fetchall():
            db.execute("DELETE FROM entries WHERE shelf = ?", evicted)
            db.execute("DELETE FROM shelves WHERE name = ?", evicted)
            if self._has_capacity(db, size):
                return True
        return False

    def _has_capacity(self, db: sqlite3.Connection, size: int) -> bool:
        return _count_used_bytes(db) + size <= self.max_bytes

    def _try_read[T](self, action: Callable[[sqlite3.Connection], T]) -> T | None:
        if self._readable and os.path.exists(self.path):
            try:
                return self._run_transaction(action)
            except _STORAGE_ERRORS as error:
                self._readable = self._writable = self._try_recover(error)
        return None

    def _try_write(self, action: Callable[[sqlite3.Connection], object]) -> None:
        if self._writable:
            try:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._run_transaction(action)
            except _STORAGE_ERRORS as error:
                self._writable = self._try_recover(error)

    def _run_transaction[T](self, action: Callable[[sqlite3.Connection], T]) -> T:
        with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)) as db, db:
            db.executescript(_SCHEMA)
            return action(db)

    def _try_recover(self, error: Exception) -> bool:
        """Delete the file if `error` indicates corruption; return whether the store is usable."""
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if not isinstance(error, OSError) and not code.startswith(_UNAVAILABLE_CODES):
            with suppress(OSError):
                self._delete_file()
                _LOG.warning("The cache %s was corrupt and is being rebuilt.", self.path)
                return True
        _LOG.warning("Continuing without the cache %s: %s.", self.path, error)
        return False

    def _delete_file(self) -> None:
        Path(f"{self.path}-journal").unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


def _compute_checksum(namespace: bytes, keys: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(keys, zlib.crc32(namespace)))


def _count_used_bytes(db: sqlite3.Connection) -> int:
    page_count, free_page_count, page_size = (
        db.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (page_count - free_page_count) * page_size
