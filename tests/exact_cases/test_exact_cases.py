"""Attributions on the dow-2014 sample against the values that generate.py computed."""

import json
from pathlib import Path

import pytest

import portexplain

DIRECTORY = Path(__file__).parent
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8"))
# A fraction of the metric's largest share. It covers the error of the oracle's conic solver.
RELATIVE_TOLERANCE = 1e-4


@pytest.mark.parametrize("case", sorted(path.stem for path in DIRECTORY.glob("*.yaml")))
def test_shapley_values_match_plain_cvxportfolio(case):
    result = portexplain.attribute(DIRECTORY / f"{case}.yaml", jobs=1, cache=False)
    for name, expected in EXPECTED[case].items():
        tolerance = RELATIVE_TOLERANCE * max(map(abs, expected["shares"].values()))
        shares = {player.name: player.shares[name].value for player in result.players}
        metric = result.metric(name)
        assert shares == pytest.approx(expected["shares"], abs=tolerance), name
        assert metric.baseline == pytest.approx(expected["baseline"], abs=tolerance), name
        assert metric.full == pytest.approx(expected["full"], abs=tolerance), name
