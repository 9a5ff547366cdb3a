"""A dict with DataFrames and Series is a policy, and follows the rules of files."""

import pickle

import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain import InputError, api
from portexplain.io.load import load_market
from tests.support import (
    CONSTRAINTS,
    OBJECTIVE,
    STOCKS,
    make_policy_dict,
    make_random_prices,
    write_policy,
)

DATES = make_random_prices().index


def compute_returns(policy):
    return portexplain.backtest(policy, jobs=1).returns


def make_signal(seed=1):
    return pd.DataFrame(np.random.default_rng(seed).normal(0, 1e-3, (130, 4)), DATES, STOCKS)


def with_signal(signal):
    return make_policy_dict(
        objective=OBJECTIVE | {"alpha": {"type": "ReturnsForecast", "r_hat": signal}}
    )


def test_tables_give_the_shares_of_their_files(tmp_path):
    tables = {
        "signal": make_signal(),
        "caps": pd.Series([0.3, 0.4, 0.5, 0.2], STOCKS, name="cap"),
        "weights": pd.Series(0.25, STOCKS, name="weight"),
        "sectors": pd.Series(["tech", "tech", "oil", "oil"], STOCKS, name="sector"),
        "members": pd.DataFrame(True, DATES, STOCKS).assign(DDD=DATES < "2021-06-08"),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv")

    def make_sections(refs):
        return {
            "objective": OBJECTIVE
            | {"alpha": {"type": "ReturnsForecast", "r_hat": refs["signal"]}},
            "constraints": CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": refs["caps"]}},
            "data": {"membership": refs["members"]},
            "policy": {"benchmark": refs["weights"]},
            "attribution": {"groups": refs["sectors"]},
        }

    path = write_policy(
        tmp_path, **make_sections({name: {"file": f"{name}.csv"} for name in tables})
    )
    expected = portexplain.attribute(path, jobs=1)
    paths = {name: tmp_path / f"{name}.csv" for name in tables}
    for refs in (tables, paths):
        actual = portexplain.attribute(make_policy_dict(**make_sections(refs)), jobs=1)
        pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())


@pytest.mark.parametrize("stocks", [["AAPL", "NA", "LOW", "OPEN"], [10001, 10002, 7203, 1928]])
@pytest.mark.parametrize("factors", [["value", "size"], [0, 1], [0]])
def test_dated_matrices_are_read_exactly(stocks, factors):
    loadings = pd.DataFrame(np.random.default_rng(0).random((len(factors), 4)), factors, stocks)
    matrices = {"F": loadings, "Sigma_F": loadings @ loadings.T}
    dated = {
        name: pd.concat({date: matrix * scale for scale, date in enumerate(DATES, 1)})
        for name, matrix in matrices.items()
    }
    variances = pd.Series([0.1, 0.2, 0.3, 0.4], stocks, dtype="float32")
    risk = {"type": "FactorModelCovariance", "d": variances, **dated}
    spec = portexplain.load_spec(
        make_policy_dict(make_random_prices(stocks), objective={"r": risk})
    )
    market, refs = load_market(spec), spec.terms["r"].arguments
    actual = {name: market.get_argument(ref, ref.shape) for name, ref in refs.items()}
    np.testing.assert_array_equal(actual["d"], variances)
    for name, table in dated.items():
        np.testing.assert_array_equal(actual[name].loc[DATES[110]], table.loc[DATES[110]])


def test_numpy_and_pandas_scalars_are_accepted():
    backtest = {
        "start": pd.Timestamp("2021-06-01", tz="Asia/Tokyo"),
        "end": np.datetime64("2021-06-15"),
        "min_history": pd.Timedelta(days=90),
        "round_trades": np.False_,
    }
    cap = {"type": "MaxWeights", "limit": np.float64(0.4)}
    prices = make_random_prices()
    policy = make_policy_dict(
        prices.tz_localize("Asia/Tokyo").stack().rename("close").reset_index(),
        backtest=backtest,
        constraints=CONSTRAINTS | {"cap": cap},
        data={"universe": prices.columns},
        policy={"horizon": np.int64(1)},
    )
    assert compute_returns(policy) == compute_returns(make_policy_dict())


