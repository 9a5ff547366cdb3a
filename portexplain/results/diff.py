"""The result of `diff`, and its tables. The baseline is the old policy; the players are edits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from portexplain.formatting import format_count
from portexplain.results.result import Window
from portexplain.results.shares import (
    KIND_COLUMN,
    PLAYER_COLUMN,
    Kind,
    LoosenedCheck,
    Player,
    SharesResult,
    build_bootstrap_table,
    build_interaction_table,
    build_player_table,
    build_reconciliation_rows,
    pivot_interactions,
)
from portexplain.results.table import (
    DISPLAY_TOLERANCE,
    Column,
    Interval,
    Proportion,
    Row,
    SummaryRow,
    Table,
    build_metric_table,
    build_share_columns,
    join_tables,
    sum_rows,
)
from portexplain.results.values import JsonObject, Metric, MetricInfo, Model, Share


class ShareMove(Model):
    """A stock's or term's shares in each version, by metric. None: not a player in that version."""

    name: str
    kind: Kind
    old: dict[str, Share] | None
    new: dict[str, Share] | None
    change: dict[str, Share]


class ShareMoves(Model):
    """The changes of the baseline and of each player's share, which sum to the total change."""

    old_baseline: dict[str, float]
    new_baseline: dict[str, float]
    players: tuple[ShareMove, ...]
    warnings: tuple[str, ...] = ()  # on bankrupt or highly levered coalitions of either version

    @property
    def baseline_change(self) -> dict[str, float]:
        return {name: self.new_baseline[name] - old for name, old in self.old_baseline.items()}


class WindowDiff(Model):
    """The comparison repeated on one window."""

    window: Window
    old: dict[str, float]
    new: dict[str, float]
    shares: dict[str, dict[str, Share]]  # edit -> metric -> share


class Windows(Model):
    each: tuple[WindowDiff, ...]
    mean: dict[str, dict[str, Share]]  # edit -> metric -> mean share, with its 95% interval


class EffectCurve(Model):
    """The emulator's main effect of a numeric setting on a metric, from old value to new."""

    edit: str
    metric: str
    settings: tuple[float, ...]
    effect: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]


class UnversionedInput(Model):
    """An input of the old policy that the base commit lacks. Both versions read it as it is."""

    name: str
    reason: str


class Diff(SharesResult):
    """The shares of the edits between two policies in the change of each metric."""

    unversioned: tuple[UnversionedInput, ...] = ()
    # Why the old policy is missing or cannot run. There are then no edits, and baselines are NaN.
    old_error: str | None = None
    loosened: tuple[LoosenedCheck, ...] = ()
    share_moves: ShareMoves | None = None
    windows: Windows | None = None
    effects: tuple[EffectCurve, ...] = ()

    @property
    def coalition_warnings(self) -> tuple[str, ...]:
        return self.share_moves.warnings if self.share_moves else ()

    def list_warnings(self) -> list[str]:
        """Return the limits of the comparison, with which every format starts."""
        warnings = [
            f"{each.name} has no old version ({each.reason}), so a change to it is not seen."
            for each in self.unversioned
        ]
        if self.old_error:
            warnings.append(
                "The old policy is missing or cannot run, so nothing is compared and checks with "
                f"`change` are skipped. {self.old_error}"
            )
        return warnings

    def without_old_policy(self, title: str, old_error: str) -> Self:
        """Return a diff of the new policy with itself as one whose old policy is unknown."""
        metrics = tuple(
            Metric(**each.model_dump(include={*MetricInfo.model_fields, "full"}), baseline=math.nan)
            for each in self.metrics
        )
        curves = self.curves and self.curves.model_copy(update={"baseline": None})
        changes = {"title": title, "old_error": old_error, "metrics": metrics, "curves": curves}
        return self.model_copy(update=changes)

    def build_json_fields(self) -> JsonObject:
        warnings = self.list_warnings()
        return ({"warnings": warnings} if warnings else {}) | super().build_json_fields()

    def sort_players(self) -> list[Player]:
        """Return the players by descending magnitude of their share of the primary metric."""
        name = self.metrics[0].name
        # Rounding keeps solver error from reordering ties.
        return sorted(self.players, key=lambda player: -round(abs(player.shares[name].value), 9))

    def iter_tables(self) -> Iterator[Table]:
        ranks = {player.name: rank for rank, player in enumerate(self.sort_players())}

        def sort_by_rank(table: Table) -> Table:
            return replace(table, sort_key=lambda row: ranks[row["name"]])

        if self.players:
            yield sort_by_rank(_build_share_table(self))
        else:
            yield build_metric_table((metric, metric.full) for metric in self.metrics)
        if any(player.edits for player in self.players):
            yield sort_by_rank(_build_edit_table(self.players))
        if any(player.bootstrap for player in self.players):
            yield sort_by_rank(_build_range_table(self))
        if self.interactions:
            yield build_interaction_table(self)
        if self.share_moves:
            yield _build_share_move_table(self.share_moves, self.metrics)
        if self.windows and self.players:
            yield sort_by_rank(_build_window_mean_table(self, self.windows))
            yield sort_by_rank(_build_window_share_table(self, self.windows))

    def iter_data_tables(self) -> Iterator[Table]:
        yield from super().iter_data_tables()
        if self.effects:
            yield _build_effect_table(self.effects)

    def get_headline_values(self) -> dict[str, float]:
        changes = {f"{metric.name}_change": metric.change for metric in self.metrics}
        return {"edits": len(self.players)} | changes

    def build_main_table(self) -> Table:
        """Return a row per warning and per edit and, with `--shares`, per baseline and player."""
        tables = [build_player_table(self), pivot_interactions(self), _build_version_table(self)]
        tables += [_build_range_table(self), _build_total_range_table(self)]
        if self.windows:
            tables.append(_build_window_table(self, self.windows))
        table = join_tables(*tables)
        warning_rows = [{"name": each, "kind": "warning"} for each in self.list_warnings()]
        table = replace(table, rows=[*warning_rows, *table.rows])
        if not (moves := self.share_moves):
            return table
        baseline = {"name": "baseline", "kind": "baseline"} | {
            name: Share.from_exact_value(change) for name, change in moves.baseline_change.items()
        }
        move_rows = _build_share_move_table(moves, self.metrics).rows
        return replace(table, rows=[*table.rows, baseline, *move_rows])


