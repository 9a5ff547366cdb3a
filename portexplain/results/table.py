"""Typed tables of unrounded values, from which every tabular output is rendered."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from portexplain.results.values import MetricInfo, Share

if TYPE_CHECKING:
    import pandas as pd

# A smaller magnitude is solver error: it gets no bar and sets no precision.
DISPLAY_TOLERANCE = 1e-9

# The comments give the type of a value and how a report displays it.
ColumnKind = Literal[
    "text",  # str
    "count",  # int: 1,200
    "number",  # float: 2.5
    "multiplier",  # float of any magnitude: 0.00412
    "flag",  # bool: yes
    "weight",  # float, a fraction of portfolio value: 12.5%
    "frequency",  # float, a fraction of the periods: 40%
    "level",  # float in the column's unit: 1.21
    "change",  # float in the column's unit: +0.31
    "share",  # Share in the column's unit: +0.31 ±0.01
    "interval",  # Interval in the column's unit: * +0.20 to +0.40
    "metric",  # MetricInfo, the unit of the row's values in columns without one: Sharpe
    "proportion",  # Proportion: 2 of 3
    "error",  # SampleMean: 1.2e-5 ±3e-6
    "correlation",  # SampleMean: 0.950 ±0.010
    "error_ratio",  # float, infinite or NaN if the denominator is zero: 3.5x
]

# The kinds with composite values, and the suffixes of the scalar fields that they export.
_FIELD_SUFFIXES: dict[ColumnKind, tuple[str, ...]] = {
    "share": ("", "_low", "_high"),
    "interval": ("_low", "_high"),
    "metric": ("",),
    "proportion": ("",),
    "error": ("", "_deviation"),
    "correlation": ("", "_deviation"),
}

# Column name -> value of the column's kind. A column that does not apply is absent or None.
Row = Mapping[str, Any]


class Interval(NamedTuple):
    low: float
    high: float
    is_significant: bool


class Proportion(NamedTuple):
    numerator: int
    denominator: int


class SampleMean(NamedTuple):
    """A mean and the standard deviation of its sample. Both are None if undefined."""

    mean: float | None
    deviation: float | None


@dataclass(frozen=True)
class Column:
    """The name, type and display hints of a column.

    Attributes:
        name: The key in each row, and the header in CSV and `to_frame`.
        label: The header in reports, which omit a column whose label is None.
        unit: The metric that the values are measured in, for the kinds that have a unit.
        is_additive: Whether the sum over rows is meaningful.
        export_names: Replace the headers that `fields` derives from `name` for a composite kind.
            Fewer names export only the leading components.
        has_bars: Whether reports draw a bar beside each value.
        precision_from: The columns whose values set the decimal places; by default this one.
        group: Adjacent columns of one group stay together when a wide table is split.
        null_text: What reports display for None.
    """

    name: str
    label: str | None
    kind: ColumnKind = "text"
    unit: MetricInfo | None = None
    is_additive: bool = False
    export_names: tuple[str, ...] = ()
    has_bars: bool = False
    precision_from: tuple[str, ...] = ()
    group: str = ""
    null_text: str = ""

    @property
    def fields(self) -> tuple[str, ...]:
        """The headers of the column's scalar components in CSV and `to_frame`."""
        suffixes = _FIELD_SUFFIXES.get(self.kind, ("",))
        return self.export_names or tuple(self.name + suffix for suffix in suffixes)


DATE_COLUMN = Column("date", "Date")  # of ISO dates


@dataclass(frozen=True)
class SummaryRow:
    """A line of a table's footer, such as a total. Reports display it; exports omit it."""

    label: str
    values: Row
    is_level: bool = False  # the values are levels rather than changes, so they get no `+`


