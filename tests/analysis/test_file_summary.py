"""`validate` has a line for every file of a policy."""

import pandas as pd

from portexplain import api
from tests.support import CONSTRAINTS, OBJECTIVE, STOCKS, make_random_prices, write_policy


def test_every_file_has_its_unit_dating_and_notes(tmp_path):
    ones = make_random_prices() * 0 + 1
    frames = {
        "returns": make_random_prices().pct_change()[1:] * 100,
        "volumes": ones * 1e9,
        "rates": ones["AAA"].rename("rate"),
        "members": ones,
        "signal": ones / 1000,
        "caps": pd.DataFrame({"ticker": STOCKS, "cap": 40, "remark": "x"}).set_index("ticker"),
        "sectors": pd.DataFrame({"ticker": STOCKS, "sector": list("xxyy")}).set_index("ticker"),
    }
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv")
    cap = {"type": "MaxWeights", "limit": {"file": "caps.csv", "unit": "percent"}}
    policy = write_policy(
        tmp_path,
        data={
            "returns": {"file": "returns.csv", "unit": "percent"},
            "volumes": "volumes.csv",
            "cash_rate": {"file": "rates.csv", "unit": "percent"},
            "membership": "members.csv",
        },
        objective=OBJECTIVE
        | {"alpha": {"type": "ReturnsForecast", "r_hat": {"file": "signal.csv"}}},
        constraints=CONSTRAINTS | {"cap": cap},
        attribution={"groups": {"file": "sectors.csv"}},
    )
    lines = api.validate(policy)
    for expected in [
        "data.prices: prices.csv, money per share on each row's date.",
        "data.returns: returns.csv, simple returns, dated at the end of each period, "
        "unit: percent.",
        "data.volumes: volumes.csv, used as money traded on each row's date.",
        "data.cash_rate: rates.csv, each rate in force from its date, unit: percent.",
        "data.membership: members.csv, in or out of the index from each date.",
        "Term alpha: signal.csv, 130 rows by 4 columns, each row in force from its date.",
        "attribution.groups: sectors.csv, a group name per stock, undated.",
    ]:
        assert expected in lines
    index = lines.index("Term cap: caps.csv, 4 rows by 1 column, undated, unit: percent.")
    assert lines[index + 1].startswith("  caps.csv")
    assert "remark" in lines[index + 1]
