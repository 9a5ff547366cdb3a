"""The format-independent model of a report, which the terminal, Markdown and HTML render.

All text in it is plain text: each renderer escapes it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, Self

Tone = Literal["plain", "muted", "good", "bad", "warning"]
RowRole = Literal["plain", "parent", "child"]

# Control characters, line separators, bidirectional overrides, and code points that XML forbids.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with each control character as its Python escape sequence."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def split_listing(text: str) -> list[str]:
    """Return the lines of a file's text, with tabs expanded and control characters escaped."""
    lines = re.split(r"\r?\n", text.expandtabs().rstrip())
    return [escape_control_characters(line) for line in lines]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None  # the sort key, and the length of the bar
    interval: str = ""  # "±0.01", displayed beside the text
    tone: Tone = "plain"


@dataclass(frozen=True)
class BarAxis:
    """The range of a column's bars, which includes zero."""

    low: float
    high: float
    higher_is_better: bool = True

    @classmethod
    def from_values(cls, values: Iterable[float], higher_is_better: bool = True) -> Self:
        with_zero = [0.0, *values]
        return cls(min(with_zero), max(with_zero), higher_is_better)

    def compute_position(self, value: float) -> float:
        """Map `value` to [0, 1], from `low` to `high`."""
        if self.high == self.low:
            return 0.0
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)

    def get_tone(self, value: float) -> Tone:
        return "good" if (value > 0) == self.higher_is_better else "bad"


@dataclass(frozen=True)
class DisplayColumn:
    header: str
    numeric: bool = True  # right-aligned and never wrapped
    bars: BarAxis | None = None
    group: str = ""  # adjacent columns of one group stay together when a wide table is split
    # The index of a column to repeat, if it fits, in a subtable that starts with this one.
    reference_index: int | None = None
    # If positive, a table that is too wide loses this column, the highest first, before any split.
    drop_order: int = 0


@dataclass(frozen=True)
class DisplayRow:
    cells: Sequence[Cell]
    section: str = ""  # the title of a run of rows, which takes the first header's position
    role: RowRole = "plain"
    is_substitute: bool = False  # HTML hatches its bars


@dataclass(frozen=True)
class DisplayTable:
    """A table of formatted cells. The first column labels the rows."""

    columns: Sequence[DisplayColumn]
    rows: Sequence[DisplayRow]
    footer: Sequence[DisplayRow] = ()  # the last row is the total
    # Replace `rows` in the terminal and in Markdown, unless all rows were requested.
    truncated_rows: Sequence[DisplayRow] | None = None

    def with_optional_columns(self, indices: Iterable[int]) -> Self:
        """Return a table that, on a narrow page, loses the columns `indices` from last to first."""
        orders = {index: order for order, index in enumerate(indices, start=1)}
        columns = [replace(c, drop_order=orders.get(i, 0)) for i, c in enumerate(self.columns)]
        return replace(self, columns=columns)

    def get_header(self, index: int, section_rows: Sequence[DisplayRow]) -> str:
        """Return the header of column `index`, or "" if that column is empty in `section_rows`."""
        is_used = not section_rows or any(row.cells[index].text for row in section_rows)
        return self.columns[index].header if is_used else ""

    def split_sections(self) -> list[tuple[str, list[DisplayRow]]]:
        """Return the title and the rows of each section. There is always at least one."""
        sections = [
            (title or self.columns[0].header, list(rows))
            for title, rows in groupby(self.rows, lambda row: row.section)
        ]
        return sections or [(self.columns[0].header, [])]


@dataclass(frozen=True)
class Heading:
    text: str
    table_name: str = ""  # of the table that follows, by which the HTML page groups sections


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    tone: Tone = "plain"


Block = Heading | Paragraph | Bullets | DisplayTable


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    subtitle: str = ""
    summary: Sequence[Block] = ()  # the findings, which come first
    notes: Sequence[str] = ()
    abridgement_note: str = ""  # replaces the default note on truncated tables
    # What determines the exit code: last in a terminal, and after the summary elsewhere.
    verdict: Sequence[Block] = ()
    listings: Mapping[str, str] = field(default_factory=dict)  # file name -> verbatim text
