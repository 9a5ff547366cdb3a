"""Epochs, time zones, and the choice among several date columns."""

import re

import pandas as pd
import pytest
from ruamel.yaml import YAML

from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.io.arguments import read_argument_table
from portexplain.io.load import load_raw_data
from tests.io.helpers import load_content, make_spec, write_files

DAYS = pd.bdate_range("2021-03-22", periods=10).as_unit("ns")  # Europe's clocks change on the 28th
PRICES = pd.DataFrame({"A": range(100, 110), "B": range(200, 210)}, DAYS)


def convert_to_utc(zone, time="0h"):
    return (DAYS + pd.Timedelta(time)).tz_localize(zone).tz_convert("UTC")


def load_dates(directory, index, heading="Date", **options):
    content = PRICES.set_axis(index).rename_axis(heading)
    return list(load_content(directory, content, **options).table.index)


def read_argument(directory, text, **options):
    write_files(directory, {"w.csv": text})
    return read_argument_table(FileRef(file=directory / "w.csv", **options), "stocks", ["A", "B"])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("heading", ["timestamp", "t", "open_time", None])
def test_epoch_unit_is_inferred(unit, heading, tmp_path):
    epochs = convert_to_utc("America/New_York").as_unit(unit).asi8
    assert load_dates(tmp_path, epochs, heading) == list(DAYS)


def test_epochs_may_be_floats_or_negative(tmp_path):
    assert load_dates(tmp_path, DAYS.asi8.astype(float)) == list(DAYS)
    early = DAYS - pd.Timedelta(weeks=3000)
    assert load_dates(tmp_path, early.as_unit("ms").asi8) == list(early)


def test_epochs_with_different_units_are_rejected(tmp_path):
    epochs = [*DAYS[:5].as_unit("ms").asi8, *DAYS[5:].as_unit("us").asi8]
    with pytest.raises(InputError, match="different units"):
        load_dates(tmp_path, epochs)


@pytest.mark.parametrize("date_format", ["%Y%m%d1600", "%Y%m%d160000", "%Y%m%dT160000"])
def test_compact_timestamp_is_not_an_epoch(date_format, tmp_path):
    assert load_dates(tmp_path, DAYS.strftime(date_format)) == list(DAYS)


@pytest.mark.parametrize(
    "zone", ["Europe/London", "Europe/Berlin", "Europe/Moscow", "Asia/Kolkata", "Pacific/Auckland"]
)
@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d %H:%M:%S+00:00", "%Y-%m-%dT%H:%M:%S.000Z", "%d %b %Y %I:%M %p GMT", "epoch"],
)
def test_local_midnight_in_utc_requires_the_suggested_timezone(zone, date_format, tmp_path):
    instants = convert_to_utc(zone)
    index = instants.asi8 if date_format == "epoch" else instants.strftime(date_format)
    with pytest.raises(InputError, match=f"timezone: {zone}") as raised:
        load_dates(tmp_path, index)
    suggestion = YAML().load(re.search(r"\{.*\}", str(raised.value))[0])
    assert list(load_raw_data(make_spec(tmp_path, {"prices": suggestion})).table.index) == list(
        DAYS
    )


@pytest.mark.parametrize("time", ["0h", "5h", "13.5h", "14.5h", "20h", "21h", "15:59:58"])
def test_other_utc_times_need_no_timezone(time, tmp_path):
    assert load_dates(tmp_path, convert_to_utc("UTC", time)) == list(DAYS)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/London", "America/Los_Angeles"])
def test_local_offset_keeps_the_local_date(zone, tmp_path):
    assert load_dates(tmp_path, convert_to_utc(zone, "17h").tz_convert(zone)) == list(DAYS)


def test_timezone_converts_other_offsets_but_not_utc_midnights(tmp_path):
    tokyo = convert_to_utc("America/New_York", "16h").tz_convert("Asia/Tokyo")
    for index in (tokyo, convert_to_utc("UTC")):
        assert load_dates(tmp_path, index, timezone="America/New_York") == list(DAYS)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_typed_utc_timestamps_require_timezone(suffix, tmp_path):
    table = PRICES.set_axis(convert_to_utc("Asia/Tokyo")).rename_axis("Date").reset_index()
    getattr(table, f"to_{suffix}")(tmp_path / f"p.{suffix}")
    with pytest.raises(InputError, match="timezone: Asia/Tokyo"):
        load_raw_data(make_spec(tmp_path, {"prices": f"p.{suffix}"}))
    raw = load_raw_data(
        make_spec(tmp_path, {"prices": {"file": f"p.{suffix}", "timezone": "Asia/Tokyo"}})
    )
    assert list(raw.table.index) == list(DAYS)
    assert f"p.{suffix}: timestamps are read as dates in Asia/Tokyo." in raw.notes


def test_unknown_timezone_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="Did you mean `Asia/Tokyo`"):
        load_dates(tmp_path, DAYS, timezone="Asia/Tokio")


@pytest.mark.parametrize(
    "amounts",
    [
        ('"500,000.00"', '"300,000.00"'),
        ('"1,001.01"', '"2,011.12"'),
        ("1 200 000", "2 300 000"),
        ("20000000", "19500000"),
        ("1616371200", "1616457600"),
    ],
)
def test_large_numbers_are_not_dates(amounts, tmp_path):
    text = "Ticker,Market Value,Weight\nA,{},0.6\nB,{},0.4\n".format(*amounts)
    frame = read_argument(tmp_path, text, column="Weight").frame
    assert frame["Weight"].to_dict() == {"A": 0.6, "B": 0.4}


UNDATED = "Symbol,{},alpha\nA,2001-03-05,0.6\nB,2010-07-19,0.4\n"


@pytest.mark.parametrize(
    ("heading", "options"),
    [("Date added", {}), ("IPO date", {}), ("Reviewed", {"date_column": "none"})],
)
def test_incidental_dates_are_ignored_with_a_note(heading, options, tmp_path):
    table = read_argument(tmp_path, UNDATED.format(heading), **options)
    assert table.frame["alpha"].to_dict() == {"A": 0.6, "B": 0.4}
    assert any(f"ignored the dates in {heading}" in note for note in table.notes)


def test_unrecognized_dates_of_single_rows_require_date_column(tmp_path):
    with pytest.raises(InputError, match=r"date_column: Reviewed.*date_column: none"):
        read_argument(tmp_path, UNDATED.format("Reviewed"))
    frame = read_argument(tmp_path, UNDATED.format("Reviewed"), date_column="reviewed").frame
    assert frame["B"].dropna().to_dict() == {pd.Timestamp("2010-07-19"): 0.4}


def test_two_date_columns_require_date_column(tmp_path):
    rows = [f"{stock},2021-03-31,2021-05-14,0.5" for stock in "AB"]
    text = "\n".join(["ticker,period_end,filed,alpha", *rows])
    with pytest.raises(InputError, match=r"period_end and filed hold different dates.*date_column"):
        read_argument(tmp_path, text)
    frame = read_argument(tmp_path, text, date_column="filed").frame
    assert list(frame.index) == [pd.Timestamp("2021-05-14")]
    with pytest.raises(InputError, match="Its date columns are period_end and filed"):
        read_argument(tmp_path, text, date_column="filing")
