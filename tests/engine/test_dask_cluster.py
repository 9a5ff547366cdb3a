"""A real Dask scheduler and two worker processes on loopback."""

import itertools
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
from numpy.testing import assert_array_equal

from portexplain.engine import selection
from portexplain.engine.interface import UndefinedPayoffError
from portexplain.engine.selection import open_engine
from portexplain.errors import InputError, RunError
from tests.engine.scenario import Scenario, make_scenario
from tests.support import OBJECTIVE, STOCKS, replace_sections, write_policy

distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("portexplain.engine.dask_cluster")

RIDGE = """
import cvxportfolio as cvx
import cvxpy as cp

class Ridge(cvx.costs.Cost):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return cp.sum_squares(w_plus[:-1])
"""
READING_RULE = """
import sys
from pathlib import Path
import cvxportfolio as cvx

def build_policy(present):
    if "worker" in sys.argv:
        Path(__file__).with_name("leverage.cfg").read_text()
    return cvx.Uniform()
"""


@contextmanager
def start_dask(directory, *arguments):
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scheduler")
    scheduler_file = directory / "scheduler.json"
    with start_dask(directory, "scheduler", "--port", "0", "--scheduler-file", scheduler_file):
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}")
        )
        yield json.loads(scheduler_file.read_text())["address"]


def test_scheduler_without_workers_raises_run_error(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.2)
    case = make_scenario(tmp_path)
    with pytest.raises(RunError, match=r"no workers.*dask worker tcp://"):
        open_engine(case.problem, "cvxportfolio", scheduler=address)


def test_results_equal_local_run_when_worker_is_killed(address, tmp_path, monkeypatch):
    policy_directory = tmp_path / "desk"
    policy_directory.mkdir()
    (policy_directory / "own.py").write_text(RIDGE)
    case = make_scenario(
        policy_directory, objective=OBJECTIVE | {"own": {"type": "own:Ridge", "weight": 1e-3}}
    )
    shutil.rmtree(policy_directory)  # Workers must not need the user's files.
    coalitions = case.make_coalitions(*itertools.combinations([*STOCKS, "cap"], 2))

    with ExitStack() as stack:
        options = ("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        workers = [stack.enter_context(start_dask(tmp_path, *options)) for _ in range(2)]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=90)

        for name, progress in [("auto", None), ("cvxportfolio", lambda _: workers[0].kill())]:
            local = open_engine(case.problem, name, jobs=1).run(coalitions)
            engine = open_engine(case.problem, name, scheduler=address)
            stack.callback(engine.close)
            assert_array_equal(engine.run(coalitions, progress=progress).returns, local.returns)
        assert len(client.nthreads()) == 1

        with pytest.raises(UndefinedPayoffError, match="unbounded"):
            engine.run(case.make_coalitions(["risk", "own", "cap", "leverage"]))

        def count_plugins():
            (plugins,) = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
            return sum(name.startswith("portexplain") for name in plugins)

        plugin_count = count_plugins()
        engine.close()
        wait_until(lambda: count_plugins() == plugin_count - 1)

        monkeypatch.setattr(cluster, "compute_source_digest", lambda: "edited")
        engine = open_engine(case.problem, scheduler=address)
        stack.callback(engine.close)
        with pytest.raises(RunError, match=r"\(source edited\)\. Install the same commit"):
            engine.run(coalitions)


@pytest.mark.slow
def test_file_that_only_a_worker_reads_is_recorded(address, tmp_path):
    (tmp_path / "own.py").write_text(READING_RULE)
    (tmp_path / "leverage.cfg").write_text("0.5")
    policy = replace_sections(write_policy(tmp_path), policy={"python": "own:build_policy"})
    case = Scenario.load(policy)
    (log,) = case.problem.access_logs
    options = ("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
    with start_dask(tmp_path, *options), case.problem.run_user_code():
        engine = open_engine(case.problem, "cvxportfolio", scheduler=address)
        assert tmp_path / "leverage.cfg" not in log.list_files()
        with closing(engine):
            engine.run(case.make_coalitions(STOCKS[:1], STOCKS[1:2]))
    assert tmp_path / "leverage.cfg" in log.list_files()


@pytest.fixture
def closed_port():
    """A loopback port that this test holds, and on which nothing listens."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def test_unreachable_scheduler_raises_run_error(tmp_path, monkeypatch, closed_port):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.3)
    case, address = make_scenario(tmp_path), f"tcp://127.0.0.1:{closed_port}"
    with pytest.raises(RunError, match=f"No Dask scheduler answered at {address}"):
        open_engine(case.problem, "cvxportfolio", scheduler=address)


@pytest.mark.parametrize("template", ["tpc://127.0.0.1:{}", "tcp://127.0.0.1:{}x"])
def test_malformed_address_raises_input_error(tmp_path, template, closed_port):
    case = make_scenario(tmp_path)
    with pytest.raises(InputError, match="tcp://HOST:PORT"):
        open_engine(case.problem, "cvxportfolio", scheduler=template.format(closed_port))


def test_missing_dask_error_names_optional_dependency(tmp_path, monkeypatch, closed_port):
    monkeypatch.setattr(selection, "find_spec", lambda name: None)
    case = make_scenario(tmp_path)
    with pytest.raises(InputError, match=r"portexplain\[dask\]"):
        open_engine(case.problem, scheduler=f"tcp://127.0.0.1:{closed_port}")
