"""`absent: benchmark` in the batch simulator: absent stocks trade to their benchmark weights."""

from collections.abc import Callable

import numpy as np

from portexplain.arrays import BoolArray
from portexplain.engine.batch.compiled_policy import PortfolioState, select_stock_indices
from portexplain.engine.batch.period import Period
from portexplain.engine.batch.protocol import BatchPolicy
from portexplain.engine.batch.transfer import RowModels
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.canonical.benchmark import get_benchmark_weights
from portexplain.engine.canonical.forms import pad_stock_axis
from portexplain.problem import BacktestProblem


def find_path_dependent_stocks(problem: BacktestProblem) -> BoolArray:
    """Return the stocks whose absent position differs by coalition, so no reduction omits them.

    On a date without a price, such a stock keeps its own weight and not the benchmark's.
    """
    market = problem.market
    return problem.simulation.follows_benchmark & (market.listed & ~market.tradable).any(axis=0)


class BenchmarkFollowingPolicy:
    """A `BatchPolicy` that sets the absent stocks' targets, and leaves the rest to another.

    The portfolios cover the whole market, since every stock trades and pays costs. The other
    policy sees `width` of the stocks, so that a solve still costs O(coalition size).
    """

    def __init__(
        self,
        problem: BacktestProblem,
        width: int,
        make_policy: Callable[[PortfolioState], BatchPolicy],
        portfolios: PortfolioState,
    ) -> None:
        self._portfolios, self._tradable = portfolios, problem.market.tradable
        self._benchmark_weights = get_benchmark_weights(problem)[:, :-1]
        self._is_absent = ~portfolios.present
        self._trades = np.zeros(portfolios.present.shape)
        self._inner = portfolios._replace(absent_trades=self._trades)
        self._flat_indices = None
        if width < portfolios.present.shape[1]:
            included = portfolios.present | pad_stock_axis(find_path_dependent_stocks(problem))
            indices = select_stock_indices(included, width)
            self._flat_indices = indices + included.shape[1] * np.arange(len(indices))[:, None]
            self._inner = portfolios._replace(
                indices=indices,
                present=portfolios.present.take(self._flat_indices),
                weights=np.zeros(indices.shape),
                target=np.zeros(indices.shape),
                absent_trades=np.zeros(indices.shape),
                outside_trades=self._trades,
            )
        self._policy = make_policy(self._inner)

    def update_targets(self, period: Period, workspaces: Workspaces) -> None:
        portfolios, inner, flat_indices = self._portfolios, self._inner, self._flat_indices
        benchmark = pad_stock_axis(self._benchmark_weights[period.index])
        is_forced = self._is_absent & pad_stock_axis(self._tradable[period.index])
        np.subtract(benchmark, portfolios.weights, out=self._trades)
        self._trades *= is_forced
        if flat_indices is not None:
            portfolios.weights.take(flat_indices, out=inner.weights)
            self._trades.take(flat_indices, out=inner.absent_trades)
            self._trades.put(flat_indices, 0.0)
        self._policy.update_targets(period, workspaces)
        if flat_indices is not None:
            portfolios.target[:] = benchmark
            portfolios.target.put(flat_indices, inner.target)
        else:
            np.copyto(portfolios.target, benchmark, where=is_forced)

    def get_transfer_models(self) -> RowModels:
        return self._policy.get_transfer_models()

    def get_outputs(self) -> dict[str, np.ndarray]:
        return self._policy.get_outputs()
