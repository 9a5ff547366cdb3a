"""MarketData built from DataFrames: dates, cash, missing prices and invalid input."""

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest

from portexplain.data.adapter import MarketDataAdapter
from portexplain.data.arguments import ArgumentTable
from portexplain.data.calendar import YEAR
from portexplain.data.market import MarketData
from portexplain.data.validation import DataSource
from portexplain.errors import InputError
from tests.support import make_random_prices

WINDOW = {"start": "2021-06-01", "end": "2021-06-15", "min_history": "90D"}
PRICES = make_random_prices()
RETURNS = PRICES / PRICES.shift() - 1


def build_market(prices=None, **options):
    return MarketData.from_frames(prices=prices, **WINDOW | options)


def format_dates(market, flags):
    return [f"{date:%m-%d}" for date in market.dates[:-1][flags]]


def test_period_return_runs_to_the_next_date():
    prices = make_random_prices()
    market = build_market(prices, start="2021-05-29", end="2021-06-06")
    assert list(market.dates) == list(pd.bdate_range("2021-05-31", "2021-06-04"))
    expected = prices.loc["2021-06-01"] / prices.loc["2021-05-31"] - 1
    np.testing.assert_allclose(market.get_period_returns()[0], [*expected, 0], rtol=1e-13)
    past = MarketDataAdapter(market).serve(market.dates[0])[0]
    assert past.index[-1] == pd.Timestamp("2021-05-28")


@pytest.mark.parametrize(
    ("backtest", "message"),
    [
        ({"start": "2021-03-01"}, "min_history.*2021-01-04 to 2021-07-02. Start on 2021-04-05"),
        ({"start": "2020-12-01", "min_history": "0D"}, "too little history"),
        (
            {"start": "2021-01-04", "min_history": "0D", "rebalance": "monthly"},
            "too little history",
        ),
        ({"min_history": YEAR}, "too little history"),
        ({"end": "2021-07-10"}, "2021-01-04 to 2021-07-02"),
        (
            {"end": "2021-06-29", "rebalance": "monthly", "min_history": YEAR / 12},
            "no whole period",
        ),
        ({"initial": {"AAB": 0.1}}, "Did you mean `AAA`"),
    ],
)
def test_window_outside_the_data_is_rejected(backtest, message):
    with pytest.raises(InputError, match=message):
        build_market(make_random_prices(), **backtest)


def test_end_within_a_week_of_the_data_is_clamped():
    assert build_market(make_random_prices(), end="2021-07-09").dates[-1].day == 2


def test_annual_cash_rate_is_compounded_daily():
    cash = build_market(make_random_prices(), cash_rate=0.01).get_period_returns()[:, -1]
    assert cash == pytest.approx(0.0000394862, abs=1e-10)


@pytest.mark.parametrize(
    ("frequency", "rows"), [("D", 365), ("B", 252), ("W-FRI", 52), ("BME", 12)]
)
def test_periods_per_year_is_inferred_from_the_dates(frequency, rows):
    prices = make_random_prices().set_axis(
        pd.date_range(end="2021-07-30", periods=130, freq=frequency)
    )
    market = build_market(prices, cash_rate=0.45, end="2021-07-30", min_history="30D")
    assert market.periods_per_year == rows
    assert (1 + market.get_period_returns()[0, -1]) ** rows == pytest.approx(1.45)


def test_missing_price_is_forward_filled_and_not_tradable():
    prices = make_random_prices()
    move = prices.at["2021-06-04", "BBB"] / prices.at["2021-06-02", "BBB"] - 1
    prices.loc["2021-06-03", "BBB"] = np.nan
    market = build_market(prices)
    assert market.listed.all()
    assert format_dates(market, ~market.tradable[:, 1]) == ["06-03"]
    assert market.get_period_returns()[1:3, 1] == pytest.approx([0, move])


def test_stock_is_unlisted_from_its_last_price():
    prices = make_random_prices()
    prices.loc["2021-06-11":, "BBB"] = np.nan
    market = build_market(prices)
    assert format_dates(market, ~market.listed[:, 1]) == ["06-10", "06-11", "06-14"]
    assert "Leaves the universe: BBB on 2021-06-10." in market.notes


