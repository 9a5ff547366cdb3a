"""Terms written in YAML, solved for one date by cvxportfolio itself."""

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest

from portexplain.config.build import build_benchmark, build_term
from portexplain.config.catalog import CATALOG
from portexplain.config.catalog_types import Default, TermRole
from portexplain.data.adapter import MarketDataAdapter
from portexplain.errors import InputError
from portexplain.io.load import load_market
from tests.config.policies import CONSTRAINT_LINE, make_spec
from tests.support import STOCKS, make_random_prices

pytestmark = pytest.mark.filterwarnings("ignore")

FIRST_DAY = pd.Timestamp("2021-06-01")
COVARIANCE = pd.DataFrame(np.diag([1e-4, 2e-4, 3e-4, 4e-4]) + 5e-5, STOCKS, STOCKS)
EXPOSURES = pd.DataFrame({"value": [1, 1, 0, 0.5], "size": [0, 0.2, 1, 1]}, STOCKS)
FACTOR_COVARIANCE = pd.DataFrame([[4e-4, 1e-4], [1e-4, 1e-4]], ["size", "value"], ["size", "value"])
SECTORS = "{tech: [AAA, BBB], banks: [CCC, DDD]}"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("terms")
    make_random_prices().to_csv(directory / "prices.csv")
    (make_random_prices(seed=1) * 1e5).to_csv(directory / "volumes.csv")
    COVARIANCE.iloc[::-1, ::-1].to_csv(directory / "sigma.csv")
    EXPOSURES.to_csv(directory / "exposures.csv")
    FACTOR_COVARIANCE.to_csv(directory / "factors.csv")
    (directory / "limits.csv").write_text("factor,limit\nsize,0.1\nvalue,0.2\n")
    (directory / "dated.csv").write_text("date,value\n2021-01-04,0.07\n2021-06-08,0.03\n")
    return directory


def solve_weights(directory, day=FIRST_DAY, replacement=None, **parts):
    """The stocks' weights after one trade from cash. `replacement` overrides the term `mine`."""
    spec = make_spec(directory, data="volumes: volumes.csv", **parts)
    market = load_market(spec)
    built = {name: build_term(term, market) for name, term in spec.terms.items()}
    built["mine"] = replacement or built.get("mine")
    first, *others = (
        (1 if term.is_return else -1) * term.weight * built[name]
        for name, term in spec.policy.objective.items()
    )
    policy = cvx.SinglePeriodOptimization(
        sum(others, first),
        [built[name] for name in spec.policy.constraints],
        benchmark=build_benchmark(spec, market),
        solver="CLARABEL",
    )
    cash = pd.Series([0, 0, 0, 0, 1e6], [*STOCKS, market.cash_key])
    return policy.execute(cash, MarketDataAdapter(market), day)[0].iloc[:-1] / 1e6


def make_stock_series(*values):
    return pd.Series(values, STOCKS, dtype=float)


PYTHON_EQUIVALENTS = {
    "{type: FullCovariance, Sigma: {file: sigma.csv}}": cvx.FullCovariance(COVARIANCE),
    "{type: FullCovariance, Sigma: {AAA: {AAA: 1, BBB: 0.5}, BBB: {BBB: 1}, CCC: {CCC: 2}, "
    "DDD: {DDD: 3}}}": cvx.FullCovariance(
        np.array([[1, 0.5, 0, 0], [0.5, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 3]])
    ),
    "{type: FactorModelCovariance, F: {file: exposures.csv}, d: 1e-4, "
    "Sigma_F: {file: factors.csv}}": cvx.FullCovariance(
        EXPOSURES @ FACTOR_COVARIANCE @ EXPOSURES.T + 1e-4 * np.eye(4)
    ),
    "{type: FactorModelCovariance, F_and_d_Forecaster: {type: HistoricalLowRankCovarianceSVD, "
    "num_factors: 2}}": cvx.FactorModelCovariance(Sigma=None, num_factors=2),
    "{type: DiagonalCovariance, sigma_squares: {BBB: 0.01, default: 0}}": cvx.DiagonalCovariance(
        make_stock_series(0, 0.01, 0, 0)
    ),
    "{type: RiskForecastError, sigma_squares: {file: dated.csv}}": cvx.RiskForecastError(
        make_stock_series(0.07, 0.07, 0.07, 0.07)
    ),
    "{type: WorstCaseRisk, riskmodels: [{type: FullCovariance, Sigma: {type: HistoricalCovariance,"
    " rolling: 30d}, weight: 9}, {type: DiagonalCovariance}]}": cvx.WorstCaseRisk(
        [
            9
            * cvx.FullCovariance(cvx.forecast.HistoricalCovariance(rolling=pd.Timedelta(days=30))),
            cvx.DiagonalCovariance(),
        ]
    ),
    "{type: SoftConstraint, constraint: {type: MaxWeights, limit: 0.1}}": cvx.SoftConstraint(
        cvx.MaxWeights(0.1)
    ),
    "{type: ReturnsForecast, r_hat: {AAA: -0.01, default: 0}}": cvx.ReturnsForecast(
        make_stock_series(-0.01, 0, 0, 0)
    ),
    "{type: StocksTransactionCost, a: 1e-4}": cvx.StocksTransactionCost(a=1e-4),
}


