"""`data.yahoo` through the real yfinance. Only its HTTP transport is replaced."""

import datetime

import numpy as np
import pandas as pd
import pytest
import requests
import yfinance
from yfinance.data import YfData

from portexplain.config import load_spec
from portexplain.errors import InputError, RunError
from portexplain.io import yahoo_download
from portexplain.io.load import load_market, load_raw_data
from portexplain.io.sources import compute_source_digests
from tests.io.fake_yahoo import FakeYahoo
from tests.io.helpers import make_spec
from tests.support import REPO, make_random_prices, run_cli, write_policy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
PRICES = make_random_prices()


@pytest.fixture(autouse=True)
def yahoo(tmp_path):
    fake, session = FakeYahoo(), requests.Session()
    session.trust_env = False
    session.adapters = {"": fake}
    yfinance.set_tz_cache_location(str(tmp_path / "yfinance"))
    YfData(session=session)
    fake.add_stocks(PRICES)
    return fake


@pytest.fixture(autouse=True)
def sleep_calls(monkeypatch):
    delays = []
    monkeypatch.setattr(yahoo_download, "sleep", delays.append)
    return delays


def load_yahoo(directory, tickers=("AAA", "BBB"), **sections):
    return load_market(make_spec(directory, {"yahoo": list(tickers)}, **sections))


def test_prices_are_adjusted_volumes_are_value_and_the_end_is_included(tmp_path):
    market = load_yahoo(tmp_path)
    assert market.dates[-1] == pd.Timestamp("2021-06-15")
    expected = PRICES.loc[:"2021-06-14", ["AAA", "BBB"]]
    raw = load_raw_data(make_spec(tmp_path, {"yahoo": ["AAA", "BBB"]}))
    np.testing.assert_array_equal(raw.table.loc[:"2021-06-14"], expected)
    np.testing.assert_allclose(market.volumes, 2 * expected * 1000)
    assert yfinance.config.debug.hide_exceptions


def test_rerun_is_offline_and_ignores_later_revisions(yahoo, tmp_path):
    spec = make_spec(tmp_path, {"yahoo": ["AAA", "BBB"]})
    assert compute_source_digests(spec) is None
    first = load_market(spec)
    yahoo.add_stocks(PRICES * 0.9)
    load_yahoo(tmp_path, backtest={"end": "2021-07-01"})
    yahoo.faults["*"] = "offline"
    assert load_market(spec).fingerprint == first.fingerprint
    assert compute_source_digests(spec) == first.digests
    assert len(load_yahoo(tmp_path, backtest={"end": "2021-06-08"}).dates) == 6


def test_holiday_on_the_last_date_is_not_a_delisting(yahoo, tmp_path):
    yahoo.add_stocks(PRICES[["BBB"]].drop("2021-06-15"))
    assert load_yahoo(tmp_path).listed.all()


def test_short_download_is_fetched_again_by_a_later_run(yahoo, tmp_path):
    spec = make_spec(tmp_path, {"yahoo": ["AAA", "BBB"]})
    yahoo.add_stocks(PRICES.loc[:"2021-06-08", ["BBB"]])
    assert not load_market(spec).listed.all()
    assert compute_source_digests(spec) is None  # so no cached result is used
    yahoo.add_stocks(PRICES)
    yahoo.requested_tickers.clear()
    market = load_market(spec)
    assert market.listed.all()
    assert set(yahoo.requested_tickers) == {"BBB"}
    assert compute_source_digests(spec) == market.digests


def test_short_reply_is_fetched_again_within_the_run(yahoo, tmp_path, monkeypatch):
    yahoo.add_stocks(PRICES.loc[:"2021-06-08", ["BBB"]])
    send = yahoo.send

    def send_then_restore(request, **options):
        response = send(request, **options)
        if "/BBB?period1" in request.url:
            yahoo.add_stocks(PRICES)
        return response

    monkeypatch.setattr(yahoo, "send", send_then_restore)
    assert load_yahoo(tmp_path).listed.all()


