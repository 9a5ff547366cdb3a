import empyrical
import numpy as np
import pandas as pd
import pytest

from portexplain.engine.interface import Backtests
from portexplain.errors import InputError
from portexplain.games.bootstrap import ResampledMetricInputs, Resamples
from portexplain.games.metrics import (
    METRICS,
    MetricInputs,
    ReferenceReturns,
    compute_metrics,
    validate_metric_names,
)

PERIODS = 61
RNG = np.random.default_rng(0)
RETURNS = RNG.normal(0.001, 0.01, (3, PERIODS))
CASH = RNG.uniform(0, 1e-4, PERIODS)
BENCHMARK = RNG.normal(0.0005, 0.008, PERIODS)


def make_inputs(returns, cash=0.0, benchmark=None, position=1.0, row_returns=None, by_row=None):
    returns = np.atleast_2d(returns)
    cash = np.broadcast_to(cash, returns.shape[1])
    rows = returns if row_returns is None else row_returns
    ones = np.ones(len(returns))
    path = np.column_stack([ones, np.cumprod(1 + rows, axis=1)])
    sizes = position * ones
    backtests = Backtests(
        returns,
        path,
        2 * sizes,
        0.01 * sizes,
        sizes,
        sizes,
        *[0 * ones] * 3,
        transfer_coefficients=np.tanh(returns),
    )
    benchmark = cash if benchmark is None else benchmark
    return MetricInputs(backtests, ReferenceReturns(cash, benchmark, 252, by_row=by_row))


def compute_all_metrics(inputs):
    return dict(zip(METRICS, compute_metrics(inputs, list(METRICS))[0], strict=True))


def test_metrics_match_empyrical():
    returns, cash, benchmark = map(pd.Series, (RETURNS[0], CASH, BENCHMARK))
    actual = compute_all_metrics(make_inputs(RETURNS[0], CASH, BENCHMARK))
    to_population = np.sqrt((PERIODS - 1) / PERIODS)  # empyrical's deviations have ddof 1
    expected = {
        "sharpe": empyrical.sharpe_ratio(returns - cash) / to_population,
        "drawdown": empyrical.max_drawdown(returns),
        "cagr": empyrical.cagr(returns),
        "total_return": empyrical.cum_returns_final(returns),
        "volatility": empyrical.annual_volatility(returns) * to_population,
        "sortino": empyrical.sortino_ratio(returns - cash),
        "calmar": empyrical.calmar_ratio(returns),
        "cvar": empyrical.conditional_value_at_risk(returns.to_numpy()),
        "tracking_error": empyrical.annual_volatility(returns - benchmark) * to_population,
        "active_return": (returns - benchmark).mean() * 252,
        "active_drawdown": empyrical.max_drawdown((1 + returns) / (1 + benchmark) - 1),
        "information_ratio": empyrical.excess_sharpe(returns, benchmark) * 252**0.5 / to_population,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-10)


def test_a_first_loss_counts_from_the_starting_value():
    assert compute_all_metrics(make_inputs([-0.10, 0.05]))["drawdown"] == pytest.approx(-0.10)


def test_annual_figures_of_two_periods():
    actual = compute_all_metrics(make_inputs([0.03, -0.01]))
    assert actual["return"] == pytest.approx(0.01 * 252)
    assert actual["utility"] == pytest.approx(0.01 * 252 - 1.5 * 0.02**2 * 252)
    assert (actual["turnover"], actual["costs"]) == pytest.approx((252, 0.005 * 252))


def test_an_idle_portfolio_scores_no_solver_noise():
    noisy = CASH + 1e-7 * RETURNS[0] + 1e-9
    actual = compute_all_metrics(make_inputs(noisy, CASH, position=1e-7))
    for ratio in ("sharpe", "sortino", "calmar", "information_ratio", "tracking_error"):
        assert actual[ratio] == 0
    assert actual["return"] == pytest.approx(CASH.mean() * 252, abs=1e-6)


def test_idle_portfolio_has_tracking_error_of_cash():
    actual = compute_all_metrics(make_inputs(CASH, CASH, BENCHMARK, position=0.0))
    assert actual["tracking_error"] == pytest.approx((BENCHMARK - CASH).std() * 252**0.5)


@pytest.mark.parametrize("returns", [[0.01], [0.01, 0.01], [0.01, 0.02]])
def test_every_metric_is_finite_without_a_loss(returns):
    assert np.isfinite(list(compute_all_metrics(make_inputs(returns)).values())).all()


def test_metrics_are_bitwise_independent_of_batch():
    together = compute_metrics(make_inputs(np.asfortranarray(RETURNS), CASH), list(METRICS))
    alone = compute_metrics(make_inputs(RETURNS[1], CASH), list(METRICS))
    assert np.array_equal(together[1], alone[0])


def test_an_unknown_metric_gets_a_suggestion():
    with pytest.raises(InputError, match=r"Did you mean `sharpe`"):
        validate_metric_names(["sharp"])


@pytest.mark.parametrize("name", [name for name, each in METRICS.items() if not each.needs_trading])
def test_resampled_metrics_equal_those_of_the_reordered_backtest(name):
    rows = np.random.default_rng(1).normal(0, 0.01, (3, PERIODS, 4))  # four rows a period
    returns = (1 + rows).prod(axis=2) - 1
    resamples = Resamples.draw(5, np.arange(PERIODS + 1) * 4, seed=0)
    benchmark_rows = np.random.default_rng(2).normal(0, 0.01, (PERIODS, 4))

    def reorder_inputs(order):
        by_row = ReferenceReturns(np.zeros(4 * PERIODS), benchmark_rows[order].ravel(), 4 * 252)
        series = returns[:, order], CASH[order], BENCHMARK[order]
        return make_inputs(*series, row_returns=rows[:, order].reshape(3, -1), by_row=by_row)

    whole = reorder_inputs(np.arange(PERIODS))
    resampled = METRICS[name].function(ResampledMetricInputs(whole, resamples))
    for actual, order in zip(resampled, resamples.periods, strict=True):
        assert actual == pytest.approx(METRICS[name].function(reorder_inputs(order)), rel=1e-9)


def test_resamples_are_blocks_of_consecutive_periods():
    resamples = Resamples.draw(50, np.arange(28), seed=0)
    blocks = resamples.periods.reshape(50, 9, 3)
    assert (np.diff(blocks, axis=2) % 27 == 1).all()
    assert len(np.unique(blocks[:, :, 0])) == 27


@pytest.mark.parametrize("name", METRICS)
def test_metric_reads_benchmark_only_if_it_declares_so(name):
    inputs = MetricInputs(make_inputs(RETURNS).backtests, ReferenceReturns(CASH, None, 252))
    if METRICS[name].needs_benchmark:
        with pytest.raises(ValueError, match="needs_benchmark"):
            compute_metrics(inputs, [name])
    else:
        assert np.isfinite(compute_metrics(inputs, [name])).all()
