"""Reads two files of recorded runs, validates them and matches their rows by key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_list, format_suggestion
from portexplain.io.parsing.plain import read_plain_table
from portexplain.io.parsing.sheet import RunFileRef

MIN_ROWS = 3
MAX_LISTED_ITEMS = 5


@dataclass(frozen=True)
class MatchedRuns:
    """Two runs with their rows in the same order."""

    key_column: str
    outcome_column: str
    keys: list[str]
    inputs: list[str]
    old: FloatArray  # (rows, inputs)
    new: FloatArray
    old_outcome: FloatArray
    new_outcome: FloatArray
    constant_text_columns: list[str]  # text columns which are equal in both runs, and so omitted


@dataclass(frozen=True)
class _Run:
    path: Path
    table: pd.DataFrame  # indexed by the file's line numbers

    def require_column(self, column: str, option: str) -> None:
        if column not in self.table:
            raise _make_missing_column_error(f"{self.path} has", column, option, list(self.table))

    def is_text(self, column: str) -> bool:
        return not pd.api.types.is_numeric_dtype(self.table[column])

    def get_strings(self, column: str) -> pd.Series:
        return self.table[column].astype(object).fillna("").astype(str).str.strip()

    def get_numbers(self, column: str, remedy: str) -> FloatArray:
        values = self.table[column].to_numpy(dtype=float)
        self.reject_invalid_rows(column, ~np.isfinite(values), "is blank or not finite", remedy)
        return values

    def reject_invalid_rows(
        self, column: str, is_invalid: Iterable[bool], defect: str, remedy: str
    ) -> None:
        lines = sorted(self.table.index[np.asarray(is_invalid)])
        if lines:
            more = f" and in {len(lines) - 1:,} more" if len(lines) > 1 else ""
            raise InputError(
                f"{self.path}:{lines[0]}: {column} {defect} in this row{more}. {remedy}"
            )

    def get_keys(self, key: str) -> pd.Index:
        keys = self.get_strings(key)
        self.reject_invalid_rows(key, keys == "", "is blank", "Every row needs a key.")
        duplicates = keys[keys.duplicated()]
        if len(duplicates):
            first = keys.index[keys == duplicates.iloc[0]][0]
            raise InputError(
                f"{self.path}:{duplicates.index[0]}: {key} {duplicates.iloc[0]!r} is also on line "
                f"{first}. Keep one row per key, or give {format_option('key')} a column that "
                "tells the rows apart."
            )
        return pd.Index(keys)


def make_file_ref(
    path: Path, decimal: str | None, encoding: str | None, sheet: str | None
) -> RunFileRef:
    if decimal not in (None, ".", ","):
        raise InputError(f"{format_option('decimal')} is {decimal!r}; it must be '.' or ','.")
    options = {"file": path, "decimal": decimal, "encoding": encoding, "sheet": sheet}
    return RunFileRef.model_validate({name: value for name, value in options.items() if value})


def match_runs(
    old_file: RunFileRef,
    new_file: RunFileRef,
    key: str,
    outcome: str,
    inputs: Sequence[str],
    ignore: Sequence[str],
) -> MatchedRuns:
    """Read both files and return their rows in the order of `old_file`.

    Args:
        inputs: The explanatory columns. If empty, all except `key`, `outcome` and `ignore`.
    """
    if key == outcome:
        raise InputError(
            f"{format_option('key')} and {format_option('outcome')} both name {key}. They must be "
            "different columns."
        )
    old, new = (
        _Run(file.path, read_plain_table(file, (key, *ignore))) for file in (old_file, new_file)
    )
    for run in old, new:
        run.require_column(key, format_option("key"))
        run.require_column(outcome, format_option("outcome"))
    reserved = {key: format_option("key"), outcome: format_option("outcome")}
    names = _resolve_input_names(old, new, reserved, inputs, ignore)
    new = _align_rows(old, new, key)
    outcomes = [_extract_outcome(run, outcome) for run in (old, new)]
    columns = {name: _extract_input(old, new, name) for name in names}
    usable = {name: values for name, values in columns.items() if values is not None}
    if not usable:
        raise InputError(
            f"{old.path} has no column that could explain {outcome}. "
            "Record each row's inputs, as numbers, beside its key and its outcome."
        )
    before, after = np.stack(list(usable.values()), axis=-1)
    constant_text_columns = [name for name in names if name not in usable]
    keys = old.get_strings(key).tolist()
    return MatchedRuns(
        key,
        outcome,
        keys,
        list(usable),
        before,
        after,
        outcomes[0],
        outcomes[1],
        constant_text_columns,
    )


def _resolve_input_names(
    old: _Run, new: _Run, reserved: dict[str, str], inputs: Sequence[str], ignore: Sequence[str]
) -> list[str]:
    known = list(dict.fromkeys([*old.table, *new.table]))
    for option, names in (format_option("inputs"), inputs), (format_option("ignore"), ignore):
        for name in names:
            if name not in known:
                raise _make_missing_column_error("The files have", name, option, known)
            if name in reserved:
                raise InputError(
                    f"{option} and {reserved[name]} both name {name}. Drop one of them."
                )
    # A column without a name is the row number that a data frame writes.
    names = [
        name for name in dict.fromkeys(inputs or known) if name not in {"", *reserved, *ignore}
    ]
    for name in names:
        for run, other in (old, new), (new, old):
            if name not in run.table:
                raise InputError(
                    f"{other.path} has the column {name} and {run.path} does not. "
                    f"Add it there, or leave it out with {format_option('ignore', [name])}."
                )
    return names


def _align_rows(old: _Run, new: _Run, key: str) -> _Run:
    old_keys, new_keys = old.get_keys(key), new.get_keys(key)
    for run, keys, other, others in (old, old_keys, new, new_keys), (new, new_keys, old, old_keys):
        is_unmatched = ~keys.isin(others)
        if is_unmatched.any():
            raise InputError(
                f"{run.path}:{run.table.index[is_unmatched][0]}: {key} "
                f"{_format_quoted(keys[is_unmatched].tolist())} cannot be found in {other.path}. A "
                "change needs a row in both runs: add the missing rows or remove these."
            )
    if len(old_keys) < MIN_ROWS:
        raise InputError(
            f"{old.path} has too few rows to fit a model ({len(old_keys)}; the minimum is "
            f"{MIN_ROWS}). To compare two versions of one policy, use `portexplain diff`."
        )
    return _Run(new.path, new.table.iloc[new_keys.get_indexer(old_keys)])


def _extract_outcome(run: _Run, outcome: str) -> FloatArray:
    if run.is_text(outcome):
        raise InputError(
            f"{run.path}: {outcome} holds text such as {run.get_strings(outcome).iloc[0]!r}. "
            f"{format_option('outcome')} must name a column of numbers."
        )
    return run.get_numbers(outcome, "Fill it in, or remove the row from both runs.")


def _extract_input(old: _Run, new: _Run, name: str) -> FloatArray | None:
    """Return shape (2, rows), with two categories coded as 0 and 1; None for unchanged text."""
    remedy = f"Fill it in, or leave the column out with {format_option('ignore', [name])}."
    if not old.is_text(name) and not new.is_text(name):
        return np.array([run.get_numbers(name, remedy) for run in (old, new)])
    texts = np.array([run.get_strings(name).to_numpy() for run in (old, new)])
    categories = sorted(set(texts.flat))
    if len(categories) == 2 and "" not in categories:
        return (texts == categories[1]).astype(float)
    if (texts[0] == texts[1]).all():
        return None
    for run, cells in zip((old, new), texts, strict=True):
        run.reject_invalid_rows(name, cells == "", "is blank", remedy)
    raise InputError(
        f"{(old if old.is_text(name) else new).path}: {name} holds text "
        f"({_format_quoted(categories)}) that differs between the runs. Write it as numbers, or as "
        "a column of 0 and 1 for each choice, or leave it out with "
        f"{format_option('ignore', [name])}."
    )


def _make_missing_column_error(
    subject: str, column: str, option: str, known: list[str]
) -> InputError:
    hint = format_suggestion(column, known) or f" Choose from {_format_quoted(known, 20)}."
    return InputError(f"{subject} no column {column!r} for {option}.{hint}")


def _format_quoted(items: list[str], max_items: int = MAX_LISTED_ITEMS) -> str:
    return format_list([repr(item) for item in items], max_items)
