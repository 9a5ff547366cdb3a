"""A cvxportfolio strategy, explained without a policy file: python sample_configs/strategy.py

It runs offline, on the Dow stocks of 2014 that cvxportfolio ships for its tests.
"""

from pathlib import Path

import cvxportfolio as cvx
import pandas as pd

import portexplain

STOCKS = ["AAPL", "CAT", "INTC", "JNJ", "MRK", "MSFT"]
WINDOW = {"start": "2014-10-01", "end": "2014-12-30"}


def read_sample(name: str) -> pd.DataFrame:
    path = Path(cvx.__file__).parent / "tests" / f"{name}.csv"
    return pd.read_csv(path, index_col=0, parse_dates=True)


def build_policy(risk_aversion: float, constraints: list) -> cvx.SinglePeriodOptimization:
    objective = cvx.ReturnsForecast(momentum) - risk_aversion * cvx.FullCovariance() - trading
    return cvx.SinglePeriodOptimization(objective, constraints)


returns = read_sample("returns")[[*STOCKS, "cash"]]
# A return is dated at the start of its period, so a signal must leave out its own row.
momentum = returns[STOCKS].rolling(60).mean().shift()
trading = cvx.TransactionCost(a=5e-4, b=1.0)
market_data = cvx.UserProvidedMarketData(
    returns, read_sample("volumes")[STOCKS], cash_key="cash", min_history=pd.Timedelta("120D")
)
simulator = cvx.MarketSimulator(market_data=market_data, costs=[trading])

cap = cvx.MaxWeights(0.3)
policy = build_policy(5, [cvx.LongOnly(), cvx.LeverageLimit(1), cap])


def main() -> None:
    result = portexplain.attribute(policy, simulator, **WINDOW, names={"cap": cap})
    print(result.to_frame()[["sharpe", "return", "drawdown"]].round(3))
    print(*result.sentences, sep="\n")

    revised = build_policy(20, [cvx.LongOnly(), cvx.LeverageLimit(1)])
    change = portexplain.diff(policy, revised, simulator, **WINDOW, names={"cap": cap})
    print(change.to_frame()[["sharpe", "return", "drawdown"]].round(3))


if __name__ == "__main__":
    main()
