"""The numeric parameters of a policy, and the policy with one of them changed."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import TypeAdapter

from portexplain.config import scalars
from portexplain.config.catalog import CATALOG, MAX
from portexplain.config.catalog_types import NUMBER_OR_TABLE_KINDS, ArgumentKind
from portexplain.config.errors import ConfigError, prefix_error_path
from portexplain.config.models import Spec
from portexplain.config.term_parser import TermParser
from portexplain.config.terms import ArgumentFile, ScaledFile, Term, validate_arguments
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_choices, format_list, format_value
from portexplain.games.change.edits import RULE, SECTIONS, with_argument
from portexplain.games.change.versions import with_settings
from portexplain.results.sensitivity import Unit, shorten_path

# The arguments of the catalog that are limits or weights. The others are estimates or settings.
_LIMITS_AND_WEIGHTS = frozenset(
    {
        *("weight", "max", "limit", "c_min", "delta", "imbalance", "target", "annualized_vol"),
        *("max_fraction_of_volumes", "tracking_error", "leverage", "target_leverage"),
        *("num_long", "num_short"),
    }
)
_NUMERIC_KINDS = (
    *NUMBER_OR_TABLE_KINDS,
    ArgumentKind.NUMBER,
    ArgumentKind.COUNT,
    ArgumentKind.DURATION,
)
_BACKTEST_KEYS = ("value", "max_fraction_liquidity", "reject_trades_below")
_DAY = datetime.timedelta(days=1)


@dataclass(frozen=True)
class Parameter:
    """A number in a policy, or a factor on all the numbers of a mapping or a file.

    Attributes:
        root: The keys of a top-level term or of a setting.
        term_keys: The keys from that term to `term`.
        term: The innermost term, whose argument `name` holds the value. None for a setting.
        entry: The ticker or factor, if the value is one entry of a mapping.
        value: The number as written, in `unit`. None if the argument is not set.
        is_default: Whether it is a limit or a weight, which is varied unless a path is given.
    """

    root: tuple[str, ...]
    value: float | None
    term_keys: tuple[str, ...] = ()
    term: Term | None = None
    name: str | None = None
    entry: str | None = None
    unit: Unit | None = None
    is_integer: bool = False
    is_default: bool = False

    @property
    def path(self) -> str:
        return ".".join([*self.root, *self.term_keys, *filter(None, (self.name, self.entry))])

    def compute_steps(self, step: float) -> list[float]:
        """Return the values at a relative distance `step`, ascending; none if the value is 0."""
        if not self.value:
            return []
        distance = abs(self.value) * step
        # An integer given to a user's class may stand for any number, as in `limit: 1`.
        if self.is_integer or (isinstance(self.value, int) and distance >= 0.5):
            distance = max(round(distance), 1)
        return [_round_decimal(self.value + sign * distance) for sign in (-1, 1)]

    def parse_value(self, given: Any) -> float:
        """Return a number or its text in `unit`. Raises ConfigError if it has the wrong type."""
        if self.unit == "days":
            return scalars.parse_duration(given) / _DAY
        return scalars.parse_integer(given) if self.is_integer else scalars.parse_number(given)

    def with_value(self, spec: Spec, value: float) -> Spec:
        """Return `spec` as if its file were edited. Raises ConfigError if that is invalid."""
        section, key, *names = self.root
        model = getattr(spec, section)
        if self.term is None:
            field = type(model).model_fields[key]
            constrained_type: Any = Annotated[field.annotation, field]
            with prefix_error_path():
                setting = TypeAdapter(constrained_type).validate_python(value)
        else:
            keys = (*names, *self.term_keys)
            setting = with_argument(getattr(model, key), keys, self._build_term(value))
        edited = with_settings(spec, section, **{key: setting})
        with prefix_error_path():
            Spec.model_validate(dict(edited))
        return edited

    def _build_term(self, value: float) -> Term:
        assert self.term is not None and self.name is not None
        written = self.term.get_argument(self.name)
        if isinstance(written, ArgumentFile):
            if value < 0:
                raise ConfigError(f"the factor on a file must be at least 0, found {value:g}")
            argument = written if value == 1 else ScaledFile(ref=written, factor=value)
        else:
            given = self._format_argument(written, value)
            argument = TermParser().parse_argument(self.term.type, self.name, given)
        term = self.term.with_arguments({self.name: argument})
        validate_arguments(term)
        return term

    def _format_argument(self, written: Any, value: float) -> Any:
        """Return the argument as the YAML loader would: a string, or a mapping of strings."""
        if self.unit == "days":
            return value * _DAY
        if not isinstance(written, dict):
            return _format_number(value)
        if self.entry is None:
            return {key: _format_number(_round_decimal(value * x)) for key, x in written.items()}
        return {key: _format_number(x) for key, x in (written | {self.entry: value}).items()}


def list_parameters(spec: Spec) -> list[Parameter]:
    """Return every parameter that can be swept, in the order of the file."""
    parameters: list[Parameter] = []
    for root, term in spec.iter_terms():
        is_default = root[1] in (*SECTIONS, RULE[1])
        parameter = Parameter(tuple(map(str, root)), None, is_default=is_default)
        parameters += _iter_term_parameters(parameter, term, has_weight=root[1] == "objective")
    if spec.policy.has_terms:
        parameters.append(Parameter(("policy", "horizon"), spec.policy.horizon, is_integer=True))
    settings = (Parameter(("backtest", key), getattr(spec.backtest, key)) for key in _BACKTEST_KEYS)
    return [*parameters, *settings]


def find_parameter(parameters: Sequence[Parameter], path: str) -> Parameter:
    """Return the parameter at `path`, or the only limit or weight of the term at `path`."""
    by_path = {shorten_path(each.path): each for each in parameters}
    by_path |= {each.path: each for each in parameters}
    if path in by_path:
        return by_path[path]
    nested = [each for name, each in by_path.items() if name.startswith(f"{path}.")]
    if len(defaults := [each for each in nested if each.is_default]) == 1:
        return defaults[0]
    if nested:
        hint = f" It holds {format_list([each.path for each in defaults or nested])}."
    else:
        is_short = path.partition(".")[0] not in Spec.model_fields
        paths = [each.path for each in parameters]
        hint = format_choices(path, map(shorten_path, paths) if is_short else paths)
        hint = hint or f" Its parameters include {format_list(paths)}."
    raise InputError(
        f"{format_option('parameter')}: the policy has no numeric parameter "
        f"{format_value(path)}.{hint}"
    )


def _iter_term_parameters(parent: Parameter, term: Term, has_weight: bool) -> Iterator[Parameter]:
    """Yield the parameters of `term`, which is at the `root` and `term_keys` of `parent`."""
    arguments = CATALOG[term.type].arguments if term.type in CATALOG else {}
    kinds: dict[str, ArgumentKind | None] = {"weight": ArgumentKind.NUMBER} if has_weight else {}
    kinds |= dict.fromkeys(term.arguments) | {name: each.kind for name, each in arguments.items()}
    kinds |= {} if term.max is None else {"max": MAX.kind}
    for name, kind in kinds.items():
        value = term.get_argument(name)
        if isinstance(value, Term):
            # The benchmark of a constraint holds none of its limits.
            is_default = parent.is_default and name != "benchmark"
            nested = replace(parent, term_keys=(*parent.term_keys, name), is_default=is_default)
            yield from _iter_term_parameters(nested, value, has_weight=False)
        elif kind is ArgumentKind.COSTS:
            for index, item in enumerate(value):
                nested = replace(parent, term_keys=(*parent.term_keys, name, str(index)))
                yield from _iter_term_parameters(nested, item, has_weight=True)
        else:
            # What a user's class means by an argument is unknown, so its section decides.
            is_user_limit = kind is None and parent.root[1] != "objective" and not parent.term_keys
            is_default = parent.is_default and (name in _LIMITS_AND_WEIGHTS or is_user_limit)
            argument = replace(parent, term=term, name=name, is_default=is_default)
            yield from _iter_argument_parameters(argument, kind, value)


def _iter_argument_parameters(
    argument: Parameter, kind: ArgumentKind | None, value: Any
) -> Iterator[Parameter]:
    """`kind` is None for an argument of a user's class."""
    if _is_number(value):
        yield replace(argument, value=value, is_integer=kind is ArgumentKind.COUNT)
    elif isinstance(value, datetime.timedelta):
        yield replace(argument, value=value / _DAY, unit="days", is_default=False)
    elif value is None and kind in _NUMERIC_KINDS:
        unit: Unit | None = "days" if kind is ArgumentKind.DURATION else None
        is_integer = kind is ArgumentKind.COUNT
        yield replace(argument, unit=unit, is_integer=is_integer, is_default=False)
    elif isinstance(value, ArgumentFile) and kind in NUMBER_OR_TABLE_KINDS:
        yield replace(argument, value=1.0, unit="factor")
    elif isinstance(value, dict) and value and all(map(_is_number, value.values())):
        if kind is None or kind in NUMBER_OR_TABLE_KINDS:
            yield replace(argument, value=1.0, unit="factor")
        for entry, number in value.items():
            yield replace(argument, value=number, entry=entry, is_default=False)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _round_decimal(value: float) -> float:
    """Remove binary rounding error, so that 0.1 - 0.01 is the 0.09 that a user would write."""
    return value if isinstance(value, int) else float(f"{value:.14g}")


def _format_number(value: float) -> str:
    return repr(value).removesuffix(".0")
