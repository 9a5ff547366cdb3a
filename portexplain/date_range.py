"""The argument of `evaluate`: two dates, either of which may be omitted."""

import datetime
from dataclasses import dataclass
from typing import Self

from portexplain.errors import InputError
from portexplain.flags import format_option

type DateLike = datetime.date | str | None
type DateRangeLike = str | tuple[DateLike, DateLike]


class DateRangeError(InputError):
    """The range is malformed, or lies outside a window. It is never a fault of the policy."""


@dataclass(frozen=True)
class DateRange:
    """Inclusive bounds. None is the window's own."""

    start: datetime.date | None = None
    end: datetime.date | None = None

    @classmethod
    def parse(cls, value: DateRangeLike | None) -> Self | None:
        """Read "START:END" or a pair of dates, and pass None through."""
        if value is None:
            return None
        option = format_option("evaluate", value)
        try:
            start, end = map(_parse_bound, value.split(":") if isinstance(value, str) else value)
        except TypeError, ValueError:
            raise DateRangeError(
                f"{option}: expected START:END, such as 2020-02-19:2020-03-23. Either date may be "
                "omitted."
            ) from None
        if start and end and start >= end:
            raise DateRangeError(f"{option}: START must be before END.")
        return cls(start, end)

    def __str__(self) -> str:
        return f"{self.start or ''}:{self.end or ''}"


def parse_iso_date(value: datetime.date | str) -> datetime.date:
    """Return the date of a date, a timestamp or ISO text. Raises ValueError."""
    return datetime.datetime.fromisoformat(str(value)).date()


def _parse_bound(value: DateLike) -> datetime.date | None:
    text = "" if value is None else str(value).strip()
    return parse_iso_date(text) if text else None
