"""Number parsing: decimal commas, thousands separators, currency symbols and percent signs."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.errors import InputError
from portexplain.io.parsing.sheet import TEXT, RunFileRef, Sheet, format_option, sample_cells
from portexplain.io.parsing.units import HeadingUnit, resolve_unit

# Builds the error for a cell, from the cell's index and a description of the problem.
ErrorFactory = Callable[[int, str], InputError]

MISSING_MARKERS = pa.array(
    "|.|-|--|\u2013|\u2014|null|none|nan|na|n/a|n.a.|#n/a|#n/a n/a|#na|<na>|nd".split("|"),  # noqa: SIM905
    TEXT,
)
SPACES = r"\s\x{a0}\x{202f}"
CURRENCY = r"(?:US|[ACR]|HK)?\$|[€£¥₹₩]|USD|EUR|GB[PpX]|JPY|CHF|CAD|AUD"
FORMATTED_NUMBER = (
    rf"^(?P<open>\(?)(?P<sign>[-+\x{{2212}}]?)[{SPACES}]*"
    rf"(?P<digits>[\d.,](?:[\d.,'\x{{2019}}{SPACES}]*[\d.,])?)(?P<exponent>(?:[eE][-+]?\d+)?)"
    rf"[{SPACES}]*(?P<suffix>[%kKMB]?)(?P<close>\)?)$"
)
SUFFIX_MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}
MAX_CONTEXT_CELLS = 1 << 18


def parse_numbers(
    cells: pa.ChunkedArray,
    sheet: Sheet,
    make_error: ErrorFactory,
    unit: str | None = None,
    context: pa.ChunkedArray | None = None,
    heading_units: Sequence[HeadingUnit | None] = (None,),
) -> FloatArray:
    """Return a float for each cell, and NaN for a missing value.

    Args:
        unit: "5%" is always 0.05; with "percent", so is "5". With None, a mixture is an error.
        context: Further cells of the column, which decide an ambiguous decimal mark.
        heading_units: The unit in the heading of each of the columns that `cells` concatenates.
    """
    values, is_percent = None, np.zeros(len(cells), dtype=bool)
    # Semicolons suggest a locale in which 1.234 is above a thousand.
    if sheet.decimal == "." or (sheet.decimal is None and sheet.separator != ";"):
        values = _cast_plain(cells, ".")
    if values is None:
        cells = _nullify_missing(cells)
        decimal = infer_decimal_mark(cells, sheet, context)
        values = _cast_plain(cells, decimal)
        if values is None:
            allows_blank = not isinstance(sheet.ref, RunFileRef)
            values, is_percent = _parse_formatted(cells, decimal, make_error, allows_blank)
    units = [resolve_unit(stated, unit) for stated in heading_units]
    if any(units):
        exponents = np.array([each.exponent if each else 0 for each in units])[:, None]
        by_column = values.reshape(len(units), -1)
        # Dividing by 100 rounds correctly, which multiplying by 0.01 does not.
        scaled = by_column * 10.0 ** exponents.clip(min=0) / 10.0 ** (-exponents).clip(min=0)
        return np.where(is_percent, values / 100, scaled.ravel())
    if not is_percent.any():
        return values
    is_bare = ~is_percent & (np.abs(values) > 0)
    if unit is None and is_bare.any():
        minority = is_bare if is_bare.sum() < is_percent.sum() else is_percent
        example = format_option(sheet.ref, "unit", "fraction")
        advice = f"say what a bare number is, as in {example}"
        problem = f"is among values with and without a % sign; {advice}"
        raise make_error(int(minority.argmax()), problem)
    return np.where(is_percent, values / 100, values)


def infer_decimal_mark(
    cells: pa.ChunkedArray, sheet: Sheet, context: pa.ChunkedArray | None = None
) -> str:
    """Return the sheet's decimal mark, or else the one under which more of `cells` are numbers."""
    if sheet.decimal:
        return sheet.decimal
    digits = _extract_digits(sample_cells(_filter_marked(cells)))
    if mark := _find_majority_mark(digits):
        return mark
    is_ambiguous = _match_digits(digits, ".") & _match_digits(digits, ",")
    ambiguous = digits.filter(pa.array(is_ambiguous)).to_pylist()
    if not ambiguous or (sheet.separator != ";" and not any("," in text for text in ambiguous)):
        return "."
    context = (cells if context is None else context)[:MAX_CONTEXT_CELLS]
    if mark := _find_majority_mark(_extract_digits(_filter_marked(context))):
        return mark
    example = format_option(sheet.ref, "decimal", '"."')
    raise sheet.make_error(
        f"the mark in '{ambiguous[0]}' may set off decimals or thousands, and no cell settles it. "
        f'Name the decimal mark, "." or ",", as in {example}.'
    )


