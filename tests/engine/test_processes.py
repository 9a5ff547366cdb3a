"""Slow backtests over several processes."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from numpy.testing import assert_array_equal

from portexplain.engine import processes
from portexplain.engine.interface import UndefinedPayoffError
from portexplain.engine.selection import open_engine
from tests.engine.scenario import make_scenario, write_scenario
from tests.support import CONSTRAINTS

# No `if __name__ == "__main__"`, as in most users' scripts.
SCRIPT = """
import signal
import sys
import portexplain
from portexplain.engine import processes

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
processes.MIN_SECONDS_FOR_POOL = -1
game = portexplain.load_game(sys.argv[1], engine="cvxportfolio", cache=False, jobs=2)
print("started", flush=True)
try:
    while True:
        game([[row != column for column in range(len(game.players))] for row in range(6)])
        print("evaluated", flush=True)
except KeyboardInterrupt:
    sys.exit()
"""


def test_workers_return_same_results_and_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MIN_SECONDS_FOR_POOL", -1)
    case = make_scenario(tmp_path, constraints=CONSTRAINTS)
    coalitions, steps = case.make_coalitions([], ["AAA"], ["BBB", "cap"], ["CCC"], ["risk"]), []
    alone = open_engine(case.problem, "cvxportfolio", jobs=1).run(coalitions)
    engine = open_engine(case.problem, "cvxportfolio", jobs=2)
    assert_array_equal(engine.run(coalitions, progress=steps.append).returns, alone.returns)
    assert steps == [1] * 5

    unbounded = ["risk", "cap", "leverage"]
    with pytest.raises(UndefinedPayoffError, match="unbounded") as raised:
        engine.run(case.make_coalitions([], [*unbounded, "DDD"], unbounded))
    assert raised.value.coalition.stocks.tolist() == [[True, True, True, False]]


def test_short_run_starts_no_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MIN_SECONDS_FOR_POOL", 600)
    case, before = make_scenario(tmp_path), set(psutil.Process().children())
    engine = open_engine(case.problem, "cvxportfolio", jobs=2)
    assert len(engine.run(case.make_coalitions([], ["AAA"], ["BBB"])).returns) == 3
    assert set(psutil.Process().children()) <= before


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("ending", ["kill", "ctrl-c"])
def test_unguarded_script_runs_once_and_terminates_workers(tmp_path, ending):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", write_scenario(tmp_path)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as script:
        try:
            lines = [script.stdout.readline() for _ in range(2)]
            assert lines == ["started\n", "evaluated\n"]
            children = psutil.Process(script.pid).children(recursive=True)
            assert len(children) >= 2
            if ending == "ctrl-c":
                os.killpg(script.pid, signal.SIGINT)
                assert "Traceback" not in script.communicate(timeout=60)[1]
        finally:
            script.kill()
    deadline = time.monotonic() + 60
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_alive, children))
