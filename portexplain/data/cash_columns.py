"""Recognising the column of a table of returns that holds the return on cash."""

import re

import numpy as np
import pandas as pd

from portexplain.data import calendar
from portexplain.data.validation import DataSource
from portexplain.formatting import format_list

CVXPORTFOLIO_CASH_KEYS = ("usdollar", "euro", "gbpound", "jpyen")
CURRENCY_CODES = "usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|rmb|hkd|sgd|inr|krw|sek|nok|dkk|brl|mxn|zar"
CURRENCY_NAME = re.compile(
    rf"(?:cash)?(?:{CURRENCY_CODES})(?:cash)?|(?:[a-z]{{2,3}})?(?:dollar|pound|yen|franc|yuan)|euro"
)
RATE_NAME = re.compile(r"cash(?:returns?|rate)?|rf|riskfree(?:rate|returns?)?|tbills?")
# A stock's annual volatility is far above this, and that of a cash return far below.
MAX_CASH_VOLATILITY = 0.01


def _normalize(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())


def is_currency_label(label: str) -> bool:
    return CURRENCY_NAME.fullmatch(_normalize(label)) is not None


def may_be_cash(label: str) -> bool:
    return is_currency_label(label) or RATE_NAME.fullmatch(_normalize(label)) is not None


def is_certainly_cash(label: str) -> bool:
    """CASH, RF, EURO and USD are also tickers, so only their values can decide."""
    name = _normalize(label)
    return label in ("cash", "Cash") or (name in CVXPORTFOLIO_CASH_KEYS and name != "euro")


def find_cash_column(returns: pd.DataFrame, source: DataSource) -> str | None:
    """Return the label of the cash column of (dates, labels) returns, if there is one."""
    found = [
        label
        for label in filter(may_be_cash, returns)
        if is_certainly_cash(label) or _is_riskless(returns[label].dropna())
    ]
    if len(found) > 1:
        raise source.make_error(f"{format_list(found)} each hold a return on cash. Keep one.")
    return found[0] if found else None


def _is_riskless(returns: pd.Series) -> bool:
    if len(returns) < 2:
        return False
    rows_per_year = calendar.infer_rows_per_year(pd.DatetimeIndex(returns.index))
    step = np.sqrt(np.mean(np.diff(returns.to_numpy()) ** 2))
    return bool(step * np.sqrt(rows_per_year) < MAX_CASH_VOLATILITY)
