"""Parquet tables as pandas and other programs write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.arguments import read_argument_table
from portexplain.io.load import load_raw_data
from tests.io.helpers import convert_to_dict, make_spec

DATES = pd.bdate_range("2025-01-13", periods=4, name="Date")
WIDE = pd.DataFrame({"A": [1.5, 1.6, np.nan, 1.7], "B": [20, 21, 22, 23]}, DATES)
LONG = WIDE.reset_index().melt("Date", var_name="Ticker", value_name="Close")
FIELDS = pd.concat({"Close": WIDE, "Volume": WIDE * 10}, axis=1, names=["Price", "Ticker"])
NOT_BY_PANDAS = pa.table(
    {
        "Date": pa.array(LONG["Date"]).cast(pa.date32()),
        "Ticker": pa.array(list(LONG["Ticker"]), pa.large_string()),
        "Close": pa.array(LONG["Close"].to_numpy(), from_pandas=False),
    }
)
TABLES = {
    "an index without a name": WIDE.rename_axis(None),
    "numbered rows": WIDE.reset_index().set_axis([5, 3, 8, 1]),
    "dates that are a range": WIDE.set_axis(pd.RangeIndex(20250113, 20250117, name="Date")),
    "dates that are floats": WIDE.set_axis(pd.Index(np.arange(45670.0, 45674), name="Date")),
    "a time zone": WIDE.tz_localize("Asia/Tokyo"),
    "periods": WIDE.to_period("D"),
    "a column of periods": WIDE.to_period("D").reset_index(),
    "single precision": WIDE.astype("float32"),
    "nullable types": WIDE.astype({"A": "Float64", "B": "Int64"}),
    "numbers beside text": WIDE.astype({"B": str}),
    "an index of two levels": LONG.set_index(["Ticker", "Date"]),
    "dates in the index and a column": LONG.set_index("Date", drop=False),
    "two rows of headings": FIELDS,
    "categories": LONG.astype({"Ticker": "category"}),
    "decimals": NOT_BY_PANDAS.set_column(
        2, "Close", pa.array(LONG["Close"]).cast(pa.decimal128(9, 2))
    ),
    "NaN for null": NOT_BY_PANDAS,
    "a dropped index": pa.Table.from_pandas(LONG.set_axis([*"abcdefgh"])).select([0, 1, 2]),
}


def write_parquet(directory, table):
    table = pa.Table.from_pandas(table) if isinstance(table, pd.DataFrame) else table
    pyarrow.parquet.write_table(table, directory / "table.parquet")
    return directory / "table.parquet"


def load_prices(directory, table):
    return load_raw_data(
        make_spec(directory, {"prices": write_parquet(directory, table).name})
    ).table


@pytest.mark.parametrize("form", TABLES)
def test_every_form_gives_the_same_prices(form, tmp_path):
    assert convert_to_dict(load_prices(tmp_path, TABLES[form])) == convert_to_dict(WIDE)


def test_tickers_may_be_string_views(tmp_path):
    table = NOT_BY_PANDAS.set_column(1, "Ticker", pa.array(list(LONG["Ticker"]), pa.string_view()))
    assert convert_to_dict(load_prices(tmp_path, table)) == convert_to_dict(WIDE)


def test_monthly_period_is_dated_at_month_end(tmp_path):
    monthly = WIDE.set_axis(pd.period_range("2025-01", periods=4, freq="M"))
    assert list(load_prices(tmp_path, monthly).index) == list(
        pd.date_range("2025-01-31", periods=4, freq="ME")
    )


def test_tickers_may_be_numbers(tmp_path):
    codes = LONG.assign(Ticker=LONG["Ticker"].map({"A": 7203, "B": 6758}))
    assert convert_to_dict(load_prices(tmp_path, codes)) == convert_to_dict(
        WIDE.set_axis(["7203", "6758"], axis=1)
    )
    signal = pd.DataFrame({"alpha": [0.5, 0.25], "ticker": [7203, 6758]})
    table = read_argument_table(
        FileRef(file=write_parquet(tmp_path, signal)), "stocks", ["7203", "6758"]
    )
    assert table.frame["alpha"].to_dict() == {"7203": 0.5, "6758": 0.25}


@pytest.mark.parametrize("table", [WIDE, LONG], ids=["wide", "long"])
def test_infinite_price_is_reported_with_its_row(table, tmp_path):
    with pytest.raises(InputError, match=r"parquet:3: A on 2025-01-14: 'inf' is not a number"):
        load_prices(tmp_path, table.replace(1.6, np.inf))
