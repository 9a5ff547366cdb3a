"""The 95% range of each edit's share, from the resampling columns of the estimate."""

from portexplain.analysis.significance import find_significant_rows
from portexplain.arrays import FloatArray
from portexplain.games.paired import RANGE_CONFIDENCE, PairedResampler
from portexplain.results.diff import Diff
from portexplain.results.shares import Player
from portexplain.results.values import MIN_SIGNIFICANT_SHARE, Range
from portexplain.shapley.interface import Estimate

WINDOW_PATHS = ("backtest.start", "backtest.end")


def is_window_edit(player: Player) -> bool:
    return any(edit.path in WINDOW_PATHS for edit in player.edits)


def add_paired_ranges(result: Diff, estimate: Estimate, resampler: PairedResampler | None) -> Diff:
    """Return `result` with the range of each edit's share and of the whole change.

    An edit to the window compares different periods, so neither it nor the whole change has one.
    """
    if not resampler or not resampler.column_count or not result.players:
        return result

    def compute_range(column: int, payoffs: FloatArray, may_be_significant: bool = True) -> Range:
        name = result.metrics[column].name
        bounds = resampler.compute_bounds(name, payoffs[[column]], payoffs[None], RANGE_CONFIDENCE)
        assert bounds is not None
        low, high = bounds.low.item(), bounds.high.item()
        excludes_zero = max(low, -high) > MIN_SIGNIFICANT_SHARE
        return Range(low=low, high=high, significant=excludes_zero and may_be_significant)

    rows = [row for row, player in enumerate(result.players) if not is_window_edit(player)]
    ranges: list[dict[str, Range]] = [{} for _ in result.players]
    metrics, shares = list(result.metrics), estimate.values
    for column, metric in enumerate(result.metrics):
        bounds = resampler.compute_bounds(metric.name, shares[:, column], shares, RANGE_CONFIDENCE)
        significant = find_significant_rows(estimate, column, bounds)
        for row in rows:
            ranges[row][metric.name] = compute_range(column, shares[row], significant[row])
        if len(rows) == len(result.players):
            total = compute_range(column, estimate.full - estimate.baseline)
            metrics[column] = metric.model_copy(update={"bootstrap": total})
    players = tuple(
        player.model_copy(update={"bootstrap": each})
        for player, each in zip(result.players, ranges, strict=True)
    )
    return result.model_copy(update={"metrics": tuple(metrics), "players": players})
