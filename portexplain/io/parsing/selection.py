"""The requested stocks of a file, a directory or a zip archive.

Consecutive per-ticker files with the same header are concatenated into one long table, so that they
decide each other's date order and decimal mark.
"""

import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, groupby
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from portexplain import limits
from portexplain.config.data_models import FileRef
from portexplain.data.labels import match_labels
from portexplain.data.raw import SourcedFrame
from portexplain.data.validation import format_date_range
from portexplain.errors import InputError
from portexplain.formatting import format_list, format_suggestion
from portexplain.io.parsing.blocks import MAX_TITLE_ROWS
from portexplain.io.parsing.date_columns import find_date_column
from portexplain.io.parsing.dates import parse_date_candidates
from portexplain.io.parsing.file_collections import Collection, open_collection
from portexplain.io.parsing.formats import read_sheet
from portexplain.io.parsing.layouts import build_panel, detect_panel
from portexplain.io.parsing.panel import UNNAMED, Panel
from portexplain.io.parsing.partitions import group_by_ticker, read_partitions
from portexplain.io.parsing.sheet import Sheet, concatenate_cells, make_data_source, make_file_error

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Bounds the text that is in memory at once.
MAX_FILES_PER_BATCH = 128


class TickerFile(NamedTuple):
    ticker: str
    sheet: Sheet
    header_row_count: int
    layout_key: object  # equal for files that can be concatenated


@dataclass(frozen=True, eq=False)
class StockSelection:
    """The requested stocks of one panel."""

    panel: Panel
    stock_by_label: dict[str, str]  # from the file's spelling of a ticker to the policy's
    since: datetime.date | None
    files: Sequence[TickerFile] = ()  # if the panel is a concatenation

    @property
    def has_earlier_rows(self) -> bool:
        return self.since is not None and self.panel.dates.unique[0].item() < self.since

    def read_field(
        self,
        field: str,
        unit: str | None = None,
        allow_booleans: bool = False,
        missing_pattern: str | None = None,
    ) -> pd.DataFrame:
        """Return shape (dates, stocks); see `Panel.read_field`."""
        labels = list(self.stock_by_label)
        try:
            frame = self.panel.read_field(
                field, labels, self.since, unit, allow_booleans, missing_pattern
            )
        except InputError:
            if not self.files:
                raise
            # The files may format numbers differently. If not, this names the file and its line.
            selections = _select_separately(self.files, self.stock_by_label, self.since)
            return join_frames(
                [
                    each.read_field(field, unit, allow_booleans, missing_pattern)
                    for each in selections
                ]
            )
        frame.columns = [self.stock_by_label[label] for label in frame.columns]
        return frame


def select_stocks(
    ref: FileRef,
    stocks: Sequence[str] | None = None,
    since: datetime.date | None = None,
    require_all: bool = True,
    extra_labels: Sequence[str] = (),
) -> Iterator[StockSelection]:
    """Yield one selection for a file, or one for each group of files in a directory.

    Args:
        stocks: The tickers to read; None for all.
        since: Earlier rows are ignored.
        require_all: If False, it is enough that one of `stocks` is present.
        extra_labels: Also read if a single file has them.
    """
    collection = open_collection(ref)
    names_by_ticker = collection and group_by_ticker(collection, stocks)
    if collection and names_by_ticker:
        stock_by_label = _match_stocks(ref, list(names_by_ticker), stocks, require_all)
        selected_names = {label: names_by_ticker[label] for label in stock_by_label}
        for files in _group_by_layout(collection, selected_names):
            if panel := _build_concatenated_panel(files):
                selected = {label: stock_by_label[label] for label in panel.labels}
                yield StockSelection(panel, selected, since, files)
            else:
                yield from _select_separately(files, stock_by_label, since)
        return
    panel = detect_panel(read_partitions(collection) if collection else read_sheet(ref))
    labels = panel.labels
    if ref.column is not None and UNNAMED in panel.columns:
        labels = list(match_labels([ref.column], labels).values())
        if not labels:
            raise panel.make_column_error(panel.labels)
    extras = {label: label for label in extra_labels if label in labels}
    yield StockSelection(panel, _match_stocks(ref, labels, stocks, require_all) | extras, since)


