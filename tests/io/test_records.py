"""Sectors, holdings, index histories and forecasts that expire."""

import numpy as np
import pandas as pd
import pytest

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.groups import read_groups
from portexplain.io.load import load_market
from tests.io.helpers import load_prices_as_market, make_spec, write_files
from tests.io.test_arguments import load_argument
from tests.support import make_random_prices

STOCKS = ["AAA", "BBB", "CCC"]
PRICES = make_random_prices(STOCKS)


def load_table(directory, content, term, **options):
    return load_argument(directory, content, term, PRICES, **options)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("ticker,sector\nAAA,10\nBBB,10.0\nCCC,55\n", ["10", "55"]),
        ("ticker,sector\nAAA,0\nBBB,0\nCCC,1\n", ["0", "1"]),
        ("tic,gsubind\nAAA,20101010\nBBB,20101010\nCCC,20201010\n", ["20101010", "20201010"]),
        ("SIC Code,symbol\n2011,AAA\n2011,BBB\n1928,CCC\n", ["2011", "1928"]),
        ("ticker,sector\nAAA,Real Estate\nBBB, REAL  ESTATE \nCCC,Oil\n", ["Real Estate", "Oil"]),
        ("ticker,name,GICS Sector\nAAA,A Inc,Oil\nBBB,B Inc,oil.\nCCC,C Inc,IT\n", ["Oil", "IT"]),
        ("ticker,sector_code,sector\nAAA,10,Oil\nBBB,10,Oil\nCCC,45,IT\n", ["Oil", "IT"]),
        (
            "Symbol,Sector,Date added\nAAA,Oil,2001-03-05\nBBB,Oil,2021-06-08\nCCC,IT,2010-07-19\n",
            ["Oil", "IT"],
        ),
    ],
)
def test_sectors_are_categories(content, names, tmp_path):
    expected = pd.DataFrame([[1.0, 0], [1, 0], [0, 1]], STOCKS, names, dtype=float)
    pd.testing.assert_frame_equal(load_table(tmp_path, content, "exposures"), expected)


@pytest.mark.parametrize("heading", ["beta", "sector_rank"])
def test_other_integers_are_one_exposure(heading, tmp_path):
    exposures = load_table(tmp_path, f"ticker,{heading}\nAAA,2\nBBB,2\nCCC,3\n", "exposures")
    assert exposures.to_numpy().tolist() == [[2], [2], [3]]


@pytest.mark.parametrize("heading", ["industry", "market_cap"])
def test_one_of_several_classifications_is_named_by_column(heading, tmp_path):
    content = f"ticker,sector,{heading}\nAAA,Oil,1010\nBBB,Oil,1020\nCCC,IT,4510\n"
    with pytest.raises(InputError, match="column: sector"):
        load_table(tmp_path, content, "exposures")
    assert list(load_table(tmp_path, content, "exposures", column="sector")) == ["Oil", "IT"]


def test_repeated_codes_under_unknown_heading_need_column(tmp_path):
    content = "ticker,kind\nAAA,10\nBBB,10\nCCC,55\n"
    with pytest.raises(InputError, match=r"rename it to `sector`.*column: kind"):
        load_table(tmp_path, content, "exposures")
    assert list(load_table(tmp_path, content, "exposures", column="kind")["kind"]) == [10, 10, 55]


def test_sector_may_change_by_date(tmp_path):
    content = (
        "date,ticker,sector\n2021-01-04,AAA,10\n2021-01-04,BBB,10\n2021-01-04,CCC,55\n"
        "2021-06-04,BBB,55\n"
    )
    exposures = load_table(tmp_path, content, "exposures")
    assert list(exposures.loc[pd.Timestamp("2021-06-03"), "55"]) == [0, 0, 1]
    assert list(exposures.loc[pd.Timestamp("2021-06-04"), "55"]) == [0, 1, 1]


def test_groups_merge_spellings_and_use_named_ticker_column(tmp_path):
    content = "peer,ticker,ICB code\nBBB,AAA,10\nCCC,BBB,10.0\nAAA,CCC,55\n"
    write_files(tmp_path, {"groups.csv": content})
    file = FileRef(file=tmp_path / "groups.csv", ticker_column="ticker")
    assert read_groups(file, STOCKS) == {"AAA": "10", "BBB": "10", "CCC": "55"}


FUND_HOLDINGS = """Some Fund
Holdings as of,"May 28, 2021"
Inception Date,"May 15, 2000"
Shares Outstanding,"1,000,000.00"
Stock,-
Bond,-
Cash,-
Other,-

Ticker,Name,Asset Class,Market Value,Weight,Maturity
AAA,Total Ltd,Equity,"5,000.00",50%,-
bbb,B Inc,Equity,"3,000.00",30%,-
CCC,Collateral,Cash,"1,500.00",15%,-
-,Euro,FX,500.00,5%,-
ESM1,S&P 500 June,Futures,0.00,0%,"Jun 18, 2021"
,Total,,"10,000.00",100%,

Holdings are subject to change.
Past performance is no guide.
Values are not audited.
All rights are reserved.
This is not advice.
Read the prospectus.
Investments involve risk.
Shares are not insured.
Fees apply.
Markets may close.
"""


