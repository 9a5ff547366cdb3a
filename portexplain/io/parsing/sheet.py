"""A file of any format as a grid of text cells, and errors that name its lines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from portexplain import flags
from portexplain.arrays import FloatArray, IntArray
from portexplain.config.data_models import FileRef
from portexplain.config.memory_table import MemoryTable
from portexplain.data.validation import DataSource
from portexplain.errors import InputError

# 64-bit offsets, because one column of a long table can exceed 2 GiB.
TEXT = pa.large_string()
MAX_SAMPLE_SIZE = 5000


class RowOrigins(NamedTuple):
    """Row r of a stacked sheet is row `rows[r]` of the file `refs[ref_indices[r]]`."""

    refs: Sequence[FileRef]
    ref_indices: IntArray
    rows: IntArray


class FloatColumn:
    """Behaves as the text of `header` and then `values`, which it formats only on demand."""

    def __init__(self, header: Sequence[str], values: FloatArray) -> None:
        self.header, self.values = [cell or None for cell in header], values

    def __len__(self) -> int:
        return len(self.header) + len(self.values)

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            if key < len(self.header):
                return pa.scalar(self.header[key], TEXT)
            return self[key : key + 1][0]
        start, stop, _ = key.indices(len(self))
        values = self.values[max(start - len(self.header), 0) : max(stop - len(self.header), 0)]
        body = pa.array(values, from_pandas=True).cast(TEXT)
        return pa.chunked_array([pa.array(self.header[start:stop], TEXT), body])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cells, name)

    @cached_property
    def _cells(self) -> pa.ChunkedArray:
        return self[:]


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns of text, in which an empty cell is null. Row r is line r + 1 of the file.

    Methods that take `rows` expect increasing indices.
    """

    ref: FileRef
    columns: list[pa.ChunkedArray]
    width: int | None = None  # the most common cell count on the lines of a text file
    ragged_widths: Mapping[int, int] = field(default_factory=dict)  # the other counts, by row
    decimal: str | None = None  # the decimal mark, if the format or the user determines it
    separator: str = ""
    notes: tuple[str, ...] = ()  # what was read or ignored
    origins: RowOrigins | None = None

    @property
    def row_count(self) -> int:
        return len(self.columns[0])

    def get_row(self, row: int) -> list[str]:
        return _strip_cells(column[row].as_py() for column in self.columns)

    def get_head(self, column: int, row_count: int) -> list[str]:
        return _strip_cells(self.columns[column][:row_count].to_pylist())

    def get_cells(self, column: int, rows: IntArray) -> pa.ChunkedArray:
        if not len(rows):
            return self.columns[column][:0]
        cells = self.columns[column][int(rows[0]) : int(rows[-1]) + 1]
        return cells if len(cells) == len(rows) else cells.take(rows - rows[0])

    def get_floats(self, columns: Sequence[int], rows: IntArray) -> pa.ChunkedArray | None:
        """Return the cells of `columns` in turn, or None unless all are stored as floats."""
        arrays = []
        for column in map(self.columns.__getitem__, columns):
            if not (
                isinstance(column, FloatColumn) and len(rows) and rows[0] >= len(column.header)
            ):
                return None
            arrays.append(column.values[rows - len(column.header)])
        return pa.chunked_array(arrays, pa.float64())

    def factorize_column(self, column: int, rows: IntArray) -> tuple[list[str], IntArray]:
        """Return the distinct stripped texts in order of appearance, and each row's index."""
        encoded = self.get_cells(column, rows).fill_null("").dictionary_encode().combine_chunks()
        stripped = pc.utf8_trim_whitespace(encoded.dictionary).dictionary_encode()
        indices = stripped.indices.to_numpy().astype(np.int64)[encoded.indices.to_numpy()]
        return stripped.dictionary.to_pylist(), indices

    def get_texts(self, column: int, rows: IntArray) -> np.ndarray:
        """Return the stripped text of each row, as an array of objects."""
        texts, indices = self.factorize_column(column, rows)
        return np.array(texts, dtype=object)[indices]

    def filter_nonempty_rows(self, rows: IntArray) -> IntArray:
        is_nonempty = np.zeros(len(rows), dtype=bool)
        for column in range(len(self.columns)):
            is_nonempty |= self.get_cells(column, rows).is_valid().to_numpy()
            if is_nonempty.all():
                break
        return rows[is_nonempty]

    def check_row_widths(self, header_width: int, rows: IntArray) -> None:
        """Reject a row with too few or too many cells, whose values may be under wrong names."""
        if self.width is None:
            return
        widths = np.full(self.row_count, self.width, dtype=np.int32)
        widths[list(self.ragged_widths)] = list(self.ragged_widths.values())
        is_suspect = widths[rows] < header_width
        for column in range(header_width, len(self.columns)):
            is_suspect |= self.get_cells(column, rows).is_valid().to_numpy()
        for row in rows[is_suspect].tolist():
            if widths[row] < header_width or any(self.get_row(row)[header_width:]):
                raise self.make_error(
                    f"this row has {widths[row]} cells but the header names {header_width}. Look "
                    "for a cut-off line, a missing name, or a separator inside a value without "
                    "quotes.",
                    row,
                )

    def make_error(self, message: str, row: int | None = None) -> InputError:
        if row is None:
            return make_file_error(self.ref, message)
        ref, line = self._locate_row(row)
        return make_file_error(ref, message, line)

    def format_line(self, row: int) -> str:
        """Return "line 3", or for a stacked sheet "line 3 of 2021.csv"."""
        ref, line = self._locate_row(row)
        if ref.is_in_memory:
            return _format_frame_row(ref, line)
        return f"line {line}" if self.origins is None else f"line {line} of {ref.path}"

    def _locate_row(self, row: int) -> tuple[FileRef, int]:
        if self.origins is None or row >= len(self.origins.rows):
            return self.ref, row + 1
        refs, ref_indices, rows = self.origins
        return refs[ref_indices[row]], int(rows[row]) + 1


