"""Parses YAML into dicts, lists and strings, and records the line of every key.

The document is built from the parser's events, so that no tag runs code, no ticker is converted
to a number, and an oversized document is rejected before its aliases are expanded.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from portexplain import limits
from portexplain.config.errors import KeyPath
from portexplain.config.scalars import QuotedString
from portexplain.errors import InputError
from portexplain.formatting import format_value

NULLS = ("", "~", "null", "Null", "NULL")
MERGE_KEY = "<<"
TEXT_TAG = "tag:yaml.org,2002:str"


@dataclass(frozen=True)
class Origin:
    """The path and text of a policy file, and the line number of each key path."""

    path: Path = Path("policy.yaml")
    label: str = "policy.yaml"
    text: str = ""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    digest: str = ""  # SHA-256 of the file
    content: dict[str, Any] = field(default_factory=dict, repr=False)  # before validation
    is_in_memory: bool = False  # a mapping has no lines, so a key path is its own location
    # The locations of values that come from another file or index, which override `lines`.
    locations: dict[KeyPath, str] = field(default_factory=dict)

    def get_location(self, keys: KeyPath) -> str:
        """Return `file:line` of the longest prefix of `keys` that the file contains."""
        if keys in self.locations:
            return self.locations[keys]
        if self.is_in_memory:
            return format_key_path(keys) or self.label
        known = (keys[:size] for size in range(len(keys), 0, -1) if keys[:size] in self.lines)
        return f"{self.label}:{self.lines.get(next(known, ()), 1)}"

    def describe_path(self, keys: KeyPath) -> str:
        """Return `policy.yaml:12: policy.constraints.cap`."""
        return (
            f"{self.get_location(keys)}: {format_key_path(keys)}"
            if keys and not self.is_in_memory
            else self.get_location(keys)
        )


def format_key_path(keys: KeyPath) -> str:
    """Return `policy.constraints.cap` or `checks[0].min`."""
    parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    return "".join(c if c.isprintable() else "?" for c in "".join(parts)).removeprefix(".")


def decode_document(content: bytes, label: str) -> str:
    """Check the size of `content` and decode it as UTF-8. `label` names the file in errors."""
    if len(content) > limits.MAX_POLICY_FILE_BYTES:
        raise InputError(
            f"{label}: the file exceeds the limit of {limits.MAX_POLICY_FILE_BYTES:,} bytes. "
            "Move long tables to data files: {file: table.csv}."
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}:{line}: the file is not UTF-8 text. Save it as UTF-8.") from None


def read_document(text: str, label: str) -> tuple[Any, dict[KeyPath, int]]:
    """Return the document, with scalars as strings or None, and the line of each key path."""
    builder = _DocumentBuilder(YAML(typ="safe", pure=True).parse(text), label)
    try:
        return builder.read_root(), builder.lines
    except MarkedYAMLError as error:
        raise InputError(_format_syntax_error(error, text, label)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{label}:{line}: the file contains the control character U+{error.character:04X}. "
            "Remove it, and save the file as UTF-8."
        ) from None
    except (AssertionError, ValueError) as error:  # ruamel.yaml on a bad %YAML line or escape
        raise InputError(f"{label}: not valid YAML 1.2: {error}") from None


def _format_syntax_error(error: MarkedYAMLError, text: str, label: str) -> str:
    mark = error.problem_mark or error.context_mark
    message = f"{label}:{mark.line + 1}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        message += f", {error.context} that starts on line {error.context_mark.line + 1}"
    lines = text.splitlines()
    line = "".join(lines[mark.line : mark.line + 1])
    if "\t" in line:
        return f"{message}. Use spaces, not tabs."
    for line_number, each in enumerate(lines[: mark.line + 1], start=1):
        if "\xa0" in each.partition("#")[0]:
            return f"{message}. Line {line_number} contains a no-break space; retype its spaces."
    if line.startswith("```"):
        return f"{message}. Remove the Markdown fence."
    if "*" in line or "^" in line or "\\" in line:
        return f"{message}. Put text that contains *, ^ or \\ in single quotes."
    return f"{message}. Check the indentation, brackets and quotes."


class _DocumentBuilder:
    def __init__(self, stream: Iterator[Any], label: str) -> None:
        self.stream, self.label = stream, label
        self.lines: dict[KeyPath, int] = {}
        # Anchor name -> (value, expanded value count, depth).
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.size = 0
        self.max_depth = 0

    def read_root(self) -> Any:
        documents: list[Any] = []
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                content = self.read_value(next(self.stream), ())
                if content is not None and documents:
                    raise self.make_error(
                        event, "a second YAML document starts here; keep one policy"
                    )
                documents += [] if content is None else [content]
        return documents[0] if documents else None

    def make_error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.label}:{event.start_mark.line + 1}: {message}.")

    def read_value(self, event: Any, keys: KeyPath) -> Any:
        if isinstance(event, events.AliasEvent):
            return self.read_alias(event, keys)
        if event.tag is not None and str(event.tag) != TEXT_TAG:
            raise self.make_error(
                event, f"the tag {format_value(event.tag)} has no meaning in a policy file"
            )
        size_before, outer_max_depth, self.max_depth = self.size, self.max_depth, 0
        self.add_size(event, 1, len(keys))
        value: Any
        if isinstance(event, events.MappingStartEvent):
            value = self.read_mapping(keys)
        elif isinstance(event, events.SequenceStartEvent):
            value = self.read_sequence(keys)
        elif event.style or event.tag:
            value = QuotedString(self.read_text(event))
        else:
            # In a list, NULL is a ticker like any other.
            is_item = bool(keys) and isinstance(keys[-1], int) and event.value == "NULL"
            value = None if event.value in NULLS and not is_item else self.read_text(event)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size_before, self.max_depth - len(keys)
        self.max_depth = max(self.max_depth, outer_max_depth)
        return value

    def read_text(self, event: Any) -> str:
        if len(event.value) > limits.MAX_POLICY_VALUE_LENGTH:
            raise self.make_error(
                event, f"a value is over {limits.MAX_POLICY_VALUE_LENGTH:,} characters long"
            )
        return str(event.value)

    def read_alias(self, event: Any, keys: KeyPath) -> Any:
        if event.anchor not in self.anchors:
            raise self.make_error(
                event, f"the alias {format_value(event.anchor)} has no anchor before it"
            )
        value, size, depth = self.anchors[event.anchor]
        self.add_size(event, size, len(keys) + depth)
        return value

    def add_size(self, event: Any, size: int, depth: int) -> None:
        self.size += size
        self.max_depth = max(self.max_depth, depth)
        if depth > limits.MAX_POLICY_DEPTH:
            raise self.make_error(
                event, f"values are nested more than {limits.MAX_POLICY_DEPTH} deep"
            )
        if self.size > limits.MAX_POLICY_VALUES:
            raise self.make_error(
                event,
                f"with aliases expanded the file has over {limits.MAX_POLICY_VALUES:,} values",
            )

    def read_sequence(self, keys: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.stream), events.SequenceEndEvent):
            self.lines[(*keys, len(items))] = event.start_mark.line + 1
            items.append(self.read_value(event, (*keys, len(items))))
        return items

    def read_mapping(self, keys: KeyPath) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        while not isinstance(event := next(self.stream), events.MappingEndEvent):
            key = self.read_key(event)
            if key in pairs:
                first = self.lines[(*keys, key)]
                raise self.make_error(
                    event, f"the key {format_value(key)} is repeated from line {first}"
                )
            self.lines[(*keys, key)] = event.start_mark.line + 1
            pairs[key] = self.read_value(next(self.stream), (*keys, key))
        return self.apply_merge_key(pairs, keys) if MERGE_KEY in pairs else pairs

    def read_key(self, event: Any) -> str:
        if not isinstance(event, events.ScalarEvent) or not self.read_text(event).strip():
            raise self.make_error(event, "a key must be a plain name")
        if event.value.startswith("\xa0") or ":\xa0" in event.value:
            raise self.make_error(event, "the line contains a no-break space; retype its spaces")
        return str(event.value).strip()

    def apply_merge_key(self, pairs: dict[str, Any], keys: KeyPath) -> dict[str, Any]:
        sources = pairs.pop(MERGE_KEY)
        inherited: dict[str, Any] = {}
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                line = self.lines[(*keys, MERGE_KEY)]
                raise InputError(f"{self.label}:{line}: `<<` merges mappings only.")
            inherited |= {key: value for key, value in source.items() if key not in inherited}
        return inherited | pairs
