"""`evaluate`: metrics over a part of the backtest."""

import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain import InputError
from portexplain.games.metrics import METRICS
from portexplain.report.junit import render_junit
from portexplain.report.output import render
from tests.analysis.test_bankruptcy import write_crash_policy
from tests.support import (
    CONSTRAINTS,
    make_policy_dict,
    make_random_prices,
    run_cli,
    write_policy,
)

PRICES = make_random_prices(["AAA", "BBB", "CCC"], rows=330, seed=3)
WINDOW = {"start": "2021-06-01", "end": "2022-04-01", "rebalance": "monthly"}
BENCHMARK = {"benchmark": {"type": "Uniform"}}
# A Saturday and a Sunday, both inside a month.
SPAN, FIRST, LAST = "2021-08-14:2022-01-09", "2021-08-16", "2022-01-07"


def make_policy(rebalance="monthly", **sections):
    backtest = WINDOW | {"rebalance": rebalance}
    return make_policy_dict(PRICES, backtest=backtest, policy=BENCHMARK, **sections)


def get_metrics(result):
    return {metric.name: metric.value for metric in result.metrics}


@pytest.mark.parametrize("rebalance", ["daily", "monthly"])
def test_metrics_follow_the_whole_backtests_values(rebalance):
    whole = portexplain.backtest(make_policy(rebalance))
    part = portexplain.backtest(make_policy(rebalance), evaluate=SPAN)
    curves, metrics = whole.to_frame("curves")[FIRST:LAST], get_metrics(part)
    values, relative = curves["full"], curves["full"] / curves["benchmark"]
    assert (part.window.start, part.window.end) == (FIRST, LAST)
    assert metrics["total_return"] == pytest.approx(values[LAST] / values[FIRST] - 1)
    assert metrics["drawdown"] == pytest.approx((values / values.cummax()).min() - 1)
    assert metrics["active_drawdown"] == pytest.approx((relative / relative.cummax()).min() - 1)
    pd.testing.assert_frame_equal(part.to_frame("curves"), curves / curves.iloc[0])
    for name, others in part.other_contributions.items():
        stocks = sum(holding.contributions[name] for holding in part.holdings)
        assert stocks + others.cash + others.costs == pytest.approx(metrics[name])
    for compared in part.benchmark_metrics:
        assert compared.policy == pytest.approx(metrics[compared.name])
    assert part.multipliers.dates[1:] == part.dates[1:]
    calendar = np.prod([1 + each.policy for each in part.calendar_returns]) - 1
    assert calendar == pytest.approx(metrics["total_return"])


@pytest.mark.parametrize("rebalance", ["daily", "monthly"])
def test_deepest_episode_gives_its_depth(rebalance):
    episode = portexplain.backtest(make_policy(rebalance)).drawdowns[0]
    result = portexplain.attribute(
        make_policy(rebalance),
        metrics=["drawdown", "total_return"],
        evaluate=(episode.peak, episode.trough),
        jobs=1,
    )
    assert [metric.full for metric in result.metrics] == pytest.approx([episode.depth] * 2)


def test_trading_of_two_parts_adds_up_to_the_whole():
    def compute_totals(evaluate, trade_count):
        metrics = get_metrics(portexplain.backtest(make_policy(), evaluate=evaluate))
        return np.array([metrics["turnover"], metrics["costs"]]) * trade_count

    parts = compute_totals(":2021-09-15", 4) + compute_totals("2021-09-15:", 6)
    assert parts == pytest.approx(compute_totals(None, 10))
    assert not compute_totals("2021-09-02:2021-09-20", 1).any()


def test_partial_periods_do_not_bias_annual_figures():
    dates = pd.bdate_range("2021-01-04", periods=330, name="Date")
    # The price rises by 1% from each month's first row to the next, evenly over the rows.
    month_lengths = dates.to_series().groupby(dates.to_period("M")).transform("size")
    prices = (100 * (1.01 ** (1 / month_lengths)).cumprod().shift(fill_value=1)).to_frame("AAA")
    objective = {"alpha": {"type": "ReturnsForecast", "r_hat": 0.01}}
    constraints = {"leverage": CONSTRAINTS["leverage"]}
    policy = make_policy_dict(prices, objective=objective, constraints=constraints, backtest=WINDOW)
    whole = get_metrics(portexplain.backtest(policy))
    part = get_metrics(portexplain.backtest(policy, evaluate="2021-08-30:2021-11-03"))
    assert part["cagr"] == pytest.approx(whole["cagr"])
    assert part["return"] == pytest.approx(whole["return"], rel=1e-3)
    assert part["volatility"] < 1e-4


def test_engines_agree():
    options = {"metrics": list(METRICS), "evaluate": SPAN, "jobs": 1}
    fast, reference = (
        portexplain.load_game(make_policy(), engine=engine, **options)([1, 0, 1, 1])
        for engine in ("auto", "cvxportfolio")
    )
    assert fast == pytest.approx(reference, rel=1e-4, abs=1e-6)


def test_backtests_are_reused_but_results_are_not(tmp_path):
    policy = write_policy(tmp_path)
    whole = run_cli("attribute", policy, "--format", "json")
    parts = [
        run_cli("attribute", policy, "--format", "json", "--evaluate", span)
        for span in ("2021-06-04:", ":2021-06-10", ":")
    ]
    assert all("Ran 0 backtests" in part.err for part in parts)
    assert len({each.json["metrics"]["sharpe"]["full"] for each in (whole, *parts)}) == 3
    assert parts[2].json["players"] == whole.json["players"]


