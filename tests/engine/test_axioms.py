"""The Shapley axioms, end to end, with and without tied optima."""

import numpy as np
import pytest

import portexplain
from tests.engine.scenario import write_scenario
from tests.support import make_random_prices

METRICS = ("sharpe", "return", "drawdown")
GAMES = [
    *(("auto", seed) for seed in range(8)),
    ("cvxportfolio", 0),
    *(pytest.param("cvxportfolio", seed, marks=pytest.mark.slow) for seed in range(1, 8)),
]


def compute_shares(directory, engine, seed, columns):
    """AAA and BBB are twins. CCC ties with them, or not. DDD is never worth buying."""
    rng = np.random.default_rng(seed)
    prices = make_random_prices(seed=seed)
    prices["BBB"] = prices["AAA"]
    is_linear = seed % 2 == 0
    signal = {"AAA": 2e-3, "BBB": 2e-3, "CCC": 2e-3 if seed % 4 < 2 else 3e-3, "DDD": -1e-2}
    objective = {
        "alpha": {"type": "ReturnsForecast", "r_hat": signal},
        "risk": {"type": "FullCovariance", "weight": 0 if is_linear else rng.uniform(5, 20)},
        "trading": {"type": "TransactionCost", "a": rng.choice([0, 2e-4])},
    }
    constraints = {
        "long_only": {"type": "LongOnly", "optional": False},
        "leverage": {"type": "LeverageLimit", "limit": 1},
        "cap": {"type": "MaxWeights", "limit": rng.uniform(0.4, 0.6), "optional": engine == "auto"},
    }
    path = write_scenario(
        directory,
        prices[columns],
        objective=objective,
        constraints=constraints,
        policy={"horizon": 1 + seed // 4},
    )
    result = portexplain.attribute(path, estimator="exact", engine=engine, cache=False, jobs=1)
    record = result.to_dict()
    by_name = {
        player["name"]: np.array([player[metric]["value"] for metric in METRICS])
        for player in record["players"]
    }
    endpoints = [record["metrics"][metric] for metric in METRICS]
    return by_name, np.array([end["full"] - end["baseline"] for end in endpoints])


@pytest.mark.parametrize(("engine", "seed"), GAMES)
def test_shares_are_efficient_symmetric_and_independent_of_column_order(engine, seed, tmp_path):
    shares, total = compute_shares(tmp_path, engine, seed, ["AAA", "BBB", "CCC", "DDD"])
    assert np.abs(shares["AAA"]).max() > 1e-3
    assert sum(shares.values()) == pytest.approx(total, abs=1e-10)
    assert shares["AAA"] == pytest.approx(shares["BBB"], abs=2e-6)
    assert shares["DDD"] == pytest.approx(0, abs=2e-6)

    shuffled, _ = compute_shares(tmp_path, engine, seed, ["CCC", "DDD", "BBB", "AAA"])
    assert list(shuffled) != list(shares)
    for name, share in shares.items():
        assert shuffled[name] == pytest.approx(share, abs=2e-6)
