"""The result of `benchmark`, which scores estimators against exact values, and its tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from portexplain.results.result import Result, Verification, Window
from portexplain.results.table import Column, ColumnKind, Row, SampleMean, Table
from portexplain.results.values import MetricInfo, Model

ALL: Literal["all"] = "all"

# Each family's plain sampler and its antithetic form.
ANTITHETIC_PAIRS = {
    "regression": ("kernel", "kernel-paired"),
    "permutations": ("permutation-improved", "antithetic"),
    "multilinear": ("owen", "owen-halved"),
}

_SCORE_COLUMNS = (
    Column("estimator", "Estimator"),
    Column("game", "Game"),
    Column("metric", "Metric"),
    Column("budget", "Budget", "count"),
    Column("coalitions", "Coalitions", "number"),
    Column("mse", "MSE", "error"),
    Column("relative_mse", "Relative MSE", "error"),
    Column("spearman", "Spearman", "correlation"),
    Column("rank", "Mean rank", "number"),
)


class BenchmarkGame(Model):
    """A game whose players are `stocks`. All other stocks are always present."""

    number: int
    stocks: tuple[str, ...]
    exact: dict[str, tuple[float, ...]]  # metric -> each stock's Shapley value
    constant: tuple[str, ...]  # the metrics that no coalition changes, which are not scored
    skipped: bool  # every metric is constant


class Score(Model):
    """Means and standard deviations over the seeds. `all` averages games or metrics first."""

    estimator: str
    game: int | Literal["all"]
    metric: str
    budget: int
    coalitions: float  # the mean number of distinct coalitions evaluated
    mse: float | None  # None across metrics, whose units differ
    mse_deviation: float | None
    relative_mse: float  # MSE divided by the mean square of the exact values
    relative_mse_deviation: float
    spearman: float | None  # None if the exact values are all equal
    spearman_deviation: float | None
    rank: float  # by MSE among the estimators that ran; ties get their mean rank


class Ablation(Model):
    """The relative MSE of a family without and with antithetic sampling."""

    family: str
    budget: int
    plain: str
    antithetic: str
    plain_error: float
    antithetic_error: float

    @property
    def error_ratio(self) -> float:
        """Plain over antithetic error: infinite if only the latter is zero, NaN if both are."""
        if self.antithetic_error:
            return self.plain_error / self.antithetic_error
        return math.inf if self.plain_error else math.nan


class EstimatorBenchmark(Result):
    """The scores of each estimator by game, metric and budget."""

    title: str
    window: Window
    metrics: tuple[MetricInfo, ...]
    estimators: tuple[str, ...]
    budgets: tuple[int, ...]
    seed: int
    repeats: int
    games: tuple[BenchmarkGame, ...]
    ablation: tuple[Ablation, ...]
    # An estimator has no score at a budget below its minimum.
    scores: tuple[Score, ...]
    verification: Verification | None = None

    def group_scores(self, metric: str = ALL) -> dict[str, dict[int, Score]]:
        """Return estimator -> budget -> score over all games, the most accurate estimator first."""
        scores: dict[str, dict[int, Score]] = {}
        for score in self.scores:
            if score.game == ALL and score.metric == metric:
                scores.setdefault(score.estimator, {})[score.budget] = score
        return dict(sorted(scores.items(), key=lambda item: item[1][self.budgets[-1]].relative_mse))

    def iter_tables(self) -> Iterator[Table]:
        if self.ablation:
            yield _build_ablation_table(self)
        yield _build_ranking_table(self)
        for metric in self.metrics:
            yield from _iter_convergence_tables(self, metric)

    def build_main_table(self) -> Table:
        return Table("scores", _SCORE_COLUMNS, [_build_score_row(score) for score in self.scores])


def _build_score_row(score: Score) -> Row:
    return {
        **score.model_dump(include={"estimator", "game", "metric", "budget", "coalitions", "rank"}),
        "mse": SampleMean(score.mse, score.mse_deviation),
        "relative_mse": SampleMean(score.relative_mse, score.relative_mse_deviation),
        "spearman": SampleMean(score.spearman, score.spearman_deviation),
    }


def _build_ranking_table(result: EstimatorBenchmark) -> Table:
    budget = result.budgets[-1]
    rows = [_build_score_row(scores[budget]) for scores in result.group_scores().values()]
    title = f"Ranking at {budget:,} distinct coalitions, over all games and metrics"
    table = Table("ranking", _SCORE_COLUMNS, rows, title=title)
    return table.select_columns(["estimator", "relative_mse", "spearman", "rank"])


def _build_ablation_table(result: EstimatorBenchmark) -> Table:
    ratios: dict[str, dict[int, float]] = {}
    for ablation in result.ablation:
        pair = f"{ablation.plain} / {ablation.antithetic}"
        ratios.setdefault(pair, {})[ablation.budget] = ablation.error_ratio
    title = "Antithetic sampling: how many times lower the relative MSE is with it"
    key_column = Column("pair", "Without / with")
    return _pivot_by_budget("ablation", title, key_column, "error_ratio", result.budgets, ratios)


def _iter_convergence_tables(result: EstimatorBenchmark, metric: MetricInfo) -> Iterator[Table]:
    if not (scores := result.group_scores(metric.name)):
        return
    statistics: tuple[tuple[str, str, ColumnKind], ...] = (
        ("mse", "mean squared error", "error"),
        ("spearman", "Spearman correlation", "correlation"),
    )
    for name, label, kind in statistics:
        values = {
            estimator: {budget: _build_score_row(score)[name] for budget, score in curve.items()}
            for estimator, curve in scores.items()
        }
        title = f"{metric.label}: {label} by distinct coalitions"
        yield _pivot_by_budget(
            f"{metric.name}_{name}", title, _SCORE_COLUMNS[0], kind, result.budgets, values
        )


def _pivot_by_budget(
    name: str,
    title: str,
    key_column: Column,
    kind: ColumnKind,
    budgets: Sequence[int],
    values: Mapping[str, Mapping[int, Any]],
) -> Table:
    """Return `values` (key -> budget -> value) with a row per key and a column per budget."""
    columns = [key_column, *(Column(str(budget), f"{budget:,}", kind) for budget in budgets)]
    rows = [
        {key_column.name: key} | {str(budget): value for budget, value in curve.items()}
        for key, curve in values.items()
    ]
    return Table(name, columns, rows, title=title)
