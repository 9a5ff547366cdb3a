"""The time to load a large price table, beside `pandas.read_csv` of the same table.

Loading covers layout detection, parsing, validation, alignment and hashing.
Run as `python -m benchmarks.read_speed`.
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.synthetic import make_synthetic_prices
from portexplain.config import parse_spec
from portexplain.io.load import load_market

POLICY = """
data: {{prices: {name}}}
backtest: {{start: {start:%Y-%m-%d}, end: {end:%Y-%m-%d}, min_history: 90d}}
policy:
  objective:
    alpha: {{type: ReturnsForecast}}
"""


def generate_prices(stock_count: int, row_count: int) -> pd.DataFrame:
    """Return prices in which a third of the stocks list late, leaving empty cells."""
    prices = make_synthetic_prices(stock_count, row_count).clip(lower=0.01).round(4)
    listing_rows = np.linspace(0, row_count // 2, stock_count)
    first_rows = np.where(np.arange(stock_count) % 3, 0, listing_rows)
    return prices.mask(np.arange(row_count)[:, None] < first_rows)


def write_csv(path: Path, prices: pd.DataFrame, is_long: bool = False) -> None:
    table = prices.set_axis(prices.index.date).rename_axis("Date").reset_index()
    if is_long:
        table = table.melt("Date", var_name="Ticker", value_name="Close").dropna()
    with path.open("wb") as file:
        file.write(",".join(table).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), file, options)


def write_tables(directory: Path, prices: pd.DataFrame, layout: str) -> Path:
    """Write `prices` under `directory`, and return the file or subdirectory to load."""
    if layout != "directory":
        write_csv(directory / "prices.csv", prices, is_long=layout == "long")
        return directory / "prices.csv"
    (directory / "prices").mkdir()
    for stock, column in prices.items():
        write_csv(directory / "prices" / f"{stock}.csv", column.dropna().to_frame("Close"))
    return directory / "prices"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, default=3000)
    parser.add_argument("--years", type=int, default=25)
    parser.add_argument("--layout", choices=["wide", "long", "directory"], default="wide")
    parser.add_argument("--repeats", type=int, default=3, help="the best time is reported")
    parser.add_argument("--parquet", action="store_true", help="load the same table from Parquet")
    options = parser.parse_args()
    if options.parquet and options.layout == "directory":
        parser.error("--parquet needs --layout wide or long, not directory")
    prices = generate_prices(options.stocks, 252 * options.years)
    with tempfile.TemporaryDirectory() as name:
        source = write_tables(Path(name), prices, options.layout)
        csv_files = list(Path(name).rglob("*.csv"))
        megabytes = sum(file.stat().st_size for file in csv_files) / 1e6
        if options.parquet:
            source = source.with_suffix(".parquet")
            pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv_files[0]), source)
        policy = POLICY.format(name=source.name, start=prices.index[100], end=prices.index[-1])
        spec = parse_spec(policy, source.with_name("policy.yaml"))
        pandas_seconds, load_seconds = (
            min(timeit.repeat(function, number=1, repeat=options.repeats))
            for function in (lambda: [*map(pd.read_csv, csv_files)], lambda: load_market(spec))
        )
    print(f"{options.stocks} stocks, {options.years} years, {options.layout}, {megabytes:.0f} MB")
    print(
        f"read_csv {pandas_seconds:.2f} s, load_market {load_seconds:.2f} s, "
        f"{load_seconds / pandas_seconds:.1f}x"
    )


if __name__ == "__main__":
    main()
