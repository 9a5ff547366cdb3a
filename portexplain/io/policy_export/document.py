"""Converts a Spec to the sections of a self-contained policy file, and the files that it names."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from portexplain.config import Spec, Term
from portexplain.config.catalog import CATALOG
from portexplain.config.data_models import FileRef
from portexplain.config.errors import KeyPath
from portexplain.config.memory_table import MemoryTable
from portexplain.config.python_object import PythonObject
from portexplain.config.scalars import Model, QuotedString
from portexplain.io import sources
from portexplain.io.export import format_csv, take_snapshot
from portexplain.io.policy_export.instances import InstanceDescriber
from portexplain.io.policy_export.user_modules import UserModules
from portexplain.io.policy_export.yaml_text import render_section

# The keys at which a string is a path.
_SOURCE_KEYS = (
    *(("attribution", key) for key in ("groups", "factors")),
    *(("data", key) for key in ("volumes", "membership")),
)
DATA_DIRECTORY = "data"
MAX_STEM_LENGTH = 100


def render_export(spec: Spec, stocks: Sequence[str]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the YAML of each section, and the content of every other file by its relative path."""
    collector = _FileCollector(spec, stocks)
    document = {"data": collector.add_market_data()}
    for name in list(Spec.model_fields)[1:]:
        if section := spec.document.get(name):
            document[name] = collector.convert_value(section, (name,))
    sections = {name: render_section(name, section) for name, section in document.items()}
    return sections, collector.files | collector.modules.render_files()


def _omit_defaults(given: Any, parsed: Any) -> Any:
    """Return a section or a term without the keys that restate a default, given its model."""
    if not isinstance(given, dict):
        return given
    if isinstance(parsed, Model) and not isinstance(parsed, FileRef):
        fields = type(parsed).model_fields
        return {key: given[key] for key in given if getattr(parsed, key) != fields[key].default}
    if not isinstance(parsed, Term) or "type" not in given:
        return given
    is_objective = parsed.location[:2] == ("policy", "objective")
    defaults = {"weight"} if parsed.weight == 1 else set()
    defaults |= {"optional"} if is_objective and not parsed.optional else set()
    if parsed.type in CATALOG:
        defaults |= CATALOG[parsed.type].arguments.keys() - parsed.arguments.keys()
    return {
        key: _omit_defaults(value, parsed.arguments.get(key))
        for key, value in given.items()
        if key not in defaults
    }


class _FileCollector:
    def __init__(self, spec: Spec, stocks: Sequence[str]) -> None:
        self.files: dict[str, bytes] = {}
        self.modules = UserModules()
        self._spec = spec
        self._describer = InstanceDescriber(self.modules, stocks)
        self._models: dict[KeyPath, Model | Term] = {
            ("backtest",): spec.backtest,
            ("policy",): spec.policy,
            **dict(spec.iter_terms()),
        }
        self._paths: dict[MemoryTable | Path, str] = {}
        for code in spec.list_user_code():
            self.modules.copy_code(code, spec.path.parent)

    def add_market_data(self) -> Any:
        """Return the `data` section, which reads a snapshot unless it names the sample."""
        data = self._spec.data
        if data.sample is not None:
            return self.convert_value(self._spec.document["data"], ("data",))
        snapshot = take_snapshot(self._spec)
        for key, text in snapshot.files.items():
            self.files[f"{DATA_DIRECTORY}/{key}.csv"] = text.encode()
        universe = {"universe": data.universe} if data.universe else {}
        return snapshot.build_data_section(DATA_DIRECTORY) | universe

    def convert_value(self, value: Any, keys: KeyPath) -> Any:
        """Return `value` with a relative path for each table, and a reference for each object."""
        if isinstance(value, list):
            return [self.convert_value(item, (*keys, index)) for index, item in enumerate(value)]
        if isinstance(value, MemoryTable) or (isinstance(value, str) and keys in _SOURCE_KEYS):
            return self._add_source(value, keys)
        if not isinstance(value, dict):
            return value
        value = _omit_defaults(value, self._models.get(keys))
        if isinstance(value.get("type"), PythonObject):
            value = self._describer.describe_term(value, keys[:-1] == ("policy", "objective"))
        return {
            key: self._add_source(item, keys)
            if key == "file" and isinstance(item, str | MemoryTable)
            else self.convert_value(item, (*keys, key))
            for key, item in value.items()
        }

    def _add_source(self, given: str | MemoryTable, keys: KeyPath) -> QuotedString:
        context = {"directory": self._spec.path.parent}
        source = FileRef.model_validate({"file": given}, context=context).file
        if source not in self._paths:
            if isinstance(source, MemoryTable):
                stem = re.sub(r"[^\w-]", "_", "_".join(map(str, keys[2:] or keys[1:])))
                path = self._choose_path(f"{stem[:MAX_STEM_LENGTH]}.csv")
                self.files[path] = format_csv(source.frame).encode()
            else:
                path = self._choose_path(source.name)
                tables = sources.list_table_files(source) if source.is_dir() else [source]
                for table in tables:
                    name = PurePosixPath(path, *table.relative_to(source).parts)
                    self.files[str(name)] = table.read_bytes()
            self._paths[source] = path
        return QuotedString(self._paths[source])

    def _choose_path(self, name: str) -> str:
        """Return an unused path, even on a file system that ignores case."""
        used = {path.casefold() for path in (*self.files, *self._paths.values())}
        paths = (f"{DATA_DIRECTORY}/{f'{index}_' * (index > 1)}{name}" for index in count(1))
        return next(path for path in paths if path.casefold() not in used)
