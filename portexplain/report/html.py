"""Renders a document and its charts as one self-contained HTML file."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from portexplain.report.document import (
    Bullets,
    Document,
    Heading,
    Paragraph,
    escape_control_characters,
    split_listing,
)
from portexplain.report.overview import build_change_figures, build_key_figures, build_overview
from portexplain.report.page import (
    Topic,
    arrange_sections,
    mark_substitutes,
    split_collapsible_runs,
)
from portexplain.report.shares import build_findings
from portexplain.report.table_layout import split_table
from portexplain.results.attribution import Attribution
from portexplain.results.backtest import Backtest
from portexplain.results.diff import Diff
from portexplain.results.estimator_benchmark import EstimatorBenchmark
from portexplain.results.result import Result
from portexplain.results.sensitivity import Sensitivity
from portexplain.results.shares import SharesResult

PAGE_WIDTH = 135  # the characters that fit across a printed page


def render_html(document: Document, result: Result) -> str:
    """Return the page in ASCII, so that it is valid in any encoding that a reader assumes."""
    charts = _render_charts(result)
    context: dict[str, Any] = {"provenance": result.provenance, "options": _format_options(result)}
    if isinstance(result, Attribution | Backtest):
        template_name = "policy.html"
        context |= _build_policy_context(document, result, charts)
    else:
        template_name = "report.html"
        context["key_figures"] = build_change_figures(result) if isinstance(result, Diff) else []
    template = _create_environment().get_template(template_name)
    page = template.render(context, document=document, charts=charts)
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _build_policy_context(
    document: Document, result: Attribution | Backtest, charts: Mapping[str, Sequence[object]]
) -> dict[str, Any]:
    overview = build_overview(result)
    displayed = {*overview.warnings, *overview.drawdown, *overview.noise}
    return {
        "key_figures": build_key_figures(result),
        "overview": overview,
        "findings": build_findings([text for text in result.sentences if text not in displayed]),
        "sections": arrange_sections(
            mark_substitutes(document.blocks, result.substitute_names), charts
        ),
        "is_active": isinstance(result, Attribution) and result.absent == "benchmark",
        "has_shares": isinstance(result, Attribution),
        "Topic": Topic,
    }


def render_fragment(document: Document) -> str:
    """Return one element without scripts, whose styles apply only inside it."""
    return _create_environment().get_template("fragment.html").render(document=document)


def _render_charts(result: Result) -> Mapping[str, Sequence[object]]:
    """Return the charts by section heading, importing matplotlib only if `result` has any."""
    if not isinstance(result, Backtest | SharesResult | EstimatorBenchmark | Sensitivity):
        return {}
    from portexplain.report.charts.sections import render_chart_sections

    return render_chart_sections(result)


def _format_options(result: Result) -> str:
    options = {"--seed": str(result.run.seed)} if isinstance(result, SharesResult) else {}
    options |= result.provenance.options if result.provenance else {}
    return " ".join(
        f"{name} {shlex.quote(value)}" if value else name for name, value in options.items()
    )


@cache
def _create_environment() -> Environment:
    """Return the Jinja environment, which escapes every value that is not `Markup`."""
    environment = Environment(
        loader=PackageLoader("portexplain.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_finalize_value,
    )
    environment.tests["heading"] = lambda block: isinstance(block, Heading)
    environment.tests["paragraph"] = lambda block: isinstance(block, Paragraph)
    environment.tests["bullets"] = lambda block: isinstance(block, Bullets)
    environment.filters["subtables"] = partial(split_table, page_width=PAGE_WIDTH)
    environment.globals["split_collapsible_runs"] = split_collapsible_runs
    environment.filters["lines"] = split_listing
    return environment


def _finalize_value(value: Any) -> Any:
    """Round a float, which in a template is a CSS length, and escape control characters."""
    if isinstance(value, float):
        return round(value, 2)
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_control_characters(value)
    return value