def _build_share_table(result: Diff) -> Table:
    rows = build_player_table(result).rows
    return Table(
        "shares",
        [Column("name", "Edit"), *build_share_columns(result.metrics)],
        rows,
        build_reconciliation_rows(result.metrics, "Old policy", {"Edits": rows}, "New policy"),
        title="Shares of the change",
        description="A share is what an edit changes, on average, with and without the other "
        "edits. An absent edit keeps its old value.",
    )


def _build_range_table(result: Diff) -> Table:
    table = build_bootstrap_table(result, "Whole change")
    return replace(
        table,
        columns=[Column("name", "Edit"), *table.columns[1:]],
        description="The 95% range of each share when the periods of both versions are resampled "
        "together. A * marks one that can be told from zero, allowing for the number of edits.",
    )


def _build_total_range_table(result: Diff) -> Table:
    """Return the whole change's ranges on every edit's row, so that the rows remain additive."""
    intervals = {
        f"{metric.name}_total_bootstrap": Interval(bounds.low, bounds.high, False)
        for metric in result.metrics
        if (bounds := metric.bootstrap)
    }
    columns = [Column(name, None, "interval") for name in intervals]
    rows = [{"name": player.name, **intervals} for player in result.players]
    return Table("total_ranges", [PLAYER_COLUMN, *columns], rows)


def _build_edit_table(players: Sequence[Player]) -> Table:
    """Return one row per edit, with the name of the player that it belongs to."""
    columns = [
        Column("path", "Edit"),
        Column("name", None),
        Column("old", "Old", null_text="(none)"),
        Column("new", "New", null_text="(none)"),
    ]
    rows = [
        {"name": player.name} | edit.model_dump() for player in players for edit in player.edits
    ]
    return Table("edits", columns, rows, title="What changed")


def _build_effect_table(curves: Sequence[EffectCurve]) -> Table:
    names = ("setting", "effect", "effect_low", "effect_high")
    columns = [
        Column("edit", None),
        Column("metric", None),
        *(Column(name, None, "number") for name in names),
    ]
    rows = [
        {"edit": curve.edit, "metric": curve.metric, **dict(zip(names, point, strict=True))}
        for curve in curves
        for point in zip(curve.settings, curve.effect, curve.low, curve.high, strict=True)
    ]
    return Table("effects", columns, rows)


