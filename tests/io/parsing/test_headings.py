"""Vendors' headings give the right values, or an error whose suggestion gives them."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.arguments import read_argument_table
from portexplain.io.load import load_raw_data
from portexplain.io.parsing.plain import read_plain_table
from tests.io.helpers import convert_to_dict, load_content, make_spec, write_files

DATES = ("2021-01-04", "2021-01-05", "2021-01-06")
PRICES = pd.DataFrame({"A": [10, 11, 12.5], "B": [20, 21, 19.5]}, pd.to_datetime(DATES))
PRICE_ROWS = ("10,20", "11,21", "12.5,19.5")


def make_table(header, *rows):
    """Return CSV text whose first column is `date`, with one row for each of DATES."""
    return "\n".join([f"date,{header}", *map(",".join, zip(DATES, rows, strict=False))])


def get_values(frame, stock="A"):
    return frame[stock].dropna().tolist()


def parse_suggestion(error):
    """Return the options of the first `{file: ...}` in the message, as YAML reads them."""
    options = yaml.safe_load(re.search(r"\{file: .*?\}", str(error.value))[0])
    return {key: value for key, value in options.items() if key != "file"}


@pytest.mark.parametrize(
    "heading",
    [
        "adjusted",
        "Adj. Close**",
        "5. adjusted close",
        "Close (Adjusted)",
        "adj_prc",
        "Adjusted Closing Price (USD)",
        "close_hfq",
        "AdjustmentClose",
        "TOT_RETURN_INDEX_GROSS_DVDS",
    ],
)
def test_adjusted_close_is_preferred_and_the_quoted_close_kept(heading, tmp_path):
    raw = load_content(tmp_path, make_table(f"symbol,close,{heading},x", "A,40,10,1", "A,11,11,1"))
    assert (get_values(raw.table), get_values(raw.unadjusted_prices)) == ([10, 11], [40, 11])
    assert raw.is_adjusted
    assert "Prices in data.csv: ignored x." in raw.notes


def test_unadjusted_close_is_not_taken_for_adjusted(tmp_path):
    raw = load_content(tmp_path, make_table("ticker,unadjustedClose,close", "A,40,10", "A,11,11"))
    assert (get_values(raw.table), raw.is_adjusted) == ([10, 11], False)


def test_unrecognised_adjusted_heading_requires_column(tmp_path):
    content = make_table("ticker,close,eod_adj_v2", "A,40,10", "A,11,11")
    with pytest.raises(InputError, match="eod_adj_v2 may be an adjusted price") as error:
        load_content(tmp_path, content)
    assert get_values(load_content(tmp_path, content, **parse_suggestion(error)).table) == [10, 11]


@pytest.mark.parametrize(
    ("header", "factors", "expected"),
    [
        ("ts_code,close,adj_factor", (1, 1.3), [13, 13]),
        ("TICKER,PRC,CFACPR", (1.3, 1), [10, 10]),
        ("ticker,close,adjustment factor", (1.3, 1), [10, 10]),
    ],
)
def test_changing_adjustment_factor_is_rejected_until_applied(header, factors, expected, tmp_path):
    content = make_table(header, f"A,13,{factors[0]}", f"A,10,{factors[1]}")
    with pytest.raises(InputError, match=r"of A changes .* on 2021-01-05") as error:
        load_content(tmp_path, content)
    raw = load_content(tmp_path, content, **parse_suggestion(error))
    assert get_values(raw.table) == pytest.approx(expected)
    assert get_values(raw.unadjusted_prices) == [13, 10]
    assert get_values(load_content(tmp_path, content, adjusted=True).table) == [13, 10]


def join_rows(header, rows):
    return header + "\n" + "\n".join(map(",".join, zip(DATES, rows, strict=True)))


LAYOUTS = {
    "bloomberg": join_rows(
        "Start Date,1/4/2021,\n,,\n,A,B\n,Last Price,Last Price\nDates,PX_LAST,PX_LAST", PRICE_ROWS
    ),
    "bloomberg with two fields": join_rows(
        ",A,,B,\n,Last Price,Volume,Last Price,Volume\nDates,PX_LAST,PX_VOLUME,PX_LAST,PX_VOLUME",
        ("10,1,20,1", "11,1,21,1", "12.5,1,19.5,1"),
    ),
    "dates for each security": join_rows(
        "A,,B,\nDate,PX_LAST,Date,PX_LAST",
        [row.replace(",", f",{date},") for row, date in zip(PRICE_ROWS, DATES, strict=True)],
    ),
    "refinitiv": join_rows(",A,B\nDate,Price Close,Price Close", PRICE_ROWS),
    "quantmod": join_rows(
        "Index,A.Close,A.Adjusted,B.Close,B.Adjusted", ("1,10,1,20", "1,11,1,21", "1,12.5,1,19.5")
    ),
    "currency in headings": make_table("A (USD),B (USD)", *PRICE_ROWS),
    "polygon": "T,date,o,h,l,c,v\n"
    + "\n".join(f"{s},{d:%F},1,1,1,{p},1" for (d, s), p in PRICES.stack().items()),
    "stooq": "<TICKER>,<PER>,<DATE>,<OPEN>,<CLOSE>\n"
    + "\n".join(f"{s},D,{d:%Y%m%d},1,{p}" for (d, s), p in PRICES.stack().items()),
    "row numbers": make_table("A,B,X", "10,20,1", "11,21,2", "12.5,19.5,3"),
    "calendar": make_table(
        "Year,Month,DAY,A,B", "2021,1,4,10,20", "2021,1,5,11,21", "2021,1,6,12.5,19.5"
    ),
    "other quantities": make_table(
        "A,B,Volume,risk_free", "10,20,7,0.5", "11,21,9,0.5", "12.5,19.5,8,0.5"
    ),
    "index level": make_table("A,B,Index", "10,20,99.5", "11,21,98.5", "12.5,19.5,97"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_vendor_layout_gives_the_same_prices(layout, tmp_path):
    actual = load_content(tmp_path, LAYOUTS[layout]).table
    assert convert_to_dict(actual) == convert_to_dict(PRICES)


def test_close_among_unrecognised_headings_is_one_stock(tmp_path):
    raw = load_content(tmp_path, make_table("Close,SMA,RSI,Beta", "10,9,50,2", "11,9,60,2"))
    assert convert_to_dict(raw.table) == {"data": {DATES[0]: 10, DATES[1]: 11}}


def test_file_of_market_indices_alone_is_traded(tmp_path):
    raw = load_content(tmp_path, make_table("SPX Index,^FTSE", *PRICE_ROWS))
    assert list(raw.table) == ["SPX Index", "^FTSE"]


@pytest.mark.parametrize("levels", [["date", "ticker"], ["ticker", "date"]])
def test_merged_index_cells_are_filled(levels, tmp_path):
    stacked = PRICES.stack().rename_axis(["date", "ticker"]).rename("close")
    stacked.reorder_levels(levels).sort_index().to_excel(tmp_path / "p.xlsx")
    actual = load_raw_data(make_spec(tmp_path, {"prices": "p.xlsx"})).table
    assert convert_to_dict(actual) == convert_to_dict(PRICES)


def test_ignored_columns_are_noted_and_word_tickers_kept(tmp_path):
    content = make_table("Year,X,DAY,DOW,ID", "2021,9.5,60.1,55.2,4.5", "2021,9.75,61,56,4.25")
    raw = load_content(tmp_path, content)
    assert raw.stocks == ["X", "DAY", "DOW", "ID"]
    assert "data.csv: ignored as row numbers or parts of the date: Year." in raw.notes


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Return (%)", (0.1, -0.2)),
        ("Return %", ("0.1%", "-0.2%")),
        ("ret_pct", (0.1, -0.2)),
        ("pct_chg", (0.1, -0.2)),
        ("Return (bp)", (10, -20)),
        ("return_bps", (10, -20)),
        ("pct_change", (0.001, -0.002)),
        ("log_return", np.log1p([0.001, -0.002])),
        ("Log Return (%)", 100 * np.log1p([0.001, -0.002])),
    ],
)
def test_unit_in_a_return_heading_is_applied(heading, cells, tmp_path):
    content = make_table(f"ticker,{heading}", *(f"A,{cell}" for cell in cells))
    actual = get_values(load_content(tmp_path, content, "returns").table)
    assert actual == pytest.approx([0.001, -0.002], rel=1e-12)


def test_wide_headings_have_their_own_units(tmp_path):
    table = load_content(
        tmp_path, make_table("A (%),B (bp),BP", *["1,5,0.01"] * 2), "returns"
    ).table
    assert table.iloc[-1].to_dict() == {"A": 0.01, "B": 0.0005, "BP": 0.01}


@pytest.mark.parametrize("heading", ["Weight (%)", "% Weight", "weight_pct", "% of Net Assets"])
def test_unit_in_a_plain_heading_is_applied(heading, tmp_path):
    write_files(tmp_path, {"w.csv": f"Ticker,{heading}\nA,2\nB,0.5\n"})
    assert read_plain_table(tmp_path / "w.csv")[heading].tolist() == [0.02, 0.005]


@pytest.mark.parametrize("shape", ["weights", "stocks"])
def test_argument_reports_the_unit_of_its_heading(shape, tmp_path):
    write_files(tmp_path, {"w.csv": "Ticker,Weight (bp)\nA,200\nB,50\n"})
    table = read_argument_table(FileRef(file=tmp_path / "w.csv"), shape, ["A", "B"])
    assert table.frame.iloc[:, 0].tolist() == [0.02, 0.005]
    assert "w.csv: read Weight (bp) in basis points." in table.notes


def test_percent_heading_over_fractions_requires_unit(tmp_path):
    write_files(tmp_path, {"w.csv": "Ticker,Weight (%)\nA,0.25\nB,0.75\n"})
    with pytest.raises(InputError, match=r"sum to 1.*unit: fraction"):
        read_plain_table(tmp_path / "w.csv")
    content = make_table("ticker,Return (%)", "A,0.01", "A,-0.02")
    with pytest.raises(InputError, match="a typical return is only") as error:
        load_content(tmp_path, content, "returns")
    raw = load_content(tmp_path, content, "returns", **parse_suggestion(error))
    assert get_values(raw.table) == [0.01, -0.02]


@pytest.mark.parametrize("label", ["EURO", "GBPOUND", "JPYEN", "CHF", "CASH", "risk_free"])
@pytest.mark.parametrize("universe", [None, ["A"]])
def test_cash_column_of_any_currency_is_not_a_stock(label, universe, tmp_path):
    content = make_table(f"A,{label}", "0.01,0.0001", "-0.02,0.0001")
    raw = load_content(tmp_path, content, "returns", {"returns_dated": "end", "universe": universe})
    assert (raw.stocks, raw.cash_returns.iloc[-1]) == (["A"], 0.0001)


def test_volatile_column_with_a_cash_name_is_a_stock(tmp_path):
    content = make_table("A,CASH,RF", "0.01,0.02,0.01", "-0.02,-0.01,0.03")
    assert load_content(tmp_path, content, "returns").stocks == ["A", "CASH", "RF"]
    assert load_content(tmp_path, content, "returns", {"universe": ["A"]}).stocks == ["A"]


@pytest.mark.parametrize(
    "content",
    [
        make_table("A,USDOLLAR", "0.01,0", "0.02,0"),
        make_table("A", "0.01", "0.02", ""),
        make_table("ticker,fwd_return", "A,0.01", "A,0.02"),
    ],
)
def test_start_dated_appearance_requires_returns_dated(content, tmp_path):
    with pytest.raises(InputError, match="returns_dated: start"):
        load_content(tmp_path, content, "returns")
    for dating in ("start", "end"):
        raw = load_content(tmp_path, content, "returns", {"returns_dated": dating})
        assert (raw.returns_dated, get_values(raw.table)) == (dating, [0.01, 0.02])


def test_delisted_universe_is_not_a_blank_last_row(tmp_path):
    content = make_table("A,B", "0.01,0.01", "0.02,0.01", ",0.01")
    assert load_content(tmp_path, content, "returns", {"universe": ["A"]}).returns_dated == "end"


def test_permanent_identifier_joins_renamed_and_separates_reused_tickers(tmp_path):
    rows = [(1, "OLD", "A", ""), (2, "B", "B", None), (3, None, "B", "B")]
    content = "PERMNO,date,TICKER,PRC\n" + "\n".join(
        f"{permno},{date},{ticker},{10 * permno}"
        for permno, *tickers in rows
        for date, ticker in zip(DATES, tickers, strict=True)
        if ticker is not None
    )
    raw = load_content(tmp_path, content)
    assert {stock: get_values(raw.table, stock) for stock in raw.stocks} == {
        "A": [10, 10, 10],
        "B-2": [20, 20],
        "B": [30, 30],
    }
    assert "by PERMNO, read OLD as A" in raw.notes[1]
    assert load_content(tmp_path, content, ticker_column="permno").stocks == ["1", "2", "3"]


def test_secondary_identifier_keeps_share_classes_apart_and_tickers_whole(tmp_path):
    rows = [("A", 1, 1), ("B", 1, 1), ("C", 2, 3)]
    content = "gvkey,datadate,tic,prccd\n" + "\n".join(
        f"{key},{date},{ticker},10"
        for ticker, *keys in rows
        for date, key in zip(DATES, keys, strict=False)
    )
    assert load_content(tmp_path, content).table.count().to_dict() == {"A": 2, "B": 2, "C": 2}


def test_several_text_columns_require_ticker_column(tmp_path):
    content = "date,sector,firm,short,price\n" + "\n".join(
        f"{date:%F},tech,{stock} plc,{stock},{price}"
        for (date, stock), price in PRICES.stack().items()
    )
    with pytest.raises(InputError, match=r"any of firm and short.*ticker_column: firm"):
        load_content(tmp_path, content)
    assert load_content(tmp_path, content, ticker_column="short").stocks == ["A", "B"]


@pytest.mark.parametrize("stray", ["**AAA**", "<b>AAA</b>&nbsp;"])
def test_stray_ticker_is_merged_or_noted(stray, tmp_path):
    tickers = ["AAA"] * 20
    tickers[3], tickers[7] = stray, "AAB"
    frame = pd.DataFrame({"ticker": tickers, "price": 10}, pd.bdate_range(DATES[0], periods=20))
    raw = load_content(tmp_path, frame.to_csv(index_label="date"))
    assert raw.table.count().to_dict() == {"AAA": 19, "AAB": 1}
    assert re.search(rf"read '{re.escape(stray)}' as AAA; .* misspelt: AAB", raw.notes[1])


def test_crsp_codes_midpoints_and_delisting_returns(tmp_path):
    content = make_table("TICKER,PRC,RET,DLRET", "A,10,C,", "A,-11,0.01,A", "A,0,0.02,-0.5")
    content += "\n2021-01-04,B,5,0.01,\n2021-01-05,B,5,-99.0,\n2021-01-06,B,5,B,-1"
    assert get_values(load_content(tmp_path, content).table) == [10, 11]
    returns = load_content(tmp_path, content, "returns", unit="fraction").table
    assert get_values(returns) == pytest.approx([0.01, -0.49])
    assert get_values(returns, "B") == [0.01, -1]


def load_volumes(directory, header, row, **options):
    """Return the value traded by a stock whose price in `data.prices` is 10."""
    files = {"p.csv": make_table("A", "10", "10"), "v.csv": make_table(header, row, row)}
    write_files(directory, files)
    data = {"prices": "p.csv", "volumes": {"file": "v.csv", **options}}
    return get_values(load_raw_data(make_spec(directory, data)).volumes)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("A", "5000", {}),
        ("A", "500", {"unit": "shares"}),
        ("TICKER,PRC,VOL", "A,-10,500", {}),
        ("tic,cshtrd", "A,500", {}),
        ("ticker,close,volume,amount,turnover", "A,10,490,5000,0.01", {}),
        ("ts_code,close,vol,amount", "A,10,5,5", {}),
        ("ticker,close,volume,Turnover (%)", "A,10,500,1.5", {}),
        ("ticker,Value Traded (USD 000s)", "A,5", {}),
        ("ticker,close,Volume (USD)", "A,10,5000", {}),
        ("ticker,close,Volume (thousands)", "A,10,0.5", {}),
        ("ticker,close,volume", "A,10,5000", {"unit": "money"}),
    ],
)
def test_volume_is_converted_to_money(header, row, options, tmp_path):
    assert load_volumes(tmp_path, header, row, **options) == [5000, 5000]


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("ticker,volume", "A,500", "shares or money"),
        ("ticker,close,volume,turnover", "A,10,500,0.01", "turnover ratio"),
        ("ticker,close,volume,amount", "A,10,500,5", "in thousands"),
        ("ts_code,close,vol", "A,10,5", "lots of 100"),
        ("ticker,amount", "A,5000", "may be an amount of money"),
    ],
)
def test_uncertain_volume_unit_is_rejected_with_a_working_suggestion(header, row, cause, tmp_path):
    with pytest.raises(InputError, match=cause) as error:
        load_volumes(tmp_path, header, row)
    assert load_volumes(tmp_path, header, row, **parse_suggestion(error)) == [5000, 5000]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("returns", make_table("A,B", *PRICE_ROWS), "look like prices.*data.prices"),
        ("returns", make_table("A", "1.01", "0.99"), "subtract 1"),
        ("returns", make_table("ticker,close,volume", "A,10,1", "A,11,1"), "data.prices"),
        ("prices", make_table("open,close", "1,2") + "\n2021-01-04,1,3", "add a column of tickers"),
        ("prices", make_table("ticker,ret", "A,0.01", "A,0.02"), "data.returns"),
        ("prices", make_table("ticker,volume", "A,10", "A,11"), "data.volumes"),
        ("returns", make_table("permno,ticker,cap,r_ret", "1,A,9,0", "1,A,9,0"), "column: r_ret"),
    ],
)
def test_error_names_the_cause_and_the_right_key(kind, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, content, kind)
