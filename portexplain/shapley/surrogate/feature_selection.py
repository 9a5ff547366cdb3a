"""Selects the surrogate's features: exponential, substitution, interaction and sparse ones."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.surrogate.exponential_features import (
    DECAY_RATES,
    build_exponential_model,
    fit_player_weights,
    select_featured_players,
)
from portexplain.shapley.surrogate.paired_sample import (
    PairedSample,
    compute_odd_part,
    flatten_pairs,
)
from portexplain.shapley.surrogate.product_features import ProductFeatures
from portexplain.shapley.surrogate.ridge import (
    TINY,
    FeatureModel,
    Moments,
    RidgeFit,
    fit_ridge,
    update_prior_variances,
)

# Further pairs barely change the selection.
MAX_TUNING_PAIRS = 2000
PILOT_DECAY_RATES = (0, 2, 8, 30)
SUBSTITUTION_DECAY_RATES = (2, 6)
INTERACTION_DECAY_RATE = 4
# Interaction features fill the model up to this count. The fit costs its square per pair.
TARGET_FEATURE_COUNT = 560
# Forward selection tests every parent with every player, which takes seconds beyond this count.
MAX_SELECTION_PLAYERS = 150
PARENT_PAIR_COUNT = 250

MAX_INTERACTING_PLAYERS = 30

MAX_SELECTION_ROUNDS = 10
MAX_CANDIDATES = 50
# Squared z-scores, summed over columns. Noise rarely reaches the retention threshold among 100,000
# candidates. The entry threshold is lower, because a true feature is masked by missing ones.
ENTRY_THRESHOLD, RETENTION_THRESHOLD, THRESHOLD_PER_COLUMN = 14.0, 25.0, 3.0
PAIRS_PER_FEATURE = 8
# Selection stops once a round reduces the noise variance by less than this fraction.
MIN_NOISE_REDUCTION = 0.03


def build_pilot_model(sample: PairedSample, primary_columns: slice) -> FeatureModel:
    """Return a small model, sufficient to estimate the residual variance by coalition size."""
    return build_exponential_model(
        fit_player_weights(sample.masks, sample.payoffs[..., primary_columns]), PILOT_DECAY_RATES
    )


def build_full_model(sample: PairedSample, primary_columns: slice) -> FeatureModel:
    """Return all feature families, tuned on the first `MAX_TUNING_PAIRS` pairs."""
    tuning_sample = sample[:MAX_TUNING_PAIRS]
    tuning_sample = replace(tuning_sample, payoffs=tuning_sample.payoffs[..., primary_columns])
    player_weights = fit_player_weights(tuning_sample.masks, tuning_sample.payoffs)
    model = build_exponential_model(player_weights, DECAY_RATES)
    if len(player_weights) <= MAX_SELECTION_PLAYERS:
        model = _add_selected_features(model, player_weights, tuning_sample)
    for decay_rate in SUBSTITUTION_DECAY_RATES:
        model = model.append_families(
            build_substitution_model(player_weights, tuning_sample, decay_rate)
        )
    second_order = min(len(tuning_sample) // 10, TARGET_FEATURE_COUNT - len(model))
    model = model.append_families(
        build_interaction_model(player_weights, 2, INTERACTION_DECAY_RATE, second_order)
    )
    third_order = min(len(tuning_sample) // 4, TARGET_FEATURE_COUNT - len(model))
    return model.append_families(build_interaction_model(player_weights, 3, 0, third_order))


def _add_selected_features(
    model: FeatureModel, player_weights: FloatArray, sample: PairedSample
) -> FeatureModel:
    # A second-order feature without decay cancels within a pair, so selection cannot reach it from
    # a first-order parent.
    second_order = build_interaction_model(player_weights, 2, 0, PARENT_PAIR_COUNT).features
    first_order = build_exponential_model(player_weights, (0, INTERACTION_DECAY_RATE)).features
    return run_forward_selection(model, first_order + second_order, sample.masks, sample.payoffs)


def build_substitution_model(
    player_weights: FloatArray, sample: PairedSample, decay_rate: float
) -> FeatureModel:
    """Return features in which each player's effect decays with its own substitutes.

    A substitute is a player whose presence predicts, by ridge regression, that the first is not
    decisive.
    """
    n, decisive = len(player_weights), flatten_pairs(sample.decisive)
    presence = np.c_[flatten_pairs(sample.masks), np.ones(len(decisive))]
    substitution = -np.linalg.solve(presence.T @ presence + np.eye(n + 1), presence.T @ decisive)[
        :n
    ].T
    np.fill_diagonal(substitution, 0)
    substitution /= np.abs(substitution).sum(axis=1, keepdims=True) + 1e-3
    player_index = select_featured_players(player_weights)
    player_index = player_index[decisive.mean(axis=0)[player_index] < 0.99]
    features = ProductFeatures(decay_rate * substitution[player_index], np.eye(n)[player_index])
    return FeatureModel.from_single_family(features, player_index, n * player_weights[player_index])


def build_interaction_model(
    player_weights: FloatArray, order: int, decay_rate: float, count: int
) -> FeatureModel:
    """Return `count` unanimity features of `order` players, those of largest weight product."""
    n = len(player_weights)
    pool = select_featured_players(player_weights)[:MAX_INTERACTING_PLAYERS]
    subsets = np.array(list(combinations(pool, order)), dtype=np.int64).reshape(-1, order)
    joint = (player_weights[subsets] / player_weights[pool].mean()).prod(axis=1)
    selected = np.argsort(-joint, kind="stable")[: max(count, 0)]
    signs = np.zeros((len(selected), n))
    np.put_along_axis(signs, subsets[selected], 1, axis=1)
    features = ProductFeatures(np.tile(decay_rate * player_weights, (len(selected), 1)), signs)
    return FeatureModel.from_single_family(
        features, np.full(len(selected), n + 1), 0.2 * joint[selected]
    )


def run_forward_selection(
    model: FeatureModel, parents: ProductFeatures, masks: BoolArray, payoffs: FloatArray
) -> FeatureModel:
    """Return `model` extended by forward selection, followed by one backward elimination pass.

    A candidate is a parent, or a feature added earlier, with one more player required or forbidden.
    This finds sparse structure, such as a unanimity game or a decision tree's path. The thresholds
    are high, because a feature that fits noise makes the intervals too narrow.

    Args:
        masks: Shape (pairs, 2, players).
        payoffs: Shape (pairs, 2, columns).
    """
    design, targets = compute_odd_part(model.features(masks)), compute_odd_part(payoffs)
    family_index = model.family_index.max() + 1
    max_features = len(model) + len(masks) // PAIRS_PER_FEATURE
    moments, noise = Moments.from_design(design, targets), np.full(targets.shape[1], np.inf)
    model = update_prior_variances(model, fit_ridge(moments, model.variance))
    for _ in range(MAX_SELECTION_ROUNDS):
        fitted = fit_ridge(moments, model.variance)
        if (fitted.noise / noise).mean() > 1 - MIN_NOISE_REDUCTION:
            break
        noise = fitted.noise
        residuals = (targets - design @ fitted.coefficients) / np.sqrt(noise)
        candidates = _screen_candidates(parents, masks, residuals)
        columns = compute_odd_part(candidates(masks))
        chosen, variance = _select_columns(
            columns, design, fitted, residuals, max_features - len(model)
        )
        if not chosen:
            break
        player_index = model.player_index.max() + 1 + np.arange(len(chosen))
        model = update_prior_variances(model, fitted)
        model += FeatureModel(
            candidates[chosen], np.full(len(chosen), family_index), player_index, np.array(variance)
        )
        design = np.c_[design, columns[:, chosen]]
        moments = Moments.from_design(design, targets)
        parents += candidates[chosen] + _drop_each_player(candidates[chosen])
    is_added = model.family_index == family_index
    if not is_added.any():
        return model
    keep = ~is_added
    keep[is_added] = _check_retention(design, targets, fit_ridge(moments, model.variance), is_added)
    return model[keep]


def _check_retention(
    design: FloatArray, targets: FloatArray, fitted: RidgeFit, is_added: BoolArray
) -> BoolArray:
    """Return whether each added feature passes the retention threshold, given all others."""
    correlation = design @ fitted.covariance[:, is_added]
    orthogonalized = correlation / np.diag(fitted.covariance)[is_added]
    z_squared = np.zeros(is_added.sum())
    for coefficients, target in zip(fitted.coefficients.T, targets.T, strict=True):
        partial_residuals = (target - design @ coefficients)[
            :, None
        ] + orthogonalized * coefficients[is_added]
        z_squared += coefficients[is_added] ** 2 / (
            ((correlation * partial_residuals) ** 2).sum(axis=0) + TINY
        )
    return z_squared > RETENTION_THRESHOLD + THRESHOLD_PER_COLUMN * targets.shape[1]


def _screen_candidates(
    parents: ProductFeatures, masks: BoolArray, residuals: FloatArray
) -> ProductFeatures:
    """Return the products of a parent and a player that correlate most with the residuals."""
    values = parents(masks).sum(axis=1).astype(np.float32)
    values[values < 1e-6] = 0  # their squares would underflow, which is slow
    squares, centered = values**2, masks[:, 0] - masks[:, 0].mean(axis=1, keepdims=True)
    score = np.zeros(parents.signs.shape)
    for column in residuals.T:
        correlation = (centered * column[:, None]).astype(np.float32)
        score += (values.T @ correlation) ** 2 / (squares.T @ correlation**2 + 1e-3)
    score[parents.signs != 0] = 0
    best = np.argsort(-score, axis=None, kind="stable")[:MAX_CANDIDATES]
    rows, players = np.unravel_index(best, score.shape)
    rates, required, forbidden = parents.rates[rows], parents.signs[rows], parents.signs[rows]
    required[np.arange(len(rows)), players], forbidden[np.arange(len(rows)), players] = 1, -1
    decaying = ProductFeatures(rates, required) + ProductFeatures(rates, forbidden)
    return (
        decaying
        + ProductFeatures(0 * decaying.rates, decaying.signs)[decaying.rates.max(axis=1) > 0]
    )


def _select_columns(
    columns: FloatArray, design: FloatArray, fitted: RidgeFit, residuals: FloatArray, max_count: int
) -> tuple[list[int], list[float]]:
    """Return the greedily selected column indices, and their maximum-evidence prior variances."""
    threshold = ENTRY_THRESHOLD + THRESHOLD_PER_COLUMN * residuals.shape[1]
    orthogonalized = columns - design @ (fitted.covariance @ (design.T @ columns))
    chosen: list[int] = []
    variance = []
    while len(chosen) < max_count:
        correlation = columns.T @ residuals
        norm = np.maximum(np.einsum("tc,tc->c", columns, orthogonalized), 0) + 1e-6
        # The noise is heteroscedastic, so the z-score uses a sandwich variance.
        z_squared = (
            correlation**2 / ((orthogonalized**2).T @ residuals**2 + 1e-6 * norm[:, None])
        ).sum(axis=1)
        gain = (correlation**2).mean(axis=1) / norm * (z_squared > threshold)
        gain[chosen] = 0
        best = int(gain.argmax())
        if gain[best] < 2:
            break
        chosen.append(best)
        variance.append((gain[best] - 1) / norm[best])
        step = orthogonalized[:, best] / (norm[best] + 1 / variance[-1])
        residuals = residuals - np.outer(step, correlation[best])
        orthogonalized -= np.outer(step, columns[:, best] @ orthogonalized)
    return chosen, variance


def _drop_each_player(features: ProductFeatures) -> ProductFeatures:
    rows, players = np.nonzero(features.signs)
    signs = features.signs[rows]
    signs[np.arange(len(rows)), players] = 0
    return ProductFeatures(features.rates[rows], signs)
