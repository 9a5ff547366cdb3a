"""A trading strategy: named objective terms and constraints, or a rule."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, Self

import pandas as pd

from portexplain.data.market import MarketData
from portexplain.errors import InputError
from portexplain.problem.user_source import UserSource


class Role(Enum):
    """How a term enters the optimisation problem."""

    RETURN = "return"  # added to the objective
    COST = "cost"  # subtracted from the objective, or charged by the simulator
    CONSTRAINT = "constraint"
    BENCHMARK = "benchmark"


@dataclass(frozen=True, eq=False)
class Term:
    """A cvxportfolio cost, constraint or benchmark.

    Attributes:
        build: Returns a fresh object for a market, without weight or sign. Compiling mutates a
            cvxportfolio object, so none is used twice. Worker processes need it picklable.
        weight: The multiplier of an objective term.
        is_optional: Whether the term is a player.
        when_off: The variant that applies when the term is absent. None drops the term.
        is_custom: Whether the object may run code from outside cvxportfolio. The batch engine
            shares such a term among coalitions only after it has checked what the term reads.
        key: Equal for terms that build equal objects, which then share their forecasts on one
            market. None shares nothing with other terms.
        location: Where the term is defined, such as `policy.yaml:12`, for error messages.
        source: The user's code that defines the term, if its files are known.
        is_per_coalition: Whether each coalition must evaluate a custom term on its own holdings,
            even if one form appears to hold for all of them.
        steps: The planning steps, from 0, at which the term applies. None is all of them.
    """

    build: Callable[[MarketData], Any]
    role: Role
    weight: float = 1.0
    is_optional: bool = False
    when_off: Term | None = None
    is_custom: bool = True
    key: str | None = None
    location: str = ""
    source: UserSource | None = None
    steps: tuple[int, ...] | None = None
    is_per_coalition: bool = False

    @classmethod
    def from_object(
        cls,
        template: Any,
        *,
        weight: float = 1.0,
        is_optional: bool | None = None,
        when_off: Any = None,
    ) -> Self:
        """Return a term that builds deep copies of a cvxportfolio object.

        Args:
            template: One cost, return forecast, constraint or benchmark policy.
            weight: The multiplier of an objective term. Its sign follows from the class.
            is_optional: Whether the term is a player. By default only constraints are, and terms
                that have `when_off`.
            when_off: A Term, or an object at the same `weight`, that applies when this is absent.
        """
        from portexplain.problem.object_content import copy_object, runs_custom_code

        role = _infer_role(template)
        if when_off is not None and not isinstance(when_off, Term):
            when_off = cls.from_object(when_off, weight=weight)
        if is_optional is None:
            is_optional = role is Role.CONSTRAINT or when_off is not None
        build = partial(_copy_template, copy_object(template))
        return cls(build, role, weight, is_optional, when_off, runs_custom_code(template))

    def __post_init__(self) -> None:
        if self.when_off is not None and self.when_off.role is not self.role:
            raise InputError(
                f"when_off has role {self.when_off.role.value!r}, but its term has role "
                f"{self.role.value!r}. Use the same kind of object for both."
            )

    @property
    def is_objective(self) -> bool:
        return self.role in (Role.RETURN, Role.COST)

    def applies_at(self, step: int) -> bool:
        return self.steps is None or step in self.steps


@dataclass(frozen=True, eq=False)
class Rule:
    """A strategy given as a cvxportfolio policy, which chooses each period's target weights.

    Attributes:
        build_policy: Maps the names of the present stocks and players to a cvxportfolio policy.
        players: The names, other than stocks, that may be present or absent.
        is_custom: Whether the policy, or `build_policy`, may run code from outside cvxportfolio.
    """

    build_policy: Callable[[frozenset[str]], Any]
    players: tuple[str, ...] = ()
    is_custom: bool = True

    @classmethod
    def from_object(cls, policy: Any) -> Self:
        """Return a rule that gives every coalition a deep copy of a cvxportfolio policy."""
        from portexplain.problem.object_content import copy_object, has_user_class

        return cls(partial(_copy_template, copy_object(policy)), is_custom=has_user_class(policy))


@dataclass(frozen=True, eq=False)
class TerminalTarget:
    """The weights at the last step of each multi-period plan.

    Attributes:
        weights: By stock. A stock that is left out has weight 0, and the rest is cash.
        build: Replaces the default conversion of `weights` in `build_series`.
    """

    weights: Mapping[str, float] = field(default_factory=dict)
    location: str = ""
    build: Callable[[MarketData], Any] | None = None

    def build_series(self, market: MarketData) -> pd.Series:
        """Return the weights of `market.assets`, as cvxportfolio's `terminal_constraint`."""
        if self.build is not None:
            return self.build(market)
        weights = [self.weights.get(stock, 0.0) for stock in market.stocks]
        return pd.Series([*weights, 1 - sum(weights)], market.assets, dtype=float)


