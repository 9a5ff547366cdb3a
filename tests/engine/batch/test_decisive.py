"""Coalitions that agree on the decisive players have equal backtests, on random policies."""

from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.interface import Coalitions, OutputFlags
from portexplain.errors import InputError
from portexplain.shapley.api import shapley
from tests.engine.random_policies import FEATURES, mark_slow_except, write_random_policy
from tests.engine.scenario import Scenario

SEEDS = range(len(FEATURES))
# Nearly parallel constraints; constraints that only break a tie; the same under relaxation.
HARD_SEEDS = [164, 260, 315, 354]
MORE_SEEDS = mark_slow_except(HARD_SEEDS, range(len(SEEDS), 500))


class PayoffTable:
    """Every backtest of a game whose payoffs are the period returns.

    The players are the stocks, the constraints and the trading cost. Row k is the coalition of the
    players whose bits are set in k.
    """

    def __init__(self, case):
        names = [*case.market.stocks, *case.spec.terms]
        is_player = np.isin(names, [*case.market.stocks, *case.spec.policy.constraints, "trading"])
        self.players = int(is_player.sum())
        self._bits = 1 << np.arange(self.players)
        self.masks = np.arange(2**self.players)[:, None] & self._bits > 0
        present = np.ones((len(self.masks), len(names)), dtype=bool)
        present[:, is_player] = self.masks
        stocks, terms = np.hsplit(present, [len(case.market.stocks)])
        coalitions = Coalitions(stocks.copy(), terms.copy(), np.zeros(len(present), dtype=bool))
        backtests = case.create_engine("batch").run(coalitions, OutputFlags.DECISIVE)
        self.returns = backtests.returns
        self.decisive = np.hstack([backtests.decisive_stocks, backtests.decisive_terms])[
            :, is_player
        ]

    def __call__(self, masks):
        return self.returns[masks @ self._bits]

    def cells(self, masks):
        return self(masks), self.decisive[masks @ self._bits]

    def compute_shapley_values(self):
        values = []
        for player, bit in enumerate(self._bits):
            rows = np.flatnonzero(~self.masks[:, player])
            inverse_weights = [
                self.players * comb(self.players - 1, k) for k in self.masks[rows].sum(axis=1)
            ]
            values.append(
                np.divide(1, inverse_weights) @ (self.returns[rows + bit] - self.returns[rows])
            )
        return np.array(values)


def make_table(directory, seed):
    case = Scenario.load(write_random_policy(directory, seed, idle_stocks=True))
    if case.create_engine("batch").name != "kernel":
        pytest.skip("only the compiled solvers mark decisive players")
    try:
        return PayoffTable(case)
    except InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("seed", [*SEEDS, *MORE_SEEDS])
def test_subcube_enumeration_equals_brute_force(seed, tmp_path):
    table = make_table(tmp_path, seed)
    for mask, decisive, returns in zip(table.masks, table.decisive, table.returns, strict=True):
        in_subcube = (table.masks == mask)[:, decisive].all(axis=1)
        assert np.abs(table.returns[in_subcube] - returns).max() < 1e-8, (mask, decisive)
    estimate = shapley(table, table.players, estimator="exact")
    assert_allclose(estimate.values, table.compute_shapley_values(), rtol=0, atol=1e-9)


def test_subcube_enumeration_reduces_backtest_count(tmp_path):
    tables = [make_table(tmp_path, seed) for seed in (0, 1, 2)]
    evaluation_count = sum(
        shapley(table, table.players, estimator="exact").evaluations for table in tables
    )
    assert evaluation_count < 0.8 * sum(len(table.masks) for table in tables)
