import io
import re
from contextlib import redirect_stdout

import pytest
from rich.cells import cell_len

from portexplain.report.output import build_document, render
from portexplain.report.terminal import Terminal
from portexplain.results.values import Range, Share
from tests.report import examples

NUMBER_PATTERN = re.compile(r"[-+]?\d+\.\d+")


def parse_numbers(text, label):
    """Return the numbers, without intervals, on the first line that starts with `label`."""
    line = next(line for line in text.splitlines() if line.strip().startswith(label))
    return [float(number) for number in NUMBER_PATTERN.findall(re.sub(r"±\S+", "", line))]


def replace_shares(result, **values):
    """Return `result` with each player's share set to `values[name]` in every metric."""
    players = [
        player.model_copy(
            update={
                "shares": dict.fromkeys(player.shares, Share.from_exact_value(values[player.name]))
            }
        )
        for player in result.players
    ]
    return result.model_copy(update={"players": tuple(players)})


def test_footer_prints_baseline_subtotals_and_policy_in_each_metrics_unit():
    result = examples.build_attribution()
    text = render(result)
    parts = [parse_numbers(text, label) for label in ("Baseline", "+ Stocks", "+ Terms")]
    parts[1] = parts[1][1:4]  # without the weight and the contribution
    policy = parse_numbers(text, "= Policy")
    assert [sum(column) for column in zip(*parts, strict=True)] == pytest.approx(policy, abs=0.02)
    sharpe, mean_return, drawdown = (metric.full for metric in result.metrics)
    assert policy == pytest.approx([sharpe, 100 * mean_return, 100 * drawdown], abs=0.005)


def test_bars_point_by_sign_from_one_axis_and_grow_with_the_share():
    result = replace_shares(
        examples.build_attribution(["AAA", "BBB", "CCC", "DDD"]),
        AAA=0.4,
        BBB=0.2,
        CCC=-0.4,
        DDD=0,
        cap=0,
        turnover_limit=0,
    )
    lines = Terminal(width=200).render_document(build_document(result)).splitlines()
    rows = [
        next(line for line in lines if line.startswith(n)) for n in ("AAA", "BBB", "CCC", "DDD")
    ]
    assert len({row.index("│") for row in rows}) == 1
    bars = [re.search("([▐█]*)│([█▌]*)", row).groups() for row in rows]
    (_, large), (_, small), (negative, _), _ = bars
    assert [tuple(map(bool, bar)) for bar in bars] == [(0, 1), (0, 1), (1, 0), (0, 0)]
    assert len(large) > len(small) and len(negative) > len(small)


@pytest.mark.parametrize("width", [50, 80, 133])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_no_number_is_cropped_and_no_line_overflows(width, encoding):
    stocks = ["A name that goes on and on and on " * 3, "株式会社", "BRK.B"]
    result = examples.build_attribution(stocks, examples.MANY_METRICS, grouped=True)
    document = build_document(result)
    text = Terminal(width, encoding).render_document(document)
    words = set(text.split())
    for table in (block for block in document.blocks if hasattr(block, "rows")):
        for row in (*table.rows, *table.footer):
            for cell in row.cells[1:]:
                assert set(cell.text.split()) <= words
    assert max(map(cell_len, text.splitlines())) <= width
    assert "…" not in text


def test_terminal_narrower_than_one_column_overflows_instead_of_cropping():
    result = examples.build_attribution()
    text = Terminal(width=12).render_document(build_document(result))
    assert parse_numbers(text, "= Policy") == pytest.approx([result.metrics[0].full], abs=5e-4)


def test_three_metrics_fit_in_80_columns_with_long_edit_names():
    text = render(examples.build_diff())
    assert len(parse_numbers(text, "policy.constraints.cap")) == 3


def test_500_stocks_are_truncated_to_the_largest_and_a_remainder_row():
    result = examples.build_attribution(examples.generate_tickers(500)).model_copy(
        update={"interactions": ()}
    )
    text = render(result)
    first_subtable = text[: text.index("= Policy")]
    listed = re.findall(r"^S\d{3}", first_subtable, re.MULTILINE)
    for metric in result.metrics:
        assert (
            max(result.players[:500], key=lambda p: abs(p.shares[metric.name].value)).name in listed
        )
    total = sum(parse_numbers(text, name)[1] for name in (*listed, f"{500 - len(listed)} others"))
    assert total == pytest.approx(parse_numbers(text, "+ Stocks")[1], abs=0.06)
    assert len(listed) == 12
    assert "has every row" in text


