"""Time charts have calendar axes."""

import datetime
from itertools import pairwise

import numpy as np
import pytest

from portexplain.report.charts import lines
from portexplain.results.shares import Curves


def plot_dates(dates):
    (axes,) = lines.plot_equity(Curves(dates=dates, full=np.linspace(1, 2, len(dates)))).axes
    return axes


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2014-12-30", "2015-01-02", ["30 Dec\n2014", "31 Dec", "1 Jan\n2015", "2 Jan"]),
        ("2014-10-01", "2014-10-29", ["6 Oct\n2014", "13 Oct", "20 Oct", "27 Oct"]),
        ("2015-10-15", "2016-03-15", ["Nov\n2015", "Dec", "Jan\n2016", "Feb", "Mar"]),
        ("2018-01-02", "2022-12-30", ["2019", "2020", "2021", "2022"]),
        ("1990-01-02", "2022-12-30", ["1995", "2000", "2005", "2010", "2015", "2020"]),
    ],
)
def test_ticks_fall_on_calendar_boundaries(start, end, expected):
    assert [label.get_text() for label in plot_dates([start, end]).get_xticklabels()] == expected


def test_a_gap_in_the_dates_is_drawn_to_scale():
    axes = plot_dates(["2020-01-03", "2020-01-06", "2020-03-06"])
    (line,) = (line for line in axes.lines if line.get_url())
    assert list(np.diff(line.get_xdata())) == [3, 60]


def test_any_window_has_two_ticks_that_do_not_overlap():
    start = datetime.date(2001, 5, 9)
    for day_count in np.geomspace(1, 15_000, 14):
        axes = plot_dates([str(start), str(start + datetime.timedelta(days=int(day_count)))])
        axes.figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert len(boxes) >= 2
        assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
