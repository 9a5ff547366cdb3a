"""Replays coalitions on the reference engine, and compares the period returns."""

from dataclasses import dataclass

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.interface import Coalitions, Engine, Progress
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.errors import RunError
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.problem import BacktestProblem

MIN_TOLERANCE = 1e-7
_TOLERANCE_FACTOR = 10
_OBJECTIVE_SCALES = (10.0, 0.1)


@dataclass(frozen=True)
class Agreement:
    """The largest difference in a period return, and the tolerance of its coalition."""

    coalitions: int
    largest_difference: float
    tolerance: float


class VerificationError(RunError):
    """An engine and cvxportfolio differ by more than cvxportfolio's own error."""


def verify(
    problem: BacktestProblem,
    engine: Engine,
    coalitions: Coalitions,
    progress: Progress | None = None,
) -> Agreement:
    """Raises VerificationError at the first coalition where `engine` and cvxportfolio differ."""
    worst = (0.0, MIN_TOLERANCE)
    for row, returns in enumerate(engine.run(coalitions).returns):
        coalition = coalitions.take([row])
        expected = ReferenceEngine(problem).run(coalition, progress=progress).returns[0]
        differences = np.abs(returns - expected)
        difference = float(differences.max())
        tolerance = _estimate_tolerance(problem, coalition, expected, difference)
        if not difference <= tolerance:
            period = int(np.argmin(differences <= tolerance))
            raise VerificationError(
                f"Verification failed for {_describe_coalition(problem, coalition)}: on "
                f"{problem.market.dates[period].date()} the {engine.name} engine's return is "
                f"{returns[period]:.9f} and cvxportfolio's is {expected[period]:.9f}, beyond the "
                f"tolerance of {tolerance:.1e}. Use {format_option('engine', 'cvxportfolio')}, and "
                "please report this."
            )
        worst = max(worst, (difference, tolerance))
    return Agreement(len(coalitions), *worst)


def _estimate_tolerance(
    problem: BacktestProblem, coalition: Coalitions, expected: FloatArray, difference: float
) -> float:
    """Return ten times the reference engine's own error, and at least MIN_TOLERANCE.

    Scaling the objective leaves the optimum unchanged, so any change in the returns is solver
    error. The search stops once the tolerance covers `difference`.
    """
    tolerance = MIN_TOLERANCE
    for scale in _OBJECTIVE_SCALES:
        if difference <= tolerance:
            break
        rescaled = ReferenceEngine(problem, scale).run(coalition).returns[0]
        tolerance = max(tolerance, _TOLERANCE_FACTOR * float(np.abs(rescaled - expected).max()))
    return tolerance


def _describe_coalition(problem: BacktestProblem, coalition: Coalitions) -> str:
    names = np.array([*problem.market.stocks, *problem.strategy.term_names])
    absent = names[~np.append(coalition.stocks, coalition.terms)]
    return (
        f"the policy without {format_list(list(absent))}"
        if len(absent)
        else "the policy as written"
    )
