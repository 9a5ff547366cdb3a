"""Every analysis reports an omitted last period, a held stock that ends, and the frequency."""

import numpy as np
import pytest

from tests.support import make_random_prices, run_cli, write_policy

HOLD = {"trading": {"type": "TransactionCost", "a": 0.01}}


@pytest.mark.parametrize("command", ["backtest", "attribute", "diff", "select"])
def test_findings_name_the_omitted_span_and_the_held_stock_that_ends(command, tmp_path):
    prices = make_random_prices()
    prices.loc["2021-04-08":, "BBB"] = np.nan
    sections = {
        "data": {"delisting_return": -0.3},
        "backtest": {"start": "2021-04-05", "end": "2021-06-30", "rebalance": "weekly"}
        | {"min_history": "30d", "initial": "equal"},
    }
    paths = [write_policy(tmp_path, prices, objective=HOLD, **sections)]
    if command == "diff":
        paths.append(
            write_policy(
                tmp_path, prices, name="b.yaml", objective=HOLD, constraints={}, **sections
            )
        )
    outcome = run_cli(command, *paths)
    assert outcome.code == 0, outcome.err
    text = " ".join(outcome.out.split())
    assert "from 2021-06-28 to 2021-06-30 is omitted" in text
    assert "prices end: BBB on 2021-04-07 (weight 25.0%). " in text
    assert "which is -30%" in text
    assert "weekly periods, 52 a year" in text


def test_stock_that_ends_without_being_held_has_no_finding(tmp_path):
    prices = make_random_prices()
    prices.loc["2021-06-08":, "BBB"] = np.nan
    policy = write_policy(tmp_path, prices, objective=HOLD, backtest={"initial": {"AAA": 0.25}})
    result = run_cli("backtest", policy, "--format", "json").json
    assert "data" not in result["sentence_topics"]
    assert result["window"]["periods_per_year"] == 252
