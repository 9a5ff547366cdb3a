"""The array forecasts against cvxportfolio's own, and their reuse across terms and threads."""

import threading

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from cvxportfolio import forecast as cvx_forecast
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from portexplain.config.catalog import CATALOG
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.canonical import forecasts
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.quadratic_form import fit_factor_model
from portexplain.engine.canonical.substitution import install_fast_validation, substitute_estimators
from portexplain.errors import InputError
from tests.engine.scenario import Scenario, make_random_volumes, make_scenario
from tests.support import OBJECTIVE, make_random_prices, write_policy

PERIOD_COUNT = 10
# Wide enough for Lanczos iteration and, with missing returns, for threads.
WIDE_UNIVERSE = [f"S{index}" for index in range(320)]
FORECASTER_NAMES = [name for name in CATALOG if name.startswith("Historical")]
WINDOWS = [
    {},
    {"half_life": pd.Timedelta(days=20)},
    {"rolling": pd.Timedelta(days=30)},
    {"half_life": pd.Timedelta(days=20), "rolling": pd.Timedelta(days=100)},
]
COVARIANCE_CONSUMERS = {
    "objective": OBJECTIVE
    | {
        "risk": {"type": "FullCovariance", "weight": 5, "when_off": {"weight": 1}},
        "factors": {"type": "FactorModelCovariance", "num_factors": 2},
        "svd": {"type": "FactorModelCovariance", "num_factors": 2, "Sigma": None},
        "trading": {"type": "TransactionCost", "a": 1e-4, "b": 1},
    },
    "constraints": {
        "beta": {"type": "MarketNeutral"},
        "volatility": {"type": "FullCovariance", "max": 1e-4, "when_off": {"max": 1e-3}},
        "leverage": {"type": "LeverageLimit", "limit": 2},
    },
}


def load_scenario(directory, prices, **sections):
    make_random_volumes(prices).to_csv(directory / "volumes.csv")
    data = {"volumes": "volumes.csv"}
    return Scenario.load(write_policy(directory, prices, data=data, **sections))


@pytest.fixture(scope="module", params=["complete", "ragged"])
def context(request, tmp_path_factory):
    """In the ragged market one stock lists late, one enters the universe and one leaves it."""
    prices = make_random_prices([f"S{index}" for index in range(6)])
    if request.param == "ragged":
        prices.iloc[:25, 0] = prices.iloc[:45, 1] = prices.iloc[114:, 2] = np.nan
    case = load_scenario(tmp_path_factory.mktemp("market"), prices)
    context = EstimatorContext(case.problem)
    assert len(set(context.forecasts.universe_starts)) == (3 if request.param == "ragged" else 1)
    return context


def list_arguments(name):
    accepted = CATALOG[name].arguments
    if "num_factors" in accepted:
        return [{"num_factors": 2}]
    flags = [{"kelly": True}, {"kelly": False}] if "kelly" in accepted else [{}]
    return [window | flag for window in WINDOWS for flag in flags]


def get_comparable_value(name, value):
    """Square roots and singular vectors are not unique, so compare the matrices they represent."""
    if name == "HistoricalLowRankCovarianceSVD":
        return np.vstack([value[0].T @ value[0], value[1]])
    return np.asarray(value)


@pytest.mark.parametrize("name", FORECASTER_NAMES)
def test_every_forecaster_in_the_catalog_matches_cvxportfolio(name, context):
    for arguments in list_arguments(name):
        original = getattr(cvx_forecast, name)(**arguments)
        substitute = substitute_estimators(getattr(cvx_forecast, name)(**arguments))
        for period in range(PERIOD_COUNT):
            if context.market.starts_universe[period]:
                context.initialize_estimator(original, period)
            expected = original.values_in_time_recursive(
                **context.get_portfolio_arguments(period, np.zeros(len(context.market.stocks)), 1.0)
            )
            if name == "HistoricalFactorizedCovariance":
                expected = expected @ expected.T
            actual = substitute.values_in_time_recursive(**context.get_policy_arguments(period))
            actual, expected = (get_comparable_value(name, value) for value in (actual, expected))
            assert_allclose(actual, expected, rtol=0, atol=1e-12 * np.abs(expected).max())


def test_a_period_is_identical_in_any_order_of_access(tmp_path):
    prices = make_random_prices()
    prices.iloc[:45, 1] = np.nan
    in_order, shuffled = (load_scenario(tmp_path, prices, **COVARIANCE_CONSUMERS) for _ in range(2))
    expected = list(PeriodProblems(in_order.problem))
    schedule = PeriodProblems(shuffled.problem)
    for index in (8, 1, 9, 0, 5, 2):
        assert_array_equal(schedule[index].program.matrices, expected[index].program.matrices)
        assert_array_equal(schedule[index].program.vectors, expected[index].program.vectors)


