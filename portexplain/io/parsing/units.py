"""Units that a heading states, as in `Weight (%)`, `return_bps` or `Amount (USD 000s)`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from portexplain.formatting import format_list


class HeadingUnit(NamedTuple):
    name: str
    exponent: int  # a cell is multiplied by this power of ten


PERCENT = HeadingUnit("percent", -2)
BASIS_POINTS = HeadingUnit("basis points", -4)
CURRENCY = r"[$€£¥₹]|usd|eur|gbp|jpy|chf|cad|aud|cny|rmb|hkd|inr"
# The patterns match the whole of a unit's text, once any currency is removed.
UNIT_PATTERNS = {
    PERCENT: r".*%.*|pct|perc|per ?cent(?:age)?(?: points)?",
    BASIS_POINTS: r"bps?|basis[ _]?points?",
    HeadingUnit("thousands", 3): r"k|['\u2019]?000'?s?|x? ?1,?000s?|thousands?|千元",
    HeadingUnit("lakhs", 5): r"lakhs?|lacs?",
    HeadingUnit("millions", 6): r"mm?|mn|mln|mio|mil|millions?",
    HeadingUnit("crores", 7): r"cr|crores?",
    HeadingUnit("billions", 9): r"bn|billions?",
}
BRACKETED = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")
# Without brackets, a short suffix such as `_m` is too often something else, and `pct_change` is a
# fraction in pandas.
SUFFIX = re.compile(
    rf"(?<=\w)[ _,]+(?:in[ _])?(pct|percent|bps?|basis[ _]points|(?:(?:{CURRENCY})[ _]?)?"
    rf"(?:thousands|millions|billions|000s|mn|bn)|(?:{CURRENCY})[ _]?(?:k|mm?)?|shares)$",
    re.IGNORECASE,
)
PERCENT_SIGN = re.compile(r"^%\s*|\s*(?:\bin )?(?<![\d])%$|(?<=\s)%(?= of )")


@lru_cache(maxsize=1 << 14)
def _split_unit(heading: str, allow_suffix: bool) -> tuple[str, str]:
    """Return `heading` without its unit, and the unit's text in lower case."""
    matches = [*BRACKETED.finditer(heading), *(SUFFIX.finditer(heading) if allow_suffix else ())]
    for match in matches:
        text = match[1].strip().casefold()
        if _parse_unit(text) or re.fullmatch(rf"(?:in )?(?:{CURRENCY}|shares)", text):
            return (heading[: match.start()] + heading[match.end() :]).strip(), text
    if PERCENT_SIGN.search(heading):
        return PERCENT_SIGN.sub("", heading), "%"
    if allow_suffix and re.match(r"(?i)(?:percent|pct)[ _]of[ _]", heading):
        return heading, "%"
    return heading, ""


def _parse_unit(text: str) -> HeadingUnit | None:
    if re.search(r"\d ?%", text):  # a parameter, as in `VaR (95%)`
        return None
    text = re.sub(rf"\bin |\bof\b|shares|(?:us)?(?:{CURRENCY})", "", text).strip(" _,.")
    return next((unit for unit, each in UNIT_PATTERNS.items() if re.fullmatch(each, text)), None)


def find_unit(heading: str, allow_suffix: bool = True) -> HeadingUnit | None:
    """Return the unit that `heading` states.

    Args:
        allow_suffix: False for a heading that may be a ticker, such as `LSE_BP`.
    """
    text = _split_unit(heading, allow_suffix)[1]
    return _parse_unit(text) if text else None


def strip_unit(heading: str, allow_suffix: bool = True) -> str:
    """Return `heading` without its unit or currency."""
    return _split_unit(heading, allow_suffix)[0] or heading


def find_volume_unit(heading: str) -> str | None:
    """Return "money" or "shares" if `heading` states one, as in `Volume (USD)`."""
    text = _split_unit(heading, True)[1]
    return "shares" if "shares" in text else "money" if re.search(CURRENCY, text) else None


def resolve_unit(stated: HeadingUnit | None, option: str | None) -> HeadingUnit | None:
    """Combine a heading's unit with the `unit` option, which can override only percent."""
    if option not in ("percent", "fraction") or stated not in (None, PERCENT):
        return stated
    return PERCENT if option == "percent" else None


def describe_units(file_name: str, headings: Iterable[str], option: str | None) -> list[str]:
    """Return a note that names the `headings` whose own unit scales their values, if any."""
    scaled = [
        f"{heading} in {unit.name}"
        for heading in headings
        if (unit := find_unit(heading)) and resolve_unit(unit, option)
    ]
    return [f"{file_name}: read {format_list(scaled, 4)}."] if scaled else []
