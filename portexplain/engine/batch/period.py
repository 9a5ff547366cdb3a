"""One period's problem data, in the form that the solvers and the simulator take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.batch.compiled_simulator import BuyAndHold, PeriodMarketData
from portexplain.engine.batch.index_exits import IndexExits
from portexplain.engine.canonical.benchmark import get_benchmark_weights
from portexplain.engine.canonical.canonicalizer import TermsByStep
from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    CanonicalizationError,
    CanonicalTerm,
    CouplingConstraint,
    ScalarExpression,
    VariableKind,
    pad_stock_axis,
)
from portexplain.engine.solvers.packing import is_supported_term, pack_program
from portexplain.engine.solvers.program import Program
from portexplain.problem import BacktestProblem


@dataclass(frozen=True)
class TermVariant:
    """A term as defined, or its `when_off`, or a part of the problem that is always enabled."""

    name: str
    term_index: int | None = None  # in strategy.terms; None if always enabled
    applies_if_present: bool = True
    weight: float = 1.0

    def is_enabled(self, terms: BoolArray) -> BoolArray:
        """Map presence flags, (coalitions, terms), to shape (coalitions,)."""
        if self.term_index is None:
            return np.ones(len(terms), dtype=bool)
        return terms[:, self.term_index] == self.applies_if_present


@dataclass(frozen=True)
class Period:
    """The data of one period that all coalitions share."""

    index: int
    date: str
    # For the policy. The first two have an entry per TermVariant.
    terms: Sequence[TermsByStep]
    requires_conic_solver: BoolArray
    program: Program
    # For the simulator.
    charges: Program
    has_unsupported_charges: bool
    market_data: PeriodMarketData
    buy_and_hold: BuyAndHold
    exits: IndexExits | None

    @property
    def horizon(self) -> int:
        return len(self.terms[0])

    def validate_charges(self) -> None:
        """Raise CanonicalizationError if the batch simulator cannot charge the costs."""
        if self.has_unsupported_charges:
            raise CanonicalizationError("a charged cost is a composition of functions")


def pack_terms(
    terms: list[TermsByStep], weights: list[float], tradable: BoolArray
) -> dict[str, Any]:
    """Return the fields of a Period that the policy reads, from each variant's term and weight."""
    is_conic = np.array([not all(map(is_supported_term, steps)) for steps in terms])
    program = pack_program(terms, weights, tradable)
    return {"terms": terms, "requires_conic_solver": is_conic, "program": program}


