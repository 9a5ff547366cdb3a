import math

import pytest

from portexplain.report.output import render
from portexplain.report.table_format import TableFormatter, build_section
from portexplain.results.attribution import Attribution
from portexplain.results.table import Column, Interval, Proportion, SampleMean, Table
from portexplain.results.values import Share
from tests.report import examples

NAME = Column("name", "Name")
RETURN = examples.METRICS[1]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("count", 1200, "1,200"),
        ("weight", 0.125, "12.5%"),
        ("weight", 0.0001, "~0.0%"),
        ("frequency", 0.4, "40%"),
        ("level", 0.0121, "1.21%"),
        ("change", 0.0121, "+1.21%"),
        ("change", None, ""),
        ("share", Share(value=0.03, low=0.025, high=0.04), "+3.00% ±1.00"),
        ("interval", Interval(0.02, 0.04, True), "* +2.00% to +4.00%"),
        ("proportion", Proportion(2, 3), "2 of 3"),
        ("error", SampleMean(1.2e-5, 3e-6), "1.2e-5 ±3e-6"),
        ("correlation", SampleMean(None, None), "n/a"),
        ("error_ratio", math.inf, "exact"),
    ],
)
def test_column_kind_and_unit_determine_the_text(kind, value, expected):
    unit = RETURN if kind in ("level", "change", "share", "interval") else None
    row = {"name": "a", "x": value}
    formatter = TableFormatter(Table("table", [NAME, Column("x", "X", kind, unit)], [row]))
    cell = formatter.format_row(row).cells[1]
    assert f"{cell.text} {cell.interval}".strip() == expected


def test_precision_from_takes_the_decimals_of_another_column():
    columns = [
        NAME,
        Column("large", None, "change", RETURN),
        Column("own", "Own", "change", RETURN),
        Column("shared", "Shared", "change", RETURN, precision_from=("large",)),
    ]
    row = {"name": "a", "large": 0.5, "own": 0.000123, "shared": 0.000123}
    cells = TableFormatter(Table("table", columns, [row])).format_row(row).cells
    assert [cell.text for cell in cells] == ["a", "+0.0123%", "+0.01%"]


def test_default_layout_truncates_a_long_table_to_its_first_rows_in_display_order():
    rows = [{"name": index} for index in range(41)]
    (table,) = build_section(Table("table", [NAME], rows, sort_key=lambda row: -row["name"]))
    labels = [row.cells[0].text for row in table.truncated_rows]
    assert labels == [*map(str, range(40, 20, -1)), "21 more"]
    assert len(table.rows) == 41


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_table_added_by_a_subclass_is_rendered_without_a_layout(format):
    class ExtendedAttribution(Attribution):
        def iter_tables(self):
            yield from super().iter_tables()
            columns = [Column("year", "Year"), Column("return", "Return", "change", RETURN)]
            yield Table("years", columns, [{"year": "2022", "return": 0.98765}], title="By year")

    text = render(ExtendedAttribution(**dict(examples.build_attribution())), format)
    assert "+98.77%" in text[text.index("By year") :]
