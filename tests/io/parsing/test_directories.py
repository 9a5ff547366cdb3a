"""Directories with one file per ticker. Concatenating similar files changes no value."""

import numpy as np
import pandas as pd
import pytest

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.load import load_raw_data
from portexplain.io.parsing import selection
from portexplain.io.parsing.selection import select_stocks
from tests.io.helpers import convert_to_dict, make_spec, write_files
from tests.support import make_random_prices

PRICES = make_random_prices(["AAA", "BBB", "CCC", "DDD", "EEE"], rows=40).round(2)
PRICES.iloc[:9, 0] = PRICES.iloc[30:, 1] = PRICES.iloc[17, 2] = np.nan
SHARES = 1000


def make_bars(stock):
    close = PRICES[stock].dropna().rename_axis("Date")
    return pd.DataFrame({"Open": close + 1, "High": close + 2, "Close": close, "Volume": SHARES})


def make_yfinance_table(stock, *fields):
    table = pd.concat({stock: make_bars(stock)[list(fields)]}, axis=1, names=["Ticker", "Price"])
    return table.swaplevel(axis=1)


WRITERS = {
    "plain.csv": lambda stock, path: make_bars(stock).to_csv(path),
    "newest first.csv": lambda stock, path: make_bars(stock)[::-1].to_csv(
        path, date_format="%m/%d/%Y"
    ),
    "german.csv": lambda stock, path: make_bars(stock).to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y"
    ),
    "dollars.csv": lambda stock, path: make_bars(stock).to_csv(path, float_format="${:.2f}".format),
    "numbered.csv": lambda stock, path: make_bars(stock).reset_index().to_csv(path),
    "yfinance.csv": lambda stock, path: make_yfinance_table(stock, *make_bars(stock)).to_csv(path),
    "two fields.csv": lambda stock, path: make_yfinance_table(stock, "Close", "Volume").to_csv(
        path
    ),
    "table.parquet": lambda stock, path: make_bars(stock).to_parquet(path),
    "book.xlsx": lambda stock, path: make_bars(stock).to_excel(path),
}


def write_directory(directory, styles):
    (directory / "p").mkdir()
    for stock, style in zip(PRICES, styles, strict=True):
        WRITERS[style](stock, directory / "p" / f"{stock}.{style.split('.')[1]}")


def load_directory(directory, files=None, **data):
    write_files(directory, {f"p/{stock}.csv": text for stock, text in (files or {}).items()})
    return load_raw_data(make_spec(directory, {"prices": "p", **data}))


def list_stocks_by_selection(directory):
    return [list(each.stock_by_label) for each in select_stocks(FileRef(file=directory / "p"))]


@pytest.mark.parametrize("style", WRITERS)
def test_files_with_one_layout_are_concatenated_with_their_own_dates(style, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_FILES_PER_BATCH", 3)
    write_directory(tmp_path, [style] * 5)
    assert list_stocks_by_selection(tmp_path) == [["AAA", "BBB", "CCC"], ["DDD", "EEE"]]
    raw = load_directory(tmp_path, volumes="p")
    assert convert_to_dict(raw.table) == convert_to_dict(PRICES)
    assert convert_to_dict(raw.volumes) == convert_to_dict(PRICES * SHARES)


def test_files_with_different_layouts_are_read_separately(tmp_path):
    write_directory(tmp_path, ["plain.csv", "plain.csv", "german.csv", "yfinance.csv", "plain.csv"])
    assert list_stocks_by_selection(tmp_path) == [["AAA", "BBB"], ["CCC"], ["DDD"], ["EEE"]]
    assert convert_to_dict(load_directory(tmp_path).table) == convert_to_dict(PRICES)


def test_universe_and_since_filter_concatenated_files(tmp_path):
    write_directory(tmp_path, ["plain.csv"] * 5)
    since = PRICES.index[5]
    table = load_directory(tmp_path, universe=["ddd", "AAA"], since=f"{since:%Y-%m-%d}").table
    assert list(table) == ["ddd", "AAA"]
    assert convert_to_dict(table) == convert_to_dict(
        PRICES.rename(columns={"DDD": "ddd"})[since:][list(table)]
    )


FIRST = "Date,Close\n13/01/2021,1.5\n14/01/2021,2.5\n"
EXPECTED = {"2021-01-13": 1.5, "2021-01-14": 2.5}


@pytest.mark.parametrize(
    "second",
    [
        FIRST.replace("1.5", '"1,5"').replace("2.5", '"2,5"'),
        FIRST.replace("13/01", "01/13").replace("14/01", "01/14"),
        FIRST + "Total,4\n",
        FIRST + "\nSource: the exchange\n",
        FIRST.replace("\n14", "\n,\n14"),
    ],
)
@pytest.mark.parametrize("ticker", ["A", "C"])
def test_file_that_differs_below_the_header_is_read_separately(second, ticker, tmp_path):
    table = load_directory(tmp_path, {"B": FIRST, ticker: second}).table
    assert convert_to_dict(table) == {"B": EXPECTED, ticker: EXPECTED}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", "oops", r"B\.csv:3: B on 2021-01-14: 'oops' is not a number"),
        ("14/01", "13/01", r"B\.csv:2: B on 2021-01-13 is 1.5 here and 2.5 on line 3"),
        ("14/01", "32/01", r"B\.csv:3: '32/01/2021' is not a date"),
        (",2.5", ",2,5", r"B\.csv:3: this row has 3 cells"),
    ],
)
def test_error_names_the_original_file_and_line(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_directory(tmp_path, {"A": FIRST, "B": FIRST.replace(old, new), "C": FIRST})


def test_ambiguous_file_inherits_date_order_and_decimal_mark(tmp_path):
    long = "Date;Close\n01/02/2021;1,5\n02/02/2021;1,75\n15/02/2021;2\n"
    short = "Date;Close\n01/02/2021;1,250\n02/02/2021;1,375\n"
    table = load_directory(tmp_path, {"A": long, "B": short}).table
    assert convert_to_dict(table)["B"] == {"2021-02-01": 1.25, "2021-02-02": 1.375}
    with pytest.raises(InputError, match=r"B\.csv: .*date_order"):
        load_directory(tmp_path, {"B": short.replace("Close", "Price")})


def test_two_digit_year_position_is_inferred_per_file(tmp_path):
    days = pd.date_range("2021-03-13", "2021-03-28")
    files = {
        stock: pd.Series(1.0, days.strftime(form).rename("Date"), name="Close")
        for stock, form in (("A", "%y-%m-%d"), ("B", "%d-%m-%y"))
    }
    table = load_directory(tmp_path, files).table
    assert list(table.index) == list(days)
    assert table.notna().all(axis=None)


def test_unadjusted_split_is_detected_in_concatenated_files(tmp_path):
    steady = "Date,Close,Stock Splits\n2021-01-04,100,0\n2021-01-05,101,0\n"
    with pytest.raises(InputError, match=r"B.*2021-01-05"):
        load_directory(tmp_path, {"A": steady, "B": steady.replace("101,0", "25,4")})


def test_directory_of_wide_tables_suggests_one_file(tmp_path):
    write_files(tmp_path, {"data/prices.csv": PRICES, "data/volumes.csv": PRICES * SHARES})
    with pytest.raises(InputError, match=r'alone: \{file: "data/prices\.csv"\}'):
        load_raw_data(make_spec(tmp_path, {"prices": "data"}))
    with pytest.raises(InputError, match="name one file"):
        load_raw_data(make_spec(tmp_path, {"prices": "data", "universe": ["DDD"]}))
