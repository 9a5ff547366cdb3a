"""Policies on seeded synthetic markets, written as files so that every entry point can run them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.synthetic import make_synthetic_prices, make_synthetic_volumes

HISTORY_ROWS = 756
SECTOR_COUNT = 5
FACTOR_COUNT = 10


def find_reference(policy: Path) -> Path:
    """Return the path of NAME.estimated.json: in `planned/` if it is there, or beside `policy`."""
    beside = policy.with_suffix(".estimated.json")
    planned = policy.parent / "planned" / beside.name
    return planned if planned.exists() else beside


def _make_fixed_term(type_name: str, **arguments) -> dict:
    return {"type": type_name, **arguments, "optional": False}


def _make_long_only_policy(stocks: int) -> dict:
    """Full covariance, a spread, and six constraints that are not players."""
    cap = round(min(0.4, max(0.02, 3.7 / stocks)), 3)
    return {
        "objective": {
            "alpha": {"type": "ReturnsForecast"},
            "risk": {"type": "FullCovariance", "weight": 5},
            "trading": {"type": "TransactionCost", "a": 5e-4},
        },
        "constraints": {
            "long_only": _make_fixed_term("LongOnly"),
            "leverage": _make_fixed_term("LeverageLimit", limit=1),
            "turnover": _make_fixed_term("TurnoverLimit", delta=0.05),
            "cap": _make_fixed_term("MaxWeights", limit=cap),
            "cash": _make_fixed_term("MinCashBalance", c_min=50_000),
            "sectors": _make_fixed_term(
                "FactorMaxLimit", factor_exposure={"file": "sectors.csv"}, limit=0.3
            ),
        },
    }


_VOLATILITY = {"type": "AnnualizedVolatility", "annualized_vol": 0.06}
_RECENT = {"type": "HistoricalFactorizedCovariance", "half_life": "90d"}
_WORST_CASE = [{"type": "FullCovariance"}, {"type": "FullCovariance", "Sigma": _RECENT}]

# Each as its differences from the long-only policy. None removes a term.
VARIANTS = {
    "long-only": {},
    "long-short": {
        "trading": {"type": "TransactionCost", "a": 1e-4},
        "long_only": _make_fixed_term("MinWeights", limit=-0.05),
        "leverage": _make_fixed_term("LeverageLimit", limit=2),
        "turnover": _make_fixed_term("TurnoverLimit", delta=0.1),
    },
    "horizon 3": {"horizon": 3},
    "impact": {"trading": {"type": "TransactionCost", "a": 2e-4, "b": 1}},
    "volatility ceiling": {
        "risk": {"type": "FullCovariance", "weight": 1},
        "volatility": _make_fixed_term("FullCovariance", max=_VOLATILITY),
    },
    "no constraints or costs": dict.fromkeys(
        ["trading", *_make_long_only_policy(1)["constraints"]]
    ),
    "factor model": {"risk": {"type": "FactorModelCovariance", "num_factors": 10, "weight": 5}},
    "worst-case risk": {"risk": {"type": "WorstCaseRisk", "riskmodels": _WORST_CASE, "weight": 5}},
    "concentrated": {
        "alpha": {
            "type": "ReturnsForecast",
            "r_hat": {"type": "HistoricalMeanReturn", "half_life": "120d"},
        },
        "risk": {"type": "FullCovariance", "Sigma": _RECENT, "weight": 2},
        "trading": {"type": "TransactionCost", "a": 8e-4},
        "turnover": {"type": "TurnoverLimit", "delta": 0.15},
        "cap": {"type": "MaxWeights", "limit": 0.12},
        "cash": None,
    },
}

_IMPACT = {"type": "TransactionCost", "a": 1e-4, "b": 1, "weight": 2}
_LEVERAGE_ONLY = dict.fromkeys(["turnover", "cap", "cash", "sectors"])
_LONG_SHORT = _LEVERAGE_ONLY | {
    "alpha": {"type": "ReturnsForecast", "r_hat": {"file": "signal.csv"}},
    "trading": _IMPACT | {"weight": 8},
    "long_only": None,
    "leverage": _make_fixed_term("LeverageLimit", limit=3),
}
_GIVEN_FACTORS = {"F": {"file": "loadings.csv"}, "d": {"file": "specific.csv"}}
# These trade most of their stocks in every period.
DENSE_VARIANTS = {
    "dense tracker": _LEVERAGE_ONLY
    | {
        "benchmark": {"type": "MarketBenchmark"},
        "risk": {"type": "FullCovariance", "weight": 50},
        "trading": _IMPACT,
    },
    "enhanced index": {
        "benchmark": {"type": "MarketBenchmark"},
        "alpha": {"type": "ReturnsForecast", "r_hat": {"file": "signal.csv"}, "weight": 0.3},
        "risk": {"type": "FactorModelCovariance", "num_factors": 8, "weight": 120},
        "trading": _IMPACT | {"weight": 4},
        "cap": {"type": "MaxBenchmarkDeviation", "limit": 0.015},
        "turnover": None,
        "cash": None,
    },
    "dense long-short": _LONG_SHORT
    | {"risk": {"type": "FactorModelCovariance", "num_factors": 15, "weight": 100}},
    "daily factors": _LONG_SHORT
    | {"risk": {"type": "FactorModelCovariance", **_GIVEN_FACTORS, "weight": 100}},
}
VARIANTS |= DENSE_VARIANTS
# Kept out of the benchmarks against which the solvers are tuned.
HELD_OUT_VARIANTS = ("concentrated", "enhanced index")


def write_workload(
    directory: Path, stocks: int, periods: int, variant: str = "long-only", seed: int = 0
) -> Path:
    """Write the data and the policy into `directory`, and return the policy's path."""
    directory.mkdir(parents=True, exist_ok=True)
    prices = make_synthetic_prices(stocks, HISTORY_ROWS + periods + 1, seed)
    prices.to_csv(directory / "prices.csv", float_format="%.4f")
    _write_sectors(directory / "sectors.csv", list(prices))
    data = {"prices": "prices.csv", "cash_rate": 0.02}
    window = {"start": f"{prices.index[HISTORY_ROWS]:%F}", "end": f"{prices.index[-1]:%F}"}
    if variant in DENSE_VARIANTS:
        _write_forecasts(directory, prices.pct_change().iloc[1:], seed)
    if variant == "impact" or variant in DENSE_VARIANTS:
        make_synthetic_volumes(stocks, len(prices), seed).round().to_csv(directory / "volumes.csv")
        data["volumes"], window["value"] = "volumes.csv", 1e8
    policy = _apply_changes(_make_long_only_policy(stocks), VARIANTS[variant])
    path = directory / "policy.yaml"
    path.write_text(json.dumps({"data": data, "backtest": window, "policy": policy}, indent=1))
    return path


