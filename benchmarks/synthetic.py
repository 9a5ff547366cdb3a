"""Seeded synthetic markets for the benchmarks."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

FACTOR_COUNT = 5
SIGNAL_PERSISTENCE = 0.9


def make_synthetic_prices(stock_count: int, row_count: int, seed: int = 0) -> pd.DataFrame:
    """Weekday prices from 2010-01-04 of S0, S1, ...: a market, style factors and noise."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(0, 0.003, (FACTOR_COUNT, stock_count))
    loadings[0] = rng.uniform(0.005, 0.013, stock_count)
    drift = rng.normal(3e-4, 3e-4, stock_count)
    specific_volatility = rng.uniform(0.008, 0.02, stock_count)
    initial_prices = rng.uniform(20, 200, stock_count)
    # One draw a row, so that a longer market starts with the shorter one.
    shocks = rng.standard_normal((row_count, FACTOR_COUNT + stock_count))
    log_returns = (
        drift + shocks[:, :FACTOR_COUNT] @ loadings + shocks[:, FACTOR_COUNT:] * specific_volatility
    )
    return pd.DataFrame(
        initial_prices * np.exp(log_returns.cumsum(axis=0)),
        index=pd.bdate_range("2010-01-04", periods=row_count, name="Date"),
        columns=[f"S{index}" for index in range(stock_count)],
    )


def make_synthetic_volumes(stock_count: int, row_count: int, seed: int = 0) -> pd.DataFrame:
    """Value traded, around 100 million a day, labelled as the prices are."""
    rng = np.random.default_rng([seed, 1])
    median_volumes = 1e8 * rng.lognormal(0, 0.7, stock_count)
    return pd.DataFrame(
        median_volumes * rng.lognormal(0, 0.3, (row_count, stock_count)),
        index=pd.bdate_range("2010-01-04", periods=row_count, name="Date"),
        columns=[f"S{index}" for index in range(stock_count)],
    )


def draw_heavy_tailed_returns(
    rng: np.random.Generator, stock_count: int, row_count: int
) -> np.ndarray:
    """Zero-mean returns, (rows, stocks): Student's t(4), with a market and volatility clusters."""
    shocks = rng.standard_t(4, (row_count, 1 + stock_count)) / 2**0.5
    log_volatility = lfilter([0.08], [1, -0.98], rng.standard_normal((row_count, 1)), axis=0)
    returns = np.exp(log_volatility) * (0.009 * shocks[:, :1] + 0.013 * shocks[:, 1:])
    return np.clip(returns, -0.3, 0.3)


def draw_noise_signals(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return unit-variance autoregressions, of `shape` (..., periods, stocks)."""
    scale = (1 - SIGNAL_PERSISTENCE**2) ** 0.5
    return lfilter([scale], [1, -SIGNAL_PERSISTENCE], rng.standard_normal(shape), axis=-2)
