"""The names that users' scripts, policy files and pipelines depend on.

public_names.json lists them. Adding a name passes these tests; renaming or removing one fails.
"""

import inspect
import json
import pkgutil
import re
from annotationlib import Format
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import portexplain
from tests.support import CONSTRAINTS, REPO, STOCKS, make_random_prices, run_cli, write_policy

PINNED = json.loads(Path(__file__).with_name("public_names.json").read_text(encoding="utf-8"))
SAMPLES = REPO / "sample_configs"
RECORDED_RUNS = [SAMPLES / "runs_old.csv", SAMPLES / "runs_new.csv"]
EXECUTION = {"engine": "auto", "jobs": 1, "scheduler": None, "cache": False, "cache_dir": None}


def find_missing(expected, actual):
    return sorted(set(expected) - set(actual))


def assert_has_attributes(instance, paths):
    attrgetter(*paths.split())(instance)


def list_parameters(path):
    """Return the parameter names of `path`, with a trailing `=` on the keyword-only ones."""
    function = pkgutil.resolve_name(path)
    return [
        parameter.name + "=" * (parameter.kind is parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(
            function, annotation_format=Format.STRING
        ).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    ]


def list_options(command):
    help_text = run_cli(*command.split(), "--help").out
    columns = re.findall(r"^[│|]?[ *]{1,5}(--\S+(?: +-\S+)*)", help_text, re.M)
    return sorted({option for text in columns for option in re.findall(r"--?[\w-]+", text)})


def list_schema_keys():
    """Return the keys of each model and term class in the output of `portexplain schema`."""
    schema = run_cli("schema").json
    definitions = {"Spec": schema} | schema["$defs"]
    return {name: list(definition["properties"]) for name, definition in definitions.items()}


def list_key_paths(value, prefix=""):
    """Return the dotted path of each JSON key. Those below `provenance.KEY` are data."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict) or re.fullmatch(r"provenance\.\w+\.", prefix):
        return set()
    return {prefix + key for key in value}.union(
        *(list_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
    )


def build_command_lines(directory):
    """Return command lines that together fill the optional parts of every result."""
    checks = [{"metric": "return", "min": -9}, {"metric": "return", "player": "*", "min": -9}]
    common = {"attribution": {"metrics": ["return"]}, "checks": checks}
    old = write_policy(directory, name="old.yaml", **common)
    new = write_policy(
        directory,
        name="new.yaml",
        constraints=CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.3}},
        backtest={"initial": "equal"},
        attribution=common["attribution"],
        checks=[{"metric": "return", "change": "total", "min": -9}],
    )
    # A terminal target is invalid without a horizon, so the two edits are joined.
    planned = {"horizon": 2, "terminal": "cash"}
    joined = write_policy(directory, name="joined.yaml", policy=planned, **common)
    groups = {"metrics": ["return"], "groups": {"pair": list(STOCKS[:2])}}
    grouped = write_policy(directory, name="grouped.yaml", attribution=groups)
    (directory / "larger").mkdir()
    six_stocks = write_policy(directory / "larger", make_random_prices(tuple("ABCDEF")), **common)
    details = ["--interactions", "--flow", "--over-time", "--bootstrap", "--verify", 1]
    return {
        "attribute": ["attribute", old, *details],
        "attribute with groups": ["attribute", grouped],
        "backtest": ["backtest", old, "--without", "cap"],
        "explain-trade": ["explain-trade", old, "--date", "2021-06-01"],
        "select": ["select", old],
        "sensitivity": ["sensitivity", old],
        "diff": ["diff", old, new, "--shares", "--windows", 2, "--interactions"],
        "diff with joined edits": ["diff", old, joined],
        "diff-runs": ["diff-runs", *RECORDED_RUNS, "--key", "account", "--outcome", "volatility"],
        "benchmark": ["benchmark", six_stocks, "--estimator", "permutation"],
    }


def list_output_keys(arguments):
    document = run_cli(*arguments, "--format", "json").json
    header = run_cli(*arguments, "--format", "csv").out.splitlines()[0]
    return {"json": sorted(list_key_paths(document)), "csv": header.split(",")}


def compute_test_payoff(masks):
    return masks[:, 0] & (masks[:, 1] | masks[:, 2])


@pytest.mark.parametrize("path", PINNED["functions"])
def test_function_keeps_its_path_and_parameters(path):
    expected, actual = PINNED["functions"][path].split(), list_parameters(path)
    positional = [name for name in expected if not name.endswith("=")]
    assert actual[: len(positional)] == positional
    assert not find_missing(expected, [*actual, *(f"{name}=" for name in actual)])


def test_errors_keep_their_base_class_and_exit_codes():
    errors = portexplain.InputError, portexplain.RunError
    assert all(issubclass(error, portexplain.PortexplainError) for error in errors)
    assert [error.exit_code for error in errors] == [2, 4]


def test_results_keep_their_type_names_and_attributes(tmp_path):
    spec = portexplain.load_spec(write_policy(tmp_path))
    new = write_policy(tmp_path, name="new.yaml", backtest={"initial": "equal"})
    results = {
        "Attribution": portexplain.attribute(spec, **EXECUTION),
        "Backtest": portexplain.backtest(spec, **EXECUTION),
        "Selection": portexplain.select(spec, **EXECUTION),
        "Diff": portexplain.diff(spec, new, **EXECUTION),
    }
    assert type(spec).__name__ == "Spec"
    for name, result in results.items():
        assert type(result).__name__ == name
        assert_has_attributes(result, "to_frame to_dict exit_code")
    for result in results["Attribution"], results["Diff"]:
        assert_has_attributes(result, "player metric sentences checks coalition_warnings")
    assert_has_attributes(results["Attribution"].player("cap").shares["return"], "value low high")
    assert_has_attributes(results["Attribution"].metric("return"), "baseline full")


def test_recorded_runs_result_keeps_its_attributes():
    result = portexplain.diff_runs(*RECORDED_RUNS, key="account", outcome="volatility")
    assert_has_attributes(result, "totals to_frame to_dict")
    assert_has_attributes(result.inputs[0], "name total.value")


def test_game_keeps_its_attributes_and_metric_names(tmp_path):
    metrics = PINNED["metrics"].split()
    game = portexplain.load_game(write_policy(tmp_path), metrics=metrics, **EXECUTION)
    masks = np.ones((1, len(game.players)), dtype=bool)
    assert list(game.metrics) == metrics
    assert set(game.kinds) == {"stock", "constraint"}
    assert game(masks).shape == game.cells(masks)[0].shape == (1, len(metrics))
    assert game.estimate_work(masks).tolist() == [1]


@pytest.mark.parametrize("estimator", PINNED["estimators"].split())
def test_shapley_accepts_the_estimator_name(estimator):
    # With one player, the name is resolved but the estimator is not run.
    estimate = portexplain.shapley(lambda masks: 3.0 * masks[:, 0], 1, estimator)
    assert estimate.values.tolist() == [[3]]


def test_shapley_keeps_its_keywords_and_estimate_attributes():
    progress = []
    estimate = portexplain.shapley(
        payoff=compute_test_payoff,
        n_players=3,
        estimator="auto",
        budget=8,
        seed=0,
        precision=None,
        lead=1,
        on_progress=lambda done, total: progress.append(done),
    )
    assert_has_attributes(estimate, "values low high exact evaluations stopped")
    assert progress
    owen_values = pkgutil.resolve_name("portexplain.shapley.groups:owen_values")
    assert_has_attributes(owen_values(compute_test_payoff, 3, [[1, 2]]), "values groups.values")


@pytest.mark.parametrize(
    ("engine", "reported"), [("auto", "kernel"), ("cvxportfolio", "cvxportfolio")]
)
def test_engine_keeps_its_option_value_and_reported_name(engine, reported):
    result = portexplain.backtest(SAMPLES / "by_hand.yaml", engine=engine, jobs=1)
    assert result.to_dict()["engine"] == reported


@pytest.mark.parametrize("command", PINNED["commands"])
def test_command_keeps_its_options(command):
    assert not find_missing(PINNED["commands"][command].split(), list_options(command))


def test_policy_file_keeps_its_keys_and_term_types():
    actual = list_schema_keys()
    for name, keys in PINNED["policy_keys"].items():
        assert not find_missing(keys.split(), actual[name]), name


@pytest.mark.parametrize("name", PINNED["outputs"])
def test_output_keeps_its_json_keys_and_csv_columns(name, tmp_path):
    actual = list_output_keys(build_command_lines(tmp_path)[name])
    for output_format, keys in PINNED["outputs"][name].items():
        assert not find_missing(keys, actual[output_format]), output_format


def test_cache_command_reads_its_environment_variables(cache_dir, monkeypatch):
    monkeypatch.setenv("PORTEXPLAIN_CACHE_MB", "7")
    document = run_cli("cache", "--format", "json").json
    assert Path(document.pop("path")).parent == cache_dir
    assert document == {"entries": 0, "bytes": 0, "limit": 7_000_000}


@pytest.mark.parametrize("variable", PINNED["environment_variables"].split())
def test_source_names_the_environment_variable(variable):
    sources = (REPO / "portexplain").rglob("*.py")
    assert any(f'"{variable}"' in path.read_text(encoding="utf-8") for path in sources)
