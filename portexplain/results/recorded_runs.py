"""The result of `diff-runs`, and its tables."""

import math
from collections.abc import Iterator
from typing import Any, Literal

from portexplain.results.result import Result
from portexplain.results.table import Column, LazyRows, Row, SummaryRow, Table
from portexplain.results.values import JsonObject, MetricInfo, Model, Share

Method = Literal["closed-form", "monte-carlo"]


class Input(Model):
    """One input column's share of the change."""

    name: str
    changed_rows: int
    total: Share
    values: tuple[float, ...]  # by row
    half_widths: tuple[float, ...]


class RunsDiff(Result):
    """The change in an outcome between two recorded runs, by input. Rows are in OLD's order."""

    old: str
    new: str
    key: str
    outcome: str
    method: Method
    samples: int | None = None
    seed: int | None = None
    keys: tuple[str, ...]
    actual: tuple[float, ...]  # the change in each row
    modelled: tuple[float, ...]  # the sum of each row's shares
    inputs: tuple[Input, ...]
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def totals(self) -> dict[str, float]:
        """The actual, modelled and unexplained change, summed over the rows."""
        actual, modelled = math.fsum(self.actual), math.fsum(self.modelled)
        return {"actual": actual, "modelled": modelled, "unexplained": actual - modelled}

    @property
    def unit(self) -> MetricInfo:
        return MetricInfo(name=self.outcome, label=self.outcome, percent=False)

    def compute_row_mean(self, total: Share) -> Share:
        """Return `total` and its interval divided by the number of rows."""
        components = total.model_dump(exclude_none=True)
        return Share(**{name: value / len(self.keys) for name, value in components.items()})

    def build_json_fields(self) -> JsonObject:
        table = self.build_main_table()
        fields = table.fields
        return {
            **self.model_dump(exclude={"keys", "actual", "modelled", "inputs"}, exclude_none=True),
            "total": self.totals,
            "mean": {name: value / len(self.keys) for name, value in self.totals.items()},
            "inputs": [
                {
                    "name": column.name,
                    "changed_rows": column.changed_rows,
                    "total": column.total.model_dump(),
                    "mean": self.compute_row_mean(column.total).model_dump(),
                }
                for column in self.inputs
            ],
            "rows": [dict(zip(fields, row, strict=True)) for row in table.iter_flat_rows()],
        }

    def get_title(self) -> str:
        return self.custom_title or f"{self.old} -> {self.new}"

    def get_headline_values(self) -> dict[str, float]:
        return {"rows": len(self.keys), "inputs": len(self.inputs)} | self.totals

    def iter_tables(self) -> Iterator[Table]:
        yield _build_input_table(self)
        yield self.build_main_table()

    def build_main_table(self) -> Table:
        """Return one row per key, with its actual and modelled change and each input's share."""
        unit = self.unit
        share_names = [f"share_{column.name}" for column in self.inputs]
        names = ("actual", "modelled", *share_names)
        columns = [
            Column("key", self.key),
            Column("actual", "Actual", "change", unit, precision_from=names, group="change"),
            Column("modelled", "Modelled", "change", unit, precision_from=names, group="change"),
            *(
                Column(
                    name,
                    column.name,
                    "share",
                    unit,
                    export_names=(name, f"low_{column.name}", f"high_{column.name}"),
                    precision_from=names,
                )
                for name, column in zip(share_names, self.inputs, strict=True)
            ),
        ]

        def build_row(index: int) -> Row:
            row: dict[str, Any] = {
                "key": self.keys[index],
                "actual": self.actual[index],
                "modelled": self.modelled[index],
            }
            for name, column in zip(share_names, self.inputs, strict=True):
                value, half_width = column.values[index], column.half_widths[index]
                row[name] = Share(value=value, low=value - half_width, high=value + half_width)
            return row

        rows = LazyRows(len(self.keys), build_row)
        return Table("rows", columns, rows, title="By row, the largest changes first")


def _build_input_table(result: RunsDiff) -> Table:
    columns = [
        Column("name", "Input"),
        Column("changed_rows", "Rows changed", "count"),
        Column("mean", "Mean a row", "share", result.unit, has_bars=True),
        Column("total", "Total", "share", result.unit),
    ]
    rows = [
        {
            "name": column.name,
            "changed_rows": column.changed_rows,
            "mean": result.compute_row_mean(column.total),
            "total": column.total,
        }
        for column in result.inputs
    ]
    totals = result.totals
    labels = {"modelled": "  Modelled", "unexplained": "+ Unexplained", "actual": "= Actual"}
    summary_rows = [
        SummaryRow(label, {"mean": totals[name] / len(result.keys), "total": totals[name]})
        for name, label in labels.items()
    ]
    return Table(
        "inputs", columns, rows, summary_rows, sort_key=lambda row: -abs(row["total"].value)
    )
