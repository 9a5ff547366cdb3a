"""Bayesian ridge regression, with prior variances fitted by evidence maximisation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.surrogate.product_features import ProductFeatures

# Prior variances are relative to the noise. The bounds keep the normal equations well conditioned.
MIN_PRIOR_VARIANCE, MAX_PRIOR_VARIANCE = 1e-6, 1e7
# A pseudo-count of parameters that damps the update of a group's prior variance.
UPDATE_DAMPING = 0.2
# Prevents 0 / 0 on a constant column.
TINY = 1e-200


@dataclass(frozen=True)
class FeatureModel:
    """Features with prior variances, each a family's scale times a player's scale."""

    features: ProductFeatures
    family_index: IntArray
    player_index: IntArray
    variance: FloatArray

    @classmethod
    def from_single_family(
        cls, features: ProductFeatures, player_index: IntArray, variance: FloatArray
    ) -> Self:
        return cls(features, np.zeros_like(player_index), player_index, variance)

    def __len__(self) -> int:
        return len(self.family_index)

    def append_families(self, other: Self) -> Self:
        """Concatenate the models, renumbering the families of `other` to keep them distinct."""
        return self + replace(other, family_index=other.family_index + self.family_index.max() + 1)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.features + other.features,
            np.r_[self.family_index, other.family_index],
            np.r_[self.player_index, other.player_index],
            np.r_[self.variance, other.variance],
        )

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.features[rows],
            self.family_index[rows],
            self.player_index[rows],
            self.variance[rows],
        )


@dataclass(frozen=True)
class Moments:
    """The sufficient statistics of a least-squares problem."""

    gram: FloatArray
    cross: FloatArray
    squares: FloatArray
    count: int

    @classmethod
    def from_design(cls, design: FloatArray, targets: FloatArray) -> Self:
        return cls(design.T @ design, design.T @ targets, (targets**2).sum(axis=0), len(design))

    def select_columns(self, columns: slice) -> Self:
        return replace(self, cross=self.cross[:, columns], squares=self.squares[columns])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.gram + other.gram,
            self.cross + other.cross,
            self.squares + other.squares,
            self.count + other.count,
        )


@dataclass(frozen=True)
class RidgeFit:
    """The posterior of the coefficients."""

    coefficients: FloatArray  # (features, columns)
    covariance: FloatArray  # of a column's coefficients, relative to its noise
    noise: FloatArray  # (columns,): the residual variance


def fit_ridge(moments: Moments, variance: FloatArray) -> RidgeFit:
    """Return the posterior for prior `variance`, (features,), relative to the noise variance."""
    scales = np.sqrt(np.outer(variance, variance))
    covariance = np.linalg.inv(moments.gram * scales + np.eye(len(variance))) * scales
    coefficients = covariance @ moments.cross
    unexplained = moments.squares - (coefficients * moments.cross).sum(axis=0)
    floor = 1e-10 * moments.squares + TINY
    return RidgeFit(coefficients, covariance, np.maximum(unexplained, floor) / moments.count)


def update_prior_variances(model: FeatureModel, fitted: RidgeFit) -> FeatureModel:
    """Take one fixed-point step of evidence maximisation (MacKay, "Bayesian Interpolation", 1992).

    At the fixed point, a group's squared coefficients over their prior variances sum to its
    effective number of parameters.
    """
    squares = (fitted.coefficients**2 / fitted.noise).mean(axis=1)
    effective_parameters = np.maximum(1 - np.diag(fitted.covariance) / model.variance, 0)
    variance = model.variance
    for group in (model.family_index, model.player_index):
        scaled_squares = np.bincount(group, squares / variance)
        effective_counts = np.bincount(group, effective_parameters)
        variance = (
            variance
            * ((scaled_squares + UPDATE_DAMPING) / (effective_counts + UPDATE_DAMPING))[group]
        )
    return replace(model, variance=np.clip(variance, MIN_PRIOR_VARIANCE, MAX_PRIOR_VARIANCE))
