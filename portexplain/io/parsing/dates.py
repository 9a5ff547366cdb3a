"""Date parsing. A column is read in the one order of day, month and year that fits every row."""

import calendar
import datetime
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from portexplain.arrays import IntArray
from portexplain.io.parsing.sheet import Sheet, format_option
from portexplain.io.parsing.timestamps import EPOCH, DateArray, apply_timezone, convert_epochs

# The date that a text denotes under each of DATE_ORDERS; None where that is invalid.
DateCandidates = dict[str, datetime.date | None]

DATE_ORDERS = ("dmy", "mdy", "ymd")
# Not `calendar.month_name`, which depends on the locale.
MONTHS = "january february march april may june july august september october november december"
TIME_SUFFIX = re.compile(r"(?:(?:[T_]|,? +)\d{1,2}:\d\d|(?<=\d{8})[T ]\d{6}).*$")
WEEKDAY_PREFIX = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +", re.IGNORECASE)
DELIMITED_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})(?:[-/ ]|[.,] ?)(\d{1,4}|[a-z]{3,9})(?:(?:[-/ ]|[.,] ?)(\d{1,4})\.?)?",
    re.ASCII,
)
COMPACT_DATE = re.compile(r"((?:18|19|20)\d\d)(\d\d)?(\d\d)?", re.ASCII)
COMPACT_TIMESTAMP = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d(?:[0-5]\d){0,2}", re.ASCII)
EXCEL_EPOCH = datetime.date(1899, 12, 30)
EXCEL_SERIAL = re.compile(r"[2-5]\d{4}", re.ASCII)


@dataclass(frozen=True, eq=False)
class DateColumn:
    """A dictionary-encoded column: row r has the date `unique[indices[r]]`."""

    unique: DateArray  # sorted
    indices: IntArray
    notes: tuple[str, ...] = ()


def find_undated_rows(sheet: Sheet, column: int) -> IntArray:
    texts, indices = sheet.factorize_column(column, np.arange(sheet.row_count))
    is_undated = np.array([parse_date_candidates(text) is None for text in texts])
    return np.flatnonzero(is_undated[indices])


def parse_date_column(sheet: Sheet, column: int, rows: IntArray) -> DateColumn:
    """Parse `rows` of a column, raising InputError if no order fits them or several do."""
    texts, indices = sheet.factorize_column(column, rows)
    if all(map(COMPACT_TIMESTAMP.fullmatch, texts)):  # 202103171600, which is not an epoch
        texts = [text[: len("20210317")] for text in texts]
    is_epoch = [EPOCH.fullmatch(text) is not None for text in texts]
    if is_epoch and all(is_epoch):
        dates, notes = convert_epochs(sheet, texts)
    elif any(is_epoch):
        index = is_epoch.index(2 * sum(is_epoch) < len(texts))
        problem = f"'{texts[index]}' is in a column that mixes epochs with other dates."
        raise sheet.make_error(problem, rows[np.argmax(indices == index)])
    else:
        dates, notes = apply_timezone(sheet, texts, _parse_dates(sheet, texts, indices, rows))
    unique, inverse = np.unique(dates, return_inverse=True)
    return DateColumn(unique, inverse[indices], notes)


def _parse_dates(sheet: Sheet, texts: list[str], indices: IntArray, rows: IntArray) -> DateArray:
    """Return the date that each of `texts` spells. `indices` and `rows` locate an error."""
    candidates = [parse_date_candidates(text) or {} for text in texts]
    orders = [sheet.ref.date_order] if sheet.ref.date_order else DATE_ORDERS
    parsed = {order: tuple(each.get(order) for each in candidates) for order in orders}
    best = min(parsed.values(), key=lambda dates: dates.count(None))
    if None in best:
        index = best.index(None)
        hint = " in the order that the other rows use" if any(candidates[index].values()) else ""
        row = rows[np.argmax(indices == index)]
        raise sheet.make_error(f"'{texts[index]}' is not a date{hint}.", row)
    # Orders that give the same dates count once.
    valid = {dates: order for order, dates in parsed.items() if None not in dates}
    dates_by_order = {order: np.array(dates, "datetime64[D]") for dates, order in valid.items()}
    return _resolve_order(sheet, dates_by_order, texts)


