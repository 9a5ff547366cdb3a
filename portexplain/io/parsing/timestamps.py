"""Converting timestamps with a UTC offset, and Unix epochs, to dates in a time zone."""

import datetime
import re
import zoneinfo
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from portexplain.io.parsing.sheet import Sheet, format_option

DateArray = NDArray[np.datetime64]

# Nine or more digits, or a float in the notation that R and Arrow use for such a number.
EPOCH = re.compile(r"-?(?:[1-9]\d{8,18}(?:\.\d+)?|[1-9](?:\.\d+)?e\+?(?:0?[89]|1[0-8]))", re.I)
# Each unit applies to the columns whose largest magnitude is below its bound.
EPOCH_UNITS = (
    (1e11, 1, "seconds"),
    (1e14, 10**3, "milliseconds"),
    (1e17, 10**6, "microseconds"),
    (np.inf, 10**9, "nanoseconds"),
)
MAX_EPOCH_SECONDS = 7e9  # in 2191
TIME_WITH_OFFSET = re.compile(
    r"(?:[T_]|,? +)(?P<hour>\d{1,2}):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" *(?P<meridiem>[ap]m)? *(?=[-+zug])(?:z|utc|gmt)? *"
    r"(?:(?P<sign>[-+])(?P<hours>\d{1,2}?):?(?P<minutes>\d\d)??)?(?: *\(.*\)|\[.*\]| [a-z]+)?$",
    re.IGNORECASE,
)
HOUR = 3600
DAY = 24 * HOUR
# Midnight at UTC+13 to UTC+0:30, in seconds since midnight UTC.
LOCAL_MIDNIGHTS = np.arange(11 * HOUR, DAY, HOUR // 2)
# The opening and closing times of New York, in summer and in winter.
SESSION_TIMES = np.array([13.5, 14.5, 20, 21]) * HOUR
EXAMPLE_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Asia/Dubai"),
    *("Asia/Karachi", "Asia/Kolkata", "Asia/Bangkok", "Asia/Shanghai", "Asia/Tokyo"),
    *("Australia/Sydney", "Pacific/Auckland"),
)


def convert_epochs(sheet: Sheet, texts: Sequence[str]) -> tuple[DateArray, tuple[str, ...]]:
    """Return the date of each epoch in `texts`, and notes. The largest one determines the unit."""
    values = np.array([float(text) for text in texts])
    magnitudes = np.sort(np.abs(values))
    divisor, unit = next(each[1:] for each in EPOCH_UNITS if magnitudes[-1] < each[0])
    if magnitudes[-1] / divisor > MAX_EPOCH_SECONDS:
        raise sheet.make_error(f"{magnitudes[-1]:.0f} is not a date, as an epoch in {unit}.")
    if (magnitudes[1:] > 100 * magnitudes[:-1]).any():
        raise sheet.make_error(
            f"its epochs {magnitudes[0]:.0f} and {magnitudes[-1]:.0f} have different units. "
            "Convert them to one unit."
        )
    # Rounding removes the error of a float that holds nanoseconds.
    seconds = np.floor(np.round(values / divisor, 4)).astype(np.int64)
    dates, zone = _convert_instants(sheet, seconds, texts, np.ones(len(texts), dtype=bool))
    return dates, (f"{sheet.ref.path.name}: epochs in {unit} are read as dates in {zone}.",)


def apply_timezone(
    sheet: Sheet, texts: Sequence[str], dates: DateArray
) -> tuple[DateArray, tuple[str, ...]]:
    """Return the dates of `texts` in the file's `timezone`, and notes.

    `dates` are the dates as written. They are kept for a text without a UTC offset, and without
    `timezone` for a text with a non-zero offset.
    """
    name, timezone = sheet.ref.path.name, sheet.ref.timezone
    times = {
        index: _parse_time(match)
        for index, text in enumerate(texts)
        if len(text) > len("2021-03-17") and (match := TIME_WITH_OFFSET.search(text))
    }
    if not times:
        note = f"{name}: `timezone` is not used, because no date has a UTC offset."
        return dates, (note,) if timezone else ()
    indices = np.array(list(times))
    local_seconds, offsets = np.array(list(times.values())).T
    # At the same time of day as +01:00, +00:00 is the winter time of London or Lisbon.
    is_winter_time = np.isin(local_seconds, local_seconds[offsets == HOUR])
    if timezone is None and ((offsets != 0) | is_winter_time).all():
        return dates, ()
    seconds = dates[indices].astype(np.int64) * DAY + local_seconds
    is_utc = offsets == 0
    seconds -= offsets if timezone else 0
    dates = dates.copy()
    dates[indices], zone = _convert_instants(sheet, seconds, [texts[i] for i in times], is_utc)
    return dates, (f"{name}: timestamps are read as dates in {zone}.",)


def _parse_time(match: re.Match[str]) -> tuple[int, int]:
    """Return the time of day and the UTC offset, both in seconds."""
    hour = int(match["hour"])
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].lower() == "pm")
    offset = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * 60
    seconds = hour * HOUR + int(match["minute"]) * 60 + int(match["second"] or 0)
    return seconds, -offset if match["sign"] == "-" else offset


def _convert_instants(
    sheet: Sheet, seconds: NDArray[np.int64], texts: Sequence[str], is_utc: NDArray[np.bool_]
) -> tuple[DateArray, str]:
    """Return the dates of `seconds` since 1970, and the name of the zone that they are in."""
    instants, timezone = seconds.astype("datetime64[s]"), sheet.ref.timezone
    if timezone is None:
        _check_not_local_midnights(sheet, seconds, texts, is_utc)
    if timezone is None or (is_utc.all() and not (seconds % DAY).any()):
        return instants.astype("datetime64[D]"), "UTC"
    local = pd.DatetimeIndex(instants, tz="UTC").tz_convert(timezone).tz_localize(None)
    return local.to_numpy().astype("datetime64[D]"), timezone


def _check_not_local_midnights(
    sheet: Sheet, seconds: NDArray[np.int64], texts: Sequence[str], is_utc: NDArray[np.bool_]
) -> None:
    times = seconds % DAY
    if np.mean(times % (HOUR // 2) != 0) > 0.9:  # the times of trades
        return
    dates = (seconds // DAY).astype("datetime64[D]")
    is_session_time = np.isin(times, SESSION_TIMES) & np.is_busday(dates)
    is_ambiguous = is_utc & np.isin(times, LOCAL_MIDNIGHTS) & ~is_session_time
    if not is_ambiguous.any():
        return
    index = int(is_ambiguous.argmax())
    next_date = dates[index] + np.timedelta64(1, "D")
    zone = _find_midnight_zone(seconds[is_ambiguous])
    raise sheet.make_error(
        f"'{texts[index][:40]}' is on {dates[index]} in UTC, but may be the local midnight of "
        f"{next_date}. Name the time zone of its dates, as in "
        f"{format_option(sheet.ref, 'timezone', zone)}, or `timezone: UTC` for {dates[index]}."
    )


def _find_midnight_zone(seconds: NDArray[np.int64]) -> str:
    """Return the one of EXAMPLE_ZONES in which most of a sample of `seconds` are midnights."""
    sample = seconds[:: 1 + len(seconds) // 50].tolist()

    def count_midnights(name: str) -> int:
        zone = zoneinfo.ZoneInfo(name)
        times = (datetime.datetime.fromtimestamp(each, zone).time() for each in sample)
        return sum(time == datetime.time() for time in times)

    return max(EXAMPLE_ZONES, key=count_midnights)
