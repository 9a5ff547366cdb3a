"""Backtests on disk, indexed by coalition.

Whole backtests are stored, so that any metric can be computed from them later. One store entry
holds a batch, which reduces the cost per coalition to about one dictionary look-up.
"""

import io
from collections.abc import Sequence

import numpy as np

from portexplain.arrays import IntArray
from portexplain.cache.store import BlobStore
from portexplain.engine.interface import Backtests, Coalitions

_ROW_BITS = 32
_MISSING = -1


class BacktestCache:
    """The backtests of one policy on one market, in one namespace of the store."""

    def __init__(self, store: BlobStore, namespace: str) -> None:
        self._store, self._namespace = store, namespace
        # The id and the concatenated coalition keys of each store entry.
        self._entries: list[tuple[int, bytes]] = []
        # Coalition key -> (index in `_entries`) << _ROW_BITS | (row in that entry).
        self._locations: dict[bytes, int] = {}

    def find_backtests(self, coalitions: Coalitions) -> list[tuple[IntArray, Backtests]]:
        """Return (row indices into `coalitions`, their backtests) for each entry with a hit."""
        keys = encode_coalition_keys(coalitions)
        self._load_new_keys(keys.dtype)
        if not self._locations:
            return []
        locations = np.array(
            [self._locations.get(key, _MISSING) for key in keys.tolist()], np.int64
        )
        entries, rows_in_entry = np.divmod(locations, 1 << _ROW_BITS)
        hits = []
        for entry in np.unique(entries[locations != _MISSING]).tolist():
            value = self._store.read_value(self._namespace, *self._entries[entry])
            if value is not None:
                rows = np.flatnonzero(entries == entry)
                hits.append((rows, _decode_backtests(value, rows_in_entry[rows])))
        return hits

    def add_backtests(self, coalitions: Coalitions, backtests: Backtests) -> None:
        self._store.add_entry(
            self._namespace,
            _encode_backtests(backtests),
            encode_coalition_keys(coalitions).tobytes(),
        )

    def _load_new_keys(self, key_type: np.dtype) -> None:
        newest_id = self._entries[-1][0] if self._entries else 0
        for entry, packed_keys in self._store.list_entries(self._namespace, after_id=newest_id):
            first_location = len(self._entries) << _ROW_BITS
            self._entries.append((entry, packed_keys))
            keys = np.frombuffer(packed_keys, key_type, count=len(packed_keys) // key_type.itemsize)
            self._locations.update(
                zip(keys.tolist(), range(first_location, first_location + len(keys)), strict=True)
            )


def encode_coalition_keys(coalitions: Coalitions) -> np.ndarray:
    """Return each coalition's bit-packed flags, shape (coalition_count,); `tolist` gives bytes."""
    flags = np.column_stack([coalitions.stocks, coalitions.terms, coalitions.require_feasible])
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    if coalitions.value_multiples is not None:
        multiples = coalitions.get_value_multiples().view(np.uint8).reshape(len(packed), -1)
        packed = np.hstack([packed, multiples])
    return packed.view(f"V{packed.shape[1]}").ravel()


def decode_coalition_keys(keys: Sequence[bytes], stock_count: int, term_count: int) -> Coalitions:
    """Invert `encode_coalition_keys`. `keys` must not be empty."""
    packed = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
    flags = np.unpackbits(packed, axis=1, count=stock_count + term_count + 1).astype(bool)
    return Coalitions(flags[:, :stock_count], flags[:, stock_count:-1], flags[:, -1])


def _encode_backtests(backtests: Backtests) -> bytes:
    arrays = backtests.get_arrays()
    layout = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
    records = np.empty(len(backtests.returns), layout)
    for name, array in arrays.items():
        records[name] = array
    buffer = io.BytesIO()
    np.save(buffer, records, allow_pickle=False)
    return buffer.getvalue()


def _decode_backtests(value: bytes, rows: IntArray) -> Backtests:
    records = np.load(io.BytesIO(value), allow_pickle=False)
    return Backtests(**{name: records[name][rows] for name in records.dtype.names})
