"""With `diff --base`, a reader that no hook sees cannot give the old version a new file."""

import os
import shutil
import sqlite3
import sys
import textwrap
from contextlib import closing

import pandas as pd
import pytest

from portexplain.engine import processes
from portexplain.tracing.open_monitor import OpenMonitor
from tests.git_support import (
    CHANGE_CHECK,
    commit_work_tree,
    create_repository,
    run_gate,
    run_git,
    start_branch,
)
from tests.support import replace_sections, write_policy

MODULE = """
import os, sqlite3, subprocess, sys
from pathlib import Path
import cvxportfolio as cvx
ROOT, HERE = os.environ["DESK"], os.path.dirname(__file__)

def run_shell(command):
    return subprocess.check_output(command, shell=True)
{setup}
def build(present):
    return cvx.Uniform(float(LEVERAGE))
"""
requires_inotify = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    directory = create_repository(tmp_path / "repository")
    (directory / "data").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("DESK", str(directory))
    return directory


@pytest.fixture
def without_inotify(monkeypatch):
    monkeypatch.setattr(OpenMonitor, "read_events", lambda self: None)


def write_rule(directory, setup, checks=(CHANGE_CHECK,)):
    """Write a policy of equal weights at the LEVERAGE that `setup` assigns."""
    (directory / "rule.py").write_text(MODULE.format(setup=textwrap.dedent(setup)))
    path = write_policy(directory, checks=list(checks))
    return replace_sections(path, policy={"python": "rule:build"})


def write_leverage(path, leverage):
    if path.suffix == ".parquet":
        pd.DataFrame({"leverage": [leverage]}).to_parquet(path)
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"PRAGMA user_version = {int(100 * leverage)}")
    else:
        path.write_text(f"LEVERAGE = {leverage}" if path.suffix == ".py" else f"{leverage}\n")


def assert_refused(policy, name, cause):
    outcome = run_gate(policy)
    assert outcome.code == 2, outcome.err
    message = " ".join(outcome.err.split())
    assert "no old version of" in message
    assert f" {name} (" in message, message
    assert cause in message


READ_ABSOLUTE = "LEVERAGE = run_shell(f'cat {ROOT}/data/leverage.cfg')"
READ_BESIDE_MODULE = "LEVERAGE = run_shell(f'cat {HERE}/data/leverage.cfg')"
# By the name of the file in data/.
READERS = {
    "leverage.parquet": """
        import pyarrow.parquet as pq
        LEVERAGE = pq.ParquetFile(f"{ROOT}/data/leverage.parquet").read()["leverage"][0].as_py()
    """,
    "leverage.db": """
        database = sqlite3.connect(":memory:")
        database.execute("ATTACH ? AS other", [f"{ROOT}/data/leverage.db"])
        LEVERAGE = database.execute("PRAGMA other.user_version").fetchone()[0] / 100
        database.close()
    """,
    "leverage.cfg": READ_ABSOLUTE,
    # The new version's run has compiled it, so only its bytecode is opened.
    "leverage.py": """
        script = "import leverage; print(leverage.LEVERAGE)"
        command = [sys.executable, "-E", "-S", "-c", script]
        LEVERAGE = subprocess.check_output(command, cwd=f"{ROOT}/data")
    """,
}


@requires_inotify
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "leverage.parquet" else pytest.mark.slow)
        for name in READERS
    ],
)
def test_computed_absolute_path_to_a_changed_file_exits_2(repository, name):
    policy = write_rule(repository, READERS[name])
    write_leverage(repository / "data" / name, 1)
    start_branch(repository)
    write_leverage(repository / "data" / name, 0.25)
    assert_refused(policy, f"data/{name}", "opens the present one")


@requires_inotify
@pytest.mark.slow
@pytest.mark.parametrize("setup", [READ_ABSOLUTE, READ_BESIDE_MODULE])
def test_unrelated_changes_pass(repository, setup):
    policy = write_rule(repository, f"{setup}\nrun_shell(f'echo read >> {{ROOT}}/reads.log')")
    for name in ("leverage.cfg", "edited.cfg", "deleted.cfg"):
        write_leverage(repository / "data" / name, 1)
    shutil.copy(repository / "prices.csv", repository / "data")
    (repository / "loop").symlink_to("loop")
    start_branch(repository)
    for name in ("edited.cfg", "added.cfg"):
        write_leverage(repository / "data" / name, 0.25)
    if setup == READ_BESIDE_MODULE:  # Code with an absolute path may have looked for these.
        (repository / "data" / "prices.csv").unlink()
        (repository / "data" / "deleted.cfg").unlink()
    commit_work_tree(repository)
    outcome = run_gate(policy)
    assert outcome.code == 0, outcome.err


