import numpy as np
import pytest

import portexplain
from tests.support import CONSTRAINTS, STOCKS, make_random_prices, write_policy

EQUAL = {"alpha": {"type": "ReturnsForecast", "r_hat": dict.fromkeys(STOCKS, 0.01)}}
QUARTERS = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.25, "optional": False}}


def run_select(directory, early, late, **options):
    """Each stock returns its `early` figure for seven periods and its `late` one for three."""
    prices = make_random_prices()
    growth = np.cumprod(1 + np.array([early] * 7 + [late] * 3), axis=0)
    prices.loc["2021-06-02":"2021-06-15"] = prices.loc["2021-06-01"].to_numpy() * growth
    policy = write_policy(directory, prices, objective=EQUAL, constraints=QUARTERS)
    return portexplain.select(policy, metrics=["return"], **options)


@pytest.mark.parametrize(("late", "verdict"), [(-0.01, "better"), (0.05, "worse")])
def test_elimination_order_is_independent_of_holdout_window(tmp_path, late, verdict):
    result = run_select(tmp_path, [0.01, -0.01, -0.02, 0.02], [-0.05, late, late, 0.01])
    assert result.dropped == ("CCC", "BBB")
    assert (result.choice_window.periods, result.later_window.periods) == (7, 3)
    assert result.choice_window.end == result.later_window.start
    gain = result.steps[-1].later["return"] - result.steps[0].later["return"]
    assert gain == pytest.approx(0.5 * (np.log(1.01) - late * 252), abs=1e-5)
    assert f"gets {verdict}" in result.sentences[1]
    assert any("contradicts" in each for each in result.sentences) == (verdict == "worse")


def test_finding_names_only_the_drop_that_the_holdout_contradicts(tmp_path):
    result = run_select(tmp_path, [0.01, -0.01, -0.02, 0.02], [0.0, 0.01, -0.05, 0.0])
    assert "gets better" in result.sentences[1]
    assert "contradicts a drop" in result.sentences[2]
    assert "BBB" in result.sentences[2] and "CCC" not in result.sentences[2]


def test_no_player_is_dropped_when_all_shares_are_positive(tmp_path):
    assert run_select(tmp_path, [0.01] * 4, [-0.01] * 4).dropped == ()


def test_elimination_stops_at_max_drops(tmp_path):
    assert run_select(tmp_path, [-0.01, -0.03, -0.02, 0.02], [0.0] * 4, max_drops=1).dropped == (
        "BBB",
    )


def test_window_too_short_to_split_is_rejected(tmp_path):
    with pytest.raises(portexplain.InputError, match="holdout"):
        portexplain.select(write_policy(tmp_path), holdout=0.05)
