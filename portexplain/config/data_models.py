"""The `data:` section of a policy file, and references to files anywhere in it."""

import os
import zoneinfo
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from portexplain.config.errors import ConfigError
from portexplain.config.memory_table import MemoryTable
from portexplain.config.scalars import Count, Date, Flag, Model, Name, Number, parse_number
from portexplain.formatting import format_suggestion

MAX_UNITLESS_RATE = 0.2
SOURCES = ("prices", "returns", "yahoo", "sample")

Unit = Literal["percent", "fraction"]
VolumeUnit = Literal["shares", "money"]
type TableSource = Path | MemoryTable


def _coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _coerce_to_file_ref(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) else value


Dates = Annotated[
    tuple[Date, ...], BeforeValidator(_coerce_to_list, json_schema_input_type=Date | list[Date])
]


@dataclass(frozen=True)
class _GivenName:
    """A path as the policy spells it, which does not affect the equality of references."""

    text: str = field(default="", compare=False)


class FileRef(Model):
    """A file or a directory of files, and the options for reading it."""

    # The schema and the validation are those of a path; `_resolve_path` admits a MemoryTable.
    file: Annotated[TableSource, GetPydanticSchema(lambda _, handler: handler(Path))] = Field(
        description="Relative to the policy file."
    )
    column: Name | None = Field(default=None, description="The column or field to read.")
    sheet: Name | None = Field(default=None, description="The sheet of an Excel workbook.")
    table: Count | None = Field(
        default=None, ge=1, description="Which of several stacked tables, from 1."
    )
    ticker_column: Name | None = Field(default=None, description="The column of tickers.")
    date_column: Name | None = Field(default=None, description="The column of dates.")
    unit: Literal[Unit, VolumeUnit] | None = Field(
        default=None, description="Whether 5 means 5% or 500%; for volumes, shares or money."
    )
    timezone: str | None = Field(
        default=None,
        description="The time zone in which timestamps become dates, such as Asia/Tokyo or UTC.",
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None, description="The order of day, month and year in dates such as 01/02/2021."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    encoding: str = Field(
        default="utf-8-sig", description="Of a text file, such as cp1252 or utf-16."
    )
    per: Literal["year", "month", "week", "day"] | None = Field(
        default=None,
        description="For a cash rate that is not annual: the span that it is earned over.",
    )
    adjusted: Flag = Field(
        default=False, description="For prices: they are adjusted, so no move is a split."
    )
    extend: Flag = Field(
        default=False, description="For a dated return forecast: its last row stays in force."
    )

    _given_name: _GivenName = PrivateAttr(default=_GivenName())

    @model_validator(mode="wrap")
    @classmethod
    def _record_given_name(cls, given: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        ref = handler(given)
        if isinstance(given, dict) and isinstance(given["file"], str):
            ref._given_name = _GivenName(given["file"])
        return ref

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            zoneinfo.ZoneInfo(name)
        except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
            hint = format_suggestion(name, sorted(zoneinfo.available_timezones()))
            raise ConfigError(
                f"expected an IANA time zone such as Asia/Tokyo or UTC, found {name}.{hint}"
            ) from None
        return name

    @field_validator("file", mode="wrap")
    @classmethod
    def _resolve_path(
        cls, file: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> TableSource:
        if isinstance(file, MemoryTable):
            return file
        directory = (info.context or {}).get("directory", "")
        return Path(os.path.abspath(Path(directory, os.path.expanduser(handler(file)))))

    @property
    def path(self) -> Path:
        """The file's path or, for a table in memory, the key path that names it in messages."""
        return Path(self.file.key) if isinstance(self.file, MemoryTable) else self.file

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.file, MemoryTable)

    @property
    def is_from_object(self) -> bool:
        return isinstance(self.file, MemoryTable) and self.file.is_from_object

    @property
    def given_name(self) -> str:
        """The path as the policy spells it. For a file of a directory, that of the directory."""
        return self._given_name.text or self.path.name

    def list_given_options(self) -> tuple[tuple[str, str], ...]:
        """Return the options that differ from their defaults, as YAML spells them."""
        values = {name: getattr(self, name) for name in FileRef.model_fields if name != "file"}
        return tuple(
            (name, "true" if value is True else str(value))
            for name, value in values.items()
            if value != FileRef.model_fields[name].default
        )


Source = Annotated[
    FileRef, BeforeValidator(_coerce_to_file_ref, json_schema_input_type=str | FileRef)
]


class CashRate(Model):
    """A constant annual rate with its unit."""

    rate: Number
    unit: Unit

    @property
    def fraction(self) -> float:
        return self.rate / 100 if self.unit == "percent" else self.rate

    @model_validator(mode="after")
    def _validate_rate(self) -> Self:
        if self.fraction <= -1:
            raise ValueError(f"cash_rate must be above -100% a year, found {self.fraction:.0%}")
        return self


def _parse_unitless_rate(given: Any) -> CashRate:
    if str(given).endswith("%"):
        raise ConfigError(f"write {given} as {{rate: {given[:-1].strip()}, unit: percent}}")
    value = parse_number(given)
    if abs(value) > MAX_UNITLESS_RATE:
        raise ValueError(
            f"cash_rate {value:g} would be {value:.0%} a year. For {value:g}% write "
            f"{value / 100:g} or {{rate: {value:g}, unit: percent}}"
        )
    return CashRate(rate=value, unit="fraction")


class Data(Model):
    """Where the market data comes from."""

    prices: Source | None = Field(
        default=None, description="Adjusted prices: a file or a directory."
    )
    returns: Source | None = Field(
        default=None, description="Simple returns: a file or a directory."
    )
    yahoo: tuple[Name, ...] | None = Field(
        default=None, min_length=1, description="Tickers to download from Yahoo Finance."
    )
    sample: Literal["dow-2014"] | None = Field(default=None, description="Data that needs no file.")
    returns_dated: Literal["end", "start"] = Field(
        default="end", description="Which end of its period a return is dated at."
    )
    volumes: Source | None = Field(default=None, description="Value traded, not shares.")
    cash_rate: CashRate | FileRef | None = Field(default=None, description="Annual; 0 by default.")
    universe: tuple[Name, ...] | None = Field(
        default=None, min_length=1, description="By default, every stock in the data."
    )
    indices: Literal["ignore", "trade"] | None = Field(
        default=None, description="What to do with a market index, such as ^GSPC, among stocks."
    )
    since: Date | None = Field(default=None, description="Earlier rows are ignored.")
    membership: Source | None = Field(
        default=None, description="Index membership by date: 1 in, 0 out."
    )
    accept_jumps: dict[Name, Dates] = Field(
        default_factory=dict, description="Real moves that look like data errors, by ticker."
    )
    delisting_return: Number = Field(
        default=0.0, ge=-1, description="Earned by a stock whose prices end; -1 is a total loss."
    )

    @field_validator("cash_rate", mode="before", json_schema_input_type=float | CashRate | FileRef)
    @classmethod
    def _parse_cash_rate(cls, value: Any, info: ValidationInfo) -> CashRate | FileRef | None:
        if value is None or isinstance(value, CashRate | FileRef):
            return value
        if not isinstance(value, dict):
            return _parse_unitless_rate(value)
        if "file" not in value:
            return CashRate.model_validate(value)
        ref = FileRef.model_validate(value, context=info.context)
        if ref.unit not in get_args(Unit):
            raise ValueError("a cash_rate file must state its `unit`: percent or fraction")
        return ref

    @field_validator("prices", "returns", "volumes", "membership", "cash_rate")
    @classmethod
    def _validate_file_options(cls, ref: Any, info: ValidationInfo) -> Any:
        if not isinstance(ref, FileRef):
            return ref
        if ref.unit in get_args(VolumeUnit) and info.field_name != "volumes":
            raise ValueError(f"`unit: {ref.unit}` applies only to `data.volumes`")
        if ref.adjusted and info.field_name != "prices":
            raise ValueError("`adjusted` applies only to `data.prices`")
        if ref.extend:
            raise ValueError("`extend` applies only to a dated return forecast")
        return ref

    @field_validator("yahoo", "universe")
    @classmethod
    def _validate_unique_tickers(cls, tickers: tuple[str, ...] | None) -> tuple[str, ...] | None:
        seen: set[str] = set()
        for ticker in tickers or ():
            if ticker in seen:
                raise ValueError(f"{ticker} is listed twice")
            seen.add(ticker)
        return tickers

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        given = [name for name in SOURCES if getattr(self, name) is not None]
        if len(given) != 1 and given != ["prices", "returns"]:
            found = " and ".join(given) or "none"
            raise ValueError(
                f"data needs exactly one of {', '.join(SOURCES)}, or both prices and returns; "
                f"it has {found}"
            )
        if self.returns_dated == "start" and self.returns is None:
            raise ValueError("returns_dated applies only to a `returns` file")
        return self

    @property
    def has_explicit_returns_dated(self) -> bool:
        return "returns_dated" in self.model_fields_set

    @property
    def has_volumes(self) -> bool:
        return any(each is not None for each in (self.volumes, self.yahoo, self.sample))

    @property
    def has_prices(self) -> bool:
        return self.prices is not None or self.yahoo is not None

    def list_files(self) -> list[FileRef]:
        refs = (self.prices, self.returns, self.volumes, self.cash_rate, self.membership)
        return [ref for ref in refs if isinstance(ref, FileRef)]
