"""The batch engine against its conic fallback, and against itself in other batches."""

from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from portexplain.engine.batch import policy as batch_policy
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.interface import Backtests, Coalitions, OutputFlags
from portexplain.engine.solvers.program import FAILED
from tests.engine.workloads import VARIANTS, load_workload

STOCK_COUNT, PERIOD_COUNT = 30, 5


def draw_half_coalitions(case, count):
    stocks = np.random.default_rng(0).random((count, len(case.market.stocks))) < 0.5
    return Coalitions(stocks, np.ones((count, len(case.spec.terms)), bool), np.zeros(count, bool))


@pytest.mark.parametrize("variant", VARIANTS)
def test_compiled_solvers_need_no_fallback_and_match_clarabel(variant, tmp_path, monkeypatch):
    case = load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT, variant)
    engine, coalitions = case.create_engine("batch"), draw_half_coalitions(case, 200)
    compiled = engine.run(coalitions)
    assert engine.name == "kernel"
    assert compiled.fallback_periods.sum() == 0

    monkeypatch.setattr(
        batch_policy, "plan_trades", lambda *arguments: arguments[-1].status.fill(FAILED)
    )
    conic = engine.run(coalitions.take([0, 1]), OutputFlags.DECISIVE)
    assert_array_equal(conic.fallback_periods, PERIOD_COUNT)
    assert conic.decisive_stocks.all()
    assert_allclose(conic.returns, compiled.returns[:2], atol=1e-7)


def test_row_is_independent_of_batch_and_thread_count(tmp_path):
    case = load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT, "long-short")
    coalitions, output_flags = (
        draw_half_coalitions(case, 600),
        OutputFlags.DECISIVE | OutputFlags.PROFITS,
    )
    together = BatchEngine(case.problem, thread_count=3).run(coalitions, output_flags)
    rows = [599, 300, 7]
    alone = (
        load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT, "long-short")
        .create_engine("batch")
        .run(coalitions.take(rows), output_flags)
    )
    for field in fields(Backtests):
        if getattr(alone, field.name) is not None:
            assert_array_equal(getattr(alone, field.name), getattr(together, field.name)[rows])
