import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from portexplain import diff_runs
from tests.support import run_cli

# Mean shares per row, from Tables 1 and 2 of the SAGE paper.
PUBLISHED = {
    "linear": {"demand": 99.76, "spread": 57.71},
    "nonlinear": {"lead_time": 200.67, "spread": 62.54},
}


def make_order_up_to_runs(case, row_count):
    """Return two runs of the target inventory (1 + L) mu + 1.64 sqrt(1 + L) sigma."""
    rng = np.random.default_rng(0)

    def draw_stratified(distribution):
        return distribution.ppf((rng.permutation(row_count) + 0.5) / row_count)

    runs, is_linear = [], case == "linear"
    for run in range(2):
        demand = draw_stratified(stats.uniform(100 + 50 * run, 100)) if is_linear else 150.0
        lead_time = 1.0 if is_linear else draw_stratified(stats.expon(scale=1 + run))
        spread = draw_stratified(stats.uniform(50 + 25 * run, 100))
        target = (1 + lead_time) * demand + 1.64 * np.sqrt(1 + lead_time) * spread
        columns = {"demand": demand, "spread": spread, "lead_time": lead_time, "target": target}
        runs.append(pd.DataFrame({"product": np.arange(row_count), **columns}))
    return runs


def write_runs(directory, old, new, **options):
    paths = directory / "old.csv", directory / "new.csv"
    for table, path in zip((old, new), paths, strict=True):
        table.to_csv(path, **{"index": False} | options)
    return paths