def test_terms_that_share_a_covariance_match_cvxportfolio(tmp_path):
    case = make_scenario(tmp_path, **COVARIANCE_CONSUMERS)
    fast, reference = (case.run(engine) for engine in ("batch", "cvxportfolio"))
    assert_allclose(fast.weights, reference.weights, atol=1e-6)


def test_a_given_singular_covariance_matches_cvxportfolio(tmp_path):
    stocks = list(make_random_prices())
    covariance = 1e-4 * np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    table = pd.DataFrame(covariance, stocks, stocks).to_dict()
    risk = {"type": "FullCovariance", "Sigma": table, "weight": 50}
    case = make_scenario(tmp_path, objective=OBJECTIVE | {"risk": risk})
    fast, reference = (case.run(engine) for engine in ("batch", "cvxportfolio"))
    assert_allclose(fast.weights, reference.weights, atol=1e-6)


@pytest.mark.parametrize(
    "forecast_type", ["Covariance", "CovarianceForm", "PrincipalComponents", "Moment"]
)
def test_a_forecast_is_computed_once_for_all_terms_steps_batches_and_engines(
    forecast_type, tmp_path, monkeypatch
):
    calls, submit = [], getattr(forecasts, forecast_type).submit_period

    def record_call(forecast, store, period):
        calls.append((forecast, period))
        return submit(forecast, store, period)

    monkeypatch.setattr(getattr(forecasts, forecast_type), "submit_period", record_call)
    policy = {"horizon": 2, "benchmark": {"type": "MarketBenchmark"}}
    case = load_scenario(tmp_path, make_random_prices(), policy=policy, **COVARIANCE_CONSUMERS)
    for _ in range(2):
        case.create_engine("batch").run(case.make_coalitions(["AAA"]))
    # The moments are the mean return, the volatility and the mean volume.
    assert len(calls) == len(set(calls)) == PERIOD_COUNT * (3 if forecast_type == "Moment" else 1)


def load_wide_scenario(directory):
    prices = make_random_prices(WIDE_UNIVERSE)
    prices.iloc[:20, 0] = np.nan
    return load_scenario(directory, prices, **COVARIANCE_CONSUMERS)


@threadpool_limits.wrap(limits=1)
def test_threads_fit_the_factors_and_give_identical_periods(tmp_path, monkeypatch):
    thread_ids = set()

    def record_thread(*arguments):
        thread_ids.add(threading.get_ident())
        return fit_factor_model(*arguments)

    serial, threaded = load_wide_scenario(tmp_path), load_wide_scenario(tmp_path)
    expected = list(PeriodProblems(serial.problem))
    monkeypatch.setattr(forecasts, "fit_factor_model", record_thread)
    schedule = PeriodProblems(threaded.problem, thread_count=3)
    next(iter(schedule))  # an abandoned pass, whose pending tasks are cancelled
    for actual, period in zip(schedule, expected, strict=True):
        assert_array_equal(actual.program.matrices, period.program.matrices)
        assert_array_equal(actual.program.vectors, period.program.vectors)
    assert thread_ids - {threading.get_ident()}


def test_progress_is_reported_before_all_forecasts_are_computed(tmp_path, monkeypatch):
    events = []

    def record_fit(*arguments):
        events.append("fit")
        return fit_factor_model(*arguments)

    monkeypatch.setattr(forecasts, "fit_factor_model", record_fit)
    prices = make_random_prices(WIDE_UNIVERSE)
    objective = OBJECTIVE | {"risk": {"type": "FactorModelCovariance", "weight": 5}}
    case = load_scenario(tmp_path, prices, objective=objective, backtest={"end": "2021-07-01"})
    BatchEngine(case.problem, thread_count=1).run(case.make_coalitions([]), progress=events.append)
    first_report = next(index for index, event in enumerate(events) if event != "fit")
    assert "fit" in events[first_report:]
    assert sum(event for event in events if event != "fit") == pytest.approx(1)


@pytest.mark.parametrize("value", [np.nan, -1.0])
def test_an_invalid_parameter_value_is_still_rejected(value):
    parameter = cp.Parameter(2, nonneg=True)
    install_fast_validation([parameter])
    with pytest.raises(ValueError, match="must be nonnegative"):
        parameter.value = np.array([1.0, value])


def test_a_window_without_observations_is_an_input_error(tmp_path):
    r_hat = {"type": "HistoricalMeanReturn", "rolling": "1d"}
    case = make_scenario(
        tmp_path, objective=OBJECTIVE | {"alpha": OBJECTIVE["alpha"] | {"r_hat": r_hat}}
    )
    with pytest.raises(InputError, match=r"alpha cannot be evaluated on 2021-06-07.*no past obs"):
        case.run("batch")
