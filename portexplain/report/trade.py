"""The report of `explain-trade`."""

import math
from dataclasses import replace

from portexplain.report import shares
from portexplain.report.document import Block, Document
from portexplain.report.table_format import build_sections, build_untruncated_section
from portexplain.results.table import Table
from portexplain.results.trade import TradeExplanation


def build_document(result: TradeExplanation) -> Document:
    return Document(
        title=f"Trades of {result.title}",
        subtitle=result.date,
        blocks=build_sections(result.iter_tables(), {"constraints": _build_constraint_section}),
        summary=shares.build_findings(result.sentences),
        notes=result.notes,
    )


def _build_constraint_section(table: Table) -> list[Block]:
    """Show an infinite gain as its column's `null_text`."""
    rows = [{key: value for key, value in row.items() if value != math.inf} for row in table.rows]
    return build_untruncated_section(replace(table, rows=rows))
