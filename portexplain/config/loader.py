"""Loads a policy file or a mapping as a Spec. Every error names the file and line, or the key."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from portexplain import limits
from portexplain.config import confinement
from portexplain.config.document import Origin, decode_document, read_document
from portexplain.config.errors import ConfigError, convert_validation_error
from portexplain.config.import_scope import ImportScope
from portexplain.config.models import Spec
from portexplain.config.term_parser import TermParser
from portexplain.config.terms import to_canonical
from portexplain.errors import InputError
from portexplain.formatting import format_suggestion

MAX_REPORTED_ERRORS = 10
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")


def load_spec(path: str | os.PathLike[str] | Mapping[str, Any], allow_python: bool = True) -> Spec:
    """Read and validate a policy file, without reading its data or running its Python.

    Args:
        path: The file, or a mapping of the same shape, as `parse_mapping` takes it.
        allow_python: If False, a policy that names Python code is rejected, and so is one
            whose data lies outside its repository or, outside a repository, its directory.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    if isinstance(path, Mapping):
        spec = parse_mapping(path, allow_python)
    else:
        spec = _read_spec(path, allow_python)
    if not allow_python:
        confinement.validate_paths(spec, [confinement.find_allowed_root(spec.path)])
    return spec


def _read_spec(path: str | os.PathLike[str], allow_python: bool) -> Spec:
    if not allow_python:
        confinement.validate_policy_path(Path(path))
    label = str(path)
    if Path(path).suffix.lower() in TABLE_SUFFIXES:
        raise InputError(
            f"{label} is a table, and a policy is a YAML file that names its data. "
            "`portexplain init` writes one; `portexplain diff-runs` compares two tables of runs."
        )
    try:
        with open(path, "rb") as stream:
            content = stream.read(limits.MAX_POLICY_FILE_BYTES + 1)
    except FileNotFoundError:
        candidates = [each.name for each in Path(path).parent.glob("*.y*ml")]
        hint = format_suggestion(Path(path).name, candidates) or " `portexplain init` writes one."
        raise InputError(f"{label}: there is no such policy file.{hint}") from None
    except OSError as error:
        raise InputError(f"{label}: can't read the policy file: {error.strerror}.") from None
    return parse_spec(
        decode_document(content, label), Path(path), allow_python, label, file_bytes=content
    )


def parse_spec(
    text: str,
    path: str | Path = "policy.yaml",
    allow_python: bool = True,
    label: str | None = None,
    create_scope: Callable[[], ImportScope] | None = None,
    file_bytes: bytes | None = None,
) -> Spec:
    """Validate `text` as the content of `path`, against which relative paths are resolved.

    Args:
        label: The file's name in error messages; by default `path`.
        create_scope: Returns the importer of the user's modules, by default for the directory of
            `path`. It is called only if the policy names Python code.
        file_bytes: The undecoded file, for its hash; by default `text` in UTF-8.
    """
    label = label or str(path)
    content, lines = read_document(text, label)
    digest = hashlib.sha256(file_bytes or text.encode(errors="replace")).hexdigest()
    origin = Origin(Path(os.path.abspath(path)), label, text, lines, digest)
    if not isinstance(content, dict):
        found = "is empty" if content is None else "is not a policy file"
        raise InputError(
            f"{label}:1: the file {found}. It needs `data:`, `backtest:` and `policy:` sections; "
            "`portexplain init` writes an example."
        )
    parser = TermParser(origin.path.parent, allow_python, create_scope)
    return _validate_document(content, origin, parser)


def parse_mapping(mapping: Mapping[str, Any], allow_python: bool = True) -> Spec:
    """Validate a mapping shaped like a policy file, with DataFrames and Series in place of files.

    The tables are copied. Paths and modules are relative to the working directory.
    """
    from portexplain.config.mapping_document import convert_mapping  # imports pandas

    origin = Origin(Path.cwd() / "policy.yaml", "policy", is_in_memory=True)
    try:
        content = convert_mapping(mapping)
    except ConfigError as config_error:
        raise InputError(format_config_error(config_error, origin)) from None
    text = json.dumps(content, indent=2, default=to_canonical)
    origin = replace(origin, text=text, digest=hashlib.sha256(text.encode()).hexdigest())
    return _validate_document(content, origin, TermParser(origin.path.parent, allow_python))


def _validate_document(content: dict[str, Any], origin: Origin, parser: TermParser) -> Spec:
    context = {"directory": parser.directory, "parser": parser, "origin": origin}
    try:
        spec = Spec.model_validate(content, context=context)
    except ValidationError as error:
        messages = [
            format_config_error(config_error, origin)
            for config_error in convert_validation_error(error)
        ]
        raise InputError("\n".join(messages[:MAX_REPORTED_ERRORS])) from None
    spec._origin = replace(origin, content=content)
    return spec


def format_config_error(config_error: ConfigError, origin: Origin) -> str:
    """Return `file:line: key.path: message.`"""
    message = str(config_error) if str(config_error).endswith((".", "?")) else f"{config_error}."
    return f"{origin.describe_path(config_error.keys)}: {message}"
