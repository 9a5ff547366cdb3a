import numpy as np
import pytest
from ruamel.yaml import YAML

from portexplain.config import load_spec
from portexplain.io.load import load_market
from tests.io.helpers import WINDOW, make_spec, write_files
from tests.support import make_random_prices, run_cli, write_policy

SOURCES = {
    "prices": {
        "cash_rate": {"file": "rates.csv", "unit": "percent"},
        "membership": "index.csv",
        "universe": ["CCC", "AAA"],
        "since": "2021-01-11",
        "accept_jumps": {"CCC": "2021-02-01"},
    },
    "returns": {"prices": None, "returns": "returns.csv"},
    "sample": {"prices": None, "sample": "dow-2014", "cash_rate": None},
}


@pytest.mark.parametrize("source", SOURCES)
def test_exported_data_section_reproduces_the_fingerprint(source, tmp_path):
    prices = make_random_prices()
    prices.loc["2021-06-03", "AAA"] = np.nan
    write_files(
        tmp_path,
        {
            "returns.csv": prices / prices.shift() - 1,
            "rates.csv": "date,rate\n2021-01-01,1.5\n2021-06-04,2\n",
            "index.csv": "date,AAA,CCC\n2021-01-01,1,0\n2021-06-08,0,1\n",
        },
    )
    prices.loc["2021-02-01":, "CCC"] /= 100
    window = {"start": "2014-09-02", "end": "2014-10-01"} if source == "sample" else WINDOW
    policy = write_policy(tmp_path, prices, data=SOURCES[source], backtest=window)
    outcome = run_cli("data", "export", policy, tmp_path / "ci" / "data")
    data = YAML(typ="base").load(outcome.out)["data"]
    snapshot = load_market(make_spec(tmp_path, data, window))
    assert all(name.startswith("ci/data/") for name in snapshot.digests)
    assert snapshot.fingerprint == load_market(load_spec(policy)).fingerprint


def test_export_overwrites_only_with_force_and_never_an_input(tmp_path):
    policy = write_policy(tmp_path, data={"universe": ["AAA"]})
    original = (tmp_path / "prices.csv").read_bytes()
    assert run_cli("data", "export", policy, tmp_path, "--force").code == 2
    assert (tmp_path / "prices.csv").read_bytes() == original
    assert run_cli("data", "export", policy, tmp_path / "out").code == 0
    assert "--force" in run_cli("data", "export", policy, tmp_path / "out").err
    assert run_cli("data", "export", policy, tmp_path / "out", "--force").code == 0
    assert run_cli("data", "export", policy, tmp_path / "prices.csv" / "out").code == 4
