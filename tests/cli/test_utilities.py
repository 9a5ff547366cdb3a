import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support import CONSTRAINTS, REPO, make_random_prices, run_cli, write_policy


def test_init_writes_a_policy_that_validates_and_never_overwrites_one(tmp_path):
    path = tmp_path / "policy.yaml"
    assert run_cli("init", tmp_path).code == 0
    validated = run_cli("validate", path)
    assert validated.code == 0
    assert "Terms that are players: risk, cap, turnover." in validated.out
    path.write_text("mine")
    assert (run_cli("init", path).code, path.read_text()) == (2, "mine")
    assert run_cli("init", path, "--force").code == 0
    assert path.read_text() != "mine"


@pytest.mark.parametrize(
    ("sections", "word"),
    [
        ({"data": {"prices": "price.csv"}}, "prices.csv"),
        ({"backtest": {"end": "2022-01-01"}}, "2021-07-02"),
        ({"attribution": {"metrics": ["sharp"]}}, "sharpe"),
        ({"attribution": {"groups": {"tech": ["AAAA"]}}}, "AAA"),
        ({"checks": [{"metric": "sharpe", "player": "caps", "min": 0}]}, "cap"),
        ({"checks": [{"metric": "sharpe", "change": "totl", "min": 0}]}, "totl"),
        ({"constraints": {"c": CONSTRAINTS["cap"] | {"when_off": {"limit": {"AAA": 1}}}}}, "BBB"),
    ],
)
def test_validate_reports_data_dependent_errors(tmp_path, sections, word):
    outcome = run_cli("validate", write_policy(tmp_path, **sections))
    assert (outcome.code, outcome.out) == (2, "")
    assert word in outcome.err


def test_validate_continues_after_invalid_file(tmp_path):
    outcome = run_cli("validate", tmp_path / "polcy.yaml", write_policy(tmp_path))
    assert outcome.code == 2
    assert "Did you mean `policy.yaml`" in outcome.err
    assert "policy.yaml is valid" in outcome.out


def test_schema_accepts_the_samples_and_rejects_mistakes():
    schema = run_cli("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    validator, yaml = jsonschema.Draft202012Validator(schema), YAML(typ="safe", pure=True)
    yaml.Constructor = type("DatesAsText", (yaml.Constructor,), {})
    yaml.Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    for sample in (REPO / "sample_configs").glob("*.yaml"):
        validator.validate(yaml.load(sample))
    text = (REPO / "sample_configs" / "after.yaml").read_text()
    for right, wrong in [
        ("limit: 0.2", "limt: 0.2"),
        ("MaxWeights", "MaxWeight"),
        ("60d", "60m"),
        ("type: LongOnly", "type: Uniform"),
        ("min_history", "history"),
    ]:
        assert not validator.is_valid(yaml.load(text.replace(right, wrong))), wrong


def test_each_named_signal_is_a_player(tmp_path):
    def make_signal(stock):
        forecast = {stock: 0.01, "default": 0}
        return {"type": "ReturnsForecast", "r_hat": forecast, "optional": True}

    constraints = {name: term | {"optional": False} for name, term in CONSTRAINTS.items()}
    constraints["cap"]["limit"] = 0.25
    objective = {"one": make_signal("AAA"), "two": make_signal("BBB")}
    objective["risk"] = {"type": "DiagonalCovariance"}
    path = write_policy(
        tmp_path, objective=objective, constraints=constraints, data={"cash_rate": 0}
    )
    actual = run_cli("attribute", path, "--players", "terms", "--format", "json").json["players"]
    earned = make_random_prices().pct_change().loc["2021-06-02":"2021-06-15"].mean() * 252 * 0.25
    assert {player["name"]: player["return"]["value"] for player in actual} == pytest.approx(
        {"one": earned["AAA"], "two": earned["BBB"]}
    )
