"""The models and tables that an attribution and a diff share: players, interactions and checks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import Field

from portexplain.errors import INTERRUPTED_EXIT_CODE
from portexplain.results.result import Provenance, Result, Run, Window
from portexplain.results.table import (
    Column,
    Interval,
    Row,
    SummaryRow,
    Table,
    build_dated_table,
    build_share_columns,
    sum_rows,
)
from portexplain.results.values import (
    JsonObject,
    Metric,
    MetricInfo,
    Model,
    Range,
    Share,
    get_return_metric,
)

Kind = Literal["stock", "constraint", "objective", "edit"]
# A stock in the policy as written; under `absent: benchmark`, its active weight. "closed": an
# initial position that the policy closes out, and that the stock would keep if absent.
Position = Literal["held", "closed", "negligible", "never_held"]
Status = Literal["passed", "failed", "inconclusive", "skipped"]

FAILED_EXIT_CODE, INCONCLUSIVE_EXIT_CODE = 1, 3
PLAYER_COLUMN = Column("name", "Name")
KIND_COLUMN = Column("kind", None)
# The fields of `Player` that map a metric to a model, which JSON nests under the metric.
_MODEL_FIELDS = ("bootstrap", "small_coalitions", "with_all_stocks")


class Edit(Model):
    """One difference between two policies, as short text. None: absent from that version."""

    path: str
    old: str | None = None
    new: str | None = None


class Player(Model):
    """A player's shares and auxiliary statistics. Every mapping is keyed by metric name."""

    name: str
    kind: Kind
    shares: dict[str, Share]
    # v(N) - v(N without i), and v({i}) - v({}).
    leave_one_out: dict[str, float] = Field(default_factory=dict)
    add_one: dict[str, float] = Field(default_factory=dict)
    bootstrap: dict[str, Range] = Field(default_factory=dict)
    # The part of the share earned while under a quarter of the other players are present.
    small_coalitions: dict[str, Share] = Field(default_factory=dict)
    # A term's share in the game of the terms alone, in which every stock is present.
    with_all_stocks: dict[str, Share] = Field(default_factory=dict)
    # Statistics of the grand coalition's backtest:
    position: Position | None = None  # of a stock
    average_weight: float | None = None
    average_active_weight: float | None = None  # less the benchmark's, under `absent: benchmark`
    contributions: dict[str, float] = Field(default_factory=dict)  # of a stock
    profit: float | None = None  # return contribution: the annualized mean of weight x return
    binds: float | None = None  # the fraction of periods in which a constraint was active
    # In a diff: one edit, or several that depend on each other.
    edits: tuple[Edit, ...] = ()
    joined_because: str | None = None

    @property
    def is_held(self) -> bool:
        """Whether this is a stock in which the policy has a material position."""
        return self.position == "held"

    @property
    def is_substitute(self) -> bool:
        """Whether this is a stock whose share, if any, arises only while others are absent."""
        return self.position in ("negligible", "never_held")

    def build_json_fields(self) -> JsonObject:
        """Return the scalar fields and the edits, followed by one object per metric."""
        by_metric = {"shares", "leave_one_out", "add_one", "contributions", *_MODEL_FIELDS}
        fields = self.model_dump(exclude={*by_metric, "edits"}, exclude_none=True)
        if self.edits:
            fields["edits"] = [edit.model_dump() for edit in self.edits]
        return fields | {metric: self._build_metric_fields(metric) for metric in self.shares}

    def _build_metric_fields(self, metric: str) -> JsonObject:
        fields = self.shares[metric].model_dump()
        if metric in self.leave_one_out:
            fields["leave_one_out"] = self.leave_one_out[metric]
        if metric in self.add_one:
            fields["add_one"] = self.add_one[metric]
        if metric in self.contributions:
            fields["contribution"] = self.contributions[metric]
        for name in _MODEL_FIELDS:
            if metric in (models := getattr(self, name)):
                fields[name] = models[metric].model_dump()
        return fields


class Interaction(Model):
    """A pair's Shapley interaction index by metric: its joint effect beyond the separate ones."""

    first: str
    second: str
    shares: dict[str, Share]


class Curves(Model):
    """The portfolio's value on every date of the market data, starting at 1."""

    dates: tuple[str, ...]
    full: tuple[float, ...]
    baseline: tuple[float, ...] | None = None
    benchmark: tuple[float, ...] | None = None  # at no cost

    def build_table(self) -> Table:
        series = self.model_dump(exclude={"dates"}, exclude_none=True)
        return build_dated_table("curves", self.dates, series)


