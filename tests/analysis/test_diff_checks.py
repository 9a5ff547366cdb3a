"""A diff in CI: git revisions, checks and exit codes."""

import pytest

import portexplain
from tests.git_support import commit_work_tree, run_git
from tests.support import CONSTRAINTS, OBJECTIVE, make_random_prices, run_cli, write_policy

CAP = "policy.constraints.cap"
TURNOVER = {"type": "TurnoverLimit", "delta": 0.5}
TOTAL_CHECK = {"metric": "return", "change": "total", "min": -0.02}
RULE = """
from pathlib import Path
import cvxportfolio as cvx

def build(present):
    return cvx.Uniform(float(Path(__file__).with_name("leverage.txt").read_text()))
"""


@pytest.fixture
def policy_directory(tmp_path):
    """A directory inside an empty repository."""
    run_git(tmp_path, "init", "repo")
    (tmp_path / "repo" / "my desk").mkdir()
    return tmp_path / "repo" / "my desk"


def with_cap(limit, **others):
    return CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": limit}} | others


def get_edit_names(outcome):
    return [player["name"] for player in outcome.json["players"]]


def test_harmful_edit_ranks_first_and_fails_check(policy_directory):
    write_policy(
        policy_directory, constraints=with_cap(0.4, turnover=TURNOVER), checks=[TOTAL_CHECK]
    )
    commit_work_tree(policy_directory)
    harmless = {
        "objective": OBJECTIVE | {"risk": {"type": "FullCovariance", "weight": 5.2}},
        "backtest": {"value": 2e6},
        "checks": [TOTAL_CHECK],
    }
    turnover = TURNOVER | {"delta": 0.55}
    policy = write_policy(
        policy_directory, constraints=with_cap(0.4, turnover=turnover), **harmless
    )
    assert run_cli("diff", "--base", "HEAD", policy).code == 0
    write_policy(policy_directory, constraints=with_cap(0.04, turnover=turnover), **harmless)
    commit_work_tree(policy_directory)
    outcome = run_cli("diff", "--base", "HEAD~1", policy)
    assert outcome.code == 1
    table = outcome.out.partition("= New policy")[0].splitlines()
    ranked = [line.split()[0] for line in table if line.startswith(("policy.", "backtest."))]
    assert (ranked[0], len(ranked)) == (CAP, 4)
    assert run_git(policy_directory, "status", "--porcelain", "--ignored") == ""


def test_tracked_data_is_read_from_commit_and_cached_by_content(policy_directory):
    policy = write_policy(policy_directory)
    before = portexplain.diff(policy, policy).metric("return").full
    commit_work_tree(policy_directory)
    write_policy(policy_directory, make_random_prices(seed=1))
    first, second = (
        run_cli("diff", "--base", "HEAD", policy, "--format", "json") for _ in range(2)
    )
    assert get_edit_names(first) == ["data.prices"]
    assert first.json["metrics"]["return"]["baseline"] == before
    assert second.out == first.out
    assert "Ran 0 backtests" in second.err


def test_untracked_data_is_used_by_both_versions(policy_directory):
    (policy_directory / ".gitignore").write_text("prices.csv")
    policy = write_policy(policy_directory)
    commit_work_tree(policy_directory)
    write_policy(policy_directory, constraints=with_cap(0.3))
    outcome = run_cli("diff", "--base", "HEAD", policy, "--format", "json")
    assert get_edit_names(outcome) == [CAP]
    assert "prices.csv has no old version" in outcome.err


def test_user_code_is_read_from_commit(policy_directory):
    (policy_directory / "rule.py").write_text(RULE)
    (policy_directory / "leverage.txt").write_text("1")
    policy = write_policy(policy_directory)
    head = policy.read_text().partition('"policy"')[0]
    policy.write_text(head + '"policy": {"python": "rule:build"}}')
    commit_work_tree(policy_directory)
    assert (
        get_edit_names(run_cli("diff", "--base", "HEAD", policy, "--format", "json", "--jobs", 1))
        == []
    )
    (policy_directory / "leverage.txt").write_text("0.25")
    (policy_directory / "rule.py").write_text(RULE.replace("float(", "2 * float("))
    outcome = run_cli("diff", "--base", "HEAD", policy, "--format", "json", "--jobs", 1)
    assert get_edit_names(outcome) == ["policy.python"]
    returns = outcome.json["metrics"]["return"]
    assert returns["full"] - 0.01 == pytest.approx((returns["baseline"] - 0.01) / 2, abs=1e-3)
    write_policy(policy_directory)
    refused = run_cli("diff", "--base", "HEAD", policy, "--no-python")
    assert refused.code == 2
    assert "HEAD:my desk/policy.yaml" in refused.err


def test_bad_input_exits_2(policy_directory, tmp_path):
    policy = write_policy(policy_directory)
    commit_work_tree(policy_directory)
    added = write_policy(policy_directory, name="added.yaml")
    for arguments, words in [
        (["--base", "nowhere", policy], "no such commit"),
        (["--base=--output=x", policy], "no such commit"),
        (["--base", "HEAD", added, policy], "is not in HEAD"),
        ([policy], "two policy files"),
    ]:
        outcome = run_cli("diff", *arguments)
        assert (outcome.code, outcome.out) == (2, "")
        assert words in outcome.err
    assert run_cli("diff", "--base", "HEAD", policy, added).code == 0


