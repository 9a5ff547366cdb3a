"""Markdown as a comment on GitHub or GitLab: its size, and what the services would link."""

import re

import pytest
from markdown_it import MarkdownIt

from portexplain.report.markdown import escape_inline
from portexplain.report.output import render
from portexplain.results.result import Provenance
from tests.report import examples

COMMENT_LIMIT = 65_536
REFERENCES = [
    *("@octocat", "@org/team", "a@example.com", "#12", "owner/repo#12", "GH-12", "gl-12"),
    *("!12", "&12", "$12", "~bug", '%"v1"', "[issue:12]", "*iteration:12"),
    *("https://example.com/a_b", "www.example.com", "a5c3785", "a5c3785...b6d4896"),
]


@pytest.mark.parametrize("template", ["{}", "See ({}).", "a|{}|b", "`{}`", "\\{}\\", "**{}**"])
@pytest.mark.parametrize("reference", REFERENCES)
def test_reference_is_rendered_literally_inside_code(reference, template):
    text = template.format(reference)
    (line,) = MarkdownIt().parseInline(escape_inline(text))
    assert "".join(token.content for token in line.children) == text
    assert any(reference in t.content for t in line.children if t.type == "code_inline")


def test_plain_names_and_numbers_are_unchanged():
    text = "long_only BRK.B -0.25% 0.000000125 1,234,567 2021-01-04"
    assert escape_inline(text) == text


def test_long_tables_are_cut_and_the_findings_and_checks_are_kept():
    result = examples.build_backtest([f"{'x' * 40}{index}" for index in range(2000)])
    text = render(result, "markdown", all_rows=True)
    omitted_count = int(re.search(r"omits ([\d,]+) rows of Holdings", text)[1].replace(",", ""))
    assert COMMENT_LIMIT * 0.8 < len(text) <= COMMENT_LIMIT
    assert text.count(f"\n| {'x' * 40}") + omitted_count == 2000
    assert "= Policy" in text


def test_long_listing_is_cut_inside_its_fence():
    provenance = Provenance(policies={"policy.yaml": "# @octocat\n" * 20_000})
    checks = (examples.build_check("failed"),)
    result = examples.build_diff().model_copy(update={"provenance": provenance, "checks": checks})
    text = render(result, "markdown")
    assert len(text) <= COMMENT_LIMIT
    assert text.endswith("# @octocat\n```\n") and "lines of policy.yaml" in text
    assert "Checks: 1 failed." in text and "### What changed" in text


@pytest.mark.parametrize("filler", ["*", "@a|", "\0"])
def test_oversized_findings_leave_room_for_the_checks(filler):
    long_text = filler * 70_000
    changes = {
        "custom_title": long_text,
        "sentences": ("The first finding.", *[long_text[:5000]] * 60),
        "notes": (long_text[:5000],) * 30,
        "checks": (examples.build_check("failed"),),
    }
    text = render(examples.build_attribution().model_copy(update=changes), "markdown")
    assert len(text) <= COMMENT_LIMIT
    assert "The first finding." in text and "Checks: 1 failed." in text
    assert "characters omitted" in text and "items of" in text