class CheckOutcome(Model):
    """One check applied to one value. A check on "*" has an outcome for each player."""

    metric: MetricInfo
    # The policy as written, a player's share, the whole change, or an edit's share of it.
    scope: Literal["policy", "player", "total", "edit"]
    subject: str | None = None  # the player or the edit
    min: float | None = None
    max: float | None = None
    observed: Share
    status: Status
    where: str = ""  # "policy.yaml:12"
    confidence: float | None = None  # None: the observed value is judged
    test_count: int = 1  # the outcomes of one check on "*", for which its test is corrected
    # The test's one-sided bounds. None without `confidence`, or if the window is too short.
    bootstrap: Range | None = None


class LoosenedCheck(Model):
    """A check of the old policy that the new one weakens or, if `new` is None, removes."""

    old: str
    new: str | None = None


class SharesResult(Result):
    """A result in which, for each metric, the baseline plus the players' shares equals `full`."""

    title: str  # the policy's file name; in a diff, "old.yaml -> new.yaml"
    run: Run
    window: Window
    metrics: tuple[Metric, ...]  # the first is the primary metric, which orders the reports
    players: tuple[Player, ...]
    sentences: tuple[str, ...] = ()  # the findings
    notes: tuple[str, ...] = ()  # about the data and the run
    checks: tuple[CheckOutcome, ...] = ()
    interactions: tuple[Interaction, ...] = ()  # the strongest first
    curves: Curves | None = None
    provenance: Provenance = Field(default_factory=Provenance)

    @property
    def exit_code(self) -> int:
        if self.run.stopped == "interrupted":
            return INTERRUPTED_EXIT_CODE
        statuses = {outcome.status for outcome in self.checks}
        if "failed" in statuses:
            return FAILED_EXIT_CODE
        return INCONCLUSIVE_EXIT_CODE if "inconclusive" in statuses else 0

    @property
    def substitute_names(self) -> frozenset[str]:
        return frozenset(player.name for player in self.players if player.is_substitute)

    def metric(self, name: str) -> Metric:
        """Return the metric called `name`, or raise KeyError."""
        return {metric.name: metric for metric in self.metrics}[name]

    def player(self, name: str) -> Player:
        """Return the player called `name`, or raise KeyError."""
        return {player.name: player for player in self.players}[name]

    def get_headline_values(self) -> dict[str, float]:
        return {"players": len(self.players)} | {
            metric.name: metric.full for metric in self.metrics
        }

    def iter_data_tables(self) -> Iterator[Table]:
        yield _build_level_table(self.metrics)
        if self.checks:
            yield _build_check_table(self.checks)
        if self.curves:
            yield self.curves.build_table()

    def with_run(self, **changes: Any) -> Self:
        return self.model_copy(update={"run": self.run.model_copy(update=changes)})

    def with_note(self, note: str) -> Self:
        return self.model_copy(update={"notes": (*self.notes, note)})

    def build_json_fields(self) -> JsonObject:
        top_level = {"estimator", "exact", "backtests"}
        remaining = self.model_dump(exclude={"metrics", "players", "run"}, exclude_none=True)
        return {
            **self.run.model_dump(include=top_level),
            "metrics": {
                metric.name: metric.model_dump(exclude={"name"}, exclude_none=True)
                for metric in self.metrics
            },
            "players": [player.build_json_fields() for player in self.players],
            "run": self.run.model_dump(exclude=top_level, exclude_none=True),
            **{key: value for key, value in remaining.items() if value != ()},
        }


def _build_level_table(metrics: Sequence[Metric]) -> Table:
    names = ("baseline", "full", "change")
    columns = [Column("metric", None, "metric"), *(Column(name, None, "level") for name in names)]
    rows = [{"metric": m} | {name: getattr(m, name) for name in names} for m in metrics]
    return Table("metrics", columns, rows)


def _build_check_table(outcomes: Sequence[CheckOutcome]) -> Table:
    columns = [
        Column("metric", None, "metric"),
        *(Column(name, None) for name in ("scope", "subject")),
        *(Column(name, None, "level") for name in ("min", "max")),
        Column("observed", None, "share"),
        *(Column(name, None) for name in ("status", "where")),
        Column("confidence", None, "number"),
        Column("bootstrap", None, "interval"),
    ]
    rows = [
        dict(outcome) | {"bootstrap": (bounds := outcome.bootstrap) and (bounds.low, bounds.high)}
        for outcome in outcomes
    ]
    return Table("checks", columns, rows)


def build_player_table(result: SharesResult) -> Table:
    """Return each player's shares, and the auxiliary statistics that any player has."""
    rows = [_build_player_row(player) for player in result.players]
    present_names = {name for row in rows for name in row}
    columns = [
        PLAYER_COLUMN,
        KIND_COLUMN,
        *build_share_columns(result.metrics),
        *(column for column in _iter_auxiliary_columns(result) if column.name in present_names),
    ]
    return Table("shares", columns, rows)


