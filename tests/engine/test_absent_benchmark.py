"""`absent: benchmark`: an absent stock is traded to its benchmark weight, and pays its costs."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.errors import InputError
from tests.engine.batch.test_reduction import OBJECTIVE, PRESENCE, compare_with_full_width
from tests.engine.random_policies import (
    DENSE_TICKERS,
    FEATURES,
    draw_coalitions,
    mark_slow_except,
    write_random_policy,
)
from tests.engine.scenario import DATES, Scenario, make_scenario
from tests.engine.test_agreement import compare_engines
from tests.support import make_random_prices

SETTINGS = {"attribution": {"absent": "benchmark"}, "policy": {"benchmark": {"type": "Uniform"}}}


def load_random_scenario(directory, seed, is_dense=False):
    path = write_random_policy(directory, seed, is_dense=is_dense)
    document = json.loads(path.read_text())
    document["policy"]["benchmark"] = document["policy"].get("benchmark") or {"type": "Uniform"}
    document["attribution"]["absent"] = "benchmark"
    path.write_text(json.dumps(document))
    return Scenario.load(path)


@pytest.mark.parametrize("engine", ["batch", "cvxportfolio"])
def test_absent_stock_overrides_its_own_limits_and_pays_costs(engine, tmp_path):
    case = make_scenario(
        tmp_path,
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": -0.01}},
        constraints={
            "long_only": {"type": "LongOnly"},
            "cap": {"type": "MaxWeights", "limit": 0.1},
        },
        backtest={"costs": {"spread": {"type": "TransactionCost", "a": 0.001}}},
        **SETTINGS,
    )
    backtest, weight = case.run(engine, "BBB"), 1 / len(case.problem.market.stocks)
    expected = weight * (np.array(case.problem.market.stocks) == "BBB")
    assert_allclose(backtest.weights[0], np.tile(expected, (backtest.returns.size, 1)), atol=1e-7)
    assert backtest.costs.sum() == pytest.approx(0.002 * backtest.turnover.sum(), abs=1e-9)
    assert backtest.turnover.sum() > weight / 2


def test_missing_benchmark_is_an_error_at_its_line(tmp_path):
    with pytest.raises(InputError, match=r"policy\.yaml:\d+.*needs `policy\.benchmark`"):
        make_scenario(tmp_path, attribution={"absent": "benchmark"})


@pytest.mark.parametrize("seed", mark_slow_except(range(0, len(FEATURES), 9), range(120)))
def test_random_policies_match_cvxportfolio(seed, tmp_path):
    case = load_random_scenario(tmp_path, seed)
    compare_engines(case, draw_coalitions(case, seed, rows=3))


@pytest.mark.parametrize("seed", mark_slow_except(range(20, 80, 9), range(20, 80)))
def test_reduced_solve_equals_the_full_one(seed, tmp_path, monkeypatch):
    case = load_random_scenario(tmp_path, seed, is_dense=True)
    compare_with_full_width(case, draw_coalitions(case, seed, 6, PRESENCE), monkeypatch)


def test_reduced_solve_counts_absent_turnover_and_a_missing_price(tmp_path, monkeypatch):
    prices = make_random_prices(DENSE_TICKERS)
    prices.loc[DATES[2], "S30"] = prices.loc[DATES[3] :, "S31"] = np.nan
    case = make_scenario(
        tmp_path,
        prices,
        objective=OBJECTIVE,
        constraints={"turnover": {"type": "TurnoverLimit", "delta": 0.02}},
        backtest={"initial": "equal"},
        **SETTINGS,
    )
    coalitions = draw_coalitions(case, 0, 6, PRESENCE)
    coalitions.terms[:] = True
    compare_with_full_width(case, coalitions, monkeypatch)
    assert compare_engines(case, coalitions.take([3]))
