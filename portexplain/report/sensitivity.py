"""The report of `sensitivity`."""

from dataclasses import replace

from portexplain.errors import INTERRUPTED_EXIT_CODE
from portexplain.formatting import format_count
from portexplain.report import shares
from portexplain.report.document import Block, Bullets, Document, Heading, Paragraph
from portexplain.report.table_format import build_section, build_untruncated_section
from portexplain.results.sensitivity import Sensitivity
from portexplain.results.table import Table

_RANGE_NOTE = (
    "A range holds 95% of the change over paired resamples of the periods. * marks a change that "
    "differs from zero after correcting for the number of variants."
)
_INTERRUPTED = "Interrupted: these are the variants so far. Run the command again to finish."


def build_document(result: Sensitivity) -> Document:
    blocks = [block for table in result.iter_tables() for block in _build_section(result, table)]
    failures = [
        f"{sweep.label} at {sweep.format_value(variant.value)}: {variant.reason}."
        for sweep, variant in result.iter_variants()
        if variant.status
    ]
    is_interrupted = result.exit_code == INTERRUPTED_EXIT_CODE
    subject = f" to {result.parameters[0].label}" if len(result.parameters) == 1 else ""
    return Document(
        title=f"Sensitivity of {result.title}{subject}",
        subtitle=format_subtitle(result),
        blocks=[*blocks, Heading("Not scored"), Bullets(failures)] if failures else blocks,
        summary=shares.build_findings(result.sentences),
        verdict=[Paragraph(_INTERRUPTED, "warning")] if is_interrupted else [],
        notes=[_RANGE_NOTE, *result.notes],
    )


def format_subtitle(result: Sensitivity) -> str:
    variants = format_count(len([*result.iter_variants()]), "variant")
    step = "" if result.step is None else f", down and up by {100 * result.step:g}%"
    return f"{shares.format_window(result.window)} · {variants}{step}"


def _build_section(result: Sensitivity, table: Table) -> list[Block]:
    """Show the values in their unit. A sweep has one parameter, which heads its values."""
    rows = [
        {**row, **{key: row["sweep"].format_value(row[key]) for key in ("as_written", "value")}}
        for row in table.rows
    ]
    if not result.is_sweep:
        return build_section(replace(table, rows=rows))
    _, _, value_column, *others = table.columns
    columns = [replace(value_column, label=result.parameters[0].label), *others]
    return build_untruncated_section(replace(table, columns=columns, rows=rows))
