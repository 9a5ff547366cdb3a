"""Helpers for tests in temporary git repositories, and a policy that a reversed signal harms."""

import subprocess

from tests.support import OBJECTIVE, make_random_prices, run_cli, write_policy

CHANGE_CHECK = {"metric": "return", "change": "total", "min": -0.02}
GIT_SETTINGS = (
    *("user.name=Test", "user.email=test@example.com", "commit.gpgsign=false"),
    *("init.defaultBranch=main", "protocol.file.allow=always"),
)


def run_git(directory, *arguments, check=True):
    settings = [part for setting in GIT_SETTINGS for part in ("-c", setting)]
    command = ["git", "-C", directory, *settings, *arguments]
    return subprocess.run(command, check=check, capture_output=True, text=True).stdout


def commit_work_tree(directory):
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--message", "Change the policy")


def create_repository(directory):
    directory.mkdir(parents=True)
    run_git(directory, "init")
    return directory


def start_branch(directory):
    """Commit the work tree to main, and switch to a new branch."""
    commit_work_tree(directory)
    run_git(directory, "switch", "--create", "feature")


def write_signal(path, sign=1):
    """Write a forecast that has the sign of each next return or, with `sign` -1, the opposite."""
    returns = make_random_prices().pct_change().shift(-1).fillna(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    (0.002 * sign * (returns > 0).replace({True: 1, False: -1}).astype(float)).to_csv(path)
    return path


def write_signal_policy(directory, signal="signal.csv", **sections):
    alpha = {"type": "ReturnsForecast", "r_hat": {"file": str(signal)}}
    defaults = {"objective": OBJECTIVE | {"alpha": alpha}, "checks": [CHANGE_CHECK]}
    directory.mkdir(parents=True, exist_ok=True)
    return write_policy(directory, **defaults | sections)


def run_gate(policy, *options):
    """Run `diff --base main`, with JSON output unless `options` name another format."""
    return run_cli("diff", "--base", "main", policy, "--jobs", 1, "--format", "json", *options)


def list_edits(outcome):
    return [player["name"] for player in outcome.json["players"]]
