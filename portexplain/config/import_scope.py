"""Imports the user's local modules under a private package name for each loaded policy.

Both sides of a diff can then be loaded at once, a user module named `signals` shadows no installed
one, and a policy that is loaded again reads its files again.
"""

import builtins
import importlib
import os
import sys
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from portexplain.config.module_sources import (
    ModuleSource,
    find_module_file,
    iter_imported_names,
    list_module_paths,
    read_sources,
)
from portexplain.tracing.access_log import TRACEABLE_PACKAGES, AccessLog, get_access_log
from portexplain.tracing.hooks import RESOLVER_NAME, suspend_tracing, wrap_path_functions
from portexplain.tracing.paths import Relocation, is_library_path
from portexplain.tracing.working_directory import relocate_working_directory

# The modules of the standard library that read files in native code.
_UNTRACEABLE_STANDARD_MODULES = frozenset({"ctypes", "dbm", "shelve"})

_SCOPES: weakref.WeakValueDictionary[str, ImportScope] = weakref.WeakValueDictionary()


class ImportScope:
    """The local modules of one policy. Pickling it sends their source to a worker process.

    Attributes:
        sources: By module name, without the private package.
    """

    def __init__(self, access_log: AccessLog) -> None:
        self.access_log = access_log
        self.package, self.directory = access_log.package, access_log.directory
        self.sources: dict[str, ModuleSource] = {}
        self._initial_path = frozenset(sys.path)
        # The directories that the modules have added to sys.path.
        self._added_paths: list[str] = []
        # The modules that were found at run time, so that any reference may depend on them.
        self._dynamic_modules: set[str] = set()
        # The import statements that are known not to be local, since one may run in every period.
        self._external_imports: set[tuple[str, ...]] = set()
        _SCOPES[self.package] = self
        weakref.finalize(self, _unload_package, self.package)

    @classmethod
    def create(cls, directory: Path, relocation: Relocation | None = None) -> Self:
        return cls(get_access_log(f"_policy_code_{uuid.uuid4().hex}", directory, relocation))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_scope, (self.access_log, self.sources)

    def add_sources(self, sources: dict[str, ModuleSource]) -> None:
        self.sources = sources | self.sources

    def list_qualified_names(self, modules: Iterable[str]) -> set[str]:
        """Return the names in sys.modules of `modules` and of those imported dynamically."""
        return {self._qualify_name(name) for name in (*modules, *self._dynamic_modules)}

    def unload_modules(self) -> None:
        _unload_package(self.package)

    def import_root_module(self, name: str) -> ModuleType:
        """Import a module of `sources`, and keep its additions to sys.path from other versions."""
        if _IMPORTER not in sys.meta_path:
            sys.meta_path.insert(0, _IMPORTER)
        original_path = list(sys.path)
        try:
            return importlib.import_module(self._qualify_name(name))
        finally:
            added = [
                entry
                for entry in sys.path
                if entry not in original_path and self._is_source_directory(entry)
            ]
            self._added_paths = list(dict.fromkeys([*added, *self._added_paths]))
            sys.path[:] = [entry for entry in sys.path if entry not in added]

    def execute_module(self, name: str, module: ModuleType) -> None:
        source = self.sources[name]
        module.__file__ = str(source.path)
        # Through a proxy, because sys.modules would otherwise keep this scope alive.
        scope = weakref.proxy(self)
        vars(module)[RESOLVER_NAME] = partial(ImportScope._import_dynamically, scope)
        import_function = partial(ImportScope._run_import_statement, scope)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_function}
        code = compile(source.content, source.path, "exec", dont_inherit=True)
        if self.access_log.relocation is not None:
            relocate_working_directory(code, self.package)
        exec(code, vars(module))

    def discover_module(self, name: str, modules: Iterable[str] = ()) -> bool:
        """Add the source of a module that no import statement led to, and log its files.

        Args:
            modules: The modules that look for it, for the log.

        Returns:
            Whether the module is local.
        """
        top_level = name.partition(".")[0]
        if top_level in sys.stdlib_module_names or top_level in TRACEABLE_PACKAGES:
            return False
        with suspend_tracing():
            for root in self._iter_roots():
                if find_module_file(name, root) is None:
                    for path in list_module_paths(name, root) if root == self.directory else ():
                        self.access_log.record_access(path, modules, is_listing=False)
                    continue
                sources = read_sources(name, root)
                self.add_sources(sources)
                self._dynamic_modules.update(sources)
                for each, source in sources.items():
                    self.access_log.record_access(source.path, [self._qualify_name(each)], False)
                return True
        # A worker without the files may have received the source.
        return name in self.sources

    def _iter_roots(self) -> Iterator[Path]:
        yield self.directory
        log = self.access_log
        for entry in dict.fromkeys([*self._added_paths, *sys.path]):
            # A module on the interpreter's own path keeps its identity, except in an old version.
            root = log.relocate_path(log.normalize_path(entry))
            is_private = entry not in self._initial_path or root != os.path.abspath(entry)
            if is_private and self._is_source_directory(entry):
                yield Path(root)

    def _is_source_directory(self, entry: str) -> bool:
        path = self.access_log.normalize_path(entry)
        return not is_library_path(path) and not any(Path(path).glob("*.dist-info"))

    def _qualify_name(self, name: str) -> str:
        return f"{self.package}.{name}"

    def _import_dynamically(self, name: str) -> ModuleType:
        name = name.removeprefix(f"{self.package}.")
        is_local = name in self._dynamic_modules or self.discover_module(name)
        module = importlib.import_module(self._qualify_name(name) if is_local else name)
        if not is_local:
            self._trace_external_import(name, ())
        return module

    def _run_import_statement(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        fromlist, top_level = fromlist or (), name.partition(".")[0]
        if level:
            return __import__(name, globals, locals, fromlist, level)
        importers = [globals["__name__"]] if globals else []
        candidates = [name, *(f"{name}.{each}" for each in fromlist)]
        if (statement := (*importers, *candidates)) in self._external_imports:
            return __import__(name, globals, locals, fromlist)
        # Without `globals` this is a call of `__import__`, which the source does not reveal.
        if (globals and top_level in self.sources) or any(
            self.discover_module(each, importers) for each in candidates
        ):
            module = __import__(self._qualify_name(name), globals, locals, fromlist)
            return module if fromlist else sys.modules[self._qualify_name(top_level)]
        module = __import__(name, globals, locals, fromlist)
        self._trace_external_import(name, importers)
        self._external_imports.add(statement)
        return module

    def _trace_external_import(self, name: str, importers: Sequence[str]) -> None:
        """Log a package that is not local, which may have been imported before."""
        wrap_path_functions()
        top_level = name.partition(".")[0]
        if _is_traceable(top_level):
            return
        files = [
            file
            for each, module in list(sys.modules.items())
            if each.partition(".")[0] == top_level and (file := getattr(module, "__file__", None))
        ]
        with suspend_tracing():
            for file in files:
                self.access_log.record_access(file, importers, is_listing=False)
        self.access_log.record_untraceable(_describe_package(top_level), importers)


def list_untraceable_imports(sources: dict[str, ModuleSource]) -> list[str]:
    """Describe the packages that `sources` import and that may read files unobserved."""
    imported = {
        each.partition(".")[0]
        for name, source in sources.items()
        for each in iter_imported_names(name, source)
    }
    return [
        _describe_package(each) for each in imported - sources.keys() if not _is_traceable(each)
    ]


def _is_traceable(package: str) -> bool:
    is_known = package in TRACEABLE_PACKAGES or package in sys.stdlib_module_names
    return is_known and package not in _UNTRACEABLE_STANDARD_MODULES


def _describe_package(package: str) -> str:
    return f"the package `{package}`"


def _restore_scope(access_log: AccessLog, sources: dict[str, ModuleSource]) -> ImportScope:
    scope = _SCOPES.get(access_log.package) or ImportScope(access_log)
    scope.add_sources(sources)
    return scope


def _unload_package(package: str) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == package:
            sys.modules.pop(name, None)


class _ScopeImporter(MetaPathFinder, Loader):
    """Imports the private package of each live scope, and its modules."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        scope = _SCOPES.get(package)
        if scope is None or (
            name and name not in scope.sources and not scope.discover_module(name)
        ):
            return None
        spec = ModuleSpec(fullname, self, is_package=not name or scope.sources[name].is_package)
        if name and spec.submodule_search_locations is not None:
            spec.submodule_search_locations.append(str(scope.sources[name].path.parent))
        return spec

    def exec_module(self, module: ModuleType) -> None:
        package, _, name = module.__name__.partition(".")
        if name:
            _SCOPES[package].execute_module(name, module)


_IMPORTER = _ScopeImporter()
