"""The Term model, its canonical form, and validation of its argument combinations."""

import datetime
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from portexplain.config.catalog import CATALOG, HOLDING_COSTS, TRADING_COSTS
from portexplain.config.catalog_types import Default, DefaultForecaster, TermRole
from portexplain.config.data_models import FileRef, TableSource
from portexplain.config.errors import ConfigError, KeyPath
from portexplain.config.memory_table import MemoryTable
from portexplain.config.python_object import PythonObject
from portexplain.config.scalars import parse_duration
from portexplain.config.user_code import UserCode, is_subclass_of
from portexplain.data.argument_shape import ArgumentShape

_IMPACT_ARGUMENTS = ("volume_hat", "sigma", "exponent", "window_sigma_est", "window_volume_est")
_FIT_ARGUMENTS = ("num_factors", "Sigma", "F_and_d_Forecaster")
_MUTUALLY_EXCLUSIVE = (
    ("volume_hat", "volumes"),
    ("volume_hat", "window_volume_est"),
    ("sigma", "window_sigma_est"),
)


class ArgumentFile(FileRef):
    """A file given as an argument, and the table shape that it must have."""

    shape: ArgumentShape
    is_signal: bool = False
    # Each row applies on its own date only, and is not filled forward.
    is_schedule: bool = False


class ScaledFile(BaseModel):
    """An argument file with every number multiplied by `factor`. No policy file spells it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    ref: ArgumentFile
    factor: float


class RebalancingDates(NamedTuple):
    """The rebalancing dates from `first` to `last` inclusive. A single date has no `last`."""

    first: datetime.date
    last: datetime.date | None = None


class Term(BaseModel):
    """A `{type: ...}` mapping: an objective term, constraint, benchmark or forecaster."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    type: str
    # Excludes arguments that equal cvxportfolio's default.
    arguments: dict[str, Any] = {}
    weight: float = 1.0
    # Whether the term is a player, with the defaults of its section applied.
    optional: bool = False
    when_off: dict[str, Any] | None = None
    max: Any = None
    # The steps of each plan, from 0, at which the term applies. None is all of them.
    planning_steps: tuple[int, ...] | None = None
    # Set if `type` names a user class, or stands for an object in memory.
    code: UserCode | None = None
    # Top-level terms only: the key path, and `policy.yaml:12: policy.constraints.cap`.
    location: KeyPath = ()
    label: str = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and to_canonical(self) == to_canonical(other)

    def get_absent_variant(self) -> Self | None:
        """Return the term with `when_off` applied, or None if an absent term is dropped."""
        if self.when_off is None:
            return None
        return self.with_arguments(self.when_off).model_copy(update={"when_off": None})

    def with_arguments(self, values: dict[str, Any]) -> Self:
        """Return a copy with the arguments, `weight` or `max` in `values` replaced."""
        term_fields = {key: value for key, value in values.items() if key in ("weight", "max")}
        arguments = self.arguments | {key: values[key] for key in values if key not in term_fields}
        given = {
            key: item for key, item in arguments.items() if item != _get_default(self.type, key)
        }
        return self.model_copy(update={**term_fields, "arguments": given})

    def get_argument(self, name: str) -> Any:
        """Return the argument `name` or its default. `weight` and `max` count as arguments."""
        if name in ("weight", "max"):
            return getattr(self, name)
        return self.arguments.get(name, _get_default(self.type, name))

    def compute_key(self) -> str:
        """Return a string that identifies the object that the term builds, without `weight`."""
        return json.dumps(to_canonical([self.code or self.type, self.arguments, self.max]))

    def iter_parts(self) -> Iterator[Any]:
        """Yield this term and every nested term and value, `when_off` included."""
        yield self
        yield from _iter_values([self.arguments, self.max, self.when_off])

    @property
    def is_custom(self) -> bool:
        return any(not isinstance(c, PythonObject) or c.is_custom for c in self.list_code())

    def list_code(self) -> list[UserCode]:
        """Return the user's classes and the objects in memory, nested ones included."""
        return [part.code for part in self.iter_parts() if isinstance(part, Term) and part.code]

    @property
    def is_return(self) -> bool:
        """Whether the objective adds the term. For a user class, this imports the class."""
        if isinstance(self.code, PythonObject):
            return self.code.is_return
        if self.code is not None:
            return is_subclass_of(self.code, "ReturnsForecast")
        return CATALOG[self.type].role is TermRole.RETURN

    @property
    def cost_kind(self) -> str | None:
        """`TransactionCost` or `HoldingCost` for a term that the backtest charges."""
        if isinstance(self.code, PythonObject):  # its simulator lists the charged costs
            return None
        for family in (TRADING_COSTS, HOLDING_COSTS):
            if is_subclass_of(self.code, family[0]) if self.code else self.type in family:
                return family[0]
        return None

    def as_charged(self) -> Self:
        """Return the cost as the simulator charges it: at weight 1, on realized volume."""
        forecasts = () if self.code else ("volume_hat", "window_volume_est")
        arguments = {key: value for key, value in self.arguments.items() if key not in forecasts}
        overrides = {"weight": 1.0, "optional": False, "when_off": None, "planning_steps": None}
        return self.model_copy(update={"arguments": arguments, **overrides})


