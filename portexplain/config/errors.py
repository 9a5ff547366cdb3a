"""Validation errors that carry the key path of the invalid value."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from portexplain.formatting import format_choices, format_value

KeyPath = tuple[str | int, ...]


class ConfigError(ValueError):
    """An invalid value. `keys` is its path, relative to the object being validated."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys: KeyPath = keys


@contextmanager
def prefix_error_path(*keys: str | int) -> Iterator[None]:
    """Prepend `keys` to the path of any validation error raised in the block."""
    try:
        yield
    except ValidationError as error:
        first_error = convert_validation_error(error)[0]
        raise ConfigError(str(first_error), *keys, *first_error.keys) from None
    except ConfigError as config_error:
        raise ConfigError(str(config_error), *keys, *config_error.keys) from None


def convert_validation_error(error: ValidationError) -> list[ConfigError]:
    """Return pydantic's errors with messages in terms of the policy file."""
    return [_convert_error_detail(each) for each in error.errors(include_url=False)]


def _convert_error_detail(detail: Any) -> ConfigError:
    keys, kind, value = detail["loc"], detail["type"], detail["input"]
    if kind == "value_error":
        cause = detail["ctx"]["error"]
        return ConfigError(str(cause), *keys, *getattr(cause, "keys", ()))
    if kind == "missing":
        return ConfigError(f"`{keys[-1]}` is missing", *keys[:-1])
    if kind == "extra_forbidden":
        return ConfigError(f"unknown key `{keys[-1]}`", *keys)
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        return ConfigError(
            f"{format_value(value)} is not allowed here.{format_choices(str(value), choices)}",
            *keys,
        )
    if kind in ("model_type", "dict_type"):
        return ConfigError(f"expected `key: value` pairs, found {format_value(value)}", *keys)
    if kind == "tuple_type":
        return ConfigError(f"expected a list such as [a, b], found {format_value(value)}", *keys)
    if kind == "too_short":
        return ConfigError("the list is empty; fill it or leave the key out", *keys)
    return ConfigError(
        f"{detail['msg'].replace('Input s', 's')}, found {format_value(value)}", *keys
    )


def validate_keys(given: Iterable[str], known: Iterable[str], noun: str = "key") -> None:
    """Raise ConfigError, with a spelling hint, for the first key of `given` not in `known`."""
    names = list(known)
    for key in given:
        if key in names:
            continue
        hint = " Put a space after the colon." if ":" in key else format_choices(key, names)
        if key.isdecimal():  # inside braces, a comma ends the value before it
            hint = " Write numbers with a decimal point and no thousands separator."
        raise ConfigError(f"unknown {noun} {format_value(key)}.{hint}", key)