@dataclass(frozen=True, eq=False)
class Strategy:
    """Either `terms` to optimise at each rebalancing date, or a `rule`.

    Attributes:
        terms: The objective terms and the constraints, by name.
        horizon: The number of periods in each plan.
        benchmark: The portfolio from which risk terms measure distance. None is cash.
        user_sources: All of the user's code that the problem runs, for locating its exceptions.
        location: Where the strategy is defined, for error messages.
        include_cash_return: Whether the objective adds the forecast return on cash.
        reference_benchmark: Replaces `benchmark` in the metrics and for absent stocks.
        is_imported: Whether the user's code constructs the terms, from inputs that are unknown.
    """

    terms: Mapping[str, Term] = field(default_factory=dict)
    horizon: int = 1
    benchmark: Term | None = None
    terminal: TerminalTarget | None = None
    rule: Rule | None = None
    user_sources: tuple[UserSource, ...] = ()
    location: str = "strategy"
    include_cash_return: bool = True
    reference_benchmark: Term | None = None
    is_imported: bool = False

    @classmethod
    def from_terms(
        cls,
        terms: Mapping[str, Any],
        *,
        horizon: int = 1,
        benchmark: Any = None,
        terminal_weights: Mapping[str, float] | None = None,
    ) -> Self:
        """Return a strategy whose `terms` and `benchmark` are Terms or cvxportfolio objects."""
        return cls(
            terms={name: convert_to_term(term) for name, term in terms.items()},
            horizon=horizon,
            benchmark=None if benchmark is None else convert_to_term(benchmark),
            terminal=None if terminal_weights is None else TerminalTarget(dict(terminal_weights)),
        )

    def __post_init__(self) -> None:
        if self.rule is not None and self.terms:
            raise InputError(f"A strategy with a rule has no terms, but got {list(self.terms)}.")
        if self.horizon < 1:
            raise InputError(f"horizon must be at least 1, not {self.horizon}.")
        if self.terminal is not None and self.horizon == 1:
            raise InputError("A terminal target needs a horizon above 1, but horizon is 1.")
        if self.benchmark is not None and self.benchmark.role is not Role.BENCHMARK:
            role = self.benchmark.role.value
            raise InputError(f"benchmark must be a cvxportfolio policy, not a {role}.")
        for name, term in self.terms.items():
            if term.role is Role.BENCHMARK:
                raise InputError(f"terms[{name!r}] is a policy. Pass it as benchmark.")

    @property
    def term_names(self) -> tuple[str, ...]:
        """The columns of `Coalitions.terms`: the terms, or the players of the rule."""
        return tuple(self.terms) if self.rule is None else self.rule.players

    @property
    def optional_names(self) -> tuple[str, ...]:
        """The subset of `term_names` that are players."""
        if self.rule is not None:
            return self.rule.players
        return tuple(name for name, term in self.terms.items() if term.is_optional)

    @property
    def metric_benchmark(self) -> Term | None:
        """The benchmark of the metrics and of absent stocks. None is cash."""
        return self.reference_benchmark or self.benchmark

    def is_constraint(self, name: str) -> bool:
        return name in self.terms and self.terms[name].role is Role.CONSTRAINT

    def get_location(self, name: str) -> str:
        """Return where the term `name` is defined, or else where the strategy is."""
        return (name in self.terms and self.terms[name].location) or self.location

    def build_benchmark(self, market: MarketData) -> Any:
        """Return a fresh cvxportfolio policy that holds the benchmark."""
        import cvxportfolio as cvx

        return cvx.AllCash() if self.benchmark is None else self.benchmark.build(market)


def convert_to_term(value: Any) -> Term:
    """Return `value` if it is a Term, and otherwise `Term.from_object(value)`."""
    return value if isinstance(value, Term) else Term.from_object(value)


def _copy_template(template: Any, _: object) -> Any:
    return copy.deepcopy(template)


def _infer_role(template: Any) -> Role:
    import cvxportfolio as cvx

    if isinstance(template, cvx.costs.SumCost | cvx.costs.MulCost):
        raise InputError(
            f"{template} is a sum or a multiple of terms. Give each term its own name, and its "
            "multiplier as Term.from_object(term, weight=...)."
        )
    roles = {
        cvx.ReturnsForecast: Role.RETURN,
        cvx.costs.Cost: Role.COST,
        cvx.constraints.Constraint: Role.CONSTRAINT,
        cvx.policies.Policy: Role.BENCHMARK,
    }
    for base, role in roles.items():
        if isinstance(template, base):
            return role
    raise InputError(f"Expected a cvxportfolio cost, constraint or policy, but got {template!r}.")