def test_breakdowns_and_checks_cover_the_span():
    metrics = ["return", "sharpe", "turnover", "active_drawdown"]
    checks = [{"metric": "sharpe", "min": -50, "confidence": 0.9}]
    result = portexplain.attribute(
        make_policy(checks=checks),
        metrics=metrics,
        evaluate=SPAN,
        over_time=True,
        bootstrap=True,
        verify=1,
        jobs=1,
    )
    expected = get_metrics(portexplain.backtest(make_policy(), evaluate=SPAN))
    for metric in result.metrics:
        assert metric.full == pytest.approx(expected[metric.name])
        assert metric.bootstrap.low <= metric.full <= metric.bootstrap.high
    assert result.checks[0].observed.value == pytest.approx(expected["sharpe"])
    assert result.over_time.dates[:2] == (FIRST, "2021-09-01")
    for player in result.players:
        assert sum(result.over_time.shares[player.name]) == pytest.approx(
            player.shares["return"].value
        )
        assert player.profit == pytest.approx(player.contributions.get("return"))


@pytest.mark.parametrize("rebalance", ["monthly", "weekly"])
def test_diff_covers_the_span(rebalance):
    tighter = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.2}}
    policies = make_policy(), make_policy(rebalance, constraints=tighter)
    metrics = ["sharpe", "costs", "active_return", "active_drawdown"]
    result = portexplain.diff(*policies, metrics=metrics, evaluate=SPAN, shares=True, jobs=1)
    old, new = (get_metrics(portexplain.backtest(each, evaluate=SPAN)) for each in policies)
    moves = result.share_moves
    for metric in result.metrics:
        name = metric.name
        assert (metric.baseline, metric.full) == pytest.approx((old[name], new[name]))
        assert metric.bootstrap.low < metric.change < metric.bootstrap.high
        moved = sum(player.change[name].value for player in moves.players)
        assert moved + moves.new_baseline[name] - moves.old_baseline[name] == pytest.approx(
            metric.change
        )
    assert (result.curves.dates[0], result.curves.dates[-1]) == (FIRST, LAST)


def test_bankruptcy_counts_only_inside_the_span(tmp_path):
    policy = write_crash_policy(tmp_path, backtest={"rebalance": "weekly", "end": "2021-06-28"})

    def run_backtest(span):
        result = portexplain.backtest(policy, without=["leverage"], evaluate=span)
        assert result.bankrupt_on == "2021-06-09"
        assert np.isfinite(list(get_metrics(result).values())).all()
        return get_metrics(result)

    assert run_backtest(":2021-06-08")["drawdown"] > -1
    inside = run_backtest("2021-06-08:2021-06-23")
    assert inside["drawdown"] == inside["total_return"] == inside["active_drawdown"] == -1
    after = run_backtest("2021-06-14:2021-06-23")
    assert (after["sharpe"], after["drawdown"]) == (0, 0)
    assert after["return"] == pytest.approx(0.01, rel=0.05)
    assert run_backtest("2021-06-10:")["sharpe"] == 0
    for span in ("2021-06-08:2021-06-23", "2021-06-10:"):
        result = portexplain.attribute(policy, evaluate=span, bootstrap=True, jobs=1)
        assert all(np.isfinite(each.low) for p in result.players for each in p.bootstrap.values())


def test_portfolio_that_is_idle_in_the_span_has_no_ratio():
    forecasts = pd.DataFrame(0.01, PRICES.index, PRICES.columns)
    forecasts["2021-08-01":] = -0.01
    objective = {"alpha": {"type": "ReturnsForecast", "r_hat": forecasts}}
    result = portexplain.backtest(
        make_policy(objective=objective), evaluate="2021-09-10:", engine="cvxportfolio"
    )
    assert get_metrics(result)["sharpe"] == 0


def test_every_format_states_the_span():
    result = portexplain.attribute(make_policy(), players="terms", evaluate=SPAN, jobs=1)
    texts = [render(result, name) for name in ("table", "markdown", "csv", "json")]
    assert all(FIRST in text and LAST in text for text in [*texts, render_junit(result)])
    assert result.provenance.options["--evaluate"] == SPAN


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evaluate": "2021-08-14"}, "expected START:END"),
        ({"evaluate": "2021-02-30:"}, "expected START:END"),
        ({"evaluate": "2021-09-01:2021-08-01"}, "START must be before END"),
        ({"evaluate": "2023-01-01:"}, "no valuation .* from 2021-06-01 to 2022-04-01"),
        ({"evaluate": "2021-08-14:2021-08-16"}, "only one valuation"),
        ({"evaluate": SPAN, "flow": True}, "`flow` cannot be combined with `evaluate`"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        portexplain.attribute(make_policy(), **options)


def test_diff_refuses_windows_and_a_span_outside_the_old_window():
    with pytest.raises(InputError, match="`windows` cannot be combined"):
        portexplain.diff(make_policy(), make_policy(), evaluate=SPAN, windows=2)
    old = make_policy_dict(PRICES)
    new = make_policy(checks=[{"metric": "sharpe", "change": "total", "min": 0}])
    with pytest.raises(InputError, match="no valuation"):
        portexplain.diff(old, new, evaluate=SPAN)