class PolicyCost(Term):
    """A cost in the objective of the Python policy `code`, as the simulator charges it."""

    name: str
    # The argument of the policy function: every stock and player.
    present: tuple[str, ...]
    kind: str
    content_key: str
    runs_custom_code: bool

    def compute_key(self) -> str:
        return self.content_key

    @property
    def is_custom(self) -> bool:
        return self.runs_custom_code

    @property
    def cost_kind(self) -> str:
        return self.kind


def _get_default(type_name: str, name: str) -> Any:
    """Return cvxportfolio's default for an argument, or REQUIRED if none is known."""
    if type_name not in CATALOG:
        return Default.REQUIRED
    default = CATALOG[type_name].arguments[name].default
    if not isinstance(default, DefaultForecaster):
        return default
    history = {"rolling": parse_duration(default.rolling)} if default.rolling else {}
    return Term(type=default.type, arguments=history)


def _iter_values(value: Any) -> Iterator[Any]:
    if isinstance(value, Term):
        yield from value.iter_parts()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_values(item)
    else:
        yield value.ref if isinstance(value, ScaledFile) else value


def identify_source(source: TableSource) -> str:
    """Return a file's path, or the digest of a table in memory."""
    return source.digest if isinstance(source, MemoryTable) else str(source)


def map_values[T, Leaf](value: T, leaf_type: type[Leaf], transform: Callable[[Leaf], Leaf]) -> T:
    """Return a copy of nested models, dicts and tuples, with each `leaf_type` transformed."""

    def visit(item: Any) -> Any:
        if isinstance(item, BaseModel):
            changed = {key: visit(getattr(item, key)) for key in item.model_fields_set}
            return item.model_copy(update=changed)
        if isinstance(item, dict):
            return {key: visit(each) for key, each in item.items()}
        if type(item) is tuple:
            return tuple(map(visit, item))
        return transform(item) if isinstance(item, leaf_type) else item

    return visit(value)


