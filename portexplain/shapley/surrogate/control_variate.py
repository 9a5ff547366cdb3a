"""Fits the surrogate, and corrects its Shapley values with the sampled residuals.

Given the features and their prior, the estimate is a weighted sum of the payoffs. A payoff's
weight, its influence, is its direct weight in the sample estimate plus its effect, through the
coefficients, on the features' sampling errors. The variance is the sum over pairs of (influence *
leave-one-out residual)^2.

The features are tuned on all pairs, so in a small sample that variance is too low. There it is
averaged with a two-fold cross-validation variance, which is too high, having half the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.shapley.surrogate.paired_sample import PairedSample, flatten_pairs
from portexplain.shapley.surrogate.product_features import ProductFeatures
from portexplain.shapley.surrogate.ridge import (
    TINY,
    FeatureModel,
    Moments,
    RidgeFit,
    fit_ridge,
    update_prior_variances,
)

PRIOR_STEPS = 3

# Squared z-scores at which `has_asymmetric_decisiveness` rejects: for the sum, and for any player.
JOINT_Z_SQUARED_THRESHOLD, PLAYER_Z_SQUARED_THRESHOLD = 5.0, 12.0


@dataclass(frozen=True)
class CorrectedEstimate:
    shares: FloatArray  # (players, columns)
    variance: FloatArray  # (players, columns)
    noise: FloatArray  # (pairs, primary columns): each pair's variance term at unit weight


def estimate_with_control_variate(
    model: FeatureModel,
    sample: PairedSample,
    primary_columns: slice,
    half_models: Sequence[FeatureModel] = (),
) -> CorrectedEstimate:
    """Return the corrected shares of the sample's players, with their variances.

    Args:
        primary_columns: The columns that determine the prior variances.
        half_models: For a small sample, the model tuned on each of `sample.split_halves()`.
    """
    model, fitted, sampling_errors = _fit_surrogate(model, sample, primary_columns)
    holdout_residuals = (
        _compute_holdout_residuals(half_models, sample, primary_columns) if half_models else None
    )
    shares = np.zeros((sample.masks.shape[2], sample.payoffs.shape[2]))
    leave_one_out, holdout = np.zeros((2, 2, *shares.shape))
    noise = []
    for pairs, block in sample.iter_blocks():
        influence, residuals = _compute_influence_and_residuals(
            model.features, fitted, sampling_errors, block
        )
        shares += flatten_pairs(influence).T @ flatten_pairs(block.payoffs)
        leave_one_out += _compute_variance_candidates(influence, residuals, block)
        if holdout_residuals is not None:
            holdout += _compute_variance_candidates(influence, holdout_residuals[pairs], block)
        noise.append(
            ((influence.mT @ residuals[..., primary_columns] / block.weights) ** 2).sum(axis=1)
        )
    shrinkage = _estimate_shrinkage_bias(model, fitted, sampling_errors)
    if holdout_residuals is None:
        variance = (_select_larger_variance(leave_one_out) + shrinkage) * _compute_optimism_factor(
            sample
        )
    else:
        variance = (
            _select_larger_variance(leave_one_out) + _select_larger_variance(holdout)
        ) / 2 + shrinkage
    return CorrectedEstimate(shares, variance, np.concatenate(noise))


def _compute_holdout_residuals(
    half_models: Sequence[FeatureModel], sample: PairedSample, primary_columns: slice
) -> FloatArray:
    """Return each pair's residuals under the surrogate fitted to the other half."""
    residuals = np.zeros_like(sample.payoffs)
    for model, half in zip(half_models, sample.split_halves(), strict=True):
        moments = reduce(
            add, (_compute_moments(*each) for each in _iter_designs(model, sample[half]))
        )
        _, fitted = _fit_with_prior_updates(model, moments, primary_columns)
        block_residuals = [
            _compute_residuals(design, fitted, block)
            for design, block in _iter_designs(model, sample[~half])
        ]
        residuals[~half] = np.concatenate(block_residuals)
    return residuals


def _iter_designs(
    model: FeatureModel, sample: PairedSample
) -> Iterator[tuple[FloatArray, PairedSample]]:
    for _, block in sample.iter_blocks():
        yield block.remove_null_slopes(model.features, model.features(block.masks)), block


def _estimate_shrinkage_bias(
    model: FeatureModel, fitted: RidgeFit, sampling_errors: FloatArray
) -> FloatArray:
    """Return the expected squared bias from shrinking the coefficients towards zero."""
    return np.outer((1 / model.variance) @ (fitted.covariance @ sampling_errors) ** 2, fitted.noise)


def _compute_optimism_factor(sample: PairedSample) -> float:
    """Return Akaike's factor for two tuned parameters per player: weight and prior scale."""
    pairs, _, players = sample.masks.shape
    return 1 + 2 * 2 * players / pairs


def _fit_surrogate(
    model: FeatureModel, sample: PairedSample, primary_columns: slice
) -> tuple[FeatureModel, RidgeFit, FloatArray]:
    """Return the updated model, the fit, and each feature's exact minus sampled values."""
    features = model.features
    moments = Moments.from_design(np.empty((0, len(model))), flatten_pairs(sample.payoffs[:0]))
    sampling_errors = features.shapley_values.copy()
    for _, block in sample.iter_blocks():
        values = features(block.masks)
        design = block.remove_null_slopes(features, values)
        moments += _compute_moments(design, block)
        sampling_errors -= _estimate_feature_values(features, block, values, design)
    return *_fit_with_prior_updates(model, moments, primary_columns), sampling_errors


def _compute_moments(design: FloatArray, block: PairedSample) -> Moments:
    return Moments.from_design(block.whiten_rows(design), block.whiten_rows(block.payoffs))


