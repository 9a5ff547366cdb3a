"""With `--no-python`, a policy reads no file outside its repository or directory."""

import pytest

from portexplain import load_spec
from portexplain.errors import InputError
from tests.git_support import (
    commit_work_tree,
    create_repository,
    run_gate,
    run_git,
    start_branch,
    write_signal,
    write_signal_policy,
)
from tests.support import run_cli


@pytest.fixture
def directory(tmp_path):
    """A policy's directory in a repository, beside which lies private/signal.csv."""
    write_signal(tmp_path / "private" / "signal.csv")
    directory = create_repository(tmp_path / "repository") / "desk"
    write_signal(directory / "signal.csv")
    return directory


def assert_refused(policy):
    load_spec(policy)
    with pytest.raises(InputError, match="allow_python=False"):
        load_spec(policy, allow_python=False)


@pytest.mark.parametrize("path", ["../../private/signal.csv", "link.csv", "../.git/config"])
def test_file_outside_repository_is_refused(directory, tmp_path, path):
    (directory / "link.csv").symlink_to(tmp_path / "private" / "signal.csv")
    assert_refused(write_signal_policy(directory, path))
    assert_refused(write_signal_policy(directory, attribution={"groups": path}))


@pytest.mark.parametrize("target", ["private", "private/signal.csv"])
def test_symlink_inside_data_directory_is_refused(directory, tmp_path, target):
    (directory / "prices" / "2021").mkdir(parents=True)
    (directory / "prices" / "2021" / "AAA.csv").symlink_to(tmp_path / target)
    assert_refused(write_signal_policy(directory, data={"prices": "prices"}))


def test_policy_symlink_out_of_repository_is_refused(directory, tmp_path):
    (directory / "policy.yaml").symlink_to(write_signal_policy(tmp_path / "private"))
    assert_refused(directory / "policy.yaml")


def test_root_is_repository_or_else_policy_directory(directory, tmp_path):
    load_spec(write_signal_policy(directory / "inner", "../signal.csv"), allow_python=False)
    load_spec(write_signal_policy(tmp_path / "private"), allow_python=False)
    assert_refused(write_signal_policy(tmp_path / "private" / "inner", "../signal.csv"))


def test_policy_in_submodule_may_read_superproject(directory, tmp_path):
    origin = create_repository(tmp_path / "origin")
    write_signal_policy(origin, "../signal.csv")
    commit_work_tree(origin)
    run_git(directory, "submodule", "add", origin, "module")
    assert load_spec(directory / "module" / "policy.yaml", allow_python=False).list_files()


@pytest.mark.parametrize(
    "command", ["attribute", "backtest", "select", "sensitivity", "benchmark", "validate"]
)
def test_every_command_refuses(directory, command):
    policy = write_signal_policy(directory, "../../private/signal.csv")
    outcome = run_cli(command, policy, "--no-python")
    assert outcome.code == 2
    assert "data must lie in the repository" in outcome.out + outcome.err


@pytest.mark.parametrize("target", ["signal.csv", "../../private/signal.csv"])
def test_old_version_is_confined_by_its_own_symlinks(directory, target):
    (directory / "link.csv").symlink_to(target)
    policy = write_signal_policy(directory, "link.csv", checks=[])
    start_branch(directory)
    (directory / "link.csv").unlink()
    write_signal(directory / "link.csv", -1)
    assert run_gate(policy, "--no-python").code == (0 if target == "signal.csv" else 2)
