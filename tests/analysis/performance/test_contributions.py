"""Contributions, drawdown episodes and calendar returns, against formulas and their sums."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain.analysis.backtest import summarize_backtests
from portexplain.analysis.performance.compute import analyze_performance
from portexplain.analysis.performance.contributions import SPLITS
from portexplain.engine.interface import OutputFlags
from portexplain.report.output import render
from portexplain.results.attribution import Attribution
from portexplain.results.performance import Performance
from tests.analysis.test_bankruptcy import CRASH_DATE, write_crash_policy
from tests.support import STOCKS, make_policy_dict, make_random_prices, run_cli, write_policy

GROUPS = {"first": ["AAA", "BBB"], "second": ["CCC"]}


def draw_policy(seed):
    """Return a policy in which, by `seed`, DDD is delisted and CCC leaves the index."""
    rng = np.random.default_rng(seed)
    prices = make_random_prices(rows=200, seed=seed)
    rebalance = ("monthly", "weekly", "daily")[seed % 3]
    data = {"cash_rate": rng.uniform(0, 0.1), "delisting_return": rng.choice([0, -0.3, -1])}
    if rng.random() < 0.6:
        prices.loc["2021-06-10":, "DDD"] = np.nan
    if rng.random() < 0.6:
        data["membership"] = pd.DataFrame(1, prices.index[[0, 112]], STOCKS)
        data["membership"].iloc[1, 2] = 0
    policy = make_policy_dict(
        prices,
        objective={
            "alpha": {"type": "ReturnsForecast"},
            "risk": {"type": "FactorModelCovariance", "num_factors": 2, "weight": 10},
            "trading": {"type": "TransactionCost", "a": 1e-4},
        },
        constraints={
            "leverage": {
                "type": "LeverageLimit",
                "limit": rng.uniform(0.5, 2),
                "optional": True,
                "when_off": {"limit": 3},
            }
        },
        data=data,
        backtest={
            "start": "2021-05-01",
            "end": "2021-06-30" if rebalance == "daily" else "2021-10-01",
            "rebalance": rebalance,
            "initial": "equal",
            "costs": {"spread": {"type": "TransactionCost", "a": rng.uniform(0, 0.01)}},
        },
        policy={"benchmark": {"type": "Uniform", "leverage": 0.9}} if seed % 4 else {},
        attribution={"groups": GROUPS, "stocks": ["AAA", "CCC"]},
    )
    if seed % 5 == 4:
        policy["policy"] = {"rule": {"type": "Uniform"}, "benchmark": {"AAA": 0.7, "BBB": 0.2}}
    return policy


def assert_sums_match(fields, stocks_key, value_key, tolerance=1e-10):
    metrics = {name: metric[value_key] for name, metric in fields["metrics"].items()}
    for name in SPLITS:
        stocks = [each[name].get("contribution", 0) for each in fields[stocks_key]]
        total = sum(stocks) + sum(fields["other_contributions"][name].values())
        assert total == pytest.approx(metrics[name], abs=tolerance), name
    depths = [episode["depth"] for episode in fields["drawdowns"]]
    assert depths == sorted(depths) and len(depths) <= 5
    assert min(depths, default=0) == pytest.approx(metrics["drawdown"], abs=tolerance)
    for episode in fields["drawdowns"]:
        assert sum(episode["contributions"].values()) == pytest.approx(episode["depth"], abs=1e-12)
    growth = np.prod([1 + each["policy"] for each in fields["calendar_returns"]])
    assert growth == pytest.approx(fields["curves"]["full"][-1], abs=tolerance)
    for name, compared in fields["benchmark_metrics"].items():
        if name in metrics:
            assert compared["policy"] == pytest.approx(metrics[name], abs=tolerance), name
    if brinson := fields.get("brinson"):
        total = sum(brinson[key] for key in ("allocation", "selection", "cash", "costs"))
        assert total == pytest.approx(growth - fields["curves"]["benchmark"][-1], abs=tolerance)
    if factors := fields.get("factors"):
        parts = [each["return"] for each in factors["factors"]]
        parts += [factors[key] for key in ("specific", "cash", "costs")]
        assert sum(parts) == pytest.approx(metrics["return"], abs=tolerance)


@pytest.mark.parametrize("seed", range(12))
def test_contributions_sum_to_each_metric(seed):
    policy = draw_policy(seed)
    fields = portexplain.backtest(policy, jobs=1).to_dict()
    assert_sums_match(fields, "holdings", "value")
    assert ("brinson" in fields) == ("benchmark" in policy["policy"])
    assert ("factors" in fields) == ("objective" in policy["policy"])


@pytest.mark.parametrize("seed", range(3))
def test_replayed_profits_equal_those_of_the_engine(seed):
    game = portexplain.load_game(draw_policy(seed), jobs=1)
    run = game.run_backtests(np.ones(len(game.players), bool), OutputFlags.PROFITS)
    result = portexplain.backtest(draw_policy(seed), jobs=1)
    actual = [*(each.profit for each in result.holdings), result.cash_profit, result.costs_profit]
    assert actual == pytest.approx(run.profits[0] / game.span.years, abs=1e-10)


def test_contributions_sum_on_the_reference_engine():
    result = portexplain.backtest(draw_policy(3), engine="cvxportfolio", jobs=1)
    assert_sums_match(result.to_dict(), "holdings", "value")


def test_attribute_lists_players_groups_and_other_stocks():
    policy = draw_policy(6)
    result = portexplain.attribute(policy, metrics=[*SPLITS, "cagr"], jobs=1)
    fields = result.to_dict()
    assert_sums_match(fields, "players", "full")
    assert "contribution" not in fields["players"][0]["cagr"]
    assert not result.player("leverage").contributions
    holdings = {each.name: each for each in portexplain.backtest(policy, jobs=1).holdings}
    others = holdings["BBB"].profit + holdings["DDD"].profit
    assert result.other_contributions["return"].other_stocks == pytest.approx(others)
    assert result.groups[0].contributions == pytest.approx(holdings["AAA"].contributions)
    assert result.player("AAA").profit == pytest.approx(holdings["AAA"].contributions["return"])
    assert Attribution.model_validate_json(result.model_dump_json()) == result
    for format in ("table", "markdown", "html"):
        text = render(result, format, all_rows=True)
        assert all(part in text for part in ("Brinson", "PC2", result.drawdowns[0].trough))
    specific = re.search(r"(\S+)% was specific", result.select_sentences("factors")[0])[1]
    assert float(specific) == pytest.approx(100 * result.factors.specific, abs=0.005)
    added = {key: {"__all__": {"contributions"}} for key in ("players", "groups")}
    stored = result.model_dump(exclude=dict.fromkeys(Performance.model_fields, True) | added)
    assert "Shares" in render(Attribution.model_validate(stored))


def test_contributions_follow_their_formulas():
    prices = make_random_prices()
    result = portexplain.backtest(
        make_policy_dict(prices, backtest={"end": "2021-07-02"}, policy={"benchmark": {"BBB": 1}})
    )
    weights = result.to_frame("weights")
    returns = prices.pct_change().shift(-1).loc[weights.index]
    cash = portexplain.load_game(
        make_policy_dict(backtest={"end": "2021-07-02"})
    ).market.period_cash
    excess, portfolio = returns.sub(cash, axis=0), pd.Series(result.returns, weights.index)
    active, scale = portfolio - returns["BBB"], np.sqrt(result.window.periods_per_year)
    active_profits = (weights - [0, 1, 0, 0]) * excess
    profits = weights * returns
    expected = {
        "return": profits.mean() * scale**2,
        "sharpe": (weights * excess).mean() / (portfolio - cash).std(ddof=0) * scale,
        "volatility": profits.corrwith(portfolio) * profits.std(ddof=0) * scale,
        "cvar": profits.loc[portfolio.nsmallest(2).index].mean(),
        "tracking_error": active_profits.corrwith(active) * active_profits.std(ddof=0) * scale,
        "information_ratio": active_profits.mean() / active.std(ddof=0) * scale,
    }
    actual = result.to_frame("contributions")
    for name, values in expected.items():
        assert actual[name].to_dict() == pytest.approx(values.fillna(0).to_dict(), abs=1e-10), name


def make_buy_and_hold_policy(prices, **backtest):
    window = {"start": prices.index[1].date(), "end": prices.index[-1].date()}
    return {
        "data": {"prices": prices, "cash_rate": 0},
        "backtest": window | {"min_history": "0d", "initial": "equal"} | backtest,
        "policy": {"rule": {"type": "Hold"}},
    }


def test_episodes_have_dates_and_profits_within_a_period():
    dates = pd.bdate_range("2021-01-29", "2021-03-01")
    prices = pd.DataFrame(100.0, dates, ["cash_fund", "costs"])
    prices.iloc[3:9, 0] = [120, 110, 90, 100, 120, 130]
    prices.iloc[9:, 0] = 125
    prices.iloc[5:7, 1] = 104
    prices = prices.reindex(pd.bdate_range("2020-12-01", "2021-03-01"), method="bfill")
    policy = make_buy_and_hold_policy(prices, rebalance="monthly", start="2021-02-01")
    result = portexplain.backtest(policy)
    deepest, last = result.to_dict()["drawdowns"]
    assert (deepest["peak"], deepest["trough"]) == ("2021-02-03", "2021-02-05")
    assert deepest["recovery"] == "2021-02-09"
    expected = {"cash_fund": -30 / 220, "costs": 4 / 220, "cash": 0, "costs_": 0}
    assert deepest["contributions"] == pytest.approx(expected)
    assert (last["recovery"], last["depth"]) == (None, pytest.approx(-5 / 230))


def test_long_window_has_calendar_years():
    dates = pd.date_range("2017-11-30", "2021-12-31", freq="ME")
    prices = pd.DataFrame({"AAA": 1.1 ** (np.arange(len(dates)) / 12)}, dates)
    result = portexplain.backtest(make_buy_and_hold_policy(prices))
    returns = {each.period: each.policy for each in result.calendar_returns}
    assert returns == pytest.approx(dict.fromkeys(["2018", "2019", "2020", "2021"], 0.1))
    assert not result.drawdowns and result.calendar_returns[0].benchmark is None


def test_row_range_may_end_inside_periods():
    dates = portexplain.load_game(draw_policy(3), jobs=1).market.row_dates
    game = portexplain.load_game(draw_policy(3), evaluate=(dates[7], dates[58]), jobs=1)
    (summary,) = summarize_backtests(game, np.ones((1, len(game.players)), bool))
    path = summary.backtest.path[0]
    analysis = analyze_performance(game.cached_engine, summary.backtest, ["return"])
    values = path[[7, *(row for row in game.market.row_starts if 7 < row < 58), 58]]
    expected = (values[1:] / values[:-1] - 1).sum() / game.span.years
    assert sum(analysis.annual_profits) == pytest.approx(expected)
    assert analysis.factors.total == pytest.approx(expected)
    assert analysis.brinson.policy_return == pytest.approx(path[58] / path[7] - 1)
    assert analysis.calendar_returns[0].start == f"{game.market.row_dates[7]:%F}"
    covered = path[7:59]
    depth = (covered / np.maximum.accumulate(covered)).min() - 1
    assert analysis.drawdowns[0].depth == pytest.approx(depth)


@pytest.mark.parametrize("rebalance", ["daily", "weekly"])
def test_bankrupt_backtest_reconciles(tmp_path, rebalance):
    policy = write_crash_policy(
        tmp_path,
        backtest={"rebalance": rebalance, "end": "2021-07-02"},
        policy={"benchmark": {"type": "Uniform"}},
        attribution={"groups": {"first": ["AAA"]}},
    )
    result = portexplain.backtest(policy, without=["leverage"], jobs=1)
    assert_sums_match(result.to_dict(), "holdings", "value")
    assert (result.drawdowns[0].trough, result.drawdowns[0].depth) == (CRASH_DATE, -1)
    assert result.brinson is None and "Brinson" in result.notes[-1]


@pytest.mark.parametrize("policy", [{}, {"benchmark": {"type": "Uniform"}}])
def test_idle_portfolio_reconciles(policy):
    constraints = {"cap": {"type": "LeverageLimit", "limit": 1e-7}}
    result = portexplain.backtest(make_policy_dict(constraints=constraints, policy=policy))
    assert_sums_match(result.to_dict(), "holdings", "value")
    assert not any(holding.contributions["sharpe"] for holding in result.holdings)


def test_csv_holds_contributions_and_any_table(tmp_path):
    policy = write_policy(tmp_path)

    def read_rows(*arguments):
        return list(csv.DictReader(io.StringIO(run_cli(*arguments, policy).out)))

    players = read_rows("attribute", "--format", "csv")
    stocks = read_rows("backtest", "--table", "contributions")
    assert float(players[0]["sharpe_contribution"]) == pytest.approx(float(stocks[0]["sharpe"]))
    assert read_rows("attribute", "--table", "calendar_returns")[0]["period"] == "2021-06"
    assert "--table is 'brinson'" in run_cli("backtest", policy, "--table", "brinson").err
    assert "writes CSV" in run_cli("backtest", policy, "--table", "x", "--format", "json").err
