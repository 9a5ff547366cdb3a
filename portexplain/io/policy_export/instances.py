"""Describes an object as a `{type: module:name, ...}` mapping that builds an equal one."""

import datetime
import inspect
import math
from collections.abc import Sequence
from typing import Any

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from cvxportfolio.estimator import DataEstimator, Estimator
from cvxportfolio.hyperparameters import HyperParameter

from portexplain.config.memory_table import MemoryTable
from portexplain.config.python_object import PythonObject
from portexplain.config.scalars import QuotedString
from portexplain.config.term_parser import RESERVED_TERM_KEYS
from portexplain.config.terms import ArgumentFile
from portexplain.data.argument_shape import ArgumentShape
from portexplain.data.arguments import convert_unaligned
from portexplain.data.cash_columns import is_certainly_cash
from portexplain.errors import InputError
from portexplain.io.arguments import read_argument_table
from portexplain.io.objects.market import convert_to_dates
from portexplain.io.policy_export.user_modules import EXTRACTED_MODULE, UserModules
from portexplain.problem.cvxportfolio_internals import get_settings
from portexplain.problem.object_content import compute_content_digest, is_builtin

# A term's mapping gives these keys a meaning of their own.
RESERVED_KEYS = ("type", "file", *RESERVED_TERM_KEYS)
MAX_INLINE_ITEMS = 100


class InstanceDescriber:
    """Describes objects for a market of `stocks`, and adds their source to `modules`."""

    def __init__(self, modules: UserModules, stocks: Sequence[str]) -> None:
        self._modules, self._stocks = modules, stocks
        self._ancestors: list[int] = []

    def describe_term(self, term: dict[str, Any], is_objective: bool) -> dict[str, Any]:
        """Replace the PythonObject under `type` with a reference and arguments."""
        python_object: PythonObject = term["type"]
        described = self._describe_instance(python_object.template)
        described |= {key: value for key, value in term.items() if key != "type"}
        # In a file, the base class decides whether a term is added or subtracted.
        if is_objective and python_object.is_return != isinstance(
            python_object.template, cvx.ReturnsForecast
        ):
            described["weight"] = -described.get("weight", 1.0)
        return described

    def _describe_instance(self, instance: Any) -> dict[str, Any]:
        cls = type(instance)
        if id(instance) in self._ancestors:
            raise TypeError(f"its {cls.__name__} refers to itself")
        arguments = _infer_constructor_arguments(instance)
        if arguments is not None and arguments.keys().isdisjoint(RESERVED_KEYS):
            reference = self._modules.add_class(cls)
        else:
            reference, arguments = self._add_subclass(instance, arguments)
        described: dict[str, Any] = {"type": QuotedString(reference)}
        self._ancestors.append(id(instance))
        for name, value in arguments.items():
            try:
                described[name] = self._describe_value(name, value)
            except TypeError as error:
                raise InputError(
                    f"{cls.__qualname__} cannot be exported because of its attribute {name}: "
                    f"{error}. Create that value in its __init__, from numbers, text and tables."
                ) from None
        self._ancestors.pop()
        return described

    def _add_subclass(
        self, instance: Any, arguments: dict[str, Any] | None
    ) -> tuple[str, dict[str, Any]]:
        """Define a subclass that renames `arguments` or, if None, that sets every attribute."""
        cls, extracted = type(instance), self._modules.extracted
        extracted.add_definition(cls)
        values = get_settings(instance) if arguments is None else arguments
        parameters = {name: f"{name}_" if name in RESERVED_KEYS else name for name in values}
        if arguments is None:
            body = [f"self.{name} = {parameters.get(name)}" for name in vars(instance)]
        else:
            keywords = (f"{name}={parameter}" for name, parameter in parameters.items())
            body = [f"super().__init__({', '.join(keywords)})"]
        lines = [f"def __init__({', '.join(['self', *parameters.values()])}):"]
        lines += [f"    {line}" for line in body]
        name = extracted.add_statement(
            f"Exported{cls.__name__}",
            lambda name: "\n    ".join([f"class {name}({cls.__name__}):", *lines]),
        )
        return f"{EXTRACTED_MODULE}:{name}", {parameters[key]: values[key] for key in values}

    def _describe_value(self, name: str, value: Any) -> Any:
        """Return what a policy file passes to a user's class as `value`, or raise TypeError."""
        if isinstance(value, HyperParameter):
            value = value.current_value
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if type(value) is str:
            return QuotedString(value)
        if _is_yaml_scalar(value):
            return value.date() if isinstance(value, pd.Timestamp) else value
        if type(value) in (list, tuple) and len(value) <= MAX_INLINE_ITEMS:
            return [self._describe_value(name, item) for item in value]
        if self._is_yaml_mapping(value):
            return {key: self._describe_value(name, item) for key, item in value.items()}
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            value = self._relabel_table(value)
        if (table := self._describe_table(name, value)) is not None:
            return table
        if isinstance(value, Estimator) or _is_plain_instance(value):
            return self._describe_instance(value)
        extracted = self._modules.extracted
        expression = extracted.format_value(value)
        function = extracted.add_statement(
            f"get_{name.lstrip('_')}", lambda name: f"def {name}():\n    return {expression}"
        )
        return {"type": QuotedString(f"{EXTRACTED_MODULE}:{function}")}

    def _is_yaml_mapping(self, value: Any) -> bool:
        """A mapping by ticker would be passed as a Series."""
        return (
            type(value) is dict
            and all(isinstance(key, str) and key.isidentifier() for key in value)
            and value.keys().isdisjoint([*RESERVED_KEYS, *self._stocks])
        )

    def _relabel_table(self, table: Any) -> Any:
        """Return `table` with the dates and labels that a policy file's market has."""
        if isinstance(table, pd.MultiIndex):
            levels = map(table.get_level_values, range(table.nlevels))
            return pd.MultiIndex.from_arrays(list(map(self._relabel_table, levels)))
        if isinstance(table, pd.DatetimeIndex):
            return convert_to_dates(table)
        if isinstance(table, pd.Index):
            return table if isinstance(table, pd.RangeIndex) else table.map(self._relabel_asset)
        for axis, labels in enumerate(table.axes):
            table = table.set_axis(self._relabel_table(labels), axis=axis)
        return table

    def _relabel_asset(self, label: Any) -> Any:
        if str(label) in self._stocks:
            return str(label)
        return "cash" if isinstance(label, str) and is_certainly_cash(label) else label

    def _describe_table(self, name: str, value: Any) -> dict[str, Any] | None:
        """Return a reference to a table, unless reading it would not give `value` back."""
        shape: ArgumentShape = "frame" if isinstance(value, pd.DataFrame) else "series"
        if isinstance(value, np.ndarray) and value.ndim in (1, 2) and value.dtype.kind == "f":
            shape, table = "array", pd.DataFrame(value).add_prefix("row_", axis=0).add_prefix("c")
        elif isinstance(value, pd.DataFrame | pd.Series):
            table = value
        else:
            return None
        stored = MemoryTable.from_pandas(table, name, "value")
        try:
            frame = read_argument_table(ArgumentFile(file=stored, shape=shape), shape, self._stocks)
        except InputError:
            return None
        is_lossless = _are_equal_tables(convert_unaligned(frame.frame, shape), value)
        return {"file": stored, "shape": shape} if is_lossless else None


