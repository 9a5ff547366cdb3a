"""No output option writes over a file that the command reads."""

import shutil

import pytest

from tests.support import CONSTRAINTS, REPO, make_random_prices, run_cli, write_policy

COMMANDS = [
    ("attribute", "--output"),
    ("attribute", "--junit"),
    ("attribute", "--plot"),
    ("backtest", "--output"),
    ("select", "--output"),
    ("sensitivity", "--output"),
    ("benchmark", "--plot"),
    ("diff", "--junit"),
]
INPUTS = ["policy.yaml", "stocks/AAA.csv", "linked.csv", "rules.py", "helper.py", "limit.txt"]
RULES = """import cvxportfolio as cvx
from helper import LIMIT_FILE


def make_cap():
    return cvx.MaxWeights(float(LIMIT_FILE.read_text()))
"""
HELPER = """from pathlib import Path

LIMIT_FILE = Path(__file__).with_name("limit.txt")
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "stocks").mkdir()
    for stock, prices in make_random_prices().items():
        prices.rename("Adj Close").to_csv(tmp_path / "stocks" / f"{stock}.csv")
    (tmp_path / "stocks" / "DDD.csv").rename(tmp_path / "linked.csv")
    (tmp_path / "stocks" / "DDD.csv").symlink_to(tmp_path / "linked.csv")
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "limit.txt").write_text("0.5")
    constraints = CONSTRAINTS | {"cap": {"type": "rules:make_cap"}}
    return write_policy(tmp_path, data={"prices": "stocks"}, constraints=constraints)


def assert_refused(path, *arguments):
    content = path.read_bytes()
    outcome = run_cli(*arguments)
    assert outcome.code == 2
    assert "is an input of this run" in outcome.err
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", INPUTS)
def test_input_is_not_overwritten(policy, name):
    path = policy.parent / name
    assert_refused(path, "backtest", policy, "--output", path)


@pytest.mark.parametrize(("command", "option"), COMMANDS)
@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_link_to_an_input_is_not_overwritten(policy, command, option, link_method):
    path, link = policy.parent / "stocks" / "AAA.csv", policy.parent / "link.svg"
    getattr(link, link_method)(path)
    assert_refused(path, command, *[policy] * (1 + (command == "diff")), option, link)


def test_installed_module_is_not_overwritten(policy, tmp_path_factory, monkeypatch):
    library = tmp_path_factory.mktemp("library")
    for name in ("rules.py", "helper.py"):
        shutil.move(policy.parent / name, library)
    monkeypatch.syspath_prepend(library)
    assert_refused(library / "helper.py", "backtest", policy, "-o", library / "helper.py")


def test_data_directory_takes_a_report_but_no_new_table(policy):
    directory = policy.parent / "stocks"
    outcome = run_cli("backtest", policy, "--output", directory / "result.csv")
    assert outcome.code == 2
    assert "is in the data directory" in outcome.err
    assert not (directory / "result.csv").exists()
    (directory / "report.html").write_text("an earlier report")
    assert run_cli("backtest", policy, "-o", directory / "report.html", "--format=json").code == 0


def test_export_does_not_overwrite_a_hard_link_to_an_input(policy):
    path, snapshot = policy.parent / "rules.py", policy.parent / "snapshot"
    snapshot.mkdir()
    (snapshot / "prices.csv").hardlink_to(path)
    assert_refused(path, "data", "export", policy, snapshot, "--force")


def test_recorded_run_is_not_overwritten(tmp_path):
    old, link = tmp_path / "old.csv", tmp_path / "link.csv"
    shutil.copy(REPO / "sample_configs" / "runs_old.csv", old)
    link.hardlink_to(old)
    options = ["--key", "account", "--outcome", "volatility", "-o", link]
    assert_refused(old, "diff-runs", old, REPO / "sample_configs" / "runs_new.csv", *options)
