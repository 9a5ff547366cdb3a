"""Lexicographic optimization of a period: constraint violation, objective, then trade size.

Each stage is solved on the optimal face of the one before, which complementary slackness describes
exactly. Bounding the earlier objective by its optimum plus a tolerance would instead let the
weights move by the square root of that tolerance.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from portexplain.arrays import FloatArray
from portexplain.engine.conic.program import ConeProgram
from portexplain.engine.conic.solver import ConicSolverError, UnboundedProgramError, solve_program
from portexplain.engine.tolerances import TIE_MAX_OBJECTIVE_LOSS, TIE_MIN_IMPROVEMENT

# Brings daily returns, violations and squared trades, and so their multipliers, to about 1.
OBJECTIVE_SCALE = 1e3


class InfeasibleConstraintsError(Exception):
    """The coupling constraints are infeasible, and `require_feasible` forbids relaxing them."""


@dataclass(frozen=True)
class Formulation[Plan]:
    """One period as cone programs in the same variables x.

    Attributes:
        program: The policy's objective, and the constraints.
        tie_breaker: Its objective is the squared trade size. None if the optimum is unique.
        extract_plan: Maps x to the result.
        is_violated: Tests whether x violates a coupling constraint.
    """

    program: ConeProgram
    tie_breaker: ConeProgram | None
    extract_plan: Callable[[FloatArray], Plan]
    is_violated: Callable[[FloatArray], bool]


def solve_lexicographic[Plan](
    build_unrelaxed: Callable[[], Formulation[Plan]],
    build_relaxed: Callable[[], tuple[Formulation[Plan], ConeProgram]],
    require_feasible: bool = False,
) -> tuple[Plan, bool]:
    """Return the optimal plan, and whether it violates the coupling constraints.

    Args:
        build_unrelaxed: Returns the formulation that enforces the coupling constraints.
        build_relaxed: Returns the formulation without them, and the program that minimizes their
            total violation. It is called after any failure of the first, because Clarabel's status
            does not reliably separate infeasibility from numerical failure.
        require_feasible: Raise InfeasibleConstraintsError instead of relaxing.

    Raises:
        UnboundedProgramError: If the objective is unbounded.
        ConicSolverError: If Clarabel fails.
    """
    with suppress(ConicSolverError):
        formulation = build_unrelaxed()
        x = _solve_and_break_ties(formulation.program, formulation.tie_breaker)
        if not formulation.is_violated(x):
            return formulation.extract_plan(x), False
    formulation, violation_program = build_relaxed()
    min_violation = solve_program(violation_program)
    is_relaxed = formulation.is_violated(min_violation.x)
    if is_relaxed and require_feasible:
        raise InfeasibleConstraintsError
    face = violation_program.restrict_to_optimal_face(min_violation)
    x = _solve_and_break_ties(face.with_objective_of(formulation.program), formulation.tie_breaker)
    return formulation.extract_plan(x), is_relaxed


def _solve_and_break_ties(program: ConeProgram, tie_breaker: ConeProgram | None) -> FloatArray:
    """Return the optimum of `program` that minimizes the objective of `tie_breaker`."""
    optimum = solve_program(program)
    if tie_breaker is None:
        return optimum.x
    try:
        face = program.restrict_to_optimal_face(optimum)
        x = solve_program(face.with_objective_of(tie_breaker)).x
    except UnboundedProgramError as error:
        raise ConicSolverError("Clarabel failed to break a tie between optima") from error
    optimal_value = program.evaluate_objective(optimum.x)
    max_loss = TIE_MAX_OBJECTIVE_LOSS * max(1.0, abs(optimal_value))
    is_tied = program.evaluate_objective(x) <= optimal_value + max_loss
    improvement = tie_breaker.evaluate_objective(optimum.x) - tie_breaker.evaluate_objective(x)
    return x if is_tied and improvement > TIE_MIN_IMPROVEMENT else optimum.x
