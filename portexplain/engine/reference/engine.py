"""The engine behind `--engine cvxportfolio`: one cvxportfolio backtest per coalition."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.data.adapter import MarketDataAdapter
from portexplain.engine.interface import (
    Backtests,
    Coalitions,
    OutputFlags,
    Progress,
    UndefinedPayoffError,
)
from portexplain.engine.optimality.transfer_replay import replay_transfer_coefficients
from portexplain.engine.reference.coalition_policy import CoalitionPolicy, suppress_warnings
from portexplain.engine.reference.index_exits import compute_exit_cost
from portexplain.errors import PortexplainError
from portexplain.problem import BacktestProblem
from portexplain.problem.cvxportfolio_internals import (
    DeterministicSimulator,
    TotalSimulatorCost,
)
from portexplain.thread_pools import get_thread_pools


@dataclass(frozen=True)
class ReferenceEngine:
    """Runs each coalition as an independent backtest, which shares no state with the others.

    Attributes:
        scale: Multiplies the objective. The optimum is unchanged, so the difference between two
            scales measures the solver's error.
    """

    problem: BacktestProblem
    scale: float = 1.0

    name = "cvxportfolio"
    batch_size = 1

    def run(
        self,
        coalitions: Coalitions,
        extra: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        backtests = (
            _CoalitionBacktest(self.problem, coalitions.take([row]), self.scale, extra, progress)
            for row in range(len(coalitions))
        )
        # BLAS rounds differently on more threads, and results must not depend on --jobs.
        with self.problem.run_user_code(), suppress_warnings(), get_thread_pools().limit(limits=1):
            return Backtests.concatenate([backtest.run_simulation() for backtest in backtests])

    def run_first_periods(self, count: int, progress: Progress) -> tuple[FloatArray, FloatArray]:
        """Backtest the policy as written, and return its post-trade weights and period returns.

        Both cover the window, but only the first `count` periods are simulated.
        """
        coalition = Coalitions.make_grand_coalition(self.problem, require_feasible=True)
        fraction = len(self.problem.market.listed) / count
        backtest = _CoalitionBacktest(
            self.problem,
            coalition,
            self.scale,
            OutputFlags.DETAIL,
            lambda done: progress(done * fraction),
        )
        with self.problem.run_user_code(), suppress_warnings(), get_thread_pools().limit(limits=1):
            run = backtest.run_simulation(count)
        assert run.weights is not None
        return run.weights[0], run.returns[0]


@dataclass(frozen=True)
class _PeriodRecord:
    """Amounts of money. The arrays cover all of the market's stocks, and then cash."""

    value: float  # before the trade
    trade: FloatArray
    holdings: FloatArray  # after the trade, before costs
    cost: float
    next_value: float


class _NullResult:
    """Replaces cvxportfolio's BacktestResult, whose context manager suppresses some errors."""

    def log_trading(self, *_: Any, **__: Any) -> None:
        pass

    log_final = log_trading


class _RecordingSimulator(DeterministicSimulator):
    """Calls `record_period` at the end of each period."""

    def __init__(
        self, problem: BacktestProblem, record_period: Callable[[_PeriodRecord], None]
    ) -> None:
        market, settings = problem.market, problem.simulation
        super().__init__(
            market_data=MarketDataAdapter(market),
            costs=[TotalSimulatorCost([term.build(market) for term in settings.costs.values()])],
            round_trades=settings.round_trades,
            reject_trades_below=settings.reject_trades_below,
            max_fraction_liquidity=settings.max_fraction_liquidity,
            backtest_result_cls=lambda **_: nullcontext(_NullResult()),
        )
        self._problem, self._record_period = problem, record_period
        self._holdings: pd.Series | None = None  # at the end of the previous period

    def simulate(self, h: pd.Series, **kwargs: Any) -> tuple[Any, ...]:
        result = super().simulate(h=h, **kwargs)
        h_next, _, u, costs, _ = result
        market = self._problem.market
        trade, holdings = np.zeros((2, len(market.assets)))
        listed = market.assets.get_indexer(h.index)
        trade[listed], holdings[listed] = u.to_numpy(), h.to_numpy() + u.to_numpy()
        cost, period = float(sum(costs.values())), market.dates.get_loc(kwargs["t"])
        exits = np.flatnonzero(market.exits[period])
        if self._holdings is not None and len(exits):
            # cvxportfolio has already moved these holdings to cash in `h`, free of cost.
            sales = -self._holdings[market.assets[exits]]
            exit_cost = compute_exit_cost(self._problem, period, sales, h)
            trade[exits] = sales.to_numpy()
            cost += exit_cost
            h_next.iloc[-1] -= exit_cost * (1 + market.period_cash[period])
        self._holdings = h_next
        self._record_period(_PeriodRecord(sum(h), trade, holdings, cost, sum(h_next)))
        return result


class _StopSimulationError(Exception):
    """Stops cvxportfolio's simulator at a partial coalition's bankruptcy, or at a given period."""


