"""Random tables, written in random layouts, read back equal."""

import bz2
import csv
import gzip
import lzma
import tempfile
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from portexplain.io.load import load_raw_data
from tests.io.helpers import make_spec

TICKERS = ["AAPL", "BRK-B", "BP.L", "7203", "0700.HK", "NA", "ON", "TRUE", "LOW", "Nestlé SA"]
DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y"),
    *(
        "%b %d, %Y",
        "%d-%b-%y",
        "%A, %d %B %Y",
        "%Y-%m-%d 00:00:00+09:00",
        "%Y-%m-%dT20:00:00-05:00",
    ),
]
ZONES = ["America/New_York", "Europe/London", "Europe/Moscow", "Asia/Kolkata", "Australia/Sydney"]
UTC_FORMATS = ["%Y-%m-%d %H:%M:%S+00:00", "%Y-%m-%dT%H:%M:%SZ", "s", "ms", "us", "ns"]
CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
# The open, the close and the adjusted close.
HEADINGS = [
    ("Open", "Close", "Adj Close"),
    ("open", "close", "adjusted"),
    ("open", "close", "adjClose"),
    ("1. open", "4. close", "5. adjusted close"),
    ("Open (USD)", "Close (USD)", "Adjusted Close (USD)"),
    ("PX_OPEN", "PX_LAST", "TOT_RETURN_INDEX_GROSS_DVDS"),
]
DIRECTORY_LAYOUTS = ["directory", "ticker key", "long by month", "wide by month"]
# Before the number, between thousands, the decimal mark, after the number.
NUMBER_FORMATS = [
    ("", "", ".", ""),
    ("$", ",", ".", ""),
    ("", "", ",", ""),
    ("", ".", ",", " €"),
    ("", "\u202f", ",", ""),
    ("CHF ", "'", ".", ""),
]


@st.composite
def generate_prices(draw):
    stocks = draw(st.lists(st.sampled_from(TICKERS), min_size=1, max_size=4, unique=True))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=int(random.integers(11_000)))
    dates = pd.bdate_range(start, periods=draw(st.integers(25, 40))).as_unit("ns")
    levels = 10 ** random.uniform(0, 5, len(stocks))
    prices = (levels * random.lognormal(0, 0.05, (len(dates), len(stocks)))).round(2)
    prices[:, 1:][random.random((len(dates), len(stocks) - 1)) < 0.15] = np.nan
    return pd.DataFrame(prices, dates, stocks)


def apply_layout(prices, layout, headings):
    """Return the tables to write, by file stem. Each has dates as its index."""
    if layout == "wide":
        return {"prices": prices}
    if layout == "wide by month":
        return split_by_month(prices)
    bars = dict(zip(headings, [prices + 1, prices + 2, prices], strict=True))
    fields = pd.concat(bars, axis=1, names=["Price", "Ticker"])
    if layout == "fields first":
        return {"prices": fields}
    if layout == "tickers first":
        return {"prices": fields.swaplevel(axis=1).sort_index(axis=1)}
    each = {stock: fields.xs(stock, axis=1, level=1).rename_axis(columns=None) for stock in prices}
    if layout == "directory":
        return {f"prices/{stock}": table.dropna() for stock, table in each.items()}
    if layout == "ticker key":
        return {f"prices/ticker={stock}/part-0": table.dropna() for stock, table in each.items()}
    long = pd.concat(table.assign(Symbol=stock) for stock, table in each.items())
    return split_by_month(long) if layout == "long by month" else {"prices": long}


def split_by_month(table):
    months = table.groupby(table.index.strftime("%Y/%Y-%m"))
    return {f"prices/{month}": rows for month, rows in months}


def draw_text_style(draw, is_utc):
    """Return the number format, the missing-value marker and a function that formats a date."""
    date_format = draw(st.sampled_from(UTC_FORMATS if is_utc else DATE_FORMATS))

    def format_date(date):
        if "%" in date_format:
            return date.strftime(date_format)
        return date.value // pd.Timedelta(1, date_format).value

    missing = draw(st.sampled_from(["", "null", ".", "#N/A", "NaN"]))
    return draw(st.sampled_from(NUMBER_FORMATS)), missing, format_date


def compress_file(path, suffix):
    target = path.with_name(path.name + suffix)
    if suffix == ".zip":
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, path.name)
    else:
        target.write_bytes(CODECS[suffix].compress(path.read_bytes()))
    path.unlink()


def write_text(path, table, style, draw):
    (before, thousands, decimal, after), missing, format_date = style

    def format_cell(value):
        if isinstance(value, str):
            return value
        marks = str.maketrans({",": thousands, ".": decimal})
        return missing if np.isnan(value) else before + f"{value:,.2f}".translate(marks) + after

    rows = [
        [name or "Date", *table.columns.get_level_values(level)]
        for level, name in enumerate(table.columns.names)
    ]
    rows += [[format_date(date), *map(format_cell, values)] for date, *values in table.itertuples()]
    titles = draw(
        st.sampled_from([[], [["Daily prices"], []], [["Exported", "by the desk"], [""] * 3]])
    )
    footer = draw(st.sampled_from([[], [[], ["Source: the exchange, 2024"]]]))
    with path.open("w", encoding=draw(st.sampled_from(["utf-8", "utf-8-sig"])), newline="") as file:
        csv.writer(
            file,
            delimiter=draw(st.sampled_from(",;\t|")),
            lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
            quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        ).writerows(titles + rows + footer)


@settings(max_examples=150, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    prices=generate_prices(),
    layout=st.sampled_from(["wide", "long", "fields first", "tickers first", *DIRECTORY_LAYOUTS]),
    headings=st.sampled_from(HEADINGS),
    suffix=st.sampled_from([".csv"] * 5 + [".xlsx", ".parquet", ".feather"]),
    compression=st.sampled_from([""] * 4 + [".zip", *CODECS]),
    zone=st.none() | st.sampled_from(ZONES),
    newest_first=st.booleans(),
    data=st.data(),
)
def test_every_layout_round_trips_exactly(
    prices, layout, headings, suffix, compression, zone, newest_first, data
):
    """With `zone`, the dates are written as the UTC times of that zone's midnights."""
    zone = None if suffix == ".xlsx" else zone
    style = draw_text_style(data.draw, zone is not None)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for stem, table in apply_layout(prices, layout, headings).items():
            table = table.iloc[:: -1 if newest_first else 1].rename_axis("Date")
            if zone:
                table = table.tz_localize(zone).tz_convert("UTC")
            path = directory / f"{stem}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            if layout == "directory":  # Files of different tickers may differ in style.
                style = draw_text_style(data.draw, zone is not None)
            if suffix == ".csv":
                write_text(path, table, style, data.draw)
            elif suffix == ".xlsx":
                table.to_excel(path)
            else:
                table = table if zone else table.tz_localize("Asia/Tokyo")
                (table.to_parquet if suffix == ".parquet" else table.to_feather)(path)
            if compression:
                compress_file(path, compression)
        file = "prices" if layout in DIRECTORY_LAYOUTS else f"prices{suffix}{compression}"
        source = {"file": file} | ({"timezone": zone} if zone else {})
        actual = load_raw_data(make_spec(directory, {"prices": source})).table
    assert sorted(actual) == sorted(prices)
    pd.testing.assert_frame_equal(actual[list(prices)], prices, check_exact=True, check_freq=False)
