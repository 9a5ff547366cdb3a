"""`export_policy`: objects, their exported files and hand-written YAML give the same shares."""

import linecache
import os
import runpy
import sys
from functools import partial
from pathlib import Path

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from cvxportfolio.estimator import DataEstimator

import portexplain
from portexplain import InputError, RunError
from tests.support import CONSTRAINTS, STOCKS, make_policy_dict, make_random_prices, write_policy

RETURNS = make_random_prices().pct_change().shift(-1).iloc[:-1].assign(USDOLLAR=1e-4)
SIGNAL = pd.DataFrame(np.random.default_rng(1).normal(0, 2e-3, (129, 4)), RETURNS.index, STOCKS)
WINDOW = {"start": "2021-06-01", "end": "2021-06-09"}
SHRINKAGE = 0.5

HAND_WRITTEN_HEAD = """\
data: {returns: returns.csv, returns_dated: start}
backtest:
  start: 2021-06-01
  end: 2021-06-09
  min_history: 90d
  costs: {spread: {type: TransactionCost, a: 1e-4}}
"""
HAND_WRITTEN_MODULE = """\
import cvxportfolio as cvx

class Mean(cvx.forecast.BaseForecast):
    def values_in_time(self, past_returns, **kwargs):
        return 0.5 * past_returns.iloc[-20:, :-1].mean()

class Halfway(cvx.policies.Policy):
    def values_in_time(self, current_weights, **kwargs):
        return (current_weights + 0.2) / 2
"""


def shrink_forecast(forecast):
    return SHRINKAGE * forecast


class WindowMean(cvx.forecast.BaseForecast):
    def __init__(self, window=20):
        self.window = window

    def values_in_time(self, past_returns, **kwargs):
        return shrink_forecast(past_returns.iloc[-self.window :, :-1].mean())


class PartialRebalance(cvx.policies.Policy):
    def __init__(self, target, speed):
        self.target = DataEstimator(target, data_includes_cash=True)
        self._speed = speed

    def values_in_time(self, current_weights, **kwargs):
        return current_weights + self._speed * (self.target.current_value - current_weights)


def make_simulator(returns=RETURNS):
    market = cvx.UserProvidedMarketData(returns, min_history=pd.Timedelta(days=90))
    return cvx.MarketSimulator(market_data=market, costs=[cvx.TransactionCost(a=1e-4)])


def make_optimizer(forecast=SIGNAL, cap=0.4, cost=None):
    objective = cvx.ReturnsForecast(forecast) - 5 * cvx.FullCovariance()
    return cvx.SinglePeriodOptimization(
        objective if cost is None else objective - cost, [cvx.MaxWeights(cap), cvx.LeverageLimit(1)]
    )


def make_plan():
    objectives = [cvx.ReturnsForecast(SIGNAL), -5 * cvx.DiagonalCovariance()]
    spread = cvx.TransactionCost(a=1e-3)
    return cvx.MultiPeriodOptimization(
        [objectives[0] + objectives[1] - spread, objectives[1] - spread],
        [[cvx.LeverageLimit(1)]] * 2,
        include_cash_return=False,
    )


def make_factor_model():
    loadings = pd.DataFrame([[0.01, 0.02, 0.0, -0.01], [0.0, 0.01, 0.02, 0.01]], columns=STOCKS)
    risk = cvx.FactorModelCovariance(F=loadings, d=pd.Series(1e-4, STOCKS))
    return cvx.SinglePeriodOptimization(
        cvx.ReturnsForecast(SIGNAL) - cvx.Gamma(initial_value=5) * risk, [cvx.DollarNeutral()]
    )


