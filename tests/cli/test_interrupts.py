"""SIGINT and SIGTERM, sent to this process at chosen points of a command."""

import signal
import threading

import pytest

import portexplain
from portexplain.analysis import select, verification
from portexplain.cli import destinations
from portexplain.engine.batch.engine import BatchEngine
from portexplain.games.execution import ProgressReporter
from portexplain.games.policy import PolicyGame
from tests.support import CONSTRAINTS, make_random_prices, run_cli, write_policy

SAMPLED = ("--estimator", "permutation", "--budget", 2000, "--format", "json", "--no-cache")
PASSING_CHECK = [{"metric": "drawdown", "min": -0.9}]


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A background job inherits SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def large_policy(tmp_path):
    constraints = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.05}}
    prices = make_random_prices(list("ABCDEFGHIJKLMNOP"))
    return write_policy(tmp_path, prices, constraints=constraints, checks=PASSING_CHECK)


def signal_before_call(monkeypatch, owner, name, number=signal.SIGTERM, call_index=0):
    original, calls = getattr(owner, name), []

    def send_then_call(*arguments, **options):
        calls.append(None)
        if len(calls) == call_index + 1:
            signal.raise_signal(number)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, send_then_call)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_estimate_is_printed_while_engine_is_blocked(large_policy, monkeypatch, number, code):
    run, batch_sizes, release = BatchEngine.run, [], threading.Event()
    junit = large_policy.with_name("checks.xml")

    def block_in_late_batch(engine, coalitions, *arguments):
        batch_sizes.append(len(coalitions))
        if sum(batch_sizes) < 1200:
            return run(engine, coalitions, *arguments)
        assert threading.current_thread() is not threading.main_thread()
        signal.raise_signal(number)
        release.wait(60)
        batch_sizes.clear()
        return None

    monkeypatch.setattr(BatchEngine, "run", block_in_late_batch)
    outcome = run_cli("attribute", large_policy, *SAMPLED, "--junit", junit)
    assert batch_sizes, "the command waited for the engine"
    release.set()
    assert (outcome.code, outcome.json["run"]["stopped"]) == (code, "interrupted")
    assert outcome.json["checks"][0]["status"] == "passed"
    assert 'errors="1"' in junit.read_text()
    assert "Interrupted" in outcome.err


def test_signal_before_any_estimate_prints_message(tmp_path, monkeypatch):
    signal_before_call(monkeypatch, PolicyGame, "run_backtests")
    outcome = run_cli("attribute", write_policy(tmp_path))
    assert (outcome.code, outcome.out) == (143, "")
    assert outcome.err.startswith("Interrupted before there was a result")


def test_signal_during_verification_keeps_shares(tmp_path, monkeypatch):
    signal_before_call(monkeypatch, verification, "verify_coalitions")
    outcome = run_cli("attribute", write_policy(tmp_path), "--verify", 1, "--format", "json")
    assert (outcome.code, outcome.json["exact"]) == (143, True)
    assert "verification" not in outcome.json["run"]


def test_signal_during_output_completes_it(tmp_path, monkeypatch):
    signal_before_call(monkeypatch, destinations, "write_text")
    outcome = run_cli("attribute", write_policy(tmp_path), "--format", "json")
    assert (outcome.code, outcome.json["run"]["stopped"]) == (143, "exact")


def test_interrupted_select_prints_drops_so_far(tmp_path, monkeypatch):
    prices = make_random_prices()
    prices.loc["2021-06-03":, ["AAA", "BBB"]] *= 0.9
    alpha = {"type": "ReturnsForecast", "r_hat": 0.01}
    policy = write_policy(tmp_path, prices, objective={"alpha": alpha})
    options = ("--metric", "return", "--players", "stocks", "--format", "json")
    complete = run_cli("select", policy, *options).json
    signal_before_call(monkeypatch, select, "_estimate_shares", call_index=1)
    outcome = run_cli("select", policy, *options)
    assert (outcome.code, outcome.json["interrupted"]) == (143, True)
    assert len(complete["steps"]) > 2
    assert outcome.json["steps"] == complete["steps"][:2]


def test_library_result_has_nonzero_exit_code(tmp_path, monkeypatch):
    def interrupt_after_sampling(reporter, description, total=None):
        if description.startswith("Leaving out"):
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressReporter, "start_stage", interrupt_after_sampling)
    result = portexplain.attribute(write_policy(tmp_path, checks=PASSING_CHECK), progress=False)
    assert (result.checks[0].status, result.exit_code) == ("passed", 130)
