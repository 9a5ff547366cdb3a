"""Restricts a program to one coalition's stocks, so that a period costs O(coalition size).

An absent stock follows the buy-and-hold portfolio. That portfolio's part in each function is
computed once for a batch, and each coalition subtracts what its own stocks contribute to it. Under
`absent: benchmark` that portfolio is the benchmark, and only its trades differ by coalition.
"""

from typing import NamedTuple

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.functions import (
    add_factored_product,
    evaluate_separable_atom,
    get_atom_range,
)
from portexplain.engine.solvers.linear_algebra import (
    add_scaled,
    compute_power,
    copy_vector,
    dot,
    fill_vector,
    gather_entries,
)
from portexplain.engine.solvers.program import (
    LINEAR,
    QUADRATIC,
    Program,
    Workspace,
    allocate_aligned,
)


class Reduction(NamedTuple):
    """The buy-and-hold portfolio in one period, over all stocks, and one thread's totals for it."""

    holdings: FloatArray  # (stocks,), in units of the starting value
    trades: FloatArray  # (stocks,): at the first step; zero unless `summarize_trades` sets them
    # (atoms, 3), with h the atom's block in that portfolio and k its location. A quadratic has
    # h'Qh, h'Qk and k'Qk. Any other atom has its value for k = 0, and then its value for h = 0.
    totals: FloatArray
    products: FloatArray  # (quadratics, 2, stocks): Qh and Qk


def allocate_reduction(source: Program, width: int) -> tuple[Program, Reduction]:
    """Return buffers for `width` of the stocks of `source`. Replace `holdings` in each period."""
    stock_count, quadratic_count = len(source.tradable), np.sum(source.atoms["kind"] == QUADRATIC)
    program = source._replace(
        vectors=allocate_aligned(len(source.vectors), width),
        matrices=allocate_aligned(len(source.matrices), width, width),
        tradable=np.zeros(width, dtype=bool),
    )
    zeros, totals = np.zeros(stock_count), np.zeros((len(source.atoms), 3))
    return program, Reduction(
        zeros, zeros.copy(), totals, np.zeros((quadratic_count, 2, stock_count))
    )


@compile_function
def summarize_holdings(source: Program, reduction: Reduction) -> None:
    """Fill in the totals and products, reading every stock."""
    for p in get_atom_range(source, LINEAR, QUADRATIC):
        _summarize_atom(source, reduction, p)


@compile_function
def summarize_trades(source: Program, reduction: Reduction, trades: FloatArray) -> None:
    """Update them for `trades`, (stocks,), which must be zero for the coalition's own stocks."""
    copy_vector(trades, reduction.trades)
    for p in get_atom_range(source, LINEAR, QUADRATIC):
        if source.atoms[p].block == 0:
            _summarize_atom(source, reduction, p)


@compile_function
def _summarize_atom(source: Program, reduction: Reduction, p: int) -> None:
    atom, totals = source.atoms[p], reduction.totals[p]
    trades = source.vectors[0] if atom.block else reduction.trades
    held = reduction.holdings if atom.block % 2 else trades
    if atom.kind == QUADRATIC:
        products = reduction.products[p - source.kind_starts[QUADRATIC]]
        location = source.vectors[atom.location]
        _multiply_quadratic(source, p, held, products[0])
        _multiply_quadratic(source, p, location, products[1])
        totals[0] = dot(held, products[0], len(held))
        totals[1] = dot(held, products[1], len(held))
        totals[2] = dot(location, products[1], len(held))
    elif atom.needs_value:
        totals[0] = evaluate_separable_atom(atom, source.vectors, held, 0.0)
        totals[1] = evaluate_separable_atom(atom, source.vectors, source.vectors[0], 1.0)


@compile_function
def _multiply_quadratic(source: Program, p: int, vector: FloatArray, product: FloatArray) -> None:
    fill_vector(product, 0.0)
    if source.atoms[p].matrix < 0:
        add_factored_product(source, p, 1.0, vector, product)
        return
    for i in range(len(vector)):
        if vector[i]:
            add_scaled(product, vector[i], source.matrices[source.atoms[p].matrix, i])


@compile_function
def reduce_program(
    source: Program,
    reduction: Reduction,
    indices: IntArray,
    value: float,
    program: Program,
    work: Workspace,
) -> None:
    """Fill `program` with the stocks `indices` of `source`, and `work` with the others' effect.

    Follows `enable_variants`. `value` is the coalition's, as a multiple of the starting value.
    """
    for vector in range(1, len(source.vectors)):
        gather_entries(source.vectors[vector], indices, program.vectors[vector])
    for matrix in range(len(source.matrices)):
        for j in range(len(indices)):
            gather_entries(
                source.matrices[matrix, indices[j]], indices, program.matrices[matrix, j]
            )
    held = work.operand
    for j in range(len(indices)):
        index = np.uint64(indices[j])
        program.tradable[j], held[j] = source.tradable[index], reduction.holdings[index] / value
    for r in range(len(work.functions)):
        work.functions[r].offset = 0.0
    for p in get_atom_range(source, LINEAR, QUADRATIC):
        atom = source.atoms[p]
        if atom.kind == QUADRATIC:
            absent = _expand_quadratic(source, reduction, indices, value, work, p)
        elif atom.needs_value and work.atoms[p].is_enabled:
            block = held if atom.block % 2 else program.vectors[0]
            present = evaluate_separable_atom(
                atom, program.vectors, block, work.atoms[p].breakpoint_scale
            )
            absent = (
                _evaluate_total(source, reduction, value, work.atoms[p].breakpoint_scale, p)
                - present
            )
        else:
            continue
        work.functions[atom.function].offset += work.atoms[p].weight * absent


@compile_function
def _evaluate_total(
    source: Program, reduction: Reduction, value: float, breakpoint_scale: float, p: int
) -> float:
    """Return a separable atom's value in the buy-and-hold portfolio, by its homogeneity."""
    atom, totals = source.atoms[p], reduction.totals[p]
    if totals[0] == 0.0 and atom.location:
        return totals[1] * compute_power(breakpoint_scale, atom.exponent)
    total = totals[0]
    if atom.location:  # a breakpoint other than zero among held stocks: O(all stocks)
        block = reduction.holdings if atom.block % 2 else reduction.trades
        total = evaluate_separable_atom(atom, source.vectors, block, breakpoint_scale * value)
    return total / compute_power(value, atom.exponent)


@compile_function
def _expand_quadratic(
    source: Program, reduction: Reduction, indices: IntArray, value: float, work: Workspace, p: int
) -> float:
    """Centre a quadratic on the buy-and-hold portfolio, and return its value there."""
    q, totals = p - source.kind_starts[QUADRATIC], reduction.totals[p]
    center, gradient, products = work.center[q], work.center_gradient[q], reduction.products[q]
    is_position = source.atoms[p].block % 2
    scale = 1.0 / value
    breakpoint_scale = work.atoms[p].breakpoint_scale
    for j in range(len(indices)):
        index = np.uint64(indices[j])
        center[j] = is_position * work.operand[j]
        gradient[j] = 2.0 * (scale * products[0, index] - breakpoint_scale * products[1, index])
    return (
        scale * (scale * totals[0] - 2.0 * breakpoint_scale * totals[1])
        + breakpoint_scale**2 * totals[2]
    )
