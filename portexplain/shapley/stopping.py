"""Runs an estimator until it is exact, reaches its precision or budget, or is interrupted."""

import numpy as np

from portexplain.errors import InputError
from portexplain.shapley.budgeted_game import BudgetedGame, Estimator
from portexplain.shapley.interface import (
    Estimate,
    InterimEstimate,
    LazyEstimate,
    OnProgress,
    Payoff,
    Stopped,
)

DEFAULT_PRECISION = 0.02
# Relative to the payoff, a half-width this small is rounding error.
ROUNDING_TOLERANCE = 1e-12


def run_estimator(
    estimator: Estimator,
    name: str,
    payoff: Payoff,
    n_players: int,
    budget: int | None = None,
    seed: int = 0,
    precision: float | None = None,
    primary_count: int | None = None,
    on_progress: OnProgress | None = None,
) -> Estimate:
    """Run `estimator` until `budget` or `precision` is reached, whichever comes first.

    `name` labels the result and error messages. The other arguments are those of `api.shapley`,
    where `primary_count` is called `lead`.
    """
    _validate_options(n_players, seed, precision)
    if precision is None and budget is None:
        precision = DEFAULT_PRECISION
    game = BudgetedGame(payoff, n_players, budget, primary_count, on_progress, name, precision)
    with game.limit_blas_threads():
        estimate, stopped = _run_until_stopped(estimator, game, seed)
    if keep_evaluations := getattr(payoff, "keep_evaluations", None):
        keep_evaluations(game)
    half_width = np.zeros_like(estimate.values) if estimate.exact else estimate.half_width
    return Estimate(
        values=estimate.values,
        low=None if half_width is None else estimate.values - half_width,
        high=None if half_width is None else estimate.values + half_width,
        baseline=game.empty_and_grand_values[0],
        full=game.empty_and_grand_values[1],
        estimator=name,
        evaluations=game.evaluation_count,
        stopped=stopped,
    )


def compute_relative_half_width(estimate: InterimEstimate, game: BudgetedGame) -> float:
    """Return the maximum over primary columns of (largest half-width / largest share)."""
    if estimate.half_width is None:
        return np.inf
    max_half_width = estimate.half_width[:, game.primary_columns].max(axis=0)
    max_share = np.abs(estimate.values[:, game.primary_columns]).max(axis=0)
    payoff_scale = np.abs(game.empty_and_grand_values[:, game.primary_columns]).max(axis=0)
    is_significant = max_half_width > ROUNDING_TOLERANCE * payoff_scale
    with np.errstate(divide="ignore"):
        return float((max_half_width[is_significant] / max_share[is_significant]).max(initial=0.0))


def _run_until_stopped(
    estimator: Estimator, game: BudgetedGame, seed: int
) -> tuple[InterimEstimate, Stopped]:
    stopped: Stopped = "budget" if game.has_budget else "limit"
    last_resolved = None
    try:
        for update in estimator(game, np.random.default_rng(seed)):
            game.latest_estimate = update
            if isinstance(update, InterimEstimate) and update.exact:
                break
            if game.precision is not None:
                game.latest_estimate = estimate = _resolve_estimate(update)
                precision_ratio = compute_relative_half_width(estimate, game) / game.precision
                if precision_ratio <= 1:
                    stopped = "precision"
                    break
                game.expected_evaluations = int(
                    min(game.evaluation_count * precision_ratio**2, game.projected_budget)
                )
            if isinstance(game.latest_estimate, InterimEstimate):
                last_resolved = game.latest_estimate
                reached = compute_relative_half_width(last_resolved, game)
                game.precision_reached = reached if np.isfinite(reached) else None
                game.report_progress()
    except KeyboardInterrupt:
        if game.latest_estimate is None:
            raise
        stopped = "interrupted"
    assert game.latest_estimate is not None, "an estimator yields at least once"
    try:
        estimate = _resolve_estimate(game.latest_estimate)
    except KeyboardInterrupt:
        if last_resolved is None and stopped == "interrupted":
            raise
        # A run without a precision may have resolved nothing yet. Its fit is then repeated once.
        estimate = last_resolved or _resolve_estimate(game.latest_estimate)
        stopped = "interrupted"
    return estimate, "exact" if estimate.exact else stopped


def _resolve_estimate(update: LazyEstimate) -> InterimEstimate:
    return update if isinstance(update, InterimEstimate) else update()


def _validate_options(n_players: int, seed: int, precision: float | None) -> None:
    if n_players < 0:
        raise InputError(f"n_players is {n_players}; it must be 0 or more.")
    if seed < 0:
        raise InputError(f"The seed is {seed}; it must be 0 or more.")
    if precision is not None and not 0 < precision < 1:
        raise InputError(
            f"The precision is {precision:g}; it must lie between 0 and 1. "
            "It is a fraction of the largest share: 0.02 means 2%."
        )
