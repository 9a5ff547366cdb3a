"""The validated options of each analysis. Field names are those of the API's parameters.

An empty `metrics` selects the policy's default metrics.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

from portexplain.date_range import DateRange
from portexplain.errors import InputError
from portexplain.flags import format_arguments, format_option
from portexplain.shapley.registry import validate_estimator_name

DEFAULT_STEP = 0.1


@dataclass(frozen=True)
class SamplingOptions:
    """The keyword arguments that every estimator takes."""

    estimator: str = "auto"
    budget: int | None = None
    precision: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        validate_estimator_name(self.estimator)


@dataclass(frozen=True)
class AttributeOptions:
    players: str = "all"
    metrics: tuple[str, ...] = ()
    interactions: bool = False
    flow: bool = False
    over_time: bool = False
    bootstrap: bool = False
    evaluate: DateRange | None = None


@dataclass(frozen=True)
class DiffOptions:
    metrics: tuple[str, ...] = ()
    split: bool = False
    shares: bool = False
    players: str = "all"  # applies only with `shares`
    windows: int | None = None
    interactions: bool = False
    accept_check_changes: bool = False
    evaluate: DateRange | None = None

    def __post_init__(self) -> None:
        if self.evaluate and self.windows is not None:
            raise InputError(
                f"{format_option('windows')} cannot be combined with {format_option('evaluate')}: "
                "it starts a new backtest in each window. Remove one of them."
            )


@dataclass(frozen=True)
class SelectOptions:
    players: str = "all"
    metrics: tuple[str, ...] = ()  # the first is the selection criterion
    holdout: float = 0.3
    max_drops: int = 5

    def __post_init__(self) -> None:
        if not 0 < self.holdout < 1:
            raise InputError(
                f"{format_option('holdout')} is {self.holdout:g}; it must be a fraction between 0 "
                "and 1."
            )
        if self.max_drops < 1:
            raise InputError(
                f"{format_option('max_drops')} is {self.max_drops}; it must be at least 1."
            )


@dataclass(frozen=True)
class BenchmarkOptions:
    estimators: tuple[str, ...] = ()  # empty: all
    metrics: tuple[str, ...] = ()
    budget: int | None = None  # the largest; the others are 1/2, 1/4 and 1/8 of it
    seed: int = 0


@dataclass(frozen=True)
class SensitivityOptions:
    step: float | None = None
    parameter: str | None = None  # None: every limit and weight
    values: str | None = None  # separated by commas
    metrics: tuple[str, ...] = ()  # the first ranks the parameters
    seed: int = 0
    evaluate: DateRange | None = None

    def __post_init__(self) -> None:
        step, values = format_option("step"), format_option("values")
        if not 0 < self.resolved_step < math.inf:
            raise InputError(
                f"{step} is {self.step:g}; it must be a fraction above 0, such as 0.1."
            )
        if self.values is None:
            return
        if self.parameter is None:
            raise InputError(f"{values} needs {format_option('parameter')}, the path to sweep.")
        if self.step is not None:
            raise InputError(f"{step} and {values} both set the values to try. Give only one.")
        if not self.list_values():
            raise InputError(f"{values} is empty. Give numbers such as 0.02,0.05,0.1.")
        if grouped := [text for text in self.list_values() if re.fullmatch(r"0\d\d", text)]:
            raise InputError(
                f"{values} holds {grouped[0]}. A comma separates values, so write numbers with a "
                "decimal point and no thousands separator, as in 1e6,1e7."
            )

    @property
    def resolved_step(self) -> float:
        return DEFAULT_STEP if self.step is None else self.step

    def list_values(self) -> list[str]:
        return [text.strip() for text in (self.values or "").split(",") if text.strip()]


def join_values(values: Iterable[object] | float | None) -> str | None:
    """Return numbers or durations as the comma-separated text of `--values`."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return None if values is None else str(values)
    return ",".join(map(str, values))


def to_name_tuple(names: Sequence[str]) -> tuple[str, ...]:
    """Return `names` as a tuple. A string is one name, not a sequence of characters."""
    return (names,) if isinstance(names, str) else tuple(names)


def format_flags(
    *option_sets: AttributeOptions
    | BenchmarkOptions
    | DiffOptions
    | SamplingOptions
    | SelectOptions
    | SensitivityOptions,
) -> dict[str, str]:
    """Return the seed and every non-default option, as `format_arguments` does."""
    arguments = {
        field.name: value
        for options in option_sets
        for field in fields(options)
        if (value := getattr(options, field.name)) != field.default or field.name == "seed"
    }
    return format_arguments(**arguments)