def read_selections(
    ref: FileRef,
    title: str,
    selections: Iterator[StockSelection],
    read_values: Callable[[StockSelection], tuple[pd.DataFrame, str]],
) -> SourcedFrame:
    """Join the selections into one frame, with a note that starts with `title`.

    `read_values` returns the values of one selection and the name of the field that it used.
    """
    frames, fields, block_notes = zip(
        *((*read_values(each), each.panel.block.notes) for each in selections), strict=True
    )
    pa.default_memory_pool().release_unused()  # Arrow's allocator would retain the text's memory
    frame = join_frames(frames)
    if not len(frame):
        raise make_file_error(ref, "it has no rows on or after `data.since`.")
    field_names = " or ".join(dict.fromkeys(filter(None, fields)))
    column = f", column {field_names}" if field_names else ""
    note = f"{title}: {ref.path.name}{column}, {format_date_range(frame)}."
    return SourcedFrame(frame, make_data_source(ref), [note, *block_notes[0]])


def join_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Outer-join frames on their dates, into one column-major array."""
    if len(frames) == 1:
        return frames[0]
    dates = pd.DatetimeIndex(np.unique(np.concatenate([frame.index for frame in frames])))
    values = np.concatenate([frame.reindex(dates).to_numpy(dtype=float).T for frame in frames])
    labels = [label for frame in frames for label in frame]
    return pd.DataFrame(np.asfortranarray(values.T), dates, labels, copy=False)


def _match_stocks(
    ref: FileRef, labels: list[str], stocks: Sequence[str] | None, require_all: bool
) -> dict[str, str]:
    requested = labels if stocks is None else stocks
    remedy = "Choose some with `data.universe`."
    limits.validate_count(limits.MAX_STOCKS, len(requested), f"stocks in {ref.path}", remedy)
    for label in filter(CONTROL_CHARACTER.search, requested):
        raise make_file_error(ref, f"the ticker {label!r} holds a line break or control character.")
    matches = match_labels(requested, labels)
    missing = [stock for stock in requested if stock not in matches]
    if missing and (require_all or not matches):
        hint = format_suggestion(missing[0], labels) or f" It has {format_list(labels)}."
        raise make_file_error(ref, f"there is no stock called {format_list(missing)}.{hint}")
    return {label: stock for stock, label in matches.items()}


def _group_by_layout(
    collection: Collection, names_by_ticker: dict[str, list[PurePath]]
) -> Iterator[list[TickerFile]]:
    for batch in batched(names_by_ticker.items(), MAX_FILES_PER_BATCH, strict=False):
        files = [
            _detect_file_layout(ticker, read_partitions(collection, names))
            for ticker, names in batch
        ]
        yield from (list(group) for _, group in groupby(files, lambda file: file.layout_key))


def _detect_file_layout(ticker: str, sheet: Sheet) -> TickerFile:
    header: list[list[str]] = []
    for row in map(sheet.get_row, range(min(sheet.row_count, MAX_TITLE_ROWS))):
        if dates := [*filter(None, map(parse_date_candidates, row))]:
            # Which part of 21-03-17 is the year must be inferred from each file's own dates.
            has_ambiguous_year = any(date["ymd"] not in (None, date["dmy"]) for date in dates)
            if sheet.ragged_widths or has_ambiguous_year:
                break
            layout_key = header, len(row), sheet.separator, sheet.decimal
            return TickerFile(ticker, sheet, len(header), layout_key)
        is_ticker_row = row[0] == "Ticker" and len(set(row[1:])) == 1  # as yfinance writes
        header.append(row[:1] if is_ticker_row else row)
    return TickerFile(ticker, sheet, 0, layout_key=ticker)


def _build_concatenated_panel(files: list[TickerFile]) -> Panel | None:
    """Return None unless there are several files, and every row under their headers is dated."""
    first, skipped = files[0], files[0].header_row_count
    date_column = find_date_column(first.sheet) if len(files) > 1 else None
    if date_column is None:
        return None
    columns = [
        concatenate_cells([cells, *(file.sheet.columns[column][skipped:] for file in files[1:])])
        for column, cells in enumerate(first.sheet.columns)
    ]
    try:
        panel = build_panel(
            replace(first.sheet, columns=columns, origins=None), date_column, first.ticker
        )
    except InputError:  # Reading the files separately locates the fault.
        return None
    row_counts = [file.sheet.row_count - skipped for file in files]
    if (panel.block.rows[0], len(panel.block.rows)) != (skipped, sum(row_counts)):
        return None
    return replace(
        panel,
        labels=[file.ticker for file in files],
        columns={field: {UNNAMED: each[first.ticker]} for field, each in panel.columns.items()},
        label_indices=np.repeat(np.arange(len(files)), row_counts),
    )


def _select_separately(
    files: Sequence[TickerFile], stock_by_label: dict[str, str], since: datetime.date | None
) -> Iterator[StockSelection]:
    for ticker, sheet, _, _ in files:
        yield StockSelection(detect_panel(sheet, ticker), {ticker: stock_by_label[ticker]}, since)
