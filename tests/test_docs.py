"""The examples in the README and the manual run, and print what they show.

A comment that starts with numbers, as in `print(shares)  # 1/2, 0.25: by player`, lists the first
numbers that its line prints. Lines below a `$ command` must appear in its standard output.
"""

import io
import re
import shlex
import shutil
import sys
from collections import defaultdict
from fractions import Fraction

import pytest

from portexplain.config import parse_spec
from tests.support import REPO, run_cli

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
VALUE = r"[-+]?\d+(?:[./]\d+)?"
PRINT_WITH_VALUES = re.compile(rf"\bprint\(.*\)  # ({VALUE}(?:, {VALUE})*)")
PRINTED_NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]?\d+)?")


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def with_each_page(language):
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def find_missing_lines(expected_output, output):
    """Return the expected lines that `output` lacks in that order, ignoring spacing and `...`."""
    remaining = (line.split() for line in output.splitlines())
    expected = [line for line in expected_output.splitlines() if line.strip() not in ("", "...")]
    return [line for line in expected if line.split() not in remaining]


def parse_expected_value(text):
    """Match a decimal to its last digit, and an integer or a fraction to rounding error."""
    decimals = text.partition(".")[2]
    return pytest.approx(float(Fraction(text)), abs=0.5 / 10 ** len(decimals) if decimals else 1e-6)


def run_python_example(code):
    """Run `code`, and return the `print` lines whose output differs from their comment."""
    outputs = defaultdict(str)

    def record_print(*values, **options):
        buffer = io.StringIO()
        print(*values, **options, file=buffer)
        outputs[sys._getframe(1).f_lineno] += buffer.getvalue()

    exec(compile(code, "example", "exec"), {"__name__": "example", "print": record_print})
    assert not re.search(r"\bnan\b", "".join(outputs.values()), re.I)
    mismatches = []
    for line_number, line in enumerate(code.splitlines(), start=1):
        if match := PRINT_WITH_VALUES.search(line):
            expected = [parse_expected_value(text) for text in match[1].split(", ")]
            actual = [float(text) for text in PRINTED_NUMBER.findall(outputs[line_number])]
            if actual[: len(expected)] != expected:
                mismatches.append((line, outputs[line_number]))
    return mismatches


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the samples, so that an example may write files."""
    shutil.copytree(REPO / "sample_configs", tmp_path / "sample_configs")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@with_each_page("console")
def test_commands_succeed_and_print_the_documented_lines(page, checkout):
    text = "".join(find_code_blocks(page, "console")).replace("\\\n", " ")
    preamble, *examples = re.split(r"^\$ ", text, flags=re.M)
    assert not preamble
    for example in examples:
        command, _, expected_output = example.partition("\n")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "portexplain"
        result = run_cli(*arguments)
        assert result.code == 0, (arguments, result.err)
        assert not find_missing_lines(expected_output, result.out), (arguments, result.out)


@with_each_page("python")
def test_python_examples_print_the_values_in_their_comments(page, checkout):
    assert not run_python_example("".join(find_code_blocks(page, "python")))


@pytest.mark.parametrize(
    ("code", "matches"),
    [
        ("print(0.0604)  # 0.06", True),
        ("print(0.066)  # 0.06", False),
        ("print(-0.06)  # 0.06", False),
        ("print([0.5, -0.25, 1])  # 1/2, -1/4, 1: by player", True),
        ("print([0.5, 0.26])  # 1/2, 1/4", False),
        ("print([0.5])  # 1/2, 1/4", False),
        ("print(0.3)  # 0", False),
        ("print(7)  # a count, at most 3", True),
    ],
)
def test_comment_values_are_compared_at_their_precision(code, matches):
    assert (not run_python_example(code)) == matches


def test_console_lines_are_compared_in_order():
    output = "Title\nA    18%\nB     6%\n"
    assert find_missing_lines("A 18%\n...\nB 6%", output) == []
    assert find_missing_lines("A 19%", output) == ["A 19%"]
    assert find_missing_lines("B 6%\nA 18%", output) == ["A 18%"]


def test_complete_policies_are_valid(checkout):
    texts = [text for page in PAGES for text in find_code_blocks(page, "yaml")]
    policies = [
        text for text in texts if {"data", "policy"} <= set(re.findall(r"^(\w+):", text, re.M))
    ]
    assert policies
    for text in policies:
        spec = parse_spec(text, checkout / "sample_configs" / "example.yaml")
        assert spec.terms or spec.policy.python or spec.policy.rule


@pytest.mark.parametrize(
    "page", [*PAGES, REPO / "CONTRIBUTING.md", REPO / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_link_targets_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_ci_calls_the_readmes_test_command():
    (command,) = [
        line
        for text in find_code_blocks(PAGES[0], "sh")
        for line in text.split("\n")
        if "pytest" in line
    ]
    assert command in (REPO / ".ci" / "run").read_text()
