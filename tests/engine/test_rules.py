"""Each rule of the policy game, on both engines, against closed-form results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.interface import UndefinedPayoffError
from portexplain.errors import InputError
from tests.engine.scenario import DATES, ENGINES, make_forecast, make_scenario, map_to_stocks
from tests.support import STOCKS, make_random_prices

pytestmark = pytest.mark.parametrize("engine", ENGINES)

DESCENDING_ALPHA = {"alpha": make_forecast(40, 30, 20, 10)}
LONG_ONLY = {"type": "LongOnly"}
LEVERAGE = {"type": "LeverageLimit", "limit": 1}
INVESTED = {"type": "NoCash"}


def build_max_weights(limit):
    return {"type": "MaxWeights", "limit": limit}


def make_flat_prices():
    """Return prices that are constant in the window, so that weights do not drift."""
    prices = make_random_prices()
    prices.loc[DATES[0] :] = prices.loc[DATES[0]].to_numpy()
    return prices


def load_flat_scenario(directory, objective, constraints, **sections):
    return make_scenario(
        directory,
        make_flat_prices(),
        objective=objective,
        constraints=constraints,
        data={"cash_rate": 0},
        **sections,
    )


def assert_weights(actual, expected):
    assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=0, atol=1e-7)


def test_absent_stock_is_replaced_by_the_next_highest_forecast(engine, tmp_path):
    case = load_flat_scenario(
        tmp_path,
        DESCENDING_ALPHA,
        {"long": LONG_ONLY, "leverage": LEVERAGE, "cap": build_max_weights(0.4)},
    )
    assert_weights(case.run(engine).weights[0], [0.4, 0.4, 0.2, 0])
    assert_weights(case.run(engine, "AAA").weights[0], [0, 0.4, 0.4, 0.2])


@pytest.mark.parametrize(("absent", "initial_weight"), [("frozen", 0.25), ("excluded", 0)])
def test_empty_coalition_holds_the_initial_portfolio_or_cash(
    engine, tmp_path, absent, initial_weight
):
    case = make_scenario(tmp_path, backtest={"initial": "equal"}, attribution={"absent": absent})
    prices = make_random_prices().loc[DATES].to_numpy()
    cash = 1.01 ** (np.arange(len(DATES)) / 252)
    expected = initial_weight * (prices / prices[0]).sum(axis=1) + (1 - 4 * initial_weight) * cash
    result = case.run(engine, *STOCKS)
    assert_allclose(result.path[0], expected, atol=1e-12)
    assert_allclose(result.returns[0], expected[1:] / expected[:-1] - 1, atol=1e-12)
    assert result.turnover[0] == 0


def test_frozen_stock_exceeds_its_upper_bound_without_relaxation(engine, tmp_path):
    case = load_flat_scenario(
        tmp_path, DESCENDING_ALPHA, {"cap": build_max_weights(0.2)}, backtest={"initial": "equal"}
    )
    result = case.run(engine, "BBB")
    assert_weights(result.weights[0], [0.2, 0.25, 0.2, 0.2])
    assert result.relaxed_periods[0] == 0


@pytest.mark.parametrize("horizon", [1, 3])
def test_trade_bound_takes_precedence_over_position_bound(engine, tmp_path, horizon):
    constraints = {
        "cap": build_max_weights(0.1),
        "slow": {"type": "MinTradeWeights", "limit": -0.06},
    }
    case = load_flat_scenario(
        tmp_path,
        DESCENDING_ALPHA,
        constraints,
        backtest={"initial": "equal"},
        policy={"horizon": horizon},
    )
    assert_weights(case.run(engine).weights[0, :, 0], [0.19, 0.13, 0.1, 0.1])


def test_absent_stock_ignores_a_positive_lower_trade_bound(engine, tmp_path):
    constraints = {"buy": {"type": "MinTradeWeights", "limit": 0.01}}
    case = load_flat_scenario(tmp_path, {"alpha": make_forecast(-1, -1, -1, -1)}, constraints)
    assert_weights(case.run(engine, "AAA").weights[0, -1], [0, 0.04, 0.04, 0.04])


def test_stock_with_a_missing_price_is_not_traded(engine, tmp_path):
    prices = make_flat_prices()
    prices.loc[DATES[0], "AAA"] = np.nan
    case = make_scenario(
        tmp_path, prices, objective=DESCENDING_ALPHA, constraints={"cap": build_max_weights(0.2)}
    )
    assert_weights(case.run(engine).weights[0, :, 0], [0, 0.2, 0.2, 0.2])


def test_delisted_stock_converts_to_cash_without_cost(engine, tmp_path):
    prices = make_flat_prices()
    prices.loc[DATES[3] :, "AAA"] = np.nan
    case = make_scenario(
        tmp_path,
        prices,
        objective=DESCENDING_ALPHA | {"trading": {"type": "TransactionCost", "a": 1e-3}},
        constraints={"cap": build_max_weights(0.25)},
        data={"cash_rate": 0},
        backtest={"initial": "equal"},
    )
    result = case.run(engine, "AAA")
    assert_weights(result.weights[0, :, 0], [0.25, 0.25, 0, 0])
    assert_allclose(result.returns[0], 0, atol=1e-11)


def test_relaxation_applies_to_coupling_constraints_only(engine, tmp_path):
    objective = {"alpha": make_forecast(-10, -10, -10, -10)}
    case = load_flat_scenario(
        tmp_path,
        objective,
        {"long": LONG_ONLY, "invested": INVESTED, "cap": build_max_weights(0.3)},
    )
    result = case.run(engine, "AAA")
    assert_weights(result.weights[0], [0, 0.3, 0.3, 0.3])
    assert result.relaxed_periods[0] == 4
    assert case.run(engine).relaxed_periods[0] == 0


@pytest.mark.parametrize(("sign", "invested"), [(1, 1.0), (-1, 0.6)])
def test_objective_selects_among_portfolios_of_minimum_violation(engine, tmp_path, sign, invested):
    # Any invested fraction from 0.6 to 1 has the same total violation, 0.4.
    objective = {"alpha": make_forecast(0, *(sign * np.array([20, 20, 20])))}
    constraints = {"long": LONG_ONLY, "invested": INVESTED, "leverage": LEVERAGE | {"limit": 0.6}}
    result = load_flat_scenario(tmp_path, objective, constraints).run(engine, "AAA")
    assert_weights(result.weights[0], [0, *[invested / 3] * 3])


def test_infeasible_variance_limit_gives_minimum_variance(engine, tmp_path):
    covariance = {a: {b: 1e-4 if a == b else 5e-5 for b in STOCKS} for a in STOCKS}
    variance_limit = {"type": "FullCovariance", "Sigma": covariance, "max": 1e-6}
    case = load_flat_scenario(
        tmp_path, DESCENDING_ALPHA, {"risk": variance_limit}, backtest={"initial": {"AAA": 0.4}}
    )
    result = case.run(engine, "AAA")
    assert_allclose(result.weights[0, 0], [0.4, -0.1, -0.1, -0.1], atol=1e-5)
    assert result.relaxed_periods[0] == 4


def test_terminal_constraint_binds_and_is_relaxed_for_a_frozen_stock(engine, tmp_path):
    constraints = {"slow": {"type": "MinTradeWeights", "limit": -0.1}}
    case = load_flat_scenario(
        tmp_path,
        DESCENDING_ALPHA,
        constraints,
        backtest={"initial": {"AAA": 0.15}},
        policy={"horizon": 3, "terminal": "cash"},
    )
    # Two later steps can sell 0.1 each.
    assert_weights(case.run(engine).weights[0], 0.2)
    frozen = case.run(engine, "AAA")
    assert_weights(frozen.weights[0], [0.15, 0.2, 0.2, 0.2])
    assert frozen.relaxed_periods[0] == 4


def test_terminal_default_applies_to_the_unlisted_stocks(engine, tmp_path):
    constraints = {"slow": {"type": "MinTradeWeights", "limit": -0.1}}
    policy = {"horizon": 2, "terminal": {"AAA": 0.3, "default": 0.05}}
    case = load_flat_scenario(tmp_path, DESCENDING_ALPHA, constraints, policy=policy)
    # The last step can sell 0.1 of each.
    assert_weights(case.run(engine).weights[0], [0.4, 0.15, 0.15, 0.15])


def test_infeasibility_error_names_the_date_and_an_irreducible_subset(engine, tmp_path):
    constraints = {
        "long_only": LONG_ONLY,
        "invested": INVESTED,
        "gross": LEVERAGE,
        "top": build_max_weights(0.2),
    }
    with pytest.raises(InputError, match="infeasible on 2021-06-02") as raised:
        make_scenario(tmp_path, constraints=constraints).run(engine)
    assert [name for name in constraints if f"{name} (" in str(raised.value)] == ["invested", "top"]


def test_lower_bound_above_upper_bound_raises_in_a_partial_coalition(engine, tmp_path):
    min_weights = {"type": "MinWeights", "limit": map_to_stocks(0, 0, 0.3, 0)}
    case = make_scenario(
        tmp_path,
        constraints={"long": LONG_ONLY, "floor": min_weights, "cap": build_max_weights(0.2)},
    )
    with pytest.raises(InputError, match=r"no weight of CCC satisfies floor \(.*\) and cap "):
        case.run(engine, "AAA")


@pytest.mark.parametrize(
    "others",
    [{}, {"halt": {"type": "NoTrade", "asset": "AAA", "periods": ["2021-06-07"]}}],
    ids=["alone", "with NoTrade's placeholder bounds"],
)
def test_unbounded_coalition_raises_undefined_payoff(engine, tmp_path, others):
    case = make_scenario(
        tmp_path, objective=DESCENDING_ALPHA, constraints={"cap": build_max_weights(0.2)} | others
    )
    with pytest.raises(UndefinedPayoffError, match="unbounded on 2021-06-02") as raised:
        case.run(engine, "cap", "BBB", "CCC", "DDD")
    assert not raised.value.coalition.terms[0, 1]


def test_bankrupt_grand_coalition_raises_undefined_payoff(engine, tmp_path):
    prices = make_flat_prices()
    prices.loc[DATES[2] :, "AAA"] *= 0.8
    case = make_scenario(
        tmp_path, prices, objective=DESCENDING_ALPHA, constraints={"cap": build_max_weights(6)}
    )
    with pytest.raises(UndefinedPayoffError, match="bankrupt"):
        case.run(engine)


def test_tie_is_broken_by_minimum_trade_norm(engine, tmp_path):
    objective = {"alpha": make_forecast(30, 30, 30, 10)}
    backtest = {"initial": map_to_stocks(0.3, 0.1, 0, 0.6)}
    case = load_flat_scenario(
        tmp_path, objective, {"long": LONG_ONLY, "leverage": LEVERAGE}, backtest=backtest
    )
    assert_weights(case.run(engine).weights[0], [0.5, 0.3, 0.2, 0])


def test_constant_objective_gives_zero_trades(engine, tmp_path):
    case = load_flat_scenario(
        tmp_path, DESCENDING_ALPHA, {"long": LONG_ONLY}, backtest={"initial": {"AAA": 0.5}}
    )
    assert_weights(case.run(engine, "alpha").weights[0], [0.5, 0, 0, 0])


@pytest.mark.parametrize(
    "risk",
    [
        {"type": "FullCovariance"},
        {
            "type": "WorstCaseRisk",
            "riskmodels": [{"type": "FullCovariance"}, {"type": "DiagonalCovariance"}],
        },
        {"type": "TransactionCost", "b": 1},
    ],
    ids=lambda risk: risk["type"],
)
def test_all_cash_optimum_has_no_residual_positions(engine, tmp_path, risk):
    case = make_scenario(tmp_path, objective={"risk": risk}, data={"cash_rate": 0})
    assert case.run(engine).max_position[0] < 1e-7


def test_unconstrained_policy_holds_the_mean_variance_optimum(engine, tmp_path):
    risk = {"type": "DiagonalCovariance", "sigma_squares": 1e-3}
    worst_case = {"type": "WorstCaseRisk", "riskmodels": [risk, risk | {"weight": 2}], "weight": 5}
    case = load_flat_scenario(tmp_path, DESCENDING_ALPHA | {"risk": worst_case}, {})
    assert_allclose(case.run(engine).weights[0, 0], [0.2, 0.15, 0.1, 0.05], atol=1e-5)


def test_soft_constraint_with_a_large_weight_equals_the_hard_constraint(engine, tmp_path):
    # Its violation is in money, so its gradient is 1e11 times that of the returns.
    limit = {"type": "ParticipationRateLimit", "max_fraction_of_volumes": 0.02}
    soft = {"type": "SoftConstraint", "constraint": limit, "weight": 100}
    expected = (
        load_flat_scenario(tmp_path, DESCENDING_ALPHA, {"gross": LEVERAGE, "limit": limit})
        .run(engine)
        .weights
    )
    actual = (
        load_flat_scenario(tmp_path, DESCENDING_ALPHA | {"soft": soft}, {"gross": LEVERAGE})
        .run(engine)
        .weights
    )
    assert_weights(actual, expected)


def test_when_off_replaces_the_terms_arguments(engine, tmp_path):
    case = load_flat_scenario(
        tmp_path, DESCENDING_ALPHA, {"cap": build_max_weights(0.1) | {"when_off": {"limit": 0.3}}}
    )
    assert_weights(case.run(engine, "cap").weights[0], 0.3)


def test_costs_are_charged_at_unit_weight_whether_present_or_absent(engine, tmp_path):
    spread = {"type": "TransactionCost", "a": 1e-4, "weight": 3}
    objective = DESCENDING_ALPHA | {"spread": spread, "tax": {"type": "TransactionCost", "a": 2e-4}}
    case = load_flat_scenario(tmp_path, objective, {"cap": build_max_weights(0.2)})
    for absent in ((), ("spread", "tax")):
        assert case.run(engine, *absent).returns[0, 0] == pytest.approx(-0.8 * 3e-4, abs=1e-11)


def test_fees_accrue_by_calendar_time(engine, tmp_path):
    costs = {"fees": {"type": "HoldingCost", "long_fees": 10}}
    case = load_flat_scenario(
        tmp_path, DESCENDING_ALPHA, {"cap": build_max_weights(0.25)}, backtest={"costs": costs}
    )
    days = np.array([1, 1, 3, 1])
    assert_allclose(case.run(engine).returns[0], 1 - 1.1 ** (days / 365.24), atol=1e-11)


def test_trades_are_rounded_to_whole_shares(engine, tmp_path):
    case = load_flat_scenario(
        tmp_path,
        DESCENDING_ALPHA,
        {"cap": build_max_weights(0.2)},
        backtest={"round_trades": True, "value": 5e3},
    )
    prices = make_flat_prices().loc[DATES[0]].to_numpy()
    assert_weights(case.run(engine).weights[0, 0], np.round(1000 / prices) * prices / 5e3)


def test_small_trades_are_rejected(engine, tmp_path):
    constraints = {"cap": build_max_weights(map_to_stocks(0.2, 0.2, 0.01, 0.2))}
    case = load_flat_scenario(
        tmp_path, DESCENDING_ALPHA, constraints, backtest={"reject_trades_below": 20_000}
    )
    assert_weights(case.run(engine).weights[0], [0.2, 0.2, 0, 0.2])


def test_trades_are_clipped_to_a_fraction_of_the_volume(engine, tmp_path):
    case = load_flat_scenario(
        tmp_path,
        DESCENDING_ALPHA,
        {"cap": build_max_weights(0.5)},
        backtest={"max_fraction_liquidity": 0.01},
    )
    volumes = case.market.volumes.loc[DATES[0]].to_numpy()
    assert_weights(case.run(engine).weights[0, 0], 0.01 * volumes / 1e6)


def test_summary_outputs_match_their_definitions(engine, tmp_path):
    objective = DESCENDING_ALPHA | {"trading": {"type": "TransactionCost", "a": 1e-4}}
    inactive = {"type": "LeverageLimit", "limit": 2}
    case = make_scenario(
        tmp_path,
        objective=objective,
        constraints={"cap": build_max_weights(0.2), "gross": inactive},
    )
    result = case.run(engine, "DDD")
    assert result.max_position[0] == pytest.approx(0.2)
    assert result.max_leverage[0] == pytest.approx(0.6)
    assert result.costs[0] == pytest.approx(2 * result.turnover[0] * 1e-4)
    assert result.binding[0].tolist() == [[False, False, True, False]] * 4
    contributions = 0.2 * case.market.get_period_returns()[:, :3].sum(axis=0)
    assert_allclose(result.profits[0, :4], [*contributions, 0], atol=1e-10)
    assert result.profits[0].sum() == pytest.approx(result.returns[0].sum(), abs=1e-13)
