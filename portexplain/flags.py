"""Spells an option as its caller does: a flag on the command line, or else a Python argument."""

from collections.abc import Iterator
from contextlib import contextmanager

# API parameter -> flag. The provenance always records flags; messages use `format_option`.
FLAGS = {
    "accept_check_changes": "--accept-check-changes",
    "base": "--base",
    "bootstrap": "--bootstrap",
    "budget": "--budget",
    "date": "--date",
    "decimal": "--decimal",
    "encoding": "--encoding",
    "engine": "--engine",
    "estimator": "--estimator",
    "estimators": "--estimator",
    "evaluate": "--evaluate",
    "flow": "--flow",
    "holdout": "--holdout",
    "ignore": "--ignore",
    "inputs": "--input",
    "interactions": "--interactions",
    "jobs": "--jobs",
    "key": "--key",
    "max_drops": "--max-drops",
    "method": "--method",
    "metrics": "--metric",
    "outcome": "--outcome",
    "over_time": "--over-time",
    "parameter": "--parameter",
    "players": "--players",
    "precision": "--precision",
    "samples": "--samples",
    "scheduler": "--scheduler",
    "seed": "--seed",
    "shares": "--shares",
    "sheet": "--sheet",
    "split": "--split",
    "step": "--step",
    "stocks": "--stock",
    "table": "--table",
    "values": "--values",
    "windows": "--windows",
    "without": "--without",
}

# Not a context variable, because the engines' threads raise errors too.
_is_command_line = False


@contextmanager
def use_command_line_spelling() -> Iterator[None]:
    """Make `format_option` return flags while the context is open."""
    global _is_command_line
    previous, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = previous


def is_command_line() -> bool:
    """Whether messages name flags. A cache of any text with an option must have this in its key."""
    return _is_command_line


def format_option(parameter: str, value: object = None) -> str:
    """Return `--budget 50` on the command line and `budget=50` in Python, or only the name.

    Args:
        value: True for a flag without an argument, and a list for a repeatable flag.
    """
    if not _is_command_line:
        return f"`{parameter}`" if value is None else f"{parameter}={value!r}"
    flag = FLAGS[parameter]
    if value is None or value is True:
        return flag
    return " ".join(f"{flag} {item}" for item in (value if isinstance(value, list) else [value]))


def format_arguments(**arguments: object) -> dict[str, str]:
    """Return flag -> argument for the provenance, without the values None and ().

    True maps to "", and a tuple to text such as "sharpe --metric return".
    """
    texts = {}
    for parameter, value in arguments.items():
        flag = FLAGS[parameter]
        text = f" {flag} ".join(value) if isinstance(value, tuple) else str(value)
        if value is not None and text:
            texts[flag] = "" if value is True else text
    return texts


def format_all_rows_option() -> str:
    """Name what gives the rows that an abridged report omits."""
    return "--all-rows" if _is_command_line else "`to_frame`"


def format_no_python_option() -> str:
    """Spell the one option whose flag is the negation of its argument."""
    return "--no-python" if _is_command_line else "allow_python=False"
