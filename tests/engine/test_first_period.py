"""A window that starts on the data's first date has no past returns."""

import pytest

import portexplain
from tests.support import make_random_prices, replace_sections, write_policy

PRICES = make_random_prices()
WINDOW = {"start": str(PRICES.index[0].date()), "min_history": "0d", "initial": "equal"}


def test_rule_needs_no_earlier_period(tmp_path):
    path = write_policy(tmp_path, PRICES, backtest=WINDOW)
    replace_sections(path, policy={"rule": {"type": "Hold"}})
    expected = (PRICES.loc["2021-06-15"] / PRICES.iloc[0]).mean()
    assert portexplain.backtest(path).curves.full[-1] == pytest.approx(expected)


def test_cash_forecast_without_history_names_the_fix(tmp_path):
    objective = {"alpha": {"type": "ReturnsForecast", "r_hat": 0.01}}
    with pytest.raises(portexplain.InputError, match="Start one period later"):
        portexplain.backtest(write_policy(tmp_path, PRICES, backtest=WINDOW, objective=objective))
