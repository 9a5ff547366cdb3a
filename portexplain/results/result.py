"""The base class of results, and the metadata of the run that produced one."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field

from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_suggestion
from portexplain.results.table import Table
from portexplain.results.values import JsonObject, Model

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

JSON_SCHEMA_VERSION = 1
MAX_HEADLINE_VALUES = 5

Stopped = Literal["exact", "precision", "budget", "limit", "interrupted"]


class Provenance(Model):
    """The inputs, versions and options that reproduce a result."""

    policy_hashes: dict[str, str] = Field(default_factory=dict)  # file name -> SHA-256
    policies: dict[str, str] = Field(default_factory=dict)  # file name -> text, if requested
    data: dict[str, str] = Field(default_factory=dict)  # file name -> SHA-256
    versions: dict[str, str] = Field(default_factory=dict)  # package -> version
    options: dict[str, str] = Field(default_factory=dict)  # "--budget" -> "4000"; a flag maps to ""


class Result(Model):
    """The output of one command.

    JSON is serialized from the model's fields. All other formats read its tables, which are built
    on demand rather than cached, because `model_copy` would copy a stale cache.
    """

    custom_title: str | None = None  # replaces the report's heading; `title` in `to_dict`
    provenance: Provenance | None = None

    def with_title(self, title: str) -> Self:
        """Return a copy whose reports are named `title`."""
        fields = type(self).model_fields.keys() & {"title", "custom_title"}
        return self.model_copy(update=dict.fromkeys(fields, title))

    @property
    def evaluated_window(self) -> Window | None:
        """The result's window if `evaluate` chose it, and otherwise None."""
        window: Window | None = getattr(self, "window", None)
        return window if window and window.backtest_start else None

    @abstractmethod
    def iter_tables(self) -> Iterator[Table]:
        """Yield the tables of the terminal, Markdown and HTML reports, in order."""

    @abstractmethod
    def build_main_table(self) -> Table:
        """Return the table that CSV and `to_frame` export."""

    def build_json_fields(self) -> JsonObject:
        """Return the keys of `to_dict` that follow the schema version."""
        return self.model_dump(exclude_none=True)

    def to_dict(self) -> JsonObject:
        """Return what `--format json` prints. A number that is not finite becomes None."""
        fields = self.build_json_fields()
        if title := fields.pop("custom_title", None):
            fields["title"] = title
        if provenance := fields.pop("provenance", None):
            fields["provenance"] = provenance  # last, after the subclass's fields
        return _replace_non_finite({"schema": JSON_SCHEMA_VERSION, **fields})

    def iter_data_tables(self) -> Iterator[Table]:
        """Yield the tables that only `to_frame` exports, such as time series."""
        yield from ()

    @property
    def table_names(self) -> tuple[str, ...]:
        """The names that `to_frame` accepts."""
        return tuple(self._index_tables())

    def _index_tables(self) -> dict[str, Table]:
        """Return the tables by name. The main table replaces a report's narrower one."""
        tables: dict[str, Table] = {}
        for table in (self.build_main_table(), *self.iter_tables(), *self.iter_data_tables()):
            tables.setdefault(table.name, table)
        return tables

    def to_frame(self, table: str | None = None) -> pd.DataFrame:
        """Return a table, unrounded and indexed by its first column. Dates are a DatetimeIndex.

        Args:
            table: One of `table_names`. By default the first, which CSV exports too.

        Raises:
            InputError: The result has no such table.
        """
        return self.select_table(table).to_frame()

    def select_table(self, name: str | None) -> Table:
        """Return the table `name`, or the main table for None. Raises InputError if unknown."""
        if name is None:
            return self.build_main_table()
        tables = self._index_tables()
        if name not in tables:
            raise InputError(
                f"{format_option('table')} is {name!r}, but this {type(self).__name__} has no such "
                f"table.{format_suggestion(str(name), tables)} Its tables are {', '.join(tables)}."
            )
        return tables[name]

    def plot(self) -> Figure:
        """Return the main charts as a matplotlib Figure. It is not registered with pyplot."""
        from portexplain.report.plot import plot_result

        return plot_result(self)

    def _repr_html_(self) -> str:
        from portexplain.report.output import render_notebook_html

        return render_notebook_html(self)

    def get_headline_values(self) -> dict[str, float]:
        """Return the few numbers that `repr` shows, by name."""
        return {}

    def get_title(self) -> str:
        return self.custom_title or getattr(self, "title", "")

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        """Replace the fields in `repr`, `str` and pretty printers, where they would fill pages."""
        if title := self.get_title():
            yield "title", title
        for name, value in islice(self.get_headline_values().items(), MAX_HEADLINE_VALUES):
            yield name, value if isinstance(value, int) else float(f"{value:.4g}")
        if self.exit_code:
            yield "exit_code", self.exit_code

    def __str__(self) -> str:
        return repr(self)

    @property
    def coalition_warnings(self) -> tuple[str, ...]:
        """The findings on bankruptcy and high leverage, which qualify every number."""
        return ()

    @property
    def exit_code(self) -> int:
        return 0


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return value


class Verification(Model):
    """A replay of coalitions on cvxportfolio's simulator, all of which were within tolerance."""

    coalitions: int
    largest_difference: float  # in a period's return
    tolerance: float


class Run(Model):
    """The estimator, engine and diagnostics of an attribution or a diff."""

    estimator: str
    exact: bool
    backtests: int  # distinct backtests used for the shares
    stopped: Stopped
    engine: str
    seed: int = 0
    precision: float | None = None
    pair_backtests: int | None = None  # distinct backtests used for the interactions
    gave_way: int = 0  # backtests in which coupling constraints were relaxed
    fell_back: int = 0  # backtests in which the fallback solver solved a period
    bankrupt: int = 0  # backtests of partial coalitions whose value reached zero
    highly_levered: int = 0  # backtests that exceeded three times the policy's own leverage
    highest_leverage: float | None = None
    verification: Verification | None = None


class Window(Model):
    """The first and the last valuation that the metrics cover, as ISO dates."""

    start: str
    end: str
    periods: int
    rebalance: str = "daily"
    periods_per_year: float | None = None  # annualizes the metrics; None in older results
    # With `evaluate`: the whole backtest's first trade and last valuation.
    backtest_start: str | None = None
    backtest_end: str | None = None
