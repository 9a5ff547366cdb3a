"""The CPU time of trading rules, beside cvxportfolio's backtest of the same object.

    python -m benchmarks.rule_speed [--stocks N] [--periods N] [--coalitions N]

Our time is on one core, and includes opening the engine: the trace, the replay and the costs'
forecasts. Each stock is present with probability a half. Every rule pays a spread of 5 bp.
"""

import argparse
import copy
import time
import warnings

import cvxportfolio as cvx
import numpy as np
import pandas as pd

from benchmarks.synthetic import make_synthetic_prices
from portexplain.data.market import MarketData
from portexplain.engine.interface import Coalitions
from portexplain.engine.selection import open_engine
from portexplain.problem import BacktestProblem, Rule, SimulationSettings, Strategy, Term

HISTORY_ROWS = 300
SEQUENTIAL_COALITIONS = 12
PEER_REPEATS = 2
SPREAD = cvx.TransactionCost(a=5e-4)


class RankTrades(cvx.policies.Policy):
    """Affine: buys the stocks of the highest signal and sells those of the lowest."""

    def __init__(self, signal):
        self.signal = cvx.estimator.DataEstimator(signal)

    def values_in_time(self, current_weights, **kwargs):
        order = np.argsort(self.signal.current_value)
        trades = pd.Series(0.0, current_weights.index)
        trades.iloc[order[:5]], trades.iloc[order[-5:]] = -0.001, 0.001
        return current_weights + trades


class NoTradeBand(cvx.policies.Policy):
    """Not affine: restores equal weights once any weight has drifted by a tenth."""

    def values_in_time(self, current_weights, **kwargs):
        target = pd.Series(1 / (len(current_weights) - 1), current_weights.index)
        target.iloc[-1] = 0.0
        if (current_weights - target).abs().max() > 0.1 * target.iloc[0]:
            return target
        return current_weights


def make_rules(prices: pd.DataFrame, market: MarketData) -> dict:
    target = pd.Series([1 / prices.shape[1]] * prices.shape[1] + [0.0], market.assets)
    return {
        "PeriodicRebalance": cvx.PeriodicRebalance(target, market.dates[::21]),
        "AdaptiveRebalance": cvx.AdaptiveRebalance(cvx.Uniform(), 0.01),
        "A user's ranking rule": RankTrades(prices.pct_change(20).fillna(0.0)),
        "A user's no-trade band": NoTradeBand(),
    }


def time_peer(policy, prices: pd.DataFrame, market: MarketData) -> tuple[float, np.ndarray]:
    """Return the least CPU seconds of a backtest, and its period returns."""
    returns = prices.pct_change().shift(-1).assign(**{market.cash_key: 0.0})
    data = cvx.UserProvidedMarketData(returns, cash_key=market.cash_key)
    simulator, timings = cvx.MarketSimulator(market_data=data, costs=[SPREAD]), []
    for _ in range(PEER_REPEATS):
        started = time.process_time()
        result = simulator.backtest(copy.deepcopy(policy), market.dates[0], market.dates[-1])
        timings.append(time.process_time() - started)
    return min(timings), result.returns.to_numpy()


def make_problem(policy, market: MarketData) -> BacktestProblem:
    simulation = SimulationSettings(costs={"spread": Term.from_object(SPREAD)})
    return BacktestProblem(market, Strategy(rule=Rule.from_object(policy)), simulation)


def draw_coalitions(count: int, stock_count: int) -> Coalitions:
    """The first is the policy as written."""
    stocks = np.random.default_rng(0).random((count, stock_count)) < 0.5
    stocks[0] = True
    return Coalitions(stocks, np.zeros((count, 0), bool), np.zeros(count, bool))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, default=50)
    parser.add_argument("--periods", type=int, default=252)
    parser.add_argument("--coalitions", type=int, default=1000)
    options = parser.parse_args()
    prices = make_synthetic_prices(options.stocks, HISTORY_ROWS + options.periods + 1)
    market = MarketData.from_frames(
        prices=prices, start=prices.index[HISTORY_ROWS], end=prices.index[-1], cash_rate=0.0
    )
    # Loads the compiled simulator.
    open_engine(make_problem(cvx.Hold(), market), jobs=1).run(draw_coalitions(1, options.stocks))
    print(
        "| Rule | Engine | Coalitions | Seconds | One cvxportfolio backtest | Cost in its "
        "backtests | Speed-up per backtest | Largest difference |\n" + "|---" * 8 + "|"
    )
    for name, policy in make_rules(prices, market).items():
        with warnings.catch_warnings(action="ignore"):
            peer_seconds, expected = time_peer(policy, prices, market)
        started = time.process_time()
        engine = open_engine(make_problem(policy, market), jobs=1)
        count = options.coalitions if engine.name == "vectorized" else SEQUENTIAL_COALITIONS
        actual = engine.run(draw_coalitions(count, options.stocks)).returns[0]
        seconds = time.process_time() - started
        print(
            f"| {name} | {engine.name} | {count:,} | {seconds:.2f} | {peer_seconds:.2f} | "
            f"{seconds / peer_seconds:.1f} | {count * peer_seconds / seconds:,.1f} | "
            f"{np.abs(actual - expected).max():.0e} |"
        )


if __name__ == "__main__":
    main()