@requires_inotify
@pytest.mark.slow
def test_deleted_file_with_a_computed_name_and_a_default_exits_2(repository):
    setup = """
        commands = (f"cat {ROOT}/data/{index}.cfg || echo 0" for index in range(2))
        LEVERAGE = sum(float(run_shell(command)) for command in commands)
    """
    policy = write_rule(repository, setup)
    write_leverage(repository / "data" / "0.cfg", 0.25)
    write_leverage(repository / "data" / "1.cfg", 0.75)
    start_branch(repository)
    (repository / "data" / "1.cfg").unlink()
    assert_refused(policy, "data/1.cfg", "it is deleted")


@requires_inotify
@pytest.mark.slow
@pytest.mark.parametrize("name", ["f'{1}.cfg'", "Path('name.txt').read_text()"])
def test_deletion_of_the_only_input_exits_2(repository, name):
    setup = f"NAME = {name}\nLEVERAGE = run_shell(f'cat {{ROOT}}/data/{{NAME}} || echo 0.25')"
    policy = write_rule(repository, setup)
    (repository / "name.txt").write_text("1.cfg")
    write_leverage(repository / "data" / "1.cfg", 1)
    start_branch(repository)
    (repository / "data" / "1.cfg").unlink()
    assert_refused(policy, "data/1.cfg", "it is deleted")


@requires_inotify
@pytest.mark.slow
def test_file_that_another_process_opens_once_is_no_input(repository, monkeypatch):
    policy = write_rule(repository, READ_BESIDE_MODULE)
    write_leverage(path := repository / "data" / "leverage.cfg", 1)
    start_branch(repository)
    write_leverage(path, 0.25)
    call, pending_reads = processes.call_in_new_process, [path]

    def read_and_call(function):
        if pending_reads:
            pending_reads.pop().read_bytes()
        return call(function)

    monkeypatch.setattr(processes, "call_in_new_process", read_and_call)
    assert (run_gate(policy).code, pending_reads) == (1, [])


@requires_inotify
@pytest.mark.slow
def test_without_a_change_check_the_file_is_named(repository):
    policy = write_rule(repository, READ_ABSOLUTE, checks=())
    write_leverage(repository / "data" / "leverage.cfg", 1)
    start_branch(repository)
    write_leverage(repository / "data" / "leverage.cfg", 0.25)
    outcome = run_gate(policy)
    assert outcome.code == 0
    assert [each["name"] for each in outcome.json["unversioned"]] == ["data/leverage.cfg"]


@requires_inotify
@pytest.mark.slow
@pytest.mark.parametrize("directory", [".", "data"])
@pytest.mark.parametrize(("name", "cause"), [("3.cfg", "the present one"), ("2.cfg", "is deleted")])
def test_added_or_deleted_match_of_an_absolute_glob_exits_2(repository, directory, name, cause):
    command = f"cat {{ROOT}}/{directory}/*.cfg | tail -n 1"
    policy = write_rule(repository, f"LEVERAGE = run_shell(f'{command}')")
    write_leverage(repository / directory / "1.cfg", 0.25)
    write_leverage(repository / directory / "2.cfg", 1)
    start_branch(repository)
    if (path := repository / directory / name).exists():
        path.unlink()
    else:
        write_leverage(path, 0.25)
    commit_work_tree(repository)
    assert_refused(policy, path.relative_to(repository), cause)


@requires_inotify
@pytest.mark.slow
@pytest.mark.parametrize("link", ["data", "data/leverage.cfg"])
def test_retargeted_symlink_exits_2(repository, link):
    policy = write_rule(repository, READ_ABSOLUTE)
    for name, leverage in (("high", 1), ("low", 0.25)):
        (repository / name).mkdir()
        write_leverage(repository / name / "leverage.cfg", leverage)
    if link == "data":
        (repository / "data").rmdir()
    (repository / link).symlink_to(repository / link.replace("data", "high"))
    start_branch(repository)
    (repository / link).unlink()
    (repository / link).symlink_to(repository / link.replace("data", "low"))
    assert_refused(policy, link, "opens the present one")


