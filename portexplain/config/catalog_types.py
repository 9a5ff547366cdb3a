"""What describes a class of the catalog: its role, and the kinds of its arguments."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from portexplain.data.argument_shape import ArgumentShape


class TermRole(Enum):
    """What a class is used as. The value is its description in messages."""

    RETURN = "a return forecast"
    COST = "a cost or risk model"
    CONSTRAINT = "a constraint"
    BENCHMARK = "a benchmark"
    RULE = "a trading rule"
    STOCK_FORECAST = "a forecaster of one number a stock"
    COVARIANCE_FORECAST = "a covariance forecaster"
    FACTOR_FORECAST = "a factor model forecaster"
    RISK_LIMIT = "a risk limit"


class ArgumentKind(Enum):
    """The type of an argument. The value lists its accepted forms."""

    NUMBER = "a number"
    COUNT = "a whole number"
    FLAG = "true or false"
    DURATION = "a duration"
    TEXT = "text"
    TICKER = "a ticker"
    DATES = "a list of dates and {from: DATE, to: DATE} ranges"
    SCALAR = "a number or a {file: ...} by date"
    RISK_LIMIT = "a number, a {file: ...} by date or {type: AnnualizedVolatility}"
    STOCKS = "a number, a mapping by ticker, a {file: ...} or a forecaster"
    WEIGHTS = "a mapping by ticker or a {file: ...}"
    SCHEDULE = "a mapping by ticker, or a {file: ...} whose rows apply on their own dates only"
    EXPOSURES = "a {file: ...}, a mapping by factor or by ticker, or a forecaster"
    LOADINGS = "a {file: ...} or a mapping by factor"
    FACTORS = "a number, a mapping by factor or a {file: ...}"
    COVARIANCE = "a covariance forecaster, a {file: ...} or a mapping of mappings by ticker"
    FACTOR_COVARIANCE = "a {file: ...} or a mapping of mappings by factor"
    FACTOR_FORECAST = "a factor model forecaster"
    CONSTRAINT = "a constraint"
    COSTS = "a list of risk models"
    BENCHMARK = "cash, a benchmark, a mapping by ticker or a {file: ...}"
    RULE = "a trading rule or a benchmark, such as {type: Uniform}"


# The kinds that take either one number, or a mapping or a file of such numbers.
NUMBER_OR_TABLE_KINDS = (
    ArgumentKind.SCALAR,
    ArgumentKind.RISK_LIMIT,
    ArgumentKind.STOCKS,
    ArgumentKind.FACTORS,
)

FILE_SHAPES: dict[ArgumentKind, ArgumentShape] = {
    ArgumentKind.SCALAR: "number",
    ArgumentKind.RISK_LIMIT: "number",
    ArgumentKind.STOCKS: "stocks",
    ArgumentKind.WEIGHTS: "weights",
    ArgumentKind.SCHEDULE: "weights",
    ArgumentKind.BENCHMARK: "weights",
    ArgumentKind.EXPOSURES: "exposures",
    ArgumentKind.LOADINGS: "loadings",
    ArgumentKind.FACTORS: "factors",
    ArgumentKind.COVARIANCE: "covariance",
    ArgumentKind.FACTOR_COVARIANCE: "factor_covariance",
}

# The roles that may be nested in each kind of argument. Every kind here also takes user classes.
NESTED_ROLES: dict[ArgumentKind, tuple[TermRole, ...]] = {
    ArgumentKind.SCALAR: (),
    ArgumentKind.FACTORS: (),
    ArgumentKind.RISK_LIMIT: (TermRole.RISK_LIMIT,),
    ArgumentKind.STOCKS: (TermRole.STOCK_FORECAST,),
    ArgumentKind.EXPOSURES: (TermRole.STOCK_FORECAST,),
    ArgumentKind.COVARIANCE: (TermRole.COVARIANCE_FORECAST,),
    ArgumentKind.FACTOR_FORECAST: (TermRole.FACTOR_FORECAST,),
    ArgumentKind.CONSTRAINT: (TermRole.CONSTRAINT,),
    ArgumentKind.COSTS: (TermRole.COST,),
    ArgumentKind.BENCHMARK: (TermRole.BENCHMARK,),
    ArgumentKind.RULE: (TermRole.RULE, TermRole.BENCHMARK),
}


class Default(Enum):
    REQUIRED = "required"


@dataclass(frozen=True)
class DefaultForecaster:
    """A default that cvxportfolio estimates from past data, over a `rolling` window if given."""

    type: str
    rolling: str | None = None


@dataclass(frozen=True)
class Argument:
    kind: ArgumentKind
    unit: str
    default: Any = Default.REQUIRED
    minimum: float | None = None
    maximum: float | None = None
    # Whether `null` is accepted. It always is if the default is None.
    nullable: bool = False
    # cvxportfolio takes only a vector here, so a scalar is broadcast to every stock.
    vector_only: bool = False
    # The argument predicts returns, so a file is checked for look-ahead bias.
    is_signal: bool = False


@dataclass(frozen=True)
class CatalogEntry:
    role: TermRole
    summary: str
    arguments: dict[str, Argument] = field(default_factory=dict)
