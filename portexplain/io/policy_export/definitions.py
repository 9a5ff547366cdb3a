"""Extracts classes and functions from a script or notebook, with what they use, as one module."""

import ast
import builtins
import functools
import inspect
import linecache
import symtable
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from portexplain.config.module_sources import SITE_DIRECTORY_NAMES
from portexplain.errors import InputError
from portexplain.io.policy_export.literals import format_literal

type Definition = type | FunctionType

LAMBDA_NAME = "<lambda>"


def is_installed(module_name: str) -> bool:
    """Test whether a module comes with Python or with an installed distribution."""
    if module_name.partition(".")[0] in (*sys.stdlib_module_names, "portexplain"):
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None or module_name == "__main__":
        return False
    return not set(Path(file).parts).isdisjoint(SITE_DIRECTORY_NAMES)


def is_attribute(module_name: str, name: str, value: Any) -> bool:
    return getattr(sys.modules.get(module_name), name, None) is value


class ExtractedModule:
    """Accumulates the source of definitions, each after the names that it uses.

    Args:
        require_module: Makes a module importable beside this one, or returns False if it cannot.
    """

    def __init__(self, require_module: Callable[[str], bool]) -> None:
        self._require_module = require_module
        self._values: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._statements: list[str] = []

    def add_definition(self, definition: Definition) -> str:
        """Copy the source of `definition` or else import it, and return its name.

        Raises:
            InputError: Its source or a value that it uses cannot be written, nor its module copied.
        """
        name = definition.__name__
        if name == LAMBDA_NAME:
            names = (f"function_{index}" for index in count(1))
            name = next(each for each in names if self._values.get(each, definition) is definition)
        state = dict(self._values), set(self._imports), list(self._statements)
        try:
            self._bind_name(name, definition)
        except _ExtractionError as error:
            self._values, self._imports, self._statements = state
            module_name = definition.__module__
            is_importable = name not in self._values and is_attribute(module_name, name, definition)
            if not (is_importable and self._require_module(module_name)):
                raise InputError(
                    f"{definition.__qualname__} cannot be exported: {error}. Move it to a module "
                    "that can be imported, and pass it its tables as arguments."
                ) from None
            self._values[name] = definition
            self._imports.add(f"from {module_name} import {name}")
        return name

    def add_statement(self, name: str, format_source: Callable[[str], str]) -> str:
        """Add `format_source(name)`, which binds `name`, with a suffix if that is taken."""
        candidates = (f"{name}_{index}" if index > 1 else name for index in count(1))
        for candidate in candidates:
            source = format_source(candidate)
            if source in self._statements:
                break
            if candidate not in self._values:
                self._values[candidate] = source
                self._statements.append(source)
                break
        return candidate

    def format_value(self, value: Any) -> str:
        """Return an expression for a class, a function or a constant, or raise TypeError."""
        if isinstance(value, functools.partial):
            self._imports.add("import functools")
            arguments = list(map(self.format_value, (value.func, *value.args)))
            arguments += [
                f"{key}={self.format_value(item)}" for key, item in value.keywords.items()
            ]
            return f"functools.partial({', '.join(arguments)})"
        if callable(value) and hasattr(value, "__qualname__") and not inspect.ismethod(value):
            return self.add_definition(value)
        return format_literal(value, self._imports)

    def render_source(self) -> str:
        """Return the module's text, or an empty string if it has no definition."""
        if not self._values:
            return ""
        header = '"""Classes and functions copied by portexplain.export_policy."""'
        preamble = "\n\n".join(filter(None, [header, "\n".join(sorted(self._imports))]))
        return "\n\n\n".join([preamble, *self._statements]) + "\n"

    def _bind_name(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise _ExtractionError(f"the name {name} has two different values")
            return
        self._values[name] = value
        if import_statement := self._find_import(name, value):
            self._imports.add(import_statement)
        elif isinstance(definition := inspect.unwrap(value), type | FunctionType):
            self._copy_definition(name, value, definition)
        else:
            self._assign_literal(name, value)

    def _find_import(self, name: str, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            if not self._require_module(value.__name__):
                raise _ExtractionError(f"it uses the module {value.__name__}, which has no file")
            return f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
        module_name = str(getattr(value, "__module__", ""))
        for original in (getattr(value, "__name__", name), name):
            if is_installed(module_name) and is_attribute(module_name, str(original), value):
                return f"from {module_name} import {original}" + f" as {name}" * (name != original)
        return None

    def _copy_definition(self, name: str, value: Any, definition: Definition) -> None:
        if definition.__name__ not in (name, LAMBDA_NAME):
            self._bind_name(definition.__name__, value)
            self._statements.append(f"{name} = {definition.__name__}")
            return
        source, namespace = _find_source(definition), _get_namespace(definition)
        if definition.__name__ == LAMBDA_NAME:
            source = f"{name} = {source}"
        for used in dict.fromkeys(_iter_global_names(symtable.symtable(source, name, "exec"))):
            if used == "__file__":
                raise _ExtractionError(f"{name} reads __file__")
            is_builtin = namespace.get(used) is getattr(builtins, used, _ExtractionError)
            if used != name and used in namespace and not is_builtin and used[:2] != "__":
                self._bind_name(used, namespace[used])
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._require_imported(node)
            # `import scipy.linalg` binds only `scipy`.
            elif isinstance(node, ast.Attribute) and (path := ast.unparse(node)) in sys.modules:
                root = path.partition(".")[0]
                if namespace.get(root) is sys.modules.get(root) and self._require_module(path):
                    self._imports.add(f"import {path}")
        self._statements.append(source)
        for attribute, current in _iter_assigned_attributes(definition, source):
            self._assign_literal(f"{name}.{attribute}", current)

    def _assign_literal(self, target: str, value: Any) -> None:
        try:
            self._statements.append(f"{target} = {format_literal(value, self._imports)}")
        except TypeError as error:
            raise _ExtractionError(f"it reads the variable {target}, and {error}") from None

    def _require_imported(self, node: ast.Import | ast.ImportFrom) -> None:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for module_name in [prefix[:-1], *(prefix + alias.name for alias in node.names)]:
            if module_name:
                self._require_module(module_name)


class _ExtractionError(Exception):
    """The reason why a definition cannot be copied faithfully."""


def _list_functions(definition: Definition) -> list[FunctionType]:
    """Return a function itself, or the methods that a class's own body defines."""
    if not isinstance(definition, type):
        return [definition]
    members = (getattr(member, "fget", member) for member in vars(definition).values())
    functions = (inspect.unwrap(member) for member in members if member is not None)
    return [
        each
        for each in functions
        if isinstance(each, FunctionType)
        and each.__code__.co_qualname.startswith(f"{definition.__qualname__}.")
    ]


def _find_source(definition: Definition) -> str:
    """Search by a method's file, because `inspect` finds none for a class of a notebook cell."""
    functions = _list_functions(definition)
    if functions:
        file_name = functions[0].__code__.co_filename
    else:
        file_name = getattr(sys.modules.get(definition.__module__), "__file__", None) or ""
    if isinstance(definition, type):
        first_line = vars(definition).get("__firstlineno__")
    else:
        first_line = definition.__code__.co_firstlineno
    lines = linecache.getlines(file_name)
    with suppress(SyntaxError):
        nodes = list(ast.walk(ast.parse("".join(lines))))
        # The innermost lambda whose body holds every instruction.
        for node in reversed(nodes) if definition.__name__ == LAMBDA_NAME else ():
            if isinstance(node, ast.Lambda) and _contains_code(node.body, functions[0].__code__):
                return ast.unparse(node)
        for node in nodes:
            if (
                isinstance(node, ast.ClassDef | ast.FunctionDef)
                and node.name == definition.__name__
                and min(each.lineno for each in (node, *node.decorator_list)) == first_line
            ):
                if node.col_offset:  # Removing the indentation as text would alter strings.
                    return ast.unparse(node)
                return "".join(lines[first_line - 1 : node.end_lineno]).rstrip()
    raise _ExtractionError(f"Python has no source for {definition.__qualname__}")


def _iter_assigned_attributes(definition: Definition, source: str) -> Iterator[tuple[str, Any]]:
    """Yield the plain attributes of a class whose current values `source` does not spell."""
    declared = {}
    for node in getattr(ast.parse(source).body[0], "body", ()):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            with suppress(ValueError):  # not a literal
                declared[ast.unparse(target)] = repr(ast.literal_eval(node.value))
    for name, value in vars(definition).items():
        is_plain = isinstance(value, int | float | str | tuple | list | dict | None)
        if is_plain and not name.endswith("_") and declared.get(name) != repr(value):
            yield name, value


def _contains_code(node: ast.expr, code: CodeType) -> bool:
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    starts = [(line, column) for line, _, column, end in code.co_positions() if end]
    return bool(starts) and all(first <= start < last for start in starts)


def _get_namespace(definition: Definition) -> dict[str, Any]:
    """Return the variables that `definition` can read: globals, local bases and closures."""
    functions = _list_functions(definition)
    module_variables = getattr(sys.modules.get(definition.__module__), "__dict__", {})
    namespace = dict(functions[0].__globals__ if functions else module_variables)
    for base in getattr(definition, "__bases__", ()):
        if not is_installed(base.__module__):
            namespace[base.__name__] = base
    for function in functions:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # an empty cell
                namespace[name] = cell.cell_contents
    return namespace


def _iter_global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global())
    for child in table.get_children():
        yield from _iter_global_names(child)
