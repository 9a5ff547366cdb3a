"""Seeded random policies, drawn from every term that cvxportfolio has."""

import numpy as np
import pandas as pd
import pytest

from portexplain.engine.interface import Coalitions
from tests.engine.scenario import DATES, make_random_volumes, write_scenario
from tests.support import STOCKS, make_random_prices

DENSE_TICKERS = (*STOCKS, *(f"S{index}" for index in range(36)))


class Sampler:
    """Arguments in each of the forms that a policy file allows."""

    def __init__(self, seed, directory, tickers=STOCKS):
        self.tickers = tickers
        # Weights and trades shrink in a wider market, so that their limits are still reached.
        self.size = min(1, 2 * len(STOCKS) / len(tickers))
        self.rng, self._directory, self._files = np.random.default_rng(seed), directory, 0

    def draw_bool(self, probability):
        return bool(self.rng.random() < probability)

    def draw_choice(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_number(self, low, high):
        return float(f"{self.rng.uniform(low, high):.3g}")

    def draw_mapping(self, low, high):
        return {stock: self.draw_number(low, high) for stock in self.tickers}

    def draw_sizes(self, low, high):
        return self.draw_stocks(self.size * low, self.size * high)

    def draw_weights(self, low, high):
        scale = len(STOCKS) / len(self.tickers)
        return self.draw_mapping(scale * low, scale * high)

    def draw_stocks(self, low, high):
        if self.draw_bool(0.15):
            return self._write_dated_table(low, high, self.tickers)
        return self.draw_number(low, high) if self.draw_bool(0.6) else self.draw_mapping(low, high)

    def draw_scalar(self, low, high):
        return (
            self._write_dated_table(low, high, ["limit"])
            if self.draw_bool(0.15)
            else self.draw_number(low, high)
        )

    def draw_exposures(self, low=-1):
        if self.draw_bool(0.5):
            return {"one": {stock: int(i % 4 < 2) for i, stock in enumerate(self.tickers)}}
        return {factor: self.draw_mapping(low, 1) for factor in ("one", "two")}

    def draw_dates(self):
        return [str(date.date()) for date in DATES[self.rng.choice(len(DATES), 2, replace=False)]]

    def draw_forecaster(self, name):
        return {"type": name} | self.draw_choice({}, {"half_life": "30d"}, {"rolling": "60d"})

    def _write_dated_table(self, low, high, columns):
        self._files += 1
        name = f"argument{self._files}.csv"
        values = self.rng.uniform(low, high, (len(DATES), len(columns)))
        pd.DataFrame(values, DATES.rename("Date"), list(columns)).to_csv(self._directory / name)
        return {"file": name}


def _draw_trading_cost(sampler):
    arguments = {"a": sampler.draw_stocks(0, 1e-3)}
    if sampler.draw_bool(0.4):
        arguments |= {
            "b": sampler.draw_stocks(0.2, 1),
            "exponent": sampler.draw_choice(1.5, 1.5, 1.5, 2, 1),
        }
    return arguments | ({"c": sampler.draw_number(-1e-4, 1e-4)} if sampler.draw_bool(0.2) else {})


def _draw_factor_model(sampler):
    own = {"F": {factor: sampler.draw_mapping(-0.01, 0.01) for factor in ("one", "two")}}
    fitted = {"num_factors": sampler.draw_choice(1, 2)}
    return sampler.draw_choice(fitted, own | {"d": sampler.draw_mapping(5e-5, 2e-4)})


def _draw_soft_constraint(sampler):
    name = sampler.draw_choice(*(name for name in CONSTRAINTS if name != "NoTrade"))
    # SoftConstraint measures a participation limit in money.
    unit = 1e-6 if name == "ParticipationRateLimit" else 1
    return {
        "constraint": _draw_term(sampler, name),
        "weight": unit * sampler.draw_number(2e-4, 1e-2),
    }


def _make_risk_sampler(arguments=lambda sampler: {}):
    return lambda sampler: arguments(sampler) | {"weight": sampler.draw_number(3, 30)}


RISKS = {
    "FullCovariance": _make_risk_sampler(),
    "DiagonalCovariance": _make_risk_sampler(),
    "FactorModelCovariance": _make_risk_sampler(_draw_factor_model),
}
OBJECTIVE = RISKS | {
    "ReturnsForecast": lambda d: {
        "r_hat": d.draw_stocks(-2e-3, 3e-3),
        "decay": d.draw_choice(1, 0.5, 0),
    },
    "ReturnsForecastError": lambda d: {"weight": d.draw_number(0.2, 1)},
    "RiskForecastError": _make_risk_sampler(),
    "WorstCaseRisk": _make_risk_sampler(
        lambda d: {"riskmodels": [{"type": "FullCovariance"}, {"type": "DiagonalCovariance"}]}
    ),
    "TransactionCost": _draw_trading_cost,
    "StocksTransactionCost": lambda d: {"a": d.draw_number(0, 5e-4), "b": d.draw_choice(1, None)},
    "HoldingCost": lambda d: {
        "short_fees": d.draw_stocks(1, 10),
        **d.draw_choice(
            {}, {"long_fees": d.draw_number(0, 5)}, {"dividends": d.draw_mapping(0, 2e-4)}
        ),
    },
    "StocksHoldingCost": lambda d: {},
    "SoftConstraint": _draw_soft_constraint,
}
CONSTRAINTS = {
    "LongOnly": lambda d: {"applies_to_cash": d.draw_bool(0.3)},
    "LeverageLimit": lambda d: {"limit": d.draw_scalar(0.6, 2)},
    "LongCash": lambda d: {},
    "MinCashBalance": lambda d: {"c_min": d.draw_scalar(0, 4e5)},
    "NoCash": lambda d: {},
    "DollarNeutral": lambda d: {},
    "FixedImbalance": lambda d: {"imbalance": d.draw_scalar(0.2, 0.9)},
    "MarketNeutral": lambda d: d.draw_choice({}, {"benchmark": {"type": "Uniform"}}),
    "MaxWeights": lambda d: {"limit": d.draw_sizes(0.15, 0.5)},
    "MinWeights": lambda d: {"limit": d.draw_sizes(-0.3, 0.08)},
    "MaxHoldings": lambda d: {"limit": d.draw_sizes(1.5e5, 5e5)},
    "MinHoldings": lambda d: {"limit": d.draw_sizes(-3e5, 8e4)},
    "MaxBenchmarkDeviation": lambda d: {"limit": d.draw_sizes(0.1, 0.3)},
    "MinBenchmarkDeviation": lambda d: {"limit": d.draw_sizes(-0.3, -0.1)},
    "MaxWeightsAtTimes": lambda d: {"limit": d.draw_number(0.1, 0.3), "times": d.draw_dates()},
    "MinWeightsAtTimes": lambda d: {"limit": d.draw_number(-0.1, 0.1), "times": d.draw_dates()},
    "TurnoverLimit": lambda d: {"delta": d.draw_scalar(0.03, 0.4)},
    "MaxTradeWeights": lambda d: {"limit": d.draw_sizes(0.03, 0.2)},
    "MinTradeWeights": lambda d: {"limit": d.draw_sizes(-0.1, 0.01)},
    "MaxTrades": lambda d: {"limit": d.draw_sizes(3e4, 2e5)},
    "MinTrades": lambda d: {"limit": d.draw_sizes(-1e5, -1e4)},
    "ParticipationRateLimit": lambda d: {"max_fraction_of_volumes": d.draw_stocks(0.005, 0.04)},
    "NoTrade": lambda d: {"asset": d.draw_choice(*STOCKS), "periods": d.draw_dates()},
    "FactorMaxLimit": lambda d: {
        "factor_exposure": d.draw_exposures(),
        "limit": d.draw_number(0, 0.4),
    },
    "FactorMinLimit": lambda d: {
        "factor_exposure": d.draw_exposures(),
        "limit": d.draw_number(-0.2, 0.3),
    },
    "FactorGrossLimit": lambda d: {
        "factor_exposure": d.draw_exposures(0),
        "limit": d.draw_number(0.1, 0.5),
    },
    "FixedFactorLoading": lambda d: {
        "factor_exposure": d.draw_exposures(),
        "target": d.draw_number(0, 0.3),
    },
    "FactorNeutral": lambda d: {"factor_exposure": d.draw_exposures()},
}
# A forecaster comes inside a term: that term's class, its argument, and its other arguments.
FORECASTERS = {
    "HistoricalMeanReturn": ("ReturnsForecast", "r_hat", {}),
    "HistoricalVariance": ("DiagonalCovariance", "sigma_squares", {"weight": 10}),
    "HistoricalStandardDeviation": ("TransactionCost", "sigma", {"b": 1}),
    "HistoricalMeanError": ("ReturnsForecastError", "deltas", {}),
    "HistoricalMeanVolume": ("TransactionCost", "volume_hat", {"b": 1}),
    "HistoricalCovariance": ("FullCovariance", "Sigma", {"weight": 10}),
    "HistoricalFactorizedCovariance": ("FullCovariance", "Sigma", {"weight": 10}),
    "HistoricalLowRankCovarianceSVD": (
        "FactorModelCovariance",
        "F_and_d_Forecaster",
        {"weight": 10},
    ),
}
BENCHMARKS = {
    "Uniform": lambda d: {},
    "MarketBenchmark": lambda d: {},
    "FixedWeights": lambda d: {"target_weights": d.draw_weights(0, 0.3)},
    "RankAndLongShort": lambda d: {"signal": d.draw_mapping(0, 1)},
}
# Costs that `max` turns into constraints, with a ceiling that is often reached.
CEILINGS = {
    "AnnualizedVolatility": lambda d: {
        "type": d.draw_choice(*RISKS),
        "max": {"type": "AnnualizedVolatility", "annualized_vol": d.draw_number(0.04, 0.12)},
    },
    "variance": lambda d: {"type": "FullCovariance", "max": d.draw_number(1e-5, 6e-5)},
    "spread": lambda d: {"type": "TransactionCost", "a": 5e-4, "max": d.draw_number(5e-5, 3e-4)},
    "error": lambda d: {"type": "ReturnsForecastError", "max": d.draw_number(3e-4, 1e-3)},
}
# Seeds take these in turn, so the first len(FEATURES) seeds hold every one.
FEATURES = [*OBJECTIVE, *CONSTRAINTS, *FORECASTERS, *BENCHMARKS, *CEILINGS]


def _draw_term(sampler, name):
    if name in FORECASTERS:
        host, argument, others = FORECASTERS[name]
        is_svd = name.endswith("SVD")
        forecaster = {"type": name, "num_factors": 1} if is_svd else sampler.draw_forecaster(name)
        return {"type": host, argument: forecaster, **others}
    if name in CEILINGS:
        return CEILINGS[name](sampler)
    return {"type": name} | (OBJECTIVE | CONSTRAINTS | BENCHMARKS)[name](sampler)


def _draw_policy(sampler, feature):
    objective = {
        "alpha": sampler.draw_choice(
            {"type": "ReturnsForecast"}, _draw_term(sampler, "ReturnsForecast")
        )
    }
    if sampler.draw_bool(0.85):
        objective["risk"] = _draw_term(sampler, sampler.draw_choice(*RISKS))
    if sampler.draw_bool(0.5):
        objective["trading"] = {"type": "TransactionCost", "a": sampler.draw_stocks(0, 1e-3)}
    if sampler.draw_bool(0.4):
        objective["extra"] = _draw_term(sampler, sampler.draw_choice(*OBJECTIVE))
    constraints = {"leverage": _draw_term(sampler, "LeverageLimit") | {"when_off": {"limit": 3}}}
    if sampler.draw_bool(0.4):
        constraints["long_only"] = {"type": "LongOnly"}
    for number in range(sampler.draw_choice(0, 1, 2, 3)):
        constraints[f"limit{number}"] = _draw_term(
            sampler, sampler.draw_choice(*CONSTRAINTS, *CEILINGS)
        )
    policy = {"objective": objective, "constraints": constraints}
    if feature in BENCHMARKS or sampler.draw_bool(0.25):
        name = feature if feature in BENCHMARKS else sampler.draw_choice(*BENCHMARKS)
        policy["benchmark"] = _draw_term(sampler, name)
    if feature not in BENCHMARKS:
        section = constraints if feature in CONSTRAINTS | CEILINGS else objective
        section["featured"] = _draw_term(sampler, feature)
    if sampler.draw_bool(0.3):
        policy["horizon"] = sampler.draw_choice(2, 3)
        if sampler.draw_bool(0.3):
            policy["terminal"] = sampler.draw_choice("cash", sampler.draw_weights(0, 0.2))
    return policy


def _draw_backtest(sampler):
    settings = {"initial": sampler.draw_choice("cash", "equal", sampler.draw_weights(-0.1, 0.35))}
    simulator = [
        {"round_trades": True},
        {"reject_trades_below": 5000},
        {"max_fraction_liquidity": 0.02},
        {"costs": {"fee": {"type": "TransactionCost", "a": 1e-3, "b": 1}}},
    ]
    for setting in simulator:
        settings |= setting if sampler.draw_bool(0.1) else {}
    return settings


def _draw_market(sampler, seed):
    prices = make_random_prices(sampler.tickers, seed=seed)
    if sampler.draw_bool(0.15):
        prices.loc[DATES[2], "BBB"] = np.nan  # a gap
    if sampler.draw_bool(0.1):
        prices.loc[DATES[3] :, "CCC"] = np.nan  # a delisting
    volumes = make_random_volumes(prices)
    if sampler.draw_bool(0.1):
        volumes.loc[DATES[1], "AAA"] = 0
    return prices, volumes


def _with_idle_stocks(sampler, policy):
    """Signals and costs in round numbers, so that some stocks stand still and others tie."""
    objective = policy["objective"]
    signal = {stock: sampler.draw_choice(-2e-3, 0, 0, 1e-3, 3e-3, 3e-3) for stock in STOCKS}
    objective["alpha"] = {"type": "ReturnsForecast", "r_hat": signal}
    objective["trading"] = {
        "type": "TransactionCost",
        "a": sampler.draw_choice(0, 1e-3, 1e-3, 2e-3),
    }
    if sampler.draw_bool(0.4):
        objective.pop("risk", None)
    policy["constraints"]["long_only"] = {"type": "LongOnly"}
    return policy


def _add_dense_terms(sampler, policy):
    """Market impact or a benchmark, either of which makes most stocks trade."""
    if sampler.draw_bool(0.7):
        impact = {
            "a": sampler.draw_stocks(0, 3e-4),
            "b": 1,
            "exponent": sampler.draw_choice(1.5, 1.5, 1.5, 1.7, 2),
        }
        policy["objective"]["trading"] = {"type": "TransactionCost", **impact}
    else:
        policy["benchmark"] = {"type": sampler.draw_choice("Uniform", "MarketBenchmark")}
        policy["objective"]["risk"] = _draw_term(sampler, sampler.draw_choice(*RISKS)) | {
            "weight": 300
        }


def write_random_policy(directory, seed, idle_stocks=False, is_dense=False):
    sampler = Sampler(seed, directory, DENSE_TICKERS if is_dense else STOCKS)
    prices, volumes = _draw_market(sampler, seed)
    policy = _draw_policy(sampler, FEATURES[seed % len(FEATURES)])
    if is_dense:
        _add_dense_terms(sampler, policy)
    return write_scenario(
        directory,
        prices,
        volumes,
        policy=_with_idle_stocks(sampler, policy) if idle_stocks else policy,
        backtest=_draw_backtest(sampler),
        data={"cash_rate": sampler.draw_choice(0, 0.02)},
        attribution={"absent": sampler.draw_choice("frozen", "excluded")},
    )


def draw_coalitions(scenario, seed, rows, presence=0.7):
    """Return the grand coalition and then random ones, all without `require_feasible`."""
    rng = np.random.default_rng(seed)
    stocks = rng.random((rows, len(scenario.market.stocks))) < presence
    terms = rng.random((rows, len(scenario.spec.terms))) < 0.8
    stocks[0] = terms[0] = True
    return Coalitions(stocks, terms, np.zeros(rows, dtype=bool))


def mark_slow_except(kept, seeds):
    return [seed if seed in kept else pytest.param(seed, marks=pytest.mark.slow) for seed in seeds]