def _build_version_table(result: Diff) -> Table:
    """Return one row per player, with the old and the new text of all its edits."""
    rows = [
        {
            "name": player.name,
            "old": "; ".join(edit.old for edit in player.edits if edit.old is not None),
            "new": "; ".join(edit.new for edit in player.edits if edit.new is not None),
        }
        for player in result.players
    ]
    return Table("versions", [PLAYER_COLUMN, Column("old", "Old"), Column("new", "New")], rows)


def _build_share_move_table(moves: ShareMoves, metrics: Sequence[Metric]) -> Table:
    primary = metrics[0]
    change_columns = build_share_columns(metrics)
    version_columns = [
        Column(
            f"{version.lower()}_share",
            f"{version} share of {primary.label}",
            "share",
            primary,
            precision_from=(primary.name,),
            group="versions",
        )
        for version in ("Old", "New")
    ]
    rows = [
        {
            "name": move.name,
            "kind": move.kind,
            **move.change,
            "old_share": (move.old or {}).get(primary.name),
            "new_share": (move.new or {}).get(primary.name),
        }
        for move in moves.players
    ]
    summary_rows = [
        SummaryRow("  Baseline", moves.baseline_change),
        SummaryRow("+ Players", sum_rows(change_columns, rows)),
        SummaryRow("= Change", {metric.name: metric.change for metric in metrics}),
    ]
    description = "Each stock's and term's share in the new version, less its share in the old."
    if any(share.half_width for move in moves.players for share in move.change.values()):
        description += " ± is the 95% sampling interval."
    return Table(
        "share_moves",
        [PLAYER_COLUMN, KIND_COLUMN, *change_columns, *version_columns],
        rows,
        summary_rows,
        title="How the shares moved",
        description=description,
        sort_key=lambda row: -abs(row[primary.name].value),
    )


def _build_window_table(result: Diff, windows: Windows) -> Table:
    """Return one row per edit with, for each metric, its mean share and its share by window."""
    columns = [PLAYER_COLUMN]
    rows: list[dict[str, Any]] = [{"name": player.name} for player in result.players]
    for metric in result.metrics:
        mean_name, window_diffs = f"{metric.name}_mean", _map_window_columns(metric, windows)
        columns.append(
            Column(
                mean_name,
                metric.label,
                "share",
                metric,
                is_additive=True,
                export_names=(mean_name,),
            )
        )
        columns += [
            Column(name, diff.window.start, "change", metric, precision_from=tuple(window_diffs))
            for name, diff in window_diffs.items()
        ]
        for row in rows:
            row[mean_name] = windows.mean[row["name"]][metric.name]
            for name, diff in window_diffs.items():
                row[name] = diff.shares[row["name"]][metric.name].value
    return Table("windows", columns, rows)


def _map_window_columns(metric: Metric, windows: Windows) -> dict[str, WindowDiff]:
    return {f"{metric.name}_from_{diff.window.start}": diff for diff in windows.each}


def _build_window_mean_table(result: Diff, windows: Windows) -> Table:
    table = _build_window_table(result, windows)
    means = table.select_columns(f"{metric.name}_mean" for metric in result.metrics)
    return Table(
        "window_means",
        [Column("name", "Mean share"), *means.columns],
        table.rows,
        [SummaryRow("= Mean change", sum_rows(means.columns, table.rows))],
        title=f"Over {format_count(len(windows.each), 'window')}",
        description="The same comparison on consecutive windows: each edit's mean share, with the "
        f"95% interval of that mean, then its share of {result.metrics[0].label} in each window, "
        "by first day.",
    )


def _build_window_share_table(result: Diff, windows: Windows) -> Table:
    """Return each edit's share of the primary metric by window, and how often it was harmful."""
    metric = result.metrics[0]
    window_diffs = _map_window_columns(metric, windows)
    table = _build_window_table(result, windows).select_columns(window_diffs)
    sign = 1 if metric.higher_is_better else -1

    def add_harmful_count(row: Row) -> Row:
        harmful_count = sum(sign * row[name] < -DISPLAY_TOLERANCE for name in window_diffs)
        return {**row, "harmful": Proportion(harmful_count, len(window_diffs))}

    changes = {
        name: diff.new[metric.name] - diff.old[metric.name] for name, diff in window_diffs.items()
    }
    return Table(
        "window_shares",
        [
            Column("name", metric.label),
            Column("harmful", "Harmful in", "proportion"),
            *table.columns,
        ],
        [add_harmful_count(row) for row in table.rows],
        [SummaryRow("= Change", add_harmful_count(changes))],
    )
