"""`diff --base` reads the old version faithfully, whichever way a harmful change arrives."""

import hashlib
import os
import shlex
import shutil
import sys
from xml.etree import ElementTree

import pytest

from tests.git_support import (
    commit_work_tree,
    create_repository,
    list_edits,
    run_gate,
    run_git,
    start_branch,
    write_signal,
    write_signal_policy,
)
from tests.support import REPO, make_random_prices, run_cli

ALPHA = "policy.objective.alpha"


@pytest.fixture
def repository(tmp_path):
    return create_repository(tmp_path / "repository")


def assert_harm_fails(policy):
    outcome = run_gate(policy)
    assert (outcome.code, list_edits(outcome)) == (1, [ALPHA]), outcome.err
    assert "warnings" not in outcome.json


def assert_no_edits(policy):
    outcome = run_gate(policy)
    assert (outcome.code, list_edits(outcome)) == (0, []), outcome.err
    assert "warnings" not in outcome.json


def assert_rejected(outcome, *phrases):
    assert (outcome.code, outcome.out) == (2, "")
    assert all(phrase in outcome.err for phrase in phrases), outcome.err


def replace_symlink(link, target):
    link.unlink()
    link.symlink_to(target)


def test_readme_branch_behind_moved_base_passes(repository):
    write_signal(repository / "signal.csv", -1)
    policy = write_signal_policy(repository)
    commit_work_tree(repository)
    run_git(repository, "branch", "feature")
    write_signal(repository / "signal.csv")
    commit_work_tree(repository)
    run_git(repository, "switch", "feature")
    (repository / "README.md").write_text("Notes")
    commit_work_tree(repository)
    assert_no_edits(policy)
    run_git(repository, "merge", "--no-commit", "--no-ff", "main")
    assert_no_edits(policy)


def test_missing_merge_base_exits_2(repository, tmp_path):
    write_signal(repository / "signal.csv")
    policy = write_signal_policy(repository)
    start_branch(repository)
    run_git(repository, "commit", "--allow-empty", "--message", "Later")
    run_git(tmp_path, "clone", "--depth=1", "--no-single-branch", repository.as_uri(), "clone")
    shallow = run_cli("diff", "--base", "origin/main", tmp_path / "clone" / "policy.yaml")
    assert_rejected(shallow, "shallow clone", "--unshallow")
    run_git(repository, "checkout", "--orphan", "unrelated")
    (repository / "README.md").write_text("Notes")
    commit_work_tree(repository)
    assert_rejected(run_gate(policy), "unrelated histories")


@pytest.mark.parametrize(
    ("link", "target", "signal"),
    [("link.csv", "{}/signal.csv", "link.csv"), ("link", "{}", "link/signal.csv")],
    ids=["file", "directory"],
)
@pytest.mark.parametrize("change", ["retarget", "edit target"])
def test_change_through_symlink_fails(repository, link, target, signal, change):
    write_signal(repository / "good" / "signal.csv")
    write_signal(repository / "bad" / "signal.csv", -1)
    (repository / link).symlink_to(target.format("good"))
    policy = write_signal_policy(repository, signal)
    start_branch(repository)
    if change == "retarget":
        replace_symlink(repository / link, target.format("bad"))
    else:
        write_signal(repository / "good" / "signal.csv", -1)
    assert_harm_fails(policy)


def test_retargeted_policy_symlink_fails(repository):
    for name, sign in (("good", 1), ("bad", -1)):
        write_signal(repository / f"{name}.csv", sign)
        write_signal_policy(repository, f"{name}.csv", name=f"{name}.yaml")
    (repository / "policy.yaml").symlink_to("good.yaml")
    start_branch(repository)
    replace_symlink(repository / "policy.yaml", "bad.yaml")
    assert_harm_fails(repository / "policy.yaml")


@pytest.mark.parametrize("is_aliased", [False, True])
def test_absolute_path_into_repository_is_versioned(repository, tmp_path, is_aliased):
    (tmp_path / "alias").symlink_to(repository)
    signal = (tmp_path / "alias" if is_aliased else repository) / "signal.csv"
    policy = write_signal_policy(repository, write_signal(signal))
    start_branch(repository)
    write_signal(signal, -1)
    assert_harm_fails(policy)


