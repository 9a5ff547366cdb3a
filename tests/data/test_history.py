"""Forward filling and resampling, against pandas."""

import numpy as np
import pytest

from portexplain.data.history import ReturnHistory
from portexplain.data.raw import RawMarketData
from tests.support import make_random_prices


@pytest.mark.parametrize(("rebalance", "period_code"), [("weekly", "W"), ("monthly", "M")])
def test_resampling_with_gaps_matches_pandas_groupby(rebalance, period_code):
    prices = make_random_prices(rows=200)
    is_missing = np.random.default_rng(0).random(prices.shape) < 0.3
    is_missing[:, 0], is_missing[:50, 1], is_missing[-50:, 2] = False, True, True
    prices = prices.mask(is_missing)
    raw = RawMarketData("prices", prices, volumes=prices * 100)
    history = ReturnHistory.from_raw(raw).resample(rebalance)

    filled = prices.ffill().where(prices.bfill().notna())
    periods = prices.index.to_period(period_code)
    returns = (filled.shift(-1) / filled).groupby(periods).prod(min_count=1) - 1
    volumes = raw.volumes.fillna(0 * filled).groupby(periods).sum(min_count=1)
    for actual, expected in ((history.returns, returns), (history.volumes, volumes)):
        without_first_period = expected.where(expected.notna().cumsum() > 1)
        np.testing.assert_allclose(actual, without_first_period.iloc[1:], atol=1e-12)
