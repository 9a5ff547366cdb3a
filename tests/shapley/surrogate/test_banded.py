"""`auto` on large games without subcubes, against exact values for few player types."""

from functools import cache
from itertools import product
from math import comb

import numpy as np
import pytest

from portexplain.shapley.api import shapley
from portexplain.shapley.groups import owen_values
from portexplain.shapley.order import asymmetric_values
from portexplain.shapley.surrogate.banded.bands import SizeBand, partition_sizes
from portexplain.shapley.surrogate.banded.estimator import estimate_by_bands
from portexplain.shapley.surrogate.banded.integration import sum_draws

TYPE_COUNTS = (2, 8, 30, 44)
PLAYER_COUNT = sum(TYPE_COUNTS)
TYPES = np.repeat(np.arange(len(TYPE_COUNTS)), TYPE_COUNTS)
STRENGTHS = np.array([1.5, 0.4, 0.15, 0.05])
SERIES = np.random.default_rng(3).normal(0.05, 1, (len(TYPE_COUNTS), 12)) * STRENGTHS[:, None]


def compute_series(counts):
    """Saturating in the players' strength, with an interaction that the surrogate lacks."""
    interaction = 0.3 * np.sin(counts[:, 1:2] - counts[:, 2:3] / 3) * SERIES[1, ::-1]
    return (counts @ SERIES + interaction) / np.sqrt(1 + counts @ STRENGTHS)[:, None]


def score_series(series):
    """A ratio, a minimum and a mean, as a Sharpe ratio, a drawdown and a return are."""
    ratio = series.mean(axis=1) / (series.std(axis=1) + 0.05)
    return np.column_stack([ratio, series.cumsum(axis=1).min(axis=1), series.mean(axis=1)])


class PlainGame:
    """Records the masks of every call."""

    def __init__(self):
        self.calls = []

    def __call__(self, masks):
        return self.evaluate_series(masks)[0]

    def evaluate_series(self, masks):
        self.calls.append(masks.copy())
        series = compute_series(masks @ np.eye(len(TYPE_COUNTS))[TYPES])
        return score_series(series), series

    def estimate_work(self, masks):
        return (3 + masks.sum(axis=1)) / (3 + PLAYER_COUNT)


class StateGame(PlainGame):
    def evaluate_with_states(self, masks):
        return self.evaluate_series(masks)

    def score_states(self, states):
        return score_series(states) * [1, 1, 0]


@cache
def compute_exact_values(player_counts=TYPE_COUNTS, present_counts=(0, 0, 0, 0)):
    """Shapley values by type, (types, columns), summed over the counts of the other players."""
    total, values = sum(player_counts), np.zeros((len(player_counts), 3))
    for index, step in enumerate(np.eye(len(player_counts), dtype=int)):
        if player_counts[index]:
            others = (player_counts - step).tolist()
            counts = list(product(*(range(count + 1) for count in others)))
            weights = [
                np.prod(list(map(comb, others, row, strict=True)), dtype=float)
                / comb(total - 1, sum(row))
                for row in counts
            ]
            before = np.array(counts) + present_counts
            marginals = score_series(compute_series(before + step)) - score_series(
                compute_series(before)
            )
            values[index] = weights @ marginals / total
    return values


def compute_coverage(estimates, expected):
    return np.mean([(each.low <= expected) & (expected <= each.high) for each in estimates])


@pytest.mark.parametrize("player_count", [80, 91, 431, 3000])
@pytest.mark.parametrize("smallest", [1, 2])
def test_bands_cover_every_size_once(player_count, smallest):
    sizes = np.concatenate([band.sizes for band in partition_sizes(player_count, smallest)])
    assert sizes.tolist() == list(range(smallest, player_count))


@pytest.mark.parametrize(
    "band", [SizeBand(60, 2, 5), SizeBand(60, 18, 42, is_antithetic=True), SizeBand(60, 43, 59)]
)
def test_weighted_draws_recover_additive_game_under_tilts(band):
    rng = np.random.default_rng(0)
    slopes, tilts = rng.normal(size=(60, 1)), np.r_[8.0, 3.0, np.zeros(58)]
    coalitions = band.draw_coalitions(40_000, rng, tilts)
    assert (coalitions.to_masks().sum(axis=1) == coalitions.sizes).all()
    mean = sum_draws(band, coalitions, coalitions.multiply_coefficients(slopes)).rescale_weight(1)
    expected = len(band.sizes) * (slopes - slopes.mean()) / 59
    z_scores = (mean.values - expected) / np.sqrt(mean.variances)
    assert 0.7 < np.sqrt(np.mean(z_scores**2)) < 1.3
    assert np.abs(z_scores).max() < 4


@pytest.mark.parametrize("game_type", [PlainGame, StateGame])
def test_estimates_are_unbiased_and_intervals_cover(game_type):
    expected = compute_exact_values()[TYPES]
    estimates = [
        shapley(game_type(), PLAYER_COUNT, estimate_by_bands, 1200, seed) for seed in range(12)
    ]
    errors = np.array([each.values - expected for each in estimates])
    z_scores = errors.mean(axis=0) / errors.std(axis=0, ddof=1) * np.sqrt(len(errors))
    assert np.sqrt(np.mean(z_scores**2)) < 1.35
    assert 0.93 < compute_coverage(estimates, expected) < 0.995
    np.testing.assert_allclose(estimates[0].values.sum(axis=0), expected.sum(axis=0), atol=1e-9)


