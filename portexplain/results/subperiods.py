"""Groups consecutive rebalancing periods into calendar months, quarters or years."""

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import groupby, pairwise

MAX_SUBPERIODS = 6
PARTIAL_SUFFIX = " (part)"
# Weekends and holidays: a period up to this long is one day's, and a gap this short omits nothing.
MAX_MARKET_CLOSURE = timedelta(days=5)


def split_subperiods(dates: Sequence[str]) -> dict[str, slice]:
    """Return the periods under each label: a few months or quarters, any years, or equal parts.

    Args:
        dates: The ISO date on which each period starts, and then the end of the last.
    """
    bounds = [date.fromisoformat(each) for each in dates]
    # A day's return counts on the date that ends it, and a longer period at its midpoint.
    days = [
        end if end - start <= MAX_MARKET_CLOSURE else start + (end - start) / 2
        for start, end in pairwise(bounds)
    ]
    typical_length = (bounds[-1] - bounds[0]) / len(days)
    for month_count in (1, 3, 12):
        units = [(12 * day.year + day.month - 1) // month_count for day in days]
        starts = [units.index(unit) for unit, _ in groupby(units)]
        is_readable = len(starts) > 1 if month_count == 12 else 2 < len(starts) <= MAX_SUBPERIODS
        if is_readable and typical_length.days <= 31 * month_count + MAX_MARKET_CLOSURE.days:
            labels = [_format_label(units[start], month_count, bounds) for start in starts]
            break
    else:
        part_count = min(len(days), MAX_SUBPERIODS - 1)
        starts = [len(days) * part // part_count for part in range(part_count)]
        labels = [f"From {dates[start]}" for start in starts]
    slices = [slice(*each) for each in pairwise([*starts, len(days)])]
    return dict(zip(labels, slices, strict=True))


def _format_label(unit: int, month_count: int, bounds: Sequence[date]) -> str:
    """Name the `unit`-th span of `month_count` months since year 0, and mark it if partial."""
    first, after = (
        date(month // 12, month % 12 + 1, 1)
        for month in (unit * month_count, (unit + 1) * month_count)
    )
    names = {1: f"{first:%Y-%m}", 3: f"{first.year}-Q{unit % 4 + 1}", 12: str(first.year)}
    is_partial = max(bounds[0] - first, after - bounds[-1]) > MAX_MARKET_CLOSURE
    return names[month_count] + (PARTIAL_SUFFIX if is_partial else "")