def replace_booleans(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace TRUE and FALSE, or yes and no, with 1 and 0."""
    for words, digit in (("true|yes", "1"), ("false|no", "0")):
        cells = pc.replace_substring_regex(cells, rf"(?i)^\s*(?:{words})\s*$", digit)
    return cells


def nullify_matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Replace the cells that match the regular expression `pattern` with null."""
    return pc.if_else(pc.match_substring_regex(cells, pattern), pa.scalar(None, TEXT), cells)


def is_text_column(sheet: Sheet, column: int, rows: IntArray) -> bool:
    """Return whether most of a sample of the column's non-missing cells are not numbers."""
    if sheet.get_floats([column], rows[:1]) is not None:
        return False
    sample = sample_cells(sheet.get_cells(column, rows))
    cells = _nullify_missing(replace_booleans(sample)).drop_null()
    return bool(2 * _match_regex(_strip_currency(cells), FORMATTED_NUMBER).sum() < len(cells))


def _cast_plain(cells: pa.ChunkedArray, decimal: str) -> FloatArray | None:
    """Return None unless every cell is null or a finite number without any formatting."""
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        values = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values


def _parse_formatted(
    cells: pa.ChunkedArray, decimal: str, make_error: ErrorFactory, allows_blank: bool
) -> tuple[FloatArray, BoolArray]:
    """Return the numbers, and which of them have a percent sign."""
    cells = _nullify_missing(_strip_currency(cells))
    groups = pc.extract_regex(cells, FORMATTED_NUMBER)
    opening, sign, digits, exponent, suffix, closing = (
        pc.struct_field(groups, [index]) for index in range(6)
    )
    is_bracketed = _match_regex(opening, ".")
    is_number = _match_digits(digits, decimal) & (is_bracketed == _match_regex(closing, "."))
    is_invalid = cells.is_valid().to_numpy() & ~is_number
    if is_invalid.any():
        index = int(is_invalid.argmax())
        hint = f" with '{decimal}' as the decimal mark" if digits[index].as_py() else ""
        remedy = "correct it or leave the cell blank" if allows_blank else "correct it"
        raise make_error(index, f"is not a number{hint}; {remedy}")
    ungrouped = pc.replace_substring_regex(digits, rf"[^\d{decimal}]", "")
    mantissa = pc.replace_substring(ungrouped, decimal, ".")
    plain = pc.binary_join_element_wise(mantissa, exponent, pa.scalar("", TEXT))
    values = plain.cast(pa.float64()).to_numpy()
    values = np.where(is_bracketed | _match_regex(sign, r"[^+]"), -values, values)
    for letter, multiplier in SUFFIX_MULTIPLIERS.items():
        values[pc.equal(suffix, letter).fill_null(False).to_numpy()] *= multiplier
    if np.isinf(values).any():
        raise make_error(int(np.isinf(values).argmax()), "is not a finite number")
    return values, pc.equal(suffix, "%").fill_null(False).to_numpy()


def _nullify_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(pc.ascii_lower(cells), MISSING_MARKERS)
    return pc.if_else(is_missing, pa.scalar(None, TEXT), cells)


def _strip_currency(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    stripped = pc.replace_substring_regex(cells, CURRENCY, "", max_replacements=1)
    return pc.utf8_trim_whitespace(stripped)


def _filter_marked(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells that contain a dot or a comma."""
    return cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))


def _extract_digits(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    groups = pc.extract_regex(_strip_currency(cells), FORMATTED_NUMBER)
    return pc.struct_field(groups.drop_null(), "digits")


def _find_majority_mark(digits: pa.ChunkedArray) -> str | None:
    dot_count, comma_count = (_match_digits(digits, mark).sum() for mark in ".,")
    return None if dot_count == comma_count else "." if dot_count > comma_count else ","


def _match_digits(digits: pa.ChunkedArray, decimal: str) -> BoolArray:
    """Return which cells are well-formed under this decimal mark. Indian grouping is allowed."""
    grouping = rf"[{',' if decimal == '.' else '.'}'\x{{2019}}{SPACES}]"
    integer = rf"\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{2,3}})*{grouping}\d{{3}}"
    return _match_regex(digits, rf"^(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)$")


def _match_regex(cells: pa.ChunkedArray, pattern: str) -> BoolArray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()
