"""Policy objects give the period returns of cvxportfolio's own simulator, on a fast engine."""

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from cvxportfolio.estimator import DataEstimator
from cvxportfolio.forecast import HistoricalMeanReturn
from cvxportfolio.hyperparameters import RangeHyperParameter

import portexplain
from tests.io.objects.support import (
    DATES,
    END,
    OPENS,
    START,
    STOCKS,
    WindowCovariance,
    WindowMean,
    assert_matches_simulator,
    make_market_data,
    make_policy,
    make_signal,
    make_simulator,
    make_tables,
)

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

ASSETS = [*STOCKS, "USDOLLAR"]
WEIGHTS = pd.Series([0.3, 0.1, 0.2, 0.0, 0.25, 0.15], ASSETS)
FACTORS = ["value", "size"]
LOADINGS = pd.DataFrame(np.random.default_rng(2).normal(0, 1, (2, 5)), FACTORS, STOCKS)
FACTOR_COVARIANCE = pd.DataFrame([[1e-4, 2e-5], [2e-5, 5e-5]], FACTORS, FACTORS)
VARIANCES = pd.Series(np.linspace(1e-4, 3e-4, 5), STOCKS)


def assert_fast_and_equal(policy, simulator=None, **options):
    result = assert_matches_simulator(policy, simulator or make_simulator(), **options)
    assert result.engine in ("kernel", "vectorized")


def repeat_by_date(table, dates=DATES):
    return pd.concat({date: table * (1 + index / 100) for index, date in enumerate(dates)})


def test_multi_period_plan_with_forecast_error():
    risk = cvx.FullCovariance() + 0.05 * cvx.RiskForecastError()
    objective = cvx.ReturnsForecast() - 0.1 * cvx.ReturnsForecastError() - 2.5 * risk
    policy = make_policy(
        objective - cvx.StocksTransactionCost(), [cvx.LeverageLimit(3)], planning_horizon=2
    )
    assert_fast_and_equal(policy, cvx.StockMarketSimulator(market_data=make_market_data()))


def test_market_neutral_book_with_gamma():
    gamma = cvx.Gamma(4.0)
    gamma._increment()
    objective = (
        cvx.ReturnsForecast()
        - gamma * cvx.FactorModelCovariance(num_factors=2)
        - cvx.Gamma(0.5) * cvx.StocksTransactionCost()
        - 2 * cvx.Gamma(0.4) * cvx.StocksHoldingCost()
    )
    policy = make_policy(
        objective, [cvx.DollarNeutral(), cvx.MarketNeutral(), cvx.LeverageLimit(4)]
    )
    assert_fast_and_equal(policy)


def test_custom_window_forecasters():
    risk = cvx.FullCovariance(WindowCovariance(30))
    objective = cvx.ReturnsForecast(WindowMean(20)) - 5 * risk - 0.5 * cvx.StocksTransactionCost()
    assert_fast_and_equal(make_policy(objective), make_simulator(OPENS))


def test_monthly_six_step_plan_with_factor_model():
    dates = pd.bdate_range("2018-01-01", periods=640)
    simulator = make_simulator(dates, trading_frequency="monthly", min_history=pd.Timedelta("730D"))
    risk = cvx.FactorModelCovariance(num_factors=2) + 0.1 * cvx.RiskForecastError()
    policy = make_policy(
        cvx.ReturnsForecast() - 3 * risk - cvx.TransactionCost(a=0.005),
        [cvx.LongOnly(applies_to_cash=True)],
        planning_horizon=6,
    )
    assert_fast_and_equal(policy, simulator, start=None, end=None)


@pytest.mark.parametrize("dates", [DATES, OPENS], ids=["dates", "timestamps"])
def test_dataframe_signals_with_given_factor_model(dates):
    month_starts = dates[::21]
    risk = cvx.FactorModelCovariance(
        F=DataEstimator(repeat_by_date(LOADINGS, month_starts), use_last_available_time=True),
        d=pd.DataFrame([VARIANCES] * len(dates), dates),
        Sigma_F=repeat_by_date(FACTOR_COVARIANCE, dates),
    )
    forecasts = cvx.ReturnsForecast(make_signal(dates)) + 0.5 * cvx.ReturnsForecast(
        make_signal(dates, seed=5)
    )
    objective = forecasts - 10 * risk - cvx.TransactionCost(a=2e-4, b=1.0)
    assert_fast_and_equal(make_policy(objective, [cvx.LeverageLimit(2)]), make_simulator(dates))