def test_initial_series_holds_weights_or_money():
    def load_backtest(initial):
        backtest = portexplain.load_spec(make_policy_dict(backtest={"initial": initial})).backtest
        return backtest.initial, backtest.value

    assert load_backtest(pd.Series({"AAA": 0.25})) == ({"AAA": 0.25}, 1e6)
    assert load_backtest(pd.Series({"AAA": 0.25, "USDOLLAR": 0.75})) == ({"AAA": 0.25}, 1e6)
    assert load_backtest(pd.Series({"AAA": 100, "USDOLLAR": 300})) == ({"AAA": 0.25}, 400)
    with pytest.raises(InputError, match=r"backtest\.initial: the weights add up to 100"):
        load_backtest(pd.Series({"AAA": 100}))


def test_a_change_to_a_frame_is_neither_served_stale_nor_seen_by_a_spec():
    signal = make_signal()
    policy = with_signal(signal)
    spec = pickle.loads(pickle.dumps(portexplain.load_spec(policy)))
    before = portexplain.attribute(policy, jobs=1)
    pd.testing.assert_frame_equal(signal, make_signal())
    assert policy["policy"]["objective"]["alpha"]["r_hat"] is signal
    signal.iloc[110, 0] = 0.05
    after = portexplain.attribute(policy, jobs=1)
    assert not after.to_frame().equals(before.to_frame())
    assert portexplain.attribute(spec, jobs=1).to_frame().equals(before.to_frame())
    changed = before.provenance.data.items() ^ after.provenance.data.items()
    assert {name for name, _ in changed} == {"policy.objective.alpha.r_hat"}


def test_an_equal_copy_has_the_same_cache_key():
    signal = make_signal()
    copy = pd.DataFrame(np.ascontiguousarray(signal), list(DATES), STOCKS)
    first, second = (portexplain.load_spec(with_signal(each)) for each in (signal, copy))
    assert first.compute_fingerprint() == second.compute_fingerprint()


def test_diff_finds_only_the_changed_table(tmp_path):
    result = portexplain.diff(with_signal(make_signal()), with_signal(make_signal(2)), jobs=1)
    assert [player.name for player in result.players] == ["policy.objective.alpha"]
    assert list(result.provenance.policy_hashes) == ["old", "new"]
    assert not portexplain.diff(write_policy(tmp_path), make_policy_dict(), jobs=1).players


def test_validate_select_and_load_game_take_a_dict():
    policy = make_policy_dict()
    assert any(line.startswith("data.prices") for line in api.validate(policy))
    assert portexplain.load_game(policy, jobs=1).players == [*STOCKS, "cap"]
    assert portexplain.select(policy, max_drops=1, holdout=0.4, jobs=1).provenance.data


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        (make_signal().iloc[:0], "the DataFrame is empty"),
        (make_signal().iloc[:50], r'ends on 2021-03-12.*\{"file": table, "extend": True\}'),
        (make_signal().drop(columns="BBB"), "there is no value for BBB"),
        (make_signal().assign(BBB=np.inf), r"iloc\[0\]: BBB on 2021-01-04: 'inf' is not a"),
        (make_signal().assign(BBB=[[1]] * 130), "BBB"),
        (make_signal().set_axis(["AAA"] * 4, axis=1), "two columns are named AAA"),
        (make_random_prices().pct_change().shift(-1), "look-ahead"),
        (np.ones(4), "expected a number"),
        ({"type": "__main__:Signal"}, "Move it to a module"),
        (object(), "an object of type object"),
    ],
)
def test_an_error_names_the_key(signal, message):
    with pytest.raises(InputError, match=rf"^policy\.objective\.alpha\.r_hat.*{message}"):
        api.validate(with_signal(signal))


def test_market_data_follows_the_rules_of_files():
    prices = make_random_prices()
    prices.iloc[60:, 0] /= 2
    with pytest.raises(InputError, match=r'(?s)^data\.prices: .*"adjusted": True'):
        api.validate(make_policy_dict(prices))
    assert api.validate(make_policy_dict(data={"prices": {"file": prices, "adjusted": True}}))
