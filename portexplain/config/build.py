"""Builds cvxportfolio objects from the terms of a policy file."""

import copy
import datetime
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from cvxportfolio.costs import Cost
from cvxportfolio.estimator import DataEstimator
from cvxportfolio.policies import Policy

from portexplain.config import catalog
from portexplain.config.catalog import CATALOG
from portexplain.config.catalog_types import Argument, ArgumentKind, TermRole
from portexplain.config.data_models import FileRef
from portexplain.config.errors import ConfigError, prefix_error_path
from portexplain.config.models import Spec
from portexplain.config.python_object import PythonObject
from portexplain.config.python_policy import build_objective_cost
from portexplain.config.rule_arguments import validate_rule_argument
from portexplain.config.term_parser import DEFAULT_KEY
from portexplain.config.terms import ArgumentFile, PolicyCost, RebalancingDates, ScaledFile, Term
from portexplain.config.user_code import UserCode, import_object, run_code
from portexplain.data.argument_shape import ArgumentShape
from portexplain.errors import InputError
from portexplain.formatting import format_suggestion, format_value
from portexplain.problem.cvxportfolio_internals import has_cvxpy_parameter, set_per_stock_shape

_FORECASTER_ROLES = (
    TermRole.STOCK_FORECAST,
    TermRole.COVARIANCE_FORECAST,
    TermRole.FACTOR_FORECAST,
)

MAX_LISTED_NAMES = 8
# Relative to the largest entry. It allows for rounding in a saved covariance.
COVARIANCE_TOLERANCE = 1e-3


class MarketTables(Protocol):
    """The market data that building a term requires."""

    @property
    def stocks(self) -> tuple[str, ...]: ...

    @property
    def cash_key(self) -> str: ...

    @property
    def dates(self) -> pd.DatetimeIndex: ...

    def get_argument(
        self, ref: FileRef, shape: ArgumentShape, factors: Sequence[str] | None = None
    ) -> Any: ...


def build_term(term: Term, tables: MarketTables) -> Any:
    """Return a new cvxportfolio object for `term`, with `max` applied but not weight or sign.

    cvxportfolio mutates a term when it compiles it, so each use needs its own object.

    Raises:
        InputError: An argument does not match the stocks, factors or dates of `tables`.
    """
    if isinstance(term, PolicyCost):
        return build_objective_cost(term)
    with _report_errors_at(term.label or term.type):
        built = _build_object(term, tables)
        if term.code is not None and not isinstance(term.code, PythonObject):
            _validate_user_object(term, term.code, built)
        return built


def build_benchmark(spec: Spec, tables: MarketTables) -> Policy:
    benchmark = spec.policy.benchmark
    return build_term(benchmark, tables) if isinstance(benchmark, Term) else cvx.AllCash()


def build_terminal(spec: Spec, tables: MarketTables) -> pd.Series | None:
    """Return the terminal weights, indexed by stock and then cash, or None if there are none."""
    terminal = spec.policy.terminal
    if terminal is None:
        return None
    with _report_errors_at(f"{spec.get_location('policy', 'terminal')}: policy.terminal"):
        return _build_weights(terminal if isinstance(terminal, dict) else {}, tables)


@contextmanager
def _report_errors_at(label: str) -> Iterator[None]:
    """Convert a ConfigError to an InputError that starts with `label`."""
    try:
        yield
    except ConfigError as config_error:
        keys = "".join(f".{key}" for key in config_error.keys)
        terminator = "" if str(config_error).endswith((".", "?")) else "."
        location = label.rpartition(": ")[0]  # a label is `file:line: key.path`
        message = f"{label}{keys}: {config_error}{terminator}"
        raise InputError(message, location=location) from None


def _build_object(term: Term, tables: MarketTables) -> Any:
    built = (
        _build_user_object(term, term.code, tables)
        if term.code
        else _build_from_catalog(term, tables)
    )
    if term.max is None:
        return built
    if not isinstance(built, Cost):
        raise ConfigError(f"`max` limits a cost, and {term.type} is not one")
    with prefix_error_path("max"):
        return built <= _build_argument(term.max, catalog.MAX, tables, None)


