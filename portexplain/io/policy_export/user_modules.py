"""The Python files of an export."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from portexplain.config.errors import ConfigError
from portexplain.config.import_scope import ImportScope
from portexplain.config.module_sources import PACKAGE_FILE, ModuleSource, walk_ast
from portexplain.config.user_code import UserCode, collect_code
from portexplain.io.policy_export.definitions import ExtractedModule, is_attribute, is_installed

EXTRACTED_MODULE = "custom_classes"
DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xlsx", ".parquet", ".npy", ".npz", ".pkl")


class UserModules:
    """Collects whole modules, and one module of extracted definitions."""

    def __init__(self) -> None:
        self.extracted = ExtractedModule(self.copy_imported_module)
        self._files: dict[str, bytes] = {}

    def render_files(self) -> dict[str, bytes]:
        """Return the content of each file by its relative path."""
        source = self.extracted.render_source()
        return self._files | ({f"{EXTRACTED_MODULE}.py": source.encode()} if source else {})

    def add_class(self, cls: type) -> str:
        """Return the `module:name` reference of `cls` in the export."""
        parts, name = cls.__module__.split("."), cls.__name__
        for size in range(1, len(parts) + 1) if is_installed(cls.__module__) else ():
            if is_attribute(module_name := ".".join(parts[:size]), name, cls):
                return f"{module_name}:{name}"
        self.extracted.add_definition(cls)
        return f"{EXTRACTED_MODULE}:{name}"

    def copy_code(self, code: UserCode, directory: Path) -> None:
        """Copy the modules of a reference that was resolved in `directory`, unless installed."""
        if not code.sources:
            self.copy_imported_module(code.reference.partition(":")[0])
        for name, source in code.sources.items():
            if is_installed(name):
                continue
            stem = name.replace(".", "/")
            path = f"{stem}/{PACKAGE_FILE}" if source.is_package else f"{stem}.py"
            self._files[path] = source.content
            for file in map(Path.resolve, _iter_named_files(source, directory)):
                if file.is_file() and file.is_relative_to(root := directory.resolve()):
                    self._files[file.relative_to(root).as_posix()] = file.read_bytes()

    def copy_imported_module(self, name: str) -> bool:
        """Copy a module with its local imports, and return whether the export can import it."""
        if is_installed(name):
            return True
        file = getattr(sys.modules.get(name), "__file__", None)
        if file is None or name == "__main__":
            return False
        depth = name.count(".") + (Path(file).name == PACKAGE_FILE)
        root = Path(file).absolute().parents[depth]
        try:
            code = collect_code(f"{name}:_", ImportScope.create(root))
        except ConfigError:
            return False
        if code.sources:
            self.copy_code(code, root)
        return bool(code.sources)


def _iter_named_files(source: ModuleSource, directory: Path) -> Iterator[Path]:
    """Yield candidate paths from string literals, since an imported module was not traced."""
    for node in walk_ast(source):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and text.lower().endswith(DATA_SUFFIXES) and len(text) < 200:
            yield from (source.path.parent / text, directory / text, Path(text).absolute())