def _build_player_row(player: Player) -> Row:
    return {
        "name": player.name,
        "kind": player.kind,
        **player.shares,
        **player.model_dump(include={"average_weight", "profit", "binds"}, exclude_none=True),
        **{f"{name}_leave_one_out": value for name, value in player.leave_one_out.items()},
        **{f"{name}_add_one": value for name, value in player.add_one.items()},
        **{f"{name}_contribution": value for name, value in player.contributions.items()},
    }


def _iter_auxiliary_columns(result: SharesResult) -> Iterator[Column]:
    yield Column("average_weight", "Average weight", "weight", is_additive=True)
    unit = get_return_metric(result.metrics)
    yield Column("profit", "Return contrib.", "change", unit, is_additive=True)
    for metric in result.metrics:
        name, label = metric.name, metric.label
        yield Column(f"{name}_leave_one_out", f"{label} leave-one-out", "change", metric)
        yield Column(f"{name}_add_one", f"{label} add-one", "change", metric)
        yield Column(
            f"{name}_contribution", f"{label} contrib.", "change", metric, is_additive=True
        )
    yield Column("binds", "Binding", "frequency")


def build_reconciliation_rows(
    metrics: Sequence[Metric],
    baseline_label: str,
    rows_by_label: Mapping[str, Sequence[Row]],
    full_label: str,
) -> list[SummaryRow]:
    """Return a footer that reads: the baseline + each sum in `rows_by_label` = the full value."""
    columns = build_share_columns(metrics)
    baseline = {metric.name: metric.baseline for metric in metrics}
    full = {metric.name: metric.full for metric in metrics}
    return [
        SummaryRow(f"  {baseline_label}", baseline, is_level=True),
        *(
            SummaryRow(f"+ {label}", sum_rows(columns, rows))
            for label, rows in rows_by_label.items()
        ),
        SummaryRow(f"= {full_label}", full, is_level=True),
    ]


def build_bootstrap_table(result: SharesResult, total_label: str) -> Table:
    """Return each player's bootstrap range and, under `total_label`, each metric's own."""
    players = result.players
    columns = [
        Column(f"{metric.name}_bootstrap", metric.label, "interval", metric)
        for metric in result.metrics
        if any(metric.name in player.bootstrap for player in players)
    ]
    rows = [{"name": player.name} | _build_intervals(player.bootstrap) for player in players]
    totals = _build_intervals({m.name: m.bootstrap for m in result.metrics if m.bootstrap})
    shares = {player.name: player.shares[result.metrics[0].name].value for player in players}
    return Table(
        "bootstrap",
        [PLAYER_COLUMN, *columns],
        rows,
        [SummaryRow(total_label, totals)] if totals else [],
        title="Luck of the market (bootstrap)",
        sort_key=lambda row: -shares[row["name"]],
    )


def _build_intervals(ranges: Mapping[str, Range]) -> dict[str, Interval]:
    return {
        f"{name}_bootstrap": Interval(bounds.low, bounds.high, bool(bounds.significant))
        for name, bounds in ranges.items()
    }


def build_interaction_table(result: SharesResult) -> Table:
    """Return one row per pair. `result.interactions` must not be empty."""
    metrics = [metric for metric in result.metrics if metric.name in result.interactions[0].shares]
    primary = metrics[0]
    columns = [
        Column("pair", "Pair"),
        Column("relation", "Act as"),
        *build_share_columns(metrics, has_bars=False),
    ]
    rows = [
        {
            "pair": f"{pair.first} & {pair.second}",
            "relation": _classify_interaction(primary, pair.shares[primary.name]),
            **pair.shares,
        }
        for pair in result.interactions
    ]
    return Table(
        "interactions",
        columns,
        rows,
        title="Strongest pairs",
        description="What a pair adds beyond its two members apart. Complements do more for "
        f"{primary.label} together; of two substitutes, each adds less once the other is there.",
        sort_key=lambda row: -abs(row[primary.name].value),
    )


def _classify_interaction(metric: MetricInfo, share: Share) -> str:
    if not share.is_significant:
        return "unclear"
    return "complements" if (share.value > 0) == metric.higher_is_better else "substitutes"


def pivot_interactions(result: SharesResult) -> Table:
    """Return the interactions with one row per player and one column per metric and partner."""
    metrics = {metric.name: metric for metric in result.metrics}
    columns: dict[str, Column] = {}
    values: dict[str, dict[str, float]] = defaultdict(dict)
    for pair in result.interactions:
        for player, partner in ((pair.first, pair.second), (pair.second, pair.first)):
            for metric, share in pair.shares.items():
                name = f"{metric}_with_{partner}"
                columns[name] = Column(name, None, "change", metrics[metric])
                values[player][name] = share.value
    rows = [{"name": player, **row} for player, row in values.items()]
    return Table("interactions_by_player", [PLAYER_COLUMN, *columns.values()], rows)
