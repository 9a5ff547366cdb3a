"""Behaviour of real processes: imports, pipes, SIGKILL and concurrent runs."""

import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys

import pytest

from portexplain.cache import keys, store
from tests.support import make_random_prices, run_cli, write_policy

COMMAND = (sys.executable, "-m", "portexplain")
NUMERICS = {"cvxportfolio", "cvxpy", "matplotlib", "numba", "numpy", "pandas", "pyarrow", "scipy"}
SAMPLED = ("--format", "json", "--estimator", "permutation", "--budget", 900, "--jobs", 1)

# Forking avoids several seconds of imports per run.
forks = pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def list_imports(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def start_process(target, *arguments):
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.start()
    return process


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path, make_random_prices(list("ABCDEFGHIJKL")))


def test_help_imports_nothing_heavy():
    imported = list_imports("--help")
    assert "typer" in imported
    assert not imported & (NUMERICS | {"pydantic"})


def test_unchanged_rerun_imports_no_numerics(tmp_path):
    policy = write_policy(tmp_path)
    # The source may have been edited since the tests began.
    keys.compute_source_digest.cache_clear()
    run_cli("attribute", policy)
    assert not list_imports("attribute", policy) & NUMERICS


def test_closed_pipe_exits_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "cache"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_disk_under_standard_output_exits_4():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "cache"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 4
    assert done.stderr == "Error: Cannot write the result: No space left on device.\n"


def kill_during_fifth_write(policy):
    writes = []

    class Doomed(sqlite3.Connection):
        def execute(self, statement, *values):
            super().execute("PRAGMA cache_size = 1")  # so that the write reaches the file
            cursor = super().execute(statement, *values)
            writes.extend([statement] * statement.startswith("INSERT"))
            if len(writes) == 5:
                os.kill(os.getpid(), signal.SIGKILL)
            return cursor

    store.sqlite3.connect = lambda path, timeout: Doomed(path, timeout=timeout)
    run_cli("attribute", policy, *SAMPLED)


@forks
def test_run_killed_during_cache_write_resumes_to_same_result(policy):
    expected = run_cli("attribute", policy, *SAMPLED, "--no-cache")
    victim = start_process(kill_during_fifth_write, policy)
    victim.join(60)
    assert victim.exitcode == -signal.SIGKILL
    resumed = run_cli("attribute", policy, *SAMPLED)
    assert resumed.out == expected.out
    assert "read 0 from" not in resumed.err
    assert "Warning" not in resumed.err


@forks
def test_concurrent_runs_on_one_cache_agree(policy, tmp_path):
    expected = run_cli("attribute", policy, *SAMPLED, "--no-cache").out
    outputs = [tmp_path / f"{number}.json" for number in range(8)]
    for process in [
        start_process(run_cli, "attribute", policy, *SAMPLED, "-o", each) for each in outputs
    ]:
        process.join(120)
    assert {output.read_text() for output in outputs} == {expected}
    assert run_cli("attribute", policy, *SAMPLED).out == expected
