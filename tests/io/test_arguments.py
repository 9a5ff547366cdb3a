"""Signals, limits and exposures from files."""

import numpy as np
import pandas as pd
import pytest

from portexplain.errors import InputError
from portexplain.io.load import load_market
from tests.io.helpers import make_spec, write_files
from tests.support import make_random_prices

PRICES = make_random_prices(["AAA", "1928"])


def load_argument(directory, content, term, prices=PRICES, factors=None, backtest=None, **options):
    write_files(directory, {"prices.csv": prices, "table.csv": content})
    file = {"file": "table.csv", **options}
    sections = {
        "signal": {"objective": {"t": {"type": "ReturnsForecast", "r_hat": file}}},
        "covariance": {"objective": {"t": {"type": "FullCovariance", "Sigma": file}}},
        "leverage": {"constraints": {"t": {"type": "LeverageLimit", "limit": file}}},
        "exposures": {"constraints": {"t": {"type": "FactorNeutral", "factor_exposure": file}}},
        "benchmark": {"benchmark": {"type": "FixedWeights", "target_weights": file}},
    }
    spec = make_spec(directory, backtest=backtest, **sections[term])
    ((ref, shape, _),) = spec.list_argument_files()
    return load_market(spec).get_argument(ref, shape, factors)


@pytest.mark.parametrize(
    "content",
    [
        "Date,1928,aaa,OTHER\n2021-05-30,0.002,0.001,9\n2021-06-03,,-0.003,9\n",
        "date;ticker;alpha\n2021-06-03;AAA;-0,3%\n2021-05-30;AAA;0,1%\n2021-05-30;1928;0,2%\n",
    ],
)
def test_signal_is_forward_filled_from_its_date(content, tmp_path):
    signal = load_argument(tmp_path, content, "signal")
    assert list(signal) == ["AAA", "1928"] and len(signal) == 11
    np.testing.assert_allclose(signal.iloc[:3], [[0.001, 0.002], [0.001, 0.002], [-0.003, 0.002]])


@pytest.mark.parametrize(
    "content",
    [
        "ticker,alpha\n1928,2\nAAA,1\nOTHER,3\n",
        "Our view\n\n,0\n1928,2\nAAA,1\n",
        "name,symbol,alpha\nSekisui,1928,2\nAlpha Inc,AAA,1\n",
        "AAA,1928\n1,2\n",
    ],
)
def test_table_without_dates_is_matched_by_ticker(content, tmp_path):
    assert load_argument(tmp_path, content, "signal").to_dict() == {"AAA": 1, "1928": 2}


def test_one_of_several_signals_is_named_by_column(tmp_path):
    content = "date,ticker,value,momentum\n2021-05-03,AAA,1,2\n2021-05-03,1928,3,4\n"
    with pytest.raises(InputError, match="column: value"):
        load_argument(tmp_path, content, "signal")
    assert list(load_argument(tmp_path, content, "signal", column="momentum").iloc[0]) == [2, 4]


