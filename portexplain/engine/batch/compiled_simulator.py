"""The compiled simulator: executes the trades, charges their costs and applies the returns."""

from typing import NamedTuple

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.solvers.compilation import compile_entry_point, compile_function
from portexplain.engine.solvers.functions import enable_variants, evaluate_functions
from portexplain.engine.solvers.linear_algebra import (
    clip_value,
    compute_net_and_gross,
    dot,
    fill_vector,
    gather_entries,
    get_max,
)
from portexplain.engine.solvers.numba_internals import as_reference
from portexplain.engine.solvers.program import Program, Workspace
from portexplain.engine.solvers.reduction import Reduction, reduce_program, summarize_holdings
from portexplain.engine.tolerances import WEIGHT_TOLERANCE


class PeriodMarketData(NamedTuple):
    """The market in one period. Money is in units of the starting value."""

    liquidity: FloatArray  # (stocks,): the most that can be traded
    share_prices: FloatArray  # (stocks,), or empty if trades are not rounded
    min_trade: float
    returns: FloatArray  # (stocks,)
    cash_return: float
    growth: FloatArray  # (rows, stocks), since the trade
    cash_growth: FloatArray  # (rows,)
    stays_listed: FloatArray  # (stocks,): 0 for a stock that is delisted before the next trade
    period: int
    first_row: int  # of this period in the path


def allocate_market_data(source: PeriodMarketData, width: int) -> PeriodMarketData:
    """Return buffers for `width` of the stocks of `source`."""
    buffers = np.empty((4 + len(source.growth), width))
    return source._replace(
        liquidity=buffers[0],
        share_prices=buffers[1, : len(source.share_prices)],
        returns=buffers[2],
        stays_listed=buffers[3],
        growth=buffers[4:],
    )


class BuyAndHold(NamedTuple):
    """The portfolio that absent stocks follow, in one period, in units of the starting value."""

    holdings: FloatArray  # (stocks,)
    descending: IntArray  # (stocks,): their order by absolute size
    net: float
    gross: float
    profit: float
    row_values: FloatArray  # (rows,)


class BacktestOutputs(NamedTuple):
    """The running results of a batch. An output that was not requested has no rows."""

    returns: FloatArray
    path: FloatArray
    turnover: FloatArray
    costs: FloatArray
    max_leverage: FloatArray
    max_position: FloatArray
    profits: FloatArray  # (batch, stocks + 2), with cash and costs last
    weights: FloatArray


@compile_entry_point
def simulate_period(
    source: Program,
    reduction: Reduction,
    charges: Program,
    work: Workspace,
    all_variants: BoolArray,
    source_data: PeriodMarketData,
    market_data: PeriodMarketData,
    frozen: BuyAndHold,
    portfolios: PortfolioState,
    exit_costs: FloatArray,
    outputs: BacktestOutputs,
) -> None:
    """Trade each portfolio to its target, and advance it and `outputs` by one period.

    `charges` and `market_data` are `source` and `source_data`, or a reduced batch's buffers.
    `exit_costs`, of shape (batch,), is the cost of selling the stocks that left the index.
    """
    _simulate_batch(
        as_reference(source),
        as_reference(reduction),
        as_reference(charges),
        as_reference(work),
        all_variants,
        as_reference(source_data),
        as_reference(market_data),
        as_reference(frozen),
        as_reference(portfolios),
        exit_costs,
        as_reference(outputs),
    )