def test_data_directory_follows_symlinks_and_names_ignored_tables(repository):
    def write_prices(directory, stock, seed=0):
        directory.mkdir(exist_ok=True)
        make_random_prices(seed=seed)[stock].rename("Close").to_csv(directory / f"{stock}.csv")

    write_signal(repository / "signal.csv")
    for stock in ("AAA", "BBB", "CCC"):
        write_prices(repository / "prices", stock)
    write_prices(repository / "store", "DDD")
    (repository / "prices" / "DDD.csv").symlink_to("../store/DDD.csv")
    policy = write_signal_policy(repository, data={"prices": "prices"})
    start_branch(repository)
    assert_no_edits(policy)
    write_prices(repository / "store", "DDD", seed=1)
    assert list_edits(run_gate(policy)) == ["data.prices"]
    (repository / ".gitignore").write_text("EEE.csv")
    shutil.copy(repository / "store" / "DDD.csv", repository / "prices" / "EEE.csv")
    assert_rejected(run_gate(policy), "no old version of prices/EEE.csv")


@pytest.fixture
def submodule(repository, tmp_path):
    """The checkout of a submodule with a signal and a policy, which main also has beside it."""
    origin = create_repository(tmp_path / "origin")
    write_signal(origin / "signal.csv")
    write_signal_policy(origin)
    commit_work_tree(origin)
    run_git(repository, "submodule", "add", origin, "signals")
    write_signal_policy(repository, "signals/signal.csv")
    start_branch(repository)
    return repository / "signals"


def test_change_through_submodule_fails(repository, submodule, monkeypatch):
    assert_no_edits(repository / "policy.yaml")
    write_signal(submodule / "signal.csv", -1)
    commit_work_tree(submodule)
    commit_work_tree(repository)
    assert_harm_fails(repository / "policy.yaml")
    monkeypatch.chdir(repository)
    assert_harm_fails("signals/policy.yaml")


def test_removed_submodule_is_read_from_git_directory(repository, submodule):
    run_git(repository, "rm", "signals")
    write_signal(submodule / "signal.csv", -1)
    assert_harm_fails(repository / "policy.yaml")
    shutil.rmtree(repository / ".git" / "modules")
    outcome = run_gate(repository / "policy.yaml")
    assert_rejected(outcome, "signals/signal.csv", "submodule's commit is missing")


def test_lfs_pointer_is_resolved_from_local_store(repository):
    content = write_signal(repository / "signal.csv").read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    (repository / "signal.csv").write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
    )
    policy = write_signal_policy(repository)
    start_branch(repository)
    (repository / "signal.csv").write_bytes(content)
    assert_no_edits(policy)
    write_signal(repository / "signal.csv", -1)
    assert_rejected(run_gate(policy), "signal.csv", "Git LFS object is missing")
    stored = repository / ".git" / "lfs" / "objects" / digest[:2] / digest[2:4] / digest
    stored.parent.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(content)
    assert_harm_fails(policy)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
@pytest.mark.slow
def test_lfs_object_is_fetched_from_remote(repository, tmp_path):
    run_git(repository, "lfs", "install", "--local")
    run_git(repository, "lfs", "track", "signal.csv")
    write_signal(repository / "signal.csv")
    write_signal_policy(repository)
    start_branch(repository)
    write_signal(repository / "signal.csv", -1)
    commit_work_tree(repository)
    clone = tmp_path / "clone"
    run_git(tmp_path, "clone", repository.as_uri(), clone)
    run_git(clone, "lfs", "install", "--local")
    run_git(clone, "lfs", "pull")
    run_git(clone, "branch", "main", "origin/main")
    assert_harm_fails(clone / "policy.yaml")


@pytest.mark.slow
def test_old_file_has_line_endings_of_checkout(repository):
    (repository / ".gitattributes").write_text("* text eol=crlf")
    write_signal(repository / "signal.csv")
    policy = write_signal_policy(repository)
    start_branch(repository)
    policy.unlink()
    run_git(repository, "restore", ".")
    assert len(set(run_gate(policy).json["provenance"]["policy_hashes"].values())) == 1


@pytest.mark.parametrize("name", ["policy.yaml", "renamed.yml"])
def test_moved_directory_is_compared_with_its_old_location(repository, name):
    for desk in ("first", "second"):
        write_signal(repository / "desks" / desk / "signal.csv", 1 if desk == "first" else -1)
        write_signal_policy(repository / "desks" / desk)
    start_branch(repository)
    (repository / "desks").rename(repository / "teams")
    directory = repository / "teams" / "first"
    policy = (directory / "policy.yaml").rename(directory / name)
    write_signal(directory / "signal.csv", -1)
    if name == "policy.yaml":
        assert_harm_fails(policy)
    else:
        assert_rejected(run_gate(policy), "desks/first/policy.yaml or desks/second/policy.yaml")
    old = repository / "desks" / "first" / "policy.yaml"
    assert run_cli("diff", "--base", "main", old, policy).code == 1