def test_ranking_rule():
    assert_fast_and_equal(cvx.RankAndLongShort(make_signal(), num_long=2, num_short=1))


def test_periodic_rebalance():
    policy = cvx.PeriodicRebalance(WEIGHTS, OPENS[::3])
    assert_fast_and_equal(policy, make_simulator(OPENS), initial=WEIGHTS[::-1] * 5e5)


class Tilt(cvx.costs.Cost):
    """A reward that does not derive from ReturnsForecast, so only its sign says so."""

    def compile_to_cvxpy(self, w_plus, **kwargs):
        return 1e-3 * cp.sum(w_plus[:2])


class Lookup:
    """Finds nothing unless it is given the simulator's own timestamps and cash key."""

    def __init__(self, signal):
        self.signal = signal

    def values_in_time(self, t, past_returns, **kwargs):
        assert past_returns.index[-1] in self.signal.index
        return self.signal.loc[t] + past_returns["USDOLLAR"].iloc[-1]


def make_objective(forecast=None):
    forecast = cvx.ReturnsForecast(make_signal()) if forecast is None else forecast
    return forecast - 8 * cvx.FullCovariance() - cvx.TransactionCost(a=5e-4)


def make_constrained_policy(*constraints):
    return make_policy(make_objective(), [cvx.LeverageLimit(1.5), *constraints])


FORMS = {
    "objectives by step": lambda: make_policy(
        [make_objective(cvx.ReturnsForecast(make_signal(seed=step))) for step in range(3)],
        [[cvx.LongOnly(), cvx.LeverageLimit(1), cvx.MaxWeights(cap)] for cap in (0.5, 0.4, 0.1)],
    ),
    "terms at a later step only": lambda: make_policy(
        [-cvx.TransactionCost(a=1e-4, b=1.0), make_objective()], [[], [cvx.LeverageLimit(1)]]
    ),
    "no cash return": lambda: make_policy(make_objective(), include_cash_return=False),
    "own cash return": lambda: make_policy(
        make_objective() + cvx.CashReturn(1e-3), include_cash_return=False
    ),
    "terminal weights": lambda: make_policy(
        make_objective(), planning_horizon=2, terminal_constraint=WEIGHTS
    ),
    "benchmark class": lambda: make_policy(benchmark=cvx.MarketBenchmark),
    "benchmark series": lambda: make_policy(benchmark=WEIGHTS),
    "benchmark frame": lambda: make_policy(benchmark=pd.DataFrame([WEIGHTS] * len(DATES), DATES)),
    "hyperparameter window": lambda: make_policy(
        make_objective(
            cvx.ReturnsForecast(
                HistoricalMeanReturn(
                    rolling=RangeHyperParameter([pd.Timedelta("10D")], pd.Timedelta("10D"))
                )
            )
        )
    ),
    "arrays": lambda: make_policy(
        cvx.ReturnsForecast(np.linspace(0, 2e-3, 5))
        - 9 * cvx.FactorModelCovariance(F=0.01 * LOADINGS.to_numpy(), d=VARIANCES.to_numpy()),
        [cvx.MaxWeights(np.linspace(0.3, 0.1, 5))],
    ),
    "covariance frames": lambda: make_policy(
        cvx.ReturnsForecast()
        - 5 * cvx.FullCovariance(repeat_by_date(make_tables()["returns"].cov()))
        - 5 * cvx.FullCovariance(make_tables(seed=3)["returns"].cov())
    ),
    "limits by date": lambda: make_constrained_policy(
        cvx.MaxWeights(pd.Series(np.linspace(0.5, 0.1, len(DATES)), DATES, name="CAP")),
        cvx.NoTrade("XOM", DATES[-8:-5]),
        cvx.MinWeightsAtTimes(0.0, [DATES[-4]]),
    ),
    "factor limits": lambda: make_constrained_policy(
        cvx.FactorMaxLimit(LOADINGS.T, pd.Series([0.1, 0.2])),
        cvx.FactorMinLimit(repeat_by_date(LOADINGS.T), np.array([-0.3, -0.1])),
        cvx.FactorNeutral(make_signal(seed=7) * 100),
    ),
    "risk limits": lambda: make_constrained_policy(
        cvx.FullCovariance() <= cvx.AnnualizedVolatility(0.1),
        cvx.ReturnsForecast(make_signal()) >= -1e-3,
        cvx.ParticipationRateLimit(max_fraction_of_volumes=0.005),
    ),
    "soft constraint": lambda: make_policy(
        make_objective() - 0.01 * cvx.SoftConstraint(cvx.MaxWeights(0.2))
    ),
    "custom reward": lambda: make_policy(make_objective() + 2 * Tilt()),
}


