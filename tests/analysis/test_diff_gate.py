"""Which checks a diff applies, and on what each is evaluated."""

from xml.etree import ElementTree

import pytest

import portexplain
from tests.git_support import (
    CHANGE_CHECK,
    create_repository,
    list_edits,
    run_gate,
    start_branch,
    write_signal,
    write_signal_policy,
)
from tests.support import CONSTRAINTS, OBJECTIVE, make_random_prices, run_cli, write_policy

TIGHT_CAP = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.02}}
INFEASIBLE = CONSTRAINTS | {"floor": {"type": "MinWeights", "limit": 0.5}}


@pytest.fixture
def repository(tmp_path):
    directory = create_repository(tmp_path / "repository")
    write_signal(directory / "signal.csv")
    return directory


def commit_policy(repository, **sections):
    policy = write_signal_policy(repository, **sections)
    start_branch(repository)
    return policy


def list_statuses(outcome):
    return [check["status"] for check in outcome.json["checks"]]


def get_observed(outcome):
    [check] = outcome.json["checks"]
    return check["observed"]["value"]


@pytest.mark.parametrize("checks", [[], [CHANGE_CHECK | {"min": -99}]], ids=["deleted", "loosened"])
def test_old_check_applies_unless_accepted(repository, checks):
    policy = commit_policy(repository)
    write_signal_policy(repository, constraints=TIGHT_CAP, checks=checks)
    outcome = run_gate(policy)
    assert outcome.code == 1
    assert outcome.json["checks"][-1]["where"].startswith("main:policy.yaml:")
    accepted = run_gate(policy, "--accept-check-changes")
    assert (accepted.code, len(accepted.json["loosened"])) == (0, 1)
    assert portexplain.diff(policy, base="main", accept_check_changes=True).exit_code == 0


def test_added_confidence_counts_as_loosening(repository):
    policy = commit_policy(repository)
    write_signal_policy(repository, checks=[CHANGE_CHECK | {"confidence": 0.99}])
    assert len(run_gate(policy).json["loosened"]) == 1


def test_invalid_old_check_does_not_block_its_correction(repository):
    typos = [CHANGE_CHECK | {"metric": "retrun"}, CHANGE_CHECK | {"change": "policy.cap"}]
    policy = commit_policy(repository, checks=typos)
    write_signal_policy(repository)
    assert list_statuses(run_gate(policy)) == ["passed"]


@pytest.mark.parametrize("replacement", ["top", "cap"], ids=["renamed", "other type"])
@pytest.mark.slow
def test_check_on_argument_follows_its_term(repository, replacement):
    check = CHANGE_CHECK | {"change": "policy.constraints.cap.limit"}
    policy = commit_policy(repository, checks=[check])
    term = TIGHT_CAP["cap"] if replacement == "top" else {"type": "TurnoverLimit", "delta": 0.001}
    others = {name: CONSTRAINTS[name] for name in ("long_only", "leverage")}
    write_signal_policy(repository, constraints=others | {replacement: term}, checks=[])
    assert run_gate(policy).code == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"start": "2021-06-10", "end": "2021-06-30"}),
        ({}, {"periods_per_year": 1}),
        ({}, {"costs": {}}),
        ({"costs": {"fee": {"type": "TransactionCost", "a": 0.002}}}, {}),
    ],
    ids=["window", "periods_per_year", "default costs", "stated costs"],
)
def test_change_check_uses_old_settings(repository, old, new):
    policy = commit_policy(repository, backtest=old)
    write_signal_policy(repository, constraints=TIGHT_CAP, backtest=old)
    expected = get_observed(run_gate(policy))
    write_signal_policy(repository, constraints=TIGHT_CAP, backtest=new)
    outcome = run_gate(policy)
    assert (outcome.code, get_observed(outcome)) == (1, pytest.approx(expected))
    assert {f"backtest.{key}" for key in old | new} < set(list_edits(outcome))
    write_signal_policy(repository, backtest=new)
    assert get_observed(run_gate(policy)) == 0


def test_check_that_names_old_setting_judges_its_edit(tmp_path):
    check = {"metric": "return", "change": "backtest.costs", "max": 0}
    old = write_policy(tmp_path, name="old.yaml")
    new = write_policy(tmp_path, backtest={"costs": {}}, checks=[check])
    assert portexplain.diff(old, new).exit_code == 1


def test_added_cost_term_is_not_charged_to_old_policy_in_change_check(tmp_path):
    objective = {name: OBJECTIVE[name] for name in ("alpha", "risk")}
    old = write_policy(tmp_path, name="old.yaml", objective=objective)
    objective |= {"trading": {"type": "TransactionCost", "a": 0.05}}
    new = write_policy(tmp_path, objective=objective, checks=[CHANGE_CHECK])
    result = portexplain.diff(old, new)
    assert result.metric("return").change > 0
    assert result.exit_code == 1


@pytest.mark.slow
def test_entering_stock_pays_its_new_rate_and_others_their_old_rates(tmp_path):
    def write_version(name, rates):
        costs = {"fee": {"type": "TransactionCost", "a": rates}}
        sections = {"data": {"universe": list(rates)}, "backtest": {"costs": costs}}
        return write_policy(tmp_path, name=name, checks=[CHANGE_CHECK], **sections)

    old = write_version("old.yaml", {"AAA": 0.01, "BBB": 0.02})
    same_rates = write_version("same.yaml", {"AAA": 0.01, "CCC": 0.03})
    cheaper = write_version("cheaper.yaml", {"AAA": 0, "CCC": 0.03})
    expected = portexplain.diff(old, same_rates).metric("return").change
    assert portexplain.diff(old, cheaper).checks[0].observed.value == pytest.approx(expected)


