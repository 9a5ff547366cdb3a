"""Splits, frequency, share prices, the last period and delistings, on DataFrames."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from portexplain.data.market import MarketData
from portexplain.errors import InputError
from tests.support import make_random_prices

WINDOW = {"start": "2021-06-01", "end": "2021-06-15", "min_history": "0D"}


def build_market(**arguments):
    return MarketData.from_frames(**WINDOW | arguments)


def make_prices_on(dates):
    return make_random_prices(rows=len(dates)).set_axis(pd.DatetimeIndex(dates))


def make_prices_with_move(ratio):
    prices = make_random_prices()
    prices["BBB"] = np.where(prices.index < "2021-06-08", 100, 100 * ratio)
    return prices


@pytest.mark.parametrize("ratio", [0.5, 1.9, 2.1, 1 / 2.85, 1 / 7, 8.2, 15.5])
def test_move_near_whole_ratio_needs_adjusted_or_accept_jumps(ratio):
    prices = make_prices_with_move(ratio)
    with pytest.raises(InputError, match=r"BBB on 2021-06-08.*adjusted=True.*accept_jumps"):
        build_market(prices=prices)
    for remedy in ({"adjusted": True}, {"accept_jumps": {"BBB": ["2021-06-08"]}}):
        market = build_market(prices=prices, **remedy)
        assert market.returns.loc["2021-06-07", "BBB"] == pytest.approx(ratio - 1)


@pytest.mark.parametrize("ratio", [1.5, 1.87, 1 / 1.87, 2.13, 0.4, 3.5])
def test_move_between_whole_ratios_is_accepted(ratio):
    market = build_market(prices=make_prices_with_move(ratio))
    assert market.returns.loc["2021-06-07", "BBB"] == pytest.approx(ratio - 1)


@pytest.mark.parametrize("end", ["2021-06-02", "2021-07-02"])
def test_earlier_monthly_rows_change_neither_periods_per_year_nor_cash(end):
    months = pd.date_range(end="2021-05-01", periods=300, freq="MS")
    prices = make_prices_on(months.append(pd.bdate_range("2021-06-01", "2021-07-02")))
    market = build_market(prices=prices, end=end, cash_rate=0.05)
    assert market.periods_per_year == 252
    assert_allclose(market.period_cash, 1.05 ** (1 / 252) - 1)


def test_monthly_window_ignores_later_daily_rows():
    months = pd.date_range("2020-01-01", periods=12, freq="MS")
    prices = make_prices_on(months.append(pd.bdate_range("2021-01-01", periods=200)))
    market = build_market(prices=prices, start="2020-03-01", end="2020-12-01")
    assert market.periods_per_year == 12


def test_short_window_keeps_the_frequency_of_surrounding_rows():
    crypto = make_prices_on(pd.date_range("2021-05-01", "2021-06-30"))
    assert build_market(prices=crypto, end="2021-06-04").periods_per_year == 365
    easter = make_random_prices().drop(pd.to_datetime(["2021-04-02", "2021-04-05"]))
    market = build_market(prices=easter, start="2021-04-01", end="2021-04-06")
    assert market.periods_per_year == 252


def test_window_of_mixed_frequencies_uses_its_mean_density():
    months = pd.date_range("2019-06-01", "2021-05-01", freq="MS")
    prices = make_prices_on(months.append(pd.bdate_range("2021-05-03", "2021-07-30")))
    market = build_market(prices=prices, start="2019-08-01", end="2021-07-30")
    assert market.periods_per_year == pytest.approx(len(market.listed) / 2, rel=0.01)


@pytest.mark.parametrize("kind", ["prices", "returns"])
@pytest.mark.parametrize(("frequency", "shifted_rows"), [("W-MON", slice(None)), ("ME", [20])])
def test_period_dated_on_two_days_is_rejected(kind, frequency, shifted_rows):
    prices = make_prices_on(pd.date_range(end="2021-07-31", periods=40, freq=frequency))
    table = prices if kind == "prices" else prices.pct_change().iloc[1:]
    dates = table.index.to_numpy().copy()
    dates[shifted_rows] -= np.timedelta64(1, "D")
    table = table.drop(columns="CCC").join(table["CCC"].set_axis(dates), how="outer")
    with pytest.raises(InputError, match=r"for CCC but .* for AAA, BBB and DDD"):
        build_market(**{kind: table})


def test_daily_stocks_with_different_holidays_are_accepted():
    prices = make_random_prices(["AAA", "BBB"])
    prices.loc["2021-06-04", "AAA"] = prices.loc["2021-06-07", "BBB"] = np.nan
    assert (~build_market(prices=prices).tradable).sum() == 2


def test_unadjusted_prices_count_shares_and_leave_returns_unchanged():
    prices = make_random_prices()
    closes = 4 * prices
    closes.loc["2021-06-08", "AAA"] = np.nan
    market = build_market(prices=prices, unadjusted_prices=closes)
    assert_allclose(market.prices, 4 * prices[:"2021-06-15"])
    assert market.returns.equals(build_market(prices=prices).returns)


def test_prices_beside_returns_only_count_shares():
    returns, closes = make_random_prices().pct_change(), make_prices_with_move(0.5)
    market = build_market(returns=returns, prices=closes)
    assert_allclose(market.prices, closes[:"2021-06-15"])
    assert_allclose(market.returns.loc["2021-06-07"], returns.loc["2021-06-08"])
    with pytest.raises(InputError, match="no price for AAA on 2021-06-10"):
        build_market(returns=returns, prices=closes[:"2021-06-09"])


@pytest.mark.parametrize(
    ("last_row", "end", "valuation", "omitted_until"),
    [
        ("2021-07-02", "2021-06-30", "2021-06-30", None),
        ("2021-06-30", "2021-06-30", "2021-06-30", None),
        ("2021-07-02", "2021-07-01", "2021-07-01", None),
        ("2021-05-28", "2021-05-31", "2021-05-28", None),  # the 31st is a holiday
        ("2021-07-02", "2021-06-29", "2021-06-01", "2021-06-29"),
        ("2021-06-29", "2021-06-29", "2021-06-01", "2021-06-29"),
        ("2021-06-25", "2021-06-30", "2021-06-01", "2021-06-25"),
    ],
)
def test_last_period_is_included_only_if_complete(last_row, end, valuation, omitted_until):
    prices = make_random_prices()[:last_row]
    market = build_market(prices=prices, start="2021-03-01", end=end, rebalance="monthly")
    assert market.dates[-1] == pd.Timestamp(valuation)
    assert market.omitted_until == (omitted_until and pd.Timestamp(omitted_until))
    growth = (1 + market.get_period_returns()[:, :-1]).prod(axis=0)
    assert_allclose(growth, prices.loc[valuation] / prices.loc["2021-03-01"])


@pytest.mark.parametrize("rebalance", ["daily", "weekly"])
@pytest.mark.parametrize("kind", ["prices", "returns"])
def test_delisting_return_is_earned_once_by_the_stock_that_ends(kind, rebalance):
    prices = make_random_prices()
    expected = prices.loc["2021-06-28"] / prices.loc["2021-06-07"]
    expected["BBB"] = 0.7 * prices.loc["2021-06-16", "BBB"] / prices.loc["2021-06-07", "BBB"]
    prices.loc["2021-06-17":, "BBB"] = np.nan
    table = prices if kind == "prices" else prices / prices.shift() - 1
    window = {"start": "2021-06-07", "end": "2021-06-28", "rebalance": rebalance}
    market = build_market(**{kind: table}, delisting_return=-0.3, **window)
    assert_allclose((1 + market.get_period_returns()[:, :-1]).prod(axis=0), expected)
    assert not market.exits.any()
    assert market.fingerprint != build_market(**{kind: table}, **window).fingerprint