def _build_from_catalog(term: Term, tables: MarketTables) -> Any:
    entry = CATALOG[term.type]
    arguments: dict[str, Any] = {}
    factors = None
    # In the catalog's order, so that exposures name the factors before anything uses them.
    for name, argument in entry.arguments.items():
        if name in term.arguments:
            with prefix_error_path(name):
                arguments[name] = _build_argument(term.arguments[name], argument, tables, factors)
                if term.location == ("policy", "rule"):
                    validate_rule_argument(name, arguments[name], tables.dates)
            factors = factors or _get_factor_names(arguments[name], argument.kind)
    if forecaster := arguments.get("F_and_d_Forecaster"):
        arguments["Sigma"] = None
        arguments["num_factors"] = getattr(
            forecaster, "num_factors", term.get_argument("num_factors")
        )
    if term.type == "NoTrade":
        return _NoTradeWhileListed(**arguments)
    built = getattr(cvx.forecast if entry.role in _FORECASTER_ROLES else cvx, term.type)(
        **arguments
    )
    _fix_parameter_shapes(built, term, arguments)
    return built


def _get_factor_names(table: Any, kind: ArgumentKind) -> list[str] | None:
    if kind is ArgumentKind.LOADINGS:
        return list(table.index.get_level_values(-1).unique())
    if kind is ArgumentKind.EXPOSURES:
        return list(table.columns) if isinstance(table, pd.DataFrame) else ["exposure"]
    return None


def _fix_parameter_shapes(built: Any, term: Term, arguments: dict[str, Any]) -> None:
    """Set the shapes of the cvxpy parameters that cvxportfolio would infer incorrectly.

    It sizes a parameter by evaluating it before any data exists, which fails for a forecaster, and
    it treats a target indexed by factor as one indexed by stock.
    """
    for name, value in arguments.items():
        estimator = getattr(built, name, None)
        if not has_cvxpy_parameter(estimator):
            continue
        kind = CATALOG[term.type].arguments[name].kind
        if isinstance(term.arguments[name], Term) and kind in (
            ArgumentKind.STOCKS,
            ArgumentKind.EXPOSURES,
        ):
            set_per_stock_shape(estimator)
        elif kind is ArgumentKind.FACTORS:
            setattr(
                built, name, DataEstimator(value, compile_parameter=True, ignore_shape_check=True)
            )


class _NoTradeWhileListed(cvx.NoTrade):
    """NoTrade that is inactive while its stock is outside the universe, where cvx's raises."""

    def initialize_estimator(self, universe: pd.Index, **kwargs: Any) -> None:
        self._listed = self.asset in universe
        super().initialize_estimator(universe if self._listed else [self.asset], **kwargs)

    def compile_to_cvxpy(self, **kwargs: Any) -> list[Any]:
        return super().compile_to_cvxpy(**kwargs) if self._listed else []


def _build_argument(
    value: Any, argument: Argument, tables: MarketTables, factors: Sequence[str] | None
) -> Any:
    kind = argument.kind
    if isinstance(value, Term):
        return _build_object(value, tables)
    if isinstance(value, ArgumentFile):
        return _read_argument_file(value, argument, tables, factors)
    if isinstance(value, ScaledFile):
        return value.factor * _read_argument_file(value.ref, argument, tables, factors)
    if isinstance(value, dict):
        return _build_from_mapping(value, kind, tables, factors or ())
    if kind is ArgumentKind.COSTS:
        return [_build_weighted(term, tables) for term in value]
    if kind is ArgumentKind.DATES:
        return _expand_date_ranges(value, tables.dates)
    if kind is ArgumentKind.TICKER:
        _validate_names([value], tables.stocks, "stocks")
    if isinstance(value, datetime.timedelta):
        return pd.Timedelta(value)
    if argument.vector_only and value is not None:
        return pd.Series(value, list(tables.stocks))
    return value


