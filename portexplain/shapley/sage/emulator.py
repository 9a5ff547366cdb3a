"""A Gaussian process fitted to two recorded runs, and each input's share of their difference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.sage.kernel import (
    Basis,
    Kernel,
    build_additive_kernel,
    build_orthogonal_basis,
    fit_kernel,
)
from portexplain.shapley.sage.posterior import Moments, Posterior
from portexplain.shapley.statistics import RunningMean, compute_t_quantile

CHUNK_ROWS = 1024
MAX_PAIRS = 250
MAX_TERMS = 700
SEPARATION_THRESHOLD = 4  # between the runs' means, in standard deviations within a run


@dataclass(frozen=True)
class Emulator:
    """The outcome as a function of the inputs, up to a constant, in units of `scale`."""

    kernel: Kernel
    posterior: Posterior
    scale: float


def fit_emulator(
    old: FloatArray, new: FloatArray, old_outcome: FloatArray, new_outcome: FloatArray
) -> Emulator:
    """Fit to both runs, given as (rows, inputs) with the same rows in the same order.

    A row's two outcomes share that row's unobserved effects. Their sum and their difference are
    therefore separate observations, each with its own noise variance.
    """
    inputs = old.shape[1]
    pooled, outcomes = np.vstack([old, new]), np.concatenate([old_outcome, new_outcome])
    scale = float(outcomes.std()) or 1.0
    bases = [build_orthogonal_basis(column) for column in pooled.T]
    pairs = _screen_input_pairs(bases, pooled, outcomes)
    if not _find_separating_inputs(old, new).any():
        # Add a run indicator, so that an unrecorded shift is not attributed to the inputs.
        bases.append(build_orthogonal_basis(np.array([0.0, 1.0])))
    runs = _PairedRuns(
        np.column_stack([old, np.zeros(len(old))]),
        np.column_stack([new, np.ones(len(new))]),
        (new_outcome + old_outcome - 2 * outcomes.mean()) / scale,
        (new_outcome - old_outcome) / scale,
    )
    max_terms = max(min(MAX_TERMS, 100 + len(outcomes)), len(pairs) + 2 * len(bases))
    kernel, posterior = fit_kernel(
        build_additive_kernel(bases, pairs), runs.compute_moments, max_terms
    )
    recorded = kernel.inputs[:, 0] < inputs
    kernel = replace(kernel.select_terms(np.flatnonzero(recorded)), bases=bases[:inputs])
    return Emulator(kernel, _remove_run_shift(posterior, recorded), scale)


def _find_separating_inputs(old: FloatArray, new: FloatArray) -> BoolArray:
    """Return whether each input is confounded with the run indicator."""
    gap = np.abs(new.mean(axis=0) - old.mean(axis=0))
    return gap > SEPARATION_THRESHOLD * np.sqrt((old.var(axis=0) + new.var(axis=0)) / 2)


def iter_row_chunks(rows: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS))


@dataclass(frozen=True)
class _PairedRuns:
    old: FloatArray
    new: FloatArray
    sums: FloatArray
    changes: FloatArray

    def compute_moments(self, kernel: Kernel) -> list[Moments]:
        sums = changes = Moments.from_features(np.empty((len(kernel), 0)), np.empty(0))
        total = np.zeros(len(kernel))
        for rows in iter_row_chunks(len(self.old)):
            before = kernel.compute_features(self.old[rows])
            after = kernel.compute_features(self.new[rows])
            both = before + after
            sums += Moments.from_features(both, self.sums[rows])
            changes += Moments.from_features(after - before, self.changes[rows])
            total += both.sum(axis=1)
        centered = sums.gram - np.outer(total, total) / sums.count
        # Unchanged rows have zero residuals, and would bias the noise variance downwards.
        has_changed = (self.old[:, :-1] != self.new[:, :-1]).any(axis=1) | (self.changes != 0)
        return [
            replace(sums, gram=centered, count=max(sums.count - 1, 1)),
            replace(changes, count=max(int(has_changed.sum()), 1)),
        ]


def _screen_input_pairs(bases: list[Basis], points: FloatArray, outcomes: FloatArray) -> IntArray:
    """Return all pairs of varying inputs, or those most correlated with the linear residuals."""
    varying = np.flatnonzero([len(basis) for basis in bases])
    first, second = np.triu_indices(len(varying), 1)
    pairs = np.column_stack([varying[first], varying[second]])
    if len(pairs) <= MAX_PAIRS:
        return pairs
    lines = np.vstack([bases[index](points[:, index], np.array([0])) for index in varying])
    centered = outcomes - outcomes.mean()
    residuals = centered - np.linalg.lstsq(lines @ lines.T, lines @ centered)[0] @ lines
    evidence = np.abs((lines * residuals) @ lines.T)[first, second]
    return pairs[np.argsort(-evidence, kind="stable")[:MAX_PAIRS]]


def _remove_run_shift(posterior: Posterior, recorded: BoolArray) -> Posterior:
    """Marginalise out the run indicator, conditioning it on zero unless it is significant."""
    mean, covariance = posterior.mean, posterior.covariance
    for shift in np.flatnonzero(~recorded):
        cross_covariance, variance = covariance[shift], covariance[shift, shift]
        if abs(mean[shift]) < posterior.compute_half_width(variance):
            mean = mean - cross_covariance * mean[shift] / variance
            covariance = covariance - np.outer(cross_covariance, cross_covariance) / variance
    return replace(
        posterior, mean=mean[recorded], covariance=covariance[np.ix_(recorded, recorded)]
    )


@dataclass(frozen=True)
class ChangeShares:
    """Shares with the half-widths of their 95% intervals."""

    rows: FloatArray  # (rows, inputs)
    row_half_widths: FloatArray
    total_half_widths: FloatArray  # (inputs,), of the sums over the rows


def compute_closed_form_shares(
    emulator: Emulator, old: FloatArray, new: FloatArray
) -> ChangeShares:
    """Return the change in each input's main effect plus half that in its pairs.

    These are equations 14 and 17 of the SAGE paper. `old` and `new` have shape (rows, inputs).
    """
    kernel, posterior = emulator.kernel, emulator.posterior
    credit = kernel.compute_credit_matrix()
    shares, variances = np.empty(old.shape), np.empty(old.shape)
    total = np.zeros(len(kernel))
    for rows in iter_row_chunks(len(old)):
        feature_changes = kernel.compute_features(new[rows]) - kernel.compute_features(old[rows])
        total += feature_changes.sum(axis=1)
        shares[rows] = ((credit * posterior.mean) @ feature_changes).T
        for index, split in enumerate(credit):
            terms = np.flatnonzero(split)
            credited = feature_changes[terms] * split[terms, None]
            weighted = posterior.covariance[np.ix_(terms, terms)] @ credited
            variances[rows, index] = np.maximum(np.sum(weighted * credited, axis=0), 0)
    return ChangeShares(
        emulator.scale * shares,
        emulator.scale * posterior.compute_half_width(variances),
        emulator.scale * posterior.compute_half_width(posterior.compute_variance(credit * total)),
    )


def estimate_sampled_shares(
    emulator: Emulator, old: FloatArray, new: FloatArray, samples: int, seed: int
) -> ChangeShares:
    """Estimate the shares by Algorithm 1 of the SAGE paper, with `samples` draws per row.

    The intervals combine sampling and posterior variance. All inputs and both runs share each
    background row and permutation, so a row's shares sum to its modelled change for any `samples`.
    """
    rng = np.random.default_rng(seed)
    pooled = np.vstack([old, new])
    shares, variances = np.empty(old.shape), np.empty(old.shape)
    for rows in iter_row_chunks(len(old)):
        draws = RunningMean()
        for _ in range(samples):
            background = pooled[rng.integers(len(pooled), size=len(old[rows]))]
            draws.add_samples(
                _sample_marginal_changes(emulator, old[rows], new[rows], background, rng)[None]
            )
        mean = draws.compute_estimate()
        assert mean.half_width is not None, "an interval takes two samples"
        shares[rows] = mean.values
        variances[rows] = (mean.half_width / compute_t_quantile(samples - 1)) ** 2
    model = compute_closed_form_shares(emulator, old, new)
    return ChangeShares(
        shares,
        np.hypot(model.row_half_widths, compute_t_quantile(samples - 1) * np.sqrt(variances)),
        np.hypot(
            model.total_half_widths,
            compute_t_quantile(len(old) * (samples - 1)) * np.sqrt(variances.sum(axis=0)),
        ),
    )


def _sample_marginal_changes(
    emulator: Emulator,
    old: FloatArray,
    new: FloatArray,
    background: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return each input's marginal in the new run minus that in the old, (rows, inputs).

    Along a random permutation from the background row to the row itself, a term changes only when
    one of its two inputs does, so the model is never evaluated in full.
    """
    kernel = emulator.kernel
    sort_keys = rng.random(old.shape[::-1])
    first, second = kernel.inputs.T
    is_first_earlier = sort_keys[first] < sort_keys[second]
    other_left, other_right = kernel.compute_factors(background)
    to_first = to_second = np.zeros(())
    for sign, points in (-1, old), (1, new):
        left, right = kernel.compute_factors(points)
        to_first = to_first + sign * (left - other_left) * np.where(
            is_first_earlier, other_right, right
        )
        to_second = to_second + sign * (right - other_right) * np.where(
            is_first_earlier, left, other_left
        )
    inputs, weights = np.arange(old.shape[1])[:, None], emulator.scale * emulator.posterior.mean
    return (((first == inputs) * weights) @ to_first + ((second == inputs) * weights) @ to_second).T
