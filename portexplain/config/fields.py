"""Pydantic field types for keys that accept several forms, such as a keyword or a mapping."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
)

from portexplain.config import catalog, scalars
from portexplain.config.catalog_types import Argument, ArgumentKind
from portexplain.config.data_models import FileRef
from portexplain.config.document import Origin
from portexplain.config.errors import ConfigError, KeyPath, prefix_error_path
from portexplain.config.memory_table import MemoryTable
from portexplain.config.scalars import Name
from portexplain.config.term_parser import (
    CHARGED_COSTS,
    CONSTRAINTS,
    OBJECTIVE,
    RULE,
    TermParser,
    TermSection,
    parse_number_mapping,
)
from portexplain.config.terms import Term, to_canonical
from portexplain.formatting import format_value

FieldParser = Callable[[Any, TermParser], Any]

_WEIGHT = Argument(ArgumentKind.WEIGHTS, "fraction of portfolio value")


def make_validator(parse: FieldParser) -> Any:
    """Wrap `parse` as a validator. Unlike a union type, it reports only the form that was used."""

    def validate_field(given: Any, info: ValidationInfo) -> Any:
        return parse(given, (info.context or {}).get("parser", TermParser()))

    return PlainValidator(validate_field)


def allow_none(parse: FieldParser) -> FieldParser:
    return lambda given, parser: None if given is None else parse(given, parser)


def _make_term_validator(section: TermSection) -> Any:
    return make_validator(lambda given, parser: parser.parse_term(given, section))


def _make_location_setter(*keys: str) -> AfterValidator:
    """Return a validator that sets `location` and `label` on a term or a mapping of terms."""

    def set_location(given: Any, info: ValidationInfo, location: KeyPath = keys) -> Any:
        if isinstance(given, dict):
            return {
                name: set_location(term, info, (*location, name)) for name, term in given.items()
            }
        if not isinstance(given, Term) or given.label:
            return given
        origin = (info.context or {}).get("origin", Origin())
        return given.model_copy(
            update={"location": location, "label": origin.describe_path(location)}
        )

    return AfterValidator(lambda given, info: set_location(given, info))


def make_weights_parser(*keywords: str) -> FieldParser:
    """Return a parser that accepts one of `keywords` or weights by ticker."""

    def parse(given: Any, _: TermParser) -> Any:
        if isinstance(given, dict):
            return parse_number_mapping(given, _WEIGHT)
        if given not in keywords:
            choices = f"{', '.join(keywords)} or weights such as {{AAPL: 0.1}}"
            raise ConfigError(f"expected {choices}, found {format_value(given)}")
        return given

    return parse


def _parse_benchmark(given: Any, parser: TermParser) -> Any:
    benchmark = given if isinstance(given, Term) else parser.parse_value(given, catalog.BENCHMARK)
    return "cash" if benchmark.type == "AllCash" else benchmark


def _parse_rule(given: Any, parser: TermParser) -> Term:
    return parser.parse_term({"type": given} if isinstance(given, str) else given, RULE)


def _parse_names(given: Any) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        raise ConfigError(f"expected a list such as [AAPL, MSFT], found {format_value(given)}")
    names: dict[str, None] = {}
    for index, item in enumerate(given):
        with prefix_error_path(index):
            if (name := scalars.parse_name(item)) in names:
                raise ConfigError(f"{format_value(name)} is listed twice")
            names[name] = None
    return tuple(names)


def parse_stocks(given: Any, _: TermParser) -> Any:
    if isinstance(given, list | tuple):
        return _parse_names(given)
    if given not in ("all", "none"):
        raise ConfigError(
            f"expected all, none or a list such as [AAPL], found {format_value(given)}"
        )
    return given


def parse_groups(given: Any, parser: TermParser) -> Any:
    given = {"file": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        raise ConfigError(f"expected {{tech: [AAPL, MSFT]}} or a file, found {format_value(given)}")
    if isinstance(given.get("file"), str | MemoryTable):
        return FileRef.model_validate(given, context={"directory": parser.directory})
    groups = {}
    for name, members in given.items():
        with prefix_error_path(name):
            groups[name] = _parse_names(members)
    validate_disjoint(tuple(groups.values()))
    return groups


def validate_disjoint(parts: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
    seen: set[str] = set()
    for part in parts:
        for name in seen.intersection(part):
            raise ConfigError(f"{format_value(name)} is listed in two places")
        seen.update(part)
    return parts


def _coerce_to_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Names = Annotated[tuple[Name, ...], BeforeValidator(_parse_names), BeforeValidator(_coerce_to_list)]
CANONICAL_SERIALIZER = PlainSerializer(lambda value: to_canonical(value))
EMPTY_AS_MAPPING = BeforeValidator(lambda given: given if given not in (None, []) else {})

Costs = Annotated[
    dict[str, Annotated[Term, _make_term_validator(CHARGED_COSTS), CANONICAL_SERIALIZER]],
    _make_location_setter("backtest", "costs"),
]
Objective = Annotated[
    dict[str, Annotated[Term, _make_term_validator(OBJECTIVE), CANONICAL_SERIALIZER]],
    EMPTY_AS_MAPPING,
    _make_location_setter("policy", "objective"),
]
Constraints = Annotated[
    dict[str, Annotated[Term, _make_term_validator(CONSTRAINTS), CANONICAL_SERIALIZER]],
    EMPTY_AS_MAPPING,
    _make_location_setter("policy", "constraints"),
]
TradingRule = Annotated[
    Term | None,
    make_validator(allow_none(_parse_rule)),
    CANONICAL_SERIALIZER,
    _make_location_setter("policy", "rule"),
]
Benchmark = Annotated[
    Literal["cash"] | Term,
    make_validator(_parse_benchmark),
    CANONICAL_SERIALIZER,
    _make_location_setter("policy", "benchmark"),
]