@pytest.mark.parametrize("rebalance", ["daily", "weekly"])
def test_later_listing_or_delisting_leaves_earlier_returns_unchanged(rebalance):
    prices = make_random_prices()
    backtest = {
        "rebalance": rebalance,
        "start": "2021-05-03",
        "end": "2021-06-28",
        "initial": "equal",
    }
    before = build_market(prices, **backtest)
    prices.loc["2021-06-16":, "AAA"] = np.nan
    prices["NEW"] = prices["BBB"].loc["2021-03-08":]
    after = build_market(prices, **backtest)
    early = before.dates[1:] <= "2021-06-07"
    assert after.listed[-1, 4] and not after.listed[-1, 0]
    assert np.array_equal(
        after.get_period_returns()[early][:, [0, 1, 2, 3, 5]], before.get_period_returns()[early]
    )
    assert not after.get_period_returns()[early, 4].any()
    assert list(after.initial_weights) == [0.25] * 4 + [0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("rebalance", "start", "end"),
    [
        ("daily", "2013-05-20", "2013-06-20"),
        ("weekly", "2013-04-01", "2013-08-01"),
        ("monthly", "2013-01-01", "2014-01-10"),
        ("quarterly", "2012-07-01", "2015-01-10"),
        ("annual", "2012-01-01", "2017-01-10"),
    ],
)
def test_adapter_matches_user_provided_market_data(rebalance, start, end):
    dates = pd.bdate_range("2010-01-04", periods=2000)
    prices = make_random_prices(["S0", "S1", "S2", "S3"], len(dates)).set_axis(dates)
    volumes = prices * np.random.default_rng(0).lognormal(14, 0.3, prices.shape)
    prices.loc[:"2012-05-30", "S1"] = prices.loc["2013-06-13":, "S2"] = np.nan
    volumes = volumes.where(prices.notna())
    window = {"start": start, "end": end, "rebalance": rebalance, "min_history": YEAR}
    market = build_market(prices, volumes=volumes, cash_rate=0.03, **window)
    reference = cvx.UserProvidedMarketData(
        returns=(prices.shift(-1) / prices - 1).assign(cash=1.03 ** (1 / 252) - 1),
        volumes=volumes,
        prices=prices,
        cash_key="cash",
        trading_frequency=None if rebalance == "daily" else rebalance,
    )
    assert list(market.dates) == list(reference.trading_calendar(start, end))
    assert market.listed[:, 1].any() and not market.listed[-1, 2]
    adapter = MarketDataAdapter(market)
    for date in market.dates[:-1]:
        for actual, expected in zip(adapter.serve(date), reference.serve(date), strict=True):
            assert all(list(a) == list(b) for a, b in zip(actual.axes, expected.axes, strict=True))
            np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


def test_intraperiod_growth_covers_every_row():
    prices = make_random_prices()
    window = {"start": "2021-05-01", "end": "2021-07-02", "min_history": YEAR / 6}
    market = build_market(prices, rebalance="monthly", **window)
    assert list(market.row_starts) == [0, 21, 43]
    june = prices.loc["2021-06-02":"2021-07-01"] / prices.loc["2021-06-01"]
    assert list(market.row_dates[22:]) == list(june.index)
    growth = np.vstack(
        [market.compute_intraperiod_growth(period) for period in range(len(market.listed))]
    )
    np.testing.assert_allclose(growth[21:, :-1], june, rtol=1e-13)
    np.testing.assert_allclose(growth[-1] - 1, market.get_period_returns()[-1], rtol=1e-13)


def test_volume_may_be_missing_only_where_the_price_is():
    prices, volumes = make_random_prices(), make_random_prices() * 1e6
    volumes.loc["2021-06-03", "BBB"] = np.nan
    with pytest.raises(InputError, match="no volume for BBB on 2021-06-03"):
        build_market(prices, volumes=volumes)
    prices.loc["2021-06-03", "BBB"] = np.nan
    market = build_market(prices, volumes=volumes)
    assert market.volumes.at["2021-06-03", "BBB"] == 0


@pytest.mark.parametrize("rebalance", ["daily", "weekly"])
@pytest.mark.parametrize("kind", ["prices", "returns"])
@pytest.mark.parametrize("date", ["2021-02-03", "2021-06-09", "2021-06-28"])
def test_fingerprint_covers_history_window_and_last_valuation(kind, rebalance, date):
    def compute_fingerprint(prices):
        table = prices if kind == "prices" else prices.pct_change().iloc[1:]
        return build_market(**{kind: table}, rebalance=rebalance, end="2021-06-28").fingerprint

    prices = make_random_prices()
    before = compute_fingerprint(prices)
    prices.loc[date:, "BBB"] *= 1.01
    assert compute_fingerprint(prices) != before