@dataclass(frozen=True)
class Table:
    """Rows of unrounded values under typed columns. The first column identifies the row.

    Attributes:
        name: Unique among the tables of a result.
        rows: In export order.
        title: The heading in reports, if any.
        description: The paragraph that reports print above the table, if any.
        sort_key: Orders the rows in reports; by default they keep the export order.
    """

    name: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    summary_rows: Sequence[SummaryRow] = ()
    title: str = ""
    description: str = ""
    sort_key: Callable[[Row], float] | None = None

    @property
    def fields(self) -> list[str]:
        """The header of `iter_flat_rows`."""
        return [field for column in self.columns for field in column.fields]

    def iter_flat_rows(self) -> Iterator[list[Any]]:
        """Yield each row as scalars in the order of `fields`, with None for a missing value."""
        # A scalar column has no components.
        component_counts = [
            (column.name, len(column.fields) if column.kind in _FIELD_SUFFIXES else 0)
            for column in self.columns
        ]
        for row in self.rows:
            scalars: list[Any] = []
            for name, component_count in component_counts:
                if component_count:
                    scalars += _split_components(row.get(name))[:component_count]
                else:
                    scalars.append(row.get(name))
            yield scalars

    def to_frame(self) -> pd.DataFrame:
        """Return the rows indexed by the first field, as a DatetimeIndex if it is `DATE_COLUMN`."""
        import pandas as pd

        # Indexed by position, since a stock may have the first field's name.
        index_name, *names = self.fields
        frame = pd.DataFrame(list(self.iter_flat_rows()), columns=range(len(names) + 1))
        labels = frame.pop(0).rename(index_name)
        index = pd.DatetimeIndex(labels) if self.columns[0] == DATE_COLUMN else pd.Index(labels)
        return frame.set_axis(index).set_axis(names, axis="columns")

    def sort_rows(self) -> list[Row]:
        """Return the rows in display order."""
        return sorted(self.rows, key=self.sort_key) if self.sort_key else list(self.rows)

    def select_columns(self, names: Iterable[str]) -> Self:
        """Return the table with only the columns in `names`, in that order."""
        columns = {column.name: column for column in self.columns}
        return replace(self, columns=[columns[name] for name in names])


class LazyRows(Sequence[Row]):
    """The rows of a very long table, each built when it is read."""

    def __init__(self, row_count: int, build_row: Callable[[int], Row]) -> None:
        self._indices = range(row_count)
        self._build_row = build_row

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._build_row(row_index) for row_index in self._indices[index]]
        return self._build_row(self._indices[index])


def _split_components(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Share):
        return value.value, value.low, value.high
    if isinstance(value, MetricInfo):
        return (value.name,)
    return value if isinstance(value, tuple) else (value, None, None)


def get_point_value(value: Share | float) -> float:
    return value.value if isinstance(value, Share) else value


def sum_rows(columns: Iterable[Column], rows: Sequence[Row]) -> dict[str, float]:
    """Return the sum of each additive column that has a value in `rows`. Intervals are dropped."""
    return {
        column.name: math.fsum(map(get_point_value, values))
        for column in columns
        if column.is_additive
        and (values := [value for row in rows if (value := row.get(column.name)) is not None])
    }


def join_tables(left: Table, *others: Table) -> Table:
    """Left-join `others` to `left` on their first column, whose values must be unique.

    The columns are ordered by their first appearance in the joined rows.
    """
    if not left.rows:
        return left
    key = left.columns[0].name
    rows = {row[key]: dict(row) for row in left.rows}
    for table in others:
        for row in table.rows:
            if row[key] in rows:
                rows[row[key]].update(row)
    # Reversed, so that the leftmost definition of a shared column wins.
    columns = {column.name: column for table in (*others[::-1], left) for column in table.columns}
    names = dict.fromkeys(chain.from_iterable(rows.values()))
    return Table(left.name, [columns[name] for name in names], list(rows.values()))


def build_share_columns(metrics: Iterable[MetricInfo], has_bars: bool = True) -> list[Column]:
    """Return one additive `share` column per metric, named after the metric."""
    return [
        Column(metric.name, metric.label, "share", metric, is_additive=True, has_bars=has_bars)
        for metric in metrics
    ]


def build_metric_table(values: Iterable[tuple[MetricInfo, float]]) -> Table:
    """Return a table with one row per pair of a metric and its value."""
    columns = [Column("metric", "Metric", "metric"), Column("value", "Value", "level")]
    rows = [{"metric": metric, "value": value} for metric, value in values]
    return Table("metrics", columns, rows)


def build_dated_table(
    name: str, dates: Sequence[str], series: Mapping[str, Sequence[float]]
) -> Table:
    """Return a table with a row per date, and a column for each of `series` under its key."""
    columns = [Column(f"series_{key}", key, "number", export_names=(key,)) for key in series]

    def build_row(index: int) -> Row:
        pairs = zip(columns, series.values(), strict=True)
        return {DATE_COLUMN.name: dates[index]} | {c.name: values[index] for c, values in pairs}

    return Table(name, [DATE_COLUMN, *columns], LazyRows(len(dates), build_row))
