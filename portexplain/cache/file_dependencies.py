"""Ties cached backtests to the files that the user's code read while they were computed.

Any backtest may open another file, so the files cannot be part of a key. Instead, backtests are
stored under a random generation, whose manifest grows with them. A run reuses a generation only
if every file in its manifest is unchanged.
"""

import json
import logging
import uuid
from collections import defaultdict
from collections.abc import Sequence

from portexplain.cache.store import BlobStore
from portexplain.tracing.access_log import Access, AccessLog, AccessRecords

_LOG = logging.getLogger(__name__)

# An index into the logs, and an access in that log.
type Dependency = tuple[int, Access]


class FileDependencies:
    """The manifest of the generation that matches the files now, or else of a new one.

    Attributes:
        generation: The part of the backtests' namespace that stands for the files.
    """

    def __init__(self, store: BlobStore, namespace: str, logs: Sequence[AccessLog]) -> None:
        self._store, self._namespace, self._logs = store, namespace, logs
        self._saved: set[Dependency] | None = None
        self._has_logged_untraceable = False
        self.generation = self._load_current_generation() or uuid.uuid4().hex

    def try_save(self) -> bool:
        """Store the accesses so far. Return whether backtests computed so far may be stored."""
        if untraceable := [each for log in self._logs for each in log.records.untraceable]:
            if not self._has_logged_untraceable:
                message = "Backtests are not cached: your Python uses %s, whose reads are untraced."
                _LOG.info(message, min(untraceable))
                self._has_logged_untraceable = True
            return False
        dependencies = {
            (index, access)
            for index, log in enumerate(self._logs)
            for access in list(log.records.accesses)
        }
        if dependencies != self._saved:
            value, key = json.dumps(sorted(dependencies)).encode(), self.generation.encode()
            last_id = max(
                (each for each, _ in self._store.list_entries(self._namespace)), default=0
            )
            self._store.add_entry(self._namespace, value, key)
            if key not in dict(self._store.list_entries(self._namespace, last_id)).values():
                return False
            self._saved = dependencies
        return True

    def _load_current_generation(self) -> str | None:
        """Add the manifest to the logs, since a run from the cache depends on those files too."""
        entry_ids = defaultdict(list)
        for entry_id, key in reversed(self._store.list_entries(self._namespace)):
            entry_ids[key].append(entry_id)
        for key, ids in entry_ids.items():
            manifest = self._read_manifest(key, ids)
            if manifest is not None and all(
                self._logs[index].compute_state(access.path, access.is_listing) == access.state
                for index, access in manifest
            ):
                for index, access in manifest:
                    self._logs[index].merge_records(AccessRecords({access: set()}))
                self._saved = manifest
                return key.decode()
        return None

    def _read_manifest(self, key: bytes, entry_ids: list[int]) -> set[Dependency] | None:
        """Return the union of the entries, or None if one of them is corrupt or evicted."""
        manifest: set[Dependency] = set()
        for entry_id in entry_ids:
            if (value := self._store.read_value(self._namespace, entry_id, key)) is None:
                return None
            manifest.update((index, Access(*access)) for index, access in json.loads(value))
        return manifest
