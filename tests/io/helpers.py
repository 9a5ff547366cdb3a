"""Helpers that write small data files and load them."""

import json

import pandas as pd

from portexplain.config import parse_spec
from portexplain.io.load import load_market, load_raw_data

WINDOW = {"start": "2021-06-01", "end": "2021-06-15", "min_history": "90d"}


def write_files(directory, files):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame | pd.Series):
            content.to_csv(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def make_spec(directory, data=None, backtest=None, objective=None, constraints=None, **policy):
    document = {
        "data": data or {"prices": "prices.csv"},
        "backtest": WINDOW | (backtest or {}),
        "policy": {
            "objective": objective or {"alpha": {"type": "ReturnsForecast"}},
            "constraints": constraints or {},
            **policy,
        },
    }
    return parse_spec(json.dumps(document, indent=1), directory / "policy.yaml")


def load_prices_as_market(directory, prices, data=None, **backtest):
    write_files(directory, {"prices.csv": prices})
    return load_market(make_spec(directory, {"prices": "prices.csv"} | (data or {}), backtest))


def load_content(directory, content, kind="prices", data=None, **options):
    write_files(directory, {"data.csv": content})
    return load_raw_data(
        make_spec(directory, {kind: {"file": "data.csv", **options}} | (data or {}))
    )


def convert_to_dict(frame):
    """Return {stock: {date: value}}, without the missing values."""
    return {
        stock: {f"{date:%Y-%m-%d}": value for date, value in values.dropna().items()}
        for stock, values in frame.items()
    }