def build_columns(rows: Sequence[Sequence[str]], width: int) -> list[pa.ChunkedArray]:
    """Transpose rows of text into `width` columns, padding short rows with null."""
    return [
        pa.chunked_array(
            [[(row[column] or None) if column < len(row) else None for row in rows]], TEXT
        )
        for column in range(width)
    ]


def concatenate_cells(columns: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], TEXT)


def sample_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return at most MAX_SAMPLE_SIZE non-null cells, evenly spaced."""
    cells = cells.drop_null()
    if len(cells) <= MAX_SAMPLE_SIZE:
        return cells
    return cells.take(np.linspace(0, len(cells) - 1, MAX_SAMPLE_SIZE).astype(np.int64))


def make_data_source(ref: FileRef) -> DataSource:
    return DataSource(
        str(ref.path),
        ref.given_name,
        ref.list_given_options(),
        ref.is_in_memory,
        ref.is_from_object,
    )


def make_file_error(ref: FileRef, message: str, line: int | None = None) -> InputError:
    if line is not None and ref.is_in_memory:
        return InputError(f"{ref.path}, {_format_frame_row(ref, line)}: {message}")
    location = ref.path if line is None else f"{ref.path}:{line}"
    return InputError(f"{location}: {message}")


def _format_frame_row(ref: FileRef, line: int) -> str:
    """Return the position in the DataFrame of a line of its sheet, which starts with headers."""
    assert isinstance(ref.file, MemoryTable)
    position = line - 1 - ref.file.frame.columns.nlevels
    return f"iloc[{position}]" if position >= 0 else "columns"


class RunFileRef(FileRef):
    """A file of recorded runs: its reader options are flags, and it allows no blank cell."""


def format_option(ref: FileRef, key: str, value: str) -> str:
    """Return a reader option as the user spells it: a flag, or a mapping in a policy file."""
    if isinstance(ref, RunFileRef) and key in flags.FLAGS:
        return flags.format_option(key, value)
    return make_data_source(ref).format_option(key, value)


def _strip_cells(cells: Iterable[str | None]) -> list[str]:
    return [(cell or "").strip() for cell in cells]
