"""Choosing the column that dates a table's rows, among other columns that hold dates."""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.dates import EXCEL_SERIAL, parse_date_candidates
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.sheet import TEXT, Sheet, format_option
from portexplain.io.parsing.timestamps import EPOCH

SAMPLE_ROW_COUNT = 120
MAX_DATE_COLUMN = 12
MIN_UNNAMED_EPOCH_COUNT = 5
NO_DATE_COLUMN = "none"  # the value of `date_column` for an undated table


class Evidence(IntEnum):
    """The evidence that a column holds dates, from weakest to strongest."""

    NUMERIC = 1
    FORMATTED = 2
    NAMED = 3


class _Candidate(NamedTuple):
    column: int
    evidence: Evidence
    heading: str
    dates: list[str]  # the leading cells that resemble dates

    @property
    def is_attribute(self) -> bool:
        """Whether the heading names a property of a stock, such as its listing date."""
        return headers.DATE_ATTRIBUTE.search(headers.normalize_name(self.heading)) is not None


def find_date_column(sheet: Sheet) -> int | None:
    """Return the column that `date_column` names, else the one with the strongest evidence."""
    if sheet.ref.date_column is not None:
        return _find_named_column(sheet, sheet.ref.date_column)
    candidates = _list_candidates(sheet)
    if not candidates:
        return None
    candidates = [each for each in candidates if not each.is_attribute] or candidates
    evidence = max(each.evidence for each in candidates)
    first, *others = [each for each in candidates if each.evidence == evidence]
    for candidate in (first, *others):
        if headers.normalize_name(candidate.heading) == "date":
            return candidate.column
    rivals = [
        each.heading
        for each in others
        if each.heading != first.heading and _list_days(each) != _list_days(first)
    ]
    if rivals and first.heading and not first.is_attribute:
        raise sheet.make_error(
            f"{format_list([first.heading, *rivals])} hold different dates. Name the column from "
            "whose date a row applies, as in "
            f"{format_option(sheet.ref, 'date_column', first.heading)}."
        )
    return first.column


def mask_incidental_dates(sheet: Sheet) -> Sheet:
    """Blank the date columns of a table with one row per ticker that do not date its rows.

    Raises:
        InputError: The heading of such a column does not say whether it dates the rows.
    """
    is_undated = (sheet.ref.date_column or "").casefold() == NO_DATE_COLUMN
    if sheet.ref.date_column is not None and not is_undated:
        return sheet
    candidates = _list_candidates(sheet, exhaustive=is_undated)
    if is_undated:
        candidates = [each for each in candidates if each.evidence > Evidence.NUMERIC]
    elif not candidates or not _has_unique_labels(sheet, candidates):
        return sheet
    else:
        for candidate in candidates:
            if candidate.is_attribute:
                continue
            if candidate.evidence != Evidence.FORMATTED or len(set(candidate.dates)) == 1:
                return sheet
            raise sheet.make_error(
                f"it has one row per name, and dates in {candidate.heading or 'a column'}. If "
                "each row applies from its date, write "
                f"{format_option(sheet.ref, 'date_column', candidate.heading)}; if every row "
                f"always applies, `date_column: {NO_DATE_COLUMN}`."
            )
    if not candidates:
        return sheet
    columns = list(sheet.columns)
    for candidate in candidates:
        columns[candidate.column] = pa.chunked_array([pa.nulls(sheet.row_count, TEXT)])
    headings = format_list([each.heading for each in candidates])
    note = f"{sheet.ref.path.name}: ignored the dates in {headings}; every row always applies."
    return replace(sheet, columns=columns, notes=(*sheet.notes, note))


def _has_unique_labels(sheet: Sheet, candidates: list[_Candidate]) -> bool:
    """Return whether a text column, which is not a remark, differs on every leading row."""
    date_columns = {each.column for each in candidates}
    dated = sheet.get_head(candidates[0].column, 10_000)
    rows = np.flatnonzero([parse_date_candidates(text) is not None for text in dated])
    header = sheet.get_row(max(int(rows[0]) - 1, 0))
    columns = [each for each in range(len(header))[:MAX_DATE_COLUMN] if each not in date_columns]
    named = [each for each in columns if headers.normalize_name(header[each]) in headers.TICKER]
    texts = (each for each in columns if is_text_column(sheet, each, rows))
    column = named[0] if named else next(texts, None)
    return column is not None and len(sheet.factorize_column(column, rows)[0]) == len(rows)


def _find_named_column(sheet: Sheet, name: str) -> int | None:
    if name.casefold() == NO_DATE_COLUMN:
        return None
    for column in range(len(sheet.columns)):
        texts = sheet.get_head(column, SAMPLE_ROW_COUNT)
        if name.casefold() in map(str.casefold, texts) and any(map(parse_date_candidates, texts)):
            return column
    headings = [each.heading for each in _list_candidates(sheet, exhaustive=True) if each.heading]
    hint = f" Its date columns are {format_list(headings)}." if headings else ""
    raise sheet.make_error(f"`date_column` is {name}, but no such column holds dates.{hint}")


def _list_candidates(sheet: Sheet, exhaustive: bool = False) -> list[_Candidate]:
    candidates = []
    for column in range(len(sheet.columns)):
        if candidate := _inspect_column(sheet, column):
            candidates.append(candidate)
        if candidates and not exhaustive:
            is_certain = headers.normalize_name(candidates[-1].heading) == "date"
            if is_certain or column >= MAX_DATE_COLUMN:
                break
    return candidates


def _inspect_column(sheet: Sheet, column: int) -> _Candidate | None:
    texts = [text for text in sheet.get_head(column, SAMPLE_ROW_COUNT) if text]
    parsed = list(map(parse_date_candidates, texts))
    dates = [text for text, each in zip(texts, parsed, strict=True) if each]
    if not dates:
        return None
    first = texts.index(dates[0])
    if 2 * len(dates) < len(texts) - first:
        return None
    words = [text for text, each in zip(texts, parsed, strict=True) if not each]
    names = set(map(headers.normalize_name, words))
    named = [word for word in words if headers.normalize_name(word) in headers.DATE]
    if named:
        return _Candidate(column, Evidence.NAMED, named[0], dates)
    heading = texts[first - 1] if first else ""
    if dates[0].isdigit() and headers.CATEGORY.search(headers.normalize_name(heading)):
        return None  # codes such as GICS 20101010
    if 2 * sum(any(each.values()) for each in parsed if each) <= len(dates):
        return None  # numbers such as 20000000
    if EPOCH.fullmatch(dates[0]):
        is_named = headers.EPOCH_HEADING.search(headers.normalize_name(heading))
        if not is_named and (column or (heading and not _are_whole_hours(dates))):
            return None
        return _Candidate(column, Evidence.NUMERIC, heading, dates)
    if not dates[0].isdigit() or len(dates[0]) == len("20210317"):
        return _Candidate(column, Evidence.FORMATTED, heading, dates)
    may_be_codes = names.intersection(headers.TICKER) or EXCEL_SERIAL.fullmatch(dates[0])
    if column or may_be_codes:
        return None
    return _Candidate(column, Evidence.NUMERIC, heading, dates)


def _are_whole_hours(epochs: list[str]) -> bool:
    """Return whether many distinct epochs are all on whole or half hours, in any unit."""
    is_whole = (text.isdigit() and int(text) % 1800 == 0 for text in epochs)
    return len(set(epochs)) >= MIN_UNNAMED_EPOCH_COUNT and all(is_whole)


def _list_days(candidate: _Candidate) -> list[object]:
    return [parse_date_candidates(text) for text in candidate.dates]
