"""The compiled optimising policy: one period's target weights for many coalitions."""

from typing import NamedTuple

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.solvers.bounds import (
    gather_bounds,
    initialize_plan,
    propagate_bounds_forward,
)
from portexplain.engine.solvers.compilation import compile_entry_point, compile_function
from portexplain.engine.solvers.decisive import mark_stocks, mark_variants
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace
from portexplain.engine.solvers.functions import enable_variants, get_atom_range
from portexplain.engine.solvers.lexicographic import solve_period
from portexplain.engine.solvers.linear_algebra import copy_vector
from portexplain.engine.solvers.numba_internals import as_reference
from portexplain.engine.solvers.program import (
    FAILED,
    INFEASIBLE_BOUNDS,
    POWER,
    QUADRATIC,
    SOLVED,
    SOLVED_RELAXED,
    Program,
    Workspace,
)
from portexplain.engine.solvers.reduction import (
    Reduction,
    reduce_program,
    summarize_holdings,
    summarize_trades,
)

# The dual solver is the faster from about this many traded stocks. Impact makes the active-set
# solver factor its Hessian anew at every step, and speeds up the dual's outer iteration.
_DENSE_TRADES_WITH_IMPACT, _DENSE_TRADES_FACTORED, _DENSE_TRADES_FULL = 4, 32, 96
_UNLIMITED = np.iinfo(np.int64).max


class PortfolioState(NamedTuple):
    """The portfolios of a batch, a row per coalition.

    The stocks are the market's, padded as in a Program, or in a reduced batch those in `indices`.
    """

    indices: IntArray  # (batch, stocks), or no rows if the batch is not reduced
    present: BoolArray  # (batch, stocks)
    variants: BoolArray  # (batch, variants)
    requires_conic_solver: BoolArray  # (batch,): has a term outside the solvers' problem class
    weights: FloatArray  # (batch, stocks), before the trade
    value: FloatArray  # (batch,), as a multiple of the starting value
    bankruptcy_row: IntArray  # (batch,), as in `Backtests`
    target: FloatArray  # (batch, stocks): the weights that the policy asks for
    # Under `absent: benchmark`, the trades forced on absent stocks; otherwise no rows.
    absent_trades: FloatArray  # (batch, stocks)
    outside_trades: FloatArray  # (batch, the market's stocks): those outside a reduced portfolio
    status: IntArray  # (batch,), of the latest period
    multipliers: FloatArray  # (batch, functions), of the latest period
    traded_count: IntArray  # (batch,): the stocks traded in the latest period
    dual_periods: IntArray  # (batch,): the periods that the dual solver took
    decisive_stocks: BoolArray  # (batch, stocks), or no rows if not wanted
    decisive_variants: BoolArray  # likewise (batch, variants)


def select_stock_indices(included: BoolArray, width: int) -> IntArray:
    """Return a reduced batch's `indices`: each row's included stocks, padded with others."""
    return np.argsort(~included, axis=1, kind="stable")[:, :width].copy()


@compile_entry_point
def plan_trades(
    source: Program,
    reduction: Reduction,
    program: Program,
    work: Workspace,
    dual: DualWorkspace,
    portfolios: PortfolioState,
) -> None:
    """Set `status` and, where that is SOLVED or SOLVED_RELAXED, `target`.

    `program` is `source` itself, or for a reduced batch the buffer of `allocate_reduction`. After a
    portfolio that requires the conic solver, the workspace holds its bounds and a plan within them.
    """
    _optimize_batch(
        as_reference(source),
        as_reference(reduction),
        as_reference(program),
        as_reference(work),
        as_reference(dual),
        as_reference(portfolios),
    )


@compile_function
def _optimize_batch(
    source: Program,
    reduction: Reduction,
    program: Program,
    work: Workspace,
    dual: DualWorkspace,
    portfolios: PortfolioState,
) -> None:
    if len(portfolios.indices):
        summarize_holdings(source, reduction)
    for c in range(len(portfolios.value)):
        was_relaxed, portfolios.status[c] = portfolios.status[c] == SOLVED_RELAXED, SOLVED
        if portfolios.bankruptcy_row[c]:
            continue
        enable_variants(program, work, portfolios.variants[c], portfolios.value[c])
        if len(portfolios.indices):
            unit = portfolios.value[c]
            if len(portfolios.outside_trades):
                summarize_trades(source, reduction, portfolios.outside_trades[c])
                unit = 1.0  # the benchmark's holdings are weights
            reduce_program(source, reduction, portfolios.indices[c], unit, program, work)
        gather_bounds(program, work)
        has_absent_trades = len(portfolios.absent_trades) > 0
        absent_trades = portfolios.absent_trades[c] if has_absent_trades else program.vectors[0]
        if not propagate_bounds_forward(
            program, work, portfolios.weights[c], portfolios.present[c], absent_trades
        ):
            portfolios.status[c] = INFEASIBLE_BOUNDS
            continue
        initialize_plan(work, portfolios.weights[c])
        portfolios.status[c] = (
            FAILED
            if portfolios.requires_conic_solver[c]
            else _run_solvers(program, work, dual, portfolios, c, was_relaxed)
        )
        if portfolios.status[c] != FAILED:
            _record_solution(program, work, portfolios, c)


@compile_function
def _run_solvers(
    program: Program,
    work: Workspace,
    dual: DualWorkspace,
    portfolios: PortfolioState,
    c: int,
    was_relaxed: bool,
) -> int:
    """Try the solver that suits the previous period's trades, and then the other.

    The active-set solver's first attempt ends once the period turns out to be dense.
    """
    threshold = _get_dense_threshold(program, work)
    is_dense, has_failed = portfolios.traded_count[c] >= threshold, False
    for attempt in range(int(is_dense), 3):
        work.state.uses_dual = attempt == 1
        work.state.max_free_count = threshold + 4 if attempt == 0 else _UNLIMITED
        status = solve_period(program, work, dual, portfolios.multipliers[c], was_relaxed)
        if status != FAILED:
            portfolios.dual_periods[c] += work.state.uses_dual
            return status
        if attempt == 0 and work.state.free_count <= work.state.max_free_count:
            has_failed = True
        if attempt == 1 and has_failed:
            break
        initialize_plan(work, portfolios.weights[c])
    return FAILED


@compile_function
def _get_dense_threshold(program: Program, work: Workspace) -> int:
    threshold = _DENSE_TRADES_FACTORED
    for p in get_atom_range(program, POWER, QUADRATIC):
        if work.atoms[p].is_enabled and program.atoms[p].kind == POWER:
            return _DENSE_TRADES_WITH_IMPACT
        if work.atoms[p].is_enabled and program.atoms[p].matrix >= 0:
            threshold = _DENSE_TRADES_FULL
    return threshold


@compile_function
def _record_solution(program: Program, work: Workspace, portfolios: PortfolioState, c: int) -> None:
    copy_vector(work.x[1], portfolios.target[c])
    trades, traded_count = work.x[0], 0
    for i in range(len(trades)):
        traded_count += (trades[i] != 0.0) & portfolios.present[c, i]
    portfolios.traded_count[c] = traded_count
    for r in range(len(work.functions)):
        portfolios.multipliers[c, r] = work.functions[r].multiplier_estimate
    if len(portfolios.decisive_stocks):
        present, stocks = portfolios.present[c], portfolios.decisive_stocks[c]
        mark_stocks(program, work, present, stocks)
        mark_variants(program, work, present, stocks, portfolios.decisive_variants[c])
