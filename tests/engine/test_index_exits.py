"""A stock that leaves the index is sold at the usual costs, on both engines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.batch.index_exits import IndexExits
from portexplain.engine.canonical.forms import Atom, AtomKind, VariableKind
from portexplain.engine.canonical.quadratic_form import QuadraticForm
from portexplain.engine.interface import Coalitions, OutputFlags
from tests.engine.batch.test_reduction import PRESENCE, compare_with_full_width
from tests.engine.random_policies import DENSE_TICKERS, draw_coalitions
from tests.engine.scenario import make_scenario
from tests.support import STOCKS, make_random_prices


def write_membership(directory, stocks, leavers):
    members = pd.DataFrame(1, pd.to_datetime(["2021-01-04", "2021-06-07"]), list(stocks))
    members.loc["2021-06-07", leavers] = 0
    members.to_csv(directory / "index.csv", index_label="Date")


@pytest.mark.parametrize("engine", ["batch", "cvxportfolio"])
def test_sale_pays_the_spread_and_counts_as_turnover(engine, tmp_path):
    write_membership(tmp_path, STOCKS, ["BBB"])
    prices = make_random_prices()
    case = make_scenario(
        tmp_path,
        prices,
        objective={"trading": {"type": "TransactionCost", "a": 0.01}},
        data={"membership": "index.csv", "cash_rate": 0},
        backtest={"start": "2021-06-01", "end": "2021-06-15", "initial": "equal"},
    )
    run = case.create_engine(engine).run(Coalitions.make_grand_coalition(case.problem))
    holdings = prices["2021-06-01":"2021-06-15"] / prices.loc["2021-06-01"] / 4
    sold = holdings.loc["2021-06-07", "BBB"]
    weight = sold / holdings.loc["2021-06-07"].sum()
    assert run.turnover[0] == pytest.approx(weight / 2, abs=1e-7)
    assert run.costs[0] == pytest.approx(0.01 * weight, abs=1e-8)
    expected = holdings.iloc[-1].drop("BBB").sum() + 0.99 * sold
    assert run.path[0, -1] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("absent", "rebalance"), [("frozen", "weekly"), ("excluded", "daily")])
def test_reduced_full_width_and_reference_backtests_agree(absent, rebalance, tmp_path, monkeypatch):
    leavers = list(DENSE_TICKERS[::4])
    write_membership(tmp_path, DENSE_TICKERS, leavers)
    prices = make_random_prices(DENSE_TICKERS)
    volumes = 1e4 * prices
    volumes.loc["2021-06-07":, leavers[0]] = np.nan
    case = make_scenario(
        tmp_path,
        prices,
        volumes,
        objective={
            "alpha": {"type": "ReturnsForecast"},
            "risk": {"type": "DiagonalCovariance", "weight": 200},
            "trading": {"type": "StocksTransactionCost", "a": 1e-3, "b": 1},
            "borrow": {"type": "HoldingCost", "short_fees": 5, "long_fees": 1},
        },
        constraints={},
        data={"membership": "index.csv"},
        backtest={"end": "2021-06-21" if rebalance == "weekly" else "2021-06-09"}
        | {"start": "2021-05-31", "rebalance": rebalance, "initial": "equal"},
        attribution={"absent": absent},
    )
    coalitions = draw_coalitions(case, 0, 6, PRESENCE)
    batch = compare_with_full_width(case, coalitions, monkeypatch)
    assert (batch.costs[-1] > 0) == (batch.turnover[-1] > 0) == (absent == "frozen")
    rows = [0, 3, 5]
    reference = case.create_engine("cvxportfolio").run(coalitions.take(rows), OutputFlags.PROFITS)
    for name in ("returns", "path", "costs", "profits", "turnover"):
        tolerance = 1e-4 if name == "turnover" else 1e-6
        expected = getattr(reference, name)
        assert_allclose(getattr(batch, name)[rows], expected, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("kind", [AtomKind.LINEAR, AtomKind.POWER, AtomKind.QUADRATIC])
def test_exit_cost_is_the_increase_of_each_atom(kind):
    rng = np.random.default_rng(0)
    quadratic = QuadraticForm(rng.normal(size=(2, 5)), rng.random(5))
    atom = Atom(
        kind, VariableKind.TRADE, *rng.random((2, 5)), 2.0, 1.5, 0.5, -1.0, False, quadratic
    )
    stocks, trades, value = np.array([1, 3]), np.array([[-0.2, 0.1]]), 1.3
    blocks = np.zeros((2, 5))
    blocks[0, stocks] = trades
    scaled = atom.scale_to_value(value)
    costs = IndexExits(stocks, np.zeros(2), (atom,)).compute_costs(trades, np.array([value]))
    assert_allclose(costs, scaled.evaluate(blocks) - scaled.evaluate(0 * blocks))
