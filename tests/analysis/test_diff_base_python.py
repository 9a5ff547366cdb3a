"""With `diff --base`, each version of the user's Python reads its own copy of every file."""

import sys

import pytest

from tests.git_support import (
    CHANGE_CHECK,
    commit_work_tree,
    create_repository,
    list_edits,
    run_gate,
    run_git,
    start_branch,
)
from tests.support import replace_sections, write_policy

MODULE = """
import os, sys
from pathlib import Path
import cvxportfolio as cvx

def build(present):
    return cvx.Uniform(float({expression}))
"""
BESIDE_MODULE = "Path(__file__).with_name('leverage' + '.cfg').read_text()"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The working directory, with a leverage of 1 in desk/leverage.cfg."""
    directory = create_repository(tmp_path / "repository")
    (directory / "desk").mkdir()
    (directory / "desk" / "leverage.cfg").write_text("1")
    monkeypatch.chdir(directory)
    return directory


def write_python_policy(directory, expression, module_directory=None):
    """Write a policy that holds equal weights at the leverage that `expression` evaluates to."""
    ((module_directory or directory) / "rule.py").write_text(MODULE.format(expression=expression))
    path = write_policy(directory, checks=[CHANGE_CHECK])
    return replace_sections(path, policy={"python": "rule:build"})


def assert_harm_fails(policy):
    outcome = run_gate(policy)
    assert (outcome.code, list_edits(outcome)) == (1, ["policy.python"]), outcome.err
    returns = outcome.json["metrics"]["return"]
    assert returns["full"] - 0.01 == pytest.approx((returns["baseline"] - 0.01) / 4, abs=1e-3)


@pytest.mark.parametrize(
    "expression",
    [
        BESIDE_MODULE,
        "open(os.path.join('desk', 'leverage.cfg')).read()",
        "open('{repository}/desk/leverage.cfg').read()",
        "next(Path(__file__).resolve().parent.glob('*.cfg')).read_text()",
    ],
    ids=["beside module", "working directory", "absolute", "glob"],
)
def test_change_through_opened_file_fails(repository, expression):
    expression = expression.format(repository=repository.as_posix())
    policy = write_python_policy(repository / "desk", expression)
    start_branch(repository)
    (repository / "README.md").write_text("Notes")
    assert list_edits(run_gate(policy)) == []
    (repository / "desk" / "leverage.cfg").write_text("0.25")
    assert_harm_fails(policy)


@pytest.mark.slow
def test_change_through_opened_symlink_fails(repository):
    (repository / "link").symlink_to("desk/leverage.cfg")
    (repository / "low.cfg").write_text("0.25")
    policy = write_python_policy(repository / "desk", "open('link').read()")
    start_branch(repository)
    (repository / "link").unlink()
    (repository / "link").symlink_to("low.cfg")
    assert_harm_fails(policy)


@pytest.mark.slow
def test_change_through_opened_submodule_file_fails(repository, tmp_path):
    origin = create_repository(tmp_path / "origin")
    (origin / "leverage.cfg").write_text("1")
    commit_work_tree(origin)
    run_git(repository, "submodule", "add", origin, "settings")
    policy = write_python_policy(repository / "desk", "open('settings/leverage.cfg').read()")
    start_branch(repository)
    (repository / "settings" / "leverage.cfg").write_text("0.25")
    commit_work_tree(repository / "settings")
    assert_harm_fails(policy)


def test_file_that_change_adds_is_hidden_from_old_version(repository):
    expression = "open('override').read() if os.path.exists('override') else 1"
    policy = write_python_policy(repository / "desk", expression)
    start_branch(repository)
    (repository / "override").write_text("0.25")
    commit_work_tree(repository)
    assert_harm_fails(policy)


@pytest.mark.parametrize("name", ["rule.py", "leverage.cfg"])
@pytest.mark.slow
def test_change_to_module_on_python_path_fails(repository, monkeypatch, request, name):
    (source := repository / "src").mkdir()
    (source / "leverage.cfg").write_text("1")
    policy = write_python_policy(repository / "desk", BESIDE_MODULE, source)
    monkeypatch.syspath_prepend(source)
    request.addfinalizer(lambda: sys.modules.pop("rule", None))
    start_branch(repository)
    if name != "rule.py":  # A process imports the present module only once.
        assert list_edits(run_gate(policy)) == []
    (source / name).write_text(MODULE.format(expression=0.25) if name == "rule.py" else "0.25")
    assert_harm_fails(policy)


@pytest.mark.parametrize("location", ["ignored", "ignored and moved", "outside"])
@pytest.mark.slow
def test_opened_file_without_old_version_exits_2(repository, location):
    (repository / ".gitignore").write_text("*.cfg")
    (repository.parent / "leverage.cfg").write_text("1")
    expression = "open('../leverage.cfg').read()" if location == "outside" else BESIDE_MODULE
    policy = write_python_policy(repository / "desk", expression)
    start_branch(repository)
    if location == "ignored and moved":
        policy = policy.parent.rename(repository / "team") / policy.name
    outcome = run_gate(policy)
    assert outcome.code == 2
    assert "no old version of" in outcome.err
    assert "leverage.cfg" in outcome.err


def test_deleted_file_with_missing_lfs_object_is_not_skipped(repository):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
    (repository / "desk" / "leverage.cfg").write_text(pointer)
    policy = write_python_policy(repository / "desk", BESIDE_MODULE)
    start_branch(repository)
    (repository / "desk" / "leverage.cfg").unlink()
    write_python_policy(repository / "desk", "0.25")
    outcome = run_gate(policy)
    assert (outcome.code, "Git LFS object is missing" in outcome.err) == (2, True)


def test_system_exit_fails_new_version_and_skips_old_one(repository):
    policy = write_python_policy(repository / "desk", "1")
    start_branch(repository)
    write_python_policy(repository / "desk", "sys.exit(0)")
    assert run_gate(policy).code == 4
    commit_work_tree(repository)
    run_git(repository, "branch", "--force", "main")
    write_python_policy(repository / "desk", "1")
    outcome = run_gate(policy)
    assert (outcome.code, outcome.json["checks"][0]["status"]) == (0, "skipped")
