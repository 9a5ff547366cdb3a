"""Calendar axes: time is to scale, and ticks fall on days, Mondays, months or years."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import date2num

from portexplain.arrays import FloatArray
from portexplain.report.charts import style

# Unlike `calendar.month_abbr`, independent of the locale.
MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MIN_TICK_SPACING = 44  # points, which fit "30 May" and a gap
_DAY_STEPS = (1, 2, 7, 14)
_MONTH_STEPS = (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200)


def to_positions(dates: Sequence[str]) -> FloatArray:
    """Return ISO `dates` as x coordinates, which are matplotlib's date numbers."""
    return np.asarray(date2num(np.array(dates, dtype="datetime64[s]")), dtype=float)


def configure_date_axis(axes: Axes, start: str, end: str, width: float) -> None:
    """Set the x axis to span the ISO dates `start` to `end`, with calendar ticks.

    Args:
        width: The approximate length of the axis in points, which limits the number of ticks.
    """
    low, high = to_positions([start, end])
    high = max(high, low + 1)
    first, last = date.fromisoformat(start[:10]), date.fromisoformat(end[:10])
    ticks = _choose_ticks(first, last, min_days=(high - low) * MIN_TICK_SPACING / width)
    axes.set_xticks(to_positions([tick.isoformat() for tick in ticks]), list(ticks.values()))
    axes.set_xlim(low, high)
    axes.tick_params(axis="x", bottom=True, length=3, pad=4, color=style.SECONDARY_COLOR)


def format_calendar_periods(periods: Sequence[str]) -> list[str]:
    """Return the tick labels of ascending `periods`, which are like "2021" or like "2021-03"."""
    if periods[0].isdigit():
        return list(periods)
    return list(_label_months([date.fromisoformat(f"{month}-01") for month in periods]).values())


def _choose_ticks(first: date, last: date, min_days: float) -> dict[date, str]:
    """Return the label of each tick, at the finest step of at least `min_days`."""
    if day_step := next((step for step in _DAY_STEPS if step >= min_days), None):
        # The ordinal 1 is a Monday.
        start = first + timedelta(days=(1 - first.toordinal()) % min(day_step, 7))
        days = [start + timedelta(days=k) for k in range(0, (last - start).days + 1, day_step)]
        return dict(_add_years({day: f"{day.day} {MONTH_NAMES[day.month - 1]}" for day in days}))
    step = next((step for step in _MONTH_STEPS if 30 * step >= min_days), _MONTH_STEPS[-1])
    months = [
        month
        for index in range(12 * first.year, 12 * last.year + 12)
        if index % step == 0 and first <= (month := date(index // 12, index % 12 + 1, 1)) <= last
    ]
    return {month: str(month.year) for month in months} if step >= 12 else _label_months(months)


def _label_months(months: Sequence[date]) -> dict[date, str]:
    return dict(_add_years({month: MONTH_NAMES[month.month - 1] for month in months}))


def _add_years(labels: dict[date, str]) -> Iterator[tuple[date, str]]:
    """Add the year, on a second line, to the first label of each year."""
    previous_year = None
    for day, label in labels.items():
        yield day, label if day.year == previous_year else f"{label}\n{day.year}"
        previous_year = day.year
