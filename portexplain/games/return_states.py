"""Period returns as a state vector, from which the metrics can be approximated without a backtest.

Returns are much closer to additive in the players than a Sharpe ratio or a drawdown is, so an
estimator gains by modelling them and applying the metrics to its model.
"""

from collections.abc import Sequence

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.interface import Backtests
from portexplain.games.metrics import METRICS, MetricInputs, ReferenceReturns

# Longer windows are summed over blocks of consecutive periods, which bounds memory per backtest.
MAX_STATE_COLUMNS = 256
# These are linear in the returns already, so a model of the returns adds nothing.
LINEAR_METRICS = ("return", "active_return")


def compute_states(returns: FloatArray) -> FloatArray:
    """Return the sums of `returns`, (..., periods), over blocks of consecutive periods."""
    period_count = returns.shape[-1]
    block_count = min(period_count, MAX_STATE_COLUMNS)
    return np.add.reduceat(returns, np.arange(block_count) * period_count // block_count, axis=-1)


def approximate_metrics(
    states: FloatArray, reference_returns: ReferenceReturns, names: Sequence[str]
) -> FloatArray:
    """Return the metrics of `states`, (rows, blocks), as if each block were a period.

    The result has shape (rows, metrics). It is 0 for `LINEAR_METRICS`,
    and for the metrics that returns do not determine.
    """
    row_count, block_count = states.shape
    returns = np.maximum(states, -1.0)
    path = np.ones((row_count, block_count + 1))
    np.cumprod(1 + returns, axis=1, out=path[:, 1:])
    zeros, counts = np.zeros(row_count), np.zeros(row_count, dtype=np.int64)
    backtests = Backtests(
        returns=returns,
        path=path,
        turnover=zeros,
        costs=zeros,
        max_leverage=zeros + 1,
        max_position=zeros + 1,
        relaxed_periods=counts,
        fallback_periods=counts,
        bankruptcy_row=counts,
        transfer_coefficients=zeros[:, None],
    )
    blocks_per_year = reference_returns.periods_per_year * block_count / len(reference_returns.cash)
    cash, benchmark = compute_states(reference_returns.cash), reference_returns.benchmark
    benchmark = None if benchmark is None else compute_states(benchmark)
    inputs = MetricInputs(
        backtests,
        ReferenceReturns(cash, benchmark, blocks_per_year, reference_returns.min_annual_risks),
    )
    return np.column_stack(
        [zeros if name in LINEAR_METRICS else METRICS[name].function(inputs) for name in names]
    )
