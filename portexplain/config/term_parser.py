"""Parses `{type: ...}` mappings into terms, validating each argument against the catalog."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from portexplain.config import catalog, scalars
from portexplain.config.catalog import CATALOG
from portexplain.config.catalog_types import (
    FILE_SHAPES,
    NESTED_ROLES,
    NUMBER_OR_TABLE_KINDS,
    Argument,
    ArgumentKind,
    TermRole,
)
from portexplain.config.data_models import FileRef
from portexplain.config.errors import ConfigError, prefix_error_path, validate_keys
from portexplain.config.import_scope import ImportScope
from portexplain.config.python_object import PythonObject
from portexplain.config.scalars import QuotedString
from portexplain.config.terms import ArgumentFile, RebalancingDates, Term, validate_arguments
from portexplain.config.user_code import UserCode, collect_code
from portexplain.flags import format_no_python_option
from portexplain.formatting import format_suggestion, format_value

# In a mapping by ticker or by factor: the value of every name that it omits.
DEFAULT_KEY = "default"
_NUMERIC_KINDS = (ArgumentKind.NUMBER, *NUMBER_OR_TABLE_KINDS)
_MAPPING_KINDS = (
    ArgumentKind.STOCKS,
    ArgumentKind.WEIGHTS,
    ArgumentKind.SCHEDULE,
    ArgumentKind.FACTORS,
)
_DATA_FILE_NAME = re.compile(r".+\.(csv|tsv|txt|xlsx?|parquet)", re.IGNORECASE)


@dataclass(frozen=True)
class TermSection:
    """The position of a term in the file, which decides its allowed roles and reserved keys."""

    name: str
    roles: tuple[TermRole, ...]
    keys: tuple[str, ...] = ()


OBJECTIVE = TermSection(
    "the objective",
    (TermRole.RETURN, TermRole.COST),
    ("weight", "optional", "when_off", "planning_steps"),
)
CONSTRAINTS = TermSection(
    "the constraints", (TermRole.CONSTRAINT,), ("optional", "when_off", "max", "planning_steps")
)
CHARGED_COSTS = TermSection("`backtest.costs`", (TermRole.COST,))
RULE = TermSection("`policy.rule`", NESTED_ROLES[ArgumentKind.RULE])
_NESTED_KEYS = {ArgumentKind.CONSTRAINT: ("max",), ArgumentKind.COSTS: ("weight",)}
# The keys of a term that are not arguments of its class, and why a section may reject each.
RESERVED_TERM_KEYS = {
    "weight": "only terms of the objective have one; a SoftConstraint there penalizes a constraint",
    "max": "it makes a constraint of a cost, so the term belongs under `constraints`",
    "optional": "only terms of the objective and constraints can be players",
    "when_off": "only terms of the objective and constraints can be players",
    "planning_steps": "only terms of the objective and constraints are part of a plan",
}


@dataclass(frozen=True)
class TermParser:
    """Resolves file paths against `directory`. The other fields are those of `parse_spec`."""

    directory: Path = Path()
    allow_python: bool = True
    create_scope: Callable[[], ImportScope] | None = None

    @cached_property
    def _scope(self) -> ImportScope:
        return self.create_scope() if self.create_scope else ImportScope.create(self.directory)

    def parse_term(self, given: Any, section: TermSection) -> Term:
        if isinstance(given, Term):
            return given
        type_name, code = self._parse_type(given)
        if code is None:
            _validate_role(type_name, section, "max" in given)
        raw_arguments = {
            key: given[key]
            for key in given
            if key not in ("type", "optional", "when_off", "planning_steps")
        }
        for key in given.keys() & RESERVED_TERM_KEYS.keys() - set(section.keys):
            raise ConfigError(
                f"`{key}` has no meaning in {section.name}: {RESERVED_TERM_KEYS[key]}", key
            )
        values = self._parse_arguments(raw_arguments, type_name, section)
        term = Term(type=type_name, code=code).with_arguments(values)
        validate_arguments(term)
        if "planning_steps" in given:
            with prefix_error_path("planning_steps"):
                steps = _parse_planning_steps(given["planning_steps"])
            term = term.model_copy(update={"planning_steps": steps})
        return self._apply_player_keys(term, given, section) if "optional" in section.keys else term

    def parse_code(self, reference: Any) -> UserCode:
        if not self.allow_python:
            option = format_no_python_option()
            raise ConfigError(
                f"{format_value(reference)} names Python code, which {option} refuses to run"
            )
        return collect_code(str(reference).strip(), self._scope)

    def parse_value(self, given: Any, argument: Argument) -> Any:
        """Parse one argument: a literal, a file reference or a nested term."""
        kind = argument.kind
        if given is None and (argument.nullable or argument.default is None):
            return None
        if kind is ArgumentKind.COSTS and isinstance(given, list) and given:
            return tuple(
                self._parse_list_item(item, index, kind) for index, item in enumerate(given)
            )
        if (
            isinstance(given, dict)
            and "type" in given
            and kind in NESTED_ROLES.keys() - {ArgumentKind.COSTS}
        ):
            return self.parse_term(given, get_nested_section(kind))
        if kind is ArgumentKind.BENCHMARK:
            return self._parse_benchmark(given, argument)
        if isinstance(given, dict) and "file" in given and kind in FILE_SHAPES:
            ref = self._parse_file(given, FILE_SHAPES[kind], argument.is_signal)
            return ref.model_copy(update={"is_schedule": kind is ArgumentKind.SCHEDULE})
        if isinstance(given, str) and given in CATALOG and kind in NESTED_ROLES:
            return self.parse_value({"type": given}, argument)
        return _parse_literal(given, argument)

    def _parse_benchmark(self, given: Any, argument: Argument) -> Term:
        if given == "cash":
            return Term(type="AllCash")
        if isinstance(given, str) and given in CATALOG:
            return self.parse_value({"type": given}, argument)
        if not isinstance(given, dict):
            raise ConfigError(f"expected {argument.kind.value}, found {format_value(given)}")
        weights = self.parse_value(given, CATALOG["FixedWeights"].arguments["target_weights"])
        return Term(type="FixedWeights", arguments={"target_weights": weights})

    def _parse_list_item(self, given: Any, index: int, kind: ArgumentKind) -> Term:
        with prefix_error_path(index):
            return self.parse_term(given, get_nested_section(kind))

    def _parse_file(self, given: dict[str, Any], shape: str, is_signal: bool) -> ArgumentFile:
        validate_keys(given, FileRef.model_fields)
        return ArgumentFile.model_validate(
            {**given, "shape": shape, "is_signal": is_signal}, context={"directory": self.directory}
        )

    def _parse_type(self, given: Any) -> tuple[str, UserCode | None]:
        if not isinstance(given, dict):
            raise ConfigError(
                f"expected a term such as {{type: LongOnly}}, found {format_value(given)}"
            )
        if "type" not in given:
            validate_keys([key for key in given if format_suggestion(key[:5], ["type"])], ["type"])
            raise ConfigError(
                "`type` is missing: it names a cvxportfolio class, as in {type: LongOnly}"
            )
        if isinstance(given["type"], PythonObject):
            return given["type"].reference, given["type"]
        with prefix_error_path("type"):
            name = scalars.parse_name(given["type"])
            if ":" in name:
                return name, self.parse_code(name)
            if name in catalog.UNAVAILABLE:
                raise ConfigError(f"{name} can't be named here: {catalog.UNAVAILABLE[name]}")
            name = catalog.ALIASES.get(name, name)
            if name not in CATALOG:
                hint = (
                    format_suggestion(name, CATALOG) or " Name your own class as my_module:MyTerm."
                )
                raise ConfigError(f"unknown type {format_value(name)}.{hint}")
            return name, None

    def _parse_arguments(
        self, given: dict[str, Any], type_name: str, section: TermSection
    ) -> dict[str, Any]:
        entry = CATALOG.get(type_name)
        if entry is not None:
            validate_keys(given, [*entry.arguments, *section.keys], f"{type_name} argument")
        values = {}
        for key, item in given.items():
            with prefix_error_path(key):
                if section is RULE and type_name == "FixedWeights":
                    values[key] = self.parse_value(item, catalog.TRADED_WEIGHTS)
                else:
                    values[key] = self.parse_argument(type_name, key, item)
        return values

    def parse_argument(self, type_name: str, key: str, given: Any) -> Any:
        """Parse the argument `key` of a class, or its `weight` or `max`."""
        if key == "weight":
            return _parse_weight(given, type_name)
        if key == "max":
            return self.parse_value(given, catalog.MAX)
        if type_name not in CATALOG:
            return self._parse_untyped(given)
        return self.parse_value(given, CATALOG[type_name].arguments[key])

    def _parse_untyped(self, given: Any) -> Any:
        """Parse an argument of a user class, for which the catalog has no kind."""
        if isinstance(given, list):
            return tuple(self._parse_untyped(item) for item in given)
        if not isinstance(given, dict):
            return _infer_scalar(given)
        if "type" in given:
            return self.parse_term(
                given, TermSection("an argument", tuple(TermRole), ("weight", "max"))
            )
        if "file" in given:
            options = {key: given[key] for key in given if key != "shape"}
            shape = given.get("shape", "stocks")
            return self._parse_file(options, shape, is_signal=False)
        return {key: self._parse_untyped(item) for key, item in given.items()}

    def _apply_player_keys(self, term: Term, given: dict[str, Any], section: TermSection) -> Term:
        when_off = None
        if "when_off" in given:
            with prefix_error_path("when_off"):
                when_off = self._parse_when_off(term, given["when_off"], section)
        default_optional = when_off is not None or (
            section is CONSTRAINTS and term.type != "LeverageLimit"
        )
        with prefix_error_path("optional"):
            optional = scalars.parse_bool(given.get("optional", default_optional))
            if when_off is not None and not optional:
                raise ConfigError("a term with `when_off` is a player; remove one of the two keys")
        return term.model_copy(update={"optional": optional, "when_off": when_off})

    def _parse_when_off(self, term: Term, given: Any, section: TermSection) -> dict[str, Any]:
        if not isinstance(given, dict) or not given:
            raise ConfigError(
                f"expected arguments such as {{limit: 2}}, found {format_value(given)}"
            )
        allowed = {"weight"} & set(section.keys) | ({"max"} if term.max is not None else set())
        for key in given.keys() & ({"type", *RESERVED_TERM_KEYS} - allowed):
            raise ConfigError(f"`when_off` can't change `{key}` of this term", key)
        values = self._parse_arguments(given, term.type, section)
        validate_arguments(term.with_arguments(values))
        return values


def get_nested_section(kind: ArgumentKind) -> TermSection:
    return TermSection("this argument", NESTED_ROLES[kind], _NESTED_KEYS.get(kind, ()))


def _parse_weight(given: Any, type_name: str) -> float:
    weight = scalars.parse_number(given)
    if weight < 0 and type_name in CATALOG and CATALOG[type_name].role is TermRole.COST:
        raise ConfigError(
            f"the weight of {type_name} is {weight:g} and can't be negative: "
            "the objective already subtracts it"
        )
    return weight


def _parse_planning_steps(given: Any) -> tuple[int, ...]:
    steps = sorted(set(map(scalars.parse_integer, given if isinstance(given, list) else [given])))
    if not steps or steps[0] < 0:
        raise ConfigError(f"expected steps from 0, such as [0, 1], found {format_value(given)}")
    return tuple(steps)


def _validate_role(type_name: str, section: TermSection, has_max: bool) -> None:
    role = CATALOG[type_name].role
    is_cost = role in OBJECTIVE.roles
    if has_max and not is_cost:
        hint = "; its own arguments set its limit" if role is TermRole.CONSTRAINT else ""
        raise ConfigError(f"`max` limits a cost, and {type_name} is {role.value}{hint}", "max")
    if role in section.roles or (has_max and "max" in section.keys):
        return
    if is_cost and TermRole.CONSTRAINT in section.roles:
        hint = "Give it a `max`, or move it to the objective."
    elif role is TermRole.RULE:
        hint = "A rule is the whole policy: put it under `policy.rule`."
    elif role is TermRole.CONSTRAINT and section is OBJECTIVE:
        hint = "Move it to `constraints`, or wrap it: {type: SoftConstraint, constraint: {...}}."
    else:
        allowed_types = [name for name, entry in CATALOG.items() if entry.role in section.roles]
        hint = (
            f"Choose from: {', '.join(allowed_types)}."
            if allowed_types
            else "Give a number or a file."
        )
    raise ConfigError(
        f"{type_name} is {role.value}, which does not fit {section.name}. {hint}", "type"
    )


def _parse_literal(value: Any, argument: Argument) -> Any:
    kind = argument.kind
    if isinstance(value, dict) and "type" in value:
        raise ConfigError(f"expected {kind.value}, found one nested `type`")
    if isinstance(value, dict) and value:
        if kind in _MAPPING_KINDS:
            return parse_number_mapping(value, argument)
        if kind in (ArgumentKind.EXPOSURES, ArgumentKind.LOADINGS):
            return _parse_exposures(value, argument)
        if kind in (ArgumentKind.COVARIANCE, ArgumentKind.FACTOR_COVARIANCE):
            return _parse_table(value, argument)
    if kind is ArgumentKind.DATES:
        return _parse_date_ranges(value)
    if (
        isinstance(value, str)
        and _DATA_FILE_NAME.fullmatch(value)
        and kind is not ArgumentKind.TICKER
    ):
        raise ConfigError(f"to read {format_value(value)}, write {{file: {value}}}")
    if not isinstance(value, dict | list) and value is not None:
        if kind in _NUMERIC_KINDS:
            return _parse_bounded(scalars.parse_number, value, argument)
        if kind is ArgumentKind.COUNT:
            return _parse_bounded(scalars.parse_integer, value, argument)
        if kind in _SCALAR_PARSERS:
            return _SCALAR_PARSERS[kind](value)
    raise ConfigError(f"expected {kind.value}, found {format_value(value)}")


def _parse_lookback(value: Any) -> Any:
    length = scalars.parse_duration(value)
    if not length:
        raise ConfigError(f"the duration must be above zero, found {format_value(value)}")
    return length


_SCALAR_PARSERS = {
    ArgumentKind.FLAG: scalars.parse_bool,
    ArgumentKind.DURATION: _parse_lookback,
    ArgumentKind.TEXT: scalars.parse_name,
    ArgumentKind.TICKER: scalars.parse_name,
}


def _parse_bounded(parse: Any, value: Any, argument: Argument) -> Any:
    try:
        amount = parse(value)
    except ConfigError as config_error:
        raise ConfigError(f"{config_error} (unit: {argument.unit})") from None
    if argument.minimum is not None and amount < argument.minimum:
        raise ConfigError(f"must be at least {argument.minimum:g}, found {amount:g}")
    if argument.maximum is not None and amount > argument.maximum:
        raise ConfigError(
            f"must be at most {argument.maximum:g}, found {amount:g} (unit: {argument.unit})"
        )
    return amount


def parse_number_mapping(value: Any, argument: Argument) -> dict[str, float]:
    if not isinstance(value, dict):
        raise ConfigError(f"expected a mapping such as {{AAPL: 0.1}}, found {format_value(value)}")
    if all(item is None or isinstance(item, str) for item in value.values()):
        _reject_misspelled_keys(value)
    numbers = {}
    for key, item in value.items():
        with prefix_error_path(key):
            if item is None and key.isdecimal():  # inside braces, a comma ends the value before it
                raise ConfigError("has no value. Write numbers with a decimal point and no commas")
            numbers[key] = _parse_bounded(scalars.parse_number, item, argument)
    return numbers


def _reject_misspelled_keys(value: dict[str, Any]) -> None:
    for key, item in value.items():
        hint = format_suggestion(key, ["file", "type"])
        if hint and not scalars.NUMBER.fullmatch(item or ""):
            raise ConfigError(f"unknown key {format_value(key)}.{hint}", key)


def _parse_table(value: dict[str, Any], argument: Argument) -> dict[str, dict[str, float]]:
    _reject_misspelled_keys({key: item for key, item in value.items() if isinstance(item, str)})
    table = {}
    for key, row in value.items():
        with prefix_error_path(key):
            table[key] = parse_number_mapping(row, argument)
    return table


def _parse_exposures(value: dict[str, Any], argument: Argument) -> dict[str, dict[str, float]]:
    """Return factor -> ticker -> exposure. Each ticker in a list has exposure 1."""
    if not any(isinstance(item, dict | list) for item in value.values()):
        return {"exposure": parse_number_mapping(value, argument)}
    rows = {}
    for key, row in value.items():
        with prefix_error_path(key):
            rows[key] = (
                dict.fromkeys(map(scalars.parse_name, row), 1) if isinstance(row, list) else row
            )
    return _parse_table(rows, argument)


def _parse_date_ranges(value: Any) -> tuple[RebalancingDates, ...]:
    date_ranges = set()
    for index, item in enumerate(value if isinstance(value, list) else [value]):
        with prefix_error_path(index):
            date_ranges.add(_parse_date_range(item))
    if not date_ranges:
        raise ConfigError("the list of dates is empty")
    return tuple(sorted(date_ranges, key=str))


def _parse_date_range(item: Any) -> RebalancingDates:
    if not isinstance(item, dict):
        return RebalancingDates(scalars.parse_date(item))
    validate_keys(item, ("from", "to"))
    first, last = scalars.parse_date(item.get("from")), scalars.parse_date(item.get("to"))
    if last < first:
        raise ConfigError(f"the date range ends on {last}, before it starts on {first}")
    return RebalancingDates(first, last)


def _infer_scalar(value: Any) -> Any:
    """Infer the type of a user class's argument from its syntax. A quoted value stays a string."""
    if not isinstance(value, str):
        return value
    if isinstance(value, QuotedString) or re.fullmatch(r"0\d+", value):
        return str(value)
    if re.fullmatch(r"[-+]?\d{1,18}", value, re.ASCII):
        return int(value)
    for parse in (
        scalars.parse_number,
        scalars.parse_bool,
        scalars.parse_date,
        scalars.parse_duration,
    ):
        try:
            return parse(value)
        except ConfigError:
            continue
    return value
