"""The batch simulator, under a policy that solves nothing."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.batch.simulator import BatchSimulator
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.interface import OutputFlags
from tests.engine.scenario import DATES, make_scenario
from tests.support import make_random_prices


class FixedWeightPolicy:
    def __init__(self, weight, portfolios):
        self._weight, self._portfolios = weight, portfolios

    def update_targets(self, period, workspaces):
        self._portfolios.target[:] = self._weight * self._portfolios.present

    def get_outputs(self):
        zeros = np.zeros(len(self._portfolios.value), dtype=np.int64)
        return {"relaxed_periods": zeros, "fallback_periods": zeros}


def test_simulator_executes_and_charges_targets_of_any_policy(tmp_path):
    case = make_scenario(tmp_path, data={"cash_rate": 0})
    periods, workspaces = list(PeriodProblems(case.problem)), Workspaces()
    coalitions, width = case.make_coalitions([], ["AAA"]), len(periods[0].program.tradable)
    make_policy = partial(FixedWeightPolicy, 0.2)
    simulator = BatchSimulator(case.problem, coalitions, OutputFlags.DETAIL, width, make_policy)
    for period in periods:
        simulator.run_period(period, workspaces)
    backtests = simulator.get_backtests()

    weights = 0.2 * coalitions.stocks
    first_returns = make_random_prices().pct_change().loc[DATES[1]].to_numpy()
    spread_costs = 1e-4 * weights.sum(axis=1)
    assert_allclose(backtests.weights[:, -1], weights)
    assert_allclose(backtests.returns[:, 0], weights @ first_returns - spread_costs, atol=1e-12)
