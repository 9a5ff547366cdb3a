"""Loading MarketData from the files that a Spec names."""

import pickle

import numpy as np
import pandas as pd
import pytest

from portexplain.data.market import MarketData
from portexplain.errors import InputError
from portexplain.io.load import load_market
from tests.io.helpers import load_prices_as_market, make_spec, write_files
from tests.support import make_random_prices


def test_fred_cash_rates_are_forward_filled(tmp_path):
    write_files(tmp_path, {"DFF.csv": "DATE,DFF\n2021-05-30,2\n2021-06-02,.\n2021-06-03,4\n"})
    rate = {"cash_rate": {"file": "DFF.csv", "unit": "percent"}}
    cash = load_prices_as_market(tmp_path, make_random_prices(), rate).get_period_returns()[:4, -1]
    assert (1 + cash) ** 252 == pytest.approx([1.02, 1.02, 1.04, 1.04])
    with pytest.raises(InputError, match="rates start on 2021-05-30, after the first trade"):
        load_prices_as_market(tmp_path, make_random_prices(), rate, start="2021-05-20")
    with pytest.raises(InputError, match="must state its `unit`"):
        load_prices_as_market(tmp_path, make_random_prices(), {"cash_rate": {"file": "DFF.csv"}})
    with pytest.raises(InputError, match="400% a year"):
        load_prices_as_market(
            tmp_path, make_random_prices(), {"cash_rate": {"file": "DFF.csv", "unit": "fraction"}}
        )


def test_ken_french_risk_free_rate_requires_per(tmp_path):
    write_files(tmp_path, {"ff.csv": ",Mkt-RF,RF\n202104,4.93,0.5\n202105,0.29,0.5\n"})
    rate = {"file": "ff.csv", "unit": "percent", "column": "RF"}
    with pytest.raises(InputError, match="per: month"):
        load_prices_as_market(tmp_path, make_random_prices(), {"cash_rate": rate})
    market = load_prices_as_market(
        tmp_path, make_random_prices(), {"cash_rate": rate | {"per": "month"}}
    )
    assert (1 + market.get_period_returns()[0, -1]) ** 21 == pytest.approx(1.005)


@pytest.mark.parametrize("since", [{}, {"since": "2021-01-16"}, {"since": "2021-01-18"}])
@pytest.mark.parametrize("form", ["pct_change", "dropna", "start"])
def test_returns_and_prices_give_the_same_market_data(form, since, tmp_path):
    prices = make_random_prices()
    prices.loc[:"2021-03-03", "BBB"] = prices.loc["2021-06-10":, "CCC"] = np.nan
    returns = prices / prices.shift() - 1
    forms = {"pct_change": returns, "dropna": returns.iloc[1:], "start": returns.shift(-1)}
    write_files(tmp_path, {"r.csv": forms[form]})
    data = {"returns": "r.csv", "returns_dated": "start" if form == "start" else "end"}
    actual, expected = (
        load_market(make_spec(tmp_path, data | since)),
        load_prices_as_market(tmp_path, prices, since),
    )
    pd.testing.assert_frame_equal(actual.returns, expected.returns)
    assert np.array_equal(actual.cash_returns, expected.cash_returns)
    assert np.array_equal(actual.tradable, expected.tradable)


@pytest.mark.parametrize(
    "content",
    [
        "Date,AAA,BBB,CCC\n2021-01-01,1,1,0\n2021-06-05,,0,1\n",
        "Date,AAA,BBB,CCC\n2021-01-01,TRUE,TRUE,FALSE\n2021-06-05,TRUE,FALSE,TRUE\n",
        "date,ticker\n2021-01-01,AAA\n2021-01-01,BBB\n2021-06-05,AAA\n2021-06-05,CCC\n",
        "date,ticker,member\n2021-01-01,AAA,1\n2021-01-01,BBB,1\n2021-06-05,BBB,0\n2021-06-05,CCC,1\n",
    ],
)
def test_membership_is_forward_filled(content, tmp_path):
    write_files(tmp_path, {"index.csv": content})
    market = load_prices_as_market(tmp_path, make_random_prices(), {"membership": "index.csv"})
    assert market.listed.astype(int).tolist() == [[1, 1, 0, 0]] * 4 + [[1, 0, 1, 0]] * 6
    assert "Never in the index: DDD." in market.notes


def test_fingerprint_depends_on_values_and_not_on_layout(tmp_path):
    prices = make_random_prices()
    first = load_prices_as_market(tmp_path, prices)
    same = load_prices_as_market(tmp_path, prices.iloc[::-1].to_csv(sep=";", decimal=","))
    prices.iloc[3, 2] += 0.01
    assert pickle.loads(pickle.dumps(first)).fingerprint == same.fingerprint
    assert first.digests["prices.csv"] != same.digests["prices.csv"]
    assert load_prices_as_market(tmp_path, prices).fingerprint != first.fingerprint


@pytest.mark.parametrize("rebalance", ["daily", "weekly"])
def test_files_and_frames_give_identical_market_data(rebalance, tmp_path):
    prices = make_random_prices()
    prices.loc["2021-06-03", "BBB"] = np.nan
    dates = pd.to_datetime(["2021-01-01", "2021-06-05"])
    frames = {
        "volumes": prices * 1e6,
        "membership": pd.DataFrame({"AAA": [True, True], "BBB": [True, False]}, dates),
        "cash_rate": pd.Series([0.01, 0.03], dates, name="rate"),
    }
    write_files(tmp_path, {f"{key}.csv": frame for key, frame in frames.items()})
    data = {key: {"file": f"{key}.csv", "unit": "fraction"} for key in frames}
    options = {
        "start": "2021-06-01",
        "end": "2021-06-28",
        "rebalance": rebalance,
        "initial": "equal",
    }
    expected = load_prices_as_market(tmp_path, prices, data, **options)
    actual = MarketData.from_frames(prices=prices, min_history="90D", **frames, **options)
    assert actual.fingerprint == expected.fingerprint
