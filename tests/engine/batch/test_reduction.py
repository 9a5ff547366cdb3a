"""A backtest over a coalition's own stocks equals the same backtest over the whole market."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from portexplain.engine.batch import engine as batch_engine
from portexplain.engine.batch.engine import BatchEngine, round_up_widths
from portexplain.engine.batch.runner import partition_rows
from portexplain.engine.interface import Coalitions, OutputFlags
from tests.engine.random_policies import DENSE_TICKERS, draw_coalitions, write_random_policy
from tests.engine.scenario import DATES, Scenario, make_scenario
from tests.support import make_random_prices

PRESENCE = np.c_[[1, 0.6, 0.3, 0.15, 0.05, 0]]
OBJECTIVE = {
    "alpha": {"type": "ReturnsForecast"},
    "risk": {"type": "FactorModelCovariance", "num_factors": 3, "weight": 20},
    "trading": {"type": "TransactionCost", "a": 1e-4, "b": 1},
    "borrow": {"type": "HoldingCost", "short_fees": 5, "long_fees": 1},
}
LEVERAGE = {"leverage": {"type": "LeverageLimit", "limit": 1.5}}


def compare_with_full_width(case, coalitions, monkeypatch):
    """Return the reduced backtests."""
    widths = []

    def record_widths(batch_widths, *arguments, **options):
        widths.extend(batch_widths)
        return partition_rows(batch_widths, *arguments, **options)

    monkeypatch.setattr(batch_engine, "partition_rows", record_widths)
    engine = case.create_engine("batch")
    reduced = engine.run(coalitions, OutputFlags.PROFITS)
    assert min(widths) <= 8
    full = engine.run(coalitions, OutputFlags.PROFITS | OutputFlags.DETAIL)
    for name, array in reduced.get_arrays().items():
        if name not in ("dual_periods", "fallback_periods"):
            assert_allclose(array, getattr(full, name), atol=1e-8, err_msg=name)
    return reduced


@pytest.mark.parametrize("seed", range(20, 80, 3))
def test_random_policies_give_the_same_outputs(seed, tmp_path, monkeypatch):
    case = Scenario.load(write_random_policy(tmp_path, seed, is_dense=True))
    compare_with_full_width(case, draw_coalitions(case, seed, 6, PRESENCE), monkeypatch)


@pytest.mark.parametrize("absent", ["frozen", "excluded"])
def test_absent_stocks_move_between_weekly_trades_and_delist(absent, tmp_path, monkeypatch):
    prices = make_random_prices(DENSE_TICKERS)
    prices.loc["2021-06-09":, "S30"] = np.nan
    case = make_scenario(
        tmp_path,
        prices,
        objective=OBJECTIVE,
        constraints=LEVERAGE,
        backtest={
            "start": "2021-05-24",
            "end": "2021-06-28",
            "rebalance": "weekly",
            "initial": "equal",
        },
        attribution={"absent": absent},
    )
    backtests = compare_with_full_width(case, draw_coalitions(case, 0, 6, PRESENCE), monkeypatch)
    assert backtests.path.shape[1] > 4 * backtests.returns.shape[1]
    assert (backtests.max_position[-1] > 0) == (absent == "frozen")


def test_absent_short_position_can_bankrupt_reduced_portfolio(tmp_path, monkeypatch):
    prices = make_random_prices(DENSE_TICKERS)
    prices.loc[DATES[2] :, "S30"] *= 1.8
    case = make_scenario(
        tmp_path,
        prices,
        objective=OBJECTIVE,
        constraints=LEVERAGE,
        backtest={"initial": {"S30": -1.45}},
    )
    stocks = np.arange(len(DENSE_TICKERS))[None] < 3
    coalitions = Coalitions(stocks, np.ones((1, len(case.spec.terms)), bool), np.zeros(1, bool))
    backtests = compare_with_full_width(case, coalitions, monkeypatch)
    assert backtests.bankruptcy_row[0] == 2
    assert backtests.returns[0, 1] == -1


def test_dense_row_is_independent_of_batch_and_thread_count(tmp_path):
    case = make_scenario(
        tmp_path, make_random_prices(DENSE_TICKERS), objective=OBJECTIVE, constraints=LEVERAGE
    )
    coalitions, rows = draw_coalitions(case, 0, 900, np.tile(PRESENCE, (150, 1))), [897, 301, 2]
    coalitions.terms[:] = True
    together = BatchEngine(case.problem, thread_count=3).run(coalitions, OutputFlags.DECISIVE)
    alone = case.create_engine("batch").run(coalitions.take(rows), OutputFlags.DECISIVE)
    assert together.decisive_stocks is None
    assert alone.dual_periods.any()
    for name, array in alone.get_arrays().items():
        assert_array_equal(array, getattr(together, name)[rows], err_msg=name)


def test_a_factor_model_is_never_made_dense(tmp_path):
    case = make_scenario(
        tmp_path, make_random_prices(DENSE_TICKERS), objective=OBJECTIVE, constraints=LEVERAGE
    )
    program = case.create_engine("batch")._periods[0].program
    assert len(program.matrices) == 0
    assert program.atoms["factor_count"].sum() == 3


def test_width_covers_stock_count_with_bounded_padding():
    counts = np.arange(5001)
    widths = round_up_widths(counts)
    assert np.all((counts <= widths) & (widths <= np.maximum(1.25 * counts, counts + 15)))
    assert len(np.unique(widths)) < 40
