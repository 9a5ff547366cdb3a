"""Everything that determines a strategy's backtests, independent of any file."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from portexplain.data.market import MarketData
from portexplain.date_range import DateRange
from portexplain.errors import InputError
from portexplain.problem.strategy import Role, Strategy, Term, convert_to_term
from portexplain.problem.user_source import run_user_code
from portexplain.tracing.access_log import AccessLog

AbsentStocks = Literal["frozen", "excluded", "benchmark"]


@dataclass(frozen=True, eq=False)
class SimulationSettings:
    """How trades are executed and charged. The names follow cvxportfolio's `MarketSimulator`.

    Attributes:
        initial_value: The portfolio's starting value, in money.
        costs: The costs charged in every coalition, whatever its objective contains.
        round_trades: Whether to trade whole shares only. Needs prices.
        reject_trades_below: The smallest trade that is executed, in money.
        max_fraction_liquidity: The largest trade, as a fraction of the period's volume.
        absent_stocks: Whether an absent stock keeps its initial position, starts as cash, or is
            traded to its benchmark weight.
    """

    initial_value: float = 1_000_000.0
    costs: Mapping[str, Term] = field(default_factory=dict)
    round_trades: bool = False
    reject_trades_below: float | None = None
    max_fraction_liquidity: float | None = None
    absent_stocks: AbsentStocks = "frozen"

    def __post_init__(self) -> None:
        if not self.initial_value > 0:
            raise InputError(f"initial_value must be positive, not {self.initial_value}.")
        if self.absent_stocks not in get_args(AbsentStocks):
            raise InputError(
                f"absent_stocks must be one of {get_args(AbsentStocks)}, "
                f"not {self.absent_stocks!r}."
            )
        for name, term in self.costs.items():
            if term.role is not Role.COST:
                raise InputError(f"costs[{name!r}] must be a cost, not a {term.role.value}.")

    @property
    def follows_benchmark(self) -> bool:
        return self.absent_stocks == "benchmark"


@dataclass(frozen=True)
class AttributionSettings:
    """The defaults of the policy game. They do not affect any backtest.

    Attributes:
        stocks: The stocks that are players; the others always trade. None is all of them.
        metrics: The payoffs, where a caller names none.
        stocks_location, metrics_location: Where those are defined, for error messages.
        evaluate: The valuations that the metrics cover. None is the whole window.
    """

    stocks: tuple[str, ...] | None = None
    metrics: tuple[str, ...] = ("sharpe", "return", "drawdown")
    stocks_location: str = "attribution.stocks"
    metrics_location: str = "attribution.metrics"
    evaluate: DateRange | None = None


@dataclass(frozen=True, eq=False)
class BacktestProblem:
    """A strategy on a market: the input of every engine and of the policy game.

    Attributes:
        name: The title of results.
        cache_key: Identifies `strategy` and `simulation` in the disk cache, which adds the
            market's fingerprint. With None, nothing is read from the cache or written to it.
        config: The object that an adapter built the problem from. Engines and games ignore it.
    """

    market: MarketData
    strategy: Strategy
    simulation: SimulationSettings = field(default_factory=SimulationSettings)
    attribution: AttributionSettings = field(default_factory=AttributionSettings)
    name: str = "policy"
    cache_key: str | None = None
    config: object = field(default=None, repr=False)

    @classmethod
    def from_terms(
        cls,
        market: MarketData,
        terms: Mapping[str, Any],
        *,
        costs: Mapping[str, Any] | None = None,
        horizon: int = 1,
        benchmark: Any = None,
        terminal_weights: Mapping[str, float] | None = None,
        **simulation: Any,
    ) -> Self:
        """Build a problem from cvxportfolio objects, each of which may also be a `Term`.

        Args:
            terms: Return forecasts, risks, costs and constraints, by name. For a weight, or to
                choose whether one is a player, wrap it in `Term.from_object`.
            costs: The costs that the simulator charges, by name. By default there are none.
            horizon: The number of periods in each plan.
            benchmark: A cvxportfolio policy. By default it is cash.
            terminal_weights: The weights by stock at the last step of each plan.
            **simulation: The other fields of `SimulationSettings`.
        """
        unknown = sorted(set(terminal_weights or ()) - set(market.stocks))
        if unknown:
            raise InputError(f"terminal_weights names {unknown}, which market.stocks lacks.")
        strategy = Strategy.from_terms(
            terms, horizon=horizon, benchmark=benchmark, terminal_weights=terminal_weights
        )
        charged = {name: convert_to_term(cost) for name, cost in (costs or {}).items()}
        return cls(market, strategy, SimulationSettings(costs=charged, **simulation))

    def __post_init__(self) -> None:
        if self.simulation.round_trades and self.market.prices is None:
            raise InputError("round_trades is True, but the market has no prices.")
        if self.simulation.follows_benchmark and self.strategy.metric_benchmark is None:
            raise InputError("absent_stocks is 'benchmark', but the strategy has no benchmark.")
        fraction = self.simulation.max_fraction_liquidity
        if fraction is not None and self.market.volumes is None:
            raise InputError(
                f"max_fraction_liquidity is {fraction}, but the market has no volumes."
            )

    def with_evaluation(self, dates: DateRange | None) -> Self:
        """Return the problem with metrics that cover `dates`, or this one if that is None."""
        if dates is None:
            return self
        return replace(self, attribution=replace(self.attribution, evaluate=dates))

    def run_user_code(self) -> AbstractContextManager[None]:
        """Return the context for anything that builds or evaluates this problem's objects."""
        return run_user_code(self.strategy.user_sources) if self.runs_user_code else nullcontext()

    @property
    def access_logs(self) -> list[AccessLog]:
        """The log of each of `strategy.user_sources` that is traced."""
        return [each.access_log for each in self.strategy.user_sources if each.access_log]

    @property
    def has_custom_terms(self) -> bool:
        """Whether an objective term, a constraint or a charged cost runs the user's code."""
        terms = [*self.strategy.terms.values(), *self.simulation.costs.values()]
        terms += [term.when_off for term in terms if term.when_off is not None]
        return any(term.is_custom for term in terms)

    @property
    def runs_user_code(self) -> bool:
        """Whether a term, the benchmark or a rule runs code from outside cvxportfolio."""
        parts = self.strategy.benchmark, self.strategy.rule
        has_custom_part = any(part is not None and part.is_custom for part in parts)
        return self.strategy.is_imported or self.has_custom_terms or has_custom_part