def test_threshold_inside_interval_exits_3_when_budget_is_exhausted(tmp_path):
    old = write_policy(tmp_path, name="old.yaml")
    limits = {
        "turnover": {"type": "TurnoverLimit", "delta": 0.2},
        "cash": {"type": "MinCashBalance", "c_min": 3e5},
        "trades": {"type": "MaxTradeWeights", "limit": 0.1},
        "floor": {"type": "MinWeights", "limit": 0.02},
    }
    new = write_policy(tmp_path, constraints=with_cap(0.25, **limits))
    sampled = ["--estimator", "permutation", "--budget", 24, "--format", "json"]
    share = next(p for p in run_cli("diff", old, new, *sampled).json["players"] if p["name"] == CAP)
    check = {"metric": "return", "change": CAP, "min": share["return"]["value"]}
    write_policy(tmp_path, constraints=with_cap(0.25, **limits), checks=[check])
    assert run_cli("diff", old, new, *sampled).code == 3


def test_unwritable_output_exits_4(tmp_path):
    policy = write_policy(tmp_path)
    assert run_cli("diff", policy, policy, "--output", tmp_path / "missing" / "out.md").code == 4


def test_term_check_evaluates_sum_of_split_arguments(tmp_path):
    old = write_policy(tmp_path, name="old.yaml")
    alpha = {"type": "ReturnsForecast", "r_hat": {"AAA": 0.004, "default": 0}, "weight": 0.1}
    checks = [
        {"metric": "return", "change": path, "min": -9}
        for path in ("policy.objective.alpha", CAP, "policy.objective.risk.Sigma.half_life")
    ]
    new = write_policy(tmp_path, objective=OBJECTIVE | {"alpha": alpha}, checks=checks)
    result = portexplain.diff(old, new, split=True)
    [outcome] = result.checks
    assert len(result.players) == 2
    assert outcome.observed.value == pytest.approx(result.metric("return").change)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ({"metric": "sharpe", "change": "policy.constraints.caps"}, CAP),
        ({"metric": "sharp", "change": "total"}, "sharpe"),
        ({"metric": "sharpe", "player": "AAAA"}, "AAA"),
    ],
)
def test_check_on_unknown_path_is_rejected(tmp_path, check, words):
    policy = write_policy(tmp_path, checks=[check | {"min": 0}])
    outcome = run_cli("diff", policy, policy)
    assert outcome.code == 2
    assert f"Did you mean `{words}`" in outcome.err


def test_checks_that_are_removed_or_loosened_are_reported(tmp_path):
    def make_check(metric, **keys):
        return {"metric": metric} | keys

    before = [
        make_check("sharpe", min=-50),
        make_check("return", change="total", min=-1, max=1),
        make_check("drawdown", min=-0.5),
        make_check("drawdown", change=CAP, min=-0.5),
        make_check("return", player="cap", min=-1),
    ]
    after = [
        make_check("return", change="total", min=-1),
        make_check("drawdown", min=-0.4),
        make_check("drawdown", change="*", min=-0.5),
        make_check("return", player="top", min=-1),
    ]
    renamed = {("top" if name == "cap" else name): term for name, term in CONSTRAINTS.items()}
    old = write_policy(tmp_path, name="old.yaml", checks=before)
    outcome = run_cli(
        "diff", old, write_policy(tmp_path, constraints=renamed, checks=after), "--format", "json"
    )
    assert [(each["old"], each.get("new")) for each in outcome.json["loosened"]] == [
        ("{metric: sharpe, min: -50}", None),
        (
            "{metric: return, change: total, min: -1, max: 1}",
            "{metric: return, change: total, min: -1}",
        ),
    ]
    assert "the check {metric: sharpe, min: -50} is removed" in outcome.err


@pytest.mark.parametrize("name", ["old.yaml", "new.yaml", "prices.csv"])
def test_result_never_overwrites_either_policy_or_its_data(tmp_path, name):
    old = write_policy(tmp_path, name="old.yaml")
    new = write_policy(tmp_path, name="new.yaml", constraints=with_cap(0.3))
    before = (tmp_path / name).read_bytes()
    assert run_cli("diff", old, new, "--output", tmp_path / name).code == 2
    assert (tmp_path / name).read_bytes() == before


def test_edit_interactions_respect_budget(tmp_path):
    caps = {f"cap{at}": {"type": "MaxWeights", "limit": 0.1 + at / 50} for at in range(7)}
    old = write_policy(tmp_path, name="old.yaml")
    new = write_policy(tmp_path, name="new.yaml", constraints=CONSTRAINTS | caps)
    options = ["--estimator", "permutation", "--budget", 40, "--interactions", "--format", "json"]
    outcome = run_cli("diff", old, new, *options)
    assert outcome.json["backtests"] <= 40
    assert outcome.err.startswith(f"Ran {outcome.json['backtests']} backtests.")
    assert "Pairs are omitted: they need a --budget of at least 128." in outcome.json["notes"]
