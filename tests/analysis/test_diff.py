"""The edits that a diff finds, and their shares."""

import json
from itertools import permutations

import numpy as np
import pytest

import portexplain
from tests.support import (
    CONSTRAINTS,
    OBJECTIVE,
    REPO,
    SHARED,
    STOCKS,
    make_random_prices,
    needs_shared,
    run_cli,
    write_policy,
)

METRICS = ("sharpe", "return", "drawdown")
CAP, RISK = "policy.constraints.cap", "policy.objective.risk"


def with_changes(terms, **changes):
    """Return `terms` with each mapping in `changes` merged in. None removes the term."""
    merged = {name: terms.get(name, {}) | (changes.get(name) or {}) for name in terms | changes}
    return {name: term for name, term in merged.items() if changes.get(name, {}) is not None}


@pytest.fixture
def write(tmp_path):
    def write_in_directory(name, prices=None, **sections):
        (tmp_path / name).mkdir()
        return write_policy(tmp_path / name, prices, **sections)

    return write_in_directory


def run_diff(old, new, **options):
    return portexplain.diff(old, new, cache=False, jobs=1, **options)


def evaluate_policy(path):
    game = portexplain.load_game(path, cache=False, jobs=1)
    return game(np.ones(len(game.players), dtype=bool))[0]


def get_shares(result):
    return {p.name: np.array([p.shares[m].value for m in METRICS]) for p in result.players}


def get_endpoints(result):
    return np.array([[each.baseline, each.full] for each in result.metrics]).T


@needs_shared
def test_shares_match_reference_case():
    expected = json.loads((SHARED / "cases" / "change_new.expected.json").read_text())
    paths = (SHARED / "cases" / f"change_{version}.yaml" for version in ("old", "new"))
    actual = run_cli("diff", *paths, "--format", "json").json
    assert {player["name"] for player in actual["players"]} == expected["players"].keys()
    for metric, tolerance in zip(METRICS, (2e-5, 2e-6, 1e-6), strict=True):
        for end in "baseline", "full":
            assert abs(actual["metrics"][metric][end] - expected[end][metric]) < tolerance
        for player in actual["players"]:
            right = expected["players"][player["name"]][metric]
            assert abs(player[metric]["value"] - right) < tolerance


def test_shares_match_enumeration_of_hybrid_files(write):
    edits = {
        CAP: {"constraints": with_changes(CONSTRAINTS, cap={"limit": 0.6})},
        RISK: {"objective": with_changes(OBJECTIVE, risk=None)},
        "backtest.initial": {"backtest": {"initial": "equal"}},
    }
    files, values = {}, {}
    for order in permutations(edits):
        for present in (frozenset(order[:size]) for size in range(4)):
            if present not in files:
                sections = {key: v for name in present for key, v in edits[name].items()}
                files[present] = write(f"mix{len(files)}", **sections)
                values[present] = evaluate_policy(files[present])
    expected = dict.fromkeys(edits, 0)
    for order in permutations(edits):
        for at, name in enumerate(order):
            expected[name] += (
                values[frozenset(order[: at + 1])] - values[frozenset(order[:at])]
            ) / 6
    old, new = files[frozenset()], files[frozenset(edits)]
    forward, backward = get_shares(run_diff(old, new)), get_shares(run_diff(new, old))
    assert forward.keys() == backward.keys() == edits.keys()
    for name in edits:
        assert abs(expected[name][0]) > 1e-3
        assert forward[name] == pytest.approx(expected[name], abs=1e-8)
        assert backward[name] == pytest.approx(-expected[name], abs=1e-8)


def test_hybrids_on_one_market_have_independent_settings(write):
    settings = {"horizon": 2, "terminal": {"AAA": 0.3}, "benchmark": {"type": "Uniform"}}
    old, new = write("old"), write("new", policy=settings)
    result = run_diff(old, new)
    assert list(get_shares(result)) == ["policy.horizon + policy.terminal", "policy.benchmark"]
    assert get_endpoints(result) == pytest.approx(
        np.array([evaluate_policy(old), evaluate_policy(new)])
    )


def test_identical_files_have_no_edits(write):
    path = write("same", checks=[{"metric": "sharpe", "change": "*", "min": 0}])
    outcome = run_cli("diff", path, path)
    assert outcome.code == 0
    assert "No edits" in outcome.out


def test_reformatting_reordering_renaming_and_resaving_are_not_edits(write):
    signal = "ticker,alpha\nAAA,0.001\nBBB,0.002\nCCC,0\nDDD,0\n"
    objective = with_changes(OBJECTIVE, alpha={"r_hat": {"file": "alpha.csv"}})
    old = write("old", objective=objective)
    renamed = {
        "leverage": CONSTRAINTS["cap"] | {"limit": "4e-1", "optional": False},
        "cap": CONSTRAINTS["leverage"] | {"when_off": {"limit": 2}},
        "no_shorts": CONSTRAINTS["long_only"] | {"applies_to_cash": False},
    }
    new = write(
        "new",
        objective=dict(reversed(objective.items())),
        constraints=renamed,
        data={"universe": list(reversed(STOCKS))},
        backtest={"rebalance": "daily", "costs": {"spread": OBJECTIVE["trading"]}},
    )
    old.with_name("alpha.csv").write_text(signal)
    new.with_name("alpha.csv").write_text(signal.replace(",", ";"))
    make_random_prices(rows=130).to_csv(new.with_name("prices.csv"), lineterminator="\r\n")
    assert run_diff(old, new).players == ()