OPTIMIZER_YAML = """
  objective:
    ReturnsForecast: {type: ReturnsForecast, r_hat: FORECAST}
    FullCovariance: {type: FullCovariance, weight: 5}
  constraints:
    MaxWeights: {type: MaxWeights, limit: 0.4}
    LeverageLimit: {type: LeverageLimit, limit: 1}
"""
STRATEGIES = {
    "signal": (make_optimizer, OPTIMIZER_YAML.replace("FORECAST", "{file: signal.csv}")),
    "custom_forecaster": (
        lambda: make_optimizer(WindowMean()),
        OPTIMIZER_YAML.replace("FORECAST", "{type: 'mine:Mean'}"),
    ),
    "plan": (
        make_plan,
        """
  horizon: 2
  include_cash_return: false
  objective:
    alpha: {type: ReturnsForecast, r_hat: {file: signal.csv}, planning_steps: [0]}
    risk: {type: DiagonalCovariance, weight: 5}
    spread: {type: TransactionCost, a: 1e-3}
  constraints:
    leverage: {type: LeverageLimit, limit: 1}
""",
    ),
    "factor_model": (
        make_factor_model,
        """
  objective:
    alpha: {type: ReturnsForecast, r_hat: {file: signal.csv}}
    risk:
      type: FactorModelCovariance
      weight: 5
      F: {a: {AAA: 0.01, BBB: 0.02, DDD: -0.01}, b: {BBB: 0.01, CCC: 0.02, DDD: 0.01}}
      d: 1e-4
  constraints:
    DollarNeutral: {type: DollarNeutral}
""",
    ),
    "ranking_rule": (
        lambda: cvx.RankAndLongShort(SIGNAL, num_long=2, num_short=1),
        " {rule: {type: RankAndLongShort, signal: {file: signal.csv}, num_long: 2}}",
    ),
    "custom_rule": (
        lambda: PartialRebalance(pd.Series(0.2, RETURNS.columns), speed=0.5),
        " {rule: {type: 'mine:Halfway'}}",
    ),
}


def export_objects(policy, directory, simulator=None, **keywords):
    return portexplain.export_policy(
        policy, simulator or make_simulator(), directory, jobs=1, **WINDOW, **keywords
    )


def read_tree(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def assert_same_backtest(policy, path):
    expected = portexplain.backtest(policy, make_simulator(), jobs=1, **WINDOW).returns
    assert np.abs(expected).max() > 1e-3
    assert portexplain.backtest(path, jobs=1).returns == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("name", STRATEGIES)
def test_objects_their_export_and_hand_written_yaml_give_the_same_shares(name, tmp_path):
    make_policy, section = STRATEGIES[name]
    RETURNS.to_csv(tmp_path / "returns.csv")
    SIGNAL.to_csv(tmp_path / "signal.csv")
    (tmp_path / "mine.py").write_text(HAND_WRITTEN_MODULE)
    (tmp_path / "policy.yaml").write_text(f"{HAND_WRITTEN_HEAD}policy:{section}")
    expected = portexplain.attribute(make_policy(), make_simulator(), jobs=1, **WINDOW).to_frame()
    assert expected.select_dtypes("number").abs().max(axis=None) > 0.01
    export_objects(make_policy(), tmp_path / "export")
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    for directory in (moved, tmp_path):
        actual = portexplain.attribute(directory / "policy.yaml", jobs=1, cache=False).to_frame()
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-6, atol=1e-8)


def test_an_unchanged_export_is_identical_and_an_edit_changes_one_line(tmp_path):
    path = export_objects(make_optimizer(WindowMean(10)), tmp_path)
    before, modified_time = read_tree(tmp_path), path.stat().st_mtime_ns
    assert b"{type: custom_classes:WindowMean, window: 10}" in before["policy.yaml"]
    export_objects(make_optimizer(WindowMean(10)), tmp_path)
    assert (read_tree(tmp_path), path.stat().st_mtime_ns) == (before, modified_time)
    export_objects(make_optimizer(WindowMean(10), cap=0.3), tmp_path)
    edited = before["policy.yaml"].replace(b"limit: 0.4", b"limit: 0.3")
    assert read_tree(tmp_path) == before | {"policy.yaml": edited} != before


