"""How backtests are run, and where their progress is reported. Neither affects a result."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from portexplain.cache.store import BlobStore
from portexplain.errors import InputError
from portexplain.progress import SamplingProgress

ENGINES = ("auto", "cvxportfolio")


@dataclass(frozen=True)
class Execution:
    """The engine, its parallelism and the disk cache. The fields are the commands' options."""

    engine: str = "auto"
    jobs: int | None = None
    scheduler: str | None = None
    cache: bool = True
    cache_dir: Path | str | None = None

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(f"Unknown engine {self.engine!r}. Choose {' or '.join(ENGINES)}.")
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"jobs must be at least 1, not {self.jobs}.")

    @property
    def cache_directory(self) -> Path:
        directory = self.cache_dir or os.environ.get("PORTEXPLAIN_CACHE_DIR")
        return Path(directory) if directory else platformdirs.user_cache_path("portexplain")

    @cached_property
    def store(self) -> BlobStore | None:
        return BlobStore(self.cache_directory) if self.cache else None


class ProgressReporter:
    """Ignores all progress. A subclass shows it as a bar."""

    def start_stage(self, description: str, total: float | None = None) -> None:
        """Start a new stage of `total` backtests, if that is known."""

    def advance(self, backtests: float) -> None:
        """Count finished backtests, fractions included."""

    def advance_cached(self, backtests: float) -> None:
        """Count backtests that were read from the cache."""
        self.advance(backtests)

    def run_native[T](self, task: Callable[[], T]) -> T:
        """Run a task that may stay in compiled code, where Python cannot handle signals."""
        return task()

    def set_counts(self, done: float, total: float | None) -> None:
        """Correct the count and the expected total of the current stage."""

    def report_sampling(self, progress: SamplingProgress) -> None:
        """Receive an estimator's counts, work and precision, before and after each batch."""
        self.set_counts(progress.evaluations, progress.expected_evaluations)

    def __call__(self, done: int, total: int) -> None:
        """Serve as an estimator's `on_progress`."""
        self.set_counts(done, total)
