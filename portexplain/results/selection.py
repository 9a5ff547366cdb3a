"""The result of `select`: backward elimination, evaluated on a later holdout window."""

from collections.abc import Iterator

from portexplain.errors import INTERRUPTED_EXIT_CODE
from portexplain.results.result import Result, Window
from portexplain.results.shares import KIND_COLUMN, Kind
from portexplain.results.table import Column, Table
from portexplain.results.values import JsonObject, MetricInfo, Model, Share


class Step(Model):
    """The policy after one more player is dropped. The first step drops none."""

    dropped: str | None = None
    kind: Kind | None = None
    share: Share | None = None  # of the primary metric, when the player was dropped
    choice: dict[str, float]  # metrics on the selection window
    later: dict[str, float]  # metrics on the holdout window


class Selection(Result):
    """The players to drop from a policy, in order, with the metrics after each step."""

    title: str
    metrics: tuple[MetricInfo, ...]  # the first is the primary metric, which selects the players
    choice_window: Window
    later_window: Window
    steps: tuple[Step, ...]
    backtests: int
    # Backtests of partial coalitions that went bankrupt or exceeded 3x the policy's leverage.
    bankrupt: int = 0
    highly_levered: int = 0
    interrupted: bool = False  # if so, `steps` holds the completed steps
    sentences: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(step.dropped for step in self.steps if step.dropped is not None)

    @property
    def coalition_warnings(self) -> tuple[str, ...]:
        return self.sentences[:1] if self.bankrupt or self.highly_levered else ()

    @property
    def exit_code(self) -> int:
        return INTERRUPTED_EXIT_CODE if self.interrupted else 0

    def build_json_fields(self) -> JsonObject:
        return {"dropped": self.dropped} | super().build_json_fields()

    def get_headline_values(self) -> dict[str, float]:
        holdout_values = {f"{name}_later": value for name, value in self.steps[-1].later.items()}
        return {"dropped": len(self.dropped)} | holdout_values

    def iter_tables(self) -> Iterator[Table]:
        yield self.build_main_table()

    def build_main_table(self) -> Table:
        """Return one row per step, with each metric on both windows."""
        primary, choice, later = self.metrics[0], self.choice_window, self.later_window
        columns = [
            Column("step", None, "count"),
            Column("dropped", "Dropped"),
            KIND_COLUMN,
            Column("share", "Its share", "share", primary, export_names=("share",)),
            *(
                Column(
                    f"{metric.name}_{window}",
                    f"{metric.label} {window_label}",
                    "level",
                    metric,
                    precision_from=(f"{metric.name}_choice", f"{metric.name}_later"),
                    group=metric.name,
                )
                for window, window_label in (("choice", "seen"), ("later", "unseen"))
                for metric in self.metrics
            ),
        ]
        rows = [
            {"step": index, "dropped": step.dropped, "kind": step.kind, "share": step.share}
            | {f"{name}_choice": value for name, value in step.choice.items()}
            | {f"{name}_later": value for name, value in step.later.items()}
            for index, step in enumerate(self.steps)
        ]
        description = (
            f"Each step drops the player whose share of {primary.label} was the most harmful from "
            f"{choice.start} to {choice.end} (seen). The later window, {later.start} to "
            f"{later.end} (unseen), played no part in the choice: judge the drops by it."
        )
        return Table("steps", columns, rows, description=description)
