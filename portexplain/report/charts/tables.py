"""Bar charts of a table's columns, for a result that has no charts of its own."""

import numpy as np
from matplotlib.figure import Figure, SubFigure

from portexplain.report.charts import bars, style
from portexplain.results.table import Column, Row, Table, get_point_value

MAX_ROWS = 15
MAX_CHARTS = 6
BAR_GROUP_HEIGHT = 0.7  # as a fraction of a row
_NUMERIC_KINDS = ("number", "weight", "level", "change", "share")


def group_chart_columns(table: Table) -> list[list[Column]]:
    """Return the columns of each chart: those with bars, or else all that hold numbers.

    Columns of one `group` share a chart.
    """
    numeric = [c for c in table.columns[1:] if c.label and c.kind in _NUMERIC_KINDS]
    groups: dict[str, list[Column]] = {}
    for column in [column for column in numeric if column.has_bars] or numeric:
        if any(row.get(column.name) is not None for row in table.rows):
            groups.setdefault(column.group or column.name, []).append(column)
    return list(groups.values())[:MAX_CHARTS]


def compute_chart_height(table: Table) -> float:
    """Return the height in points of any chart of `table`, with room for a legend."""
    return bars.ROW_HEIGHT * (min(len(table.rows), MAX_ROWS) + 2) + bars.AXIS_HEIGHT


@style.use_chart_style()
def plot_columns(table: Table, columns: list[Column], parent: SubFigure | None = None) -> Figure:
    """Plot a bar for each of `columns` in the first `MAX_ROWS` rows, in display order."""
    rows, unit = table.sort_rows()[:MAX_ROWS], columns[0].unit
    labels = [column.label or column.name for column in columns]
    title = unit.label if unit and len(columns) > 1 else ", ".join(labels)
    if len(rows) < len(table.rows):
        title += f", first {len(rows)} of {len(table.rows):,}"
    figure, axes = style.create_axes(title, compute_chart_height(table), parent=parent)
    # Shape (columns, rows).
    values = np.array([[_get_number(row, column) for row in rows] for column in columns])
    is_percent = unit.percent if unit else columns[0].kind == "weight"
    style.configure_numeric_axis(axes.xaxis, [0.0, *values.flat], percent=is_percent)
    height = BAR_GROUP_HEIGHT / len(columns)
    handles = []
    for index, column_values in enumerate(values):
        positions = np.arange(len(rows)) + (index - (len(columns) - 1) / 2) * height
        color = style.SERIES_COLORS[index % len(style.SERIES_COLORS)]
        handles.append(axes.barh(positions, column_values, height, color=color)[0])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    label_column = next(column for column in table.columns if column.label)
    style.set_category_ticks(axes.yaxis, [_format_label(row, label_column) for row in rows])
    if len(columns) > 1:
        style.add_legend(axes, handles, labels, above=True)
    return figure


def _get_number(row: Row, column: Column) -> float:
    value = row.get(column.name)
    number = np.nan if value is None else get_point_value(value)
    return number if np.isfinite(number) else np.nan


def _format_label(row: Row, column: Column) -> str:
    value = row.get(column.name)
    if value is None:
        return column.null_text or "(none)"
    return value.label if column.kind == "metric" else str(value)