@requires_inotify
@pytest.mark.slow
def test_ignored_file_exits_2(repository):
    (repository / ".gitignore").write_text("data")
    policy = write_rule(repository, READ_BESIDE_MODULE)
    write_leverage(repository / "data" / "leverage.cfg", 1)
    start_branch(repository)
    assert_refused(policy, "data/leverage.cfg", "it is untracked, ignored")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["cat {ROOT}/data/lev*.cfg", "cat {ROOT}/data/leverage.cfg || echo 0.25"]
)
def test_deleted_file_exits_2(repository, command):
    guard = "assert all(path.is_file() for path in Path(ROOT, 'data').iterdir())"
    write_rule(repository, f"{guard}\nLEVERAGE = run_shell(f'{command}')")
    write_leverage(repository / "data" / "leverage.cfg", 1)
    start_branch(repository)
    (repository / "data" / "leverage.cfg").unlink()
    assert_refused(write_rule(repository, "LEVERAGE = 0.25"), "data/leverage.cfg", "it is deleted")


@requires_inotify
@pytest.mark.slow
def test_reads_after_a_failure_in_the_second_process_are_not_assumed_absent(
    repository, monkeypatch
):
    monkeypatch.setenv("FIRST_PROCESS", str(os.getpid()))
    setup = f"assert os.environ['FIRST_PROCESS'] == str(os.getpid())\n{READ_ABSOLUTE}"
    policy = write_rule(repository, setup)
    write_leverage(repository / "data" / "leverage.cfg", 1)
    start_branch(repository)
    write_leverage(repository / "data" / "leverage.cfg", 0.25)
    assert_refused(policy, "data/leverage.cfg", "in a second process")


@requires_inotify
@pytest.mark.slow
def test_old_version_that_cannot_run_is_still_skipped(repository):
    write_rule(repository, "import uninstalled_package")
    (repository / "requirements.txt").write_text("uninstalled_package")
    start_branch(repository)
    (repository / "requirements.txt").write_text("")
    outcome = run_gate(write_rule(repository, "LEVERAGE = 1"))
    assert (outcome.code, outcome.json["checks"][0]["status"]) == (0, "skipped")


@pytest.mark.slow
def test_without_inotify_a_changed_file_exits_2(repository, without_inotify):
    setup = f"assert os.path.exists(ROOT + '/data/leverage.cfg')\n{READ_ABSOLUTE}"
    policy = write_rule(repository, setup)
    write_leverage(repository / "data" / "leverage.cfg", 1)
    (repository / "README.md").write_text("Notes")
    start_branch(repository)
    (repository / "README.md").write_text("Edited notes")
    assert run_gate(policy).code == 0
    write_leverage(repository / "data" / "leverage.cfg", 0.25)
    assert_refused(policy, "data/leverage.cfg", "with inotify")


@pytest.mark.slow
def test_without_inotify_a_file_that_is_also_read_from_the_commit_exits_2(
    repository, without_inotify
):
    policy = write_rule(repository, f"{READ_BESIDE_MODULE}\n{READ_ABSOLUTE}")
    write_leverage(repository / "data" / "leverage.cfg", 1)
    start_branch(repository)
    write_leverage(repository / "data" / "leverage.cfg", 0.25)
    assert_refused(policy, "data/leverage.cfg", "with inotify")


@pytest.mark.slow
def test_without_inotify_an_added_file_exits_2(repository, without_inotify):
    policy = write_rule(repository, "LEVERAGE = run_shell(f'cat {ROOT}/data/* | tail -n 1')")
    write_leverage(repository / "data" / "1.cfg", 1)
    start_branch(repository)
    write_leverage(repository / "data" / "2.cfg", 0.25)
    commit_work_tree(repository)
    assert_refused(policy, "data/2.cfg", "with inotify")


@pytest.mark.slow
def test_without_inotify_an_edit_to_the_source_is_judged(repository, without_inotify):
    write_rule(repository, "LEVERAGE = run_shell('echo 1')")
    start_branch(repository)
    assert run_gate(write_rule(repository, "LEVERAGE = run_shell('echo 0.25')")).code == 1


@pytest.mark.slow
def test_module_in_a_missing_submodule_exits_2(repository, tmp_path):
    origin = create_repository(tmp_path / "origin")
    write_leverage(origin / "leverage.py", 1)
    commit_work_tree(origin)
    run_git(repository, "submodule", "add", origin, "vendor")
    write_rule(repository, "sys.path.insert(0, f'{HERE}/vendor')\nfrom leverage import LEVERAGE")
    start_branch(repository)
    run_git(repository, "rm", "vendor")
    shutil.rmtree(repository / ".git" / "modules")
    assert_refused(write_rule(repository, "LEVERAGE = 0.25"), "vendor", "commit is missing")