def test_delisted_stock_is_stored_once_and_opens_offline(
    yahoo, tmp_path, cache_dir, sleep_calls, caplog
):
    yahoo.add_stocks(PRICES.loc[:"2021-06-08", ["BBB"]])
    expected = load_yahoo(tmp_path).fingerprint
    yahoo.add_stocks(PRICES.loc[:"2021-06-08", ["BBB"]] * 0.9)
    assert load_yahoo(tmp_path).fingerprint == expected
    yahoo.faults["*"] = "offline"
    assert load_yahoo(tmp_path).fingerprint == expected
    assert "BBB end before 2021-06-15 and could not be downloaded" in caplog.text
    assert (len(list(cache_dir.rglob("*.parquet"))), sleep_calls) == (2, [])


def test_unadjusted_close_reverses_splits_after_the_window_too(yahoo, tmp_path):
    yahoo.splits["AAA"] = {"2021-06-08": 2, "2021-07-01": 5}
    raw = load_raw_data(make_spec(tmp_path, {"yahoo": ["AAA", "BBB"]}))
    assert raw.is_adjusted
    ratios = (raw.unadjusted_prices / PRICES[["AAA", "BBB"]]).loc["2021-06-07":"2021-06-08"]
    np.testing.assert_allclose(ratios, [[20, 2], [10, 2]])


def test_download_without_the_close_opens_offline(yahoo, tmp_path, cache_dir):
    for ticker in ("AAA", "BBB"):
        path = cache_dir / "yahoo" / f"_{ticker}" / "20260101_1927-01-01_2021-06-15.parquet"
        path.parent.mkdir(parents=True)
        columns = {"price": PRICES[ticker], "volume": 1e6, "split": 0.0, "currency": "USD"}
        pd.DataFrame(columns).to_parquet(path)
    market = load_yahoo(tmp_path, backtest={"round_trades": True})
    np.testing.assert_array_equal(market.prices.iloc[0], PRICES[["AAA", "BBB"]].iloc[0])
    assert any("counted at adjusted prices" in note for note in market.notes)
    assert not yahoo.requested_tickers


def test_error_for_500_tickers_fits_a_screen(yahoo, tmp_path):
    yahoo.faults["*"] = "offline"
    with pytest.raises(RunError, match="S99 and 400 more") as failure:
        load_yahoo(tmp_path, [f"S{number}" for number in range(500)])
    assert len(str(failure.value)) < 80 * 12


def test_unknown_ticker_raises_input_error(tmp_path, sleep_calls):
    with pytest.raises(InputError, match=r"1 of 2 tickers.\n  not known to Yahoo: NOPE"):
        load_yahoo(tmp_path, ["AAA", "NOPE"])
    assert not sleep_calls


@pytest.mark.parametrize("fault", ["rate limit", "outage", "json error", "empty", "no rows"])
def test_transient_failure_is_retried_with_backoff(fault, yahoo, tmp_path, monkeypatch):
    delays = []

    def record_sleep(seconds):
        delays.append(seconds)
        if len(delays) == 2:
            yahoo.faults.clear()

    monkeypatch.setattr(yahoo_download, "sleep", record_sleep)
    yahoo.faults["*"] = fault
    assert load_yahoo(tmp_path).stocks == ("AAA", "BBB")
    assert delays == [2, 4]


@pytest.mark.parametrize(
    ("fault", "reason", "delays"),
    [
        ("rate limit", "rate limit", [2, 4, 8, 16]),
        ("offline", "no connection", [2, 4, 8, 16]),
        ("outage", "no usable reply", [2, 4, 8, 16]),
        ("json error", "no usable reply", [2, 4, 8, 16]),
        ("empty", "no usable reply", [2, 4, 8, 16]),
        ("no rows", "empty reply", [2, 4, 8, 16]),
    ],
)
def test_failure_has_bounded_retries_and_is_not_stored(
    fault, reason, delays, yahoo, sleep_calls, tmp_path
):
    yahoo.faults["*"] = fault
    with pytest.raises(RunError, match=f"{reason}: AAA and BBB"):
        load_yahoo(tmp_path)
    assert sleep_calls == delays
    yahoo.faults.clear()
    assert load_yahoo(tmp_path).listed.all()