def _resolve_order(sheet: Sheet, by_order: dict[str, DateArray], texts: list[str]) -> DateArray:
    if len(by_order) > 1 and "ymd" in by_order:
        # Days misread as two-digit years spread a table over three decades.
        spans = {order: np.ptp(dates.astype(np.int64)) for order, dates in by_order.items()}
        year_first_span = spans.pop("ymd")
        year_last_span = min(spans.values())
        if year_last_span > 2 * year_first_span:
            return by_order["ymd"]
        monotonic = {order for order, dates in by_order.items() if _is_monotonic(dates)}
        if year_first_span > 2 * year_last_span or (monotonic and "ymd" not in monotonic):
            del by_order["ymd"]
    (order, dates), *alternatives = by_order.items()
    if not alternatives:
        return dates
    other_order, other_dates = alternatives[0]
    index = int(np.argmax(dates != other_dates))
    raise sheet.make_error(
        f"'{texts[index]}' may be {dates[index]} or {other_dates[index]}, and no row settles it. "
        f"Write {format_option(sheet.ref, 'date_order', order)}, or {other_order} for the second "
        "reading."
    )


def _is_monotonic(dates: DateArray) -> bool:
    steps = np.diff(dates).astype(int)
    return bool((steps > 0).all() or (steps < 0).all())


@lru_cache(maxsize=1 << 16)
def parse_date_candidates(text: str) -> DateCandidates | None:
    """Return None if `text` does not resemble a date.

    A time and its UTC offset are dropped. A month or a year denotes its last day. The unit of an
    epoch depends on its column, so its date here is a placeholder.
    """
    if EPOCH.fullmatch(text):
        return dict.fromkeys(DATE_ORDERS, datetime.date(1970, 1, 1))
    text = WEEKDAY_PREFIX.sub("", TIME_SUFFIX.sub("", text)).lower()
    if compact := COMPACT_DATE.fullmatch(text):
        year, month, day = compact.groups()
        return dict.fromkeys(DATE_ORDERS, _build_date(year, month or "12", day))
    if EXCEL_SERIAL.fullmatch(text):
        return dict.fromkeys(DATE_ORDERS, EXCEL_EPOCH + datetime.timedelta(int(text)))
    match = DELIMITED_DATE.fullmatch(text)
    if match is None:
        return None
    first, second, third = match.groups()
    if any(part.isalpha() and not _parse_month(part) for part in (first, second)):
        return None
    if any(part and part.isdigit() and len(part) == 3 for part in (first, second, third)):
        return None  # a number with thousands separators, such as 1,001.01
    if third is None:
        return None if "." in text or "," in text else _parse_year_and_month(first, second)
    if first.isalpha():
        return dict.fromkeys(DATE_ORDERS, _build_date(third, first, second))
    if len(first) == 4:
        return dict.fromkeys(DATE_ORDERS, _build_date(first, second, third))
    day_first = _build_date(third, second, first)
    if second.isalpha():
        return dict.fromkeys(DATE_ORDERS, day_first)
    year_first = _build_date(first, second, third) if len(third) <= 2 else None
    return {"dmy": day_first, "mdy": _build_date(third, first, second), "ymd": year_first}


def _parse_year_and_month(first: str, second: str) -> DateCandidates | None:
    for year, month in ((first, second), (second, first)):
        if year.isdigit() and len(year) == 4:
            return dict.fromkeys(DATE_ORDERS, _build_date(year, month, None))
    return None


def _parse_month(text: str) -> int:
    """Return 0 for a word that is not the prefix of a month's name."""
    if text.isdigit():
        return int(text)
    return next((n for n, name in enumerate(MONTHS.split(), 1) if name.startswith(text)), 0)


def _build_date(year_text: str, month_text: str, day_text: str | None) -> datetime.date | None:
    try:
        year, month = int(year_text), _parse_month(month_text)
        if len(year_text) == 2:
            year += 1900 if year >= 69 else 2000  # the POSIX pivot
        day = int(day_text) if day_text else calendar.monthrange(year, month)[1]
        return datetime.date(year, month, day) if 1700 < year < 2200 else None
    except ValueError:
        return None
