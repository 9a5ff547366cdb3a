"""Long tables, and files that span several of Arrow's blocks."""

import pandas as pd
import pytest

from portexplain.errors import InputError
from portexplain.io.parsing import delimited, sheet
from tests.io.helpers import convert_to_dict, load_content
from tests.support import make_random_prices

PRICES = make_random_prices(["MMM", "NA", "ZZZ", "AAA", "7203"], rows=80).round(2)
DIALECTS = pytest.mark.parametrize(
    "dialect", [{"sep": ","}, {"sep": ";", "decimal": ","}], ids=["dot", "comma"]
)


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BLOCK_BYTES", 211)
    monkeypatch.setattr(sheet, "MAX_SAMPLE_SIZE", 20)


def melt_prices(prices):
    return prices.rename_axis(columns="Ticker").stack().rename("Price").reset_index()


def test_line_numbers_are_preserved_across_blocks(tmp_path):
    prices = PRICES[["MMM", "NA"]]
    content = "Prices\r\n" + prices.to_csv(lineterminator="\r\n") + '"Checked\r\nby us"\r\n'
    assert convert_to_dict(load_content(tmp_path, content).table) == convert_to_dict(prices)
    with pytest.raises(InputError, match=r"data.csv:53: this row has 4 cells"):
        load_content(tmp_path, content.replace("2021-03-15,", "2021-03-15,1,"))


@pytest.mark.parametrize("data", [{}, {"universe": ["ZZZ", "NA"]}, {"since": "2021-02-01"}])
def test_shuffled_rows_are_pivoted_and_conflicting_duplicates_rejected(data, tmp_path):
    content = melt_prices(PRICES).sample(frac=1, random_state=0).to_csv(index=False)
    expected = PRICES.loc[data.get("since") :, data.get("universe", PRICES.columns)]
    actual = load_content(tmp_path, content, data=data).table
    assert convert_to_dict(actual) == convert_to_dict(expected)
    with pytest.raises(InputError, match=r"NA on 2021-04-23 is .* and 1.5 on line 402"):
        load_content(tmp_path, f"{content}2021-04-23,NA,1.5\n", data=data)


@DIALECTS
def test_titles_gaps_and_a_repeated_header_preserve_ticker_order(dialect, tmp_path):
    prices = PRICES.copy()
    prices.iloc[-2, 1] = None
    lines = melt_prices(prices).to_csv(index=False, na_rep="#N/A", **dialect).splitlines()
    lines[250:250] = ["", lines[0], lines[1]]  # a second export repeats a row of the first
    actual = load_content(tmp_path, "\n".join(["Prices", *lines, "", "Checked by us"])).table
    assert list(actual) == list(prices)
    assert convert_to_dict(actual) == convert_to_dict(prices)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("n.v.", "data.csv:302: MMM on 2021-03-29: 'n.v.' is not a number"),
        ('"12,5"', "data.csv:302: MMM on 2021-03-29: '12,5' is not a number with '.'"),
        ("inf", "data.csv:302: MMM on 2021-03-29: 'inf' is not a"),
        ("12,5", "data.csv:302: this row has 4 cells"),
    ],
)
def test_invalid_cell_is_reported_with_its_line(cell, message, tmp_path):
    lines = melt_prices(PRICES).to_csv(index=False).splitlines()
    lines[301] = f"2021-03-29,MMM,{cell}"
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, "\n".join(lines))


@DIALECTS
def test_unselected_rows_are_not_parsed(dialect, tmp_path):
    invalid_rows = [("2021-03-01", "ZZZ", "halted"), ("2021-01-05", "AAA", "halted")]
    content = melt_prices(PRICES).to_csv(index=False, **dialect)
    content += "\n".join(map(dialect["sep"].join, invalid_rows))
    raw = load_content(tmp_path, content, data={"universe": ["NA", "AAA"], "since": "2021-01-09"})
    assert convert_to_dict(raw.table) == convert_to_dict(PRICES.loc["2021-01-09":, ["NA", "AAA"]])


def test_unselected_rows_decide_an_ambiguous_decimal_mark(tmp_path):
    content = "Date;Ticker;Price\n2021-01-04;A;1,250\n2021-01-05;A;1,375\n2021-01-04;B;2,5\n"
    table = load_content(tmp_path, content, data={"universe": ["A"]}).table
    assert table["A"].tolist() == [1.25, 1.375]


@pytest.mark.parametrize("suffix", ["", "%"])
def test_dates_of_unselected_stocks_do_not_start_a_return(suffix, tmp_path):
    lines = ["2021-02-01,B,1", f"2021-03-03,A,1.5{suffix}", f"2021-03-04,A,-2{suffix}"]
    content = "\n".join(["Date,Ticker,Return", *lines])
    table = load_content(tmp_path, content, "returns", {"universe": ["A"]}, unit="percent").table
    assert table.index[0] == pd.Timestamp("2021-03-02")
    assert table["A"].tolist()[1:] == [0.015, -0.02]


def test_percent_returns_are_detected_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("portexplain.io.fields.returns.MAX_MEDIAN_SAMPLE_SIZE", 50)
    returns = PRICES.pct_change().iloc[1:]
    assert len(load_content(tmp_path, returns.to_csv(), "returns").table) == len(PRICES)
    with pytest.raises(InputError, match="a typical return here is"):
        load_content(tmp_path, (100 * returns).to_csv(), "returns")
