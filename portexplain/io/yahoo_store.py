"""The download store: one directory per ticker, and one file per requested date range."""

import calendar
import datetime
import os
import re
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

import platformdirs

from portexplain.config import Spec

# Before any price that Yahoo holds.
EARLIEST_DATE = datetime.date(1927, 1, 1)
FILE_NAME_PATTERN = re.compile(r"(\d+)_(\d{4}-\d\d-\d\d)_(\d{4}-\d\d-\d\d)\.parquet")


class DownloadRange(NamedTuple):
    """Both ends are included."""

    first: datetime.date
    last: datetime.date

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec.data.since or EARLIEST_DATE, min(spec.backtest.end, _get_yesterday()))

    @property
    def last_fetched(self) -> datetime.date:
        """Ten days past `last`, so that a holiday on that date is not mistaken for a delisting."""
        return min(self.last + datetime.timedelta(days=10), _get_yesterday())


class Download(NamedTuple):
    path: Path
    last_date: datetime.date

    def is_complete(self, date_range: DownloadRange) -> bool:
        """Whether it reaches the last weekday of the range. If not, it may be a truncated reply."""
        weekend_days = max(0, date_range.last.weekday() - calendar.FRIDAY)
        return self.last_date >= date_range.last - datetime.timedelta(days=weekend_days)


def _get_yesterday() -> datetime.date:
    """Return the last day on which every exchange has closed."""
    return datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days=1)


def list_tickers(spec: Spec) -> list[str]:
    universe = spec.data.universe
    return [each for each in spec.data.yahoo or () if universe is None or each in universe]


def get_store_directory() -> Path:
    cache = os.environ.get("PORTEXPLAIN_CACHE_DIR") or platformdirs.user_cache_path("portexplain")
    return Path(cache) / "yahoo"


def find_download(ticker: str, date_range: DownloadRange) -> Download | None:
    """Return the oldest complete download, so that later ones never change a result.

    If every download that was requested for the range ends early, return the longest.
    """
    covering = [
        (int(match[1]), path)
        for path in _get_ticker_directory(ticker).glob("*.parquet")
        if (match := FILE_NAME_PATTERN.fullmatch(path.name))
        and match[2] <= date_range.first.isoformat()
        and match[3] >= date_range.last.isoformat()
    ]
    downloads = []
    for _, path in sorted(covering):
        downloads.append(Download(path, _read_last_date(path)))
        if downloads[-1].is_complete(date_range):
            break
    return max(downloads, key=lambda download: download.last_date, default=None)


def _read_last_date(path: Path) -> datetime.date:
    """Return the date of the last bar, or the minimum date if the file is damaged."""
    import pyarrow as pa
    import pyarrow.parquet as pq  # not pandas, which would delay a cached result

    try:
        with pq.ParquetFile(path) as file:
            index = [field.name for field in file.schema_arrow if pa.types.is_timestamp(field.type)]
            last_date: datetime.date = file.read(index)[0][-1].cast(pa.date32()).as_py()
    except OSError, IndexError, pa.ArrowException:
        return datetime.date.min
    return last_date


def make_download_path(ticker: str, date_range: DownloadRange) -> Path:
    now = datetime.datetime.now(datetime.UTC)
    return (
        _get_ticker_directory(ticker)
        / f"{now:%Y%m%d%H%M%S%f}_{date_range.first}_{date_range.last}.parquet"
    )


def _get_ticker_directory(ticker: str) -> Path:
    # The prefix keeps `..` and Windows' reserved names, such as PRN, from being special.
    return get_store_directory() / f"_{quote(ticker.upper(), safe='')}"
