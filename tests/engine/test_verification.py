from dataclasses import replace

import numpy as np
import pytest

from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.verification import verify
from portexplain.errors import RunError
from tests.engine.scenario import make_scenario


class PerturbedEngine:
    """The batch engine with an error added to its third period."""

    name = "perturbed"

    def __init__(self, case, error):
        self._engine, self._error = case.create_engine("batch"), error

    def run(self, coalitions):
        backtests = self._engine.run(coalitions)
        return replace(backtests, returns=backtests.returns + np.array([0, 0, self._error, 0]))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return make_scenario(tmp_path_factory.mktemp("verify"))


def test_agreement_reports_the_largest_difference(case):
    agreement = verify(case.problem, PerturbedEngine(case, 5e-8), case.make_coalitions([], ["AAA"]))
    assert (agreement.coalitions, agreement.tolerance) == (2, 1e-7)
    assert agreement.largest_difference == pytest.approx(5e-8, abs=1e-9)


@pytest.mark.parametrize("error", [2e-7, np.nan])
def test_a_mismatch_names_the_coalition_and_the_date(case, error):
    with pytest.raises(RunError, match="without BBB and cap: on 2021-06-04"):
        verify(case.problem, PerturbedEngine(case, error), case.make_coalitions(["BBB", "cap"]))


def test_tolerance_is_ten_times_reference_error(case, monkeypatch):
    run = ReferenceEngine.run

    def run_with_scale_error(self, *arguments, **options):
        backtests = run(self, *arguments, **options)
        return replace(backtests, returns=backtests.returns + 1e-6 * (self.scale != 1))

    monkeypatch.setattr(ReferenceEngine, "run", run_with_scale_error)
    agreement = verify(case.problem, PerturbedEngine(case, 9e-6), case.make_coalitions([]))
    assert agreement.tolerance == pytest.approx(1e-5, rel=1e-3)
    with pytest.raises(RunError):
        verify(case.problem, PerturbedEngine(case, 1.1e-5), case.make_coalitions([]))
