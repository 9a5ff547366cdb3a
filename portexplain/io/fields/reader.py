"""Reading named fields of a selection, with a record of those that were used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.panel import UNNAMED, Panel
from portexplain.io.parsing.selection import StockSelection
from portexplain.io.parsing.sheet import format_option
from portexplain.io.parsing.units import resolve_unit

# CRSP gives the reason for a missing value as a letter, as SAS's `.B`, or as one of these numbers.
CRSP_LETTER_CODE = r"^\s*\.?[A-EPST]\s*$"
CRSP_MISSING_CODE = rf"{CRSP_LETTER_CODE}|^\s*-(?:44|55|66|77|88|99)(?:\.0*)?\s*$"
OPERATOR = re.compile(r"\s*([*/])\s*")
CONSTANT = re.compile(r"[1-9]\d*")


@dataclass(eq=False)
class FieldReader:
    """Reads frames of shape (dates, stocks). `ref` is the policy's file or directory."""

    ref: FileRef
    selection: StockSelection
    used_fields: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @property
    def panel(self) -> Panel:
        return self.selection.panel

    def find_field(self, preferred: Sequence[str]) -> str | None:
        """Return the first of `preferred` that is present and not a column of text."""
        name = self.panel.find_field(preferred)
        is_usable = name is not None and name in self.panel.list_numeric_fields([name])
        return name if is_usable else None

    def read_field(self, name: str, unit: str | None = None) -> pd.DataFrame:
        """Read one field, applying its heading's unit and CRSP's conventions."""
        self.used_fields.add(name)
        key, pattern = headers.normalize_heading(name), None
        if key in headers.CRSP_RETURN:
            pattern = CRSP_LETTER_CODE if unit == "percent" else CRSP_MISSING_CODE
        elif key in headers.VOLUME and self.panel.find_field(headers.CRSP_PRICE):
            pattern = CRSP_MISSING_CODE
        frame = self.selection.read_field(name, unit, missing_pattern=pattern)
        if pattern is not None and self.panel.find_field(headers.PERMANENT_ID):
            self.notes.append(f"CRSP's codes in {name} are missing values")
        columns = self.panel.columns[name].values()
        stated_units = {self.panel.find_heading_unit(name, column) for column in columns}
        for stated in sorted(filter(None, stated_units)):
            if resolve_unit(stated, unit):
                self.notes.append(f"{name or 'values'} read in {stated.name}, as the heading says")
        if key in headers.CRSP_PRICE and (frame <= 0).sum(axis=None) > 0:
            self.notes.append(f"a negative {name} is CRSP's bid-ask midpoint, and 0 is missing")
            return frame.abs().where(frame != 0)
        return frame

    def read_expression(self, unit: str | None = None) -> pd.DataFrame | None:
        """Evaluate a `column` such as `close * adj_factor`; return None if it is not a product."""
        expression = self.ref.column or ""
        first, *rest = OPERATOR.split(expression)
        if not rest or UNNAMED in self.panel.columns or self.panel.match_field(expression):
            return None
        result = self.read_field(self._match_operand(first), unit)
        for operator, operand in zip(rest[::2], rest[1::2], strict=True):
            values: pd.DataFrame | int
            if CONSTANT.fullmatch(operand):
                values = int(operand)
            else:
                values = self.read_field(self._match_operand(operand))
                values = values.where(values != 0) if operator == "/" else values
            result = result * values if operator == "*" else result / values
        return result

    def _match_operand(self, operand: str) -> str:
        name = self.panel.match_field(operand)
        if name is None:
            raise self.make_error(
                f"`column` names {operand}, but its columns are "
                f"{format_list(list(self.panel.columns))}."
            )
        return name

    def list_notes(self) -> list[str]:
        """Return the conversions that were applied, and the fields that were not read."""
        ignored = [
            name
            for name in self.panel.columns
            if name not in self.used_fields
            and headers.normalize_name(name) not in headers.PERMANENT_ID + headers.SECONDARY_ID
        ]
        return self.notes + ([f"ignored {format_list(ignored, 12)}"] if ignored else [])

    def format_option(self, key: str, value: str) -> str:
        return format_option(self.ref, key, value)

    def make_error(self, message: str) -> InputError:
        return self.panel.block.sheet.make_error(message)
