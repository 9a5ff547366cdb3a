import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain.results.subperiods import split_subperiods
from tests.support import CONSTRAINTS, make_policy_dict


@pytest.mark.parametrize(
    ("start", "end", "frequency", "expected"),
    [
        ("2021-01-04", "2021-03-31", "B", ["2021-01", "2021-02", "2021-03"]),
        ("2020-12-31", "2021-03-31", "ME", ["2021-01", "2021-02", "2021-03"]),
        ("2021-02-15", "2021-09-30", "B", ["2021-Q1 (part)", "2021-Q2", "2021-Q3"]),
        ("2021-01-01", "2021-10-01", "QS", ["2021-Q1", "2021-Q2", "2021-Q3"]),
        ("2020-01-02", "2021-11-01", "B", ["2020", "2021 (part)"]),
        ("2011-01-01", "2021-01-01", "MS", [str(year) for year in range(2011, 2021)]),
        ("2021-01-04", "2021-01-06", "B", ["From 2021-01-04", "From 2021-01-05"]),
    ],
)
def test_labels_follow_the_calendar(start, end, frequency, expected):
    dates = pd.date_range(start, end, freq=frequency).strftime("%Y-%m-%d")
    assert list(split_subperiods(dates)) == expected


@pytest.mark.parametrize("rebalance", ["daily", "monthly"])
def test_stock_that_earns_ten_percent_a_year_reads_so_in_each_year(rebalance):
    dates = pd.bdate_range("2016-06-01", "2020-07-01", name="Date")
    prices = pd.DataFrame({"AAA": 1.1 ** (np.asarray((dates - dates[0]).days) / 365.25)}, dates)
    policy = make_policy_dict(
        prices,
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": 0.01}},
        constraints={"leverage": CONSTRAINTS["leverage"]},
        data={"cash_rate": 0},
        backtest={"start": "2018-01-01", "end": "2020-07-01", "rebalance": rebalance},
    )
    result = portexplain.attribute(policy, metrics=["return"], over_time=True, jobs=1)
    expected = {"2018": 0.1, "2019": 0.1, "2020 (part)": 0.05, "Total": 0.25}
    assert result.to_frame("over_time").loc["AAA"].to_dict() == pytest.approx(expected, rel=0.06)
    assert sum(result.over_time.shares["AAA"]) == pytest.approx(result.metrics[0].change)