def to_canonical(value: Any, format_path: Callable[[TableSource], str] = identify_source) -> Any:
    """Return `value` as JSON data with sorted keys, and tables mapped by `format_path`."""
    if isinstance(value, UserCode):
        return [value.reference, value.digest]
    if isinstance(value, BaseModel):
        excluded = ("location", "label") if isinstance(value, Term) else ()
        value = {key: item for key, item in value if key not in excluded}
    if isinstance(value, dict):
        return {key: to_canonical(value[key], format_path) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [to_canonical(item, format_path) for item in value]
    if isinstance(value, Path | MemoryTable):
        return format_path(value)
    return str(value) if isinstance(value, datetime.date | datetime.timedelta) else value


def validate_arguments(term: Term) -> None:
    """Reject argument combinations that cvxportfolio would fail on or silently ignore."""
    if term.type not in CATALOG:
        return
    given = term.arguments
    for name, argument in CATALOG[term.type].arguments.items():
        if argument.default is Default.REQUIRED and name not in given:
            raise ConfigError(
                f"{term.type} needs `{name}`: {argument.kind.value} ({argument.unit})"
            )
    for first, second in _MUTUALLY_EXCLUSIVE:
        if first in given and second in given:
            raise ConfigError(f"give `{first}` or `{second}`, not both", second)
    if term.type in TRADING_COSTS:
        _validate_trading_cost(term)
    elif term.type == "FactorModelCovariance":
        _validate_factor_model(term)
    elif term.type == "HoldingCost" and not given.keys() - {"periods_per_year"}:
        raise ConfigError("HoldingCost needs `short_fees`, `long_fees` or `dividends`")
    elif term.type == "SoftConstraint" and given["constraint"].type == "NoTrade":
        raise ConfigError(
            "cvxportfolio can't soften NoTrade; keep it as a constraint", "constraint"
        )
    elif "svd" in given:
        raise ConfigError("cvxportfolio has only `svd: numpy`", "svd")


def _validate_trading_cost(term: Term) -> None:
    if not _has_impact(term):
        for name in term.arguments.keys() & _IMPACT_ARGUMENTS:
            raise ConfigError(f"`{name}` shapes market impact, which is off without `b`", name)
    if term.type == "TransactionCost" and all(term.get_argument(name) is None for name in "abc"):
        raise ConfigError("TransactionCost needs `a`, `b` or `c`")
    sigma = term.arguments.get("sigma")
    if isinstance(sigma, Term) and not sigma.code and sigma.type != "HistoricalStandardDeviation":
        raise ConfigError("the forecaster of `sigma` must be HistoricalStandardDeviation", "sigma")


def _validate_factor_model(term: Term) -> None:
    given = term.arguments
    if ("F" in given) != ("d" in given) or ("Sigma_F" in given and "F" not in given):
        raise ConfigError("a factor model of your own needs both `F` and `d`")
    if "F" in given:
        for name in given.keys() & _FIT_ARGUMENTS:
            raise ConfigError(
                f"`{name}` is for a fitted model, and `F` and `d` give this one", name
            )
    if forecaster := given.get("F_and_d_Forecaster"):
        if given.get("Sigma") is not None:
            raise ConfigError("give `F_and_d_Forecaster` or `Sigma`, not both", "Sigma")
        if "num_factors" in given and forecaster.arguments.get("num_factors") not in (
            None,
            given["num_factors"],
        ):
            raise ConfigError(
                "it differs from the `num_factors` of `F_and_d_Forecaster`", "num_factors"
            )


def iter_data_requirements(term: Term) -> Iterator[tuple[str, str]]:
    """Yield ("volumes" or "prices", how to avoid it) for each nested term that reads them."""
    for part in term.iter_parts():
        if not isinstance(part, Term) or part.code is not None:
            continue
        given = part.arguments
        if part.type in TRADING_COSTS and _has_impact(part) and "volume_hat" not in given:
            yield "volumes", "set `b: null` to drop market impact"
        if part.type == "StocksTransactionCost" and part.get_argument("pershare_cost") is not None:
            yield "prices", "set `pershare_cost: null`"
        if part.type == "ParticipationRateLimit" and not given.keys() & {"volume_hat", "volumes"}:
            yield "volumes", "give `volume_hat`"
        if part.type == "MarketBenchmark" and not given:
            yield "volumes", "give `mean_volume_forecast`"
        if part.type == "MarketNeutral" and "benchmark" not in given:
            yield "volumes", "give another `benchmark`, such as {type: Uniform}"
        if part.type == "HistoricalMeanVolume":
            yield "volumes", "give the expected volumes in place of HistoricalMeanVolume"


def _has_impact(term: Term) -> bool:
    return term.get_argument("b") is not None
