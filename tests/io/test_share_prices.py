"""Price files: the test for splits, share prices, and snapshots that keep both."""

import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from ruamel.yaml import YAML

from portexplain.errors import InputError
from portexplain.io.load import load_market
from tests.io.helpers import make_spec, write_files
from tests.support import make_random_prices, run_cli, write_policy

PRICES = make_random_prices(["AAA", "BBB", "CCC"])
CLOSES = PRICES.copy()
CLOSES.loc[:"2021-06-07", "BBB"] *= 4
CLOSES.loc[:"2021-03-01", "CCC"] /= 8
CLOSES.loc[:"2021-02-01", "AAA"] *= 2
FILES = {
    "closes.csv": CLOSES,
    "returns.csv": PRICES.pct_change(),
    "bars.csv": pd.concat(
        {"Adj Close": PRICES, "Close": CLOSES}, axis=1, names=["Price", "Ticker"]
    ),
}


def test_split_error_lists_every_move_and_both_remedies_work(tmp_path):
    write_files(tmp_path, FILES)
    data = {"prices": "closes.csv", "accept_jumps": {"AAA": "2021-02-02"}}
    with pytest.raises(InputError, match=r"CCC on 2021-03-02.*BBB on 2021-06-08") as error:
        load_market(make_spec(tmp_path, data))
    message, yaml = str(error.value), YAML(typ="base")
    adjusted = {"prices": yaml.load(re.search(r"\{file: .*?adjusted: true\}", message)[0])}
    for remedy in (adjusted, yaml.load(re.search(r"`(accept_jumps: .*?)`", message)[1])):
        market = load_market(make_spec(tmp_path, data | remedy))
        assert market.returns.loc["2021-06-07", "BBB"] == pytest.approx(-0.75, abs=0.02)


@pytest.mark.parametrize(
    ("data", "source"),
    [
        ({"prices": "bars.csv", "delisting_return": -0.5}, PRICES),
        ({"prices": "closes.csv", "returns": "returns.csv"}, PRICES),
        ({"prices": "bars.csv", "returns": "returns.csv"}, PRICES),
        ({"prices": {"file": "closes.csv", "adjusted": True}}, CLOSES),
    ],
)
def test_closes_count_shares_in_the_source_and_in_its_snapshot(data, source, tmp_path):
    write_files(tmp_path, FILES)
    policy = write_policy(tmp_path, data=data)
    exported = YAML(typ="base").load(run_cli("data", "export", policy, tmp_path / "out").out)
    for section in (data, exported["data"]):
        market = load_market(make_spec(tmp_path, section))
        assert_allclose(market.prices, CLOSES[:"2021-06-15"])
        assert_allclose(market.returns, source.pct_change()["2021-01-05":"2021-06-15"], atol=1e-12)
        assert market.delisting_return == data.get("delisting_return", 0)


def test_split_error_with_hundreds_of_moves_fits_on_a_screen(tmp_path):
    prices = PRICES.copy()
    prices.iloc[::2] *= 20
    write_files(tmp_path, {"prices.csv": prices})
    with pytest.raises(InputError, match=r"387 moves.*375 more.*adjusted: true") as error:
        load_market(make_spec(tmp_path))
    assert len(str(error.value)) < 1000


@pytest.mark.parametrize("tickers", [["10107", "14593", "0700.HK"], ["AAA"]])
def test_snapshot_with_missing_closes_keeps_the_fingerprint(tickers, tmp_path):
    prices = make_random_prices(tickers)
    prices.loc["2021-06-03", tickers[1:2]] = prices.loc["2021-06-09":, tickers[2:]] = float("nan")
    closes = 3 * prices
    closes.loc["2021-06-07"] = closes[tickers[2:]] = float("nan")
    fields = {"Adj Close": prices.stack(), "Close": closes.stack()}
    write_files(tmp_path, {"bars.csv": pd.DataFrame(fields).rename_axis(["Date", "Ticker"])})
    data = {"prices": "bars.csv", "cash_rate": 0.01}
    outcome = run_cli("data", "export", write_policy(tmp_path, data=data), tmp_path / "out")
    source, snapshot = (
        load_market(make_spec(tmp_path, section))
        for section in (data, YAML(typ="base").load(outcome.out)["data"])
    )
    assert snapshot.fingerprint == source.fingerprint
    assert_allclose(snapshot.prices.iloc[:, 0], 3 * prices.loc[:"2021-06-15", tickers[0]])
