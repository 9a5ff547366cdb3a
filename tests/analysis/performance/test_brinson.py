"""Brinson-Fachler attribution with Carino's linking."""

import numpy as np
import pandas as pd
import pytest

import portexplain

DATES = pd.date_range("2019-09-30", periods=6, freq="QE")


def run_brinson(weights, benchmark_weights, returns, groups):
    """Backtest fixed weights. Each argument maps a stock to its values in four quarters."""

    def make_weights(values):
        return {"type": "FixedWeights", "target_weights": pd.DataFrame(values, DATES[1:-1])}

    growth = pd.DataFrame(returns, DATES[2:]).reindex(DATES, fill_value=0) + 1
    policy = {
        "data": {"prices": growth.cumprod(), "cash_rate": 0},
        "backtest": {"start": "2019-12-31", "end": "2020-12-31", "min_history": "0d"},
        "policy": {"rule": make_weights(weights), "benchmark": make_weights(benchmark_weights)},
        "attribution": {"groups": groups},
    }
    return portexplain.backtest(policy, jobs=1).brinson


def test_bacon_example_gives_the_published_figures():
    """Bacon, Practical Portfolio Performance Measurement and Attribution (2008)."""
    weights = np.array([[4, 3, 3], [7, 2, 1], [3, 5, 2], [3, 5, 2]]) / 10
    benchmark_weights = np.array([[4, 2, 4], [4, 3, 3], [5, 4, 1], [4, 4, 2]]) / 10
    returns = np.array([[20, -5, 6], [-5, 3, -5], [-20, 8, -15], [10, -7, 25]]) / 100
    benchmark_returns = np.array([[10, -4, 8], [-7, 4, -10], [-25, 5, -20], [5, -5, 10]]) / 100
    # In each group the policy holds one stock, and the benchmark another.
    stocks, zeros = [f"{side}{index}" for side in "PB" for index in range(3)], np.zeros((4, 3))
    brinson = run_brinson(
        *(
            dict(zip(stocks, np.hstack(parts).T, strict=True))
            for parts in (
                (weights, zeros),
                (zeros, benchmark_weights),
                (returns, benchmark_returns),
            )
        ),
        groups={f"group {index}": stocks[index::3] for index in range(3)},
    )
    actual = brinson.policy_return, brinson.benchmark_return, brinson.allocation, brinson.selection
    assert actual == pytest.approx((0.03859321, -0.09406252, 0.01194514, 0.12071059), abs=5e-9)


def test_group_with_zero_net_weight_has_only_selection():
    returns = {"LONG": [0.1, 0, 0, 0], "SHORT": [-0.1, 0, 0, 0], "REST": [0.05, 0, 0, 0]}
    brinson = run_brinson(
        {"LONG": 0.5, "SHORT": -0.5, "REST": 0.6},
        {"LONG": 0.0, "SHORT": 0.0, "REST": 1.0},
        returns,
        groups={"pair": ["LONG", "SHORT"]},
    )
    pair, ungrouped = brinson.groups
    assert (pair.allocation, pair.selection) == pytest.approx((0, 0.1))
    assert (ungrouped.name, brinson.cash) == ("Ungrouped", pytest.approx(-0.4 * 0.05))
