"""Factor attribution on a market whose factor and specific returns are known."""

import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain import InputError
from portexplain.analysis.performance.risk_model import _align_components
from tests.support import OBJECTIVE, STOCKS, make_policy_dict, run_cli, write_policy

DATES = pd.bdate_range("2021-01-04", periods=130, name="Date")
EXPOSURES = pd.DataFrame({"market": 1.0, "value": [1, -1, 0.5, -0.5]}, list(STOCKS))
RNG = np.random.default_rng(0)
FACTOR_RETURNS = pd.DataFrame(RNG.normal(0.001, 0.01, (130, 2)), DATES, EXPOSURES.columns)
# Orthogonal to both exposures, so that a cross-sectional regression recovers it.
SPECIFIC = pd.DataFrame(np.outer(RNG.normal(0, 0.003, 130), [1, 1, -1, -1]), DATES, list(STOCKS))
WINDOW = {"start": "2021-04-15", "end": "2021-07-02"}


def make_policy(specific=SPECIFIC, **sections):
    prices = 100 * (1 + FACTOR_RETURNS @ EXPOSURES.T + specific).cumprod()
    return make_policy_dict(prices, data={"cash_rate": 0}, backtest=WINDOW, **sections)


def assert_matches_market(result, specific):
    weights, scale = result.to_frame("weights"), result.window.periods_per_year
    exposures = weights @ EXPOSURES
    expected = (exposures * FACTOR_RETURNS.shift(-1)).mean() * scale
    frame = result.to_frame("factors")
    assert frame["exposure"].to_dict() == pytest.approx(exposures.mean().to_dict())
    assert frame["return"].to_dict() == pytest.approx(expected.to_dict())
    expected_specific = (weights * specific.shift(-1)).mean().sum() * scale
    assert result.factors.specific == pytest.approx(expected_specific, abs=1e-10)
    total = frame["return"].sum() + result.factors.specific + result.factors.costs
    assert total == pytest.approx(np.mean(result.returns) * scale)


RISK = {"type": "FactorModelCovariance", "d": 1e-5, "F": {"file": EXPOSURES}}
COVARIANCE = {"market": {"market": 1e-4, "value": 2e-5}, "value": {"value": 1e-4}}


@pytest.mark.parametrize(
    "sections",
    [
        {"attribution": {"factors": {"file": EXPOSURES}}},
        {"objective": OBJECTIVE | {"risk": RISK | {"Sigma_F": COVARIANCE}}},
    ],
)
def test_exposures_recover_factor_and_specific_returns(sections):
    assert_matches_market(portexplain.backtest(make_policy(**sections)), SPECIFIC)


def test_factor_returns_recover_exposures():
    table = {"file": FACTOR_RETURNS.assign(RF=1e-4) * 100, "unit": "percent"}
    result = portexplain.backtest(make_policy(0 * SPECIFIC, attribution={"factors": table}))
    assert_matches_market(result, 0 * SPECIFIC)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FACTOR_RETURNS * 100, "percent"),
        (FACTOR_RETURNS.drop(pd.Timestamp("2021-05-04")), "market has no return on 2021-05-04"),
        (FACTOR_RETURNS.shift(1).dropna(), "Move them one row earlier"),
        (EXPOSURES.drop("BBB"), "BBB has no category or exposures"),
    ],
)
def test_invalid_factor_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        portexplain.backtest(make_policy(attribution={"factors": {"file": table}}))


def test_active_figures_subtract_the_benchmark():
    sections = {
        "attribution": {"factors": {"file": EXPOSURES}},
        "policy": {"benchmark": {"AAA": 1}},
    }
    result = portexplain.backtest(make_policy(**sections))
    compared = next(each for each in result.benchmark_metrics if each.name == "return")
    assert result.factors.active_total == pytest.approx(compared.policy - compared.benchmark)
    for factor in result.factors.factors:
        assert factor.active_exposure == pytest.approx(factor.exposure - 1)


def test_dated_exposures_apply_from_their_date():
    table = pd.concat({DATES[0]: EXPOSURES, DATES[100]: 2 * EXPOSURES}, names=["date", "ticker"])
    for sections in (
        {"attribution": {"factors": {"file": table}}},
        {"objective": OBJECTIVE | {"risk": RISK | {"F": {"file": table}, "weight": 1e-4}}},
    ):
        result = portexplain.backtest(make_policy(**sections))
        invested = result.to_frame("weights").sum(axis=1)
        expected = invested.where(invested.index < DATES[100], 2 * invested).mean()
        assert result.factors.factors[0].exposure == pytest.approx(expected)


def test_fitted_factors_are_principal_components():
    risk = {"type": "FactorModelCovariance", "num_factors": 3}
    policy = make_policy(objective=OBJECTIVE | {"risk": risk})
    policy["backtest"]["end"] = "2021-04-30"
    result = portexplain.backtest(policy)
    assert result.factors.specific == pytest.approx(0, abs=1e-9)  # The market has rank 3.
    history = policy["data"]["prices"].pct_change().dropna()[: WINDOW["start"]]
    loadings = 2 * np.abs(np.linalg.eigh(history.T @ history).eigenvectors[:, -1])
    expected = result.to_frame("weights").mean() @ loadings
    assert result.factors.factors[0].exposure == pytest.approx(expected)


def test_fitted_factors_keep_their_order_and_sign():
    market, value = np.ones(4), np.array([1.0, -1, 1, -1])
    fits = [np.array([value, -2 * market]), np.array([market, -3 * value])]
    first, second = _align_components(fits, 2)
    assert first == pytest.approx(np.array([market, value]))
    assert second == pytest.approx(first)


def test_edited_factor_file_is_read_again(tmp_path):
    policy = write_policy(tmp_path, attribution={"factors": "factors.csv"})
    for names in (["market", "value"], ["value"]):
        EXPOSURES[names].to_csv(tmp_path / "factors.csv", index_label="ticker")
        for command in ("attribute", "backtest"):
            factors = run_cli(command, policy, "--format", "json").json["factors"]["factors"]
            assert [factor["name"] for factor in factors] == names
    assert "attribution.factors" in run_cli("validate", policy).out
