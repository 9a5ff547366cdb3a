"""Text formatting shared by error messages and reports."""

import difflib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

MAX_LISTED_CHOICES = 14
MAX_ITEM_LENGTH = 160


def format_count(number: int, noun: str) -> str:
    """Return `1 stock` or `4,000 backtests`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(items: Sequence[object], max_items: int = 8) -> str:
    """Return `a`, `a and b`, or `a, b and 3 more` if two or more items exceed `max_items`."""
    names = [_truncate_item(str(item)) for item in items]
    parts = (
        [*names[:max_items], f"{len(names) - max_items:,} more"]
        if len(names) > max_items + 1
        else names
    )
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _truncate_item(text: str) -> str:
    return text if len(text) <= MAX_ITEM_LENGTH else f"{text[: MAX_ITEM_LENGTH - 3]}..."


def format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` with forward slashes, or in full on another drive."""
    is_same_drive = path.drive == directory.absolute().drive
    return Path(os.path.relpath(path, directory) if is_same_drive else path).as_posix()


def format_value(value: Any) -> str:
    """Return an input value for an error message: quoted, escaped and at most 80 characters."""
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value)[:80])
    return f"`{text}`"


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean `x`?" for the choice closest to `name`, or "" if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(name.casefold()[:80], by_folded, n=1)
    return f" Did you mean `{by_folded[close[0]]}`?" if close else ""


def format_choices(name: str, choices: Iterable[str]) -> str:
    """Return `format_suggestion`, or else a list of `choices` if there are few."""
    names = list(choices)
    listed = f" Choose from: {', '.join(names)}." if 0 < len(names) <= MAX_LISTED_CHOICES else ""
    return format_suggestion(name, names) or listed
