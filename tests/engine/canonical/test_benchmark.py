"""The fast evaluation of built-in benchmarks agrees with cvxportfolio's own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import portexplain
from portexplain.engine.canonical import benchmark as canonical_benchmark
from portexplain.problem.benchmark import compute_benchmark_weights
from tests.support import STOCKS, make_policy_dict, make_random_prices

DATED_WEIGHTS = pd.DataFrame(
    [[0.5, 0.2, 0.2, 0.0], [0.1, 0.3, 0.4, 0.0]],
    pd.to_datetime(["2021-05-03", "2021-06-08"]),
    STOCKS,
)


@pytest.mark.parametrize(
    "benchmark",
    [
        {"type": "MarketBenchmark"},
        {"type": "Uniform", "leverage": 0.8},
        {"AAA": 0.6, "CCC": 0.3},
        {"file": DATED_WEIGHTS},
    ],
)
def test_weights_agree_through_a_delisting(benchmark, monkeypatch):
    prices = make_random_prices()
    prices.loc["2021-06-10":, "DDD"] = np.nan
    volumes = 1e4 * make_random_prices(seed=1)
    policy = make_policy_dict(prices, data={"volumes": volumes}, policy={"benchmark": benchmark})
    problem = portexplain.load_game(policy).problem
    monkeypatch.delattr(canonical_benchmark, "compute_benchmark_weights")
    weights = canonical_benchmark.get_benchmark_weights(problem)
    assert_allclose(weights, compute_benchmark_weights(problem), atol=1e-14)
