"""Renders constants as Python expressions that evaluate to equal values."""

import datetime
import math
from typing import Any

import numpy as np
import pandas as pd

# A larger table belongs in a data file.
MAX_LITERAL_SIZE = 1_000


def format_literal(value: Any, imports: set[str]) -> str:
    """Return the expression, and add the statements that it needs to `imports`.

    Raises:
        TypeError: `value` has no such expression.
    """

    def format_call(module: str, function: str, *arguments: Any, **keywords: Any) -> str:
        imports.add(f"import {module}")
        texts = [format_literal(each, imports) for each in arguments]
        texts += [f"{key}={format_literal(each, imports)}" for key, each in keywords.items()]
        return f"{module}.{function}({', '.join(texts)})"

    value_type = type(value)
    if value_type is float and not math.isfinite(value):
        return f'float("{value}")'
    if value_type in (str, bytes, int, float, bool, range, type(None)):
        return repr(value)
    if value_type is dict:
        pairs = (
            ": ".join(format_literal(each, imports) for each in pair) for pair in value.items()
        )
        return f"{{{', '.join(pairs)}}}"
    if value_type in (list, tuple, set, frozenset):
        items = [format_literal(each, imports) for each in value]
        text = f"[{', '.join(items if value_type in (list, tuple) else sorted(items))}]"
        return text if value_type is list else f"{value_type.__name__}({text})"
    if value_type in (datetime.date, datetime.timedelta):
        imports.add("import datetime")
        return repr(value)
    if value_type in (pd.Timestamp, pd.Timedelta):
        return format_call("pandas", value_type.__name__, str(value))
    if isinstance(value, np.number | np.bool_):
        return format_call("numpy", value_type.__name__, value.item())
    if value_type not in (
        np.ndarray,
        pd.Index,
        pd.DatetimeIndex,
        pd.RangeIndex,
        pd.Series,
        pd.DataFrame,
    ):
        raise TypeError(f"its {value_type.__name__} cannot be written as source")
    if value.size > MAX_LITERAL_SIZE:
        raise TypeError(f"its {value_type.__name__} has over {MAX_LITERAL_SIZE:,} values")
    if value_type is np.ndarray:
        return format_call("numpy", "array", value.tolist(), dtype=str(value.dtype))
    if value_type is pd.DataFrame:
        rows = value.to_numpy(object).tolist()
        return format_call("pandas", "DataFrame", rows, value.index, value.columns)
    if value_type is pd.Series:
        return format_call("pandas", "Series", value.tolist(), value.index, name=value.name)
    return format_call("pandas", "Index", value.tolist(), dtype=str(value.dtype), name=value.name)