@pytest.mark.parametrize(
    "content",
    [
        FUND_HOLDINGS,
        "ticker,type,weight\nAAA,Cash Equities,0.5\nBBB,Equity,0.3\nES,Equity Futures,0.1\n",
        "ticker,sector,weight\nAAA,IT,0.5\nBBB,IT,0.3\nXFUND,Cash and/or Derivatives,0.2\n",
        "AAA,BBB,USDOLLAR\n0.5,0.3,0.2\n",
        "ticker,weight\nAAA,0.5\nBBB,0.3\nCASH_USD,0.15\nEUR,0.05\nTotal Portfolio,1\n",
        "name,ticker,weight\nA,AAA,0.5\nB,BBB,0.3\nCash & Equivalents,,0.2\n,,1\n",
        "ticker,Date added,weight\nAAA,2001-03-05,0.5\nBBB,2021-06-08,0.3\n",
    ],
)
def test_cash_takes_the_rows_that_are_not_stocks(content, tmp_path):
    np.testing.assert_allclose(load_table(tmp_path, content, "benchmark"), [0.5, 0.3, 0, 0.2])


def test_omitted_holdings_are_named_in_notes(tmp_path):
    write_files(tmp_path, {"prices.csv": PRICES, "fund.csv": FUND_HOLDINGS})
    notes = load_market(make_spec(tmp_path, benchmark={"file": "fund.csv"})).notes
    assert "fund.csv: counted as cash: CCC, - and ESM1." in notes
    assert "fund.csv: ignored: line 16." in notes


def test_dated_holdings_may_be_all_cash(tmp_path):
    content = "date,ticker,weight\n2021-05-03,AAA,0.75\n2021-05-03,USD,0.25\n2021-06-02,USD,1\n"
    weights = load_table(tmp_path, content, "benchmark")
    assert weights.iloc[:2].to_numpy().tolist() == [[0.75, 0, 0, 0.25], [0, 0, 0, 1]]


def test_blank_weight_is_zero_in_fully_invested_row(tmp_path):
    weights = load_table(tmp_path, "Date,AAA,BBB,CCC\n2021-05-03,,0.5,0.5\n", "benchmark")
    assert list(weights.iloc[0]) == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ticker,weight\nAAA,#N/A\nBBB,0.3\n", "table.csv:2: AAA has no weight"),
        ("ticker,weight\nBBB,0.3\nAAA,\n", "table.csv:3: AAA has no weight"),
        ("date,ticker,w\n2021-05-03,AAA,\n2021-05-03,BBB,0.3\n", "table.csv:2: AAA has no weight"),
        ("Date,AAA,BBB\n2021-05-03,#N/A,0.3\n", "no value for AAA on 2021-05-03"),
        ("ticker,weight\nAAA,0.25\naaa,0.25\n", "table.csv:3: AAA is listed twice.* line 2"),
        ("date,ticker,w\n2021-05-03,AAA,0.25\n2021-05-03,AAA,0.25\n", "AAA is listed twice"),
        ("ticker,name,weight\nAAA,A,0.5\n,Private Co,0.5\n", "table.csv:3: .* no ticker"),
        ("ticker,name,weight\nAAA,A,0.5\nTTE,Total SA,0.5\n", "TTE, outside the universe"),
        ("ticker,review,w\nAAA,2020-01-06,0.5\nBBB,2021-01-04,0.5\n", "date_column: review"),
        ("ticker,weight,benchmark weight\nAAA,0.5,0.4\n", "column: weight"),
    ],
)
def test_ambiguous_weights_are_rejected(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path, content, "benchmark")


def load_membership(directory, content):
    write_files(directory, {"index.csv": content})
    return load_prices_as_market(directory, PRICES, {"membership": "index.csv"})


