"""Policies on markets of tens of stocks, too large to compare with cvxportfolio in a test."""

import pandas as pd

from tests.engine.scenario import Scenario, make_random_volumes
from tests.support import make_random_prices, write_policy

HISTORY_ROWS = 200
SECTOR_COUNT = 5

OBJECTIVE = {
    "alpha": {"type": "ReturnsForecast"},
    "risk": {"type": "FullCovariance", "weight": 5},
    "trading": {"type": "TransactionCost", "a": 5e-4},
}
CONSTRAINTS = {
    "long_only": {"type": "LongOnly"},
    "leverage": {"type": "LeverageLimit", "limit": 1},
    "turnover": {"type": "TurnoverLimit", "delta": 0.05},
    "cap": {"type": "MaxWeights", "limit": 0.1},
    "cash": {"type": "MinCashBalance", "c_min": 50_000},
    "sectors": {"type": "FactorMaxLimit", "factor_exposure": {"file": "sectors.csv"}, "limit": 0.3},
}
IMPACT = {"type": "TransactionCost", "a": 1e-4, "b": 1}
FACTOR_RISK = {"type": "FactorModelCovariance", "num_factors": 5, "weight": 20}
MAX_VOLATILITY = {"type": "AnnualizedVolatility", "annualized_vol": 0.06}
LONG_SHORT = {
    "long_only": {"type": "MinWeights", "limit": -0.05},
    "leverage": {"type": "LeverageLimit", "limit": 2},
}

# Each replaces some keys of the default `policy` section.
VARIANTS = {
    "long-only": {},
    "long-short": {"constraints": CONSTRAINTS | LONG_SHORT},
    "horizon 3": {"horizon": 3},
    "impact": {"objective": OBJECTIVE | {"trading": IMPACT}},
    "volatility limit": {
        "constraints": CONSTRAINTS
        | {"volatility": {"type": "FullCovariance", "max": MAX_VOLATILITY}}
    },
    "unconstrained": {
        "objective": {"alpha": OBJECTIVE["alpha"], "risk": OBJECTIVE["risk"] | {"weight": 50}},
        "constraints": {},
    },
    "factor model": {"objective": OBJECTIVE | {"risk": FACTOR_RISK}},
    "dense tracker": {
        "benchmark": {"type": "MarketBenchmark"},
        "objective": OBJECTIVE | {"risk": OBJECTIVE["risk"] | {"weight": 50}, "trading": IMPACT},
        "constraints": {name: CONSTRAINTS[name] for name in ("long_only", "leverage")},
    },
    "dense long-short": {
        "objective": OBJECTIVE | {"risk": FACTOR_RISK, "trading": IMPACT},
        "constraints": {"leverage": LONG_SHORT["leverage"]},
    },
}


def load_workload(directory, stock_count, period_count, variant="long-only"):
    """Write a policy on the stocks S0, S1, ... into `directory`, and return its Scenario."""
    stocks = [f"S{index}" for index in range(stock_count)]
    prices = make_random_prices(stocks, HISTORY_ROWS + period_count + 1)
    make_random_volumes(prices).to_csv(directory / "volumes.csv")
    sectors = pd.Series([f"sector{index % SECTOR_COUNT}" for index in range(stock_count)], stocks)
    pd.get_dummies(sectors, dtype=int).to_csv(directory / "sectors.csv", index_label="ticker")
    path = write_policy(
        directory,
        prices,
        objective=OBJECTIVE,
        constraints=CONSTRAINTS,
        policy=VARIANTS[variant],
        data={"volumes": "volumes.csv"},
        backtest={"start": f"{prices.index[HISTORY_ROWS]:%F}", "end": f"{prices.index[-1]:%F}"},
    )
    return Scenario.load(path)
