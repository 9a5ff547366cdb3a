"""Stores immutable objects in memory up to a quota, and then in memory-mapped files."""

import mmap
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from portexplain.limits import read_size_limit


class Quota:
    """A limit in bytes, from an environment variable in MB, that reservations draw on."""

    def __init__(self, variable: str, default_megabytes: int) -> None:
        self.variable, self._default_megabytes = variable, default_megabytes
        # Takes precedence over the variable. A worker process sets it to its part of the parent's.
        self.override_bytes: int | None = None
        self.reserved_bytes = 0
        # Reentrant, because garbage collection may release a reservation at any point.
        self._lock = threading.RLock()

    @property
    def limit_bytes(self) -> int:
        if self.override_bytes is not None:
            return self.override_bytes
        return read_size_limit(self.variable, self._default_megabytes)

    @property
    def available_bytes(self) -> int:
        return max(self.limit_bytes - self.reserved_bytes, 0)

    def adjust_reserved(self, byte_count: int) -> bool:
        """Reserve `byte_count` bytes, or release them if negative. Return whether they fit."""
        with self._lock:
            fits = byte_count <= 0 or byte_count <= self.available_bytes
            if fits:
                self.reserved_bytes += byte_count
            return fits


class Reservation:
    """Bytes of a quota, which return to it when this object is garbage collected."""

    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self.byte_count = 0

    def try_reserve(self, byte_count: int) -> bool:
        """Return whether `byte_count` more bytes were available, and so are now reserved."""
        fits = self._quota.adjust_reserved(byte_count)
        if fits:
            self.byte_count += byte_count
        return fits

    def __del__(self) -> None:
        self._quota.adjust_reserved(-self.byte_count)


MEMORY = Quota("PORTEXPLAIN_MEMORY_MB", 1_000)
SCRATCH = Quota("PORTEXPLAIN_SCRATCH_MB", 20_000)


# Files are deleted whole, so this is the granularity at which disk space is returned.
_SEGMENT_BYTES = 64 * 2**20
_ALIGNMENT_BYTES = 64
_MAX_FREE_DISK_FRACTION = 0.5
_MAX_RESIDENT_BYTES = 128 * 2**20

_SEGMENTS: weakref.WeakSet[Segment] = weakref.WeakSet()
_resident_bytes = 0


class Segment(mmap.mmap):
    """The mapping of one unnamed file, which exists for as long as any view of it.

    The mapping is writable only because numba compiles again for read-only arrays.
    """

    reservation: Reservation