@pytest.mark.parametrize(
    "content",
    [
        'date,tickers\n2021-01-04,"AAA,BBB"\n2021-06-03,"aaa, CCC"\n2021-06-09,"AAA,BBB,CCC,Z"\n',
        "date,ticker,name\n2021-01-04,AAA,A\n2021-01-04,BBB,B\n2021-06-03,AAA,A\n2021-06-03,CCC,C\n"
        "2021-06-09,AAA,A\n2021-06-09,BBB,B\n2021-06-09,CCC,C\n",
        "ticker,from,to\nAAA,-,-\nBBB,-,2021-06-02\nCCC,2021-06-03,-\nBBB,2021-06-09,-\n",
        "date,ticker,included\n2021-01-04,AAA,1\n2021-01-04,BBB,1\n2021-06-03,BBB,0\n"
        "2021-06-03,CCC,1\n2021-06-09,BBB,1\n",
        "date,members\n2021-01-04,AAA BBB\n2021-06-03,AAA CCC\n2021-06-09,AAA BBB CCC\n",
        "ticker,from,thru\nAAA,2001-03-05,\nBBB,2001-03-05,2021-06-02\nCCC,2021-06-03,9999-12-31\n"
        "BBB,2021-06-09,\n",
        "ticker,start,end\nAAA,,\nBBB,2001-03-05,2021-06-02\nCCC,2021-06-03,\nBBB,2021-06-09,\n",
        "ticker,start,end\nAAA,,\nBBB,2001-03-05,2021-06-03\nCCC,2021-06-03,\nBBB,2021-06-09,\n",
        "Symbol,Date added,Date removed\nAAA,2001-03-05,\nBBB,,2021-06-03\nCCC,2021-06-03,\n"
        "BBB,2021-06-09,\n",
        'date,added,removed\n2021-01-04,"AAA,BBB",\n2021-06-03,CCC,BBB\n2021-06-09,BBB,\n',
        "date,ticker,action\n2021-06-09,BBB,Added\n2021-06-03,CCC,Added\n2021-06-03,BBB,Removed\n"
        "2020-01-06,AAA,Added\n",
    ],
)
def test_index_history_layouts_agree(content, tmp_path):
    expected = [[1, 1, 0]] * 2 + [[1, 0, 1]] * 4 + [[1, 1, 1]] * 4
    assert load_membership(tmp_path, content).listed.astype(int).tolist() == expected


def test_dates_of_joining_accumulate(tmp_path):
    content = "Symbol,Date added\nAAA,2001-03-05\nBBB,2010-07-19\nCCC,2021-06-03\n"
    market = load_membership(tmp_path, content)
    assert market.listed.astype(int).tolist() == [[1, 1, 0]] * 2 + [[1, 1, 1]] * 8
    assert "no stock ever leaves" in " ".join(market.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,ticker\n2001-03-05,AAA\n2010-07-19,BBB\n", "rename that column to `added`"),
        ("date,added,removed\n2021-01-04,CCC,BBB\n", "none for AAA"),
        ("ticker,start,end\nAAA,2021-01-04,2020-01-06\n", "index.csv:2: AAA leaves"),
        ("ticker,start,finish\nAAA,2020-01-06,2021-06-03\n", "column finish holds dates too"),
        (
            "date,ticker,action\n2021-01-04,AAA,add\n2021-01-04,BBB,add\n2021-02-01,AAA,renamed\n",
            "index.csv:4: 'renamed'",
        ),
    ],
)
def test_ambiguous_index_history_is_rejected(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_membership(tmp_path, content)


SIGNAL = pd.DataFrame(0.001, PRICES.index, STOCKS)


def test_expired_forecast_needs_extend(tmp_path):
    # The last trade is on Monday 2021-06-14, four rows after the 8th.
    signal = SIGNAL.loc[:"2021-06-08"].reindex(SIGNAL.index)
    with pytest.raises(InputError, match=r"ends on 2021-06-08.*extend: true"):
        load_table(tmp_path, signal, "signal")
    assert list(load_table(tmp_path, signal, "signal", extend=True).iloc[-1]) == [0.001] * 3


@pytest.mark.parametrize("signal", [SIGNAL.loc[:"2021-06-09"], SIGNAL.loc[:"2021-05-10"][::21]])
def test_forecast_within_three_intervals_is_accepted(signal, tmp_path):
    assert list(load_table(tmp_path, signal, "signal").iloc[-1]) == [0.001] * 3


def test_limit_does_not_expire(tmp_path):
    limit = load_table(tmp_path, "date,limit\n2021-01-04,1\n2021-01-05,2\n", "leverage")
    assert limit.iloc[-1] == 2


def test_wide_table_of_sector_names_equals_its_long_form(tmp_path):
    wide = "date,AAA,BBB,CCC\n2021-01-04,Oil,oil,IT\n2021-06-04,Oil,IT,\n"
    long = "date,ticker,sector\n2021-01-04,AAA,Oil\n2021-01-04,BBB,Oil\n2021-01-04,CCC,IT\n"
    expected = load_table(tmp_path, long + "2021-06-04,BBB,IT\n", "exposures")
    pd.testing.assert_frame_equal(load_table(tmp_path, wide, "exposures"), expected)


def test_wide_table_of_repeated_codes_needs_a_unit(tmp_path):
    content = "date,AAA,BBB,CCC\n2021-01-04,10,10,55\n2021-06-04,10,55,55\n"
    with pytest.raises(InputError, match=r"codes of categories.*unit: fraction"):
        load_table(tmp_path, content, "exposures")
    exposures = load_table(tmp_path, content, "exposures", unit="fraction")
    assert np.unique(exposures).tolist() == [10, 55]


def test_blank_sector_names_the_stock(tmp_path):
    with pytest.raises(InputError, match="BBB has no category"):
        load_table(tmp_path, "ticker,sector\nAAA,10\nBBB,\nCCC,55\n", "exposures")