def test_data_that_no_longer_covers_old_window_exits_2(repository):
    policy = commit_policy(repository)
    prices = make_random_prices().loc[:"2021-06-07"]
    write_signal_policy(repository, prices=prices, backtest={"end": "2021-06-07"})
    outcome = run_gate(policy)
    assert outcome.code == 2
    assert "on the old window" in outcome.err


def test_appended_rows_do_not_move_old_window(tmp_path):
    window = {"end": "2021-07-02"}
    prices = make_random_prices()
    prices.loc[:"2021-06-30"].to_csv(tmp_path / "short.csv")
    old = write_policy(tmp_path, name="old.yaml", data={"prices": "short.csv"}, backtest=window)
    new = write_policy(tmp_path, backtest=window, checks=[CHANGE_CHECK])
    assert portexplain.diff(old, new).checks[0].observed.value == 0


def test_renamed_partition_is_an_edit(tmp_path):
    prices, policies = make_random_prices(), []
    for name, tickers in (("old", ["AAA", "BBB", "CCC"]), ("new", ["AAA", "BBB", "DDD"])):
        for ticker, column in zip(tickers, prices, strict=False):
            (partition := tmp_path / name / f"ticker={ticker}").mkdir(parents=True)
            prices[column].rename("Close").to_csv(partition / "part-0.csv")
        policies.append(write_policy(tmp_path, name=f"{name}.yaml", data={"prices": name}))
    assert [player.name for player in portexplain.diff(*policies).players] == ["data.prices"]


def test_player_check_is_evaluated_on_new_policy(repository):
    check = {"metric": "return", "player": "alpha", "min": 0}
    attribution = {"stocks": "none"}
    objective = {"alpha": {"type": "ReturnsForecast", "r_hat": {"file": "signal.csv"}}}
    objective["alpha"]["optional"] = True
    sections = {"objective": OBJECTIVE | objective, "attribution": attribution, "checks": [check]}
    policy = commit_policy(repository, **sections)
    assert list_statuses(run_gate(policy)) == ["passed"]
    write_signal(repository / "signal.csv", -1)
    outcome = run_gate(policy)
    expected = portexplain.attribute(policy).player("alpha").shares["return"].value
    assert (outcome.code, get_observed(outcome)) == (1, pytest.approx(expected))


@pytest.mark.slow
def test_old_check_on_removed_player_judges_zero_share(repository):
    checks = [{"metric": "return", "player": "cap", "min": limit} for limit in (0, 0.01)]
    policy = commit_policy(repository, checks=checks)
    constraints = {name: CONSTRAINTS[name] for name in ("long_only", "leverage")}
    write_signal_policy(repository, constraints=constraints, checks=[])
    assert list_statuses(run_gate(policy)) == ["passed", "failed"]
    constraints["cap"] = CONSTRAINTS["cap"] | {"optional": False}
    write_signal_policy(repository, constraints=constraints, checks=[])
    outcome = run_gate(policy)
    assert outcome.code == 2
    assert "--accept-check-changes drops it" in outcome.err


@pytest.mark.parametrize("fault", ["missing", "invalid", "missing data", "infeasible"])
def test_new_checks_decide_if_old_policy_cannot_run(repository, fault):
    if fault == "invalid":
        (repository / "policy.yaml").write_text("data: [")
    elif fault == "missing data":
        write_signal_policy(repository, "absent.csv")
    elif fault == "infeasible":
        write_signal_policy(repository, constraints=INFEASIBLE)
    start_branch(repository)
    for limit, code, status in ((-99, 0, "passed"), (99, 1, "failed")):
        checks = [{"metric": "return", "min": limit}, CHANGE_CHECK]
        outcome = run_gate(write_signal_policy(repository, checks=checks))
        assert (outcome.code, list_statuses(outcome)) == (code, [status, "skipped"])
        assert outcome.json["metrics"]["return"]["baseline"] is None


@pytest.mark.slow
def test_skipped_checks_appear_in_every_format(repository, tmp_path):
    start_branch(repository)
    policy = write_signal_policy(repository, checks=[CHANGE_CHECK | {"change": "*"}])
    for name in ("table", "markdown", "csv"):
        outcome = run_gate(policy, "--format", name)
        assert (outcome.code, "skipped" in outcome.out) == (0, True)
        assert "the same policy" not in outcome.out
    junit, plot = tmp_path / "checks.xml", tmp_path / "plot.svg"
    outcome = run_gate(policy, "--format", "html", "--junit", junit, "--plot", plot)
    assert "Checks: 1 skipped." in outcome.out
    case = ElementTree.parse(junit).findall(".//testcase")[-1]
    assert (case.get("name"), case[0].tag) == ("Return: share of each edit at least -2%", "skipped")


def test_errors_of_new_policy_and_of_arguments_are_not_skipped(tmp_path):
    valid = write_policy(tmp_path, checks=[CHANGE_CHECK])
    broken = write_policy(
        tmp_path, name="broken.yaml", constraints=INFEASIBLE, checks=[CHANGE_CHECK]
    )
    assert run_cli("diff", broken, valid).code == 0
    assert run_cli("diff", valid, broken).code == 2
    assert run_cli("diff", broken, broken).code == 2
    assert run_cli("diff", tmp_path / "typo.yaml", valid).code == 2