@compile_function
def _simulate_batch(
    source: Program,
    reduction: Reduction,
    charges: Program,
    work: Workspace,
    all_variants: BoolArray,
    source_data: PeriodMarketData,
    market_data: PeriodMarketData,
    frozen: BuyAndHold,
    portfolios: PortfolioState,
    exit_costs: FloatArray,
    outputs: BacktestOutputs,
) -> None:
    trades, positions, is_reduced = work.x[0], work.x[1], len(portfolios.indices) > 0
    if is_reduced:
        summarize_holdings(source, reduction)
    for c in range(len(portfolios.value)):
        rows = outputs.path[
            c, market_data.first_row : market_data.first_row + len(market_data.growth)
        ]
        fill_vector(rows, 0.0)
        if portfolios.bankruptcy_row[c]:
            _record_return(
                market_data, outputs, c, market_data.cash_return, market_data.cash_return
            )
            continue
        enable_variants(charges, work, all_variants, portfolios.value[c])
        net, gross, period_return = 0.0, 0.0, 0.0
        if is_reduced:
            reduce_program(
                source, reduction, portfolios.indices[c], portfolios.value[c], charges, work
            )
            _reduce_market_data(source_data, portfolios.indices[c], market_data)
            if frozen.gross:
                net, gross, period_return = _add_absent(
                    source_data, market_data, frozen, portfolios, outputs, c, rows, work.holdings
                )
        _execute_trades(
            market_data,
            portfolios.weights[c],
            portfolios.target[c],
            portfolios.value[c],
            trades,
            positions,
        )
        evaluate_functions(charges, work, True)
        cost = exit_costs[c]
        for r in range(len(work.functions)):
            cost += work.functions[r].evaluated_value
        cash = _record_trade(outputs, c, trades, positions, cost, gross) - net
        _record_detail(market_data, portfolios, outputs, c, positions, cash, cost)
        period_return += (
            dot(positions, market_data.returns, len(positions)) + cash * market_data.cash_return
        )
        _apply_returns(
            market_data, portfolios, outputs, c, rows, positions, cash, period_return - cost
        )


@compile_function
def _reduce_market_data(
    source_data: PeriodMarketData, indices: IntArray, market_data: PeriodMarketData
) -> None:
    gather_entries(source_data.liquidity, indices, market_data.liquidity)
    gather_entries(source_data.share_prices, indices, market_data.share_prices)
    gather_entries(source_data.returns, indices, market_data.returns)
    gather_entries(source_data.stays_listed, indices, market_data.stays_listed)
    for row in range(len(source_data.growth)):
        gather_entries(source_data.growth[row], indices, market_data.growth[row])


@compile_function
def _add_absent(
    source_data: PeriodMarketData,
    market_data: PeriodMarketData,
    frozen: BuyAndHold,
    portfolios: PortfolioState,
    outputs: BacktestOutputs,
    c: int,
    rows: FloatArray,
    held: FloatArray,
) -> tuple[float, float, float]:
    """Account for the stocks outside a reduced portfolio; `held` is scratch space.

    Return their net weight, their gross weight and their part in the period's return.
    """
    indices, scale = portfolios.indices[c], 1.0 / portfolios.value[c]
    gather_entries(frozen.holdings, indices, held)
    for row in range(len(rows)):
        rows[row] = frozen.row_values[row] - dot(held, market_data.growth[row], len(held))
    for stock in frozen.descending:
        size = abs(frozen.holdings[stock]) * scale
        if size <= outputs.max_position[c] or not _contains_stock(indices, stock):
            outputs.max_position[c] = get_max(outputs.max_position[c], size)
            break
    if len(outputs.profits):
        profits = outputs.profits[c]
        for i in range(len(profits) - 2):
            profits[i] += scale * frozen.holdings[i] * source_data.returns[i]
        for j in range(len(indices)):
            profits[indices[j]] -= scale * held[j] * market_data.returns[j]
    net, gross = compute_net_and_gross(held)
    profit = frozen.profit - dot(held, market_data.returns, len(held))
    return (frozen.net - net) * scale, (frozen.gross - gross) * scale, profit * scale


@compile_function
def _contains_stock(indices: IntArray, stock: int) -> bool:
    count = 0
    for j in range(len(indices)):
        count += indices[j] == stock
    return count > 0


