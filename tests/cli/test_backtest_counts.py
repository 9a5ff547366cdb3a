"""The backtest counts that a run logs."""

import re

from tests.support import make_random_prices, run_cli, write_policy


def get_backtest_count(outcome):
    return int(re.search(r"Ran ([\d,]+)", outcome.err)[1].replace(",", ""))


def write_large_policy(directory):
    constraints = {"cap": {"type": "MaxWeights", "limit": 0.1}}
    return write_policy(
        directory, make_random_prices([f"S{n}" for n in range(12)]), constraints=constraints
    )


def test_cold_run_reports_no_cached_backtests(tmp_path):
    outcome = run_cli("attribute", write_policy(tmp_path), "--cache-dir", tmp_path / "cache")
    assert re.fullmatch(r"Ran \d+ backtests\.\n", outcome.err)


def test_log_separates_total_backtests_from_budgeted_ones(tmp_path):
    options = ["--estimator", "permutation", "--budget", 700, "--interactions", "--format", "json"]
    outcome = run_cli("attribute", write_large_policy(tmp_path), *options, "--no-cache")
    estimate_backtests = outcome.json["backtests"]
    assert estimate_backtests <= 700 < get_backtest_count(outcome)
    assert 0 < outcome.json["run"]["pair_backtests"] <= 700
    assert f"The shares rest on {estimate_backtests}, which is what --budget caps." in outcome.err


def test_flows_and_pairs_use_the_same_backtests(tmp_path):
    policy = write_policy(tmp_path)
    flows = run_cli("attribute", policy, "--flow", "--cache-dir", tmp_path / "a")
    both = run_cli("attribute", policy, "--flow", "--interactions", "--cache-dir", tmp_path / "b")
    assert get_backtest_count(both) == get_backtest_count(flows)