def test_deleted_cost_term_is_still_charged(write):
    costly = with_changes(OBJECTIVE, trading={"a": 0.002})
    blind = with_changes(OBJECTIVE, trading=None)
    old, new = write("old", objective=costly), write("new", objective=blind)
    charged = write("charged", objective=blind, backtest={"costs": {"t": costly["trading"]}})
    forward = run_diff(old, new)
    assert get_endpoints(forward)[1] == pytest.approx(evaluate_policy(charged))
    assert get_endpoints(forward)[1][1] < evaluate_policy(new)[1] - 0.01
    assert any("charged the same costs" in note for note in forward.notes)
    assert get_endpoints(run_diff(new, old)) == pytest.approx(get_endpoints(forward)[::-1])


def test_edit_to_backtest_costs_changes_the_charge(write):
    result = run_diff(write("old"), free := write("new", backtest={"costs": {}}))
    assert list(get_shares(result)) == ["backtest.costs"]
    assert get_endpoints(result)[1] == pytest.approx(evaluate_policy(free))


def test_impact_is_charged_when_term_and_volumes_are_deleted(write):
    impact = with_changes(OBJECTIVE, trading={"b": 1})
    old = write("old", objective=impact, data={"volumes": "volumes.csv"})
    (make_random_prices() * 1e4).to_csv(old.with_name("volumes.csv"))
    result = run_diff(old, new := write("new"))
    assert list(get_shares(result)) == ["policy.objective.trading"]
    assert get_endpoints(result)[1][1] < evaluate_policy(new)[1] - 0.01


def test_spreads_by_ticker_change_together_with_the_universe(write):
    def write_version(name, stocks, trading):
        objective = with_changes(OBJECTIVE, trading=trading and {"a": dict.fromkeys(stocks, 1e-4)})
        return write(name, objective=objective, data={"universe": stocks})

    old, new = write_version("old", STOCKS[:3], True), write_version("new", STOCKS, True)
    result = run_diff(old, new)
    assert get_endpoints(result) == pytest.approx(
        np.array([evaluate_policy(old), evaluate_policy(new)])
    )
    assert "backtest.costs" in result.players[0].name
    with pytest.raises(portexplain.InputError, match="no value for DDD"):
        run_diff(old, write_version("free", STOCKS, None))


def test_split_makes_each_argument_and_each_stock_a_player(write):
    def make_alpha(half_life, weight):
        forecast = {"type": "HistoricalMeanReturn", "half_life": half_life}
        return with_changes(OBJECTIVE, alpha={"r_hat": forecast, "weight": weight})

    old = write("old", objective=make_alpha("90d", 1), data={"universe": STOCKS[:3]})
    new = write("new", objective=make_alpha("10d", 0.2), data={"universe": STOCKS[1:]})
    whole, split = run_diff(old, new), run_diff(old, new, split=True)
    assert list(get_shares(whole)) == ["data.universe", "policy.objective.alpha"]
    assert set(get_shares(split)) == {
        "data.universe.AAA",
        "data.universe.DDD",
        "policy.objective.alpha.weight",
        "policy.objective.alpha.r_hat.half_life",
    }
    assert get_endpoints(split) == pytest.approx(
        np.array([evaluate_policy(old), evaluate_policy(new)])
    )
    assert whole.players[0].edits[0].new == "3 stocks, with DDD"


def test_revised_price_file_is_an_edit(write):
    revised = make_random_prices()
    revised.iloc[110, 1] *= 1.05
    result = run_diff(old := write("old"), new := write("new", revised))
    assert get_shares(result)["data.prices"] == pytest.approx(
        evaluate_policy(new) - evaluate_policy(old)
    )
    assert result.players[0].edits[0].new == "prices.csv (revised)"


def test_added_stock_is_joined_with_its_price_file(write):
    old = write("old", make_random_prices().iloc[:, :3], data={"universe": STOCKS[:3]})
    constraints = with_changes(CONSTRAINTS, cap={"limit": 0.5})
    result = run_diff(old, write("new", data={"universe": STOCKS}, constraints=constraints))
    assert list(get_shares(result)) == ["data.prices + data.universe", CAP]
    assert "DDD" in result.players[0].joined_because


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (
            {"leverage": CONSTRAINTS["leverage"]},
            {"cap": CONSTRAINTS["cap"]},
            "unbounded",
        ),
        (
            {
                "cap": {"type": "MaxWeights", "limit": 0.1},
                "floor": {"type": "MinWeights", "limit": 0},
            },
            {
                "cap": {"type": "MaxWeights", "limit": 0.3},
                "floor": {"type": "MinWeights", "limit": 0.2},
            },
            "infeasible",
        ),
    ],
)
def test_dependent_edits_are_joined(write, before, after, cause):
    common = {"long_only": CONSTRAINTS["long_only"]}
    objective = {"alpha": OBJECTIVE["alpha"]}
    old = write("old", objective=objective, constraints=common | before)
    new = write("new", objective=objective, constraints=common | after, backtest={"value": 5})
    forward, backward = run_diff(old, new), run_diff(new, old)
    for result in forward, backward:
        assert [len(player.edits) for player in result.players] == [1, 2]
        assert cause in result.players[1].joined_because
        assert "policy.yaml" not in result.players[1].joined_because
    assert "joined into one player" in " ".join(run_cli("diff", old, new).out.split())


