"""The 95% ranges of one portfolio's own ratios, which need no further backtest."""

from portexplain.analysis import records
from portexplain.games.confidence import compute_studentized_bounds
from portexplain.games.metrics import METRICS, MetricInputs
from portexplain.games.paired import MIN_RESAMPLED_PERIODS, RANGE_CONFIDENCE, compute_influence
from portexplain.results.performance import RatioRange


def compute_ratio_ranges(inputs: MetricInputs) -> tuple[RatioRange, ...]:
    """Return the Sharpe ratio and any information ratio of the first backtest in `inputs`."""
    if inputs.period_count < MIN_RESAMPLED_PERIODS:
        return ()
    has_benchmark = len(inputs.returns) > 1  # it is the second backtest
    ranges = []
    for name in ("sharpe", "information_ratio") if has_benchmark else ("sharpe",):
        value, influence = METRICS[name].function(inputs)[:1], compute_influence(inputs, name)[:1]
        low, high = compute_studentized_bounds(value, influence, RANGE_CONFIDENCE, seed=0)
        info = records.get_metric_info(name).model_dump()
        ranges.append(RatioRange(**info, value=value.item(), low=low.item(), high=high.item()))
    return tuple(ranges)
