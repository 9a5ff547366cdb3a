import errno
import logging
import os

import pytest
import typer

import portexplain
from portexplain.analysis.attribute import cached
from portexplain.cli.app import build_app
from portexplain.cli.output import log_to_stderr, write_atomically
from portexplain.flags import FLAGS
from tests.support import run_cli, write_policy


def test_version_flag_prints_version():
    assert run_cli("--version").out == f"portexplain {portexplain.__version__}\n"


@pytest.mark.parametrize(
    "options",
    [
        ("--budget", "x"),
        ("--estimator", "kernal"),
        ("--precision", 5),
        ("--metric", "alpha"),
        ("--plot", "chart.gif"),
        ("--output", "same", "--junit", "same"),
    ],
)
def test_bad_option_exits_2(tmp_path, options):
    outcome = run_cli("attribute", write_policy(tmp_path), *options)
    assert (outcome.code, outcome.out) == (2, "")


def test_unexpected_exception_exits_4(tmp_path, monkeypatch):
    monkeypatch.setattr(cached, "attribute_policy", lambda *_: 1 / 0)
    outcome = run_cli("attribute", write_policy(tmp_path))
    assert outcome.code == 4
    assert "ZeroDivisionError" in outcome.err


def test_unwritable_output_is_rejected_before_run(tmp_path):
    outcome = run_cli("attribute", write_policy(tmp_path), "-o", tmp_path / "missing" / "out.json")
    assert outcome.code == 4
    assert outcome.err.startswith(f"Error: Cannot write {tmp_path / 'missing' / 'out.json'}")


def test_full_disk_preserves_existing_output(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    target = tmp_path / "out.json"
    target.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(portexplain.RunError, match="No space left"):
        write_atomically(target, b"new")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(target, "old")]


def test_replaced_output_keeps_its_link_and_its_mode(tmp_path):
    target, link = tmp_path / "private.json", tmp_path / "link.json"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_shapley_stays_callable_beside_its_modules():
    import portexplain.shapley.api

    estimate = portexplain.shapley(lambda masks: masks @ [1.0, 2.0, 3.0], 3, seed=1)
    assert estimate.values[:, 0] == pytest.approx([1, 2, 3])
    assert portexplain.shapley.api.shapley.__name__ == "shapley"


def test_every_exported_name_exists():
    assert all(getattr(portexplain, name) for name in portexplain.__all__)


@pytest.mark.parametrize("name", ["policy.yaml", "prices.csv"])
def test_result_never_overwrites_an_input(tmp_path, name):
    policy = write_policy(tmp_path)
    before = (tmp_path / name).read_bytes()
    assert run_cli("attribute", policy, "--output", tmp_path / name).code == 2
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("command", [["attribute"], ["cache", "clear"]])
def test_help_shows_no_value_beside_a_flag(command):
    outcome = run_cli(*command, "--help")
    assert "--help" in outcome.out
    assert "bool" not in outcome.out


def test_data_file_passed_as_policy_is_identified(tmp_path):
    write_policy(tmp_path)
    outcome = run_cli("attribute", tmp_path / "prices.csv")
    assert outcome.code == 2
    assert "prices.csv is a table" in outcome.err


def test_repeated_cvxportfolio_warning_is_printed_once(capsys):
    with log_to_stderr():
        for period in range(3):
            logging.getLogger("cvxportfolio.forecast").warning("Period %d is short", period)
    assert capsys.readouterr().err == "Warning from cvxportfolio: Period 0 is short\n"


def test_short_history_warning_is_printed_once(tmp_path):
    short_history = {"start": "2021-01-07", "end": "2021-01-14", "min_history": "3d"}
    outcome = run_cli("backtest", write_policy(tmp_path, backtest=short_history), "--no-cache")
    (line,) = [line for line in outcome.err.splitlines() if "observations" in line]
    assert line.startswith("Warning: A forecast on 2021-01-07")


def test_data_export_honours_no_python(tmp_path):
    (tmp_path / "desk.py").write_text("class Mine: ...")
    policy = write_policy(tmp_path, constraints={"mine": {"type": "desk:Mine"}})
    outcome = run_cli("data", "export", policy, tmp_path / "snapshot", "--no-python")
    assert outcome.code == 2
    assert "desk:Mine" in outcome.err


def test_every_mapped_flag_is_an_option_of_some_command():
    commands = typer.main.get_command(build_app()).commands.values()
    declared = {flag for command in commands for option in command.params for flag in option.opts}
    assert set(FLAGS.values()) <= declared


def test_provenance_records_non_default_options_as_flags(tmp_path):
    result = portexplain.attribute(
        write_policy(tmp_path), metrics=["sharpe", "return"], over_time=True, budget=50
    )
    assert result.provenance.options == {
        "--metric": "sharpe --metric return",
        "--over-time": "",
        "--budget": "50",
        "--seed": "0",
    }