def test_softened_constraint_is_one_player(write):
    soft = {"type": "SoftConstraint", "constraint": CONSTRAINTS["cap"], "weight": 1e-4}
    new = write(
        "new", objective=OBJECTIVE | {"cap": soft}, constraints=with_changes(CONSTRAINTS, cap=None)
    )
    [player] = run_diff(write("old"), new).players
    assert {edit.path for edit in player.edits} == {CAP, "policy.objective.cap"}


def test_infeasible_version_raises_its_own_error(write):
    impossible = with_changes(CONSTRAINTS, cap={"limit": 0.1}, invested={"type": "NoCash"})
    outcome = run_cli("diff", write("old"), write("new", constraints=impossible))
    assert outcome.code == 2
    assert all(word in outcome.err for word in ("infeasible", "2021-06-01", "invested", "new"))


def test_share_moves_and_baseline_move_sum_to_change(write):
    renamed = with_changes(CONSTRAINTS, cap=None, top=CONSTRAINTS["cap"] | {"limit": 0.6})
    objective = with_changes(OBJECTIVE, trading=None)
    new = write("new", constraints=renamed, objective=objective, backtest={"initial": "equal"})
    result = run_diff(write("old"), new, shares=True)
    moves = result.share_moves
    assert [move.name for move in moves.players] == [*STOCKS, "top"]
    for metric in result.metrics:
        baseline = moves.new_baseline[metric.name] - moves.old_baseline[metric.name]
        players = sum(move.change[metric.name].value for move in moves.players)
        assert baseline != 0
        assert baseline + players == pytest.approx(metric.change)


def test_each_window_equals_diff_on_its_dates(write):
    looser = with_changes(CONSTRAINTS, cap={"limit": 0.6})
    windows = run_diff(write("old"), write("new", constraints=looser), windows=2).windows
    dates = [(each.window.start, each.window.end) for each in windows.each]
    assert dates == [("2021-06-01", "2021-06-08"), ("2021-06-08", "2021-06-15")]
    later = {"start": "2021-06-08"}
    alone = run_diff(write("a", backtest=later), write("b", backtest=later, constraints=looser))
    values = [each.shares[CAP]["return"].value for each in windows.each]
    assert values[1] == pytest.approx(get_shares(alone)[CAP][1])
    assert windows.mean[CAP]["return"].value == pytest.approx(np.mean(values))
    with pytest.raises(portexplain.InputError, match="10 periods"):
        run_diff(write("c"), write("d"), windows=6)


def test_sage_returns_effect_curve_of_numeric_edit(write):
    def write_version(name, limit, **sections):
        return write(name, constraints=with_changes(CONSTRAINTS, cap={"limit": limit}), **sections)

    old, new = write_version("old", 0.1), write_version("new", 0.9)
    curve = next(c for c in run_diff(old, new, estimator="sage").effects if c.metric == "return")
    assert (curve.settings[0], curve.settings[16], curve.settings[-1]) == pytest.approx(
        (0.1, 0.5, 0.9)
    )
    halfway = evaluate_policy(write_version("half", 0.5))[1] - evaluate_policy(old)[1]
    assert curve.effect[16] == pytest.approx(halfway, abs=0.05 * np.ptp(curve.effect))


def test_samples_render_in_every_format_and_rerun_from_the_cache(tmp_path):
    samples = [REPO / "sample_configs" / name for name in ("before.yaml", "after.yaml")]
    first = run_cli("diff", *samples, "--format", "json")
    assert (first.code, len(first.json["players"])) == (0, 4)
    for format in "table", "csv", "markdown", "html":
        again = run_cli("diff", *samples, "--format", format)
        assert "policy.constraints.turnover" in again.out.replace("\\", "")
        assert "Ran 0 backtests" in again.err


def test_changed_terms_count_once_against_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("portexplain.limits.MAX_TERMS", 5)

    def write_version(name, limit):
        constraints = {
            "leverage": {"type": "LeverageLimit", "limit": 3 * limit},
            "cap": {"type": "MaxWeights", "limit": limit},
        }
        return write_policy(tmp_path, name=name, constraints=constraints)

    result = portexplain.diff(write_version("old.yaml", 0.4), write_version("new.yaml", 0.3))
    assert [len(player.edits) for player in result.players] == [1, 1]
