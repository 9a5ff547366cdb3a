"""Renders a policy document as YAML with one term a line, so that an edit changes few lines."""

import datetime
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from portexplain.config.document import NULLS
from portexplain.config.scalars import BOOLEANS, DAYS_PER_UNIT, QuotedString, parse_duration

MAX_LINE_LENGTH = 100
INDENT = "  "
# The mappings that are always written with one key a line.
_BLOCK_KEYS = ("objective", "constraints", "costs")
_PLAIN_TEXT = re.compile(r"[A-Za-z_][\w./-]*(:[A-Za-z_]\w*)?", re.ASCII)
_PLAIN_SCALAR = re.compile(r"[-+]?[\w.][\w.+/-]*", re.ASCII)
# Text that this parser, or one of YAML 1.1, would read as another type.
_KEYWORDS = {*map(str.lower, NULLS), *BOOLEANS, "yes", "no", "on", "off", "y", "n"}


def render_section(name: str, content: Any) -> str:
    """Return one top-level section, with a final line break."""
    return "".join(f"{line}\n" for line in _iter_lines(f"{name}:", content, 0, is_block=True))


def _iter_lines(prefix: str, value: Any, depth: int, is_block: bool = False) -> Iterator[str]:
    line = f"{INDENT * depth}{prefix} {_format_inline(value)}"
    fits = len(line) <= MAX_LINE_LENGTH and not is_block
    if fits or not value or not isinstance(value, Mapping | list | tuple):
        yield line
        return
    yield f"{INDENT * depth}{prefix}"
    if isinstance(value, Mapping):
        for key, item in value.items():
            is_block = depth == 0 and key in _BLOCK_KEYS
            yield from _iter_lines(f"{_format_text(key)}:", item, depth + 1, is_block)
    else:
        for item in value:
            yield from _iter_lines("-", item, depth + 1)


def _format_inline(value: Any) -> str:
    match value:
        case Mapping():
            pairs = (f"{_format_text(key)}: {_format_inline(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        case list() | tuple():
            return f"[{', '.join(map(_format_inline, value))}]"
        case str():
            # An unquoted scalar of a parsed file keeps the type that its syntax implies.
            is_plain = not isinstance(value, QuotedString) and _PLAIN_SCALAR.fullmatch(value)
            return value if is_plain else _format_text(value)
        case datetime.date():
            return value.isoformat()
        case datetime.timedelta():
            return _format_duration(value)
    return json.dumps(value)


def _format_text(text: str) -> str:
    if _PLAIN_TEXT.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)


def _format_duration(duration: datetime.timedelta) -> str:
    """Return a whole number of the longest possible unit, or else days, exact to the second."""
    days = duration / datetime.timedelta(days=1)
    for unit in ("y", "mo"):
        count = round(days / DAYS_PER_UNIT[unit])
        if count and parse_duration(f"{count}{unit}") == duration:
            return f"{count}{unit}"
    return f"{days:.6f}".rstrip("0").rstrip(".") + "d"
