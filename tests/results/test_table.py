import pytest

from portexplain.results.table import (
    Column,
    Interval,
    LazyRows,
    SampleMean,
    SummaryRow,
    Table,
    join_tables,
    sum_rows,
)
from portexplain.results.values import Share
from tests.report.examples import SHARPE

NAME = Column("name", "Name")


def export_table(table):
    return [table.fields, *table.iter_flat_rows()]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("change", 0.5, {"x": 0.5}),
        ("share", Share(value=2, low=1, high=4), {"x": 2, "x_low": 1, "x_high": 4}),
        ("share", None, {"x": None, "x_low": None, "x_high": None}),
        ("interval", Interval(1, 4, True), {"x_low": 1, "x_high": 4}),
        ("error", SampleMean(3, 1), {"x": 3, "x_deviation": 1}),
        ("metric", SHARPE, {"x": "sharpe"}),
    ],
)
def test_values_are_exported_as_one_scalar_per_field(kind, value, expected):
    table = Table("table", [Column("x", "X", kind)], [{"x": value}])
    assert export_table(table) == [list(expected), list(expected.values())]


def test_export_names_rename_and_limit_the_components():
    column = Column("x", "X", "share", export_names=("mean", "lower"))
    table = Table("table", [column], [{"x": Share(value=2, low=1, high=4)}])
    assert export_table(table) == [["mean", "lower"], [2, 1]]


def test_export_keeps_unlabelled_columns_and_ignores_display_order_and_summary_rows():
    rows = [{"name": "a", "x": 1}, {"name": "b", "x": 2}]
    columns, total = [NAME, Column("x", None, "count")], SummaryRow("Total", {"x": 3})
    table = Table("table", columns, rows, [total], sort_key=lambda row: -row["x"])
    assert export_table(table) == [["name", "x"], ["a", 1], ["b", 2]]
    assert [row["name"] for row in table.sort_rows()] == ["b", "a"]


def test_join_keeps_the_left_rows_and_orders_columns_by_first_appearance():
    left = Table("left", [NAME, Column("x", "X")], [{"name": "a"}, {"name": "b", "x": 1}])
    right = Table("right", [NAME, Column("y", "Y")], [{"name": "c", "y": 9}, {"name": "a", "y": 2}])
    expected = [["name", "y", "x"], ["a", 2, None], ["b", None, 1]]
    assert export_table(join_tables(left, right)) == expected


def test_sum_covers_only_additive_columns_that_have_values():
    columns = [
        Column("share", "Share", "share", is_additive=True),
        Column("empty", "Empty", "weight", is_additive=True),
        Column("binds", "Binds", "frequency"),
    ]
    rows = [{"share": Share(value=0.5), "binds": 0.5}, {"share": Share(value=0.25)}]
    assert sum_rows(columns, rows) == {"share": 0.75}


def test_lazy_rows_build_only_the_rows_that_are_read():
    built_indices = []

    def build_row(index):
        built_indices.append(index)
        return {"index": index}

    rows = LazyRows(1000, build_row)
    assert (len(rows), rows[-1], rows[1:2]) == (1000, {"index": 999}, [{"index": 1}])
    assert built_indices == [999, 1]