def test_added_sections_and_files_are_kept_and_stale_ones_deleted(tmp_path):
    path = export_objects(make_optimizer(), tmp_path)
    (signal_path,) = tmp_path.glob("data/*r_hat.csv")
    added = "# Agreed with risk.\nchecks:\n  - {metric: sharpe, min: 0.5}  # floor\n"
    path.write_text(f"{path.read_text()}{added}attribution: {{metrics: [return]}}\n")
    (tmp_path / "data" / "notes.txt").write_text("mine")
    for _ in range(2):
        export_objects(make_optimizer(0.001), tmp_path)
        assert path.read_text().count(added) == 1
        assert portexplain.load_spec(path).attribution.metrics == ("return",)
    assert (tmp_path / "data" / "notes.txt").read_text() == "mine"
    assert not signal_path.exists()


def test_checks_of_a_dict_replace_only_those_that_it_exported(tmp_path):
    def export_checks(*checks):
        path = portexplain.export_policy(make_policy_dict(checks=checks), tmp_path, jobs=1)
        return [(check.metric, check.min) for check in portexplain.load_spec(path).checks]

    export_checks({"metric": "sharpe", "min": 0.5})
    with (tmp_path / "policy.yaml").open("a") as file:
        file.write("  - {metric: return, min: 0}\n")
    assert export_checks({"metric": "sharpe", "min": 1}) == [("sharpe", 1), ("return", 0)]
    assert export_checks() == [("return", 0)]


@pytest.mark.parametrize("name", ["policy.yaml", "data/prices.csv"])
def test_a_file_of_the_user_is_not_overwritten(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="export_policy did not write it"):
        portexplain.export_policy(make_policy_dict(), tmp_path, jobs=1)
    assert read_tree(tmp_path) == {name: b"mine"}


def test_an_edited_data_file_is_not_overwritten(tmp_path):
    portexplain.export_policy(make_policy_dict(), tmp_path, jobs=1)
    (tmp_path / "data" / "prices.csv").write_text("edited")
    with pytest.raises(InputError, match="edited after the last export"):
        portexplain.export_policy(make_policy_dict(), tmp_path, jobs=1)


@pytest.mark.parametrize("has_earlier_export", [True, False])
def test_a_failed_write_is_rolled_back(has_earlier_export, tmp_path, monkeypatch):
    if has_earlier_export:
        portexplain.export_policy(make_policy_dict(), tmp_path / "out", jobs=1)
    before = sorted(tmp_path.rglob("*")), read_tree(tmp_path)

    def replace_except_manifest(source, target):
        if source.parent.name == "new" and source.suffix == ".json":
            raise OSError(28, "No space left on device")
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_except_manifest)
    policy = make_policy_dict(make_random_prices(seed=1), backtest={"value": 5})
    with pytest.raises(RunError, match="No space left"):
        portexplain.export_policy(policy, tmp_path / "out", jobs=1)
    assert (sorted(tmp_path.rglob("*")), read_tree(tmp_path)) == before


def test_files_and_modules_of_a_policy_are_copied_and_odd_names_survive(tmp_path):
    (tmp_path / "mine.py").write_text(HAND_WRITTEN_MODULE)
    pd.Series(0.3, STOCKS, name="cap").to_csv(tmp_path / "caps.csv")
    cap = {"type": "MaxWeights", "limit": {"file": "caps.csv"}}
    objective = {"null": {"type": "ReturnsForecast", "r_hat": {"type": "mine:Mean"}}}
    constraints = CONSTRAINTS | {'../a: "b" #é': cap}
    original = write_policy(tmp_path, objective=objective, constraints=constraints)
    path = portexplain.export_policy(original, tmp_path / "out", jobs=1)
    assert {"mine.py", "data/caps.csv", "data/prices.csv"} < read_tree(tmp_path / "out").keys()
    assert not portexplain.diff(original, path, jobs=1).players


class TransformedSignal(cvx.forecast.BaseForecast):
    """Has a reserved argument name, a function, an array, and a table with rows before `start`."""

    def __init__(self, table, weight, transform, tilt):
        self.table, self.weight, self.transform, self.tilt = table, weight, transform, tilt

    def values_in_time(self, t, **kwargs):
        return self.weight * self.transform(self.table.loc[:t].tail(30).mean()) + self.tilt


