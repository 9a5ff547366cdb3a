import numpy as np
import pytest

from portexplain import shapley
from portexplain.shapley.small_coalitions import MAX_PRESENCE, estimate_small_coalition_parts


class ThresholdGame:
    """Additive, plus `bonus` for each of the first two players while `rivals` are all absent."""

    def __init__(self, count, rivals, bonus=5.0):
        self.slopes, self.rivals, self.bonus = np.linspace(-1, 1, count), rivals, bonus

    def __call__(self, masks):
        is_alone = ~masks[:, self.rivals].any(axis=1)
        return masks @ self.slopes + self.bonus * masks[:, :2].sum(axis=1) * is_alone

    def keep_evaluations(self, evaluations):
        self.evaluations = evaluations

    def compute_expected_parts(self):
        """Integrate the derivatives of the multilinear extension, bonus x q (1 - q)^rivals."""
        q = (np.arange(10_000) + 0.5) / 10_000 * MAX_PRESENCE
        parts, count = MAX_PRESENCE * self.slopes, len(self.rivals)
        parts[:2] += MAX_PRESENCE * self.bonus * np.mean((1 - q) ** count)
        parts[self.rivals] -= MAX_PRESENCE * 2 * self.bonus * np.mean(q * (1 - q) ** (count - 1))
        return parts


@pytest.mark.parametrize("estimator", ["auto", "exact", "sage"])
def test_exact_parts_need_no_further_evaluation(estimator):
    game = ThresholdGame(5, [2, 3])
    estimate = shapley(game, 5, estimator)
    _, parts = estimate_small_coalition_parts(game.evaluations, estimate)
    assert parts.values[:, 0] == pytest.approx(game.compute_expected_parts(), abs=1e-8)
    assert game.evaluations.evaluation_count == estimate.evaluations


@pytest.mark.parametrize("estimator", ["auto", "permutation", "kernel-paired"])
def test_sampled_parts_are_close_to_the_integral(estimator):
    game = ThresholdGame(30, list(range(2, 12)))
    estimate = shapley(game, 30, estimator, budget=4000)
    _, parts = estimate_small_coalition_parts(game.evaluations, estimate)
    errors = np.abs(parts.values[:, 0] - game.compute_expected_parts())
    assert errors.max() < 0.06  # an even spread over the sizes would be wrong by 0.3
    assert np.mean(errors <= parts.half_width[:, 0]) >= 0.8


def test_too_few_small_coalitions_give_no_parts():
    game = ThresholdGame(60, [2])
    estimate = shapley(game, 60, budget=70)
    assert estimate_small_coalition_parts(game.evaluations, estimate) is None
