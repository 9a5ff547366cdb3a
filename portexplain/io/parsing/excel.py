"""Reading a worksheet of an Excel workbook into a Sheet."""

import datetime
import io
import re
import warnings
import zipfile
import zlib
from typing import Any

from portexplain.config.data_models import FileRef
from portexplain.formatting import format_list
from portexplain.io import sources
from portexplain.io.parsing import headers
from portexplain.io.parsing.sheet import Sheet, build_columns, format_option, make_file_error

FORMULA_ELEMENT = re.compile(rb"<(?:\w+:)?f[ >/]")
RECALCULATION_FLAG = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
# In a number format: quoted text, an escaped character or a currency symbol, which are displayed
# as they are; and the padding that _ and * introduce.
FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')
FORMAT_PADDING = re.compile(r"[_*].")


def read_excel(ref: FileRef, content: bytes) -> Sheet:
    from openpyxl import load_workbook

    decimal = ref.decimal or "."
    try:
        # openpyxl warns about styles and extensions, which do not affect values.
        with warnings.catch_warnings(action="ignore"):
            has_formulas, needs_recalculation = _inspect_package(ref, content)
            workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for worksheet in workbook.worksheets:
                worksheet.reset_dimensions()  # some writers record them incorrectly
            uncomputed = {}
            if has_formulas:
                formulas = load_workbook(io.BytesIO(content), read_only=True)
                uncomputed = {
                    each.title: _find_uncomputed(each, formulas[each.title], needs_recalculation)
                    for each in workbook.worksheets
                }
            worksheet = _select_worksheet(ref, workbook, uncomputed)
            rows, has_floats = [], False
            for row in worksheet.iter_rows():
                rows.append([_format_cell(cell, decimal) for cell in row])
                has_floats = has_floats or any(isinstance(cell.value, float) for cell in row)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise make_file_error(ref, f"this is not a readable Excel workbook ({error}).") from error
    if cells := uncomputed.get(worksheet.title):
        raise make_file_error(
            ref,
            f"the formula in {format_list([cell.coordinate for cell in cells], 3)} has no stored "
            "value. Recalculate and save the workbook in Excel or LibreOffice, or write values.",
            cells[0].row,
        )
    # If every number is stored as text, the decimal mark is still to be inferred.
    columns = build_columns(rows, max(map(len, rows)))
    notes = (f"{ref.path.name}: sheet {worksheet.title}.",) if len(workbook.worksheets) > 1 else ()
    return Sheet(ref, columns, decimal=decimal if has_floats else ref.decimal, notes=notes)


def _inspect_package(ref: FileRef, content: bytes) -> tuple[bool, bool]:
    """Return whether the workbook has formulas, and whether its writer requests recalculation."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        sources.check_size(ref.path, sum(member.file_size for member in archive.infolist()))
        names = archive.namelist()
        worksheets = (archive.read(name) for name in names if "worksheets/" in name)
        workbooks = (archive.read(name) for name in names if name.endswith("workbook.xml"))
        return (
            any(map(FORMULA_ELEMENT.search, worksheets)),
            any(map(RECALCULATION_FLAG.search, workbooks)),
        )


def _find_uncomputed(values: Any, formulas: Any, needs_recalculation: bool) -> list[Any]:
    """Return the formula cells that have no stored value, except those in a row of totals."""
    formulas.reset_dimensions()
    cells = []
    for value_row, formula_row in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        label = next((str(cell.value) for cell in value_row if cell.value is not None), "")
        if headers.normalize_name(label) not in headers.SUMMARY:
            pairs = zip(value_row, formula_row, strict=True)
            cells += [value for value, formula in pairs if formula.data_type == "f"]
    # XlsxWriter stores 0 for every formula.
    if needs_recalculation and all(cell.value == 0 for cell in cells):
        return cells
    # A formula whose stored value is the empty string has the type "str".
    return [cell for cell in cells if cell.value is None and cell.data_type != "str"]


def _select_worksheet(ref: FileRef, workbook: Any, uncomputed: dict[str, list[Any]]) -> Any:
    worksheets = {
        worksheet.title: worksheet
        for worksheet in workbook.worksheets
        if uncomputed.get(worksheet.title)
        or any(value is not None for row in worksheet.values for value in row)
    }
    if not worksheets:
        raise make_file_error(ref, "the workbook is empty.")
    candidates = [
        title
        for title, worksheet in worksheets.items()
        if len(worksheets) == 1 or uncomputed.get(title) or _has_numbers(worksheet)
    ]
    if ref.sheet is None and len(candidates) == 1:
        return worksheets[candidates[0]]
    if ref.sheet not in worksheets:
        titles = list(worksheets)
        example = format_option(ref, "sheet", (candidates or titles)[0])
        raise make_file_error(
            ref, f"its sheets are {format_list(titles)}. Name one, as in {example}."
        )
    return worksheets[ref.sheet]


def _has_numbers(worksheet: Any) -> bool:
    values = (value for row in worksheet.values for value in row)
    return any(re.fullmatch(r"[-\d., ]+", str(value)) for value in values)


def _format_cell(cell: Any, decimal: str) -> str:
    """Return a number with the scale and the percent sign that Excel displays."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    number_format, suffix = cell.number_format, ""
    if "%" in number_format:
        # The suffix stops `unit: percent` from dividing such a cell twice.
        suffix = "%" if "%" in FORMAT_PADDING.sub("", number_format) else ""
        if "%" in FORMAT_PADDING.sub("", FORMAT_LITERAL.sub("0", number_format)):
            value *= 100
    return repr(value).removesuffix(".0").replace(".", decimal) + suffix
