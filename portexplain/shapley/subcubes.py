"""An index that finds the known subcube containing a coalition.

A subcube is the set of coalitions that agree with an evaluated one on its decisive players.
Comparing each query with each subcube is too slow at 50,000 of both. For every byte of a packed
coalition and every value of that byte, the index therefore keeps a bitset of the subcubes that
match. Their intersection over the bytes is the set of subcubes that contain the coalition. This is
the bit-vector scheme of packet classification (Lakshman and Stiliadis, 1998).
"""

import numpy as np

from portexplain.arrays import BoolArray, IntArray

WORD_BITS = 64
BYTE_VALUES = np.arange(256, dtype=np.uint8)[:, None]
QUERY_CHUNK_SIZE = 256


class SubcubeIndex:
    """Subcubes, numbered in insertion order."""

    def __init__(self, n_players: int) -> None:
        self._bitsets = np.zeros((-(-n_players // 8), 256, WORD_BITS), dtype=np.uint8)
        self._count = 0

    def add_subcubes(self, masks: BoolArray, decisive: BoolArray) -> None:
        """Insert one subcube per row of `masks` and `decisive`, both (coalitions, players)."""
        start, offset = divmod(self._count, 8)
        self._count += len(masks)
        while self._bitsets.shape[2] * 8 < self._count:
            self._bitsets = np.concatenate([self._bitsets, np.zeros_like(self._bitsets)], axis=2)
        matches = np.zeros((256, offset + len(masks)), dtype=bool)
        members, fixed = np.packbits(masks, axis=1).T, np.packbits(decisive, axis=1).T
        for table, member, fixed_bits in zip(self._bitsets, members, fixed, strict=True):
            matches[:, offset:] = (BYTE_VALUES ^ member) & fixed_bits == 0
            bits = np.packbits(matches, axis=1, bitorder="little")
            table[:, start : start + bits.shape[1]] |= bits

    def find_subcubes(self, masks: BoolArray) -> IntArray:
        """Return the index of the first subcube that contains each coalition, or -1."""
        indices = np.full(len(masks), -1)
        if self._count:
            packed = np.packbits(masks, axis=1)
            for start in range(0, len(masks), QUERY_CHUNK_SIZE):
                rows = slice(start, start + QUERY_CHUNK_SIZE)
                indices[rows] = self._find_packed(packed[rows])
        return indices

    def _find_packed(self, packed: np.ndarray) -> IntArray:
        tables = self._bitsets.view("<u8")[:, :, : -(-self._count // WORD_BITS)]
        containing = tables[0][packed[:, 0]]
        for table, byte in zip(tables[1:], packed.T[1:], strict=True):
            containing &= table[byte]
        word = (containing != 0).argmax(axis=1)
        bits = containing[np.arange(len(packed)), word]
        trailing_zeros = np.bitwise_count(~bits & (bits - np.uint64(1)))
        return np.where(bits != 0, word * WORD_BITS + trailing_zeros, -1)