def _build_weighted(term: Term, tables: MarketTables) -> Any:
    built = _build_object(term, tables)
    return built if term.weight == 1 else term.weight * built


def _read_argument_file(
    ref: ArgumentFile, argument: Argument, tables: MarketTables, factors: Any
) -> Any:
    table = tables.get_argument(ref, ref.shape, factors)
    numbers = np.asarray(table, dtype=float)
    if argument.minimum is not None and (numbers < argument.minimum).any():
        minimum = np.nanmin(numbers)
        raise ConfigError(
            f"must be at least {argument.minimum:g}, and {ref.path.name} has {minimum:g}"
        )
    if argument.maximum is not None and (numbers > argument.maximum).any():
        maximum = np.nanmax(numbers)
        raise ConfigError(
            f"must be at most {argument.maximum:g}, and {ref.path.name} has {maximum:g}"
        )
    if argument.vector_only and numbers.ndim == 1 and isinstance(table.index, pd.DatetimeIndex):
        return pd.DataFrame(dict.fromkeys(tables.stocks, table))
    return table


def _build_from_mapping(
    value: dict[str, Any], kind: ArgumentKind, tables: MarketTables, factors: Sequence[str]
) -> Any:
    match kind:
        case ArgumentKind.WEIGHTS | ArgumentKind.SCHEDULE:
            return _build_weights(value, tables)
        case ArgumentKind.EXPOSURES:
            return _build_exposures(value, tables.stocks)
        case ArgumentKind.LOADINGS:
            return _build_exposures(value, tables.stocks).T
        case ArgumentKind.COVARIANCE:
            return _build_covariance(value, tables.stocks, "stocks")
        case ArgumentKind.FACTOR_COVARIANCE:
            return _build_covariance(value, factors, "factors")
        case ArgumentKind.FACTORS:
            return _build_series(value, factors, "factors")
    return _build_series(value, tables.stocks, "stocks")


def _build_user_object(term: Term, code: UserCode, tables: MarketTables) -> Any:
    if isinstance(code, PythonObject):
        return code.adapt(copy.deepcopy(code.template), tables)
    arguments = {
        name: _build_untyped_argument(value, tables) for name, value in term.arguments.items()
    }
    factory = import_object(code)
    with run_code(code, term.label):
        return factory(**arguments)


def _build_untyped_argument(value: Any, tables: MarketTables) -> Any:
    if isinstance(value, Term):
        return _build_weighted(value, tables)
    if isinstance(value, ArgumentFile):
        return tables.get_argument(value, value.shape)
    if isinstance(value, tuple):
        return [_build_untyped_argument(item, tables) for item in value]
    if isinstance(value, dict):
        all_numbers = all(isinstance(item, int | float) for item in value.values())
        if all_numbers and not value.keys().isdisjoint(tables.stocks):
            return _build_series(value, tables.stocks, "stocks")
        return {key: _build_untyped_argument(item, tables) for key, item in value.items()}
    if isinstance(value, datetime.date):
        return pd.Timestamp(value)
    return pd.Timedelta(value) if isinstance(value, datetime.timedelta) else value


def _validate_user_object(term: Term, code: UserCode, built: Any) -> None:
    section = term.location[1] if term.location else None
    if section == "objective" and not isinstance(import_object(code), type):
        raise ConfigError(f"{term.type} must be a class, since its base class decides its sign")
    if section == "objective" and not isinstance(built, Cost):
        raise ConfigError(f"{term.type} must derive from cvxportfolio.costs.Cost")
    if section == "constraints" and isinstance(built, Cost):
        raise ConfigError(f"{term.type} is a cost. Give it a `max`, or move it to the objective")
    if section == "constraints" and not isinstance(built, cvx.constraints.Constraint):
        raise ConfigError(f"{term.type} must derive from cvxportfolio.constraints.Constraint")
    if section == "costs" and not isinstance(built, cvx.estimator.SimulatorEstimator):
        raise ConfigError(f"{term.type} must derive from cvxportfolio.costs.SimulatorCost")
    if section in ("benchmark", "rule") and not isinstance(built, Policy):
        raise ConfigError(f"{term.type} must derive from cvxportfolio.policies.Policy")


