"""The report of `select`."""

from dataclasses import replace

from portexplain.formatting import format_count
from portexplain.report import shares
from portexplain.report.document import Block, Document, Paragraph
from portexplain.report.table_format import build_sections, build_untruncated_section
from portexplain.results.selection import Selection
from portexplain.results.table import Table

_INTERRUPTED = "Interrupted: these are the drops so far. Run the command again to finish."


def build_document(result: Selection) -> Document:
    window = shares.format_window(result.choice_window)
    layouts = {"steps": lambda table: _build_step_section(result, table)}
    return Document(
        title=f"Players to drop from {result.title}",
        subtitle=f"Chosen on {window} · {format_count(result.backtests, 'backtest')}",
        blocks=build_sections(result.iter_tables(), layouts),
        summary=shares.build_findings(result.sentences),
        verdict=[Paragraph(_INTERRUPTED, "warning")] if result.interrupted else [],
        notes=result.notes,
    )


def _build_step_section(result: Selection, table: Table) -> list[Block]:
    """Number the dropped players, and put each metric's two windows side by side."""
    rows = [
        {**row, "dropped": f"{row['step']}. {row['dropped']}" if row["dropped"] else "As written"}
        for row in table.rows
    ]
    metric_names = [
        f"{metric.name}_{window}" for metric in result.metrics for window in ("choice", "later")
    ]
    table = replace(table, rows=rows).select_columns(["dropped", "share", *metric_names])
    return build_untruncated_section(table)
