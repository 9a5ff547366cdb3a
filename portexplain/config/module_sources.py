"""Reads the source of the user's modules and of their local imports, without running it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from portexplain import limits
from portexplain.config.errors import ConfigError

PACKAGE_FILE = "__init__.py"
SITE_DIRECTORY_NAMES = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class ModuleSource:
    path: Path
    content: bytes = field(repr=False)

    @property
    def is_package(self) -> bool:
        return self.path.name == PACKAGE_FILE


def list_module_paths(module: str, root: Path) -> tuple[Path, Path]:
    """Return the files that could define `module`, in Python's order of precedence."""
    stem = root.joinpath(*module.split("."))
    return stem / PACKAGE_FILE, stem.with_name(f"{stem.name}.py")


def find_module_file(module: str, root: Path) -> Path | None:
    return next((path for path in list_module_paths(module, root) if path.is_file()), None)


def read_sources(module: str, root: Path) -> dict[str, ModuleSource]:
    """Return `module` and the modules in `root` that it imports, directly or not, by name."""
    # In site-packages, follow imports only within the referenced package.
    is_site_directory = root.name in SITE_DIRECTORY_NAMES
    only_package = module.partition(".")[0] if is_site_directory else None
    sources: dict[str, ModuleSource] = {}
    pending, size = [module], 0
    while pending:
        name = pending.pop()
        path = None if name in sources else find_module_file(name, root)
        if path is None or only_package not in (None, name.partition(".")[0]):
            continue
        size += path.stat().st_size
        if size > limits.MAX_PYTHON_SOURCE_BYTES:
            raise ConfigError(
                f"`{module}` and its imports exceed {limits.MAX_PYTHON_SOURCE_BYTES:,} bytes"
            )
        sources[name] = ModuleSource(path, _read_bytes(path))
        pending += [*_list_parent_packages(name), *iter_imported_names(name, sources[name])]
    # A directory without __init__.py is a namespace package.
    for parent in {
        each for name in sources for each in _list_parent_packages(name)
    } - sources.keys():
        sources[parent] = ModuleSource(root.joinpath(*parent.split("."), PACKAGE_FILE), b"")
    return sources


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None


def _list_parent_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:size]) for size in range(1, len(parts))]


def walk_ast(source: ModuleSource) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(source.content, str(source.path)))
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise ConfigError(f"{source.path}:{line}: {getattr(error, 'msg', error)}") from None


def iter_imported_names(module: str, source: ModuleSource) -> Iterator[str]:
    """Yield every module name that an import statement may refer to, local or not."""
    package = module.split(".") if source.is_package else module.split(".")[:-1]
    for node in walk_ast(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            ancestors = package[: len(package) + 1 - node.level] if node.level else []
            base = [*ancestors, node.module] if node.module else ancestors
            yield from (".".join([*base, alias.name]) for alias in node.names)
            yield from [".".join(base)] if base else []