@pytest.mark.parametrize("written", PYTHON_EQUIVALENTS)
def test_objective_term_matches_its_python_equivalent(directory, written):
    weights = solve_weights(directory, objective=written)
    assert np.allclose(
        weights,
        solve_weights(directory, objective=written, replacement=PYTHON_EQUIVALENTS[written]),
        atol=1e-5,
    )
    assert not np.allclose(weights, solve_weights(directory), atol=1e-3)


def test_factor_limits_are_aligned_by_name(directory):
    for limit in "{value: 0.2, size: 0.1}", "{size: 0.1, default: 0.2}", "{file: limits.csv}":
        exposures = "{file: exposures.csv}"
        term = f"{{type: FixedFactorLoading, factor_exposure: {exposures}, target: {limit}}}"
        loadings = solve_weights(directory, constraint=term) @ EXPOSURES
        assert loadings.to_dict() == pytest.approx({"value": 0.2, "size": 0.1}, abs=1e-6)


def test_groups_of_tickers_serve_as_exposures(directory):
    term = f"{{type: FactorMaxLimit, factor_exposure: {SECTORS}, limit: {{tech: 0.1, banks: 0.2}}}}"
    weights = solve_weights(directory, constraint=term)
    assert [weights.iloc[:2].sum(), weights.iloc[2:].sum()] == pytest.approx([0.1, 0.2], abs=1e-5)


def test_a_forecaster_can_be_a_limit_or_an_exposure(directory):
    past = make_random_prices().loc[:FIRST_DAY].pct_change().dropna()
    volatility, forecaster = np.sqrt((past**2).mean()), "{type: HistoricalStandardDeviation}"
    capped = solve_weights(directory, constraint=f"{{type: MaxWeights, limit: {forecaster}}}")
    assert (capped - volatility).max() == pytest.approx(0, abs=1e-6)
    neutral = solve_weights(
        directory, constraint=f"{{type: FactorNeutral, factor_exposure: {forecaster}}}"
    )
    assert neutral @ volatility == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("dates", ["[2021-06-02]", "{from: 2021-06-02, to: 2021-06-06}"])
def test_dated_constraints_hold_on_their_dates_and_no_other(directory, dates):
    largest_holding = solve_weights(directory).idxmax()
    for term, limit in (
        (f"{{type: NoTrade, asset: {largest_holding}, periods: {dates}}}", 0),
        (f"{{type: MaxWeightsAtTimes, limit: 0.01, times: {dates}}}", 0.01),
    ):
        assert solve_weights(directory, constraint=term)[largest_holding] > 0.2
        on_the_date = solve_weights(directory, pd.Timestamp("2021-06-02"), constraint=term)
        assert on_the_date[largest_holding] == pytest.approx(limit, abs=1e-5)