def test_all_rows_lists_every_stock():
    result = examples.build_attribution(examples.generate_tickers(90))
    text = render(result, all_rows=True)
    assert len(re.findall(r"^S\d{3}", text[: text.index("= Policy")], re.MULTILINE)) == 90
    assert "abridged" not in text


@pytest.mark.parametrize("starred", [True, False])
def test_bootstrap_range_is_starred_only_if_significant(starred):
    result = examples.build_attribution()
    player = result.players[0].model_copy(
        update={
            "bootstrap": {"sharpe": Range(low=0.02, high=0.04, significant=starred)},
        }
    )
    text = render(result.model_copy(update={"players": (player,)}))
    assert bool(re.search(r"\* \+0\.0200 to \+0\.0400", text)) == starred


def test_printed_flow_components_sum_to_the_flows_total():
    text = render(examples.build_attribution(examples.generate_tickers(30)))
    tree = re.search(r"^cap .*\n(├ .*\n)+└ .*\n", text, re.MULTILINE)[0]
    share, *parts = map(float, NUMBER_PATTERN.findall(tree))
    assert len(parts) == 8
    assert sum(parts) == pytest.approx(share, abs=0.04)


def test_groups_are_drawn_as_a_tree():
    assert re.search(
        r"^tech .*\n├ BBB .*\n└ AAA ", render(examples.build_attribution(grouped=True)), re.M
    )


@pytest.mark.parametrize(("absent", "expected"), [("frozen", "keeps its"), ("excluded", "in cash")])
def test_caption_defines_the_absent_mode(absent, expected):
    result = examples.build_attribution().model_copy(update={"absent": absent})
    assert expected in " ".join(render(result).split())


def test_piped_output_is_uncoloured_and_fits_its_encoding(monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252")):
        text = render(examples.build_attribution(["Nestlé", "株"]), terminal=True)
    assert text.encode("cp1252").decode("cp1252") == text
    assert "\x1b" not in text
    assert "Nestlé" in text and r"\u682a" in text and "|#" in text and "+/-" in text


def test_bar_colour_follows_the_metrics_preferred_direction():
    costs = examples.SHARPE.model_copy(update={"higher_is_better": False})
    positive_shares = dict.fromkeys(("AAA", "BBB", "CCC", *examples.TERMS), 1.0)
    for primary, colour in ((examples.SHARPE, "32"), (costs, "31")):
        result = replace_shares(
            examples.build_attribution(metrics=(primary, examples.METRICS[1])), **positive_shares
        )
        text = Terminal(colour=True).render_document(build_document(result))
        row = next(line for line in text.splitlines() if line.startswith("AAA"))
        assert re.search(r"\x1b\[(\d+)m█", row)[1] == colour


def test_interruption_warning_is_printed_last():
    run = examples.RUN.model_copy(update={"stopped": "interrupted"})
    text = render(examples.build_attribution().model_copy(update={"run": run}))
    assert text.split("\n\n")[-1].startswith("Interrupted")


def test_backtest_footer_sums_stocks_cash_and_costs():
    text = render(examples.build_backtest())
    assert parse_numbers(text, "= Policy") == [3.8]
    assert "1 never held" in text


def test_selection_shows_each_drop_on_both_windows():
    result = examples.build_selection()
    step = result.steps[2]
    expected = [-0.1, step.choice["sharpe"], step.later["sharpe"]]
    assert parse_numbers(render(result), "2. BBB")[:3] == pytest.approx(expected, abs=5e-4)


def test_findings_come_before_the_tables():
    text = render(examples.build_attribution().model_copy(update={"sentences": ("AAA helps.",)}))
    assert text.index("AAA helps.") < text.index("Baseline")


def test_single_remaining_stock_of_a_flow_is_named():
    assert "1 other stock" not in render(examples.build_attribution(examples.generate_tickers(6)))


def test_result_without_players_omits_the_per_player_tables():
    result = examples.build_attribution().model_copy(update={"players": ()})
    assert "bootstrap" not in render(result)
    assert "over time" not in render(result)
