"""The block length and the confidence bounds, against closed forms."""

import numpy as np
import pytest
from scipy.signal import lfilter

from portexplain.games.confidence import (
    compute_percentile_bounds,
    compute_studentized_bounds,
    estimate_block_length,
)


def draw_autoregression(coefficient, shape):
    return lfilter([1], [1, -coefficient], np.random.default_rng(0).standard_normal(shape))


@pytest.mark.parametrize("coefficient", [0.3, 0.7])
def test_block_length_matches_the_optimum_of_an_autoregression(coefficient):
    count = 5000
    expected = (1.5 * count * (2 * coefficient / (1 - coefficient**2)) ** 2) ** (1 / 3)
    lengths = [estimate_block_length(row) for row in draw_autoregression(coefficient, (20, count))]
    assert np.mean(lengths) == pytest.approx(expected, rel=0.15)


def test_block_length_is_short_without_autocorrelation():
    assert np.median([estimate_block_length(row) for row in draw_autoregression(0, (20, 250))]) < 3
    assert estimate_block_length(np.ones(3)) == 1


@pytest.mark.parametrize(("coefficient", "count"), [(0.0, 6), (0.0, 60), (0.6, 200)])
def test_one_sided_bound_on_a_mean_has_its_level(coefficient, count):
    samples = draw_autoregression(coefficient, (600, 1, count))
    highs = [compute_studentized_bounds(x.mean(axis=1), x / count, 0.95, 0).high for x in samples]
    assert 0.015 < np.mean(np.array(highs) < 0) < 0.08


def test_bounds_hold_simultaneously_over_fifty_rows():
    rng, studentized, percentile = np.random.default_rng(0), [], []
    frequencies = rng.multinomial(60, np.full(60, 1 / 60), size=200).T / 60
    for sample in rng.standard_t(4, (150, 50, 60)):
        means = sample.mean(axis=1)
        studentized.append(compute_studentized_bounds(means, sample / 60, 0.95, 0).high.min())
        percentile.append(
            compute_percentile_bounds(means, sample @ frequencies, 0.95, 60).high.min()
        )
    assert np.mean(np.array(studentized) < 0) < 0.09
    assert np.mean(np.array(percentile) < 0) < 0.09


def test_one_event_is_not_significant_and_a_constant_is():
    influence = np.zeros((2, 100))
    influence[0, 7] = -1
    bounds = compute_studentized_bounds(np.array([-1.0, -1.0]), influence, 0.95, 0)
    assert 0 < bounds.high[0] < 3
    assert bounds.low[1] == bounds.high[1] == -1
