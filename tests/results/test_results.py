import math

import pytest

from portexplain.results.attribution import Attribution
from portexplain.results.diff import Diff, ShareMove, ShareMoves
from portexplain.results.shares import Edit, Player
from portexplain.results.values import Metric, Share
from tests.report import examples

COMMON_FIELDS = {
    "title": "policy.yaml",
    "run": examples.RUN,
    "window": examples.WINDOW,
    "metrics": [Metric(name="sharpe", label="Sharpe", percent=False, baseline=0.5, full=2.0)],
}


def build_shares(value):
    return {"sharpe": Share(value=value, low=value - 0.25, high=value + 0.5)}


def build_small_attribution():
    """Return a result whose shares do not sum to the change, so that each has one source."""
    players = [
        Player(name="A", kind="stock", shares=build_shares(1), average_weight=0.125),
        Player(name="B", kind="stock", shares=build_shares(2), average_weight=0.25),
        Player(name="cap", kind="constraint", shares=build_shares(-4), binds=0.75),
    ]
    return Attribution(players=players, **COMMON_FIELDS)


def convert_to_lists(frame):
    """Return the header and the rows of `frame`, with None for a missing value."""
    frame = frame.reset_index().astype(object)
    return [list(frame.columns), *frame.where(frame.notna(), None).to_numpy().tolist()]


@pytest.mark.parametrize("build", examples.BUILDERS)
def test_serialized_result_is_restored_bit_for_bit(build):
    result = build()
    assert type(result).model_validate_json(result.model_dump_json()) == result


def test_infinite_metric_survives_serialization_and_is_null_in_json():
    result = examples.build_attribution()
    metric = result.metrics[0].model_copy(update={"full": math.inf})
    result = result.model_copy(update={"metrics": (metric,)})
    assert type(result).model_validate_json(result.model_dump_json()).metrics[0].full == math.inf
    assert result.to_dict()["metrics"]["sharpe"]["full"] is None


def test_json_has_the_documented_structure():
    document = build_small_attribution().to_dict()
    assert list(document)[:6] == ["schema", "estimator", "exact", "backtests", "metrics", "players"]
    assert (document["schema"], document["exact"], document["backtests"]) == (1, False, 4000)
    assert document["metrics"]["sharpe"].items() >= {("baseline", 0.5), ("full", 2.0)}
    assert document["players"][0] == {
        "name": "A",
        "kind": "stock",
        "average_weight": 0.125,
        "sharpe": {"value": 1, "low": 0.75, "high": 1.5},
    }


def test_attribution_frame_has_each_players_share_interval_and_statistics():
    assert convert_to_lists(build_small_attribution().to_frame()) == [
        ["name", "kind", "sharpe", "sharpe_low", "sharpe_high", "average_weight", "binds"],
        ["A", "stock", 1, 0.75, 1.5, 0.125, None],
        ["B", "stock", 2, 1.75, 2.5, 0.25, None],
        ["cap", "constraint", -4, -4.25, -3.5, None, 0.75],
    ]


def test_share_table_summary_sums_stocks_and_terms_separately():
    (table,) = build_small_attribution().iter_tables()
    summary = {row.label.strip(): row.values["sharpe"] for row in table.summary_rows}
    assert summary == {"Baseline": 0.5, "+ Stocks": 3, "+ Terms": -4, "= Policy": 2}


def test_diff_frame_lists_edits_then_the_baseline_change_then_share_moves():
    edits = [Edit(path="cap", old="0.1", new="0.2"), Edit(path="floor", new="0")]
    player = Player(name="limits", kind="edit", shares=build_shares(1), edits=edits)
    move = ShareMove(name="A", kind="stock", old=None, new=build_shares(3), change=build_shares(2))
    moves = ShareMoves(old_baseline={"sharpe": 1}, new_baseline={"sharpe": 0.5}, players=[move])
    assert convert_to_lists(
        Diff(players=[player], share_moves=moves, **COMMON_FIELDS).to_frame()
    ) == [
        ["name", "kind", "sharpe", "sharpe_low", "sharpe_high", "old", "new"],
        ["limits", "edit", 1, 0.75, 1.5, "0.1", "0.2; 0"],
        ["baseline", "baseline", -0.5, -0.5, -0.5, None, None],
        ["A", "stock", 2, 1.75, 2.5, None, None],
    ]


@pytest.mark.parametrize("build", examples.BUILDERS)
def test_tables_have_unique_names_and_a_value_in_every_column(build):
    result = build()
    tables = list(result.iter_tables())
    assert len({table.name for table in tables}) == len(tables)
    for table in (*tables, result.build_main_table()):
        assert len(set(table.fields)) == len(table.fields), table.name
        assert {column.name for column in table.columns} <= set().union(*table.rows), table.name


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [((), 0), (("passed",), 0), (("passed", "inconclusive"), 3), (("inconclusive", "failed"), 1)],
)
def test_most_severe_check_status_sets_the_exit_code(statuses, expected):
    checks = tuple(map(examples.build_check, statuses))
    assert examples.build_attribution().model_copy(update={"checks": checks}).exit_code == expected
