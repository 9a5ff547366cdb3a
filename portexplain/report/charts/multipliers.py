"""A chart of each constraint's multiplier over time."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from portexplain.report.charts import style
from portexplain.report.charts.lines import TimeSeries, plot_time_series
from portexplain.results.multipliers import MultiplierHistory
from portexplain.results.table import DISPLAY_TOLERANCE

MAX_CHARTS = 8


def plot_multipliers(history: MultiplierHistory) -> Iterator[Figure]:
    """Plot the constraints that bind most often, each on its own axis since their units differ."""
    series = {name: np.array(each.values) for name, each in history.constraints.items()}
    counts = {name: (np.abs(values) > DISPLAY_TOLERANCE).sum() for name, values in series.items()}
    for name in sorted(filter(counts.get, counts), key=lambda name: -counts[name])[:MAX_CHARTS]:
        line = TimeSeries(name, series[name], style.GOOD_COLOR)
        yield plot_time_series(f"Multiplier of {name}", history.dates, [line])