def test_partial_download_lists_failures_and_stores_successes(yahoo, tmp_path):
    tickers = [f"S{number}" for number in range(100)]
    failing = [ticker for number, ticker in enumerate(tickers) if number % 5]
    yahoo.add_stocks(make_random_prices(tickers))
    yahoo.faults = dict.fromkeys(failing, "outage")
    with pytest.raises(RunError, match="80 of 100 tickers") as failure:
        load_yahoo(tmp_path, tickers)
    assert f"{', '.join(failing[:-1])} and {failing[-1]}" in str(failure.value)
    yahoo.faults, yahoo.requested_tickers = dict.fromkeys(failing, "unknown"), []
    with pytest.raises(InputError, match="The other 20 are kept"):
        load_yahoo(tmp_path, tickers)
    assert set(yahoo.requested_tickers) == set(failing)


def test_pence_are_converted_and_mixed_currencies_rejected(yahoo, tmp_path):
    yahoo.add_stocks(PRICES[["AAA"]].add_suffix(".L") * 100, "GBp", "Europe/London")
    yahoo.add_stocks(PRICES[["BBB"]].add_suffix(".L"), "GBP", "Europe/London")
    market = load_yahoo(tmp_path, ["AAA.L", "BBB.L"])
    expected = PRICES.loc["2021-06-01", ["AAA", "BBB"]].to_numpy()
    raw = load_raw_data(make_spec(tmp_path, {"yahoo": ["AAA.L", "BBB.L"]}))
    np.testing.assert_allclose(raw.table.loc["2021-06-01"], expected)
    np.testing.assert_allclose(raw.unadjusted_prices.loc["2021-06-01"], 2 * expected)
    np.testing.assert_allclose(market.volumes.loc["2021-06-01"], 2000 * expected)
    with pytest.raises(InputError, match=r"AAA.L in GBP; BBB in USD"):
        load_yahoo(tmp_path, ["AAA.L", "BBB"])


def test_fund_without_volumes_trades_unless_the_policy_needs_them(yahoo, tmp_path):
    yahoo.add_stocks(PRICES[["BBB"]], shares=0)
    assert load_yahoo(tmp_path).volumes is None
    with pytest.raises(InputError, match="Yahoo has none for BBB"):
        load_yahoo(tmp_path, objective={"trading": {"type": "TransactionCost", "b": 1}})


def test_corrupt_download_is_fetched_again(tmp_path, cache_dir):
    first = load_yahoo(tmp_path)
    next(cache_dir.rglob("*.parquet")).write_bytes(b"PAR1")
    assert load_yahoo(tmp_path).fingerprint == first.fingerprint


def test_unwritable_store_raises_run_error(tmp_path, cache_dir):
    (cache_dir / "yahoo").write_text("in the way")
    with pytest.raises(RunError, match="Cannot keep downloads"):
        load_yahoo(tmp_path)


def test_snapshot_of_a_download_needs_no_network(yahoo, tmp_path):
    policy = write_policy(tmp_path, data={"prices": None, "yahoo": ["AAA", "BBB"]})
    assert run_cli("data", "export", policy, tmp_path / "snapshot").code == 0
    files = {"prices": "snapshot/prices.csv", "volumes": "snapshot/volumes.csv"}
    assert load_market(make_spec(tmp_path, files)).fingerprint == load_yahoo(tmp_path).fingerprint


def test_paper_config_has_100_stocks_and_30_periods(yahoo):
    spec = load_spec(REPO / "sample_configs" / "paper.yaml")
    dates = pd.bdate_range(spec.data.since, spec.backtest.end + datetime.timedelta(10))
    prices = make_random_prices(spec.data.yahoo, len(dates)).set_axis(dates)
    yahoo.add_stocks(prices.drop("2024-01-15"))  # the one exchange holiday in the window
    assert load_market(spec).listed.shape == (30, 100)