class _CoalitionBacktest:
    """The backtest of `coalition`, which has one row. An instance runs once."""

    def __init__(
        self,
        problem: BacktestProblem,
        coalition: Coalitions,
        objective_scale: float,
        extra: OutputFlags,
        progress: Progress | None,
    ) -> None:
        self._problem, self._market, self._coalition = problem, problem.market, coalition
        self._require_feasible = bool(coalition.require_feasible[0])
        self._initial_value = problem.simulation.initial_value * coalition.get_value_multiples()[0]
        self._policy = CoalitionPolicy(problem, coalition, objective_scale)
        self._extra, self._progress = extra, progress
        self._records: list[_PeriodRecord] = []
        self._value_path = [np.ones(1)]
        self._binding: list[list[bool]] = []
        self._relaxed_count = self._bankruptcy_row = 0

    def run_simulation(self, max_periods: int | None = None) -> Backtests:
        self._max_periods = max_periods
        try:
            # Building the costs may call a policy function, so the coalition's call comes last.
            simulator = _RecordingSimulator(self._problem, self._record_period)
            policy = self._policy.build_policy()
            simulator.backtest(policy, h=self._compute_initial_holdings())
        except _StopSimulationError:
            if self._progress and self._bankruptcy_row:
                self._progress(1 - len(self._records) / len(self._market.listed))
        except PortexplainError:
            raise
        except Exception as error:
            raise self._policy.translate_error(error, len(self._records)) from error
        return self._summarize_records()

    def _compute_initial_holdings(self) -> pd.Series:
        market, settings = self._market, self._problem.simulation
        weights = market.initial_weights
        if settings.absent_stocks == "excluded":
            weights = weights * self._coalition.stocks[0]
        weights = weights[market.listed[0]]
        assets = market.assets[np.append(market.listed[0], True)]
        return pd.Series(np.append(weights, 1 - weights.sum()), assets) * self._initial_value

    def _record_period(self, record: _PeriodRecord) -> None:
        self._value_path.append(self._compute_intraperiod_values(record))
        self._records.append(record)
        self._relaxed_count += self._policy.is_relaxed
        if OutputFlags.DETAIL in self._extra:
            self._binding.append(self._policy.find_binding_terms())
        if self._progress:
            self._progress(1 / len(self._market.listed))
        if self._bankruptcy_row or len(self._records) == self._max_periods:
            raise _StopSimulationError

    def _compute_intraperiod_values(self, record: _PeriodRecord) -> FloatArray:
        """Return the value on each date up to the next trade, relative to the initial value."""
        market, period = self._market, len(self._records)
        growth = market.compute_intraperiod_growth(period)
        values = growth @ record.holdings - record.cost * growth[:, -1]
        if not np.isfinite(values).all():
            raise ValueError("the portfolio's value is not finite; check the costs for NaN inputs")
        if (values <= 0).any():
            offset = int((values <= 0).argmax())
            self._bankruptcy_row = 1 + int(market.row_starts[period]) + offset
            if self._require_feasible:
                date = market.row_dates[self._bankruptcy_row]
                raise UndefinedPayoffError("bankrupt", self._coalition, str(date.date()))
            values[offset:] = 0.0
        return values / self._initial_value

    def _summarize_records(self) -> Backtests:
        records, market = self._records, self._market
        values, costs, next_values = np.array(
            [(record.value, record.cost, record.next_value) for record in records]
        ).T
        trades = np.array([record.trade[:-1] for record in records]) / values[:, None]
        weights = np.array([record.holdings for record in records]) / values[:, None]
        absolute_weights, costs = np.abs(weights[:, :-1]), costs / values
        returns = np.append(next_values / values - 1, market.period_cash[len(records) :])
        if self._bankruptcy_row:
            returns[len(records) - 1] = -1.0
        columns = {
            "returns": returns,
            "path": _pad_rows(np.concatenate(self._value_path), len(market.row_dates)),
            "turnover": np.abs(trades).sum() / 2,
            "costs": costs.sum(),
            "max_leverage": absolute_weights.sum(axis=1).max(),
            "max_position": absolute_weights.max(),
            "relaxed_periods": self._relaxed_count,
            "fallback_periods": 0,
            "bankruptcy_row": self._bankruptcy_row,
        }
        if OutputFlags.PROFITS in self._extra:
            weights[:, -1] -= costs
            contributions = (weights * market.get_period_returns(slice(len(records)))).sum(axis=0)
            if self._bankruptcy_row:
                # The residual goes to cash, so that the row still sums to the period returns.
                contributions[-1] += returns.sum() - (contributions.sum() - costs.sum())
            columns["profits"] = np.append(contributions, -costs.sum())
        if OutputFlags.TRADING in self._extra:
            columns["period_turnover"] = _pad_rows(np.abs(trades).sum(axis=1) / 2, len(returns))
            columns["period_costs"] = _pad_rows(costs, len(returns))
        if OutputFlags.TRANSFER in self._extra:
            columns["transfer_coefficients"] = replay_transfer_coefficients(
                self._problem, self._coalition, _pad_rows(weights[:, :-1], len(returns)), returns
            )
        if OutputFlags.DETAIL in self._extra:
            columns["weights"] = _pad_rows(weights[:, :-1], len(returns))
            columns["binding"] = _pad_rows(np.array(self._binding, dtype=bool), len(returns))
        return Backtests(**{name: np.array([value]) for name, value in columns.items()})


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Append zero rows up to `row_count`, for the part of the window after a bankruptcy."""
    result = np.zeros((row_count, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result
