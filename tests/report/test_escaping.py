"""Users' text stays text in every format."""

import csv
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from portexplain.report.junit import render_junit
from portexplain.report.output import render
from portexplain.report.plot import render_plot
from tests.report import examples
from tests.report.examples import MARKUP_NAMES

PLAIN_NAMES = [f"N{k}" for k in range(len(MARKUP_NAMES))]


class ParsedPage(HTMLParser):
    """The tags of a page, and the text of its row headers, cells and list items."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self._is_in_text_element = [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag in ("th", "td", "li"):
            self.texts.append("")
            self._is_in_text_element = True

    def handle_endtag(self, tag):
        self._is_in_text_element &= tag not in ("th", "td", "li")

    def handle_data(self, data):
        if self._is_in_text_element:
            self.texts[-1] += data


def parse_markdown(text):
    return ParsedPage(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


def render_and_parse(result, format):
    text = render(result, format)
    return ParsedPage(text) if format == "html" else parse_markdown(text)


@pytest.mark.parametrize("format", ["html", "markdown"])
@pytest.mark.parametrize("build", examples.BUILDERS)
def test_names_render_literally_and_add_no_elements(build, format):
    page, plain = (
        render_and_parse(build(["idle", *MARKUP_NAMES]), format),
        render_and_parse(build(["idle", *PLAIN_NAMES]), format),
    )
    for tag in ("script", "img", "em", "code", "a", "td", "li"):
        # Wider names may split a table differently, and Markdown quotes a mention as code.
        if (format, tag) not in (("html", "td"), ("markdown", "code")):
            assert page.tags.count(tag) == plain.tags.count(tag), tag
    for name in MARKUP_NAMES:
        assert any(text.endswith(name) for text in page.texts), name


@pytest.mark.parametrize(
    "start", ["# a", "- a", "+ a", "1. a", "2) a", "> a", "---", "/close", "~~a~~"]
)
def test_sentence_cannot_start_a_markdown_block(start):
    result = examples.build_attribution().model_copy(update={"sentences": (start,)})
    text = render(result, "markdown")
    assert start in parse_markdown(text).texts
    assert "- /close" not in text


def test_terminal_prints_names_literally():
    lines = render(examples.build_attribution(MARKUP_NAMES)).splitlines()
    for name in MARKUP_NAMES:
        assert any(line.startswith(f"{name} ") for line in lines), name
        assert f"• {name} is named in a sentence." in lines


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_control_characters_are_escaped(format):
    text = render(examples.build_attribution(["a\x1b[2Jb", "two\nlines"]), format)
    assert "\x1b" not in text and "two\nlines" not in text
    assert "x1b" in text


def test_csv_escapes_formulas_but_not_negative_numbers():
    names = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", 'a,"b"', "a\r=1"]
    result = examples.build_attribution(names)
    header, *rows = csv.reader(io.StringIO(render(result, "csv")))
    expected = ["'=1+1", "'+1", "'-A1", "'@SUM(A1)", "'\t=1", 'a,"b"', r"a\r=1"]
    assert [row[0] for row in rows[: len(names)]] == expected
    shares = [float(row[header.index("sharpe")]) for row in rows]
    assert shares == [player.shares["sharpe"].value for player in result.players]
    assert min(shares) < 0


def test_svg_plot_holds_names_as_text():
    svg = ElementTree.fromstring(render_plot(examples.build_attribution(MARKUP_NAMES), "svg"))
    assert set(MARKUP_NAMES) <= {text.text for text in svg.findall(".//{*}text")}


def test_png_plot_does_not_parse_names_as_mathtext():
    image = render_plot(examples.build_attribution([r"$\nosuchcommand$", "株"]), "png")
    assert image.startswith(b"\x89PNG")


def test_junit_is_well_formed_with_markup_and_control_characters_in_names():
    checks = tuple(
        examples.build_check("failed", subject=name) for name in (*MARKUP_NAMES, "a\x00b")
    )
    suite = ElementTree.fromstring(
        render_junit(examples.build_attribution().model_copy(update={"checks": checks}))
    )
    names = [case.get("name") for case in suite.iter("testcase")]
    assert names == [f"Sharpe: share of {name} at least 0.5" for name in (*MARKUP_NAMES, r"a\x00b")]
