"""Compressed files, archives, Arrow files, partitioned directories and Excel cells."""

import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.ipc
import pytest

from portexplain import limits
from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.arguments import read_argument_table
from portexplain.io.load import load_raw_data
from portexplain.io.sources import compute_file_digests
from tests.io.helpers import convert_to_dict, make_spec, write_files
from tests.support import make_random_prices

DATES = pd.bdate_range("2020-12-28", periods=8, name="date")
WIDE = make_random_prices(["AAA", "BBB", "CCC"], rows=8).round(2).set_axis(DATES)
LONG = WIDE.reset_index().melt("date", var_name="ticker", value_name="close")
CSV = WIDE.to_csv().encode()
YEARS = LONG["date"].dt.year


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_arrow(frame, new_writer=pyarrow.ipc.new_file):
    table, sink = pa.Table.from_pandas(frame), io.BytesIO()
    options = pyarrow.ipc.IpcWriteOptions(compression="zstd")
    with new_writer(sink, table.schema, options=options) as writer:
        writer.write(table)
    return sink.getvalue()


def format_bars(stock, year=None):
    closes = WIDE[stock].rename("close")
    return (closes.loc[str(year)] if year else closes).to_csv()


def load_prices(directory, files, source="p", **data):
    write_files(directory, files)
    return load_raw_data(make_spec(directory, {"prices": source, **data}))


def split_long_table(keys, template, columns=("date", "ticker", "close")):
    return {
        template.format(key): table[list(columns)].to_csv(index=False)
        for key, table in LONG.groupby(keys)
    }


