"""The dual Newton solver's scratch space.

A *subproblem* is one scalar variable u per stock. Block 0 is the first trade, which determines the
first position too, so it covers blocks 0 and 1. Block b > 0 is block b + 1.
"""

from typing import NamedTuple

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.solvers.compilation import compile_inline
from portexplain.engine.solvers.program import (
    ABS,
    QUADRATIC,
    Program,
    Record,
    Records,
    allocate_aligned,
    define_record,
)

# The Hessian has a block for each pair of steps, so the active-set solver takes longer plans.
MAX_HORIZON = 16
MAX_FREE_VARIABLES = 512
MAX_BREAKPOINTS_PER_STEP = 6
ANDERSON_DEPTH = 8

# Variable r < len(program.functions) is the multiplier of function r. Each later one is a factor
# exposure e, whose dual variable is 2 * omega * e for a quadratic of weight omega.
DUAL_VARIABLE = define_record(
    subproblem=np.int64,
    value=float,
    lower=float,
    upper=float,
    gradient=float,  # of the dual function
    scale=float,  # the dual variable per unit of `value`: 1, or 2 * omega
    function=np.int64,  # of an exposure's quadratic
    start=float,  # `value` at the start of the line search
    step=float,
    is_free=bool,  # takes part in the Newton system
)
# Absolute-value atoms with one location share a group. Group b < subproblem_count is u = 0 in
# subproblem b.
BREAKPOINT_GROUP = define_record(subproblem=np.int64, atom=np.int64)
DUAL_STATE = define_record(
    variable_count=np.int64,
    free_count=np.int64,
    group_count=np.int64,
    exponent=float,  # of the impact terms; 0 without any
    tolerance=float,
    has_cholesky=bool,  # of an earlier Hessian among the same free variables
)
SUBPROBLEM_STATE = define_record(has_impact=bool, proximal_weight=float)
# The line search on one stock's link multipliers.
LINK_SEARCH = define_record(
    initial_derivative=float, length=float, shortest=float, longest=float, is_converged=bool
)


class DualWorkspace(NamedTuple):
    """One thread's scratch space. Nothing in it outlives a period."""

    state: Record
    variables: Records
    groups: Records
    subproblems: Records
    # (atoms,): an absolute value's group, or the variable of a quadratic's first factor
    atom_index: IntArray
    # (subproblems, stocks). In u, a stock minimises
    # slope * u + curvature * u**2 / 2 + impact * |u|**exponent / exponent + its breakpoints.
    origin: FloatArray  # the position at u = 0
    constant_slope: FloatArray
    slope: FloatArray
    curvature: FloatArray
    impact: FloatArray
    sensitivity: FloatArray  # -du / dslope; zero at a breakpoint or a bound
    # (groups, stocks), for the term radius * |u - offset|
    constant_radius: FloatArray
    radius: FloatArray
    offset: FloatArray
    position: FloatArray  # origin + offset, free of rounding error
    impact_slope: FloatArray  # at the offset
    scratch: FloatArray  # (7, stocks)
    # (horizon - 1, stocks), for the constraints position = previous position + trade
    link_multipliers: FloatArray
    link_start: FloatArray
    link_step: FloatArray
    link_search: Records  # (stocks,)
    tridiagonal: FloatArray  # (2, horizon)
    coupled_sensitivity: FloatArray  # (subproblems, subproblems, stocks), with the links holding
    # The Newton system
    jacobian: FloatArray  # (variables, stocks)
    free: IntArray  # indices into `variables`
    hessian: FloatArray
    cholesky: FloatArray
    right_side: FloatArray
    solution: FloatArray
    indices: IntArray  # (variables,): 0, 1, 2, ..., for add_rows and dot_rows
    row_weights: FloatArray  # (variables,)
    # (quadratics + blocks, stocks): the gradient of each quadratic's remainder, then the blocks
    iterate: FloatArray  # at which the remainders are linearised
    image: FloatArray  # at the latest solution
    image_history: FloatArray  # (depth, ...)
    residual_history: FloatArray
    gram: FloatArray  # (2, depth, depth): the Gram matrix and its Cholesky factor
    mixture: FloatArray  # (depth,)


def allocate_dual_workspace(program: Program, horizon: int) -> DualWorkspace:
    """Return a workspace for `program`'s layout; a placeholder past MAX_HORIZON."""
    width = len(program.tradable) if horizon <= MAX_HORIZON else 0
    horizon, kinds = min(horizon, MAX_HORIZON), program.atoms["kind"]
    subproblem_count = 2 * horizon - 1
    group_count = subproblem_count + min(
        int(np.sum(kinds == ABS)), MAX_BREAKPOINTS_PER_STEP * horizon
    )
    variable_count = len(program.functions) + int(program.atoms["factor_count"].sum())
    order = min(variable_count, MAX_FREE_VARIABLES)
    outer_shape = (int(np.sum(kinds == QUADRATIC)) + 2 * horizon, width)
    return DualWorkspace(
        state=np.zeros(1, DUAL_STATE)[0],
        variables=np.zeros(variable_count, DUAL_VARIABLE),
        groups=np.zeros(group_count, BREAKPOINT_GROUP),
        subproblems=np.zeros(subproblem_count, SUBPROBLEM_STATE),
        atom_index=np.zeros(len(kinds), np.int64),
        origin=allocate_aligned(subproblem_count, width),
        constant_slope=allocate_aligned(subproblem_count, width),
        slope=allocate_aligned(subproblem_count, width),
        curvature=allocate_aligned(subproblem_count, width),
        impact=allocate_aligned(subproblem_count, width),
        sensitivity=allocate_aligned(subproblem_count, width),
        constant_radius=allocate_aligned(group_count, width),
        radius=allocate_aligned(group_count, width),
        offset=allocate_aligned(group_count, width),
        position=allocate_aligned(group_count, width),
        impact_slope=allocate_aligned(group_count, width),
        scratch=allocate_aligned(7, width),
        link_multipliers=allocate_aligned(horizon - 1, width),
        link_start=allocate_aligned(horizon - 1, width),
        link_step=allocate_aligned(horizon - 1, width),
        link_search=np.zeros(width, LINK_SEARCH),
        tridiagonal=np.zeros((2, horizon)),
        coupled_sensitivity=allocate_aligned(subproblem_count, subproblem_count, width),
        jacobian=allocate_aligned(variable_count, width),
        free=np.zeros(variable_count, np.int64),
        hessian=np.zeros((order, order)),
        cholesky=np.zeros((order, order)),
        right_side=np.zeros(order),
        solution=np.zeros(order),
        indices=np.arange(variable_count),
        row_weights=np.zeros(variable_count),
        iterate=allocate_aligned(*outer_shape),
        image=allocate_aligned(*outer_shape),
        image_history=allocate_aligned(ANDERSON_DEPTH, *outer_shape),
        residual_history=allocate_aligned(ANDERSON_DEPTH, *outer_shape),
        gram=np.zeros((2, ANDERSON_DEPTH, ANDERSON_DEPTH)),
        mixture=np.zeros(ANDERSON_DEPTH),
    )


@compile_inline
def get_subproblem(block: int) -> int:
    return max(block - 1, 0)
