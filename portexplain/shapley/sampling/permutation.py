"""Estimators that average marginals over sampled permutations.

A permutation is stored as each player's rank. The orthogonal and Sobol designs are from Mitchell,
Cooper, Frank and Holmes, "Sampling Permutations for Shapley Value Estimation" (2022).
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat

import numpy as np
from numpy.random import Generator

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.sampling.marginals import (
    compute_permutation_marginals,
    estimate_by_averaging,
    sample_position_marginals,
)

# Maps a count to the next permutations, (count, players).
PermutationSource = Callable[[int], IntArray]

# A Sobol sequence is balanced in powers of two.
SOBOL_BLOCK_SIZE = 64


def draw_permutations(rng: Generator, n_players: int, count: int) -> IntArray:
    """Return uniformly random permutations, (count, players)."""
    return rng.permuted(np.tile(np.arange(n_players), (count, 1)), axis=1)


def stream_blocks(generate_block: Callable[[], Iterable[IntArray]]) -> PermutationSource:
    """Return an unbounded source of permutations from a design that is generated in blocks."""
    permutations = chain.from_iterable(block() for block in repeat(generate_block))
    return lambda count: np.array(list(islice(permutations, count)))


def find_nearest_permutations(directions: FloatArray) -> IntArray:
    """Return the permutation nearest each direction: (count, players - 1) -> (count, players).

    All permutations lie on a sphere in a hyperplane of constant sum, of which the Helmert matrix is
    an orthonormal basis. A uniform direction gives a uniform permutation.
    """
    from scipy.linalg import helmert

    return (directions @ helmert(directions.shape[1] + 1)).argsort(axis=1).argsort(axis=1)


def estimate_from_permutations(
    game: BudgetedGame, permutations: PermutationSource
) -> Iterator[InterimEstimate]:
    return estimate_by_averaging(
        game,
        game.n_players - 1,
        lambda count: compute_permutation_marginals(game, permutations(count)),
    )


def estimate_from_antithetic_permutations(
    game: BudgetedGame, permutations: PermutationSource
) -> Iterator[InterimEstimate]:
    """Average over permutations, each paired with its reverse as one sample."""
    n = game.n_players

    def sample_marginals(count: int) -> FloatArray:
        ranks = permutations(count)
        marginals = compute_permutation_marginals(game, np.concatenate([ranks, n - 1 - ranks]))
        return (marginals[:count] + marginals[count:]) / 2

    return estimate_by_averaging(game, 2 * (n - 1), sample_marginals)


def estimate_permutation(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """ApproShapley (Castro, Gomez and Tejada, 2009), with one permutation per marginal.

    Each marginal costs two coalitions.
    """
    n = game.n_players

    def sample_marginals(count: int) -> FloatArray:
        players, positions = np.tile(np.arange(n), count), rng.integers(n, size=count * n)
        return sample_position_marginals(game, rng, players, positions).reshape(count, n, -1)

    return estimate_by_averaging(game, 2 * n, sample_marginals)


def estimate_improved_permutation(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Monte Carlo with all players sharing each permutation (Simon and Vincent, 2020).

    Consecutive marginals share a coalition, which halves the cost.
    """
    return estimate_from_permutations(game, partial(draw_permutations, rng, game.n_players))


def estimate_antithetic(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Random permutations with their reverses (Lomeli, Rowland, Gretton and Ghahramani, 2019).

    The estimate is exact for games with interactions of order two at most.
    """
    return estimate_from_antithetic_permutations(
        game, partial(draw_permutations, rng, game.n_players)
    )


def estimate_orthogonal(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Orthogonal spherical codes: permutations nearest a random rotation's axes, with reverses."""

    def generate_block() -> IntArray:
        # QR biases the sign of an axis; the reversed permutation cancels that.
        rotation, _ = np.linalg.qr(rng.normal(size=(game.n_players - 1,) * 2))
        return find_nearest_permutations(rotation.T)

    return estimate_from_antithetic_permutations(game, stream_blocks(generate_block))


def estimate_sobol(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Permutations from a scrambled Sobol sequence mapped to the sphere."""
    from scipy.stats import qmc

    n = game.n_players
    # With two players the sphere has no angle, so one coordinate of a circle is used.
    sequence = qmc.Sobol(max(n - 2, 1), rng=rng)

    def generate_block() -> IntArray:
        return find_nearest_permutations(
            map_to_sphere(sequence.random(SOBOL_BLOCK_SIZE))[:, : n - 1]
        )

    return estimate_from_permutations(game, stream_blocks(generate_block))


def map_to_sphere(points: FloatArray) -> FloatArray:
    """Map the unit cube to the sphere by inverse transform: (count, d) -> (count, d + 1).

    A polar angle with density sin^k has (1 - cos) / 2 distributed as Beta((k + 1) / 2, (k + 1) /
    2).
    """
    from scipy.special import betaincinv

    shape = np.arange(points.shape[1], 1, -1) / 2
    polar = np.arccos(1 - 2 * betaincinv(shape, shape, points[:, :-1]))
    angles = np.column_stack([polar, 2 * np.pi * points[:, -1]])
    ones = np.ones(len(points))
    radii = np.column_stack([ones, np.sin(angles).cumprod(axis=1)])
    return radii * np.column_stack([np.cos(angles), ones])
