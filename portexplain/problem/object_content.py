"""Copies and hashes cvxportfolio objects by their settings, without the state of a past run."""

import copy
import datetime
import hashlib
import numbers
from collections.abc import Iterator, Mapping, Set
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from cvxportfolio.estimator import DataEstimator
from cvxportfolio.forecast import BaseForecast
from cvxportfolio.hyperparameters import HyperParameter
from cvxportfolio.policies import Policy

from portexplain.errors import InputError
from portexplain.problem.cvxportfolio_internals import (
    get_settings,
    is_time_series,
    iterate_estimators,
    unwrap_data,
)

_LITERAL_TYPES = (str, bytes, bool, np.bool_, datetime.date, datetime.timedelta, type(None))
_CONTAINER_TYPES = (list, tuple, set, frozenset, dict, np.ndarray, pd.Series, pd.DataFrame)
_IDENTITY_TYPES = (type, FunctionType, ModuleType)


def copy_object(template: Any) -> Any:
    """Return a deep copy of an estimator, with each hyperparameter at its current value."""
    try:
        duplicate = copy.deepcopy(template)
    except Exception as error:
        raise InputError(
            f"copy.deepcopy failed on a {type(template).__name__}: {error}. Each backtest needs "
            "its own copy, so define __deepcopy__ or keep that resource outside the object."
        ) from error
    for estimator in iterate_estimators(duplicate):
        if is_builtin(estimator):
            for name, value in vars(estimator).items():
                if isinstance(value, HyperParameter):
                    setattr(estimator, name, value.current_value)
    return duplicate


def is_builtin(value: Any) -> bool:
    """Test whether cvxportfolio itself defines the class of `value`."""
    return _is_builtin_class(type(value))


def list_overridden_methods(value: Any, base: type) -> list[str]:
    """Return the members of `base`, except special methods, that a user's subclass redefines."""
    return [
        name
        for subclass in type(value).__mro__
        if not _is_builtin_class(subclass)
        for name in vars(subclass)
        if not name.startswith("__") and hasattr(base, name)
    ]


def has_user_class(template: Any) -> bool:
    return not all(map(is_builtin, _iterate_parts(template)))


def runs_custom_code(template: Any) -> bool:
    """Test whether the batch engine must check `template` against cvxportfolio's simulator.

    That applies to a user's class, to a forecaster that the engine has no substitute for, and to a
    policy that may read the current weights.
    """
    return has_user_class(template) or any(
        _lacks_substitute(part.data if isinstance(part, DataEstimator) else template)
        or (isinstance(part, Policy) and _reads_current_weights(part))
        for part in _iterate_parts(template)
    )


def list_source_files(template: Any) -> frozenset[str]:
    """Return the files that define the methods of the user's classes in `template`."""
    return frozenset(
        member.__code__.co_filename
        for part in _iterate_parts(template)
        for subclass in type(part).__mro__
        if not _is_builtin_class(subclass)
        for member in vars(subclass).values()
        if isinstance(member, FunctionType)
    )


def _is_builtin_class(value: type) -> bool:
    return value.__module__.partition(".")[0] == "cvxportfolio"


def _iterate_parts(template: Any) -> Iterator[Any]:
    """Yield the nested estimators, and the forecasters that only define `values_in_time`."""
    for estimator in iterate_estimators(template):
        yield estimator
        if isinstance(estimator, DataEstimator) and hasattr(estimator.data, "values_in_time"):
            yield estimator.data


def _lacks_substitute(forecaster: Any) -> bool:
    if not isinstance(forecaster, BaseForecast):
        return False
    durations = (getattr(forecaster, name, np.inf) for name in ("half_life", "rolling"))
    return not type(forecaster).__name__.startswith("Historical") or not all(
        isinstance(duration, pd.Timedelta | HyperParameter) or duration == np.inf
        for duration in durations
    )


def _reads_current_weights(policy: Policy) -> bool:
    if type(policy) is cvx.FixedWeights:
        return is_time_series(unwrap_data(policy.target_weights)[0])
    return not isinstance(
        policy, cvx.AllCash | cvx.Uniform | cvx.MarketBenchmark | cvx.RankAndLongShort
    )


class ContentDigest(NamedTuple):
    """A hash of an object's settings.

    Attributes:
        is_persistent: Whether `digest` is valid in other processes. It is not if the object holds
            a class or function from outside cvxportfolio, which counts by identity.
    """

    digest: str
    is_persistent: bool


def compute_content_digest(value: Any) -> ContentDigest:
    """Hash the settings of `value` and of everything nested in it."""
    digest, is_persistent = hashlib.sha256(), True
    for token in _iterate_tokens(value, ()):
        if isinstance(token, int):
            is_persistent = False
        content = token if isinstance(token, bytes) else str(token).encode(errors="replace")
        digest.update(b"%d:%b" % (len(content), content))
    return ContentDigest(digest.hexdigest(), is_persistent)


def _iterate_tokens(value: Any, ancestors: tuple[int, ...]) -> Iterator[str | bytes | int]:
    """Yield the content of `value`. An integer token is the `id` of an opaque object."""
    if id(value) in ancestors:
        yield f"cycle {ancestors.index(id(value))}"
    elif isinstance(value, HyperParameter):
        yield from _iterate_tokens(value.current_value, ancestors)
    elif isinstance(value, _LITERAL_TYPES):
        yield repr(value)
    elif isinstance(value, numbers.Real):
        yield repr(float(value)) if float(value) == value else repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"array {value.dtype} {value.shape}"
        yield value.tobytes()
    elif (parts := _list_parts(value)) is None:
        yield id(value)
    else:
        is_known = (
            is_builtin(value) or type(value) in _CONTAINER_TYPES or isinstance(value, pd.Index)
        )
        yield f"{type(value).__qualname__} {len(parts)}" if is_known else id(type(value))
        for part in parts:
            yield from _iterate_tokens(part, (*ancestors, id(value)))


def _list_parts(value: Any) -> list[Any] | None:
    """Return the values that make up a container or an instance, or None if it is opaque."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return [*value.axes, value.to_numpy()]
    if isinstance(value, pd.MultiIndex):
        return [*value.levels, *value.codes]
    if isinstance(value, pd.DatetimeIndex):
        return [str(value.dtype), value.asi8]
    if isinstance(value, np.ndarray):
        return [value.shape, *value.flat]
    if isinstance(value, list | tuple | pd.Index):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, _IDENTITY_TYPES):
        return None
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if hasattr(value, "values_in_time") and hasattr(value, "__dict__"):
        return sorted(get_settings(value).items())
    try:  # the state that copy.deepcopy would transfer
        reduced = value.__reduce_ex__(4)
    except TypeError:
        return None
    if isinstance(reduced, str):
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
