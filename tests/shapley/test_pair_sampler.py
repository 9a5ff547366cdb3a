import numpy as np
import pytest

from portexplain.shapley.pair_sampler import PairSampler


def make_sampler(n, seed=0):
    return PairSampler(n, np.random.default_rng(seed))


@pytest.mark.parametrize("n", [7, 8])
def test_pairs_are_drawn_without_replacement(n):
    pairs = make_sampler(n)
    masks = np.r_[pairs.draw_pairs(40), pairs.draw_pairs(1000)]
    assert len(np.unique(np.r_[masks, ~masks], axis=0)) == 2 * len(masks) == 2**n - 2
    assert len(pairs.draw_pairs(1)) == pairs.remaining_pairs == 0
    assert not pairs.compute_weights(masks)[1].any()


@pytest.mark.parametrize("prefix", [50, 333])
def test_every_prefix_has_target_size_proportions(prefix):
    sizes = make_sampler(61).draw_pairs(400).sum(axis=1)[:prefix]
    rate = 1 / np.sqrt(np.arange(1, 31) * np.arange(60, 30, -1))
    counts = np.bincount(sizes, minlength=31)[1:]
    assert np.abs(counts - prefix * rate / rate.sum()).max() < 1.3


def test_scaled_rate_sets_cumulative_size_proportions():
    pairs = make_sampler(41)
    first = pairs.draw_pairs(200)
    pairs.scale_size_rates(np.where(np.arange(1, 21) == 20, 4, 1))
    masks = np.r_[first, pairs.draw_pairs(800)]
    counts = np.bincount(masks.sum(axis=1))
    assert counts[20] == pytest.approx(4 * counts[19], rel=0.05)
    np.testing.assert_allclose(
        np.bincount(masks.sum(axis=1), pairs.compute_weights(masks)[0])[1:], 1
    )


def test_weights_are_unbiased_with_unsampled_sizes():
    def sum_weights(seed):
        pairs = make_sampler(101, seed)
        return pairs.compute_weights(pairs.draw_pairs(25))[0].sum()

    assert np.mean([sum_weights(seed) for seed in range(100)]) == pytest.approx(50, rel=0.05)
