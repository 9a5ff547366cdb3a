"""The exponential surrogate of `auto`, fitted to splits, and its exact within-group deviations."""

from itertools import pairwise

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.surrogate.exponential_features import (
    DECAY_RATES,
    build_exponential_model,
    fit_player_weights,
)
from portexplain.shapley.surrogate.paired_sample import compute_odd_part
from portexplain.shapley.surrogate.product_features import MAX_QUADRATURE_NODES, ProductFeatures
from portexplain.shapley.surrogate.ridge import (
    FeatureModel,
    Moments,
    fit_ridge,
    update_prior_variances,
)

MAX_TUNING_SPLITS = 1500
PRIOR_STEPS = 3
SPLIT_CHUNK_SIZE = 1024

OUTER_SIZE_BOUNDARIES = (1, 2, 4, 16)
# A range with fewer splits is merged with a neighbour.
MIN_SPLITS = 48
# A surrogate is tuned again once its splits have grown by this factor.
RETUNING_GROWTH = 3


class SplitSurrogate:
    """A control variate for the deviations. Its features are tuned once, on the first call."""

    def __init__(
        self, groups: BoolArray, primary_columns: slice, outer_sizes: range | None = None
    ) -> None:
        """With `outer_sizes`, only player 0's group is split, at those outer coalition sizes."""
        self._groups = groups
        self._primary_columns = primary_columns
        self._outer_sizes = outer_sizes
        self._model: FeatureModel | None = None
        self._feature_deviations = np.empty(0)

    def estimate_with_control_variate(
        self,
        sides: BoolArray,
        payoffs: FloatArray,
        weights: FloatArray,
        finite_population_correction: FloatArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return deviations and variances, (players, columns), and residuals, (splits, columns).

        Args:
            sides: Shape (splits, 2, players).
            payoffs: Shape (splits, 2, columns).
            weights: Shape (splits, players).
            finite_population_correction: Shape (splits,). It also interpolates between the
                in-sample residual, at 0, and the leave-one-out residual, at 1.
        """
        if self._model is None:
            model = self._tune_model(sides, payoffs[..., self._primary_columns])
            features, sizes = model.features, self._outer_sizes
            self._feature_deviations = (
                _compute_feature_deviations(features, self._groups)
                if sizes is None
                else _compute_partial_deviations(features, self._groups, sizes)
            )
            self._model = model  # last, so that an interrupted call can be repeated
        design, targets = _build_design(self._model, sides), compute_odd_part(payoffs)
        importance = np.linalg.norm(weights, axis=1, keepdims=True)
        sensitivities = _compute_sensitivities(
            self._model, design, targets[:, self._primary_columns], importance / importance.mean()
        )
        leverage = np.minimum(np.einsum("ij,ij->i", sensitivities, design), 1 - 1e-6)
        inflation = (1 + finite_population_correction * leverage / (1 - leverage))[:, None]
        weights = weights * inflation
        influence = weights + sensitivities @ (self._feature_deviations.T - design.T @ weights)
        residuals = (targets - design @ (sensitivities.T @ targets)) * inflation
        return (
            influence.T @ targets,
            (influence.T**2 * finite_population_correction) @ residuals**2,
            residuals,
        )

    def _tune_model(self, sides: BoolArray, payoffs: FloatArray) -> FeatureModel:
        # The splits are sorted by group, so a prefix would not be representative.
        sample = np.random.default_rng(0).permutation(len(sides))[:MAX_TUNING_SPLITS]
        return build_exponential_model(
            fit_player_weights(sides[sample], payoffs[sample]), DECAY_RATES
        )


def _build_design(model: FeatureModel, sides: BoolArray) -> FloatArray:
    blocks = (
        sides[start : start + SPLIT_CHUNK_SIZE] for start in range(0, len(sides), SPLIT_CHUNK_SIZE)
    )
    return np.vstack([compute_odd_part(model.features(block)) for block in blocks])


def _compute_sensitivities(
    model: FeatureModel, design: FloatArray, targets: FloatArray, importance: FloatArray
) -> FloatArray:
    """Return each target's weight in each coefficient of a weighted fit, (splits, features)."""
    moments = Moments.from_design(importance * design, importance * targets)
    for _ in range(PRIOR_STEPS):
        model = update_prior_variances(model, fit_ridge(moments, model.variance))
    return importance**2 * (design @ fit_ridge(moments, model.variance).covariance)


def _compute_partial_deviations(
    features: ProductFeatures, groups: BoolArray, outer_sizes: range
) -> FloatArray:
    """Return the part of the deviations in player 0's group due to `outer_sizes`.

    The mean product over all sets of k other groups is an elementary symmetric polynomial, which
    a recurrence adds one group at a time. The result has shape (players, features).
    """
    members = groups[groups[:, 0]][0]
    sizes = np.arange(outer_sizes.stop)[:, None]
    means = np.repeat(sizes == 0, len(features), axis=1).astype(float)
    for count, group in enumerate(groups[~groups[:, 0]], start=1):
        factor = ProductFeatures(features.rates[:, group], features.signs[:, group])
        absent, present = factor(np.repeat([[False], [True]], group.sum(), axis=1))
        # The row that wraps around has size 0, and so weight 0.
        means = ((count - sizes) * absent * means + sizes * present * np.roll(means, 1, 0)) / count
    inner = ProductFeatures(features.rates[:, members], features.signs[:, members]).shapley_values.T
    values = inner * means[outer_sizes.start :].sum(axis=0) / len(groups)
    deviations = np.zeros((groups.shape[1], len(features)))
    deviations[members] = values - values.mean(axis=0)
    return deviations


def _compute_feature_deviations(features: ProductFeatures, groups: BoolArray) -> FloatArray:
    """Return each feature's within-group deviations, (players, features).

    A product's Owen values are its Shapley values within the group, times the mean product of the
    other groups' factors.
    """
    inner = [
        ProductFeatures(features.rates[:, group], features.signs[:, group]) for group in groups
    ]
    empty_and_grand = np.array([[False], [True]])
    absent, present = np.stack(
        [
            each(np.repeat(empty_and_grand, size, axis=1))
            for each, size in zip(inner, groups.sum(axis=1), strict=True)
        ],
        axis=1,
    )
    nodes, weights = np.polynomial.legendre.leggauss(
        min(len(groups) // 2 + 1, MAX_QUADRATURE_NODES)
    )
    others = np.zeros_like(absent)
    for q, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        factors = absent + q * (present - absent)
        others += weight * factors.prod(axis=0) / factors
    deviations = np.zeros((groups.shape[1], len(features)))
    for group, each, factor in zip(groups, inner, others, strict=True):
        values = each.shapley_values.T * factor
        deviations[group] = values - values.mean(axis=0)
    return deviations


class GroupModel:
    """One group's deviations in a large game, from one surrogate per range of outer sizes.

    A member's effect is much larger, and decays much faster, with an empty outer coalition than
    with any other, so one surrogate fits both poorly. The surrogates' players are the group's
    members, then one player for each other group.
    """

    def __init__(self, groups: BoolArray, group: int, primary_columns: slice) -> None:
        representatives = np.delete(groups, group, axis=0).argmax(axis=1)
        self._columns = np.r_[np.flatnonzero(groups[group]), representatives]
        self._groups, self._primary_columns = groups[:, self._columns], primary_columns
        self._surrogates: dict[range, tuple[SplitSurrogate, int]] = {}

    def estimate_deviations(
        self,
        sides: BoolArray,
        payoffs: FloatArray,
        weights: FloatArray,
        finite_population_correction: FloatArray,
        outer_sizes: IntArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the deviations and variances, (members, columns), and the splits' residuals.

        The arguments are those of `SplitSurrogate.estimate_with_control_variate`, except that
        `weights` has shape (splits, members). `outer_sizes` has shape (splits,).
        """
        member_count = weights.shape[1]
        sides = sides[:, :, self._columns]
        weights = np.pad(weights, [(0, 0), (0, len(self._columns) - member_count)])
        deviations, variance = np.zeros((2, len(self._columns), payoffs.shape[-1]))
        residuals = np.empty((len(sides), payoffs.shape[-1]))
        for sizes in _partition_outer_sizes(outer_sizes, len(self._groups)):
            rows = (outer_sizes >= sizes.start) & (outer_sizes < sizes.stop)
            surrogate = self._select_surrogate(sizes, int(rows.sum()))
            part, part_variance, residuals[rows] = surrogate.estimate_with_control_variate(
                sides[rows], payoffs[rows], weights[rows], finite_population_correction[rows]
            )
            deviations += part
            # Akaike's optimism factor for one tuned weight per player.
            variance += part_variance * min(1 + 2 * len(self._columns) / rows.sum(), 2)
        return deviations[:member_count], variance[:member_count], residuals

    def _select_surrogate(self, sizes: range, split_count: int) -> SplitSurrogate:
        """Return the surrogate of `sizes`, or a new one if that was tuned on far fewer splits."""
        tuned_count = self._surrogates[sizes][1] if sizes in self._surrogates else 0
        if RETUNING_GROWTH * tuned_count <= min(split_count, MAX_TUNING_SPLITS):
            self._surrogates[sizes] = (
                SplitSurrogate(self._groups, self._primary_columns, sizes),
                split_count,
            )
        return self._surrogates[sizes][0]


def _partition_outer_sizes(outer_sizes: IntArray, group_count: int) -> list[range]:
    starts = [0]
    for start in OUTER_SIZE_BOUNDARIES:
        below = np.sum((outer_sizes >= starts[-1]) & (outer_sizes < start))
        if min(below, np.sum(outer_sizes >= start)) >= MIN_SPLITS:
            starts.append(start)
    return [range(start, stop) for start, stop in pairwise([*starts, group_count])]
