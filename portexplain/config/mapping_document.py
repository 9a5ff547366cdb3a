"""Converts a Python mapping that is shaped like a policy file to a document of plain values."""

import datetime
import os
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from portexplain import limits
from portexplain.config.document import format_key_path
from portexplain.config.errors import ConfigError, KeyPath
from portexplain.config.memory_table import MemoryTable
from portexplain.config.scalars import QuotedString
from portexplain.config.terms import Term
from portexplain.config.user_code import UserCode
from portexplain.data.arguments import MAX_LEVERAGE, WEIGHT_SUM_TOLERANCE
from portexplain.data.cash_columns import is_certainly_cash
from portexplain.formatting import format_value

# These take weights by ticker, and no file.
_INLINE_WEIGHT_KEYS = (("backtest", "initial"), ("policy", "terminal"))


def convert_mapping(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a deep copy of `mapping`, with `{file: MemoryTable}` for each DataFrame and Series.

    Raises:
        ConfigError: A key or a value has no counterpart in a policy file.
    """
    backtest = mapping.get("backtest")
    if isinstance(backtest, Mapping) and isinstance(backtest.get("initial"), pd.Series):
        mapping = {**mapping, "backtest": _convert_initial_holdings(backtest)}
    return _convert_pairs(mapping, (), is_user_argument=False)


def _convert_initial_holdings(backtest: Mapping[Any, Any]) -> dict[Any, Any]:
    """A Series with cash is a whole portfolio, in weights or in money. Any other holds weights."""
    keys, initial = ("backtest", "initial"), backtest["initial"]
    if not pd.api.types.is_numeric_dtype(initial) or initial.isna().any():
        raise ConfigError("expected a number for each label of the Series", *keys)
    is_cash = np.array([is_certainly_cash(str(label)) for label in initial.index], dtype=bool)
    if not is_cash.any():
        if (leverage := initial.abs().sum()) > MAX_LEVERAGE:
            raise ConfigError(
                f"the weights add up to {leverage:g}. For holdings in money, add the entry "
                "USDOLLAR with the cash, even if it is 0",
                *keys,
            )
        return dict(backtest)
    if not (total := float(initial.sum())) > 0:
        raise ConfigError(f"the holdings must have a positive sum, found {total:g}", *keys)
    if abs(total - 1) <= WEIGHT_SUM_TOLERANCE:
        return {**backtest, "initial": initial[~is_cash]}
    return {"value": total, **backtest, "initial": initial[~is_cash] / total}


def _convert_value(value: Any, keys: KeyPath, is_user_argument: bool) -> Any:
    if len(keys) > limits.MAX_POLICY_DEPTH:
        raise ConfigError(f"values are nested more than {limits.MAX_POLICY_DEPTH} deep", *keys)
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and keys in _INLINE_WEIGHT_KEYS):
        return _convert_pairs(value, keys, is_user_argument)
    if isinstance(value, pd.DataFrame | pd.Series):
        table = _copy_table(value, keys[:-1] if keys[-1] == "file" else keys)
        return table if keys[-1] == "file" else {"file": table}
    if isinstance(value, os.PathLike):
        path = QuotedString(os.fsdecode(value))
        return path if keys[-1] == "file" or is_user_argument else {"file": path}
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, list | tuple | range | Set | pd.Index | np.ndarray):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [
            _convert_value(item, (*keys, index), is_user_argument)
            for index, item in enumerate(items)
        ]
    return _convert_scalar(value, keys)


def _convert_pairs(
    pairs: Mapping[Any, Any] | pd.Series, keys: KeyPath, is_user_argument: bool
) -> dict[str, Any]:
    if isinstance(type_name := pairs.get("type"), str):
        is_user_argument = ":" in type_name
        if type_name.startswith("__main__:"):
            raise ConfigError(
                f"{type_name} cannot be imported. Move it to a module, or pass cvxportfolio's "
                "policy and simulator objects in place of the dict",
                *keys,
                "type",
            )
    converted: dict[str, Any] = {}
    for key, value in pairs.items():
        if not isinstance(key, str | int | np.integer) or not (name := str(key).strip()):
            raise ConfigError(f"a key must be a name, found {format_value(key)}", *keys)
        if name in converted:
            raise ConfigError(f"the key {format_value(name)} is repeated", *keys)
        converted[name] = _convert_value(value, (*keys, name), is_user_argument)
    return converted


def _copy_table(table: pd.DataFrame | pd.Series, keys: KeyPath) -> MemoryTable:
    if table.empty:
        raise ConfigError(f"the {type(table).__name__} is empty", *keys)
    # The name of a Series of market data is its ticker. Elsewhere it is incidental.
    has_heading = keys[0] == "data" and isinstance(table, pd.Series) and table.name is not None
    heading = str(table.name) if has_heading else "value"
    return MemoryTable.from_pandas(table, format_key_path(keys), heading)


def _convert_scalar(value: Any, keys: KeyPath) -> Any:
    if isinstance(value, np.datetime64 | datetime.datetime):
        timestamp = pd.Timestamp(value)
        if timestamp is pd.NaT or timestamp != timestamp.normalize():
            raise ConfigError(f"expected a date without a time of day, found {timestamp}", *keys)
        return timestamp.date()
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        duration = pd.Timedelta(value)
        if not duration >= pd.Timedelta(0):
            raise ConfigError(f"expected a duration of at least 0, found {duration}", *keys)
        return datetime.timedelta(seconds=round(duration.total_seconds()))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return QuotedString(value)
    if isinstance(value, int | float | datetime.date | MemoryTable | Term | UserCode | None):
        return value
    raise ConfigError(
        "expected a number, text, a date, a list, a mapping, a DataFrame or a Series, found an "
        f"object of type {type(value).__name__}",
        *keys,
    )
