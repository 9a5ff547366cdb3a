"""Plain cvxportfolio, run on MarketDataAdapter, gives the known results of the shared cases."""

import json

import cvxportfolio as cvx
import cvxpy
import numpy as np
import pytest

from portexplain.config import load_spec
from portexplain.data.adapter import MarketDataAdapter
from portexplain.io.load import load_market
from tests.support import SHARED, needs_shared

TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
TOLERANCES = {"sharpe": 2e-5, "return": 2e-6, "drawdown": 1e-6}


class NoTradeConstraint(cvx.constraints.Constraint):
    """No trade in absent stocks, nor in those without a price."""

    def __init__(self, market, absent):
        self._market, self._absent = market, np.isin(market.stocks, absent)

    def initialize_estimator(self, universe, **_):
        self._mask = cvxpy.Parameter(len(universe) - 1)

    def values_in_time(self, t, **_):
        period = self._market.dates.get_loc(t)
        frozen = self._absent | ~self._market.tradable[period]
        self._mask.value = frozen[self._market.listed[period]].astype(float)

    def compile_to_cvxpy(self, z, **_):
        return cvxpy.multiply(self._mask, z[:-1]) == 0


def build_long_only(*more):
    return [cvx.LongOnly(), cvx.LeverageLimit(1), *more]


def build_mean_variance(gamma):
    return cvx.ReturnsForecast() - gamma * cvx.FullCovariance()


def build_price_gaps(full):
    cost = cvx.TransactionCost(5e-4)
    return build_mean_variance(2) - cost, build_long_only(cvx.MaxWeights(0.2)), cost


def build_listing(full):
    cost = cvx.TransactionCost(1e-4)
    return (
        build_mean_variance(5) - cost,
        [cvx.LeverageLimit(2), *[cvx.MaxWeights(0.2)] * full],
        cost,
    )


def build_monthly_vol_target(full):
    cost = cvx.TransactionCost(5e-4)
    limits = [cvx.FullCovariance() <= cvx.AnnualizedVolatility(0.12), cvx.MaxWeights(0.25)]
    return build_mean_variance(1) - cost, build_long_only(*limits * full), cost


def build_market_impact(full):
    cost = cvx.TransactionCost(2e-4, b=1.0)
    limits = [cvx.ParticipationRateLimit(max_fraction_of_volumes=0.02), cvx.MaxWeights(0.25)]
    objective = build_mean_variance(5) - cost if full else build_mean_variance(5)
    return objective, build_long_only(*limits * full), cost


def build_stocks_and_terms(full):
    cost = cvx.TransactionCost(5e-4)
    objective = build_mean_variance(5) if full else cvx.ReturnsForecast()
    return (
        objective - cost,
        build_long_only(*[cvx.MaxWeights(0.2), cvx.TurnoverLimit(0.1)] * full),
        cost,
    )


def compute_metrics(market, result):
    returns = result.returns.to_numpy()
    excess = returns - market.get_period_returns()[:, -1]
    values = result.v.to_numpy() / result.v.iloc[0]
    # What was held after each trade and its cost, valued on every row until the next.
    closing = result.h.reindex(columns=market.assets).fillna(0).to_numpy()[1:]
    held = closing / (1 + market.get_period_returns()) / result.v.iloc[0]
    growth = np.vstack([market.compute_intraperiod_growth(period) for period in range(len(held))])
    path = (np.repeat(held, np.diff(market.row_starts), axis=0) * growth).sum(axis=1)
    path = np.append(values[0], path)
    invested = np.abs(held[:, :-1]).max() > 1e-6
    return {
        "sharpe": excess.mean() / excess.std() * market.periods_per_year**0.5 if invested else 0,
        "return": returns.mean() * market.periods_per_year,
        "drawdown": (path / np.maximum.accumulate(path) - 1).min(),
    }


@needs_shared
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("end", ["baseline", "full"])
@pytest.mark.parametrize(
    "case",
    [
        build_price_gaps,
        build_listing,
        build_monthly_vol_target,
        build_market_impact,
        build_stocks_and_terms,
    ],
)
def test_plain_cvxportfolio_gives_the_expected_result(case, end, tmp_path):
    spec = load_spec(SHARED / "cases" / f"{case.__name__.removeprefix('build_')}.yaml")
    expected = json.loads(spec.path.with_suffix(".expected.json").read_text())
    market = load_market(spec)
    objective, constraints, _ = case(end == "full")
    absent = [] if end == "full" else list(expected["players"])
    # Daily objectives are so small that Clarabel stops early unless they are scaled up.
    policy = cvx.SinglePeriodOptimization(
        1000 * (objective + cvx.CashReturn()),
        [*constraints, NoTradeConstraint(market, absent)],
        include_cash_return=False,
        **TIGHT,
    )
    simulator = cvx.MarketSimulator(
        market_data=MarketDataAdapter(market), costs=[case(True)[2]], base_location=tmp_path
    )
    actual = compute_metrics(market, simulator.backtest(policy, initial_value=spec.backtest.value))
    for name, tolerance in TOLERANCES.items():
        allowed = tolerance + 10 * expected["reference_error"][name]
        assert actual[name] == pytest.approx(expected[end][name], abs=allowed)
