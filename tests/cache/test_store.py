import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from portexplain.cache import store as store_module
from portexplain.cache.store import BlobStore

VALUE = b"a value that is easy to find " * 2000


@pytest.fixture
def store(tmp_path):
    store = BlobStore(tmp_path / "cache")
    store.add_entry("namespace", VALUE, b"keys")
    return store


def test_entry_is_visible_to_another_instance(store):
    assert BlobStore(store.path.parent).read_latest("namespace") == VALUE
    assert store.read_latest("other") is None


def test_corrupt_value_fails_the_checksum(store):
    store.path.write_bytes(store.path.read_bytes().replace(b"easy", b"hard", 1))
    assert store.read_latest("namespace") is None


def test_corrupt_keys_fail_the_checksum(store):
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE entries SET label = x'00'")
    assert store.read_latest("namespace") is None


@pytest.mark.parametrize("corrupt", [lambda b: b"junk" * 999, lambda b: b[: len(b) // 2]])
def test_a_corrupt_file_is_rebuilt(store, corrupt, caplog):
    store.path.write_bytes(corrupt(store.path.read_bytes()))
    assert store.read_latest("namespace") is None
    store.add_entry("namespace", b"new")
    assert store.read_latest("namespace") == b"new"
    assert "rebuilt" in caplog.text


def test_random_corruption_returns_the_value_or_none(store):
    intact = np.frombuffer(store.path.read_bytes(), np.uint8)
    rng, nonzero = np.random.default_rng(0), np.flatnonzero(intact)
    structure = nonzero[~np.isin(intact[nonzero], list(set(VALUE)))]
    for _ in range(150):
        corrupted = intact.copy()
        corrupted[rng.choice(structure, 2)] = rng.integers(256, size=2)
        store.path.write_bytes(corrupted.tobytes())
        reopened = BlobStore(store.path.parent)
        assert reopened.read_latest("namespace") in (VALUE, None)
        reopened.add_entry("other", b"more")


def test_locked_file_is_bypassed_and_not_deleted(store, monkeypatch, caplog):
    monkeypatch.setattr(store_module, "LOCK_TIMEOUT_SECONDS", 0.01)
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert store.read_latest("namespace") is None
        store.add_entry("namespace", b"new")
    assert caplog.text.count("without the cache") == 1
    assert BlobStore(store.path.parent).read_latest("namespace") == VALUE


def test_store_is_bypassed_if_its_directory_cannot_be_created(tmp_path, caplog):
    (tmp_path / "file").touch()
    store = BlobStore(tmp_path / "file" / "cache")
    store.add_entry("namespace", VALUE)
    assert store.read_latest("namespace") is None
    assert "without the cache" in caplog.text


def test_least_recently_used_namespace_is_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTEXPLAIN_CACHE_MB", "1")
    store, value = BlobStore(tmp_path), os.urandom(250_000)
    for namespace in "abc":
        store.add_entry(namespace, value)
    store.read_latest("a")
    store.add_entry("d", value)
    assert [namespace for namespace in "abcd" if store.read_latest(namespace)] == ["a", "c", "d"]


def test_single_namespace_stays_within_max_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTEXPLAIN_CACHE_MB", "1")
    store = BlobStore(tmp_path)
    for index in range(10):
        store.add_entry("namespace", os.urandom(200_000), bytes([index]))
    assert store.get_usage().bytes < 1_050_000
    assert store.list_entries("namespace")[0][1] == b"\0"


def test_concurrent_writers_lose_no_entries(tmp_path):
    def write_entries(index):
        store = BlobStore(tmp_path)
        for _ in range(10):
            store.add_entry(str(index), VALUE)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_entries, range(8)))
    assert BlobStore(tmp_path).get_usage().entries == 80
