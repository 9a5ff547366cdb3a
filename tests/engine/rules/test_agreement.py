"""Rules on the batch simulator give the numbers of cvxportfolio's own."""

from dataclasses import replace

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portexplain
from portexplain.engine.interface import Coalitions, OutputFlags, UndefinedPayoffError
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.rules.engine import RuleEngine
from portexplain.engine.selection import open_engine
from portexplain.errors import InputError
from portexplain.problem import BacktestProblem, Rule, SimulationSettings, Strategy, Term
from tests.engine.rules import policies
from tests.engine.rules.policies import DATES, SIGNAL, TARGET, FunctionRule, make_market

ALL_OUTPUTS = OutputFlags.DETAIL | OutputFlags.PROFITS
SCHEDULE = pd.DataFrame({DATES[2]: TARGET, DATES[6]: TARGET.iloc[::-1].to_numpy()}).T
VECTORIZED = {
    "Hold": cvx.Hold(),
    "AllCash": cvx.AllCash(),
    "SellAll": cvx.SellAll(),
    "Uniform": cvx.Uniform(0.8),
    "MarketBenchmark": cvx.MarketBenchmark(),
    "FixedTrades": cvx.FixedTrades(SCHEDULE / 10),
    "FixedWeights": cvx.FixedWeights(SCHEDULE),
    "PeriodicRebalance": cvx.PeriodicRebalance(TARGET, DATES[::3]),
    "ProportionalRebalance": cvx.ProportionalRebalance(TARGET, DATES[[4, 7]]),
    "ProportionalTradeToTargets": cvx.ProportionalTradeToTargets(SCHEDULE),
    "AdaptiveRebalance": cvx.AdaptiveRebalance(cvx.Uniform(), 0.006),
    "RankAndLongShort": cvx.RankAndLongShort(SIGNAL, 2, 2),
    "RankTrades": policies.RankTrades(SIGNAL),
    "EveryThirdPeriod": policies.EveryThirdPeriod(),
    "halve_deviation": FunctionRule(policies.halve_deviation),
    "buy_fixed_amount": FunctionRule(policies.buy_fixed_amount),
    "shrink_to_mean": FunctionRule(policies.shrink_to_mean),
    "trade_outside_band": FunctionRule(policies.trade_outside_band),
    "branch_on_type": FunctionRule(policies.branch_on_type),
    "normalize_gross": FunctionRule(policies.normalize_gross),
}
SEQUENTIAL = {
    "Smoothed": policies.Smoothed(),
    "branch_on_band": FunctionRule(policies.branch_on_band),
    "stop_loss": FunctionRule(policies.stop_loss),
    "hide_branch": FunctionRule(policies.hide_branch),
    "catch_zero_division": FunctionRule(policies.catch_zero_division),
    "sell_largest_position": FunctionRule(policies.sell_largest_position),
    "change_argument": FunctionRule(policies.change_argument),
}
POLICIES = VECTORIZED | SEQUENTIAL
ONE_OF_EACH = ["RankTrades", "Smoothed"]
SPREAD = cvx.TransactionCost(a=1e-3)


@pytest.fixture(scope="module")
def irregular_market():
    return make_market(is_irregular=True)


def make_problem(market, rule, costs=(SPREAD,), **settings):
    rule = rule if isinstance(rule, Rule) else Rule.from_object(rule)
    charged = {str(index): Term.from_object(cost) for index, cost in enumerate(costs)}
    strategy = Strategy(rule=rule, benchmark=Term.from_object(cvx.Uniform()))
    return BacktestProblem(market, strategy, SimulationSettings(costs=charged, **settings))


def draw_coalitions(count, player_count=0):
    masks = np.random.default_rng(5).random((count, 6 + player_count)) < 0.6
    masks[0] = True
    return Coalitions(masks[:, :6], masks[:, 6:], np.zeros(count, dtype=bool))


def compare_with_reference(problem, expected_name, count=2):
    engine = RuleEngine(problem, thread_count=1)
    assert engine.name == expected_name
    coalitions = draw_coalitions(count, len(problem.strategy.term_names))
    actual = engine.run(coalitions, ALL_OUTPUTS)
    expected = ReferenceEngine(problem).run(coalitions, ALL_OUTPUTS).get_arrays()
    assert actual.get_arrays().keys() == expected.keys()
    for name, array in actual.get_arrays().items():
        assert_allclose(array, expected[name], rtol=0, atol=1e-9, err_msg=name)
    return actual


def get_engine_name(name):
    return "vectorized" if name in VECTORIZED else "sequential"


@pytest.mark.parametrize("name", POLICIES)
def test_partial_coalitions_match_the_reference_engine(irregular_market, name):
    problem = make_problem(irregular_market, POLICIES[name], absent_stocks="excluded")
    compare_with_reference(problem, get_engine_name(name))


