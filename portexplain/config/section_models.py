"""The `backtest`, `policy`, `attribution` and `checks` sections of a policy file."""

import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from portexplain import limits
from portexplain.config import catalog
from portexplain.config.data_models import FileRef, Source
from portexplain.config.errors import ConfigError
from portexplain.config.fields import (
    CANONICAL_SERIALIZER,
    Benchmark,
    Constraints,
    Costs,
    Names,
    Objective,
    TradingRule,
    allow_none,
    make_validator,
    make_weights_parser,
    parse_groups,
    parse_stocks,
    validate_disjoint,
)
from portexplain.config.scalars import Count, Date, Duration, Flag, Model, Name, Number
from portexplain.config.user_code import UserCode


class Backtest(Model):
    """The window, and how trades are simulated."""

    start: Date = Field(description="The first trade is on or after this date.")
    end: Date = Field(description="The last valuation is on or before this date.")
    rebalance: Literal["daily", "weekly", "monthly", "quarterly", "annual"] = "daily"
    initial: Annotated[
        Literal["cash", "equal"] | dict[str, float],
        make_validator(make_weights_parser("cash", "equal")),
        CANONICAL_SERIALIZER,
    ] = Field("cash", description="The starting weights; the rest is cash.")
    value: Number = Field(1_000_000.0, gt=0, description="The starting value, in money.")
    min_history: Duration = Field(
        datetime.timedelta(days=365.24), description="The past that a stock needs to be traded."
    )
    costs: Costs | None = Field(
        None, description="The costs charged, in place of the objective's; {} charges nothing."
    )
    round_trades: Flag = Field(False, description="Trade whole shares only.")
    reject_trades_below: Number | None = Field(
        None, ge=0, description="Smaller trades, in money, are not made."
    )
    max_fraction_liquidity: Number | None = Field(
        None, gt=0, le=1, description="A trade is cut to this fraction of the period's volume."
    )
    periods_per_year: Number | None = Field(
        None, gt=0, description="For annual figures; by default, that of the calendar."
    )

    @model_validator(mode="after")
    def _validate_window_and_costs(self) -> Self:
        if self.end <= self.start:
            raise ConfigError(f"{self.end} is not after `start`, {self.start}", "end")
        for name, term in (self.costs or {}).items():
            if term.code is None and term.cost_kind is None:
                kinds = ", ".join(catalog.TRADING_COSTS + catalog.HOLDING_COSTS)
                raise ConfigError(
                    f"{term.type} can't be charged. Choose from: {kinds}", "costs", name
                )
        return self


