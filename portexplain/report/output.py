"""The entry point that renders a result in any format, and the JSON and CSV serializers."""

import csv
import json
import math
from dataclasses import replace
from io import StringIO
from typing import TYPE_CHECKING, Any

from portexplain.errors import InputError
from portexplain.results.result import Result, Window
from portexplain.results.table import Table

if TYPE_CHECKING:
    from portexplain.report.document import Document

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def render(
    result: Result,
    format: str = "table",
    terminal: bool = False,
    all_rows: bool = False,
    table: str | None = None,
) -> str:
    """Return `result` as text.

    Args:
        format: `table`, `json`, `csv`, `markdown` or `html`.
        terminal: Give `table` the width, encoding and colours of standard output. Otherwise it is
            uncoloured and 80 characters wide.
        all_rows: Do not truncate long tables in `table` and `markdown`.
        table: For `csv`, one of `result.table_names`. By default the first.

    Raises:
        InputError: `format` is unknown.
    """
    # Each format imports only its own renderer, to keep start-up short.
    match format:
        case "json":
            return _format_json(result.to_dict(), indent="") + "\n"
        case "csv":
            return _render_csv(result.select_table(table), result.evaluated_window)
        case "table":
            from portexplain.report.terminal import Terminal

            renderer = Terminal.from_stdout() if terminal else Terminal()
            return renderer.render_document(_build_text_document(result, all_rows))
        case "markdown":
            from portexplain.report.markdown import render_markdown

            return render_markdown(_build_text_document(result, all_rows))
        case "html":
            from portexplain.report.html import render_html

            return render_html(build_document(result), result)
    raise InputError(f"Unknown format {format!r}: use table, json, csv, markdown or html.")


def render_notebook_html(result: Result) -> str:
    """Return the report as an element for a notebook's page, with long tables truncated."""
    from portexplain.report.html import render_fragment

    return render_fragment(build_document(result, all_rows=False))


def build_document(result: Result, all_rows: bool = True) -> Document:
    """Return the report of `result`, with long tables truncated unless `all_rows` is set."""
    from portexplain.report import (
        attribution,
        backtest,
        diff,
        estimator_benchmark,
        recorded_runs,
        selection,
        sensitivity,
        table_layout,
        trade,
    )
    from portexplain.results.attribution import Attribution
    from portexplain.results.backtest import Backtest
    from portexplain.results.diff import Diff
    from portexplain.results.estimator_benchmark import EstimatorBenchmark
    from portexplain.results.recorded_runs import RunsDiff
    from portexplain.results.selection import Selection
    from portexplain.results.sensitivity import Sensitivity
    from portexplain.results.trade import TradeExplanation

    match result:
        case Attribution():
            document = attribution.build_document(result, all_rows)
        case Backtest():
            document = backtest.build_document(result, all_rows)
        case Diff():
            document = diff.build_document(result)
        case EstimatorBenchmark():
            document = estimator_benchmark.build_document(result)
        case RunsDiff():
            document = recorded_runs.build_document(result)
        case Selection():
            document = selection.build_document(result)
        case TradeExplanation():
            document = trade.build_document(result)
        case Sensitivity():
            document = sensitivity.build_document(result)
        case _:
            raise TypeError(f"result has type {type(result).__name__}, which has no report.")
    document = replace(document, title=result.custom_title or document.title)
    return document if all_rows else table_layout.truncate_tables(document)


def _build_text_document(result: Result, all_rows: bool) -> Document:
    """Add the policy's hash and text, which HTML shows with the rest of the provenance."""
    document, provenance = build_document(result, all_rows), result.provenance
    if provenance is None:
        return document
    hashes = (f"SHA-256 of {name}: {digest}" for name, digest in provenance.policy_hashes.items())
    return replace(document, notes=[*document.notes, *hashes], listings=provenance.policies)


def _format_json(value: Any, indent: str) -> str:
    """Return indented JSON in which each container of scalars stays on one line."""
    items = value.values() if isinstance(value, dict) else value
    is_container = isinstance(value, dict | list)
    if not is_container or not any(isinstance(item, dict | list) for item in items):
        return json.dumps(value, allow_nan=False)
    item_indent = indent + "  "
    if isinstance(value, dict):
        prefixes, brackets = [f"{json.dumps(str(key))}: " for key in value], "{}"
    else:
        prefixes, brackets = [""] * len(value), "[]"
    lines = [
        item_indent + prefix + _format_json(item, item_indent)
        for prefix, item in zip(prefixes, items, strict=True)
    ]
    return brackets[0] + "\n" + ",\n".join(lines) + "\n" + indent + brackets[1]


def _render_csv(table: Table, evaluated: Window | None) -> str:
    span = {"evaluate_start": evaluated.start, "evaluate_end": evaluated.end} if evaluated else {}
    buffer = StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_csv_field, [*table.fields, *span]))
    writer.writerows(
        map(_escape_csv_field, [*row, *span.values()]) for row in table.iter_flat_rows()
    )
    return buffer.getvalue()


def _escape_csv_field(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate; blank a non-finite number."""
    if isinstance(value, str):
        value = value.replace("\r", "\\r")  # some readers end a row there, even within quotes
        return f"'{value}" if value.lstrip().startswith(_FORMULA_PREFIXES) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
