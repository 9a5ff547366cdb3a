"""The arrays that the solvers read, and the scratch space that they work in.

A *block* is one vector variable of the plan, over all stocks: block 2h holds the trades of planned
step h, and block 2h + 1 the positions after them, as fractions of portfolio value. A *function* is
a scalar function of the blocks, the sum of its atoms: a cost, or a portfolio-wide constraint. A
*variant* is the present or the absent version of a term, which a coalition enables or disables.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.canonical.forms import AtomKind

Records = NDArray[Any]
Record = Any

CONSTANT, LINEAR, ABS, POWER, QUADRATIC, LOWER_BOUND, UPPER_BOUND = map(int, AtomKind)

# How a function enters the problem: as it is, through a penalty with bounded multipliers, as a hard
# constraint under the exact l1 penalty, or squared.
OBJECTIVE, SOFT, HARD, SQUARED = range(4)

SOLVED, SOLVED_RELAXED, INFEASIBLE_BOUNDS, FAILED = range(4)


def define_record(**fields: type) -> np.dtype[Any]:
    # np.record gives plain Python the same attributes, for debugging with NUMBA_DISABLE_JIT=1.
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


# `coefficients` and `location` index Program.vectors, whose first row is zero. A quadratic's
# coefficients are its diagonal; see QuadraticForm.
ATOM = define_record(
    kind=np.int64,  # an AtomKind
    variant=np.int64,
    function=np.int64,
    block=np.int64,
    coefficients=np.int64,
    location=np.int64,
    weight=float,
    exponent=float,
    value_exponent=float,
    location_value_exponent=float,
    is_strictly_convex=bool,
    matrix=np.int64,  # a quadratic's index in Program.matrices, or -1 if it is factored
    first_factor=np.int64,  # in Program.vectors
    factor_count=np.int64,
    loading_bound=float,  # at least the norm of any stock's factor loadings
    needs_value=bool,  # False where only its slope matters, as in the objective
)
# The multiplier stays within the dual bounds, times the l1 penalty weight if the kind is HARD.
FUNCTION = define_record(
    kind=np.int64,
    variant=np.int64,
    dual_lower=float,
    dual_upper=float,
    magnitude=float,  # of its slopes
    objective_scale=float,  # its part in the solver's scale
    is_quadratic=bool,  # has a quadratic, and is not of kind OBJECTIVE
)


class Program(NamedTuple):
    """One period's problem, for every coalition. Vectors are padded with untradable stocks."""

    atoms: Records  # sorted by kind
    kind_starts: IntArray
    functions: Records
    vectors: FloatArray
    matrices: FloatArray
    tradable: BoolArray


ATOM_STATE = define_record(weight=float, breakpoint_scale=float, is_enabled=bool)
FUNCTION_STATE = define_record(
    is_enabled=bool,
    is_present=bool,  # in the coalition; the objective is disabled to minimise a violation
    value=float,  # updated along each step
    evaluated_value=float,  # recomputed from x
    offset=float,  # the part of that from stocks outside a reduced program
    multiplier_estimate=float,  # clip(multiplier + rho * value) to the dual bounds
    multiplier=float,
    rho=float,
    dual_lower=float,
    dual_upper=float,
    side=np.int64,  # -1 or 1 while the multiplier is clipped, else 0
    curvature=float,  # the multiplier at which its quadratics enter the Hessian
    directional_derivative=float,  # of the value along the current step
)
SOLVER_STATE = define_record(
    free_count=np.int64,
    factored_count=np.int64,  # leading free directions for which the Cholesky factor is current
    scale=float,  # of the objective's slopes; every tolerance is relative to it
    penalty_scale=float,  # a slope that dominates the objective
    l1_penalty_weight=float,  # of the hard constraints' multipliers
    tie_weight=float,  # of the squared trades in the objective
    damping=float,  # of the squared trades in the Hessian
    has_powers=bool,
    has_overshot=bool,  # the last step had to be shortened for the powers
    has_moved=bool,  # since the functions were last evaluated
    residual=float,  # at the last multiplier update
    rho_scale=float,  # rho over its initial value
    steps=np.int64,
    uses_dual=bool,  # minimises with the dual Newton solver, not the active-set one
    max_free_count=np.int64,  # the active-set solver stops beyond this many
)