class Policy(Model):
    """What is optimized at each rebalancing date."""

    horizon: Count = Field(1, ge=1, le=limits.MAX_HORIZON, description="Periods planned ahead.")
    benchmark: Benchmark = Field("cash", description="Risk terms measure the distance from it.")
    terminal: Annotated[
        Literal["cash"] | dict[str, float] | None,
        make_validator(allow_none(make_weights_parser("cash"))),
        CANONICAL_SERIALIZER,
    ] = Field(None, description="The weights at the last step of each plan.")
    include_cash_return: Flag = Field(
        True, description="Whether the objective adds the return on cash."
    )
    objective: Objective = Field(
        default_factory=dict, description="Return forecasts are added, the rest subtracted."
    )
    constraints: Constraints = Field(default_factory=dict)
    rule: TradingRule = Field(None, description="A trading rule, in place of an optimisation.")
    python: Annotated[
        UserCode | None,
        make_validator(lambda given, parser: parser.parse_code(given)),
        CANONICAL_SERIALIZER,
    ] = Field(
        None, description="my_module:name, a policy or a function from the present players to one."
    )
    players: Names = Field((), description="The players of `python` beside the stocks.")

    @property
    def has_terms(self) -> bool:
        """Whether the policy is given by `objective` and `constraints`."""
        return self.python is None and self.rule is None

    @model_validator(mode="after")
    def _validate_policy_form(self, info: ValidationInfo) -> Self:
        if self.python is not None:
            for key in sorted(self.model_fields_set - {"python", "players", "benchmark"}):
                raise ConfigError(f"`python` is the whole policy; remove `{key}`", key)
            return self
        if self.rule is not None:
            for key in sorted(self.model_fields_set - {"rule", "benchmark"}):
                raise ConfigError(f"the `rule` is the whole policy; remove `{key}`", key)
            return self
        if self.players:
            raise ConfigError(
                "`players` goes with `python`; a term is one by `optional`", "players"
            )
        if not self.objective:
            raise ConfigError(
                "needs an `objective` with at least one term, or a `rule`", "objective"
            )
        if self.terminal is not None and self.horizon == 1:
            raise ConfigError("a terminal target needs a `horizon` above 1", "terminal")
        for section, terms in (("objective", self.objective), ("constraints", self.constraints)):
            for name, term in terms.items():
                if max(term.planning_steps or (0,)) >= self.horizon:
                    raise ConfigError(
                        f"steps count from 0, so the last is {self.horizon - 1} at `horizon` "
                        f"{self.horizon}",
                        section,
                        name,
                        "planning_steps",
                    )
        for name in self.constraints.keys() & self.objective.keys():
            raise ConfigError(
                "the objective has a term of this name; rename one", "constraints", name
            )
        term_count = len(self.objective) + len(self.constraints)
        # A diff's hybrid holds every variant of a term, from versions that are within the limit.
        if term_count > limits.MAX_TERMS and not (info.context or {}).get("is_hybrid"):
            raise ConfigError(f"there are {term_count:,} terms; the limit is {limits.MAX_TERMS:,}")
        return self


class Attribution(Model):
    """Who the players are, and what is shared among them."""

    stocks: Annotated[
        Literal["all", "none"] | tuple[str, ...], make_validator(parse_stocks), CANONICAL_SERIALIZER
    ] = Field("all", description="The stocks that are players; the others always trade.")
    absent: Literal["frozen", "excluded", "benchmark"] = Field(
        "frozen",
        description="An absent stock keeps its initial position, starts as cash, or is traded to "
        "its benchmark weight.",
    )
    metrics: Names = Field(("sharpe", "return", "drawdown"), min_length=1)
    groups: Annotated[
        dict[str, tuple[str, ...]] | FileRef | None,
        make_validator(allow_none(parse_groups)),
        CANONICAL_SERIALIZER,
    ] = Field(None, description="Owen values: players by group, or a file of ticker and group.")
    order: Annotated[tuple[Names, ...], AfterValidator(validate_disjoint)] | None = Field(
        None, description="Asymmetric values: earlier tiers join first, the unlisted last."
    )
    factors: Source | None = Field(
        None, description="Factor attribution: a file of exposures by ticker, or of factor returns."
    )

    def list_files(self) -> list[FileRef]:
        """Return the files of this section, which affect no backtest."""
        return [ref for ref in (self.groups, self.factors) if isinstance(ref, FileRef)]


class Check(Model):
    """A limit on a metric, on a player's share of it or, in a diff, on its change."""

    metric: Name
    min: Number | None = None
    max: Number | None = None
    player: Name | None = Field(None, description='A player, or "*" for each.')
    change: Name | None = Field(None, description='In a diff: total, an edit, or "*" for each.')
    confidence: Number | None = Field(
        None,
        description="Fail only if a one-sided test on resampled periods puts the value beyond "
        "the limit at this level, such as 0.95.",
    )

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if self.min is None and self.max is None:
            raise ConfigError("a check needs `min` or `max`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ConfigError(f"`min` {self.min:g} is above `max` {self.max:g}")
        if self.player is not None and self.change is not None:
            raise ConfigError("a check has `player` or `change`, not both")
        if self.confidence is not None and not 0.5 <= self.confidence < 1:
            raise ConfigError(
                f"`confidence` {self.confidence:g} must be at least 0.5 and below 1, such as 0.95"
            )
        return self


class LocatedCheck(NamedTuple):
    check: Check
    where: str  # `file:line`