@pytest.mark.parametrize("name", POLICIES)
def test_the_policy_as_written_matches_a_plain_backtest(name):
    market = make_market()
    problem = make_problem(market, POLICIES[name])
    actual = open_engine(problem, jobs=1).run(Coalitions.make_grand_coalition(problem))
    returns = policies.PRICES.pct_change().shift(-1).assign(cash=0.0)
    returns.loc[DATES[:-1], "cash"] = market.period_cash
    data = cvx.UserProvidedMarketData(
        returns, policies.VOLUMES, cash_key="cash", min_history=pd.Timedelta("90D")
    )
    holdings = pd.Series([1e6 / 6] * 6 + [0.0], returns.columns)
    expected = cvx.MarketSimulator(market_data=data, costs=[SPREAD]).backtest(
        problem.strategy.rule.build_policy(frozenset()), DATES[0], DATES[-1], h=holdings
    )
    assert_allclose(actual.returns[0], expected.returns, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("absent", ["frozen", "benchmark"])
def test_rounding_liquidity_and_impact_match_the_reference_engine(name, absent):
    problem = make_problem(
        make_market(is_irregular=True, rebalance="weekly", start="2021-05-17", end="2021-06-21"),
        POLICIES[name],
        costs=[cvx.StocksTransactionCost(a=1e-3), cvx.HoldingCost(long_fees=2)],
        absent_stocks=absent,
        round_trades=True,
        reject_trades_below=500,
        max_fraction_liquidity=0.001,
    )
    compare_with_reference(problem, get_engine_name(name))


def trade_by_array(weights, value):
    return 0 * np.array(weights) - 100


@pytest.mark.parametrize(
    ("policy", "engine_name"),
    [(cvx.Uniform(-600), "vectorized"), (FunctionRule(trade_by_array), "sequential")],
)
def test_bankruptcy_is_scored_unless_the_coalition_must_be_feasible(policy, engine_name):
    problem = make_problem(make_market(), policy)
    assert compare_with_reference(problem, engine_name).bankruptcy_row[0] > 0
    required = replace(draw_coalitions(1), require_feasible=np.ones(1, dtype=bool))
    with pytest.raises(UndefinedPayoffError, match="bankrupt"):
        open_engine(problem, jobs=1).run(required)


def build_by_player(present):
    if "banded" not in present:
        return FunctionRule(policies.branch_on_band)
    return cvx.Uniform(1.0 if "full_size" in present else 0.5)


def build_by_stock(present):
    return cvx.Uniform(1.0 if "EEE" in present else 0.5)


def build_by_count(present):
    return cvx.Uniform(6 / max(len(present), 1))


def build_optimizer(present):
    objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance()
    return cvx.MultiPeriodOptimization(
        objective, [cvx.LongOnly(), cvx.NoCash()], planning_horizon=1
    )


@pytest.mark.parametrize(
    ("rule", "engine_name", "count"),
    [
        (Rule(build_by_player, ("banded", "full_size")), "vectorized", 8),
        (Rule(build_by_stock), "sequential", 4),
        (Rule(build_by_count), "sequential", 2),
        (Rule(build_optimizer), "sequential", 2),
    ],
)
def test_a_function_may_return_another_policy_for_each_coalition(rule, engine_name, count):
    compare_with_reference(make_problem(make_market(), rule), engine_name, count)


class ClassState(cvx.policies.Policy):
    """Keeps one backtest's state in the class, and overwrites the data that it is served."""

    peak = 0.0

    def values_in_time(self, current_weights, current_portfolio_value, past_returns, **kwargs):
        ClassState.peak = max(ClassState.peak, current_portfolio_value)
        past_returns["EEE"] += 0.01
        return TARGET * (current_portfolio_value / ClassState.peak + past_returns["EEE"].mean())


def build_class_state(present):
    ClassState.peak = 0.0
    return ClassState()


def test_coalitions_share_neither_state_nor_changes_to_the_data():
    compare_with_reference(make_problem(make_market(), Rule(build_class_state)), "sequential", 3)


def branch_on_exact_type(weights, value):
    return TARGET if type(weights) is pd.Series else weights


def test_the_replay_rejects_a_trace_that_took_another_branch():
    problem = make_problem(make_market(), FunctionRule(branch_on_exact_type))
    compare_with_reference(problem, "sequential")
    assert "replay" in open_engine(problem, jobs=1).sequential_reason


def test_an_object_written_for_other_labels_is_vectorized():
    returns = policies.PRICES.pct_change().shift(-1).assign(USDOLLAR=0.0).tz_localize("UTC")
    simulator = cvx.MarketSimulator(returns=returns, min_history=pd.Timedelta("90D"))
    policy, start, end = policies.RankTrades(SIGNAL.tz_localize("UTC")), "2021-06-01", "2021-06-11"
    actual = portexplain.backtest(policy, simulator, start=start, end=end, cache=False, jobs=1)
    assert actual.engine == "vectorized"
    assert_allclose(actual.returns, simulator.backtest(policy, start, end).returns, atol=1e-12)


class DrawdownFee(cvx.TransactionCost):
    def simulate(self, current_portfolio_value, **kwargs):
        return 50.0 * (current_portfolio_value < 1e6)


def test_a_charged_cost_may_depend_on_the_holdings(irregular_market):
    problem = make_problem(irregular_market, cvx.Uniform(-1), costs=[DrawdownFee(a=0), SPREAD])
    compare_with_reference(problem, "sequential")


@pytest.mark.parametrize("name", ["shrink_to_mean", "AdaptiveRebalance"])
def test_a_row_does_not_depend_on_its_batch_or_on_threads(name):
    problem, coalitions = make_problem(make_market(), POLICIES[name]), draw_coalitions(1500)
    engine = open_engine(problem, jobs=2)
    assert engine.name == "vectorized"
    together = engine.run(coalitions).returns
    for row in (0, 700, 1499):
        alone = open_engine(problem, jobs=1).run(coalitions.take([row])).returns
        assert_array_equal(alone[0], together[row])


def test_a_missing_weight_is_an_error_with_its_date_and_stock():
    problem = make_problem(make_market(), FunctionRule(lambda weights, _: weights.iloc[1:]))
    with pytest.raises(InputError, match=r"2021-06-01.* EEE"):
        open_engine(problem, jobs=1).run(draw_coalitions(1))