def make_runs(function, rows=200, inputs=3, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    old = rng.normal(size=(rows, inputs))
    return [
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(id=[f"p{row}" for row in range(rows)], y=function(x) + rng.normal(0, noise, rows))
        for x in (old, old + rng.normal(0.5, 0.5, old.shape))
    ]


def compute_linear_outcome(x):
    return 2 * x[:, 0] - x[:, 1]


def attribute_runs(directory, old, new, **options):
    return diff_runs(*write_runs(directory, old, new), "id", "y", **options)


def run_command(paths, *options):
    return run_cli("diff-runs", *paths, "--key", "id", "--outcome", "y", *options)


def get_totals(result):
    return {each.name: each.total.value for each in result.inputs}


@pytest.mark.parametrize("case", PUBLISHED)
@pytest.mark.parametrize("method", ["closed-form", "monte-carlo"])
def test_order_up_to_shares_match_published_values(tmp_path, case, method):
    paths = write_runs(tmp_path, *make_order_up_to_runs(case, 1000))
    options = ["--key", "product", "--outcome", "target", "--method", method, "--format", "json"]
    result = run_cli("diff-runs", *paths, *options).json
    means = {each["name"]: each["mean"]["value"] for each in result["inputs"]}
    assert means == pytest.approx(dict.fromkeys(means, 0) | PUBLISHED[case], rel=0.02)
    assert result["mean"]["modelled"] == pytest.approx(result["mean"]["actual"], rel=1e-4)


def test_each_row_gets_its_main_effect_and_half_of_its_pair(tmp_path):
    old, new = make_runs(lambda x: x[:, 0] * x[:, 1] + np.sin(x[:, 2]))
    frame, centre = (
        attribute_runs(tmp_path, old, new).to_frame(),
        pd.concat([old, new])[["x0", "x1"]].mean(),
    )

    def compute_value(run):
        return (run.x0 - centre.x0) * (centre.x1 + (run.x1 - centre.x1) / 2)

    np.testing.assert_allclose(frame.share_x0, compute_value(new) - compute_value(old), atol=0.01)
    np.testing.assert_allclose(frame.share_x2, np.sin(new.x2) - np.sin(old.x2), atol=0.01)
    np.testing.assert_allclose(frame.filter(like="share_").sum(axis=1), frame.modelled, atol=1e-9)
    np.testing.assert_allclose(frame.actual, new.y - old.y, atol=1e-12)


def test_monte_carlo_intervals_cover_closed_form(tmp_path):
    old, new = make_runs(lambda x: x[:, 0] * x[:, 1] ** 2, inputs=2)
    closed = attribute_runs(tmp_path, old, new).to_frame()
    sampled = attribute_runs(tmp_path, old, new, method="monte-carlo", samples=60).to_frame()
    assert 0.85 < closed.share_x0.between(sampled.low_x0, sampled.high_x0).mean() < 1
    np.testing.assert_allclose(sampled.modelled, closed.modelled, atol=1e-8)


def test_shares_are_antisymmetric_and_independent_of_row_order(tmp_path):
    old, new = make_runs(compute_linear_outcome, noise=0.1)
    forward = get_totals(attribute_runs(tmp_path, old, new))
    backward = get_totals(attribute_runs(tmp_path, new, old.sample(frac=1, random_state=0)))
    assert forward == pytest.approx({name: -value for name, value in backward.items()}, abs=0.05)


@pytest.mark.parametrize("rows", [12, 60])
def test_intervals_cover_under_noise(tmp_path, rows):
    covered = []
    for seed in range(12):
        old, new = make_runs(compute_linear_outcome, rows, noise=0.5, seed=seed)
        moves = (new[["x0", "x1"]] - old[["x0", "x1"]]).sum() * [2, -1]
        result = attribute_runs(tmp_path, old, new)
        covered += [
            each.total.low <= moves[each.name] <= each.total.high for each in result.inputs[:2]
        ]
    assert np.mean(covered) > 0.8


def test_shares_are_recovered_with_binary_and_constant_inputs(tmp_path):
    old, new = make_runs(lambda x: 2 * x[:, 0] + 3 * (x[:, 1] > 0) + x[:, 2] ** 2, 150, 20, 0.05)
    truth = dict.fromkeys(old.filter(like="x"), 0.0)
    for sign, run in (-1, old), (1, new):
        run["x1"], run["x3"] = run.x1 > 0, 7
        for name, effect in ("x0", 2 * run.x0), ("x1", 3 * run.x1), ("x2", run.x2**2):
            truth[name] += sign * effect.sum()
    actual = get_totals(attribute_runs(tmp_path, old, new))
    assert actual == pytest.approx(truth, abs=3)
    assert actual["x3"] == 0


def test_row_fixed_effect_does_not_affect_shares(tmp_path):
    level = np.random.default_rng(1).normal(0, 100, 200)
    old, new = make_runs(lambda x: compute_linear_outcome(x) + level)
    assert get_totals(attribute_runs(tmp_path, old, new))["x0"] == pytest.approx(
        2 * (new.x0 - old.x0).sum(), rel=1e-3
    )


def test_unrecorded_shift_stays_unexplained(tmp_path):
    old, new = make_runs(compute_linear_outcome, noise=0.01)
    result = attribute_runs(tmp_path, old, new.assign(y=new.y + 1))
    assert result.totals["unexplained"] == pytest.approx(200, rel=0.01)
    assert "not recorded" in result.warnings[0]


def test_confounded_inputs_split_shift_with_warning(tmp_path):
    old, new = make_runs(compute_linear_outcome)
    old, new = old.assign(cap=1, every="day"), new.assign(cap=2, every="week", y=new.y + 1)
    result = attribute_runs(tmp_path, old, new)
    assert get_totals(result)["cap"] + get_totals(result)["every"] == pytest.approx(200, rel=0.01)
    assert "cannot tell their effects apart" in result.warnings[0]


def test_nearly_constant_input_gets_its_effect(tmp_path):
    old, new = make_runs(compute_linear_outcome, noise=0.3)
    old, new = old.assign(x2=old.x2 / 100), new.assign(x2=5 + new.x2 / 100)
    result = attribute_runs(tmp_path, *(run.assign(y=run.y + run.x2) for run in (old, new)))
    assert get_totals(result)["x2"] == pytest.approx(5 * 200, rel=0.03)


def test_identical_runs_have_zero_shares(tmp_path):
    old, _ = make_runs(compute_linear_outcome, 20)
    assert set(get_totals(attribute_runs(tmp_path, old, old)).values()) == {0}
    assert "No input differs" in run_command(write_runs(tmp_path, old, old)).out


def test_inputs_are_selectable_and_exclude_text_and_index_columns(tmp_path):
    old, new = (run.assign(desk=run.id + " desk") for run in make_runs(compute_linear_outcome, 20))
    paths = write_runs(tmp_path, old, new, index=True, sep=";", decimal=",")
    assert list(get_totals(diff_runs(*paths, "id", "y", ignore=["x2"]))) == ["x0", "x1"]
    assert list(get_totals(diff_runs(*paths, "id", "y", inputs=["x1"]))) == ["x1"]
    assert "desk" in diff_runs(*paths, "id", "y").notes[0]


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_reports_show_modelled_and_actual_change(tmp_path, format):
    old, new = (
        run.rename(columns={"x0": "<script>x"}) for run in make_runs(compute_linear_outcome, 30)
    )
    out = run_command(write_runs(tmp_path, old, new), "--format", format).out
    assert out.count("Modelled") >= 2
    assert out.count("Actual") >= 2
    assert ("<script>x" in out) == (format == "table")


def test_csv_has_every_row_under_its_key_as_written(tmp_path):
    keys = [f"{row:03}" for row in range(30)]
    paths = write_runs(
        tmp_path, *(run.assign(id=keys) for run in make_runs(compute_linear_outcome, 30))
    )
    frame = pd.read_csv(io.StringIO(run_command(paths, "--format", "csv").out), dtype={"key": str})
    assert frame.key.tolist() == keys
    assert list(frame)[:4] == ["key", "actual", "modelled", "share_x0"]


@pytest.mark.parametrize(
    ("spoil", "options", "words"),
    [
        (lambda run: run.drop(4), [], ["old.csv:6", "'p4'", "new.csv"]),
        (lambda run: run.replace({"p4": "p1"}), [], ["new.csv:6", "'p1'", "line 3"]),
        (lambda run: run.replace({"p4": ""}), [], ["new.csv:6", "needs a key"]),
        (lambda run: run.assign(x1=run.x1.where(run.index != 2)), [], ["new.csv:4", "x1", "blank"]),
        (lambda run: run.assign(y=run.y.where(run.index != 2)), [], ["new.csv:4", "y is blank"]),
        (lambda run: run.assign(x1=run.id), [], ["x1 holds text", "--ignore x1"]),
        (lambda run: run.assign(y="good"), [], ["y holds text"]),
        (lambda run: run.assign(extra=1), [], ["extra", "old.csv does not"]),
        (lambda run: run.rename(columns={"y": "Y2"}), [], ["new.csv", "no column 'y'", "Y2"]),
        (lambda run: run, ["--ignore", "x9"], ["no column 'x9'"]),
        (lambda run: run, ["--input", "y"], ["--input and --outcome"]),
        (lambda run: run, [f"--ignore=x{at}" for at in range(3)], ["no column that could"]),
        (lambda run: run, ["--samples", "9"], ["--method monte-carlo"]),
    ],
)
def test_bad_input_error_names_location_and_cause(tmp_path, spoil, options, words):
    old, new = make_runs(compute_linear_outcome, 10)
    outcome = run_command(write_runs(tmp_path, old, spoil(new)), *options)
    assert outcome.code == 2
    assert [word for word in words if word not in outcome.err] == [], outcome.err


def test_two_rows_are_rejected(tmp_path):
    assert (
        "too few rows"
        in run_command(write_runs(tmp_path, *make_runs(compute_linear_outcome, 2))).err
    )


def test_encoding_error_names_flag(tmp_path):
    paths = write_runs(
        tmp_path,
        *(run.assign(id=run.id + "é") for run in make_runs(compute_linear_outcome, 10)),
        encoding="cp1252",
    )
    assert "--encoding cp1252" in run_command(paths).err
    assert run_command(paths, "--encoding", "cp1252").code == 0


def test_output_cannot_overwrite_input_file(tmp_path):
    paths = write_runs(tmp_path, *make_runs(compute_linear_outcome, 10))
    assert "would overwrite" in run_command(paths, "--output", paths[1]).err
