"""Users' rules, and a market with a late listing, an index exit and a date without a price."""

from contextlib import suppress

import cvxportfolio as cvx
import numpy as np
import pandas as pd

from portexplain.data.market import MarketData
from tests.engine.scenario import make_random_volumes
from tests.support import make_random_prices

STOCKS = ["EEE", "AAA", "DDD", "BBB", "FFF", "CCC"]
PRICES = make_random_prices(STOCKS)
VOLUMES = make_random_volumes(PRICES)
DATES = pd.bdate_range("2021-06-01", "2021-06-11")
SIGNAL = pd.DataFrame(np.random.default_rng(2).normal(size=PRICES.shape), PRICES.index, STOCKS)
TARGET = pd.Series([0.3, 0.2, 0.1, -0.1, 0.15, 0.05, 0.3], [*STOCKS, "cash"])


def make_market(is_irregular=False, **options):
    prices, membership = PRICES.copy(), None
    if is_irregular:
        prices.loc["2021-06-03", "DDD"] = np.nan
        membership = pd.DataFrame(1, [PRICES.index[0], DATES[3], DATES[5]], STOCKS)
        membership.loc[PRICES.index[0], "FFF"] = membership.loc[DATES[5], "AAA"] = 0
    defaults = {"start": DATES[0], "end": DATES[-1], "initial": "equal"}
    return MarketData.from_frames(
        prices=prices,
        volumes=VOLUMES,
        membership=membership,
        cash_rate=0.02,
        min_history="90D",
        **defaults | options,
    )


class RankTrades(cvx.policies.Policy):
    """Buys the best stocks and sells the worst by a fixed turnover, as in cvxportfolio's paper."""

    def __init__(self, signal, count=2, turnover=0.05):
        self.signal = cvx.estimator.DataEstimator(signal)
        self.count, self.turnover = count, turnover

    def values_in_time(self, current_weights, **kwargs):
        ranked = pd.Series(self.signal.current_value, current_weights.index[:-1]).sort_values()
        trades = pd.Series(0.0, current_weights.index)
        trades[ranked.index[: self.count]] = -1.0
        trades[ranked.index[-self.count :]] = 1.0
        return current_weights + trades * self.turnover / sum(abs(trades))


class EveryThirdPeriod(cvx.policies.Policy):
    """Its state does not depend on the portfolio."""

    def __init__(self):
        self.call_count = 0

    def values_in_time(self, current_weights, past_returns, **kwargs):
        self.call_count += 1
        if self.call_count % 3:
            return current_weights
        inverse_volatility = 1 / past_returns.iloc[-20:, :-1].std()
        weights = inverse_volatility / inverse_volatility.sum()
        return weights.reindex(current_weights.index, fill_value=0.0)


class Smoothed(cvx.policies.Policy):
    """Its state depends on the portfolio."""

    previous = None

    def values_in_time(self, current_weights, **kwargs):
        previous = current_weights if self.previous is None else self.previous
        self.previous = current_weights
        return 0.5 * previous.reindex(current_weights.index).where(lambda w: w > 0, 0.0) + 0.05


class FunctionRule(cvx.policies.Policy):
    def __init__(self, function):
        self.function = function

    def values_in_time(self, current_weights, current_portfolio_value, **kwargs):
        return self.function(current_weights, current_portfolio_value)


def halve_deviation(weights, value):
    return weights + (TARGET.sort_index() - weights) / 2


def buy_fixed_amount(weights, value):
    holdings = weights * value
    holdings.iloc[:-1] += 2_000
    holdings["cash"] = value - holdings.iloc[:-1].sum()
    return holdings / value


def shrink_to_mean(weights, value):
    target = weights.copy()
    alias = target
    alias -= 0.3 * (weights - weights.iloc[:-1].mean())
    target.loc[["EEE", "BBB"]] = np.float64(0.5) * (weights @ TARGET[weights.index])
    return target


def trade_outside_band(weights, value):
    trades = TARGET[weights.index] - weights
    trades[~(trades.abs() > 0.02) | (weights < -1)] = 0.0
    return np.maximum(weights + trades.clip(-0.04, 0.04), -0.05)


def normalize_gross(weights, value):
    return weights / sum(abs(weights)) + 0.01


def branch_on_band(weights, value):
    return TARGET if (weights - TARGET).abs().sum() > 0.5 else weights


def stop_loss(weights, value):
    """The branch is taken by no coalition of the tests."""
    return weights * (0.0 if value < 1_000 else 0.95)


def hide_branch(weights, value):
    with suppress(BaseException):
        if weights["EEE"] < 0.1:
            return TARGET
    return weights


def branch_on_type(weights, value):
    return TARGET if isinstance(weights, pd.Series) else weights


def sell_largest_position(weights, value):
    target = weights.to_numpy().copy()
    target[target[:-1].argmax()] *= 0.8
    return target


def change_argument(weights, value):
    weights["EEE"] = 0.4
    return weights + 0.01


def catch_zero_division(weights, value):
    """Takes its other branch only in coalitions that exclude BBB."""
    try:
        scale = 0.1 / sum(weights[["BBB"]])
    except ZeroDivisionError:
        scale = 0.0
    return (weights * scale).clip(0.0, 0.2)
