import itertools

import numpy as np
import pytest

import portexplain
from portexplain.cache import keys
from portexplain.cache.store import BlobStore
from portexplain.engine.interface import SolverFailure
from portexplain.games import cached_engine
from tests.games.fakes import FakeEngine
from tests.support import CONSTRAINTS, make_random_prices, write_policy

MASKS = np.array(list(itertools.product([False, True], repeat=5)))


@pytest.fixture
def engine(monkeypatch):
    return FakeEngine().install(monkeypatch)


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path)


def test_warm_cache_returns_identical_payoffs_without_opening_the_engine(engine, policy):
    cold = portexplain.load_game(policy)(MASKS)
    order = np.random.default_rng(0).permutation(len(MASKS))
    warm = portexplain.load_game(policy)
    assert np.array_equal(warm(MASKS[order]), cold[order])
    assert (warm.cached_engine.name, warm.batch_size) == ("fake", 4)
    assert (engine.opened, engine.backtests) == (1, 32)


def test_only_the_missing_coalitions_are_run(engine, policy, monkeypatch):
    monkeypatch.setattr(cached_engine, "MAX_CHUNK_BYTES", 2000)
    portexplain.load_game(policy)(MASKS[::3])
    mixed = portexplain.load_game(policy)(MASKS)
    assert engine.backtests == 32 + 1  # the first game also ran the policy, for the ratios' floor
    assert max(engine.batches) < 11
    assert np.array_equal(mixed, portexplain.load_game(policy, cache=False)(MASKS))


def test_other_metrics_groups_and_checks_reuse_the_backtests(engine, policy, tmp_path):
    portexplain.load_game(policy)(MASKS)
    attribution = {"metrics": ["cagr"], "groups": {"pair": ["AAA", "BBB"]}}
    write_policy(tmp_path, attribution=attribution, checks=[{"metric": "cagr", "min": 0}])
    assert portexplain.load_game(policy)(MASKS).shape == (32, 1)
    assert engine.backtests == 32


def make_perturbed_prices():
    prices = make_random_prices()
    prices.loc["2021-02-01", "CCC"] += 0.01
    return prices


@pytest.mark.parametrize(
    "edit",
    [
        {"prices": make_perturbed_prices()},
        {"constraints": CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.41}}},
        {"attribution": {"absent": "excluded"}},
        {"backtest": {"initial": "equal"}},
        {"data": {"cash_rate": 0.02}},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_an_edit_that_can_change_a_backtest_is_a_miss(engine, policy, tmp_path, edit):
    portexplain.load_game(policy)(MASKS)
    portexplain.load_game(write_policy(tmp_path, **edit))(MASKS)
    assert engine.backtests == 64


def test_another_engine_library_or_source_is_a_miss(engine, policy, monkeypatch):
    portexplain.load_game(policy)(MASKS)
    portexplain.load_game(policy, engine="cvxportfolio")(MASKS)
    monkeypatch.setitem(keys.get_package_versions(), "cvxportfolio", "0.0")
    portexplain.load_game(policy)(MASKS)
    monkeypatch.setattr(keys, "compute_source_digest", lambda: "edited")
    portexplain.load_game(policy)(MASKS)
    assert engine.backtests == 4 * 32


def test_python_term_is_a_miss_when_its_environment_changes(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import os\nimport cvxportfolio as cvx\n\nclass Cap(cvx.MaxWeights):\n"
        "    def __init__(self):\n        super().__init__(float(os.environ['CAP']))\n"
    )
    objective = {"alpha": {"type": "ReturnsForecast", "r_hat": 0.01}}
    policy = write_policy(tmp_path, objective=objective, constraints={"cap": {"type": "mine:Cap"}})
    for cap in (0.1, 0.2):
        monkeypatch.setenv("CAP", str(cap))
        assert portexplain.backtest(policy).holdings[0].last_weight == pytest.approx(cap)


def test_an_interrupted_run_resumes(engine, policy):
    def raise_on_second_batch(_):
        if len(engine.batches) == 1:
            engine.batches.append(0)
            raise KeyboardInterrupt

    engine.before_each_batch = raise_on_second_batch
    with pytest.raises(KeyboardInterrupt):
        portexplain.load_game(policy)(MASKS)
    resumed = portexplain.load_game(policy)
    resumed(MASKS)
    assert (resumed.cached_engine.reused, resumed.cached_engine.computed) == (4, 28)


def test_a_failing_solver_names_the_coalition_and_leaves_nothing_in_the_cache(
    engine, policy, cache_dir
):
    def raise_solver_failure(coalitions):
        raise SolverFailure("no progress", coalitions.take([0]), "2021-06-03")

    engine.before_each_batch = raise_solver_failure
    with pytest.raises(portexplain.RunError, match=r"2021-06-03 .* without cap and BBB"):
        portexplain.load_game(policy)([[1, 0, 1, 1, 0]])
    assert BlobStore(cache_dir).get_usage().entries == 0


def test_nan_return_is_neither_scored_nor_cached(engine, policy, cache_dir):
    engine.scale = np.nan
    with pytest.raises(portexplain.RunError, match="2021-06-01"):
        portexplain.load_game(policy)(MASKS)
    assert BlobStore(cache_dir).get_usage().entries == 0


def test_entry_ids_reused_after_clear_do_not_return_stale_backtests(engine, policy, cache_dir):
    game = portexplain.load_game(policy)
    game(MASKS[:4])
    first = game(MASKS[:4])
    BlobStore(cache_dir).clear()
    portexplain.load_game(policy)(MASKS[-4:])  # takes the same entry numbers
    assert np.array_equal(game(MASKS[:4]), first)


def test_relaxed_and_fallback_backtests_are_counted_once_with_cold_or_warm_cache(engine, policy):
    for _ in range(2):
        game = portexplain.load_game(policy)
        game(MASKS)
        game(MASKS)
        diagnostics = game.diagnostics
        assert (len(diagnostics.relaxed), len(diagnostics.used_fallback)) == (8, 1)
        assert diagnostics.highest_leverage == pytest.approx(0.8)
