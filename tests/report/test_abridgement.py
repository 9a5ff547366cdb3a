"""The default terminal report fits about two screens, and `all_rows` has the rest."""

import re
from collections import Counter

import pytest

import portexplain
from portexplain.report.output import build_document, render
from portexplain.report.terminal import Terminal
from tests.report import examples
from tests.support import make_policy_dict, make_random_prices

MAX_LINES = {100: 105, 80: 120}


def build_policy(stock_count, **sections):
    return make_policy_dict(
        make_random_prices(examples.generate_tickers(stock_count), rows=400),
        backtest={"end": "2022-06-15", "rebalance": "monthly"},
        policy={"benchmark": {"type": "Uniform"}},
        **sections,
    )


def render_terminal(result, width=100, all_rows=False):
    return Terminal(width).render_document(build_document(result, all_rows))


def count_stock_rows(text):
    return Counter(re.findall(r"^(?:[├└] )?(S\d{3})  ", text, re.MULTILINE))


@pytest.fixture(scope="module", params=[5, 40])
def attribution(request):
    return portexplain.attribute(build_policy(request.param), budget=200, jobs=1)


@pytest.mark.parametrize("width", MAX_LINES)
def test_attribution_is_short_and_lists_each_stock_once(attribution, width):
    text = render_terminal(attribution, width)
    assert len(text.splitlines()) <= MAX_LINES[width]
    assert set(count_stock_rows(text).values()) == {1}
    assert text.count("= Policy") == 1


@pytest.mark.parametrize("width", MAX_LINES)
def test_backtest_of_431_stocks_is_short(width):
    text = render_terminal(examples.build_backtest(examples.generate_tickers(431)), width)
    assert len(text.splitlines()) <= MAX_LINES[width]
    assert list(count_stock_rows(text).values()) == [1] * 12


def test_share_stands_beside_its_contribution_and_both_sum_to_the_policy(attribution):
    text = render_terminal(attribution, width=80)
    stock = max(
        (p for p in attribution.players if p.is_held), key=lambda p: p.shares["sharpe"].value
    )
    cells = re.search(rf"^{stock.name}  .*", text, re.MULTILINE)[0].split()
    expected = [stock.shares["sharpe"].value, stock.contributions["sharpe"]]
    assert [float(cell) for cell in cells[2:4]] == pytest.approx(expected, abs=0.005)
    totals = re.search(r"^= Policy +(\S+) +(\S+)", text, re.MULTILINE).groups()
    assert [*map(float, totals)] == pytest.approx([attribution.metrics[0].full] * 2, abs=0.005)


def test_omitted_table_is_named_and_restored_by_all_rows(attribution):
    assert "Calendar returns" not in render(attribution)
    assert "calendar returns" in " ".join(render(attribution).split())
    text = render(attribution, all_rows=True)
    assert "Calendar returns" in text
    assert count_stock_rows(text).keys() == {p.name for p in attribution.players if p.position}


@pytest.mark.parametrize("output_format", ["table", "markdown"])
def test_findings_come_first_and_the_method_last(attribution, output_format):
    text = render(attribution, output_format)
    headings = ["Findings", "Against the benchmark", "Shares and", "Constraints and", "Shapley"]
    assert sorted(headings, key=text.index) == headings


def test_groups_of_many_stocks_are_listed_without_their_members():
    result = examples.build_attribution(examples.generate_tickers(60), grouped=True)
    assert not re.search(r"^tech .*\n├", render(result), re.MULTILINE)
    assert re.search(r"^tech ", render(result), re.MULTILINE)
    assert re.search(r"^tech .*\n├", render(result, all_rows=True), re.MULTILINE)
