"""The surrogate's main features, in which a player's effect decays as other players join.

The player weights w sum to about one. For each decay rate s there is a feature exp(-s w . x), and
one per player i, x_i exp(-s w . x).
"""

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.surrogate.paired_sample import compute_odd_part
from portexplain.shapley.surrogate.product_features import ProductFeatures
from portexplain.shapley.surrogate.ridge import (
    FeatureModel,
    Moments,
    RidgeFit,
    fit_ridge,
    update_prior_variances,
)

DECAY_RATES = (0, 1.5, 4, 10, 30)
TUNING_DECAY_RATES = (0, 4, 16)
MAX_RATE = 6.0
# Bounds the feature count, in which the fit is cubic.
MAX_FEATURED_PLAYERS = 100
TUNING_STEPS, STEP_SIZE = 6, 0.35
MAX_MARGINAL_PAIRS = 256


def select_featured_players(player_weights: FloatArray) -> IntArray:
    """Return the players that get their own decaying features, by descending weight."""
    return np.argsort(-player_weights, kind="stable")[:MAX_FEATURED_PLAYERS]


def build_exponential_model(
    player_weights: FloatArray, decay_rates: tuple[float, ...]
) -> FeatureModel:
    """Return one family of features per decay rate, for `player_weights`, (players,)."""
    n = len(player_weights)
    # Player index n denotes the feature without a player, exp(-s w . x).
    family_players = [
        np.r_[select_featured_players(player_weights) if decay_rate else np.arange(n), n]
        for decay_rate in decay_rates
    ]
    player_index = np.concatenate(family_players)
    family_index = np.repeat(np.arange(len(decay_rates)), [len(each) for each in family_players])
    rates = np.minimum(np.outer(np.array(decay_rates)[family_index], player_weights), MAX_RATE)
    signs = (player_index[:, None] == np.arange(n)).astype(float)
    return FeatureModel(
        ProductFeatures(rates, signs),
        family_index,
        player_index,
        9 * n * np.r_[player_weights, 1][player_index],
    )


def fit_player_weights(masks: BoolArray, payoffs: FloatArray) -> FloatArray:
    """Return the weights, (players,), that best explain the differences within pairs.

    Args:
        masks: Shape (pairs, 2, players).
        payoffs: Shape (pairs, 2, columns).
    """
    n = masks.shape[2]
    player_weights = np.full(n, 1 / n)
    for decay_rates in ((0,), TUNING_DECAY_RATES):
        player_weights = _estimate_marginal_magnitudes(
            build_exponential_model(player_weights, decay_rates), masks, payoffs
        )
    return _tune_player_weights(player_weights, masks, payoffs)


def _estimate_marginal_magnitudes(
    model: FeatureModel, masks: BoolArray, payoffs: FloatArray
) -> FloatArray:
    """Return each player's root mean square marginal under `model`, normalised to sum to 1."""
    values = model.features(masks)
    fitted = fit_ridge(
        Moments.from_design(compute_odd_part(values), compute_odd_part(payoffs)), model.variance
    )
    rows = slice(MAX_MARGINAL_PAIRS)
    marginals = [
        model.features.compute_marginals(masks[rows], values[rows], coefficients).mean(axis=1)
        for coefficients in (fitted.coefficients / np.sqrt(fitted.noise)).T
    ]
    magnitudes = np.sqrt(np.mean(np.square(marginals), axis=(0, 1))) + 1e-100
    return magnitudes / magnitudes.sum() + 0.02 / len(magnitudes)


def _tune_player_weights(
    initial_weights: FloatArray, masks: BoolArray, payoffs: FloatArray
) -> FloatArray:
    """Run Adam (Kingma and Ba, 2015) on the log weights, with a unit normal prior at the start."""
    model = build_exponential_model(initial_weights, TUNING_DECAY_RATES)
    shift, first_moment, second_moment = np.zeros((3, len(initial_weights)))
    for step in range(1, TUNING_STEPS + 1):
        rates = np.minimum(model.features.rates * np.exp(shift), MAX_RATE)
        features = ProductFeatures(rates, model.features.signs)
        fitted, gradient = _fit_with_gradient(features, model.variance, masks, payoffs)
        model = update_prior_variances(model, fitted)
        gradient -= shift
        first_moment += (gradient - first_moment) * 0.4 / (1 - 0.6**step)
        second_moment += (gradient**2 - second_moment) * 0.1 / (1 - 0.9**step)
        shift += (
            STEP_SIZE
            * (1 - 0.6 * step / TUNING_STEPS)
            * first_moment
            / (np.sqrt(second_moment) + 1e-9)
        )
    return initial_weights * np.exp(shift)


def _fit_with_gradient(
    features: ProductFeatures, variance: FloatArray, masks: BoolArray, payoffs: FloatArray
) -> tuple[RidgeFit, FloatArray]:
    """Return the fit, and the gradient of its log likelihood in the log player weights."""
    values, targets = features(masks), compute_odd_part(payoffs)
    design = compute_odd_part(values)
    fitted = fit_ridge(Moments.from_design(design, targets), variance)
    residuals = (targets - design @ fitted.coefficients) / fitted.noise
    values *= (residuals @ fitted.coefficients.T)[:, None]
    rate_gradient = (values[:, 1].T @ masks[:, 1] - values[:, 0].T @ masks[:, 0]) / 2
    is_tunable = (features.rates < MAX_RATE) & (features.signs == 0)
    return fitted, (rate_gradient * features.rates * is_tunable).sum(axis=0)
