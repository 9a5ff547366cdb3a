"""Resolves a policy file's `module:name` references to the user's Python."""

import hashlib
import importlib.util
import json
import re
import sys
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, with_config

from portexplain.config.errors import ConfigError
from portexplain.config.import_scope import ImportScope, list_untraceable_imports
from portexplain.config.module_sources import ModuleSource, find_module_file, read_sources, walk_ast
from portexplain.config.nondeterminism import uses_entropy, uses_hash_order
from portexplain.errors import InputError
from portexplain.formatting import format_suggestion, format_value
from portexplain.tracing.access_log import (
    TRACEABLE_PACKAGES,
    AccessLog,
    AccessRecords,
    get_access_log,
)

if TYPE_CHECKING:
    from portexplain.problem import UserSource

REFERENCE = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)*):([^\W\d]\w*)")

# An installed module is imported once in a process, so its log must outlive the policy.
_INSTALLED_LOGS: set[AccessLog] = set()


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class UserCode:
    """A `module:name` reference, and the source that a worker process needs to import it.

    Attributes:
        digest: SHA-256 of the source. A diff alters it if the code reads an edited file.
        sources: By module name. Empty for an installed module, which is imported as usual.
        source_paths: The files of the source, local or installed.
        scope: Imports `sources`, if there are any.
        access_log: What the code has read. None if it is not traced.
        uses_hash_order, uses_entropy: See `UserSource`.
    """

    reference: str
    digest: str
    sources: dict[str, ModuleSource] = field(repr=False)
    _: KW_ONLY
    source_paths: tuple[Path, ...] = field(default=(), repr=False, compare=False)
    scope: ImportScope | None = field(default=None, repr=False, compare=False)
    access_log: AccessLog | None = field(default=None, repr=False, compare=False)
    uses_hash_order: bool = field(default=False, repr=False, compare=False)
    uses_entropy: bool = field(default=False, repr=False, compare=False)

    @property
    def directory(self) -> Path | None:
        """Where the local modules are."""
        return self.scope.directory if self.scope else None

    def list_files(self) -> list[Path]:
        """Return the work tree's source files, and the files that the code has read so far."""
        if (log := self.access_log) is None:
            return list(self.source_paths)
        return [*(Path(log.normalize_path(each)) for each in self.source_paths), *log.list_files()]

    def get_records(self) -> AccessRecords:
        """Return what this code has read so far, without what only other modules have read."""
        if self.scope is None:
            return self.access_log.records if self.access_log else AccessRecords()
        return self.scope.access_log.select_records(self.scope.list_qualified_names(self.sources))

    def to_user_source(self) -> UserSource:
        from portexplain.problem import UserSource  # imports pandas

        files = frozenset(str(source.path) for source in self.sources.values())
        unload = self.scope.unload_modules if self.scope else None
        return UserSource(
            self.reference, files, self.access_log, unload, self.uses_hash_order, self.uses_entropy
        )


def collect_code(reference: str, scope: ImportScope) -> UserCode:
    """Read the module of `reference` and its local imports, from `scope` or sys.path."""
    parts = REFERENCE.fullmatch(reference)
    if parts is None or parts[1].endswith(".py"):
        raise ConfigError(
            f"expected my_module:name, with no directory or .py, found {format_value(reference)}"
        )
    module = parts[1]
    is_local = find_module_file(module, scope.directory) is not None
    root = scope.directory if is_local else _find_installed_root(module, scope.directory)
    # An editable install from the repository has an old version too.
    relocated_root = Path(scope.access_log.relocate_path(str(root)))
    if relocated_root != root and find_module_file(module, relocated_root) is not None:
        is_local, root = True, relocated_root
    sources = read_sources(module, root)
    hashes = {name: hashlib.sha256(each.content).hexdigest() for name, each in sources.items()}
    digest = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
    code = UserCode(reference, digest, {}, source_paths=tuple(s.path for s in sources.values()))
    package = module.partition(".")[0]
    # Not the user's code, and on the stack of every backtest.
    if not is_local and package in TRACEABLE_PACKAGES:
        return code
    nodes = [node for source in sources.values() for node in walk_ast(source)]
    code = replace(
        code, uses_hash_order=uses_hash_order(nodes, parts[2]), uses_entropy=uses_entropy(nodes)
    )
    if is_local:
        scope.add_sources(sources)
        return replace(code, sources=sources, scope=scope, access_log=scope.access_log)
    log = get_access_log(package, root / package, None)
    _INSTALLED_LOGS.add(log)
    for description in list_untraceable_imports(sources):
        log.record_untraceable(description, ())
    return replace(code, access_log=log)


def _find_installed_root(module: str, directory: Path) -> Path:
    top_level = module.partition(".")[0]
    # For a name without dots this looks on sys.path and imports nothing.
    module_spec = (
        None if top_level in sys.stdlib_module_names else importlib.util.find_spec(top_level)
    )
    locations = (
        [*(module_spec.submodule_search_locations or ()), module_spec.origin] if module_spec else []
    )
    for location in filter(None, locations):
        if find_module_file(module, Path(location).parent) is not None:
            return Path(location).parent
    hint = format_suggestion(module, [path.stem for path in directory.glob("*.py")])
    raise ConfigError(
        f"no Python source for the module `{module}` is beside the policy file "
        f"or among the installed packages.{hint}"
    )


def import_object(code: UserCode) -> Any:
    module_name, _, name = code.reference.partition(":")
    with run_code(code):
        importer = code.scope.import_root_module if code.scope else importlib.import_module
        module = importer(module_name)
        imported = getattr(module, name, None)
    if not (callable(imported) or hasattr(imported, "values_in_time_recursive")):
        hint = format_suggestion(name, [each for each in vars(module) if each != name])
        raise InputError(
            f"The module `{module_name}` has no class, function or policy `{name}`.{hint}"
        )
    return imported


def is_subclass_of(code: UserCode, cvxportfolio_class: str) -> bool:
    import cvxportfolio

    imported = import_object(code)
    return isinstance(imported, type) and issubclass(
        imported, getattr(cvxportfolio, cvxportfolio_class)
    )


def run_code(code: UserCode, label: str = "") -> AbstractContextManager[None]:
    """Return the context for a call of `code`. `label` locates an error outside its files."""
    return code.to_user_source().run_code(label)