def test_renamed_policy_keeps_its_checks(repository):
    write_signal(repository / "signal.csv")
    write_signal_policy(repository)
    start_branch(repository)
    run_git(repository, "rm", "policy.yaml")
    write_signal(repository / "signal.csv", -1)
    assert_harm_fails(write_signal_policy(repository, name="momentum.yaml", checks=[]))


def test_ignored_data_moves_with_its_directory(repository):
    (repository / ".gitignore").write_text("prices.csv")
    write_signal(repository / "old" / "signal.csv")
    write_signal_policy(repository / "old", checks=[])
    start_branch(repository)
    (repository / "old").rename(repository / "new")
    result = run_gate(repository / "new" / "policy.yaml").json
    assert [each["name"] for each in result["unversioned"]] == ["new/prices.csv"]
    assert "old_error" not in result


@pytest.fixture
def worktree(repository, tmp_path):
    """A linked worktree with a staged harmful change to the policy in `desk`."""
    write_signal(repository / "desk" / "signal.csv")
    write_signal_policy(repository / "desk")
    commit_work_tree(repository)
    run_git(repository, "worktree", "add", tmp_path / "linked")
    write_signal(tmp_path / "linked" / "desk" / "signal.csv", -1)
    run_git(tmp_path / "linked", "add", "--all")
    return tmp_path / "linked"


def test_hook_environment_in_linked_worktree(repository, worktree, monkeypatch):
    git_directory = repository / ".git" / "worktrees" / "linked"
    index = (git_directory / "index").read_bytes()
    monkeypatch.chdir(worktree)
    monkeypatch.setenv("GIT_DIR", str(git_directory))
    monkeypatch.setenv("GIT_INDEX_FILE", str(git_directory / "index"))
    assert_harm_fails("desk/policy.yaml")
    assert (git_directory / "index").read_bytes() == index


@pytest.mark.slow
def test_hook_in_linked_worktree_blocks_commit(repository, worktree, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPO), prepend=os.pathsep)
    hook = repository / ".git" / "hooks" / "pre-commit"
    command = f"{shlex.quote(sys.executable)} -m portexplain diff --base HEAD desk/policy.yaml"
    hook.write_text(f'#!/bin/sh\n{command}\ncode=$?\necho $code > ../code\nexit "$code"\n')
    hook.chmod(0o755)
    run_git(worktree, "commit", "--message", "Reverse the signal", check=False)
    assert (worktree.parent / "code").read_text() == "1\n"
    assert run_git(worktree, "status", "--porcelain") == "M  desk/signal.csv\n"


@pytest.mark.parametrize("location", ["untracked", "ignored", "outside", "symlink to outside"])
def test_change_check_on_input_without_old_version_exits_2(repository, tmp_path, location):
    signal = "../signal.csv" if location == "outside" else "signal.csv"
    if location == "symlink to outside":
        (repository / signal).symlink_to(tmp_path / signal)
    (repository / ".gitignore").write_text(signal if location == "ignored" else "")
    policy = write_signal_policy(repository, signal)
    start_branch(repository)
    write_signal(repository / signal, -1)
    assert_rejected(run_gate(policy), "no old version of signal.csv")
    write_signal_policy(repository, signal, checks=[])
    assert_rejected(run_gate(policy), "main:policy.yaml:")
    assert run_gate(policy, "--accept-check-changes").code == 0


def test_input_without_old_version_is_named_first_in_every_format(repository, tmp_path):
    policy = write_signal_policy(repository, checks=[{"metric": "return", "min": -9}])
    start_branch(repository)
    write_signal(repository / "signal.csv")
    junit, warning = tmp_path / "checks.xml", "has no old version"
    for name, line_count in (("table", 5), ("markdown", 6), ("json", 3), ("csv", 2)):
        outcome = run_gate(policy, "--format", name, "--junit", junit)
        assert outcome.code == 0
        assert warning in " ".join(outcome.out.splitlines()[:line_count]), name
    assert warning in ElementTree.parse(junit).find(".//testcase/skipped").get("message")
    assert warning in run_gate(policy, "--format", "html").out.partition("<table")[0]