@pytest.mark.parametrize("form", FORMS)
def test_policy_form(form):
    assert_fast_and_equal(FORMS[form](), start=DATES[-7])


def test_custom_code_sees_the_simulators_timestamps_and_labels():
    stocks = [7203, 6758, 9984, 8306, 6861]
    policy = make_policy(make_objective(cvx.ReturnsForecast(Lookup(make_signal(OPENS, stocks)))))
    assert_fast_and_equal(policy, make_simulator(OPENS, stocks))


def test_custom_rule_sees_the_simulators_timestamps_and_labels():
    class HalfwayRule(cvx.policies.Policy):
        def values_in_time(self, t, current_weights, **kwargs):
            assert t in OPENS
            return (current_weights + WEIGHTS) / 2

    result = portexplain.backtest(HalfwayRule(), make_simulator(OPENS), start=START, jobs=1)
    assert result.engine == "vectorized"
    assert result.weights["MSFT"][0] == pytest.approx(0.15)


def test_labels_are_not_read_as_units_or_row_numbers():
    stocks, factors = list(range(5)), ["beta (%)", "ticker"]
    loadings = pd.DataFrame(0.01 * LOADINGS.to_numpy(), factors, stocks)
    risk = cvx.FactorModelCovariance(F=loadings, d=VARIANCES.set_axis(stocks))
    policy = make_policy(cvx.ReturnsForecast(make_signal(stocks=stocks)[::-1]) - 20 * risk)
    assert_fast_and_equal(policy, make_simulator(stocks=stocks))


def test_signal_stamped_after_the_trade_is_first_used_on_the_next_day():
    signal = make_signal(OPENS + pd.Timedelta("7h"))
    forecast = cvx.ReturnsForecast(DataEstimator(signal, use_last_available_time=True))
    assert_fast_and_equal(make_policy(make_objective(forecast)), make_simulator(OPENS))


def test_benchmark_that_reads_the_current_weights():
    assert_matches_simulator(
        make_policy(benchmark=cvx.Hold()), make_simulator(), DATES[-4], initial=WEIGHTS * 1e6
    )


def test_only_the_last_cost_of_a_class_is_charged(caplog):
    costs = [cvx.TransactionCost(a=0.01), cvx.TransactionCost(a=0.001)]
    simulator = cvx.MarketSimulator(market_data=make_market_data(), costs=costs)
    assert_fast_and_equal(make_policy(), simulator, start=DATES[-3])
    assert "only the simulator's last TransactionCost" in caplog.text


class TableServer(cvx.data.MarketData):
    """Serves the last stock only from the window's fourth date."""

    def __init__(self, history_length=None):
        self.table, self.history_length = make_tables()["returns"], history_length

    def serve(self, t):
        table = self.table if t > DATES[-7] else self.table.drop(columns=STOCKS[-1])
        past = table[table.index < t]
        return past.tail(self.history_length or len(past)), table.loc[t], None, None, None

    def trading_calendar(self, start_time=None, end_time=None, include_end=True):
        return DATES[40:][DATES[40:].slice_indexer(start_time, end_time)]

    @property
    def full_universe(self):
        return self.table.columns


def test_custom_market_data():
    assert_fast_and_equal(make_policy(), cvx.MarketSimulator(market_data=TableServer()))


def test_custom_market_data_with_a_truncated_past_is_refused():
    simulator = cvx.MarketSimulator(market_data=TableServer(history_length=10))
    with pytest.raises(portexplain.InputError, match="omits or revises rows"):
        portexplain.backtest(make_policy(), simulator, start=START, end=END)


def test_universe_that_changes():
    returns = make_tables()["returns"]
    returns.iloc[:43, 0] = returns.iloc[-4:, 1] = np.nan
    selection = pd.DataFrame(True, DATES[[0, -6]], STOCKS)
    selection.iloc[0, 2] = False
    simulator = make_simulator(returns=returns, universe_selection_in_time=selection)
    assert_fast_and_equal(make_policy(make_objective()), simulator)
