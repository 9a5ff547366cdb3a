"""Scalar parsers and the base model. YAML scalars arrive as strings and are typed here."""

import datetime
import math
import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    WithJsonSchema,
    model_validator,
)

from portexplain.config.errors import ConfigError, validate_keys
from portexplain.formatting import format_value

DAYS_PER_UNIT = {"d": 1.0, "w": 7.0, "mo": 365.24 / 12, "y": 365.24}
MAX_DURATION_DAYS = 200 * DAYS_PER_UNIT["y"]
DURATION_PATTERN = r"^(\d+(?:\.\d+)?) ?(d|w|mo|y)$"
NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
VALID_YEARS = range(1700, 2201)  # within the range of pandas timestamps
BOOLEANS = {"true": True, "false": False}


class QuotedString(str):
    """A scalar that was written in quotes."""


def parse_number(value: Any) -> float:
    text = str(value).strip()
    if NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text) + 0.0  # normalizes -0.0 to 0.0
    hint = ""
    if re.fullmatch(r"[-+]?[\d.,]+ ?%", text):
        hint = "; write it without the percent sign, as 0.05 for 5% of the portfolio"
    elif re.fullmatch(r"[-+]?\d[\d., ]*", text):
        hint = "; use a decimal point and no thousands separator"
    raise ConfigError(f"expected a number, found {format_value(value)}{hint}")


def parse_integer(value: Any) -> int:
    amount = parse_number(value)
    if not amount.is_integer():
        raise ConfigError(f"expected a whole number, found {format_value(value)}")
    return int(amount)


def parse_bool(value: Any) -> bool:
    if str(value).lower() not in BOOLEANS:
        raise ConfigError(f"expected true or false, found {format_value(value)}")
    return BOOLEANS[str(value).lower()]


def parse_name(value: Any) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ConfigError(f"expected a name, found {format_value(value)}")
    return str(value).strip()


def parse_date(value: Any) -> datetime.date:
    match = re.fullmatch(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)([ T]00:00(:00)?)?", str(value).strip())
    if match is None:
        raise ConfigError(f"expected a date such as 2022-01-31, found {format_value(value)}")
    if int(match[1]) not in VALID_YEARS:
        raise ConfigError(
            f"the year of {format_value(value)} is not from {VALID_YEARS[0]} to {VALID_YEARS[-1]}"
        )
    try:
        return datetime.date(int(match[1]), int(match[3]), int(match[4]))
    except ValueError as error:
        raise ConfigError(f"{format_value(value)} is not a date: {error}") from None


def parse_duration(value: Any) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return value
    match = re.fullmatch(DURATION_PATTERN, str(value).strip().lower())
    if match is None:
        raise ConfigError(
            f"expected calendar time such as 90d, 4w, 6mo or 2y, found {format_value(value)}"
        )
    days = float(match[1]) * DAYS_PER_UNIT[match[2]]
    if days > MAX_DURATION_DAYS:
        raise ConfigError(f"{format_value(value)} is longer than 200 years")
    return datetime.timedelta(seconds=round(days * 86_400))


Number = Annotated[float, BeforeValidator(parse_number)]
Count = Annotated[int, BeforeValidator(parse_integer)]
Flag = Annotated[bool, BeforeValidator(parse_bool)]
Name = Annotated[str, BeforeValidator(parse_name), WithJsonSchema({"type": ["string", "number"]})]
Date = Annotated[datetime.date, BeforeValidator(parse_date)]
Duration = Annotated[
    datetime.timedelta,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN}),
]


class Model(BaseModel):
    """A frozen section of the policy file that suggests a spelling for an unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            validate_keys(given, cls.model_fields)
        return given