def _apply_changes(policy: dict, changes: dict) -> dict:
    for name, value in changes.items():
        section = policy["objective" if name in policy["objective"] else "constraints"]
        if name in ("horizon", "benchmark"):
            policy[name] = value
        elif value is None:
            del section[name]
        else:
            section[name] = value
    return policy


def _write_forecasts(directory: Path, returns: pd.DataFrame, seed: int) -> None:
    """Write a random daily signal, and a factor model whose specific variances change daily."""
    rng, dates = np.random.default_rng([seed, 2]), returns.index[HISTORY_ROWS - 1 :]
    history = returns.iloc[: HISTORY_ROWS - 1]
    _, singular_values, components = np.linalg.svd(
        history / np.sqrt(len(history)), full_matrices=False
    )
    loadings = pd.DataFrame(components.T * singular_values, returns.columns).iloc[:, :FACTOR_COUNT]
    specific = (history**2).mean() - (loadings**2).sum(axis=1)
    noise = [
        pd.DataFrame(each, dates, returns.columns)
        for each in rng.normal(size=(2, len(dates), len(specific)))
    ]
    loadings.add_prefix("factor").rename_axis("ticker").to_csv(directory / "loadings.csv")
    (specific * np.exp(0.1 * noise[0])).to_csv(directory / "specific.csv", float_format="%.6g")
    (3e-3 * noise[1]).to_csv(directory / "signal.csv", float_format="%.6g")


def _write_sectors(path: Path, stocks: list[str]) -> None:
    lines = [",".join(["ticker", *(f"sector{k}" for k in range(SECTOR_COUNT))])]
    for index, stock in enumerate(stocks):
        lines.append(
            ",".join([stock, *(str(int(index % SECTOR_COUNT == k)) for k in range(SECTOR_COUNT))])
        )
    path.write_text("\n".join(lines) + "\n")
