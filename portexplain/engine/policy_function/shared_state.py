"""Detects a policy function that passes settings to its terms through shared variables."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from portexplain.problem.cvxportfolio_internals import iterate_estimators
from portexplain.problem.object_content import compute_content_digest

_LIBRARIES = ("builtins", "cvxportfolio", "cvxpy", "numpy", "pandas", "portexplain", "scipy")
# Code that uses one of these may read a variable without naming it.
_REFLECTION_NAMES = frozenset({"getattr", "globals", "vars", "eval", "__dict__"})


class SharedState:
    """The variables outside its instance that the code of a user's term can reach."""

    def __init__(self) -> None:
        # By identity. The values keep those identities from being reused.
        self._visited: dict[int, Any] = {}
        # The function that reads each variable, by the identity of its owner and its name.
        self._readers: dict[tuple[int, str], Callable[[], Any]] = {}

    def add_object(self, template: Any) -> None:
        for estimator in iterate_estimators(template):
            for value in (type(estimator), *vars(estimator).values()):
                self._visit_value(value)

    def compute_digest(self) -> str:
        return compute_content_digest([read() for read in self._readers.values()]).digest

    def _visit_value(self, value: Any) -> None:
        if id(value) in self._visited:
            return
        self._visited[id(value)] = value
        for part in _list_wrapped_values(value):
            self._visit_value(part)
        if isinstance(value, type) and not _is_library(value.__module__):
            self._add_variables(value, vars(value), set(vars(value)))
        elif isinstance(value, FunctionType) and not _is_library(value.__module__):
            self._visit_function(value)

    def _visit_function(self, function: FunctionType) -> None:
        names = set(_iterate_names(function.__code__))
        self._add_variables(function, vars(function), set(vars(function)))
        for cell in function.__closure__ or ():
            self._readers[id(cell), ""] = partial(_read_cell, cell)
            self._visit_value(_read_cell(cell))
        # The function may import a module itself. A local one is in the package of its scope.
        package = (function.__module__ or "").partition(".")[0]
        imported = [sys.modules.get(key) for name in names for key in (name, f"{package}.{name}")]
        namespaces = [function.__globals__, *map(vars, filter(_is_user_module, imported))]
        seen: set[int] = set()
        while namespaces:
            if id(namespace := namespaces.pop()) not in seen:
                seen.add(id(namespace))
                named = names & namespace.keys()
                is_reflected = bool(names & _REFLECTION_NAMES)
                self._add_variables(namespace, namespace, set(namespace) if is_reflected else named)
                namespaces += map(vars, filter(_is_user_module, map(namespace.get, named)))

    def _add_variables(self, owner: Any, namespace: Mapping[str, Any], names: set[str]) -> None:
        for name in sorted(names):
            if not name.startswith(("__", "_abc")):
                self._readers[id(owner), name] = partial(namespace.get, name)
            if name != "__builtins__":
                self._visit_value(namespace[name])


def _list_wrapped_values(value: Any) -> list[Any]:
    """Return the classes and functions whose code may run when `value` is used."""
    if isinstance(value, type):
        return list(value.__bases__)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [type(value)]


def _read_cell(cell: CellType) -> Any:
    with suppress(ValueError):  # the variable is not assigned yet
        return cell.cell_contents


def _is_library(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def _is_user_module(value: Any) -> bool:
    """`os` counts, for `os.environ`."""
    return isinstance(value, ModuleType) and (value is os or not _is_library(value.__name__))


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