class Concentration(cvx.costs.Cost):
    """Does not store its argument."""

    def __init__(self, percent):
        self.threshold = percent / 100

    def compile_to_cvxpy(self, w_plus, **kwargs):
        return cp.sum(cp.pos(w_plus[:-1] - self.threshold))


@pytest.mark.parametrize("transform", [lambda x: shrink_forecast(x) / 2, partial(np.maximum, 0)])
def test_objects_with_arguments_that_yaml_cannot_spell(transform, tmp_path):
    forecast = TransformedSignal(SIGNAL, 3.0, transform, np.array([1e-3, 0, 0, -1e-3]))
    policy = make_optimizer(forecast, cost=1e-3 * Concentration(10))
    assert_same_backtest(policy, export_objects(policy, tmp_path))


NOTEBOOK_CELL = """\
import cvxportfolio as cvx
import numpy as np

LAGS = (1, 2, 5)

class Reversal(cvx.forecast.BaseForecast):
    def values_in_time(self, past_returns, **kwargs):
        return -np.mean([past_returns.iloc[-lag, :-1] for lag in LAGS], axis=0)
"""


def run_cell(source, monkeypatch, has_source=True):
    """Run `source` as IPython does, which registers it in `linecache` only."""
    name, namespace = f"<cell-{hash(source)}-{has_source}>", {"__name__": "__main__"}
    if has_source:
        monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
    exec(compile(source, name, "exec"), namespace)
    return namespace


def test_a_class_of_a_notebook_or_a_script_is_copied_without_the_rest(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(f"{NOTEBOOK_CELL}\nprint('side effect')\n")
    script = runpy.run_path(str(tmp_path / "script.py"), run_name="__main__")
    for namespace in (run_cell(NOTEBOOK_CELL, monkeypatch), script):
        policy = make_optimizer(namespace["Reversal"]())
        assert_same_backtest(policy, export_objects(policy, tmp_path / "out"))
        assert "side effect" not in (tmp_path / "out" / "custom_classes.py").read_text()


def test_a_class_without_source_is_named(tmp_path, monkeypatch):
    forecast = run_cell(NOTEBOOK_CELL, monkeypatch, has_source=False)["Reversal"]()
    with pytest.raises(InputError, match=r"Reversal cannot be exported.*Move it to a module"):
        export_objects(make_optimizer(forecast), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_module_is_copied_whole_if_its_class_cannot_be_extracted(tmp_path, monkeypatch):
    source = NOTEBOOK_CELL.replace("(1, 2, 5)", "__import__('collections').deque([1, 2])")
    (tmp_path / "exported_signals.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    policy = make_optimizer(__import__("exported_signals").Reversal())
    path = export_objects(policy, tmp_path / "out")
    del sys.modules["exported_signals"]
    assert (tmp_path / "out" / "exported_signals.py").read_text() == source
    assert_same_backtest(policy, path)


def test_a_class_attribute_keeps_its_current_value(tmp_path, monkeypatch):
    source = NOTEBOOK_CELL.replace("-np.mean", "self.scale * np.mean")
    forecast = run_cell(f"{source}    scale = 1\nReversal.scale = -1\n", monkeypatch)["Reversal"]()
    policy = make_optimizer(forecast)
    assert_same_backtest(policy, export_objects(policy, tmp_path))


def test_an_export_that_behaves_differently_is_refused(tmp_path, monkeypatch):
    source = NOTEBOOK_CELL.replace("**kwargs", "lags=LAGS, **kwargs").replace("in LAGS", "in lags")
    forecast = run_cell(f"{source}LAGS = (9,)\n", monkeypatch)["Reversal"]()
    with pytest.raises(InputError, match=r"exported policy returns .* on 2021-06-01.*Reversal"):
        export_objects(make_optimizer(forecast), tmp_path / "out")
    assert not (tmp_path / "out").exists()