def _fit_with_prior_updates(
    model: FeatureModel, moments: Moments, primary_columns: slice
) -> tuple[FeatureModel, RidgeFit]:
    for _ in range(PRIOR_STEPS):
        model = update_prior_variances(
            model, fit_ridge(moments.select_columns(primary_columns), model.variance)
        )
    return model, fit_ridge(moments, model.variance)


def _estimate_feature_values(
    features: ProductFeatures, block: PairedSample, values: FloatArray, design: FloatArray
) -> FloatArray:
    """Return the block's term in an unbiased estimate of the features' Shapley values."""
    estimate = flatten_pairs(design).T @ flatten_pairs(block.payoff_weights)
    if block.decisive.all():
        return estimate
    estimate += features.sum_marginals_over_coalitions(
        flatten_pairs(block.masks), flatten_pairs(values), flatten_pairs(block.marginal_weights)
    )
    # `remove_null_slopes` uses one membership probability for all shares. The unbiased one is 1 /
    # 2n lower for the share of a present player, and as much higher for an absent one.
    shift = ~block.decisive / (2 * block.n_players)
    slopes = features.sum_marginals_over_players(block.masks, values, shift)
    return estimate - flatten_pairs(slopes).T @ np.abs(flatten_pairs(block.payoff_weights))


def _compute_influence_and_residuals(
    features: ProductFeatures, fitted: RidgeFit, sampling_errors: FloatArray, block: PairedSample
) -> tuple[FloatArray, FloatArray]:
    """Return each payoff's weight in each share, and its leave-one-pair-out residual."""
    design = block.remove_null_slopes(features, features(block.masks))
    # The derivative of the coefficients with respect to each whitened row.
    sensitivity = np.zeros_like(design)
    sensitivity[block.has_weight] = block.whiten_rows(design) @ fitted.covariance
    whitening_transposed = block.whitening.mT
    influence = block.payoff_weights + whitening_transposed @ (
        flatten_pairs(sensitivity) @ sampling_errors
    ).reshape(block.masks.shape)
    leverage = design @ sensitivity.mT @ block.whitening
    return influence, np.linalg.inv(np.eye(2) - leverage) @ _compute_residuals(
        design, fitted, block
    )


def _compute_residuals(design: FloatArray, fitted: RidgeFit, block: PairedSample) -> FloatArray:
    return block.payoffs - (flatten_pairs(design) @ fitted.coefficients).reshape(
        block.payoffs.shape
    )


def _compute_variance_candidates(
    influence: FloatArray, residuals: FloatArray, block: PairedSample
) -> FloatArray:
    """Return the variance under the actual influence, and under the root mean square weights."""
    both = (influence, block.rms_weights)
    return np.array([_compute_variance(weights, residuals, block) for weights in both])


def _select_larger_variance(candidates: FloatArray) -> FloatArray:
    """The actual influence alone is too low for a player absent from the noisiest coalitions."""
    return candidates.max(axis=0).clip(min=0)


def _compute_variance(
    weights: FloatArray, residuals: FloatArray, block: PairedSample
) -> FloatArray:
    """The sum over pairs of (weights . residuals)^2, without forming (pairs, players, columns)."""
    weights = weights * np.sqrt(block.finite_population_correction)
    squares = flatten_pairs(weights**2).T @ flatten_pairs(residuals**2)
    return squares + 2 * weights.prod(axis=1).T @ residuals.prod(axis=1)


def has_asymmetric_decisiveness(sample: PairedSample) -> bool:
    """Test whether a player's decisive flag depends on its own membership.

    Using the known zero marginal of a non-decisive player is unbiased only if the flag is the same
    with and without that player. A solver with tied multipliers may fail to certify an absent stock
    as null: its subcubes remain valid, but the estimate is biased.

    With symmetric flags, player i has Shapley value 0 in the game 1[i is not decisive]. Returns
    True if that value's squared z-score exceeds its threshold, for one player or for their sum.
    """
    terms = (sample.with_all_decisive().payoff_weights * ~sample.decisive).sum(axis=1)
    terms = np.c_[terms, terms.sum(axis=1)]
    variance = (sample.finite_population_correction[:, 0] * terms**2).sum(axis=0)
    z_squared = terms.sum(axis=0) ** 2 / (variance + 1e-18)
    return bool(
        z_squared[-1] > JOINT_Z_SQUARED_THRESHOLD or z_squared.max() > PLAYER_Z_SQUARED_THRESHOLD
    )


def shrink_towards_unmasked(
    masked: CorrectedEstimate, unmasked: CorrectedEstimate, primary_columns: slice
) -> CorrectedEstimate:
    """Shrink `masked`, which uses the decisive flags, towards the unbiased `unmasked`.

    Without bias, the variance of their difference is the variance that the flags save, as in
    Hausman's specification test (1978). The shrinkage grows with the squared z-score of the
    difference.
    """
    difference = unmasked.shares - masked.shares
    variance_reduction = (
        np.maximum(unmasked.variance - masked.variance, unmasked.variance / 4) + TINY
    )
    z_squared = (difference**2 / variance_reduction)[:, primary_columns].mean(axis=1, keepdims=True)
    shrinkage = 1 - 1 / np.maximum(np.maximum(z_squared.mean(), z_squared / 3), 1) ** 2
    # An undetected bias may remain, so the unmasked variance has a minimum weight.
    unmasked_weight = np.maximum(shrinkage, 0.25)
    variance = (1 - unmasked_weight) * masked.variance + unmasked_weight * unmasked.variance
    return CorrectedEstimate(masked.shares + shrinkage * difference, variance, unmasked.noise)