def test_default_run_reaches_its_precision_on_mostly_small_coalitions():
    game = StateGame()
    estimate = shapley(game, PLAYER_COUNT, precision=0.05)
    max_share = np.abs(estimate.values).max(axis=0)
    assert estimate.stopped == "precision"
    assert (estimate.high - estimate.values <= 0.05 * max_share).all()
    assert compute_coverage([estimate], compute_exact_values()[TYPES]) > 0.9
    masks = np.vstack(game.calls)
    assert len(np.unique(masks, axis=0)) == len(masks) == estimate.evaluations
    assert masks.mean() < 0.4


def test_states_reduce_error_of_nonlinear_columns():
    expected = compute_exact_values()[TYPES]
    plain, with_states = (
        shapley(game, PLAYER_COUNT, estimate_by_bands, 4000).values - expected
        for game in (PlainGame(), StateGame())
    )
    assert np.square(with_states[:, 0]).sum() < 0.7 * np.square(plain[:, 0]).sum()


def test_wrong_state_score_preserves_coverage():
    class WrongGame(StateGame):
        def score_states(self, states):
            return np.where(states[:, :3] > 0.5, np.nan, states[:, :3] ** 2)

    estimates = [shapley(WrongGame(), PLAYER_COUNT, estimate_by_bands, 1500, s) for s in range(3)]
    assert compute_coverage(estimates, compute_exact_values()[TYPES]) > 0.92


def test_secondary_columns_sum_to_last_primary_and_leave_it_unchanged():
    class WideGame(StateGame):
        def evaluate_series(self, masks):
            payoffs, series = super().evaluate_series(masks)
            return np.hstack([payoffs, series / series.shape[1]]), series

    narrow = shapley(StateGame(), PLAYER_COUNT, precision=0.1)
    wide = shapley(WideGame(), PLAYER_COUNT, precision=0.1, lead=3)
    np.testing.assert_allclose(wide.values[:, 3:].sum(axis=1), wide.values[:, 2], atol=1e-10)
    np.testing.assert_allclose(wide.values[:, :3], narrow.values, atol=1e-8)


def test_interrupt_returns_last_round_without_further_calls():
    class InterruptedGame(StateGame):
        def evaluate_series(self, masks):
            if len(self.calls) == 6:
                raise KeyboardInterrupt
            return super().evaluate_series(masks)

    estimate = shapley(InterruptedGame(), PLAYER_COUNT, precision=0.001)
    assert estimate.stopped == "interrupted"
    assert compute_coverage([estimate], compute_exact_values()[TYPES]) > 0.9


def test_budget_of_one_evaluation_per_player_gives_intervals():
    slopes = np.random.default_rng(0).normal(size=(600, 1))
    estimate = shapley(lambda masks: masks @ slopes, 600, budget=600)
    assert 550 < estimate.evaluations <= 600
    assert compute_coverage([estimate], slopes) > 0.9


def test_constant_and_additive_columns_reach_precision():
    slopes = np.c_[np.zeros(600), np.random.default_rng(0).normal(size=600)]
    estimate = shapley(lambda masks: 1 + masks @ slopes, 600)
    assert estimate.stopped == "precision"
    assert not estimate.values[:, 0].any()
    np.testing.assert_allclose(estimate.values, slopes, atol=0.02)


def test_dense_decisive_flags_select_bands():
    class CellGame(StateGame):
        def cells(self, masks):
            return self(masks), np.ones_like(masks)

    game = CellGame()
    shapley(game, PLAYER_COUNT, precision=0.05)
    assert np.vstack(game.calls).mean() < 0.42


def test_small_game_on_budget_is_sampled_in_pairs():
    game = StateGame()
    shapley(game, PLAYER_COUNT, budget=600)
    assert np.vstack(game.calls).mean() == pytest.approx(0.5)


def test_large_tier_is_estimated_by_bands():
    game = StateGame()
    estimate = asymmetric_values(game, PLAYER_COUNT, [[0, 1]], precision=0.05)
    first = compute_exact_values((2, 0, 0, 0))
    expected = (first + compute_exact_values((0, *TYPE_COUNTS[1:]), (2, 0, 0, 0)))[TYPES]
    assert estimate.stopped == "precision"
    np.testing.assert_allclose(estimate.values[:2], expected[:2])
    assert compute_coverage([estimate], expected) > 0.9
    assert np.vstack(game.calls).mean() < 0.45


def test_many_groups_are_estimated_by_bands_and_members_sum():
    game = StateGame()
    estimate = owen_values(game, PLAYER_COUNT, [[0, 1], [2, 10, 40]], precision=0.1)
    assert estimate.stopped == "precision"
    np.testing.assert_allclose(estimate.values[[2, 10, 40]].sum(axis=0), estimate.groups.values[1])
    np.testing.assert_allclose(estimate.values.sum(axis=0), estimate.full - estimate.baseline)
    assert np.vstack(game.calls).mean() < 0.45
