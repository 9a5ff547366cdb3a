"""The inputs, outputs and errors of every engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import Flag, auto
from itertools import compress
from typing import Literal, Protocol, Self

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.errors import InputError, RunError
from portexplain.problem import BacktestProblem

# Called with the number of backtests finished since the last call, fractions included.
Progress = Callable[[float], None]


class OutputFlags(Flag):
    """Optional outputs, each of which costs time or memory."""

    NONE = 0
    DECISIVE = auto()
    PROFITS = auto()
    DETAIL = auto()
    TRADING = auto()
    TRANSFER = auto()
    MULTIPLIERS = auto()


@dataclass(frozen=True)
class Coalitions:
    """A batch of backtests to run, one per row."""

    # (batch, market.stocks): False for an absent stock.
    stocks: BoolArray
    # (batch, strategy.term_names): False drops the term, or selects its `when_off`.
    terms: BoolArray
    # (batch,): True makes constraint relaxation and bankruptcy errors, as for the whole policy.
    require_feasible: BoolArray
    # (batch,): multiplies the problem's initial value. Every stock must then be present.
    value_multiples: FloatArray | None = None

    @classmethod
    def make_grand_coalition(cls, problem: BacktestProblem, require_feasible: bool = False) -> Self:
        """Return one row with every stock and term: the policy as written."""
        stocks = np.ones((1, len(problem.market.stocks)), dtype=bool)
        terms = np.ones((1, len(problem.strategy.term_names)), dtype=bool)
        return cls(stocks, terms, np.array([require_feasible]))

    def __len__(self) -> int:
        return len(self.require_feasible)

    def take(self, rows: slice | IntArray | BoolArray | list[int]) -> Self:
        multiples = None if self.value_multiples is None else self.value_multiples[rows]
        flags = self.stocks[rows], self.terms[rows], self.require_feasible[rows]
        return type(self)(*flags, multiples)

    def list_present_names(self, problem: BacktestProblem) -> list[str]:
        """Return the stocks and terms that are present in the first row."""
        names = (*problem.market.stocks, *problem.strategy.term_names)
        return list(compress(names, np.append(self.stocks[0], self.terms[0])))

    def get_value_multiples(self) -> FloatArray:
        """Return each row's starting value, as a multiple of the problem's."""
        return np.ones(len(self)) if self.value_multiples is None else self.value_multiples.copy()


@dataclass(frozen=True)
class Backtests:
    """Results, a row per coalition. Amounts are fractions of the value before the trade."""

    returns: FloatArray  # (batch, periods), net of costs
    path: FloatArray  # (batch, 1 + rows): the value on every row of the data, starting at 1
    turnover: FloatArray  # (batch,): half the sum of the stocks' trades, summed over periods
    costs: FloatArray  # (batch,): summed over periods
    max_leverage: FloatArray  # (batch,): after a trade
    max_position: FloatArray  # (batch,): the largest absolute weight after a trade
    relaxed_periods: IntArray  # (batch,): periods in which coupling constraints were relaxed
    fallback_periods: IntArray  # (batch,): periods solved by Clarabel in the batch engine
    # (batch,): the index in `path` from which the value is zero; 0 for a solvent backtest.
    bankruptcy_row: IntArray
    # (batch,): periods solved by the dual Newton solver. None on the reference engine.
    dual_periods: IntArray | None = None
    # DECISIVE, (batch, stocks) and (batch, terms): flipping any subset of the unmarked players
    # leaves the backtest unchanged. None if the engine does not compute them.
    decisive_stocks: BoolArray | None = None
    decisive_terms: BoolArray | None = None
    # PROFITS, (batch, stocks + 2): each stock, then cash, then costs, summed over periods.
    # A row adds up to the sum of that coalition's period returns.
    profits: FloatArray | None = None
    # DETAIL: weights after each trade (batch, periods, stocks), and whether each
    # constraint was binding (batch, periods, terms).
    weights: FloatArray | None = None
    binding: BoolArray | None = None
    # TRADING, (batch, periods): the terms of `turnover` and `costs`.
    period_turnover: FloatArray | None = None
    period_costs: FloatArray | None = None
    # TRANSFER, (batch, periods): the transfer coefficient of the weights after each trade.
    transfer_coefficients: FloatArray | None = None
    # MULTIPLIERS, (batch, periods, terms): NaN where constraints were relaxed or the engine has
    # none. For a function that returns an optimizer, the terms are those of the policy as written.
    multipliers: FloatArray | None = None

    def take(self, rows: IntArray | list[int]) -> Self:
        return type(self)(**{name: array[rows] for name, array in self.get_arrays().items()})

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the outputs that are present, by name."""
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = {
            field.name: [getattr(part, field.name) for part in parts] for field in fields(cls)
        }
        return cls(
            **{name: np.concatenate(each) for name, each in columns.items() if each[0] is not None}
        )

    @classmethod
    def concatenate_in_order(cls, parts: Sequence[tuple[IntArray, Self]]) -> Self:
        """Join (rows of the result, their backtests). The rows partition the result."""
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        if len(parts) == 1 and (order[1:] > order[:-1]).all():
            return parts[0][1]
        return cls.concatenate([backtests for _, backtests in parts]).take(order)


class InfeasibleError(InputError):
    """Per-stock bounds conflict, or a coalition with `require_feasible` needs relaxation."""


class UndefinedPayoffError(InputError):
    """A coalition is unbounded or goes bankrupt. The game adds the players' names."""

    def __init__(
        self, cause: Literal["unbounded", "bankrupt"], coalition: Coalitions, date: str
    ) -> None:
        super().__init__(cause, coalition, date, summary=f"the portfolio is {cause} on {date}")
        self.cause, self.coalition, self.date = cause, coalition, date

    def __str__(self) -> str:
        return f"The portfolio is {self.cause} on {self.date}."


class SolverFailure(RunError):
    """Every solver failed on one period of one coalition."""

    def __init__(self, reason: str, coalition: Coalitions, date: str) -> None:
        super().__init__(reason, coalition, date)
        self.reason, self.coalition, self.date = reason, coalition, date

    def __str__(self) -> str:
        return f"The solver failed on {self.date}: {self.reason}"


class Engine(Protocol):
    """Runs backtests of one BacktestProblem. A row never depends on the rest of its batch."""

    @property
    def name(self) -> str:
        """The main solver: `kernel`, `clarabel` or `cvxportfolio`."""

    @property
    def batch_size(self) -> int:
        """The preferred rows per call: large if each call recomputes the forecasts."""

    def run(
        self,
        coalitions: Coalitions,
        output_flags: OutputFlags = OutputFlags.NONE,
        progress: Progress | None = None,
    ) -> Backtests:
        """Raises InfeasibleError, UndefinedPayoffError or SolverFailure."""


# Returns the stored result of a check, or runs the check and stores its result.
type CheckCache = Callable[[Callable[[], list[int]]], list[int]]
