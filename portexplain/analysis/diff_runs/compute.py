"""Attributes the change between two sets of recorded runs to their inputs, with no backtest."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from portexplain.analysis.diff_runs.files import MatchedRuns
from portexplain.arrays import FloatArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.results.recorded_runs import Input, Method, RunsDiff
from portexplain.results.values import Share
from portexplain.shapley.sage.emulator import (
    ChangeShares,
    compute_closed_form_shares,
    estimate_sampled_shares,
    fit_emulator,
)
from portexplain.thread_pools import get_thread_pools

DEFAULT_SAMPLES = 32
# With fewer rows per input, a close fit does not identify the shares.
MIN_ROWS_PER_INPUT = 5
# A warning is given if the RMS residual exceeds this fraction of the RMS change.
MAX_RELATIVE_RESIDUAL = 0.25


def attribute_runs(
    runs: MatchedRuns, old_label: str, new_label: str, samples: int | None, seed: int
) -> RunsDiff:
    """Return each input's share of the change in the outcome, per row and in total.

    The method is SAGE (Ng, Lin, Lu and Liu, "Who's to Blame?"): Shapley values of a Gaussian
    process emulator that is fitted to both runs.

    Args:
        samples: Random permutations per row, or None for the closed form.
    """
    with get_thread_pools().limit(limits=1):  # the matrices are too small to gain from threads
        emulator = fit_emulator(runs.old, runs.new, runs.old_outcome, runs.new_outcome)
        if samples is None:
            shares = compute_closed_form_shares(emulator, runs.old, runs.new)
        else:
            shares = estimate_sampled_shares(emulator, runs.old, runs.new, samples, seed)
    actual, modelled = runs.new_outcome - runs.old_outcome, shares.rows.sum(axis=1)
    return RunsDiff(
        old=old_label,
        new=new_label,
        key=runs.key_column,
        outcome=runs.outcome_column,
        method="closed-form" if samples is None else "monte-carlo",
        samples=samples,
        seed=None if samples is None else seed,
        keys=tuple(runs.keys),
        actual=actual.tolist(),
        modelled=modelled.tolist(),
        inputs=tuple(_build_input(runs, shares, index) for index in range(len(runs.inputs))),
        warnings=tuple(_iter_warnings(runs, actual, modelled)),
        notes=tuple(_iter_notes(runs)),
    )


def resolve_samples(method: str, samples: int | None) -> int | None:
    """Validate both options, and return the permutations per row, or None for the closed form."""
    if method not in get_args(Method):
        raise InputError(f"Unknown method {method!r}: use closed-form or monte-carlo.")
    if method == "closed-form":
        if samples is not None:
            raise InputError(
                f"{format_option('samples')} applies only to "
                f"{format_option('method', 'monte-carlo')}."
            )
        return None
    if samples is not None and samples < 2:
        raise InputError(f"{format_option('samples')} is {samples}; an interval takes at least 2.")
    return samples or DEFAULT_SAMPLES


def _build_input(runs: MatchedRuns, shares: ChangeShares, index: int) -> Input:
    total, margin = shares.rows[:, index].sum(), shares.total_half_widths[index]
    return Input(
        name=runs.inputs[index],
        changed_rows=int(np.sum(runs.old[:, index] != runs.new[:, index])),
        total=Share(value=total, low=total - margin, high=total + margin),
        values=shares.rows[:, index].tolist(),
        half_widths=shares.row_half_widths[:, index].tolist(),
    )


def _iter_warnings(runs: MatchedRuns, actual: FloatArray, modelled: FloatArray) -> Iterator[str]:
    residual_norm, change_norm = np.linalg.norm(actual - modelled), np.linalg.norm(actual)
    if residual_norm > MAX_RELATIVE_RESIDUAL * change_norm > 0:
        yield (
            f"The model misses {residual_norm / change_norm:.0%} of a typical row's change. Noise, "
            "an input that is not recorded or an interaction of three or more inputs moves the "
            "outcome too."
        )
    varying = int(np.sum(np.ptp(np.vstack([runs.old, runs.new]), axis=0) > 0))
    if len(actual) < MIN_ROWS_PER_INPUT * varying:
        yield (
            f"{len(actual):,} rows are few for the number of inputs ({varying:,}). The model can "
            "match the changes for the wrong reasons, so read the shares with their intervals."
        )
    uniform = (np.ptp(runs.old, axis=0) == 0) & (np.ptp(runs.new, axis=0) == 0)
    confounded = [
        runs.inputs[index] for index in np.flatnonzero(uniform & (runs.old[0] != runs.new[0]))
    ]
    if len(confounded) > 1:
        yield (
            f"{format_list(confounded)} each have one value a run, so the rows cannot tell their "
            "effects apart. Their sum is measured; its split is not."
        )


def _iter_notes(runs: MatchedRuns) -> Iterator[str]:
    if runs.constant_text_columns:
        yield (
            "Left out, as text that is the same in both runs: "
            f"{format_list(runs.constant_text_columns)}."
        )
    unchanged = (runs.old == runs.new).all(axis=0) & (np.ptp(runs.old, axis=0) > 0)
    if unchanged.any():
        names = format_list([runs.inputs[index] for index in np.flatnonzero(unchanged)])
        yield (
            f"The same in both runs: {names}. Such an input has a share only where it strengthens "
            "or weakens the effect of one that changed."
        )
