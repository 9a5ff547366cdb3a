"""An engine whose backtests are known, cost nothing, and can be made to fail."""

import numpy as np

from portexplain.engine import selection
from portexplain.engine.interface import Backtests, OutputFlags


class FakeEngine:
    """Holds a tenth of the portfolio in each present stock, or a fifth with a term absent."""

    name = "fake"
    batch_size = 4

    def __init__(self):
        self.opened, self.batches = 0, []
        self.before_each_batch = lambda coalitions: None
        self.scale = 1.0

    def install(self, monkeypatch):
        def open_engine(problem, *_, **__):
            self.opened, self.market = self.opened + 1, problem.market
            return self

        monkeypatch.setattr(selection, "open_engine", open_engine)
        return self

    @property
    def backtests(self):
        return sum(self.batches)

    def run(self, coalitions, output_flags=OutputFlags.NONE, progress=None):
        self.before_each_batch(coalitions)
        self.batches.append(len(coalitions))
        weights = coalitions.stocks * np.where(coalitions.terms.all(axis=1), 0.1, 0.2)[:, None]
        profits = self.scale * weights[:, None, :] * self.market.get_period_returns()[:, :-1]
        returns, zeros = profits.sum(axis=2), np.zeros(len(coalitions))
        return Backtests(
            returns=returns,
            path=np.column_stack([zeros + 1, np.cumprod(1 + returns, axis=1)]),
            turnover=zeros,
            costs=zeros,
            max_leverage=weights.sum(axis=1),
            max_position=weights.max(axis=1),
            relaxed_periods=(coalitions.stocks.sum(axis=1) == 1).astype(int),
            bankruptcy_row=np.zeros(len(coalitions), dtype=np.int64),
            fallback_periods=coalitions.require_feasible.astype(int),
            profits=np.column_stack([profits.sum(axis=1), zeros, zeros]),
            weights=np.repeat(weights[:, None, :], returns.shape[1], axis=1),
        )