class ScratchWriter:
    """Appends buffers to segments."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._segment: Segment | None = None
        self._offset = 0

    def __del__(self) -> None:
        self._close_segment()

    def write_buffer(self, buffer: memoryview) -> memoryview:
        """Return a mapped copy of the bytes in `buffer`. Raises OSError if there is no space."""
        size = buffer.nbytes
        if self._segment is None or self._offset + size > len(self._segment):
            self._open_segment(size)
        assert self._file is not None and self._segment is not None
        start = self._offset
        self._offset += size + -size % _ALIGNMENT_BYTES
        # On a full disk this raises OSError, where writing through the mapping would be SIGBUS.
        self._file.seek(start)
        if self._file.write(buffer) != size:
            raise OSError(f"{get_scratch_directory()} is full")
        return memoryview(self._segment)[start : start + size]

    def _open_segment(self, min_bytes: int) -> None:
        self._close_segment()
        directory, reservation = get_scratch_directory(), Reservation(SCRATCH)
        size = max(min_bytes, min(_SEGMENT_BYTES, SCRATCH.available_bytes // 4))
        usable_bytes = shutil.disk_usage(directory).free + SCRATCH.reserved_bytes
        if SCRATCH.reserved_bytes + size > _MAX_FREE_DISK_FRACTION * usable_bytes:
            raise OSError(f"it would take over half of the free space in {directory}")
        if not reservation.try_reserve(size):
            raise OSError(f"{SCRATCH.variable} is {SCRATCH.limit_bytes // 10**6:,}")
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._file.truncate(size)
        # By default each mapping would keep a file descriptor open.
        options = {"trackfd": False} if os.name == "posix" else {}
        segment = Segment(self._file.fileno(), size, **options)
        segment.reservation = reservation
        _SEGMENTS.add(segment)
        self._segment, self._offset = segment, 0

    def _close_segment(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = self._segment = None


def get_scratch_directory() -> str:
    # /tmp is often memory, and /var/tmp is not.
    prefers_var_tmp = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if prefers_var_tmp else tempfile.gettempdir()


def track_mapped_bytes(byte_count: int) -> None:
    """Count bytes about to be read from segments, and keep the resident set from growing by them.

    Released pages stay in the page cache, and a view that is still in use maps them again.
    """
    global _resident_bytes
    _resident_bytes += byte_count
    if _resident_bytes > _MAX_RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
        _resident_bytes = byte_count
        for segment in list(_SEGMENTS):
            segment.madvise(mmap.MADV_DONTNEED)


# A smaller array is part of the pickle, and is copied when that is loaded.
_MIN_BUFFER_BYTES = 16_384
# An estimate of the memory that Python objects take, per byte of their pickle.
_OBJECT_OVERHEAD = 2

# By id, the live arrays that some cache has stored: the mapped copy, or None if it is in memory.
_STORED_ARRAYS: dict[int, memoryview | None] = {}


@dataclass(frozen=True, slots=True)
class Entry[Item]:
    """A stored object: `item` itself, or else a mapped `payload` with out-of-band `buffers`."""

    item: Item | None
    payload: memoryview | None
    buffers: tuple[memoryview, ...]
    mapped_bytes: int

    def load(self) -> Item:
        """Return the object without copying its large arrays. Thread-safe."""
        if self.mapped_bytes:
            track_mapped_bytes(self.mapped_bytes)
        if self.item is not None:
            return self.item
        assert self.payload is not None
        return pickle.loads(self.payload, buffers=self.buffers)


class SpillCache:
    """An array that several objects share is stored once, even across caches.

    Attributes:
        requested_bytes: The size of all that `store` was given, whether or not it fitted.
        spilled_bytes: How much of that is on disk.
        failure: Why `store` last returned None.
    """

    def __init__(self) -> None:
        self._memory, self._writer = Reservation(MEMORY), ScratchWriter()
        self.requested_bytes = self.spilled_bytes = 0
        self.failure: str | None = None

    def store[Item](self, item: Item) -> Entry[Item] | None:
        """Return None if `item` fits in neither quota. The entry must not outlive the cache."""
        payload, buffers = serialize(item)
        owners = [_find_owner(buffer) for buffer in buffers]
        new = {
            id(owner): (owner, buffer)
            for owner, buffer in zip(owners, buffers, strict=True)
            if not (isinstance(owner, Segment) or id(owner) in _STORED_ARRAYS)
        }
        new_bytes = sum(buffer.nbytes for _, buffer in new.values())
        self.requested_bytes += new_bytes + len(payload)
        # In memory, `item` would keep alive the original of an array that was spilled.
        has_spilled_array = any(_STORED_ARRAYS.get(id(owner)) is not None for owner in owners)
        memory_bytes = new_bytes + _OBJECT_OVERHEAD * len(payload)
        if not has_spilled_array and self._memory.try_reserve(memory_bytes):
            for owner, _ in new.values():
                _register_array(owner, None)
            return Entry(item, None, (), _count_mapped_bytes(buffers))
        try:
            for owner, buffer in new.values():
                _register_array(owner, self._writer.write_buffer(buffer))
            mapped_payload = self._writer.write_buffer(memoryview(payload))
        except OSError as error:
            self.failure = error.strerror or str(error)
            return None
        self.spilled_bytes += new_bytes + len(payload)
        views = [_STORED_ARRAYS.get(id(o)) or b for o, b in zip(owners, buffers, strict=True)]
        return Entry(None, mapped_payload, tuple(views), _count_mapped_bytes(views) + len(payload))


def serialize(item: object) -> tuple[bytes, list[memoryview]]:
    """Return the pickle of `item`, and views of the large arrays that are left out of it."""
    buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= _MIN_BUFFER_BYTES:
            buffers.append(view)
        return view.nbytes < _MIN_BUFFER_BYTES

    return pickle.dumps(item, 5, buffer_callback=is_in_band), buffers


def _register_array(owner: Any, mapped_copy: memoryview | None) -> None:
    _STORED_ARRAYS[id(owner)] = mapped_copy
    weakref.finalize(owner, _STORED_ARRAYS.pop, id(owner)).atexit = False


def _count_mapped_bytes(buffers: list[memoryview]) -> int:
    return sum(each.nbytes for each in buffers if isinstance(_find_owner(each), Segment))


def _find_owner(buffer: memoryview) -> Any:
    """Return the Segment that `buffer` lies in, or the original array with exactly its bytes."""
    owner: Any = buffer
    whole = buffer.obj
    while (base := _get_base(owner)) is not None:
        owner = base
        if isinstance(owner, np.ndarray) and owner.nbytes == buffer.nbytes:
            whole = owner
    return owner if isinstance(owner, Segment) else whole


def _get_base(view: Any) -> Any:
    return view.obj if isinstance(view, memoryview) else getattr(view, "base", None)