@compile_function
def _execute_trades(
    market_data: PeriodMarketData,
    held: FloatArray,
    target: FloatArray,
    value: float,
    trades: FloatArray,
    positions: FloatArray,
) -> None:
    """Cap, round and then reject the trades, in the order of cvxportfolio's simulator."""
    inverse_value = 1.0 / value
    for i in range(len(held)):
        # Dust would count as a position or a trade, and make later periods slower.
        requested = (target[i] if abs(target[i]) > WEIGHT_TOLERANCE else 0.0) - held[i]
        max_trade = market_data.liquidity[i] * inverse_value
        trades[i] = (
            clip_value(requested, -max_trade, max_trade)
            if abs(requested) > WEIGHT_TOLERANCE
            else 0.0
        )
    for i in range(len(market_data.share_prices)):
        share_weight = market_data.share_prices[i] * inverse_value
        trades[i] = np.rint(trades[i] / share_weight) * share_weight
    for i in range(len(held)):
        trades[i] = trades[i] if abs(trades[i]) * value >= market_data.min_trade else 0.0
    for i in range(len(held)):
        positions[i] = held[i] + trades[i]


@compile_function
def _record_trade(
    outputs: BacktestOutputs,
    c: int,
    trades: FloatArray,
    positions: FloatArray,
    cost: float,
    absent_gross: float,
) -> float:
    """Record turnover, costs and leverage, and return the cash that these positions leave."""
    traded, (net, gross) = compute_net_and_gross(trades)[1], compute_net_and_gross(positions)
    max_position, exceeding_count = outputs.max_position[c], 0
    for i in range(len(trades)):
        exceeding_count += abs(positions[i]) > max_position
    for i in range(len(trades) if exceeding_count else 0):
        max_position = get_max(max_position, abs(positions[i]))
    outputs.turnover[c] += 0.5 * traded
    outputs.costs[c] += cost
    outputs.max_leverage[c] = get_max(outputs.max_leverage[c], gross + absent_gross)
    outputs.max_position[c] = max_position
    return 1.0 - net - cost


@compile_function
def _record_detail(
    market_data: PeriodMarketData,
    portfolios: PortfolioState,
    outputs: BacktestOutputs,
    c: int,
    positions: FloatArray,
    cash: float,
    cost: float,
) -> None:
    if len(outputs.profits):
        profits = outputs.profits[c]
        if len(portfolios.indices):
            for j in range(len(positions)):
                profits[portfolios.indices[c, j]] += positions[j] * market_data.returns[j]
        else:
            for i in range(len(profits) - 2):
                profits[i] += positions[i] * market_data.returns[i]
        profits[-2] += cash * market_data.cash_return
        profits[-1] -= cost
    if len(outputs.weights):
        for i in range(outputs.weights.shape[2]):
            outputs.weights[c, market_data.period, i] = positions[i]


@compile_function
def _record_return(
    market_data: PeriodMarketData,
    outputs: BacktestOutputs,
    c: int,
    period_return: float,
    unexplained: float,
) -> None:
    """Cash takes the `unexplained` part of the return, so that the profits add up to it."""
    outputs.returns[c, market_data.period] = period_return
    if len(outputs.profits):
        outputs.profits[c, -2] += unexplained


@compile_function
def _apply_returns(
    market_data: PeriodMarketData,
    portfolios: PortfolioState,
    outputs: BacktestOutputs,
    c: int,
    rows: FloatArray,
    positions: FloatArray,
    cash: float,
    period_return: float,
) -> None:
    for row in range(len(rows)):
        relative_value = (
            dot(positions, market_data.growth[row], len(positions))
            + cash * market_data.cash_growth[row]
        )
        rows[row] += portfolios.value[c] * relative_value
        if rows[row] <= 0.0:
            fill_vector(rows[row:], 0.0)
            portfolios.bankruptcy_row[c] = market_data.first_row + row
            _record_return(market_data, outputs, c, -1.0, -1.0 - period_return)
            return
    outputs.returns[c, market_data.period] = period_return
    portfolios.value[c] *= 1.0 + period_return
    weights, inverse_value = portfolios.weights[c], 1.0 / (1.0 + period_return)
    for i in range(len(positions)):
        weights[i] = (
            positions[i]
            * (1.0 + market_data.returns[i])
            * market_data.stays_listed[i]
            * inverse_value
        )
