"""An engine behind the disk cache. It is opened only when a backtest is missing."""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from portexplain.arrays import BoolArray, IntArray
from portexplain.cache.backtests import BacktestCache, encode_coalition_keys
from portexplain.cache.file_dependencies import FileDependencies
from portexplain.cache.keys import compute_cache_key
from portexplain.engine.interface import (
    Backtests,
    Coalitions,
    Engine,
    OutputFlags,
    Progress,
    SolverFailure,
)
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.repeatability import validate_repeatability
from portexplain.problem import BacktestProblem

MAX_CHUNK_BYTES = 32 * 2**20
# Bounds the work that a killed run loses.
SAVE_INTERVAL_SECONDS = 2.0
# Its multiples modulo 1 are a low-discrepancy sequence.
GOLDEN_RATIO = (1 + 5**0.5) / 2


class CachedEngine:
    """An `Engine` that reads and writes the disk cache, if the problem has a cache key.

    Attributes:
        computed: The number of backtests run.
        reused: The number of distinct backtests that an earlier run left in the cache.
    """

    def __init__(
        self,
        problem: BacktestProblem,
        execution: Execution,
        reporter: ProgressReporter | None = None,
    ) -> None:
        self.problem, self.market, self.execution = problem, problem.market, execution
        self.reporter = reporter or ProgressReporter()
        self.computed = self.reused = 0
        self._store = None if problem.cache_key is None else execution.store
        self._caches: dict[str, BacktestCache] = {}
        self._rows_between_saves = 1
        self._outputs_digest: str | None = None
        self._seen_keys: set[bytes] = set()
        self._policy_backtest: Backtests | None = None

    @cached_property
    def engine(self) -> Engine:
        from portexplain.engine.selection import open_engine

        execution = self.execution
        settings = execution.engine, execution.jobs, execution.scheduler
        self._validate_user_code()
        validate_repeatability(self.problem, execution.engine)
        with self.problem.run_user_code():
            return open_engine(self.problem, *settings, check_cache=self._run_cached_check)

    def _run_cached_check(self, check: Callable[[], list[int]]) -> list[int]:
        """A `CheckCache`, under the key of the backtests."""
        return list(json.loads(self.read_or_compute("check", lambda: json.dumps(check()).encode())))

    def read_or_compute(self, key: str, compute: Callable[[], bytes]) -> bytes:
        """Return a cached value that depends only on `key` and on the backtests' inputs."""
        if self._store is None:
            return compute()
        namespace = self._get_namespace(key)
        if (saved := self._store.read_latest(namespace)) is not None:
            return saved
        result = compute()
        if self._try_save_dependencies():
            self._store.add_entry(namespace, result)
        return result

    @property
    def name(self) -> str:
        return self._engine_properties[0]

    @property
    def batch_size(self) -> int:
        return self._engine_properties[1]

    def iter_chunks(
        self, coalitions: Coalitions, output_flags: OutputFlags = OutputFlags.NONE
    ) -> Iterator[tuple[Coalitions, Backtests]]:
        """Yield consecutive parts of a batch of any size, each small enough to hold in memory."""
        floats_per_backtest = (
            len(self.market.dates) + len(self.market.row_dates) + len(self.market.stocks)
        )
        size = max(self.batch_size, MAX_CHUNK_BYTES // (8 * floats_per_backtest))
        for start in range(0, len(coalitions), size):
            chunk = coalitions.take(slice(start, start + size))
            yield chunk, self.run(chunk, output_flags)

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        backtests = self._find_or_compute(coalitions, output_flags, progress)
        if self._policy_backtest is None and coalitions.value_multiples is None:
            is_whole = coalitions.stocks.all(axis=1) & coalitions.terms.all(axis=1)
            for row in np.flatnonzero(is_whole)[:1].tolist():
                self._policy_backtest = backtests.take([row])
        return backtests

    def get_policy_backtest(self) -> Backtests:
        """Return the backtest with every stock and term, which runs only if no batch held it."""
        return self._policy_backtest or self.run(
            Coalitions.make_grand_coalition(self.problem), progress=lambda _: None
        )

    def _find_or_compute(
        self, coalitions: Coalitions, output_flags: OutputFlags, progress: Progress | None
    ) -> Backtests:
        count_cached = progress or self.reporter.advance_cached
        progress = progress or self.reporter.advance
        cache = self._get_cache(output_flags, coalitions.value_multiples is not None)
        if cache is None:
            return self._compute_backtests(coalitions, output_flags, progress)
        parts = cache.find_backtests(coalitions)
        missing = np.ones(len(coalitions), dtype=bool)
        for rows, _ in parts:
            missing[rows] = False
            count_cached(len(rows))
        self._count_reuse(coalitions, ~missing)
        for rows in self._iter_timed_parts(np.flatnonzero(missing)):
            backtests = self._compute_backtests(coalitions.take(rows), output_flags, progress)
            if self._try_save_dependencies():
                cache.add_backtests(coalitions.take(rows), backtests)
            parts.append((rows, backtests))
        return Backtests.concatenate_in_order(parts)

    def _count_reuse(self, coalitions: Coalitions, found: BoolArray) -> None:
        """Only what another run left in the cache counts, and only once."""
        keys = encode_coalition_keys(coalitions)
        self.reused += len(set(keys[found].tolist()) - self._seen_keys)
        self._seen_keys.update(keys.tolist())

    def _compute_backtests(
        self, coalitions: Coalitions, output_flags: OutputFlags, progress: Progress
    ) -> Backtests:
        task = partial(self.engine.run, coalitions, output_flags, progress)
        # Worker processes and clusters must see the KeyboardInterrupt themselves, to shut down.
        is_native = self.engine.name == "kernel" and not self.execution.scheduler
        with self.problem.run_user_code():
            backtests = self.reporter.run_native(task) if is_native else task()
        if not np.isfinite(backtests.returns).all():
            row, period = np.argwhere(~np.isfinite(backtests.returns))[0].tolist()
            date = f"{self.market.dates[period]:%Y-%m-%d}"
            raise SolverFailure("the return is not a number", coalitions.take([row]), date)
        if self._store and not self.computed and self._saved_properties is None:
            self._store.add_entry(
                self._get_namespace("engine"), json.dumps(self._engine_properties).encode()
            )
        self.computed += len(coalitions)
        return backtests

    def _iter_timed_parts(self, rows: IntArray) -> Iterator[IntArray]:
        """Yield parts that each sample all of `rows`, so that early ones predict the rate."""
        rows = rows[np.argsort(np.arange(len(rows)) * GOLDEN_RATIO % 1)]
        while len(rows):
            size = max(self.engine.batch_size, self._rows_between_saves)
            start_time = time.perf_counter()
            yield np.sort(rows[:size])
            rate = len(rows[:size]) / (time.perf_counter() - start_time)
            self._rows_between_saves = int(rate * SAVE_INTERVAL_SECONDS)
            rows = rows[size:]

    def _get_cache(self, output_flags: OutputFlags, has_multiples: bool) -> BacktestCache | None:
        """The keys of one namespace have one width, which `value_multiples` increases."""
        part = f"{output_flags.value}{':multiples' if has_multiples else ''}"
        if self._store and part not in self._caches:
            self._caches[part] = BacktestCache(self._store, self._get_namespace(part))
        return self._caches.get(part)

    def _get_namespace(self, part: object) -> str:
        generation = f":{self._dependencies.generation}" if self._dependencies else ""
        return f"{self._key}{generation}:{part}"

    @cached_property
    def _key(self) -> str:
        data = self.market.fingerprint, self.market.stocks
        # The user's code may build its paths from these directories.
        directories = [
            (os.getcwd(), log.normalize_path(log.directory)) for log in self.problem.access_logs
        ]
        user_code = self._validate_user_code(), directories
        return compute_cache_key(self.problem.cache_key, data, self.execution.engine, user_code)

    @cached_property
    def _dependencies(self) -> FileDependencies | None:
        if not (self._store and self.problem.access_logs):
            return None
        return FileDependencies(self._store, f"{self._key}:files", self.problem.access_logs)

    def _try_save_dependencies(self) -> bool:
        """Return whether what has been computed so far may be cached."""
        return self._dependencies is None or self._dependencies.try_save()

    def _validate_user_code(self) -> str | None:
        """Return the digest of its outputs, or raise InputError if it is non-deterministic."""
        if self._outputs_digest is None and self.problem.runs_user_code:
            from portexplain.problem.user_outputs import validate_determinism

            self._outputs_digest = validate_determinism(self.problem)
        return self._outputs_digest

    @cached_property
    def _engine_properties(self) -> tuple[str, int]:
        return self._saved_properties or (self.engine.name, int(self.engine.batch_size))

    @cached_property
    def _saved_properties(self) -> tuple[str, int] | None:
        saved = self._store.read_latest(self._get_namespace("engine")) if self._store else None
        return None if saved is None else tuple(json.loads(saved))
