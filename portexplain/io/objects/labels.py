"""Shows an object the timestamps and asset labels of the simulator that it was written for.

A MarketData has plain dates, text labels and its own cash key. An object that looks up `t` or
`USDOLLAR` in a table of its own would fail on those, or silently find nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from cvxportfolio.policies import Policy

from portexplain.io.objects.market import convert_to_dates
from portexplain.problem.cvxportfolio_internals import set_current_value

_RECURSIVE_METHODS = (
    "initialize_estimator_recursive",
    "values_in_time_recursive",
    "simulate_recursive",
)
_TIME_ARGUMENTS = ("t", "t_next")
_HISTORY_ARGUMENTS = ("past_returns", "past_volumes")


@dataclass(frozen=True, eq=False)
class OriginalLabels:
    """The axes of a simulator's returns. `assets` ends with cash."""

    timestamps: pd.DatetimeIndex
    assets: pd.Index

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        return convert_to_dates(self.timestamps)

    @cached_property
    def has_plain_dates(self) -> bool:
        return self.timestamps.tz is None and self.timestamps.is_normalized

    def adapt_object(self, estimator: Any, market: Any) -> Any:
        """Wrap the entry points of `estimator` in place, for a market's `cash_key`."""
        originals = {str(stock): stock for stock in self.assets[:-1]}
        originals[market.cash_key] = self.assets[-1]
        if self.has_plain_dates and list(originals) == list(originals.values()):
            return estimator
        translator = _Translator(self, originals)
        names = [name for name in _RECURSIVE_METHODS if hasattr(estimator, name)]
        for name in names or ["values_in_time"]:
            setattr(estimator, name, _TranslatedMethod(estimator, name, translator))
        return estimator


def _has_axes(value: Any) -> bool:
    """Also true for the engines' placeholders, which count `isinstance` as a read."""
    return hasattr(type(value), "set_axis")


class _Translator:
    """Converts arguments to the original labels, and results back."""

    def __init__(self, labels: OriginalLabels, originals: dict[str, Any]) -> None:
        self._labels, self._originals = labels, originals
        self.is_active = False
        self._names = {original: name for name, original in originals.items()}
        # By length, the latest axis of assets and its translation.
        self._axes: dict[int, tuple[pd.Index, pd.Index]] = {}

    def translate_argument(self, name: str, value: Any) -> Any:
        if name in _TIME_ARGUMENTS:
            return self._labels.timestamps[self._labels.dates.get_loc(value)]
        if name == "trading_calendar":
            return self._translate_dates(value)
        if name == "universe":
            return self._translate_assets(value)
        if name in _HISTORY_ARGUMENTS and value is not None:
            value = value.set_axis(self._translate_assets(value.columns), axis=1)
            return value.set_axis(self._translate_dates(value.index))
        return value.set_axis(self._translate_assets(value.index)) if _has_axes(value) else value

    def translate_result(self, value: Any) -> Any:
        if type(value) is pd.DataFrame:
            value = value.set_axis(self._restore_assets(value.columns), axis=1)
        return value.set_axis(self._restore_assets(value.index)) if _has_axes(value) else value

    def _translate_dates(self, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
        if self._labels.has_plain_dates:
            return dates
        return self._labels.timestamps[self._labels.dates.searchsorted(dates)]

    def _translate_assets(self, names: pd.Index) -> pd.Index:
        known = self._axes.get(len(names))
        if known is None or not known[0].equals(names):
            known = self._axes[len(names)] = names, pd.Index([self._originals[n] for n in names])
        return known[1]

    def _restore_assets(self, originals: pd.Index) -> pd.Index:
        known = self._axes.get(len(originals))
        if known is not None and known[1].equals(originals):
            return known[0]
        return pd.Index([self._names.get(label, label) for label in originals])


class _TranslatedMethod:
    """An instance attribute that hides the method `name` of the estimator's class."""

    def __init__(self, estimator: Any, name: str, translator: _Translator) -> None:
        self._estimator, self._name, self._translator = estimator, name, translator
        self._last_result: Any = None

    def __call__(self, **arguments: Any) -> Any:
        estimator, translator = self._estimator, self._translator
        method: Callable[..., Any] = getattr(type(estimator), self._name)
        if translator.is_active:  # the estimator calls another of its own entry points
            return method(estimator, **arguments)
        translated = {key: translator.translate_argument(key, v) for key, v in arguments.items()}
        # A policy's `current_value` has its own labels during a call, and the market's after it.
        is_policy = isinstance(estimator, Policy)
        if is_policy:
            set_current_value(estimator, self._last_result)
        translator.is_active = True
        try:
            self._last_result = method(estimator, **translated)
        finally:
            translator.is_active = False
        result = translator.translate_result(self._last_result)
        if is_policy:
            set_current_value(estimator, result)
        return result

    def __repr__(self) -> str:
        return "..."
