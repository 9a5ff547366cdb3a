"""Validates the dated arguments of cvxportfolio's trading rules."""

from typing import Any

import pandas as pd

from portexplain.config.errors import ConfigError


def validate_rule_argument(name: str, value: Any, calendar: pd.DatetimeIndex) -> None:
    """Reject a built `value` that cvxportfolio's rule would fail on, or silently skip."""
    is_dated = isinstance(value, pd.DataFrame)
    if name == "target" and is_dated:
        raise ConfigError(
            "expected one set of weights, found a dated file. For weights by date, use "
            "FixedWeights or ProportionalTradeToTargets"
        )
    if name == "targets" and not is_dated:
        raise ConfigError(
            "expected a dated file. For one set of weights, use ProportionalRebalance"
        )
    if name in ("target_weights", "trades_weights") and is_dated:
        _validate_trade_dates(value.index, calendar)


def _validate_trade_dates(dates: pd.DatetimeIndex, calendar: pd.DatetimeIndex) -> None:
    """A row between two rebalancing dates is allowed if the next one has a row of its own."""
    inner_dates = dates[(dates >= calendar[0]) & (dates <= calendar[-2])]
    if inner_dates.empty:
        raise ConfigError(
            f"has no row from {calendar[0]:%Y-%m-%d} to {calendar[-2]:%Y-%m-%d}, so the rule "
            "would never trade. Add one, or change the window"
        )
    next_dates = calendar[calendar.searchsorted(inner_dates)]
    for date, next_date in zip(inner_dates, next_dates, strict=True):
        if next_date not in dates:
            raise ConfigError(
                f"the row of {date:%Y-%m-%d} would never be traded, because that is not a "
                f"rebalancing date. Move it to the next one, {next_date:%Y-%m-%d}"
            )
