"""Solves one period's cvxpy problem lexicographically, on cvxpy's own conic form."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
from scipy import sparse

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.conic.lexicographic import OBJECTIVE_SCALE, Formulation, solve_lexicographic
from portexplain.engine.conic.program import Cone, ConeProgram
from portexplain.engine.conic.solver import solve_program
from portexplain.engine.reference.constraints import (
    NamedConstraint,
    PeriodState,
    PerStockConstraint,
    PortfolioConstraint,
    StepVariables,
    compute_bounds,
    find_infeasible_stocks,
)
from portexplain.engine.tolerances import VIOLATION_TOLERANCE

_MIN_VARIABLE_SCALE = 1e-6
# For a dense Cholesky factorization, which must cost less than the solve that it saves.
_MAX_UNIQUENESS_TEST_SIZE = 3000
_MIN_EIGENVALUE = 1e-9


class InfeasibleBoundsError(Exception):
    """The listed stock at `stock_index` has a lower bound above an upper bound."""

    def __init__(self, stock_index: int) -> None:
        self.stock_index = stock_index


class PeriodOptimizer:
    """Optimizes a policy's cvxpy expressions at their current parameter values.

    Attributes:
        constraint_names: The distinct names of the constraints, in order.
        is_relaxed: Whether the last solve relaxed the coupling constraints.
    """

    _state: PeriodState
    is_relaxed = False

    def __init__(
        self,
        objective: cp.Expression,
        dynamics: list[cp.Constraint],
        constraints: Sequence[NamedConstraint],
        steps: Sequence[StepVariables],
        objective_scale: float,
    ) -> None:
        """`dynamics` are the equalities that define the variables. They are never relaxed."""
        self._objective, self._dynamics, self._steps = cp.Maximize(objective), dynamics, steps
        self._per_stock = [item for item in constraints if isinstance(item, PerStockConstraint)]
        self._coupling = [item for item in constraints if isinstance(item, PortfolioConstraint)]
        self.constraint_names = list(dict.fromkeys(item.name for item in constraints))
        self._variables = [variable for step in steps for variable in vars(step).values()]
        self._scale = objective_scale * OBJECTIVE_SCALE
        self._violation = cp.Variable()
        coupling = [item.constraint for item in self._coupling]
        self._unrelaxed_problem = cp.Problem(self._objective, dynamics + coupling)

    def solve_period(self, state: PeriodState, require_feasible: bool) -> None:
        """Set the values of the step variables to the optimum.

        Raises:
            InfeasibleBoundsError: If a stock's bounds are empty.
            InfeasibleConstraintsError: If `require_feasible` and relaxation is needed.
            ConicSolverError: If Clarabel fails; UnboundedProgramError if there is no optimum.
        """
        self._state = state
        bounds = self._compute_bounds(self.constraint_names)
        if (is_infeasible := find_infeasible_stocks(bounds)).any():
            raise InfeasibleBoundsError(int(is_infeasible.argmax()))
        values, self.is_relaxed = solve_lexicographic(
            lambda: self._build_unrelaxed(bounds),
            lambda: self._build_relaxed(self._relaxed_problem, bounds),
            require_feasible,
        )
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = value

    def is_feasible(self, names: Sequence[str]) -> bool:
        """Test whether the constraints in `names` are feasible in the last period."""
        bounds = self._compute_bounds(names)
        if find_infeasible_stocks(bounds).any():
            return False
        problem = self._relax_constraints([item for item in self._coupling if item.name in names])
        formulation, violation_program = self._build_relaxed(problem, bounds)
        return not formulation.is_violated(solve_program(violation_program).x)

    def has_feasible_bounds(self, stock_index: int, names: Sequence[str]) -> bool:
        """Test whether the constraints in `names` allow a stock some weight in the last period."""
        return not find_infeasible_stocks(self._compute_bounds(names))[stock_index]

    def find_active_constraints(self) -> set[str]:
        """Return the names of the constraints that bind at the first step of the last solution."""
        tradable = self._state.is_tradable
        names = {item.name for item in self._coupling if item.step == 0 and item.is_active()}
        return names | {
            item.name for item in self._per_stock if item.step == 0 and item.is_active(tradable)
        }

    @cached_property
    def _relaxed_problem(self) -> cp.Problem:
        return self._relax_constraints(self._coupling)

    def _relax_constraints(self, constraints: Sequence[PortfolioConstraint]) -> cp.Problem:
        violations = [(item, item.build_violation()) for item in constraints]
        hard = [item.constraint for item, violation in violations if violation is None]
        total = sum(violation for _, violation in violations if violation is not None)
        return cp.Problem(self._objective, [*self._dynamics, *hard, self._violation >= total])

    def _compute_bounds(self, names: Sequence[str]) -> FloatArray:
        constraints = (item for item in self._per_stock if item.name in names)
        return compute_bounds(constraints, len(self._steps), self._state)

    def _build_unrelaxed(self, bounds: FloatArray) -> Formulation[list[FloatArray]]:
        compiled = _CompiledProblem(self._unrelaxed_problem)
        return self._build_formulation(compiled, bounds, is_violated=lambda x: False)

    def _build_relaxed(
        self, problem: cp.Problem, bounds: FloatArray
    ) -> tuple[Formulation[list[FloatArray]], ConeProgram]:
        compiled = _CompiledProblem(problem)
        columns = compiled.get_columns(self._violation)
        formulation = self._build_formulation(
            compiled, bounds, is_violated=lambda x: float(x[columns[0]]) > VIOLATION_TOLERANCE
        )
        violation_program = formulation.program.with_sum_objective(columns)
        return formulation, violation_program.scale_objective(self._scale)

    def _build_formulation(
        self,
        compiled: _CompiledProblem,
        bounds: FloatArray,
        is_violated: Callable[[FloatArray], bool],
    ) -> Formulation[list[FloatArray]]:
        trades = np.concatenate([compiled.get_columns(step.z)[:-1] for step in self._steps])
        weights = np.concatenate([compiled.get_columns(step.w_plus)[:-1] for step in self._steps])
        program = compiled.program.scale_objective(self._scale)
        program = program.with_bounds(np.r_[trades, weights], *bounds.reshape(2, -1))
        tie_breaker = program.with_squares_objective(trades).scale_objective(self._scale)
        return Formulation(
            program,
            None if _has_unique_optimum(compiled.program) else tie_breaker,
            lambda x: [x[compiled.get_columns(variable)] for variable in self._variables],
            is_violated,
        )


class _CompiledProblem:
    """A cvxpy problem as a cone program, at its current parameter values."""

    def __init__(self, problem: cp.Problem) -> None:
        data = problem.get_problem_data(cp.CLARABEL)[0]
        self._first_columns = data[cp.settings.PARAM_PROB].var_id_to_col
        q, b, dims = data[cp.settings.C], data[cp.settings.B], data[cp.settings.DIMS]
        program = ConeProgram(
            P=sparse.csr_array(data.get(cp.settings.P, (len(q), len(q)))),
            q=q,
            A=sparse.csr_array(data[cp.settings.A]),
            b=b,
            is_equality=np.arange(len(b)) < dims.zero,
            cones=_build_nonlinear_cones(dims),
        )
        scales = _estimate_auxiliary_scales(program)
        scales[np.concatenate([self.get_columns(variable) for variable in problem.variables()])] = 1
        self.program = program.scale_variables(scales).normalize_rows()

    def get_columns(self, variable: cp.Variable) -> IntArray:
        return self._first_columns[variable.id] + np.arange(variable.size)


def _has_unique_optimum(program: ConeProgram) -> bool:
    """Test whether the objective's curvature and the equalities fix every variable in them.

    Two optima differ by a vector in the null spaces of both, and the trades are in an equality.
    """
    if not program.P.count_nonzero():
        return False
    equalities = program.A[np.flatnonzero(program.is_equality)]
    curvature = program.P / abs(program.P).max()
    gram = curvature + equalities.T @ equalities
    used = np.flatnonzero(gram.diagonal())
    if len(used) > _MAX_UNIQUENESS_TEST_SIZE:
        return False
    try:
        np.linalg.cholesky(gram[used][:, used].toarray() - _MIN_EIGENVALUE * np.eye(len(used)))
    except np.linalg.LinAlgError:
        return False
    return True


def _estimate_auxiliary_scales(program: ConeProgram) -> FloatArray:
    """Return a scale for each variable that cvxpy adds: the largest coefficient in its rows.

    Such a variable is the only entry of magnitude 1 in a row that defines it. Its unit may be
    money, as for a soft participation limit, or basis points; unscaled, the solver's tolerances
    would be in that unit too.
    """
    entries = program.A[np.flatnonzero(program.is_linear)].tocoo()
    magnitudes, rows = np.abs(entries.data), entries.row
    is_unit = magnitudes == 1
    row_scales = np.zeros(entries.shape[0])
    np.maximum.at(row_scales, rows, np.where(is_unit, 0, magnitudes))
    is_defining = is_unit & (np.bincount(rows, is_unit)[rows] == 1)
    scales = np.zeros_like(program.q)
    np.maximum.at(scales, entries.col[is_defining], row_scales[rows[is_defining]])
    return np.where(scales > 0, scales.clip(_MIN_VARIABLE_SCALE), 1)


def _build_nonlinear_cones(dims: Any) -> tuple[Cone, ...]:
    """Convert cvxpy's ConeDims, whose zero and nonnegative rows come first."""
    cones = dims_to_solver_cones(dims)[(dims.zero > 0) + (dims.nonneg > 0) :]
    sizes = [*dims.soc, *(order * (order + 1) // 2 for order in dims.psd)]
    sizes += [3] * (dims.exp + len(dims.p3d))
    sizes += [len(powers) + 1 for powers in getattr(dims, "pnd", ())]
    starts = dims.zero + dims.nonneg + np.cumsum([0, *sizes])
    return tuple(
        Cone(slice(starts[k], starts[k + 1]), cone, is_second_order=k < len(dims.soc))
        for k, cone in enumerate(cones)
    )