CONTAINERS = {
    "p.csv.gz": gzip.compress(CSV),
    "p.CSV.GZ": gzip.compress(CSV),
    "p.gz": gzip.compress(CSV),
    "compressed.csv": gzip.compress(CSV),
    "decompressed.csv.gz": CSV,
    "p.csv.bz2": bz2.compress(CSV),
    "p.csv.xz": lzma.compress(CSV),
    "p.csv.zst": zstd.compress(CSV),
    "p.csv.zip": build_zip({"p": CSV}),
    "finder.zip": build_zip({"p.csv": CSV, "__MACOSX/._p.csv": b"\0", "README.txt": "Hello"}),
    "parquet.zip": build_zip({"p.parquet": WIDE.to_parquet()}),
    "tickers.zip": build_zip({f"daily/{stock}.csv": format_bars(stock) for stock in WIDE}),
    "years.zip": build_zip(split_long_table(YEARS, "{}.csv")),
    "p.parquet.gzip": WIDE.to_parquet(compression="gzip"),
    "epochs.parquet": WIDE.set_axis(DATES.asi8).to_parquet(),
    "p.feather": build_arrow(LONG),
    "p.arrows": build_arrow(WIDE, pyarrow.ipc.new_stream),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_prices(name, tmp_path):
    raw = load_prices(tmp_path, {name: CONTAINERS[name]}, name)
    assert convert_to_dict(raw.table) == convert_to_dict(WIDE)


@pytest.mark.parametrize("name", ["p.csv.gz", "p.csv.bz2", "p.csv.xz", "p.csv.zst", "p.csv.zip"])
def test_truncated_container_is_rejected(name, tmp_path):
    with pytest.raises(InputError, match=f"{name}: it cannot be decompressed"):
        load_prices(tmp_path, {name: CONTAINERS[name][:-20]}, name)


@pytest.mark.parametrize("name", ["p.csv.gz", "p.csv.xz", "p.zip", "p.feather", "p.parquet"])
def test_size_limit_applies_after_decompression(name, tmp_path, monkeypatch):
    frame = pd.DataFrame({"date": DATES[0], "close": [1.5] * 20_000})
    text = frame.to_csv(index=False).encode()
    content = {
        "p.csv.gz": gzip.compress(text),
        "p.csv.xz": lzma.compress(text),
        "p.zip": build_zip({"p.csv": text}),
        "p.feather": build_arrow(frame),
        "p.parquet": frame.to_parquet(),
    }[name]
    monkeypatch.setattr(limits, "MAX_DATA_FILE_BYTES", 50_000)
    assert len(content) < 50_000
    with pytest.raises(InputError, match=r"limit (is|of) 50,000"):
        load_prices(tmp_path, {name: content}, name)


DAYS = LONG["date"].dt.strftime("%Y-%m-%d")
PAIRS = [(stock, year) for stock in WIDE for year in (2020, 2021)]
DIRECTORIES = {
    "long by month": split_long_table(DAYS.str[:7], "{}.csv"),
    "long by year key": split_long_table(YEARS, "year={}/part-0.csv"),
    "long by exchange": split_long_table(
        LONG["ticker"].map({"AAA": "lse"}).fillna("nyse"), "{}.csv"
    ),
    "long with reordered columns": {
        "2020.csv": LONG[YEARS == 2020].to_csv(index=False),
        "2021.parquet": LONG[YEARS == 2021].iloc[:, ::-1].to_parquet(index=False),
    },
    "day in the name": split_long_table(DAYS, "eod_{}.csv", ["ticker", "close"]),
    "day in a key": split_long_table(DAYS, "date={}/0.csv", ["ticker", "close"]),
    "wide by year": {
        "prices_2020.csv": WIDE.loc["2020"].to_csv(),
        "prices_2021.csv": WIDE.loc["2021"].iloc[:, ::-1].to_csv(),
    },
    "wide by exchange": {"lse.csv": WIDE[["AAA"]].to_csv(), "nyse.csv": WIDE.iloc[:, 1:].to_csv()},
    "wide with overlap": {"2020.csv": WIDE[:5].to_csv(), "2021.csv": WIDE[4:].to_csv()},
    "numbered exports": split_long_table(pd.factorize(LONG["ticker"])[0], "export_{}.csv"),
    "date order settled by a later file": {
        "a.csv": LONG[YEARS == 2021].to_csv(index=False, date_format="%m/%d/%Y"),
        "b.csv": LONG[YEARS == 2020].to_csv(index=False, date_format="%m/%d/%Y"),
    },
    "ticker key": {f"ticker={stock}/part-0.csv": format_bars(stock) for stock in WIDE},
    "two keys": {f"year={y}/Symbol={s}/data_0.csv": format_bars(s, y) for s, y in PAIRS},
    "ticker, then year": {f"{s}/{y}.csv": format_bars(s, y) for s, y in PAIRS},
    "year, then ticker": {f"{y}/{s}.csv": format_bars(s, y) for s, y in PAIRS},
    "year in the name": {f"{s}_{y}.csv": format_bars(s, y) for s, y in PAIRS},
    "one name": {f"{stock}/daily.csv": format_bars(stock) for stock in WIDE},
    "mixed formats": {
        "AAA.csv": format_bars("AAA"),
        "BBB.feather": build_arrow(WIDE["BBB"].to_frame("close")),
        "CCC.csv.gz": gzip.compress(format_bars("CCC").encode()),
    },
}


@pytest.mark.parametrize("universe", [None, ["CCC", "AAA"]])
@pytest.mark.parametrize("layout", DIRECTORIES)
def test_every_directory_layout_gives_the_same_prices(layout, universe, tmp_path):
    files = {f"p/{name}": content for name, content in DIRECTORIES[layout].items()}
    raw = load_prices(tmp_path, files, **({"universe": universe} if universe else {}))
    assert convert_to_dict(raw.table) == convert_to_dict(WIDE[universe or list(WIDE)])
    assert set(compute_file_digests(make_spec(tmp_path, {"prices": "p"}))) == set(files)


@pytest.mark.parametrize("keys", [["ticker"], ["year"], ["year", "ticker"], ["date"]])
def test_dataset_written_by_pandas(keys, tmp_path):
    table = LONG.assign(year=YEARS) if "year" in keys else LONG
    table.to_parquet(tmp_path / "p", partition_cols=keys, index=False)
    assert convert_to_dict(load_prices(tmp_path, {}).table) == convert_to_dict(WIDE)


@pytest.mark.parametrize("tickers", [["2020", "2021"], ["HK_0700", "HK_1928", "HK_2018"]])
def test_tickers_that_resemble_years_are_not_partitions(tickers, tmp_path):
    files = {f"p/{ticker}.csv": format_bars("AAA") for ticker in tickers}
    assert list(load_prices(tmp_path, files).table) == tickers


def test_partitioned_argument_keeps_all_its_fields(tmp_path):
    exposures = LONG.rename(columns={"close": "size"}).assign(value=0.5)
    files = {f"p/{year}.csv": each.to_csv(index=False) for year, each in exposures.groupby(YEARS)}
    write_files(tmp_path, files)
    frame = read_argument_table(FileRef(file=tmp_path / "p"), "exposures", list(WIDE)).frame
    assert frame.loc[DATES[-1], "BBB"].to_dict() == {"size": WIDE["BBB"].iloc[-1], "value": 0.5}


def test_ignored_files_are_listed_in_a_note(tmp_path):
    files = {"AAA.csv": format_bars("AAA"), "BBB.json": "{}", "old/CCC.csv": format_bars("CCC")}
    raw = load_prices(tmp_path, {f"p/{name}": text for name, text in files.items()})
    assert list(raw.table) == ["AAA"]
    assert "p: ignored BBB.json and old/CCC.csv." in raw.notes


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("date,ticker,close\n2021-01-04,A,1\n2021-01-05,A,x\n", r"2021\.csv:3: A on 2021-01-05"),
        ("date,ticker,close\n2020-12-31,A,7\n", r"2020\.csv:2: .* 7 on line 2 of .*2021\.csv"),
        ("date,ticker,open\n2021-01-04,A,1\n", r"2021\.csv: .*2020\.csv in close and open"),
    ],
)
def test_partition_error_names_its_file(second, message, tmp_path):
    first = "date,ticker,close\n2020-12-31,A,1\n2020-12-31,B,2\n"
    with pytest.raises(InputError, match=message):
        load_prices(tmp_path, {"p/2020.csv": first, "p/2021.csv": second})