def test_no_trade_ignores_a_stock_outside_the_universe(directory):
    spec = make_spec(directory, constraint="{type: NoTrade, asset: DDD, periods: [2021-06-02]}")
    term = build_term(spec.terms["mine"], load_market(spec))
    term.initialize_estimator_recursive(universe=pd.Index(["AAA", "cash"]), trading_calendar=[])
    assert term.compile_to_cvxpy(z=None) == []


def test_max_limits_annualized_volatility(directory):
    risk_limit = "{type: AnnualizedVolatility, annualized_vol: {file: dated.csv}}"
    term = f"{{type: FullCovariance, Sigma: {{file: sigma.csv}}, max: {risk_limit}}}"
    weights = solve_weights(directory, constraint=term)
    assert np.sqrt(252 * weights @ COVARIANCE @ weights) == pytest.approx(0.07, rel=0.03)


@pytest.mark.parametrize(
    ("benchmark", "expected"),
    [
        ("{type: Uniform, leverage: 0.8}", [0.2, 0.2, 0.2, 0.2]),
        ("{BBB: 0.3, DDD: 0.1}", [0, 0.3, 0, 0.1]),
        (
            "{type: MarketBenchmark, mean_volume_forecast: {AAA: 2, default: 1}}",
            [0.4, 0.2, 0.2, 0.2],
        ),
        ("{type: RankAndLongShort, signal: {AAA: 1, CCC: -1, default: 0}}", [0.5, 0, -0.5, 0]),
    ],
)
def test_deviations_are_measured_from_the_benchmark(directory, benchmark, expected):
    tracking_penalty = "{type: DiagonalCovariance, sigma_squares: 1000}"
    weights = solve_weights(directory, objective=tracking_penalty, policy=f"benchmark: {benchmark}")
    assert weights.tolist() == pytest.approx(expected, abs=1e-4)


def test_market_neutral_takes_weights_as_its_benchmark(directory):
    weights = solve_weights(
        directory, constraint="{type: MarketNeutral, benchmark: {AAA: 1}, kelly: false}"
    )
    past = make_random_prices().loc[:FIRST_DAY].pct_change().dropna()
    assert weights @ past.cov()["AAA"] == pytest.approx(0, abs=1e-9)


def test_every_constraint_of_the_catalog_builds_from_its_required_arguments(directory):
    examples = {"asset": "AAA", "periods": "2021-06-02", "times": "2021-06-02"}
    examples["factor_exposure"] = SECTORS
    market = load_market(make_spec(directory, data="volumes: volumes.csv"))
    for name, entry in CATALOG.items():
        if entry.role is TermRole.CONSTRAINT:
            required = [
                k for k, each in entry.arguments.items() if each.default is Default.REQUIRED
            ]
            arguments = "".join(f", {key}: {examples.get(key, 0.5)}" for key in required)
            spec = make_spec(
                directory, data="volumes: v.csv", constraint=f"{{type: {name}{arguments}}}"
            )
            assert isinstance(build_term(spec.terms["mine"], market), getattr(cvx, name))


@pytest.mark.parametrize(
    ("term", "expected_text"),
    [
        ("{type: MaxWeights, limit: {AAA: 0.1}}", "no value for BBB, CCC, DDD"),
        ("{type: MaxWeights, limit: {AAAA: 0.1, default: 1}}", "Did you mean `AAA`"),
        ("{type: NoTrade, asset: aaa, periods: 2021-06-02}", "Did you mean `AAA`"),
        ("{type: NoTrade, asset: AAA, periods: 2021-06-05}", "2021-06-04 and 2021-06-07"),
        (f"{{type: FactorMaxLimit, factor_exposure: {SECTORS}, limit: {{tec: 1}}}}", "`tech`"),
        ("{type: FullCovariance, max: 1, Sigma: {AAA: {AAA: 1}}}", "no value for BBB"),
        ("{type: MarketNeutral, benchmark: {AAA: 0.5, cash: 0.1}}", "sum to 1"),
    ],
)
def test_argument_inconsistent_with_the_market_is_rejected_with_its_line(
    directory, term, expected_text
):
    with pytest.raises(InputError, match=f"policy.yaml:{CONSTRAINT_LINE}: ") as raised:
        solve_weights(directory, constraint=term)
    assert expected_text in str(raised.value)
