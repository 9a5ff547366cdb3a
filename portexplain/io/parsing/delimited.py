"""Reading delimited text into a Sheet."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.parsing.sheet import TEXT, Sheet, build_columns, format_option, make_file_error

# In order of preference. The comma is last because it also occurs inside numbers and dates.
SEPARATORS = "\t;|,"
SAMPLE_LINE_COUNT = 120
QUOTED_CELL = re.compile(r'"[^"]*"')
# Arrow makes one chunk per block and column, so its default of 1 MiB is slow on wide tables.
MAX_BLOCK_BYTES = 1 << 24


def read_delimited(ref: FileRef, content: bytes) -> Sheet:
    content = _transcode_to_utf8(ref, content)
    dialect = _detect_dialect(content)
    if dialect is None:  # The columns may be aligned with spaces.
        content = re.sub(rb" +", b"\t", re.sub(rb"(?m)^ +| +(?=\r?$)", b"", content))
        dialect = _detect_dialect(content)
    if dialect is None:
        problem = "there is no table here: it needs a header and two or more columns."
        raise make_file_error(ref, problem)
    separator, width = dialect
    try:
        table, ragged_lines = _parse_csv(content, separator, width)
        ragged_rows = {
            row: _split_line(ref, row, line, separator) for row, line in ragged_lines.items()
        }
    except (pa.ArrowInvalid, csv.Error) as error:
        raise make_file_error(ref, f"this is not a well-formed table ({error}).") from error
    if ragged_rows:
        table = _insert_rows(table, ragged_rows)
    ragged_widths = {row: len(cells) for row, cells in ragged_rows.items()}
    return Sheet(ref, table.columns, width, ragged_widths, ref.decimal, separator)


def _transcode_to_utf8(ref: FileRef, content: bytes) -> bytes:
    try:
        text = content.decode(ref.encoding)
        content = text.encode()
    except LookupError as error:
        raise make_file_error(ref, f"there is no encoding called {ref.encoding}.") from error
    except UnicodeError as error:
        encoding = ref.encoding.removesuffix("-sig").upper()
        raise _make_encoding_error(ref, f"this is not {encoding} text") from error
    if "\0" in text:
        raise _make_encoding_error(ref, "it holds NUL bytes, so it is binary or UTF-16")
    if not text or text.isspace():
        raise make_file_error(ref, "the file is empty.")
    return content


def _make_encoding_error(ref: FileRef, problem: str) -> InputError:
    return make_file_error(
        ref,
        f"{problem}. Save it as CSV UTF-8, or name its encoding, as in "
        f"{format_option(ref, 'encoding', 'cp1252')} (utf-16 for Excel's Unicode Text).",
    )


def _detect_dialect(content: bytes) -> tuple[str, int] | None:
    """Return the first separator that occurs on most leading lines, and the modal cell count."""
    matches = islice(re.finditer(rb"[^\r\n]+", content), SAMPLE_LINE_COUNT)
    lines = [QUOTED_CELL.sub("", match.group().decode()) for match in matches]
    widths = {
        separator: Counter(line.count(separator) + 1 for line in lines if separator in line)
        for separator in SEPARATORS
    }
    max_line_count = max(counter.total() for counter in widths.values())
    if max_line_count * 10 >= len(lines):
        for separator, counter in widths.items():
            if counter.total() > 0.6 * max_line_count:
                return separator, counter.most_common(1)[0][0]
    return None


def _parse_csv(content: bytes, separator: str, width: int) -> tuple[pa.Table, dict[int, str]]:
    """Return the rows that have `width` cells, and the text of the other lines by row."""
    has_quotes, delimiter = b'"' in content, separator.encode()
    if has_quotes:  # Arrow recognizes a quote only as the first character of a cell.
        content = content.replace(delimiter + b' "', delimiter + b'"')
    ragged_lines: dict[int, str] = {}

    def record_ragged_line(row: pyarrow.csv.InvalidRow) -> str:
        ragged_lines[row.number - 1] = row.text
        return "skip"

    names = [str(column) for column in range(width)]
    block_size = min(len(content) + 1, MAX_BLOCK_BYTES)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # Arrow reports row numbers only when single-threaded.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=record_ragged_line,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    return table, ragged_lines


def _split_line(ref: FileRef, row: int, line: str, separator: str) -> list[str]:
    if line.count('"') % 2 and re.search(r"[\r\n]", line):
        raise make_file_error(ref, "a quotation mark opens here and is never closed.", row + 1)
    return next(csv.reader(io.StringIO(line, newline=""), delimiter=separator), [])


def _insert_rows(table: pa.Table, ragged_rows: dict[int, list[str]]) -> pa.Table:
    """Restore titles, footnotes and other ragged rows at their original indices."""
    width = max(table.num_columns, *map(len, ragged_rows.values()))
    names = [str(column) for column in range(width)]
    ragged = pa.table(build_columns(list(ragged_rows.values()), width), names)
    is_ragged = np.zeros(len(table) + len(ragged), dtype=bool)
    is_ragged[list(ragged_rows)] = True
    order = np.where(is_ragged, len(table) + is_ragged.cumsum(), (~is_ragged).cumsum()) - 1
    return pa.concat_tables([table, ragged], promote_options="default").take(order)
