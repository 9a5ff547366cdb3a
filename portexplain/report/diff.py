"""The report of `diff`."""

from dataclasses import replace

from portexplain.report import checks, shares
from portexplain.report.document import Block, Bullets, Document, Paragraph
from portexplain.report.table_format import (
    Layout,
    TableFormatter,
    build_caption,
    build_sections,
    build_untruncated_section,
)
from portexplain.results.diff import Diff
from portexplain.results.shares import Player
from portexplain.results.table import Table

MAX_MOVES, TRUNCATED_MOVE_COUNT = 20, 15


def build_document(result: Diff) -> Document:
    layouts: dict[str, Layout] = {
        "shares": lambda table: _build_share_section(result, table),
        "bootstrap": build_untruncated_section,
        "edits": lambda table: _build_edit_section(result, table),
        "interactions": shares.build_interaction_section,
        "share_moves": lambda table: _build_share_move_section(result, table),
        "window_means": build_untruncated_section,
        "window_shares": build_untruncated_section,
    }
    blocks = build_sections(result.iter_tables(), layouts)
    if not (result.players or result.old_error):
        blocks.insert(0, Paragraph("No edits: the two versions are the same policy."))
    return Document(
        title=f"Change from {result.title.replace(' -> ', ' to ')}",
        subtitle=shares.format_subtitle(result),
        blocks=blocks,
        summary=[
            *([Bullets(warnings, "warning")] if (warnings := result.list_warnings()) else []),
            *checks.build_loosened_section(result.loosened),
            *shares.build_findings(result.sentences),
        ],
        verdict=shares.build_verdict(result),
        notes=list(shares.iter_run_notes(result)),
    )


def _build_share_section(result: Diff, table: Table) -> list[Block]:
    description = f"{table.description} {shares.describe_intervals(result)}".strip()
    return build_untruncated_section(replace(table, description=description))


def _build_edit_section(result: Diff, table: Table) -> list[Block]:
    blocks = build_untruncated_section(table)
    if joined_players := [player for player in result.sort_players() if player.joined_because]:
        blocks.append(Bullets([_describe_joined_edits(player) for player in joined_players]))
    return blocks


def _describe_joined_edits(player: Player) -> str:
    paths = " and ".join(edit.path for edit in player.edits)
    return f"{paths} are joined into one player: {(player.joined_because or '').rstrip('.')}."


def _build_share_move_section(result: Diff, table: Table) -> list[Block]:
    formatter, rows = TableFormatter(table), table.sort_rows()
    count = TRUNCATED_MOVE_COUNT if len(rows) > MAX_MOVES else MAX_MOVES
    kept_names = shares.select_largest_rows(rows, (m.name for m in result.metrics), count)
    truncated_rows = None
    if omitted := [row for row in rows if row["name"] not in kept_names]:
        truncated_rows = [formatter.format_row(row) for row in rows if row["name"] in kept_names]
        truncated_rows.append(formatter.format_remainder(omitted))
    display_rows = [formatter.format_row(row) for row in rows]
    return [*build_caption(table), formatter.build_table(display_rows, truncated_rows)]