class Workspace(NamedTuple):
    """One thread's scratch space. Nothing in it outlives a solve."""

    state: Record
    atoms: Records
    functions: Records
    # (blocks, stocks)
    x: FloatArray
    saved_x: FloatArray
    first_optimum: FloatArray  # before ties are broken
    lower: FloatArray
    upper: FloatArray
    lower_breakpoint: FloatArray  # the ends of the smooth piece on which an entry is moving
    upper_breakpoint: FloatArray
    subgradient_center: FloatArray
    subgradient_radius: FloatArray  # what a breakpoint adds to the slope, in either direction
    search_direction: FloatArray
    power_curvature: FloatArray
    # (quadratics, stocks): the gradient when the functions were last evaluated, and its change
    # since
    base_gradient: FloatArray
    gradient_delta: FloatArray
    # (quadratics, stocks): the point about which each is expanded, and its gradient there. They are
    # its location and zero, unless the program is reduced.
    center: FloatArray
    center_gradient: FloatArray
    # (stocks,)
    holdings: FloatArray  # the weights before the trade
    descent_rate: FloatArray
    ascending_run_rate: FloatArray
    descending_run_rate: FloatArray
    operand: FloatArray  # of a product with a quadratic
    # (at least stocks,): the rows of a matrix that are about to be added up, and their factors
    row_indices: IntArray
    row_weights: FloatArray
    # Each free direction has a stock, and the change in each of its blocks per unit step.
    free_stocks: IntArray
    free_directions: FloatArray  # (free directions, blocks)
    reduced_jacobian: FloatArray  # (free directions, functions)
    gradient: FloatArray
    step: FloatArray
    cholesky: FloatArray  # (free directions, free directions), lower triangular


_MAX_FREE_COUNT = 4096
_CACHE_LINE_BYTES = 64


def allocate_aligned(*shape: int) -> FloatArray:
    """Return zeros that start on a cache line, so that no SIMD load straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_BYTES // 8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // 8
    return buffer[start : start + size].reshape(shape)


def allocate_workspace(program: Program, horizon: int) -> Workspace:
    """Return a workspace for the layout of `program`, and a plan of `horizon` steps."""
    stock_count, block_count = len(program.tradable), 2 * horizon
    max_free_count = min(stock_count * horizon, _MAX_FREE_COUNT)
    quadratic_count = int(np.count_nonzero(program.atoms["kind"] == QUADRATIC))
    by_block, by_quadratic = (block_count, stock_count), (quadratic_count, stock_count)
    return Workspace(
        state=np.zeros(1, SOLVER_STATE)[0],
        atoms=np.zeros(len(program.atoms), ATOM_STATE),
        functions=np.zeros(len(program.functions), FUNCTION_STATE),
        x=allocate_aligned(*by_block),
        saved_x=allocate_aligned(*by_block),
        first_optimum=allocate_aligned(*by_block),
        lower=allocate_aligned(*by_block),
        upper=allocate_aligned(*by_block),
        lower_breakpoint=allocate_aligned(*by_block),
        upper_breakpoint=allocate_aligned(*by_block),
        subgradient_center=allocate_aligned(*by_block),
        subgradient_radius=allocate_aligned(*by_block),
        search_direction=allocate_aligned(*by_block),
        power_curvature=allocate_aligned(*by_block),
        base_gradient=allocate_aligned(*by_quadratic),
        gradient_delta=allocate_aligned(*by_quadratic),
        center=allocate_aligned(*by_quadratic),
        center_gradient=allocate_aligned(*by_quadratic),
        holdings=allocate_aligned(stock_count),
        descent_rate=allocate_aligned(stock_count),
        ascending_run_rate=allocate_aligned(stock_count),
        descending_run_rate=allocate_aligned(stock_count),
        operand=allocate_aligned(stock_count),
        row_indices=np.zeros(stock_count * horizon, np.int64),
        row_weights=np.zeros(stock_count * horizon),
        free_stocks=np.zeros(max_free_count, np.int64),
        free_directions=np.zeros((max_free_count, block_count)),
        reduced_jacobian=np.zeros((max_free_count, len(program.functions))),
        gradient=np.zeros(max_free_count),
        step=np.zeros(max_free_count),
        cholesky=np.empty((max_free_count, max_free_count)),
    )