def test_date_gap_and_zero_volume_produce_notes():
    prices = make_random_prices().drop(pd.bdate_range("2021-06-07", "2021-06-18"))
    volumes = prices * 1e6
    volumes.loc["2021-06-02", "CCC"] = 0
    notes = build_market(prices, volumes=volumes, end="2021-06-30").notes
    assert "The data has no rows between: 2021-06-04 and 2021-06-21." in notes
    assert "Not traded on dates with a volume of 0: CCC." in notes


def test_time_zone_time_of_day_and_row_order_are_normalized():
    intraday = PRICES.set_axis(PRICES.index + pd.Timedelta(hours=23)).tz_localize("US/Eastern")
    assert build_market(intraday[::-1]).fingerprint == build_market(PRICES).fingerprint


def test_market_data_does_not_share_memory_with_its_input():
    prices = PRICES.copy()
    market = build_market(prices)
    assert not np.shares_memory(market.prices.to_numpy(), prices.to_numpy())


def test_cash_column_is_the_cash_return_unless_a_rate_is_given():
    returns = RETURNS.iloc[1:].assign(cash=1e-4)
    market = build_market(returns=returns)
    assert market.stocks == tuple(PRICES)
    assert market.period_cash == pytest.approx(1e-4)
    assert not build_market(returns=returns, cash_rate=0).period_cash.any()


def test_initial_weights_follow_the_order_of_the_stocks():
    market = build_market(PRICES, initial=pd.Series({"CCC": 0.5, "AAA": 0.25}))
    assert market.initial_weights.tolist() == [0.25, 0, 0.5, 0]


def test_jump_is_rejected_unless_accepted():
    prices = PRICES.copy()
    prices.loc["2021-02-01":, "AAA"] /= 100
    with pytest.raises(InputError, match=r"prices: AAA is multiplied by .* on 2021-02-01"):
        build_market(prices)
    assert build_market(prices, accept_jumps={"AAA": ["2021-02-01"]}).listed.all()


def test_argument_table_is_served_under_any_key_and_checked_for_look_ahead():
    def build_with_signal(signal):
        table = ArgumentTable(signal.fillna(0), "stocks", DataSource("alpha"))
        return build_market(PRICES, arguments={("alpha", 1): table})

    market = build_with_signal(RETURNS)
    np.testing.assert_array_equal(
        market.get_argument(("alpha", 1), "stocks"), RETURNS.loc[market.dates]
    )
    with pytest.raises(InputError, match=r"alpha: .* look-ahead"):
        build_with_signal(RETURNS.shift(-1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prices": None}, "prices, returns or both, not neither"),
        ({"delisting_return": -30}, "delisting_return must be a fraction of -1 or more"),
        ({"prices": PRICES["AAA"]}, "prices: expected a DataFrame, not Series"),
        ({"prices": PRICES.reset_index(drop=True)}, "expected a DatetimeIndex, not RangeIndex"),
        ({"prices": PRICES.iloc[:0]}, r"not shape \(0, 4\)"),
        ({"prices": PRICES.iloc[[0, 0, 1]]}, "the date 2021-01-04 occurs more than once"),
        ({"prices": PRICES[["AAA", "AAA"]]}, "the column AAA occurs more than once"),
        ({"prices": PRICES.assign(AAA="halted")}, "expected numeric values"),
        ({"prices": PRICES.assign(BBB=np.inf)}, "BBB on 2021-01-04 is inf"),
        ({"prices": PRICES.assign(BBB=0)}, "the price of BBB on 2021-01-04 is 0"),
        ({"prices": None, "returns": RETURNS * 100}, "Give returns as fractions"),
        ({"volumes": PRICES[["AAA", "BBB", "CCC"]]}, "volumes: there is no volume for DDD"),
        ({"membership": PRICES}, "membership: .* Write 1 for in and 0 for out"),
        ({"cash_rate": 5}, "cash_rate must be an annual fraction such as 0.05, not 5"),
        ({"start": "June"}, "start must be a date .* not 'June'"),
        ({"min_history": 90}, "min_history must be a duration .* not 90"),
        ({"min_history": "3m"}, "min_history must be a duration .* not '3m'"),
        ({"rebalance": "hourly"}, "rebalance must be one of .* not 'hourly'"),
        ({"initial": "uniform"}, "initial must be one of cash, equal, not 'uniform'"),
        ({"periods_per_year": 0}, "periods_per_year must be positive, not 0"),
    ],
)
def test_invalid_input_names_the_parameter(options, message):
    with pytest.raises(InputError, match=message):
        build_market(**{"prices": PRICES} | options)
