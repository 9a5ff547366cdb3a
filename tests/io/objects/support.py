"""Small simulators, custom objects, and the comparison with cvxportfolio's own backtest."""

import io
import pickle

import cvxportfolio as cvx
import numpy as np
import pandas as pd

import portexplain

TIGHT = {"solver": "CLARABEL", **dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12)}
STOCKS = ["MSFT", "AAPL", "XOM", "KO", "BA"]  # not sorted, so that positions matter
DATES = pd.bdate_range("2021-01-04", periods=70)
OPENS = (DATES + pd.Timedelta("14h30min")).tz_localize("UTC")
START, END = DATES[-9], DATES[-1]


def make_tables(dates=DATES, stocks=STOCKS, seed=0):
    rng = np.random.default_rng(seed)
    shape = len(dates), len(stocks)
    market = rng.normal(0.001, 0.008, (len(dates), 1))
    returns = pd.DataFrame(market + rng.normal(0.0005, 0.012, shape), dates, stocks)
    prices = 50 * (1 + returns.shift(fill_value=0)).cumprod()
    volumes = pd.DataFrame(rng.uniform(2e7, 6e7, shape), dates, stocks)
    returns["USDOLLAR"] = rng.uniform(1e-4, 3e-4, len(dates))
    return {"returns": returns, "volumes": volumes, "prices": prices}


def make_market_data(dates=DATES, stocks=STOCKS, **options):
    options = {"min_history": pd.Timedelta("30D"), **make_tables(dates, stocks), **options}
    return cvx.UserProvidedMarketData(**options)


def make_simulator(dates=DATES, stocks=STOCKS, **options):
    costs = [cvx.TransactionCost(a=2e-4, b=1.0), cvx.HoldingCost(short_fees=3)]
    return cvx.MarketSimulator(market_data=make_market_data(dates, stocks, **options), costs=costs)


def make_signal(dates=DATES, stocks=STOCKS, seed=1):
    values = np.random.default_rng(seed).normal(0.001, 0.003, (len(dates), len(stocks)))
    return pd.DataFrame(values, dates, stocks)


def make_policy(objective=None, constraints=None, **options):
    if objective is None:
        objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance()
    if constraints is None:
        constraints = [cvx.LongOnly(), cvx.LeverageLimit(1)]
    if "planning_horizon" in options or isinstance(objective, list):
        return cvx.MultiPeriodOptimization(objective, constraints, **options, **TIGHT)
    return cvx.SinglePeriodOptimization(objective, constraints, **options, **TIGHT)


class WindowMean:
    """Has only `values_in_time`, which cvxportfolio accepts as a forecaster."""

    def __init__(self, window):
        self.window = window

    def values_in_time(self, past_returns, **kwargs):
        return past_returns.iloc[-self.window :, :-1].mean()


class WindowCovariance(cvx.estimator.Estimator):
    def __init__(self, window):
        self.window = window

    def values_in_time(self, past_returns, **kwargs):
        return past_returns.iloc[-self.window :, :-1].cov()


class _StatePickler(pickle.Pickler):
    def reducer_override(self, value):
        """A DatetimeIndex would be pickled with the attributes that pandas has cached."""
        is_dates = isinstance(value, pd.DatetimeIndex)
        return (list, (list(value.astype(str)),)) if is_dates else NotImplemented


def serialize_state(*objects):
    stream = io.BytesIO()
    _StatePickler(stream).dump(objects)
    return stream.getvalue()


def assert_matches_simulator(policy, simulator, start=START, end=END, initial=None, **options):
    """Return portexplain's backtest, once it equals cvxportfolio's and has changed no argument."""
    before = serialize_state(policy, simulator, initial)
    result = portexplain.backtest(
        policy, simulator, start=start, end=end, initial=initial, cache=False, jobs=1, **options
    )
    assert serialize_state(policy, simulator, initial) == before
    last_moment = end and end + pd.Timedelta("23h")
    expected = simulator.backtest(policy, start, last_moment, h=initial)
    assert list(result.dates) == list(expected.returns.index.strftime("%Y-%m-%d"))
    np.testing.assert_allclose(result.returns, expected.returns, rtol=0, atol=1e-7)
    assert expected.leverage.max() > 0.01
    return result