def _are_equal_tables(actual: Any, expected: Any) -> bool:
    axes = zip(getattr(actual, "axes", ()), getattr(expected, "axes", ()), strict=False)
    return (
        np.shape(actual) == np.shape(expected)
        and np.asarray(expected).dtype.kind in "fi"
        and all(first.equals(second) for first, second in axes)
        and np.array_equal(actual, expected, equal_nan=True)
    )


def _is_yaml_scalar(value: Any) -> bool:
    if isinstance(value, pd.Timestamp):
        return value.tz is None and value == value.normalize()
    if isinstance(value, pd.Timedelta):
        return value >= pd.Timedelta(0) and value == value.round("s")
    if isinstance(value, datetime.date | datetime.timedelta):  # would be passed as pandas types
        return False
    return isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))


def _is_plain_instance(value: Any) -> bool:
    """Test whether `value` is an instance of Python classes, so its attributes are its state."""
    is_python_class = ("__firstlineno__" in vars(each) for each in type(value).__mro__[:-1])
    is_table = isinstance(value, pd.DataFrame | pd.Series | pd.Index)
    return hasattr(value, "__dict__") and not is_table and all(is_python_class)


def _infer_constructor_arguments(instance: Any) -> dict[str, Any] | None:
    """Return the arguments that construct an equal object, from the attributes of their names."""
    attributes, arguments = vars(instance), {}
    try:
        for name, parameter in inspect.signature(type(instance)).parameters.items():
            key = next((key for key in (name, f"_{name}") if key in attributes), None)
            if key is not None and not _has_same_content(attributes[key], parameter.default):
                arguments[name] = attributes[key]
        unwrapped = {
            name: value.data if isinstance(value, DataEstimator) and is_builtin(value) else value
            for name, value in arguments.items()
        }
    except ValueError:  # a class without a signature
        return None
    for candidate in (unwrapped, arguments):
        try:
            rebuilt = type(instance)(**candidate)
        except Exception:  # A user's constructor may reject a value that it has transformed.
            continue
        if _has_same_content(get_settings(rebuilt), get_settings(instance)):
            return candidate
    return None


def _has_same_content(first: Any, second: Any) -> bool:
    return compute_content_digest(first).digest == compute_content_digest(second).digest