class PeriodBuilder:
    """Stateless between periods, so they may be built in any order and on any thread."""

    def __init__(self, problem: BacktestProblem, variant_weights: list[float]) -> None:
        self._problem = problem
        self._strategy, self._settings = problem.strategy, problem.simulation
        self._market, self._variant_weights = problem.market, variant_weights

    def build_period(
        self, index: int, terms: list[TermsByStep], charges: list[TermsByStep]
    ) -> Period:
        """`terms` has an entry for each variant except the terminal target's."""
        if self._strategy.terminal is not None:
            terms = [*terms, self._build_terminal_constraint(index)]
        tradable = pad_stock_axis(self._market.tradable[index])
        market_data = self._build_market_data(index)
        return Period(
            index=index,
            date=str(self._market.dates[index].date()),
            **pack_terms(terms, self._variant_weights, tradable),
            charges=pack_program(charges, [1.0] * len(charges), tradable, needs_cost_values=True),
            has_unsupported_charges=any(cost.cost.compositions for (cost,) in charges),
            market_data=market_data,
            buy_and_hold=self._build_buy_and_hold(market_data),
            exits=self._build_index_exits(index, charges),
        )

    def _build_index_exits(self, index: int, charges: list[TermsByStep]) -> IndexExits | None:
        stocks = np.flatnonzero(self._market.exits[index])
        if not len(stocks):
            return None
        growth = 1 + self._market.get_period_returns(index - 1)[stocks]
        atoms = tuple(
            atom
            for (charge,) in charges
            for atom in charge.cost.atoms
            if atom.variable is VariableKind.TRADE and atom.kind is not AtomKind.CONSTANT
        )
        return IndexExits(stocks, self._frozen_holdings[index - 1, stocks] * growth, atoms)

    def _build_buy_and_hold(self, market_data: PeriodMarketData) -> BuyAndHold:
        holdings = pad_stock_axis(self._frozen_holdings[market_data.period])
        sizes = np.abs(holdings)
        totals = map(float, (holdings.sum(), sizes.sum(), holdings @ market_data.returns))
        net, gross, profit = totals
        return BuyAndHold(
            holdings, np.argsort(-sizes), net, gross, profit, market_data.growth @ holdings
        )

    @cached_property
    def _frozen_holdings(self) -> FloatArray:
        """Each absent stock's value, (periods, stocks), in units of the starting value.

        Under `absent: benchmark` these are weights, which only a reduced solve reads.
        """
        market = self._market
        if self._settings.follows_benchmark:
            return get_benchmark_weights(self._problem)[:, :-1]
        if self._settings.absent_stocks == "excluded" or not market.initial_weights.any():
            return np.broadcast_to(0.0, market.listed.shape)
        growth = 1 + market.get_period_returns()[:-1, :-1]
        return np.cumprod(np.vstack([market.initial_weights, growth]) * market.listed, axis=0)

    def _build_terminal_constraint(self, index: int) -> TermsByStep:
        """Return the constraint that the last step's l1 distance from the target is zero."""
        listed = pad_stock_axis(self._market.listed[index].astype(float))
        distance = Atom(AtomKind.ABS, VariableKind.POSITION, listed, self._terminal_weights)
        last = CanonicalTerm(
            constraints=(CouplingConstraint(ScalarExpression((distance,)), is_equality=False),)
        )
        return (CanonicalTerm(),) * (self._strategy.horizon - 1) + (last,)

    @cached_property
    def _terminal_weights(self) -> FloatArray:
        assert self._strategy.terminal is not None
        weights = self._strategy.terminal.build_series(self._market)
        return pad_stock_axis(weights[list(self._market.stocks)].to_numpy(float))

    def _build_market_data(self, index: int) -> PeriodMarketData:
        market, settings = self._market, self._settings
        returns = market.get_period_returns(index)
        growth = market.compute_intraperiod_growth(index)
        next_index = min(index + 1, len(market.listed) - 1)
        return PeriodMarketData(
            liquidity=pad_stock_axis(self._compute_liquidity(index)),
            share_prices=self._get_share_prices(index) if settings.round_trades else np.zeros(0),
            min_trade=(settings.reject_trades_below or 0.0) / settings.initial_value,
            returns=pad_stock_axis(returns[:-1]),
            cash_return=float(returns[-1]),
            growth=pad_stock_axis(growth[:, :-1]),
            cash_growth=growth[:, -1].copy(),
            stays_listed=pad_stock_axis(
                (market.listed[next_index] | market.exits[next_index]).astype(float)
            ),
            period=index,
            first_row=1 + int(market.row_starts[index]),
        )

    def _compute_liquidity(self, index: int) -> FloatArray:
        """As in cvxportfolio's simulator, nothing trades on no volume, even without a cap."""
        market, settings = self._market, self._settings
        if market.volumes is None:
            return np.full(len(market.stocks), np.inf)
        volumes = market.volumes.loc[market.dates[index]].to_numpy() / settings.initial_value
        fraction = settings.max_fraction_liquidity
        max_trades = np.where(np.isnan(volumes), np.inf, volumes * fraction) if fraction else np.inf
        return np.where(volumes <= 0, 0.0, max_trades)

    def _get_share_prices(self, index: int) -> FloatArray:
        prices = self._market.prices
        assert prices is not None, "BacktestProblem rejects round_trades without prices"
        period_prices = prices.loc[self._market.dates[index]].fillna(1.0).to_numpy()
        return pad_stock_axis(period_prices / self._settings.initial_value, 1.0)
