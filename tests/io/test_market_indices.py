"""A market index beside stocks is traded or ignored only as `data.indices` says."""

import pandas as pd
import pytest
from ruamel.yaml import YAML

from portexplain.errors import InputError
from portexplain.io.load import load_market
from tests.io.helpers import make_spec, write_files
from tests.support import make_random_prices, run_cli, write_policy

PRICES = make_random_prices(["AAA", "^GSPC", "BBB", "SPX Index"]).rename_axis("Date")
FILES = {
    "wide.csv": PRICES,
    "returns.csv": PRICES.pct_change().assign(cash=0.0),
    "long.csv": PRICES.stack().rename("close").rename_axis(["date", "ticker"]),
    "bars.csv": pd.concat({"Adj Close": PRICES}, axis=1, names=["Price", "Ticker"]),
    **{f"tickers/{name}.csv": PRICES[name].rename("Close") for name in PRICES},
}


@pytest.mark.parametrize("file", ["wide.csv", "returns.csv", "long.csv", "bars.csv", "tickers"])
def test_index_is_refused_until_a_key_settles_it(file, tmp_path):
    write_files(tmp_path, FILES)

    def load_with_keys(**keys):
        kind = "returns" if file == "returns.csv" else "prices"
        return load_market(make_spec(tmp_path, {kind: file, **keys}))

    with pytest.raises(InputError, match=r"\^GSPC.*`indices: ignore`.*`indices: trade`"):
        load_with_keys()
    ignored = load_with_keys(indices="ignore")
    assert ignored.fingerprint == load_with_keys(universe=["AAA", "BBB"]).fingerprint
    assert any("ignored as market indices" in note for note in ignored.notes)
    assert sorted(load_with_keys(indices="trade").stocks) == sorted(PRICES)


def test_ignoring_every_column_is_refused(tmp_path):
    write_files(tmp_path, {"prices.csv": PRICES[["^GSPC"]]})
    with pytest.raises(InputError, match="only the indices"):
        load_market(make_spec(tmp_path, {"prices": "prices.csv", "indices": "ignore"}))


def test_snapshot_keeps_a_traded_index(tmp_path):
    data = {"prices": "prices.csv", "universe": ["AAA", "^GSPC"]}
    policy = write_policy(tmp_path, PRICES, data=data | {"cash_rate": None})
    outcome = run_cli("data", "export", policy, tmp_path / "out")
    snapshot = load_market(make_spec(tmp_path, YAML(typ="base").load(outcome.out)["data"]))
    assert snapshot.fingerprint == load_market(make_spec(tmp_path, data)).fingerprint
