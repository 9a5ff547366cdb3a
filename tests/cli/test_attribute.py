import json

import pytest

from portexplain.games.policy import PolicyGame
from tests.support import (
    CONSTRAINTS,
    REPO,
    SHARED,
    make_random_prices,
    needs_shared,
    run_cli,
    write_policy,
)

TOLERANCES = {"sharpe": 2e-5, "return": 2e-6, "drawdown": 1e-6}


def list_case_directories(kind):
    return sorted(path.parent for path in (SHARED / "inputs" / kind).glob("*/policy.yaml"))


def run_attribute(policy, *options):
    return run_cli("attribute", policy, "--format", "json", *options)


@needs_shared
@pytest.mark.parametrize(
    "directory", list_case_directories("same"), ids=lambda directory: directory.name
)
def test_every_layout_gives_the_same_shares(directory):
    expected = json.loads((directory.parent / "expected.json").read_text())
    actual = run_attribute(directory / "policy.yaml").json
    players = {player["name"]: player for player in actual["players"]}
    assert players.keys() == expected["players"].keys()
    for metric, tolerance in TOLERANCES.items():
        for end in ("baseline", "full"):
            level = actual["metrics"][metric][end]
            assert level == pytest.approx(expected[end][metric], abs=tolerance)
        for name, shares in expected["players"].items():
            assert players[name][metric]["value"] == pytest.approx(shares[metric], abs=tolerance)


@needs_shared
@pytest.mark.parametrize(
    "directory", list_case_directories("refused"), ids=lambda directory: directory.name
)
def test_bad_input_exits_2_with_its_cause(directory, monkeypatch):
    monkeypatch.chdir(directory)
    outcome = run_cli("attribute", "policy.yaml")
    assert (outcome.code, outcome.out) == (2, "")
    message = outcome.err.replace(str(directory), "")
    for word in (directory / "message_names.txt").read_text().split():
        assert word in message


def test_dow_sample_uses_batch_engine():
    actual = run_attribute(REPO / "sample_configs" / "dow.yaml", "--budget", 300).json
    kinds = [player["kind"] for player in actual["players"]]
    assert (kinds.count("stock"), kinds.count("constraint")) == (28, 4)
    assert (actual["schema"], actual["exact"], actual["run"]["engine"]) == (1, False, "kernel")
    assert actual["backtests"] <= 300


@pytest.mark.parametrize("sampling", [(), ("--budget", 200)])
def test_output_is_independent_of_cache_state_and_jobs(tmp_path, sampling):
    policy = write_policy(tmp_path, make_random_prices(list("ABCDEFGHI")))
    cold = run_attribute(policy, *sampling, "--jobs", 2)
    warm = run_attribute(policy, *sampling)
    assert "Ran " in cold.err
    assert "from the cache" in warm.err
    assert cold.out == warm.out == run_attribute(policy, *sampling, "--no-cache", "--jobs", 1).out


def test_edited_comment_reruns_no_backtest(tmp_path):
    policy = write_policy(tmp_path)
    cold = run_attribute(policy)
    policy.write_text(policy.read_text() + "\n# a remark\n")
    warm = run_attribute(policy)
    assert "Ran 0 backtests" in warm.err
    assert warm.json["players"] == cold.json["players"]


def test_changed_price_invalidates_cache(tmp_path):
    prices = make_random_prices()
    before = run_attribute(write_policy(tmp_path, prices)).json
    prices.loc["2021-06-08", "BBB"] *= 1.01
    after = run_attribute(write_policy(tmp_path, prices)).json
    assert after["players"][1]["sharpe"] != before["players"][1]["sharpe"]


def test_corrupt_cache_does_not_change_result(tmp_path, cache_dir):
    policy = write_policy(tmp_path)
    before = run_attribute(policy)
    for file in cache_dir.glob("*.sqlite"):
        file.write_bytes(b"not a database" * 100)
    after = run_attribute(policy)
    assert (after.code, after.out) == (0, before.out)
    assert "corrupt" in after.err


def test_interrupt_prints_partial_estimate_without_caching_it(tmp_path, monkeypatch):
    constraints = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.05}}
    policy = write_policy(
        tmp_path, make_random_prices(list("ABCDEFGHIJKLMNOP")), constraints=constraints
    )
    options, score, seen = (
        ("--estimator", "permutation", "--budget", 2000),
        PolicyGame.compute_payoffs,
        [],
    )

    def raise_interrupt(game, backtests):
        seen.extend(backtests.returns)
        if len(seen) > 1000:
            raise KeyboardInterrupt
        return score(game, backtests)

    with monkeypatch.context() as patch:
        patch.setattr(PolicyGame, "compute_payoffs", raise_interrupt)
        stopped = run_attribute(policy, *options)
    assert (stopped.code, stopped.json["run"]["stopped"]) == (130, "interrupted")
    assert len(stopped.json["players"]) == 17
    assert run_attribute(policy, *options).json["run"]["stopped"] == "budget"


def test_verify_replays_on_cvxportfolio_even_when_warm(tmp_path):
    policy = write_policy(tmp_path, backtest={"end": "2021-06-04"})
    run_attribute(policy)
    assert run_attribute(policy, "--verify", 2).json["run"]["verification"]["coalitions"] == 2


def test_output_suffix_selects_format_and_quiet_suppresses_messages(tmp_path):
    page, picture = tmp_path / "report.html", tmp_path / "waterfall.svg"
    outcome = run_cli("attribute", write_policy(tmp_path), "-o", page, "--plot", picture, "--quiet")
    assert (outcome.code, outcome.out, outcome.err) == (0, "", "")
    assert "Strongest pairs" in page.read_text()
    assert "<svg" in picture.read_text()


@pytest.mark.parametrize("command", ["attribute", "backtest", "select"])
@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "html"])
def test_every_command_writes_every_format(tmp_path, command, format):
    outcome = run_cli(command, write_policy(tmp_path), "--format", format)
    assert outcome.code == 0, outcome.err
    assert ("return" if command == "select" else "bbb") in outcome.out.lower()


def test_no_python_rejects_policy_with_code(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit('it ran')\n")
    policy = write_policy(tmp_path, constraints={"mine": {"type": "mine:Limit"}})
    outcome = run_cli("attribute", policy, "--no-python")
    assert outcome.code == 2
    assert "--no-python" in outcome.err


def test_cache_command_counts_and_clears(tmp_path):
    directory = tmp_path / "elsewhere"
    run_attribute(write_policy(tmp_path), "--cache-dir", directory)
    (directory / "mine.txt").touch()
    assert run_cli("cache", "--format", "json").json["entries"] == 0
    assert run_cli("cache", "--format", "json", "--cache-dir", directory).json["entries"] > 0
    assert "Entries  0" in run_cli("cache", "clear", "--cache-dir", directory).out
    assert [file.name for file in directory.iterdir()] == ["mine.txt"]
