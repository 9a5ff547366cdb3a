"""A forecaster as the limit of the constraints that divide it by the portfolio's value."""

import pytest

import portexplain
from tests.io.helpers import make_spec, write_files
from tests.support import make_random_prices

VOLUME = 100_000


@pytest.mark.parametrize("engine", ["auto", "cvxportfolio"])
@pytest.mark.parametrize(
    ("constraint", "forecast"), [("MaxHoldings", 0.01), ("MaxTrades", 0.01), ("MinHoldings", -0.01)]
)
def test_constant_forecast_equals_constant_limit(constraint, forecast, engine, tmp_path):
    prices = make_random_prices(["AAA", "BBB"])
    write_files(tmp_path, {"prices.csv": prices, "volumes.csv": prices * 0 + VOLUME})

    def compute_metrics(limit):
        spec = make_spec(
            tmp_path,
            {"prices": "prices.csv", "volumes": "volumes.csv"},
            objective={"alpha": {"type": "ReturnsForecast", "r_hat": forecast}},
            constraints={"size": {"type": constraint, "limit": limit}},
        )
        return portexplain.backtest(spec, engine=engine).metrics

    expected = [metric.value for metric in compute_metrics(VOLUME)]
    actual = [metric.value for metric in compute_metrics({"type": "HistoricalMeanVolume"})]
    assert actual == pytest.approx(expected, rel=1e-5, abs=1e-7)
