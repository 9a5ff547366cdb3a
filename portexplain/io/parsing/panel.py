"""Panel data by date, label and field. Cells stay text until they are requested."""

import datetime
import difflib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from portexplain.arrays import IntArray
from portexplain.data.labels import match_labels
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.blocks import Block
from portexplain.io.parsing.dates import DateColumn
from portexplain.io.parsing.identifiers import has_repeated_dates
from portexplain.io.parsing.numbers import (
    is_text_column,
    nullify_matches,
    parse_numbers,
    replace_booleans,
)
from portexplain.io.parsing.sheet import concatenate_cells, format_option
from portexplain.io.parsing.units import PERCENT, HeadingUnit, find_unit

UNNAMED = ""  # the field of a wide table, or the label of a long table's columns


def _may_be_ticker(heading: str) -> bool:
    return heading == heading.upper() and headers.normalize_heading(heading) not in headers.FIELDS


@dataclass(frozen=True, eq=False)
class Panel:
    """Labels are tickers or factors; fields are Close, Volume and so on."""

    block: Block
    dates: DateColumn
    labels: list[str]
    columns: dict[str, dict[str, int]]  # field -> label -> column of the sheet
    label_indices: IntArray | None = None  # in a long table, each row's index into `labels`
    is_ticker_file: bool = False  # whether the one label is the name of a directory's file

    def find_field(self, preferred: Sequence[str]) -> str | None:
        """Return the first of `preferred` that every label has."""
        label_count = max(map(len, self.columns.values()))
        complete = [name for name, columns in self.columns.items() if len(columns) == label_count]
        return headers.find_preferred_name(complete, preferred)

    def list_numeric_fields(self, among: Sequence[str] | None = None) -> list[str]:
        sheet, rows = self.block.sheet, self.block.rows
        return [
            name
            for name, columns in self.columns.items()
            if among is None or name in among
            if name == UNNAMED or not is_text_column(sheet, next(iter(columns.values())), rows)
        ]

    def match_field(self, name: str) -> str | None:
        """Return the field that a user's `name` denotes, in any letter case."""
        return match_labels([name], self.columns).get(name) or match_labels(
            [expanded := headers.ABBREVIATIONS.get(name, name)], self.columns
        ).get(expanded)

    def list_value_fields(self) -> list[str]:
        """Return the numeric fields that are not identifiers or classifications."""
        excluded = headers.PERMANENT_ID + headers.SECONDARY_ID + headers.CLASSIFICATION
        fields = self.list_numeric_fields()
        return [name for name in fields if headers.normalize_name(name) not in excluded] or fields

    def choose_field(self, preferred: Sequence[str]) -> str:
        """Return the field that the `column` option names, else a preferred or the only one."""
        requested = self.block.sheet.ref.column
        if UNNAMED in self.columns:
            return UNNAMED
        field = self.find_field(preferred) if requested is None else self.match_field(requested)
        if field is not None:
            return field
        candidates = self.list_value_fields() or list(self.columns)
        if not candidates:
            raise self.block.sheet.make_error("it has dates and tickers, but no column of values.")
        if requested is None and len(candidates) == 1:
            return candidates[0]
        if requested is None and self.is_ticker_file and all(map(_may_be_ticker, candidates)):
            raise self._make_wide_file_error(candidates)
        similar = difflib.get_close_matches(requested or "", candidates, 1)
        unrecognized = (
            name for name in candidates if headers.normalize_heading(name) not in headers.FIELDS
        )
        suggestion = (
            next(iter(similar), None)
            or self.find_field(preferred)
            or next(unrecognized, candidates[0])
        )
        raise self.make_column_error(list(self.columns), suggestion)

    def _make_wide_file_error(self, columns: Sequence[str]) -> InputError:
        sheet = self.block.sheet
        if sheet.ref.path.is_file():
            path = Path(sheet.ref.given_name, sheet.ref.path.name)
            remedy = f"name this table alone: {{file: {json.dumps(path.as_posix())}}}"
        else:
            remedy = "extract this table, and name it in `file`"
        return sheet.make_error(
            f"each file here is read as one stock, but its columns are {format_list(columns)}. "
            f"If they are stocks, {remedy}. If they are fields, name the one to read: "
            f"{format_option(sheet.ref, 'column', columns[0])}."
        )

    def make_column_error(
        self, columns: Sequence[str], suggestion: str | None = None
    ) -> InputError:
        sheet = self.block.sheet
        example = format_option(sheet.ref, "column", suggestion or columns[0])
        cause = f"it has no column {sheet.ref.column}; " if sheet.ref.column else ""
        return sheet.make_error(
            f"{cause}its columns are {format_list(columns)}. Name the one to read: {example}."
        )

    def find_heading_unit(self, field: str, column: int) -> HeadingUnit | None:
        """Return the unit that the heading of `column` states, or that its vendor documents."""
        if field == UNNAMED:
            heading = self.block.preamble[-1][column]
            return find_unit(heading, allow_suffix=len(self.labels) == 1)
        is_percent = headers.normalize_heading(field) in headers.PERCENT_RETURN
        return PERCENT if is_percent else find_unit(field)

    def _describe_conflict_remedy(self) -> str:
        if self.label_indices is not None or not has_repeated_dates(self.dates):
            return "Keep one row a date"
        if self.block.sheet.origins is not None and UNNAMED in self.columns:
            return "Keep one row a date or, if the files hold different quantities, name one file"
        candidates = (
            name
            for column, name in enumerate(self.block.preamble[-1])
            if name and column != self.block.date_column
            if headers.normalize_heading(name) not in headers.FIELDS
        )
        if (name := next(candidates, None)) is None:
            return "Keep one row a date, or add a column of tickers"
        example = format_option(self.block.sheet.ref, "ticker_column", name)
        return f"Keep one row a date or, if a column holds tickers, name it, as in {example}"

    def read_field(
        self,
        field: str,
        labels: Sequence[str],
        since: datetime.date | None = None,
        unit: str | None = None,
        allow_booleans: bool = False,
        missing_pattern: str | None = None,
    ) -> pd.DataFrame:
        """Parse one field into shape (dates, labels), sorted by date.

        Cells of other labels or from before `since` are not parsed, so faults in them are
        ignored. A date and label may repeat if the values agree. A unit in the heading is applied.
        Cells that match the regular expression `missing_pattern` are missing values.
        """
        sheet, rows, column_by_label = self.block.sheet, self.block.rows, self.columns[field]
        dates, date_indices = self.dates.unique, self.dates.indices
        selected = date_indices >= (dates.searchsorted(np.datetime64(since)) if since else 0)
        # `label_indices` broadcasts to the shape of the cells, (columns, selected rows).
        if self.label_indices is None:
            labels = [label for label in labels if label in column_by_label]
            columns, context = [column_by_label[label] for label in labels], None
            label_indices = np.arange(len(labels))[:, None]
        else:
            columns = [column_by_label[UNNAMED]]
            context = None if sheet.decimal else sheet.get_cells(columns[0], rows)
            label_indices = pd.Index(labels).get_indexer(self.labels)[self.label_indices]
            selected &= label_indices >= 0
            label_indices = label_indices[selected][None]
        if not selected.all():
            rows, date_indices = rows[selected], date_indices[selected]
            is_used = np.bincount(date_indices, minlength=len(dates)) > 0
            dates, date_indices = dates[is_used], (is_used.cumsum() - 1)[date_indices]
        floats = sheet.get_floats(columns, rows) if missing_pattern is None else None
        cells = floats or concatenate_cells(sheet.get_cells(column, rows) for column in columns)
        targets = (label_indices * len(dates) + date_indices).ravel()

        def make_error(cell: int, problem: str) -> InputError:
            label, date = divmod(targets[cell], len(dates))
            message = f"{labels[label]} on {dates[date]}{problem}."
            return sheet.make_error(message, rows[cell % len(rows)])

        def make_parse_error(cell: int, problem: str) -> InputError:
            return make_error(cell, f": '{cells[cell].as_py().strip()[:40]}' {problem}")

        numbers = replace_booleans(cells) if allow_booleans and not floats else cells
        if missing_pattern is not None:
            numbers = nullify_matches(numbers, missing_pattern)
        units = [self.find_heading_unit(field, column) for column in columns]
        values = parse_numbers(numbers, sheet, make_parse_error, unit, context, units)

        # A pivot on integer codes. `DataFrame.pivot` would reject repeated rows that agree.
        table = np.full(len(labels) * len(dates), np.nan)
        is_given = ~np.isnan(values)
        table[targets[is_given]] = values[is_given]
        for cell in np.flatnonzero(is_given & (table[targets] != values))[:1].tolist():
            other = np.flatnonzero(is_given & (targets == targets[cell]) & (values != values[cell]))
            raise make_error(
                cell,
                f" is {values[cell]:.10g} here and {values[other[-1]]:.10g} on "
                f"{sheet.format_line(rows[other[-1] % len(rows)])}. "
                f"{self._describe_conflict_remedy()}",
            )
        index = pd.DatetimeIndex(dates.astype("datetime64[ns]"))
        return pd.DataFrame(table.reshape(len(labels), len(dates)).T, index, labels, copy=False)