def _validate_names(given: Collection[str], names: Sequence[str], noun: str) -> None:
    for name in sorted(set(given) - set(names) - {DEFAULT_KEY}):
        raise ConfigError(
            f"{format_value(name)} is not one of the {noun}.{format_suggestion(name, names)}"
        )


def _build_series(
    numbers: dict[str, float], names: Sequence[str], noun: str, fill_value: float | None = None
) -> pd.Series:
    """Return `numbers` indexed by `names`, with the `default` key or `fill_value` for the rest.

    An unknown key is an error only if a name is missing, because it may then be a misspelling.
    """
    fill_value = numbers.get(DEFAULT_KEY, fill_value)
    missing = [name for name in names if name not in numbers]
    if missing:
        _validate_names(numbers, names, noun)
    if missing and fill_value is None:
        ellipsis = ", ..." if len(missing) > MAX_LISTED_NAMES else ""
        raise ConfigError(
            f"has no value for {', '.join(missing[:MAX_LISTED_NAMES])}{ellipsis}. "
            f"Add them, or a `{DEFAULT_KEY}:` for all the {noun} left out"
        )
    return pd.Series([numbers.get(name, fill_value) for name in names], list(names), dtype=float)


def _build_weights(numbers: dict[str, float], tables: MarketTables) -> pd.Series:
    stocks = {key: value for key, value in numbers.items() if key not in ("cash", tables.cash_key)}
    weights = _build_series(stocks, tables.stocks, "stocks", fill_value=0.0)
    if len(stocks) < len(numbers) and not np.isclose(
        weights.sum() + sum(numbers[key] for key in numbers.keys() - stocks.keys()), 1
    ):
        raise ConfigError(
            "with cash the weights must sum to 1; leave cash out and it takes the rest"
        )
    return pd.concat([weights, pd.Series({tables.cash_key: 1 - weights.sum()})])


def _build_exposures(table: dict[str, dict[str, float]], stocks: Sequence[str]) -> pd.DataFrame:
    """Return shape (stock_count, factor_count), with factors sorted and 0 for omitted stocks."""
    return pd.DataFrame(
        {key: _build_series(table[key], stocks, "stocks", 0.0) for key in sorted(table)}
    )


def _build_covariance(
    table: dict[str, dict[str, float]], names: Sequence[str], noun: str
) -> pd.DataFrame:
    """Return a symmetric matrix from one or both triangles. Omitted pairs are 0."""
    _build_series({key: row[key] for key, row in table.items() if key in row}, names, noun)
    _validate_names({key for row in table.values() for key in row} - table.keys(), names, noun)
    frame = pd.DataFrame(table, dtype=float).reindex(index=list(names), columns=list(names))
    frame = frame.fillna(frame.T).fillna(0.0)
    matrix = frame.to_numpy()
    tolerance = COVARIANCE_TOLERANCE * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > tolerance or np.linalg.eigvalsh(matrix)[0] < -tolerance:
        raise ConfigError("a covariance must be symmetric and positive semidefinite")
    return frame


def _expand_date_ranges(
    date_ranges: Sequence[RebalancingDates], calendar: pd.DatetimeIndex
) -> pd.DatetimeIndex:
    """Return every day in `date_ranges`. A single date must be a rebalancing date."""
    dates = pd.DatetimeIndex([])
    for first, last in date_ranges:
        day = pd.Timestamp(first)
        if last is None and calendar[0] < day < calendar[-1] and day not in calendar:
            next_index = calendar.searchsorted(day)
            raise ConfigError(
                f"{first} is not a rebalancing date; the nearest are "
                f"{calendar[next_index - 1]:%Y-%m-%d} and {calendar[next_index]:%Y-%m-%d}. "
                "Name one, or a range: {from: DATE, to: DATE}"
            )
        # Calendar days, because a planning horizon extends past the backtest window.
        dates = dates.union(pd.date_range(first, last or first))
    return dates