def test_two_files_for_one_ticker_are_rejected(tmp_path):
    files = dict.fromkeys(["p/AAA.csv", "p/AAA.tsv", "p/BBB.csv"], format_bars("AAA"))
    with pytest.raises(InputError, match=r"AAA\.csv and AAA\.tsv both hold AAA"):
        load_prices(tmp_path, files)


def test_suggestion_keeps_the_given_path_and_options(tmp_path):
    files = {"data/p/A.csv": "Date,Close\n01/02/2021,1\n02/03/2021,1.1\n"}
    with pytest.raises(InputError, match=r'\{file: data/p, decimal: ",", date_order: dmy\}'):
        load_prices(tmp_path, files, {"file": "data/p", "decimal": ","})


def build_workbook(value, number_format="General", replacements=()):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["Date", "A"], ["2021-01-04", 0.01], ["2021-01-05", value], ["2021-01-06", 0.02]):
        workbook.active.append(row)
    workbook.active["B3"].number_format = number_format
    workbook.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements:
        members = {name: text.replace("<v />", "<v></v>") for name, text in members.items()}
        members = {name: text.replace(old, new) for name, text in members.items()}
    return build_zip(members)


def read_workbook(directory, content):
    write_files(directory, {"w.xlsx": content})
    ref = FileRef(file=directory / "w.xlsx", unit="fraction")
    return convert_to_dict(read_argument_table(ref, "stocks", ["A"]).frame)["A"].get("2021-01-05")


@pytest.mark.parametrize("replacements", [[], [("<v></v>", "<v>0</v>")]], ids=["absent", "zero"])
def test_formula_without_a_stored_value_is_rejected(replacements, tmp_path):
    with pytest.raises(InputError, match=r"w\.xlsx:3: the formula in B3 has no stored value"):
        read_workbook(tmp_path, build_workbook("=B2*3", replacements=replacements))


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [(("<v></v>", "<v>0.03</v>"), 0.03), (('<c r="B3"', '<c r="B3" t="str"'), None)],
)
def test_formula_with_a_stored_value_is_read(replacement, expected, tmp_path):
    assert read_workbook(tmp_path, build_workbook("=B2*3", replacements=[replacement])) == expected


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [("0.00%", 0.25), ('0.00"%"', 0.0025), (r"0.00\%", 0.0025), ("0.00_%", 0.25)],
)
def test_percent_format_gives_the_displayed_value(number_format, expected, tmp_path):
    assert read_workbook(tmp_path, build_workbook(0.25, number_format)) == expected
