"""Kernel herding and sequential Bayesian quadrature over permutations.

Mitchell, Cooper, Frank and Holmes, "Sampling Permutations for Shapley Value Estimation" (2022). The
Kendall, Mallows and Spearman kernels are scaled to 1 for equal permutations and shifted to a mean
of 0 over all permutations, which changes neither the selection nor the weights.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.sampling.marginals import MarginalStatistics, compute_permutation_marginals
from portexplain.shapley.sampling.permutation import (
    draw_permutations,
    estimate_from_permutations,
    stream_blocks,
)

# Maps ranks, (permutations, players), to a function from an index to that row of the kernel matrix.
PermutationKernel = Callable[[IntArray], Callable[[int], FloatArray]]

MALLOWS_DECAY = 4.0
# Each block is selected from new random candidates, so the cost is linear in the sample count.
BLOCK_SIZE, CANDIDATE_COUNT = 128, 1024

# Added to the diagonal of K. The Kendall and Spearman kernels have finite rank, so K would
# otherwise become singular and the weights unstable.
NOISE_VARIANCE = 0.1


def build_kendall_kernel(ranks: IntArray) -> Callable[[int], FloatArray]:
    """Kendall's tau: the fraction of concordant pairs of players minus that of discordant ones."""
    distance = _build_kendall_distance(ranks)
    return lambda index: 1 - 2 * distance(index)


def build_mallows_kernel(ranks: IntArray) -> Callable[[int], FloatArray]:
    """exp(-MALLOWS_DECAY * the fraction of discordant pairs)."""
    distance, mean = _build_kendall_distance(ranks), _compute_mallows_mean(ranks.shape[1])
    return lambda index: (np.exp(-MALLOWS_DECAY * distance(index)) - mean) / (1 - mean)


def build_spearman_kernel(ranks: IntArray) -> Callable[[int], FloatArray]:
    """Spearman's rho: the correlation of the ranks."""
    centered = ranks - ranks[0].mean()
    unit = centered / np.linalg.norm(centered[0])
    return lambda index: unit @ unit[index]


def _build_kendall_distance(ranks: IntArray) -> Callable[[int], FloatArray]:
    """The fraction of discordant pairs, by population count on one bit per pair."""
    n = ranks.shape[1]
    compact_ranks = ranks.astype(np.min_scalar_type(n))
    packed = np.hstack(
        [
            np.packbits(compact_ranks[:, i, None] < compact_ranks[:, i + 1 :], axis=1)
            for i in range(n - 1)
        ]
    )
    words = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
    return lambda index: np.bitwise_count(words ^ words[index]).sum(axis=1) / (n * (n - 1) / 2)


def _compute_mallows_mean(n: int) -> float:
    """From the generating function of a permutation's number of inversions (Muir, 1898)."""
    step, sizes = -MALLOWS_DECAY / (n * (n - 1) / 2), np.arange(1, n + 1)
    return float(np.prod(np.expm1(step * sizes) / (sizes * np.expm1(step))))


def estimate_by_herding(
    kernel: PermutationKernel, game: BudgetedGame, rng: Generator
) -> Iterator[InterimEstimate]:
    """Kernel herding: select the candidate with the least total similarity to earlier ones."""
    return estimate_from_permutations(
        game, stream_blocks(partial(_select_by_herding, kernel, rng, game.n_players))
    )


def _select_by_herding(
    kernel: PermutationKernel, rng: Generator, n_players: int
) -> Iterator[IntArray]:
    candidates = draw_permutations(rng, n_players, CANDIDATE_COUNT)
    get_kernel_row, similarity_sums = kernel(candidates), np.zeros(CANDIDATE_COUNT)
    for _ in range(BLOCK_SIZE):
        choice = int(similarity_sums.argmin())
        yield candidates[choice]
        similarity_sums += get_kernel_row(choice)
        similarity_sums[choice] = np.inf


estimate_kendall_herding = partial(estimate_by_herding, build_kendall_kernel)
estimate_mallows_herding = partial(estimate_by_herding, build_mallows_kernel)
estimate_spearman_herding = partial(estimate_by_herding, build_spearman_kernel)


def estimate_by_quadrature(
    kernel: PermutationKernel, game: BudgetedGame, rng: Generator
) -> Iterator[InterimEstimate]:
    """Sequential Bayesian quadrature.

    The marginals are modelled as a Gaussian process with an unknown mean. With kernel matrix K, the
    mean's posterior variance is 1 / sum(K^-1 1), and the weights are proportional to K^-1 1. Each
    permutation is the candidate that reduces that variance most.
    """
    n = game.n_players
    next_permutations = stream_blocks(partial(_select_by_posterior_variance, kernel, rng, n))
    statistics = MarginalStatistics()
    completed_sum = np.zeros(())
    block: list[tuple[IntArray, FloatArray]] = []
    for count in game.iter_round_sizes(cost=n - 1):
        ranks = next_permutations(count)
        marginals = compute_permutation_marginals(game, ranks)
        statistics.add_samples(marginals)
        block.extend(zip(ranks, marginals, strict=True))
        while len(block) > BLOCK_SIZE:
            completed_sum = completed_sum + _compute_weighted_sum(kernel, block[:BLOCK_SIZE])
            del block[:BLOCK_SIZE]
        total = completed_sum + _compute_weighted_sum(kernel, block)
        yield InterimEstimate(
            total / statistics.running_mean.count, statistics.compute_estimate(game).half_width
        )


def _compute_weighted_sum(
    kernel: PermutationKernel, block: list[tuple[IntArray, FloatArray]]
) -> FloatArray:
    """Return the sum of the block's marginals under quadrature weights with mean 1."""
    ranks, marginals = map(np.array, zip(*block, strict=True))
    get_kernel_row = kernel(ranks)
    matrix = np.array([get_kernel_row(index) for index in range(len(block))])
    weights = np.linalg.solve(matrix + NOISE_VARIANCE * np.eye(len(block)), np.ones(len(block)))
    return np.tensordot(weights / weights.mean(), marginals, axes=1)


def _select_by_posterior_variance(
    kernel: PermutationKernel, rng: Generator, n_players: int
) -> Iterator[IntArray]:
    """Select greedily, extending a Cholesky factor of K by one row for all candidates at once."""
    candidates = draw_permutations(rng, n_players, CANDIDATE_COUNT)
    get_kernel_row, factor = kernel(candidates), np.zeros((BLOCK_SIZE, CANDIDATE_COUNT))
    # Each candidate's posterior variance, and its scaled posterior covariance with the mean.
    variance = np.full(CANDIDATE_COUNT, 1 + NOISE_VARIANCE)
    mean_covariance = np.ones(CANDIDATE_COUNT)
    for step in range(BLOCK_SIZE):
        choice = int((mean_covariance**2 / variance).argmax())
        yield candidates[choice]
        deviation = np.sqrt(variance[choice])
        factor[step] = (get_kernel_row(choice) - factor[:step, choice] @ factor[:step]) / deviation
        mean_covariance -= factor[step] * mean_covariance[choice] / deviation
        variance -= factor[step] ** 2
        variance[choice] = np.inf


estimate_kendall_quadrature = partial(estimate_by_quadrature, build_kendall_kernel)
estimate_mallows_quadrature = partial(estimate_by_quadrature, build_mallows_kernel)
estimate_spearman_quadrature = partial(estimate_by_quadrature, build_spearman_kernel)
