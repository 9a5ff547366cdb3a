"""Chooses each term's gradient within its interval, so that the gradients sum to zero.

Where a stock is at a bound, each breakpoint takes its slope on the feasible side and the bound
takes the rest, in equal parts if several bounds meet. Elsewhere breakpoints share in proportion to
their sizes. The later steps of a plan contribute the least that their own conditions allow.
"""

from dataclasses import dataclass

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.optimality.conditions import OptimalityConditions
from portexplain.engine.optimality.subdifferential import (
    CENTER,
    ERROR,
    LOWER,
    RADIUS,
    UPPER,
    SolvedPeriod,
)
from portexplain.errors import RunError


@dataclass(frozen=True)
class PlanGradients:
    """The parts of the optimality condition, in return per period.

    Attributes:
        by_term: Each term's gradient in the first step's weights, of shape (stocks,).
        later_steps: The same for all terms of the later steps together.
        multipliers: By term that is at a limit, the sum of its multipliers over stocks and steps.
    """

    by_term: dict[int, FloatArray]
    later_steps: FloatArray
    multipliers: dict[int, float]


def compute_gradients(conditions: OptimalityConditions) -> PlanGradients:
    period, subdifferential = conditions.period, conditions.subdifferential
    rows = {term: row for row, term in enumerate(period.terms)}
    intervals = np.zeros((3, len(rows), *period.blocks.shape))
    for (term, column), interval in subdifferential.intervals.items():
        intervals[:, rows[term]] += conditions.duals[column] * interval
    bounds = np.zeros((2, *intervals.shape[1:]), dtype=bool)
    for term, masks in subdifferential.active_bounds.items():
        bounds[:, rows[term]] = masks
    intervals, bounds = _merge_first_step(intervals), _merge_first_step(bounds)
    totals, later_steps = _split_over_steps(*_compute_ranges(intervals, bounds))
    gradients, bound_parts = _split_over_terms(intervals, bounds, totals, period.is_free)
    multipliers = {
        term: float(np.abs(bound_parts[rows[term]]).sum())
        for term in subdifferential.iter_active_constraints()
    }
    for variable, dual in zip(subdifferential.variables, conditions.duals.tolist(), strict=True):
        if variable.is_multiplier:
            multipliers[variable.term] += dual
    by_term = dict(zip(rows, (gradients + bound_parts)[:, 0], strict=True))
    return PlanGradients(by_term, later_steps * period.is_free, multipliers)


def find_multipliers(period: SolvedPeriod) -> dict[int, float] | None:
    """Return `PlanGradients.multipliers`, or None if the plan has none or they cannot be found."""
    if period.is_relaxed:
        return None
    if not period.is_free.any():
        return {}
    try:
        return compute_gradients(OptimalityConditions.from_period(period)).multipliers
    except RunError:  # the backtest itself is unaffected
        return None


def _merge_first_step[Array: np.ndarray](array: Array) -> Array:
    """Add up the first two blocks, since the first trade and position move together."""
    array[..., 1, :] += array[..., 0, :]
    return array[..., 1:, :]  # type: ignore[return-value]


def _compute_ranges(intervals: FloatArray, bounds: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the least and the greatest total gradient in each block, (blocks, stocks)."""
    center, radius, error = intervals.sum(axis=1)
    has_lower, has_upper = bounds.any(axis=1)
    return (
        np.where(has_upper, -np.inf, center - radius - error),
        np.where(has_lower, np.inf, center + radius + error),
    )


def _split_over_steps(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the total gradient in each block, and the part of the later steps in the first.

    Block 2h is the position of step h, and block 2h - 1 its trade. What the steps after h add to
    that position's gradient equals minus the gradient of the next trade.
    """
    horizon = (len(low) + 1) // 2
    later_low, later_high = np.zeros((2, horizon, low.shape[1]))
    for step in range(horizon - 1, 0, -1):
        later_low[step - 1] = np.maximum(-high[2 * step - 1], low[2 * step] + later_low[step])
        later_high[step - 1] = np.minimum(-low[2 * step - 1], high[2 * step] + later_high[step])
    totals, later = np.zeros_like(low), np.zeros_like(later_low)
    for step in range(horizon):
        required = later[step - 1] if step else 0.0
        smallest = np.clip(0.0, required - high[2 * step], required - low[2 * step])
        later[step] = np.clip(smallest, later_low[step], later_high[step])
        totals[2 * step] = required - later[step]
    totals[1::2] = -later[:-1]
    return totals, later[0]


def _split_over_terms(
    intervals: FloatArray, bounds: BoolArray, totals: FloatArray, is_free: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gradients of the terms' functions and of their bounds, (terms, blocks, stocks)."""
    center, radius, error = intervals.sum(axis=1)
    counts = bounds.sum(axis=1)
    has_lower, has_upper = counts > 0
    remainder = (totals - center) * is_free
    breakpoints = np.clip(remainder, -radius, radius)
    breakpoints = np.where(has_lower & ~has_upper, -radius, breakpoints)
    breakpoints = np.where(has_upper & ~has_lower, radius, breakpoints)
    remainder = remainder - breakpoints
    lower, upper = np.maximum(remainder, 0.0) * has_lower, np.minimum(remainder, 0.0) * has_upper
    powers = np.clip(remainder - lower - upper, -error, error)
    gradients = (
        intervals[CENTER]
        + intervals[RADIUS] * _divide_or_zero(breakpoints, radius)
        + intervals[ERROR] * _divide_or_zero(powers, error)
    )
    lower_parts = bounds[LOWER] * _divide_or_zero(lower, counts[LOWER])
    return gradients, lower_parts + bounds[UPPER] * _divide_or_zero(upper, counts[UPPER])


def _divide_or_zero(numerator: FloatArray, denominator: np.ndarray) -> FloatArray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
