"""The batch simulator: executes a policy's target weights, charges costs and applies returns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.batch.benchmark_positions import BenchmarkFollowingPolicy
from portexplain.engine.batch.compiled_policy import PortfolioState, select_stock_indices
from portexplain.engine.batch.compiled_simulator import (
    BacktestOutputs,
    allocate_market_data,
    simulate_period,
)
from portexplain.engine.batch.index_exits import IndexExits
from portexplain.engine.batch.period import Period
from portexplain.engine.batch.protocol import BatchPolicy, CustomCosts
from portexplain.engine.batch.transfer import TransferRecorder
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.canonical.forms import pad_stock_axis
from portexplain.engine.interface import Backtests, Coalitions, OutputFlags, UndefinedPayoffError
from portexplain.problem import BacktestProblem


class BatchSimulator:
    """Advances one chunk of coalitions through the periods, on one thread at a time."""

    def __init__(
        self,
        problem: BacktestProblem,
        coalitions: Coalitions,
        output_flags: OutputFlags,
        width: int,
        make_policy: Callable[[PortfolioState], BatchPolicy],
        custom_costs: CustomCosts | None = None,
    ) -> None:
        """
        Args:
            width: The stocks in each portfolio: the padded market, or fewer in a reduced batch.
            make_policy: Returns the policy of the given portfolios.
            custom_costs: The costs to charge beside each period's, if `width` is the market's.
        """
        if problem.simulation.follows_benchmark:
            make_policy = partial(BenchmarkFollowingPolicy, problem, width, make_policy)
            width = len(pad_stock_axis(problem.market.listed[0]))
        self._market, self.coalitions = problem.market, coalitions
        self._output_flags, self._width = output_flags, width
        self._portfolios = _allocate_portfolios(problem, coalitions, width)
        self._outputs = _allocate_outputs(problem.market, len(coalitions), output_flags)
        # The running totals of turnover and costs after each period.
        self._trading_totals: list[FloatArray] = []
        self._policy = make_policy(self._portfolios)
        self._custom_costs = custom_costs
        needs_transfer = OutputFlags.TRANSFER in output_flags
        self._transfer = TransferRecorder(problem, len(coalitions)) if needs_transfer else None
        self._enabled_costs = np.ones(len(problem.simulation.costs), dtype=bool)
        self._requires_solvency = bool(coalitions.require_feasible.any())

    def run_period(self, period: Period, workspaces: Workspaces) -> None:
        """Raises UndefinedPayoffError if a coalition with `require_feasible` goes bankrupt."""
        sales, costs = self._sell_index_exits(period.exits)
        self._policy.update_targets(period, workspaces)
        if self._custom_costs is not None:
            positions = self._preview_positions(period, workspaces)
            costs += self._custom_costs.compute_costs(
                period.index, self._portfolios, positions, sales
            )
        if self._transfer is not None and (models := self._policy.get_transfer_models()):
            before = self._portfolios._replace(
                value=self._portfolios.value.copy(),
                bankruptcy_row=self._portfolios.bankruptcy_row.copy(),
            )
            positions = self._simulate_with_positions(period, workspaces, costs)
            self._transfer.record_period(period, models, before, positions)
        else:
            self._simulate_period(period, workspaces, self._portfolios, costs, self._outputs)
        if OutputFlags.TRADING in self._output_flags:
            self._trading_totals.append(np.array([self._outputs.turnover, self._outputs.costs]))
        if self._requires_solvency:
            self._check_solvency()

    def _simulate_with_positions(
        self, period: Period, workspaces: Workspaces, costs: FloatArray
    ) -> FloatArray:
        """Simulate the period, and return the weights after its trade, (batch, width)."""
        outputs, count = self._outputs, len(self.coalitions)
        # Outputs of one period, so that the weights of the others take no memory.
        own = outputs._replace(
            returns=np.zeros((count, 1)), weights=np.zeros((count, 1, self._width))
        )
        as_first = replace(period, market_data=period.market_data._replace(period=0))
        self._simulate_period(as_first, workspaces, self._portfolios, costs, own)
        outputs.returns[:, period.index] = own.returns[:, 0]
        if len(outputs.weights):
            outputs.weights[:, period.index] = own.weights[:, 0, : outputs.weights.shape[2]]
        return own.weights[:, 0]

    def _preview_positions(self, period: Period, workspaces: Workspaces) -> FloatArray:
        """Return the weights after the trade that would be executed, of shape (batch, stocks)."""
        portfolios = PortfolioState._make(array.copy() for array in self._portfolios)
        count, stock_count = len(self.coalitions), len(self._market.stocks)
        outputs = _allocate_outputs(self._market, count, OutputFlags.NONE)
        outputs = outputs._replace(weights=np.zeros((count, 1, stock_count)))
        period = replace(period, market_data=period.market_data._replace(period=0))
        self._simulate_period(period, workspaces, portfolios, np.zeros(count), outputs)
        return outputs.weights[:, 0]

    def _simulate_period(
        self,
        period: Period,
        workspaces: Workspaces,
        portfolios: PortfolioState,
        extra_costs: FloatArray,
        outputs: BacktestOutputs,
    ) -> None:
        market_data = period.market_data
        is_reduced = len(portfolios.indices) > 0
        simulate_period(
            *workspaces.get_buffers(period, self._width, for_charges=True)[:-1],
            self._enabled_costs,
            market_data,
            allocate_market_data(market_data, self._width) if is_reduced else market_data,
            period.buy_and_hold,
            portfolios,
            extra_costs,
            outputs,
        )

    def get_backtests(self) -> Backtests:
        outputs, flags = self._outputs, self._output_flags
        period_turnover = period_costs = None
        if OutputFlags.TRADING in flags:
            period_turnover, period_costs = np.diff(np.dstack(self._trading_totals), prepend=0.0)
        outputs.path[:, 1:] /= self.coalitions.get_value_multiples()[:, None]
        return Backtests(
            returns=outputs.returns,
            path=outputs.path,
            turnover=outputs.turnover,
            costs=outputs.costs,
            max_leverage=outputs.max_leverage,
            max_position=outputs.max_position,
            bankruptcy_row=self._portfolios.bankruptcy_row,
            profits=outputs.profits if OutputFlags.PROFITS in flags else None,
            weights=outputs.weights if OutputFlags.DETAIL in flags else None,
            period_turnover=period_turnover,
            period_costs=period_costs,
            transfer_coefficients=self._transfer.coefficients if self._transfer else None,
            **self._policy.get_outputs(),
        )

    def _sell_index_exits(self, exits: IndexExits | None) -> tuple[FloatArray, FloatArray]:
        """Record the turnover of the sale, and return its trades and its cost by portfolio."""
        if exits is None:
            return np.zeros((len(self.coalitions), 0)), np.zeros(len(self.coalitions))
        trades = exits.remove_positions(self._portfolios)
        self._outputs.turnover[:] += np.abs(trades).sum(axis=1) / 2
        return trades, exits.compute_costs(trades, self._portfolios.value)

    def _check_solvency(self) -> None:
        bankruptcy_rows = self._portfolios.bankruptcy_row
        for row in np.flatnonzero(self.coalitions.require_feasible * bankruptcy_rows).tolist():
            date = str(self._market.row_dates[bankruptcy_rows[row]].date())
            raise UndefinedPayoffError("bankrupt", self.coalitions.take([row]), date)


def _allocate_portfolios(
    problem: BacktestProblem, coalitions: Coalitions, width: int
) -> PortfolioState:
    """Return the initial portfolios. The fields that only a policy uses have no rows."""
    market, count, present = problem.market, len(coalitions), pad_stock_axis(coalitions.stocks)
    held = present if problem.simulation.absent_stocks == "excluded" else np.ones_like(present)
    weights = held * pad_stock_axis(market.initial_weights * market.listed[0])
    indices = np.zeros((0, 0), dtype=np.int64)
    if width < present.shape[1]:
        indices = select_stock_indices(present, width)
        present, weights = (np.take_along_axis(each, indices, 1) for each in (present, weights))
    no_flags, no_counts = np.zeros((0, 0), dtype=bool), np.zeros(0, dtype=np.int64)
    return PortfolioState(
        indices=indices,
        present=present,
        weights=weights,
        value=coalitions.get_value_multiples(),
        bankruptcy_row=np.zeros(count, dtype=np.int64),
        target=np.zeros(present.shape),
        absent_trades=np.zeros((0, 0)),
        outside_trades=np.zeros((0, 0)),
        variants=no_flags,
        requires_conic_solver=np.zeros(0, dtype=bool),
        status=no_counts,
        multipliers=np.zeros((0, 0)),
        traded_count=no_counts,
        dual_periods=no_counts,
        decisive_stocks=no_flags,
        decisive_variants=no_flags,
    )


def _allocate_outputs(market: MarketData, count: int, output_flags: OutputFlags) -> BacktestOutputs:
    period_count, stock_count = market.listed.shape
    profit_rows = count if OutputFlags.PROFITS in output_flags else 0
    weight_rows = count if OutputFlags.DETAIL in output_flags else 0
    return BacktestOutputs(
        returns=np.zeros((count, period_count)),
        path=np.ones((count, len(market.row_dates))),
        turnover=np.zeros(count),
        costs=np.zeros(count),
        max_leverage=np.zeros(count),
        max_position=np.zeros(count),
        profits=np.zeros((profit_rows, stock_count + 2)),
        weights=np.zeros((weight_rows, period_count, stock_count)),
    )
