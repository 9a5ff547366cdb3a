"""Shared test helpers: a small market, a policy on it, and an in-process CLI runner."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from portexplain.cli.app import run

REPO = Path(__file__).parent.parent
SHARED = REPO.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

STOCKS = ("AAA", "BBB", "CCC", "DDD")
OBJECTIVE = {
    "alpha": {"type": "ReturnsForecast"},
    "risk": {"type": "FullCovariance", "weight": 5},
    "trading": {"type": "TransactionCost", "a": 1e-4},
}
CONSTRAINTS = {
    "long_only": {"type": "LongOnly", "optional": False},
    "leverage": {"type": "LeverageLimit", "limit": 1},
    "cap": {"type": "MaxWeights", "limit": 0.4},
}


def make_random_prices(stocks=STOCKS, rows=130, seed=0):
    """Weekday prices from 2021-01-04 (130 rows end on 2021-07-02), with one common factor."""
    rng = np.random.default_rng(seed)
    returns = 0.002 + rng.normal(0, 0.006, (rows, 1)) + rng.normal(0, 0.01, (rows, len(stocks)))
    dates = pd.bdate_range("2021-01-04", periods=rows, name="Date")
    return pd.DataFrame(100 * np.cumprod(1 + returns, axis=0), dates, list(stocks))


def make_policy_dict(prices=None, *, objective=None, constraints=None, **sections):
    """Return a policy over ten periods, with `prices` as `data.prices`.

    `objective` and `constraints` replace the defaults. Mappings given as `data`, `backtest`,
    `policy` or `attribution` are merged into the defaults, and `checks` is a list.
    """
    document = {
        "data": {"prices": make_random_prices() if prices is None else prices, "cash_rate": 0.01},
        "backtest": {"start": "2021-06-01", "end": "2021-06-15", "min_history": "90d"},
        "policy": {
            "objective": OBJECTIVE if objective is None else objective,
            "constraints": CONSTRAINTS if constraints is None else constraints,
        },
    }
    for key, value in sections.items():
        document[key] = document[key] | value if key in document else value
    return document


def write_policy(directory, prices=None, *, name="policy.yaml", **sections):
    """Write prices.csv and the policy of `make_policy_dict`, and return the policy's path."""
    (make_random_prices() if prices is None else prices).to_csv(directory / "prices.csv")
    document = make_policy_dict("prices.csv", **sections)
    path = directory / name
    path.write_text(json.dumps(document, indent=1), encoding="utf-8")  # JSON is YAML.
    return path


def replace_sections(path, **sections):
    """Replace whole sections of a file from `write_policy`, and return its path."""
    path.write_text(json.dumps(json.loads(path.read_text()) | sections), encoding="utf-8")
    return path


@dataclass(frozen=True)
class CliResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def run_cli(*arguments):
    """Run `portexplain ARGUMENTS...` in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = run([str(argument) for argument in arguments])
    return CliResult(code, out.buffer.getvalue().decode(), err.getvalue())
