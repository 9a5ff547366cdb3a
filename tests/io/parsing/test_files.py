"""Common file dialects give the same prices, and invalid files an error that names the cause."""

import datetime

import openpyxl
import pandas as pd
import pytest

from portexplain import limits
from portexplain.errors import InputError
from portexplain.io.load import load_raw_data
from portexplain.io.parsing.plain import read_plain_table
from tests.io.helpers import convert_to_dict, load_content, make_spec, write_files

PRICES = {
    "NA": {"2021-01-04": 1234.5, "2021-01-15": 1250.25},
    "7203": {"2021-01-04": 20.0, "2021-01-15": 21.5},
}
CLEAN = "Date,NA,7203\n2021-01-04,1234.5,20\n2021-01-15,1250.25,21.5\n"


def replace_dates(first, second):
    return CLEAN.replace("2021-01-04", first).replace("2021-01-15", second)


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted after a space": 'Date, "NA", "7203"\n2021-01-04, "1234.5", "20"\n'
    '2021-01-15, "1250.25", "21.5"\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "titles and footnotes": f"Prices, daily\nAs of,2021-02-01\n\n{CLEAN}\nSource: us, 2021\n",
    "dated title": f"2021-02-01\n{CLEAN}",
    "total row": CLEAN + "Average,1242,20.75\n",
    "blank rows and a remark": CLEAN.replace("20\n", "20\n\n,,\n# checked, 2 rows\n"),
    "joined exports": CLEAN.replace("20\n", "20\nDate,NA,7203\n"),
    "repeated row": CLEAN + "2021-01-04,1234.50,20\n",
    "holiday": CLEAN + "2021-01-05,.,#N/A\n2021-01-06,null,\n",
    "no date heading": CLEAN.replace("Date", ""),
    "row numbers": ",Date,NA,7203\n0,2021-01-04,1234.5,20\n1,2021-01-15,1250.25,21.5\n",
    "remarks": "Date,NA,7203,Notes\n2021-01-04,1234.5,20,checked\n2021-01-15,1250.25,21.5,\n",
    "date last": "NA,7203,DATE\n1234.5,20,2021-01-04\n1250.25,21.5,2021-01-15\n",
    "european": "sep=;\nDatum;NA;7203\n15.01.2021;1.250,25 €;21,5\n04.01.2021;1 234,5;20\n",
    "american": 'Date,NA,7203\n1/4/21,"$1,234.50",$20\n1/15/21,"$1,250.25",2.15E+01\n',
    "month names": CLEAN.replace("2021-01-04", '"Mon, Jan 4, 2021"').replace(
        "2021-01-15", "15-JAN-21"
    ),
    "compact dates": CLEAN.replace("-", ""),
    "excel serials": replace_dates("44200", "44211"),
    "offsets": CLEAN.replace("-04,", "-04T00:00:00+09:00,").replace("-15,", "-15 23:00-05:00,"),
    "long": "SYMBOL,Date,Close,Adj_Close,Sector\nNA,2021-01-04,1,1234.5,x\n7203,2021-01-04,1,20,y\n"
    "NA,2021-01-15,1,1250.25,x\n7203,2021-01-15,1,21.5,y\n",
    "a ticker spelt two ways": "date,ticker,price\n2021-01-04,NA,1234.5\n2021-01-04,7203,20\n"
    "2021-01-15,na.,1250.25\n2021-01-15,7203,21.5\n",
    "tickers above fields": "Ticker,NA,,7203,\nPrice,Open,Close,Open,Close\nDate,,,,\n"
    "2021-01-04,1,1234.5,1,20\n2021-01-15,1,1250.25,1,21.5\n",
    "joined headings": "Date,NA.Open,NA.Adj.Close,7203.Open,7203.Adj.Close\n"
    "2021-01-04,1,1234.5,1,20\n2021-01-15,1,1250.25,1,21.5\n",
}
INVALID_FILES = {
    "day or month": (replace_dates("01/02/2021", "01/03/2021"), "date_order"),
    "mixed orders": (replace_dates("13/01/2021", "01/15/2021"), "order that the other rows"),
    "decimal or thousands": ('Date,A\n2021-01-04,"1,234"\n2021-01-05,"1,250"\n', "decimal"),
    "dots among semicolons": ("Date;A\n2021-01-04;1.234\n2021-01-05;1.250\n", "decimal"),
    "mixed marks": (CLEAN.replace("21.5", '"21,5"'), "data.csv:3: 7203 on 2021-01-15"),
    "impossible date": (CLEAN.replace("01-15", "02-30"), "data.csv:3: '2021-02-30'"),
    "mistyped date": (CLEAN + "2021-O1-18,1250,21\n", "data.csv:4: '2021-O1-18' is not a date"),
    "no date": (CLEAN + ",1250,21\n", "data.csv:4: this row has values but no date"),
    "cut-off line": (CLEAN + "2021-01-18,12", "data.csv:4: this row has 2 cells"),
    "bare thousands": (CLEAN.replace("1250", "1,250"), "data.csv:3: this row has 4 cells"),
    "open quote": (CLEAN + '"2021-01-18,1250,21\n2021-01-19,1250,21\n', "data.csv:4: a quotation"),
    "no header": (CLEAN.partition("\n")[2], "header row"),
    "units row": (CLEAN.replace("7203\n", "7203\n,USD,JPY\n"), "two rows of headings"),
    "control character": (CLEAN.replace("NA", "\x1b[32mNA"), "control character"),
    "unnamed column": (CLEAN.replace("NA", ""), "column 2 has values but no name"),
    "repeated name": (CLEAN.replace("7203", "NA"), "two columns are named NA"),
    "dates across": ("Ticker,2021-01-04,2021-01-05\nAAA,1,2\nBBB,3,4\n", "run down"),
    "two tables": (f"Close\n{CLEAN}\nOpen\n{CLEAN}", r"1 \(Close\) and 2 \(Open\).*table: 1"),
    "several fields": ("date,ticker,bid,ask\n2021-01-04,A,1,2\n2021-01-05,A,1,2\n", "column: bid"),
    "text": (CLEAN.replace("21.5", "halted"), "data.csv:3: 7203 on 2021-01-15: 'halted'"),
    "formula error": (CLEAN.replace("21.5", "#REF!"), "7203 on 2021-01-15"),
    "percent price": (CLEAN.replace("21.5", "21.5%"), "7203 on 2021-01-15"),
    "infinite": (CLEAN.replace("21.5", "inf"), "7203 on 2021-01-15"),
    "zero": (CLEAN.replace("21.5", "0"), "7203 on 2021-01-15 is 0"),
    "negative": (CLEAN.replace("21.5", "(21.5)"), "7203 on 2021-01-15 is -21.5"),
    "two prices": (
        CLEAN + "2021-01-04,1234.5,19\n",
        "7203 on 2021-01-04 is 20 here and 19 on line 4",
    ),
    "two long prices": (
        "date,ticker,price\n2021-01-04,A,1\n2021-01-04,B,1\n2021-01-04,B,2\n",
        "B on 2021-01-04",
    ),
    "empty stock": ("Date,A,B\n2021-01-04,1,\n2021-01-05,1,\n", "no price for B"),
    "pounds": (CLEAN.replace("1250.25", "12.5"), "NA is multiplied by 0.0101 on 2021-01-15"),
    "pence": (CLEAN.replace("21.5", "2150"), "7203 is multiplied by 108 on 2021-01-15"),
    "split": (
        "Date,Close,Stock Splits\n2021-01-04,100,0\n2021-01-05,26,4\n",
        "splits 4 for 1 on 2021-01-05",
    ),
    "latin-1": (CLEAN.replace("NA", "NÄ").encode("cp1252"), "encoding: cp1252"),
    "utf-16": (CLEAN.encode("utf-16"), "utf-16"),
    "empty": ("\n", "is empty"),
    "header only": ("Date,A\n", "no column holds dates"),
    "prose": ("Not found\n", "no column holds dates|no table"),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_prices(form, tmp_path):
    assert convert_to_dict(load_content(tmp_path, EQUIVALENT_FILES[form]).table) == PRICES


@pytest.mark.parametrize("fault", INVALID_FILES)
def test_invalid_or_ambiguous_file_is_rejected_with_its_cause(fault, tmp_path):
    content, message = INVALID_FILES[fault]
    with pytest.raises(InputError, match=message):
        load_content(tmp_path, content)


@pytest.mark.parametrize(
    ("fault", "options", "stock", "date", "price"),
    [
        ("day or month", {"date_order": "dmy"}, "NA", "2021-03-01", 1250.25),
        ("day or month", {"date_order": "mdy"}, "NA", "2021-01-03", 1250.25),
        ("decimal or thousands", {"decimal": ","}, "A", "2021-01-04", 1.234),
        ("decimal or thousands", {"decimal": "."}, "A", "2021-01-04", 1234),
        ("two tables", {"table": 2}, "7203", "2021-01-04", 20),
        ("several fields", {"column": "Ask"}, "A", "2021-01-04", 2),
        ("latin-1", {"encoding": "cp1252"}, "NÄ", "2021-01-04", 1234.5),
        ("utf-16", {"encoding": "utf-16"}, "NA", "2021-01-04", 1234.5),
    ],
)
def test_reader_option_resolves_the_ambiguity(fault, options, stock, date, price, tmp_path):
    assert load_content(tmp_path, INVALID_FILES[fault][0], **options).table.at[date, stock] == price


def test_real_jump_is_accepted_on_its_own_date_only(tmp_path):
    content = INVALID_FILES["pounds"][0]
    raw = load_content(tmp_path, content, data={"accept_jumps": {"NA": "2021-01-15"}})
    assert raw.table.at["2021-01-15", "NA"] == 12.5
    with pytest.raises(InputError, match=r"accept_jumps: \{NA: 2021-01-15\}"):
        load_content(tmp_path, content, data={"accept_jumps": {"NA": ["2021-01-04"]}})


def test_adjusted_split_is_accepted_and_suspected_split_rejected(tmp_path):
    adjusted = "Date,Close,Adj Close,Stock Splits\n2021-01-04,100,25,0\n2021-01-05,26,26,4\n"
    assert load_content(tmp_path, adjusted).notes == [
        "Prices: data.csv, column Adj Close, 2021-01-04 to 2021-01-05."
    ]
    with pytest.raises(InputError, match="A on 2021-01-05"):
        load_content(tmp_path, "Date,A\n2021-01-04,100\n2021-01-05,50.5\n")


def test_faults_outside_the_universe_or_before_since_are_ignored(tmp_path):
    content = "date,a,b\n2020-12-31,oops,1\n2021-01-04,1,oops\n2021-01-05,1.1,0\n"
    raw = load_content(tmp_path, content, data={"universe": ["A"], "since": "2021-01-01"})
    assert convert_to_dict(raw.table) == {"A": {"2021-01-04": 1, "2021-01-05": 1.1}}


def test_tickers_that_look_like_fields_are_stocks(tmp_path):
    assert list(load_content(tmp_path, CLEAN.replace("NA,7203", "LOW,OPEN")).table) == [
        "LOW",
        "OPEN",
    ]


def test_directory_selects_fields_per_file_and_converts_shares_to_value(tmp_path):
    write_files(
        tmp_path,
        {
            "p/BP.L.csv": "Date,Close,Adj Close,Volume\n2021-01-04,4,2,10\n2021-01-05,6,3,10\n",
            "p/X.tsv": "Date\tPrice\tVol.\n2021-01-05\t5\t1.5K\n2021-01-06\t7\t2M\n",
            "p/README.txt": "Downloaded by hand.",
            "p/.hidden.csv": "",
        },
    )
    raw = load_raw_data(make_spec(tmp_path, {"prices": "p", "volumes": "p"}))
    assert convert_to_dict(raw.table) == {
        "BP.L": {"2021-01-04": 2, "2021-01-05": 3},
        "X": {"2021-01-05": 5, "2021-01-06": 7},
    }
    assert convert_to_dict(raw.volumes) == {
        "BP.L": {"2021-01-04": 40, "2021-01-05": 60},
        "X": {"2021-01-05": 7500, "2021-01-06": 14e6},
    }


def test_workbook_with_several_tables_requires_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Fee", 0.01])
    page = book.create_sheet("Daily")
    page.append(["Returns"])
    page.append([None, "Date", 7203])
    for day, value in ((4, 0.015), (5, -0.02)):
        page.append([None, datetime.datetime(2021, 1, day), value])
        page.cell(page.max_row, 3).number_format = "0.0%"
    book.save(tmp_path / "r.xlsx")
    with pytest.raises(InputError, match="its sheets are Sheet and Daily"):
        load_raw_data(make_spec(tmp_path, {"returns": "r.xlsx"}))
    book.active["B1"] = "none"
    book.save(tmp_path / "one.xlsx")
    assert list(load_raw_data(make_spec(tmp_path, {"returns": "one.xlsx"})).table) == ["7203"]
    source = {"file": "r.xlsx", "sheet": "Daily", "unit": "percent"}
    table = load_raw_data(make_spec(tmp_path, {"returns": source})).table
    assert convert_to_dict(table) == {"7203": {"2021-01-04": 0.015, "2021-01-05": -0.02}}


@pytest.mark.parametrize("name", ["p.xlsx", "p.parquet", "p.xls", "p.zip"])
def test_content_that_contradicts_the_suffix_is_rejected(name, tmp_path):
    write_files(tmp_path, {name: CLEAN})
    with pytest.raises(InputError, match=name):
        load_raw_data(make_spec(tmp_path, {"prices": name}))


def test_misspelt_file_name_gets_a_suggestion(tmp_path):
    write_files(tmp_path, {"prices.csv": CLEAN})
    with pytest.raises(InputError, match=r"no such file. Did you mean `prices.csv`"):
        load_raw_data(make_spec(tmp_path, {"prices": "price.csv"}))


@pytest.mark.parametrize(("limit", "value"), [("MAX_STOCKS", 1), ("MAX_DATA_FILE_BYTES", 20)])
def test_data_above_a_size_limit_is_rejected(limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"the limit is {value}"):
        load_content(tmp_path, CLEAN)


FRENCH = """This file was created using the 202412 CRSP database.
It contains value- and equal-weighted returns for 2 industries, by month.

Missing data are indicated by -99.99 or -999.


  Average Value Weighted Returns -- Monthly
,Food ,Soda
202011,   1.50, -99.99
202012,  -0.25,   2.00
202101,   0.75,  -3.00

  Average Equal Weighted Returns -- Monthly
,Food ,Soda
202011,   4.00, -99.99
202012,   5.00,   6.00

  Average Value Weighted Returns -- Annual
,Food ,Soda
  2019,  10.00,  20.00
  2020,  30.00,  40.00

Copyright 2024 Kenneth R. French
"""


def test_ken_french_returns_are_percent_and_dated_at_month_end(tmp_path):
    raw = load_content(tmp_path, FRENCH, "returns")
    assert convert_to_dict(raw.table) == {
        "Food": {"2020-11-30": 0.015, "2020-12-31": -0.0025, "2021-01-31": 0.0075},
        "Soda": {"2020-12-31": 0.02, "2021-01-31": -0.03},
    }
    assert raw.table.index[0] == pd.Timestamp("2020-10-31")
    assert "table 1 (Average Value Weighted Returns -- Monthly) of 3" in raw.notes[1]
    assert load_content(tmp_path, FRENCH, "returns", table=3).table.at["2020-12-31", "Soda"] == 0.4


def test_returns_that_look_like_percent_need_their_unit(tmp_path):
    content = "Date,A\n2021-01-05,0.5\n2021-01-06,-0.25\n2021-01-07,0.75\n"
    with pytest.raises(InputError, match="unit: percent"):
        load_content(tmp_path, content, "returns")
    assert load_content(tmp_path, content, "returns", unit="percent").table["A"].iloc[1] == 0.005
    signed = content.replace("5\n", "5%\n")
    assert load_content(tmp_path, signed, "returns").table["A"].iloc[1] == 0.005
    assert load_content(tmp_path, signed, "returns", unit="percent").table["A"].iloc[1] == 0.005


def test_plain_table_separates_text_and_numeric_columns(tmp_path):
    content = "Runs\n\nid;mode;gamma;sharpe\n007;fast;1,250;0,5\n008;slow;2;\n"
    content += "Total;;3,25;0,5\n\nMade on Monday\n"
    write_files(tmp_path, {"runs.csv": content, "bad.csv": content.replace(";2;", ";two;")})
    expected = pd.DataFrame(
        {"id": ["007", "008"], "mode": ["fast", "slow"], "gamma": [1.25, 2], "sharpe": [0.5, None]},
        index=[4, 5],
    )
    pd.testing.assert_frame_equal(read_plain_table(tmp_path / "runs.csv", text=["id"]), expected)
    with pytest.raises(InputError, match=r"bad.csv:5: gamma: 'two' is not a number"):
        read_plain_table(tmp_path / "bad.csv")


def test_large_but_possible_returns_are_fractions(tmp_path):
    raw = load_content(tmp_path, "Date,A\n2021-01-05,-0.1\n2021-01-06,0.05\n", "returns")
    assert convert_to_dict(raw.table) == {"A": {"2021-01-05": -0.1, "2021-01-06": 0.05}}