@pytest.mark.parametrize(
    ("content", "term", "message"),
    [
        ("Date,AAA,1928\n2021-06-02,1,2\n", "signal", "no row on or before the first trade"),
        ("Date,AAA,1928\n2021-06-01,1,\n", "signal", "no value for 1928 on or before 2021-06-01"),
        ("Date,AAA\n2021-06-01,1\n", "signal", "no value for 1928"),
        ("Date,AAB\n2021-06-01,1\n", "signal", "AAB"),
        ("ticker,alpha\nAAA,1\n", "signal", "no value for 1928"),
        ("ticker,alpha\nAAA,1\n1928,2\nAAA,3\n", "signal", "table.csv:4: AAA is listed twice"),
        ("AAA,1\n1928,2\n", "signal", "header row"),
        ("ticker,f,g\nAAA,1,0\n1928,,1\n", "exposures", "no value for 1928 under f"),
        ("ticker,f\nAAA,1\n1928,one\nB,2\n", "exposures", "table.csv:3: f: 'one'"),
        (",AAA,1928\nAAA,1,0.5\n1928,0,1\n", "covariance", "not symmetric"),
        (",AAA,1928\nAAA,1,2\n1928,2,1\n", "covariance", "negative variance"),
        ("ticker,weight\nAAA,60\n1928,40\n", "benchmark", "unit: percent"),
        ("ticker,weight\nAAB,1\n", "benchmark", "Did you mean `AAA`"),
    ],
)
def test_missing_or_invalid_value_is_reported(content, term, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_argument(tmp_path, content, term)


def test_stock_needs_no_value_before_it_joins(tmp_path):
    prices = PRICES.copy()
    prices.loc[:"2021-03-10", "1928"] = np.nan
    signal = load_argument(
        tmp_path, "Date,AAA,1928\n2021-06-01,1,\n2021-06-07,1,2\n", "signal", prices
    )
    assert list(signal["1928"].iloc[[0, -1]]) == [0, 2]


@pytest.mark.parametrize(
    "content",
    [
        "ticker,tech,homes\n1928,0,1\nAAA,1,0\n",
        "factor,1928,AAA\ntech,0,1\nhomes,1,0\n",
        "ticker,sector\nAAA,tech\n1928,homes\n",
    ],
)
def test_exposures_have_shape_stocks_by_factors(content, tmp_path):
    expected = pd.DataFrame(np.eye(2), ["AAA", "1928"], ["tech", "homes"])
    pd.testing.assert_frame_equal(load_argument(tmp_path, content, "exposures"), expected)
    assert list(load_argument(tmp_path, content, "exposures", factors=["homes", "tech"])) == [
        "homes",
        "tech",
    ]


def test_exposures_and_covariances_may_vary_by_date(tmp_path):
    content = (
        "date,ticker,1928,AAA\n2021-01-01,AAA,1,4\n2021-01-01,1928,3,1\n"
        "2021-06-04,AAA,2,5\n2021-06-04,1928,6,2\n"
    )
    covariance = load_argument(tmp_path, content, "covariance")
    assert covariance.loc[pd.Timestamp("2021-06-03")].to_numpy().tolist() == [[4, 1], [1, 3]]
    assert covariance.loc[pd.Timestamp("2021-06-04")].to_numpy().tolist() == [[5, 2], [2, 6]]
    betas = load_argument(tmp_path, "Date,1928,AAA\n2021-01-01,1,2\n2021-06-04,3,\n", "exposures")
    assert betas.loc[pd.Timestamp("2021-06-07")].to_numpy().tolist() == [[2], [3]]


def test_limit_may_vary_by_date(tmp_path):
    limit = load_argument(tmp_path, "date,limit\n2021-01-01,1\n2021-06-03,1.5\n", "leverage")
    assert list(limit.iloc[:3]) == [1, 1, 1.5]


def test_each_row_of_weights_is_a_whole_portfolio(tmp_path):
    content = "date,ticker,w\n2021-01-01,AAA,0.5\n2021-01-01,1928,0.5\n2021-06-02,AAA,0.75\n"
    weights = load_argument(tmp_path, content, "benchmark")
    assert weights.iloc[:2].to_numpy().tolist() == [[0.5, 0.5, 0], [0.75, 0, 0.25]]


NEXT_RETURNS = (PRICES.shift(-1) / PRICES - 1).fillna(0)
NOISE = np.random.default_rng(0).normal(0, 0.01, PRICES.shape)


@pytest.mark.parametrize(
    "signal",
    [
        NEXT_RETURNS,
        NEXT_RETURNS.round(3),
        0.1 * NEXT_RETURNS + 0.01 * NOISE,
        np.log1p(NEXT_RETURNS).iloc[100:],
    ],
)
def test_next_return_as_signal_is_rejected(signal, tmp_path):
    with pytest.raises(InputError, match=r"look-ahead. A value dated t is used for the trade at t"):
        load_argument(tmp_path, signal, "signal")


def test_next_weekly_return_as_signal_is_rejected(tmp_path):
    signal = (PRICES.shift(-5) / PRICES - 1).fillna(0)
    with pytest.raises(InputError, match="look-ahead"):
        load_argument(tmp_path, signal, "signal", backtest={"rebalance": "weekly"})


@pytest.mark.parametrize(
    "signal", [NEXT_RETURNS.shift().fillna(0), 0.5 * NEXT_RETURNS + NOISE, NEXT_RETURNS * 0]
)
def test_lagged_or_noisy_signal_is_accepted(signal, tmp_path):
    actual = load_argument(tmp_path, signal, "signal")
    np.testing.assert_array_equal(actual, signal.loc[actual.index])
