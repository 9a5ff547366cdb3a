"""Arranges a document's tables and its charts in the sections of an HTML page."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby

from portexplain.report.document import Block, DisplayRow, DisplayTable, Heading

MAX_EXPANDED_ROWS = 30
# By role: the rows that stay visible at each end of a ranking in a longer table.
_EXTREME_ROW_COUNTS = {"plain": 8, "parent": 8, "child": 3}


class Topic(StrEnum):
    """The headings of the page of `attribute` and `backtest`, in order."""

    OVERVIEW = "Overview"
    STOCKS = "What drove the result"
    TERMS = "Constraints and objective terms"
    DRAWDOWNS = "Drawdowns"
    RETURNS = "Returns"
    BRINSON = "Brinson attribution"
    FACTORS = "Factor attribution"
    OVER_TIME = "Shares over time"
    NOISE = "What can be told from noise"
    PAIRS = "Pairs"
    MULTIPLIERS = "What the limits cost"
    DETAILS = "Further tables"


# By `Heading.table_name`, in the page's order.
_TABLE_TOPICS = {
    **dict.fromkeys(("shares", "contributions", "holdings"), Topic.STOCKS),
    **dict.fromkeys(("terms", "constraints", "flows"), Topic.TERMS),
    "drawdowns": Topic.DRAWDOWNS,
    **dict.fromkeys(("calendar_returns", "metrics", "benchmark_metrics"), Topic.RETURNS),
    "brinson": Topic.BRINSON,
    "factors": Topic.FACTORS,
    "over_time": Topic.OVER_TIME,
    "bootstrap": Topic.NOISE,
    "interactions": Topic.PAIRS,
    "mean_multipliers": Topic.MULTIPLIERS,
}


@dataclass(frozen=True)
class Section:
    """The charts under one heading, followed by each table with its captions."""

    heading: str
    charts: Sequence[object]
    subsections: Sequence[Sequence[Block]]


def arrange_sections(
    blocks: Sequence[Block], charts: Mapping[str, Sequence[object]]
) -> list[Section]:
    """Return a section for each topic that has a table or a chart, without the overview."""
    subsections: dict[Topic, list[list[Block]]] = {topic: [] for topic in Topic}
    for subsection in sorted(_split_at_headings(blocks), key=_get_rank):
        topic = _TABLE_TOPICS.get(_get_table_name(subsection), Topic.DETAILS)
        is_repeated = isinstance(subsection[0], Heading) and subsection[0].text == topic
        subsections[topic].append(subsection[is_repeated:])
    return [
        Section(topic, charts.get(topic, ()), subsections[topic])
        for topic in Topic
        if topic != Topic.OVERVIEW and (topic in charts or subsections[topic])
    ]


def _get_table_name(subsection: Sequence[Block]) -> str:
    """The table of metrics is the only one without a heading."""
    return subsection[0].table_name if isinstance(subsection[0], Heading) else "metrics"


def _get_rank(subsection: Sequence[Block]) -> int:
    names, name = list(_TABLE_TOPICS), _get_table_name(subsection)
    return names.index(name) if name in names else len(names)


def _split_at_headings(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    starts = [i for i, block in enumerate(blocks) if i == 0 or isinstance(block, Heading)]
    for start, stop in zip(starts, [*starts[1:], None], strict=False):
        yield list(blocks[start:stop])


def mark_substitutes(blocks: Sequence[Block], substitutes: Container[str]) -> list[Block]:
    """Flag the table rows that are named in `substitutes`, whose bars are then hatched."""

    def mark_table(table: DisplayTable) -> DisplayTable:
        rows = [replace(row, is_substitute=row.cells[0].text in substitutes) for row in table.rows]
        return replace(table, rows=rows)

    return [mark_table(block) if isinstance(block, DisplayTable) else block for block in blocks]


def split_collapsible_runs(
    rows: Sequence[DisplayRow], table_row_count: int
) -> Iterator[tuple[Sequence[DisplayRow], bool]]:
    """Yield runs of `rows`, and whether each is hidden until the reader expands the table.

    A long table hides the middle of each ranking, and so keeps the best and the worst.
    """
    for role, group in groupby(rows, lambda row: row.role):
        run, kept_count = list(group), _EXTREME_ROW_COUNTS[role]
        if table_row_count > MAX_EXPANDED_ROWS and len(run) > 2 * kept_count + 1:
            yield run[:kept_count], False
            yield run[kept_count:-kept_count], True
            yield run[-kept_count:], False
        else:
            yield run, False
