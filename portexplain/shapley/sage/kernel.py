"""The orthogonal additive kernel: main effects and pairs, as products of the inputs' bases.

Lu, Boukouvalas and Hensman, "Additive Gaussian Processes Revisited" (2022). Each input's kernel is
represented by eigenfunctions that have zero mean over the input's values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.sage.posterior import Moments, Posterior, Prior, fit_posterior

MAX_KNOTS = 256
MAX_FUNCTIONS = 32

MAX_PAIR_ROUGHNESS = 48  # the product of a pair term's two orders, counted from 1
NO_INPUT = -1


@dataclass(frozen=True)
class Basis:
    """Functions of one input, the linear one first, by increasing roughness. Empty if constant."""

    knots: FloatArray
    table: FloatArray  # (functions, knots); linear between knots

    def __len__(self) -> int:
        return len(self.table)

    def __call__(self, values: FloatArray, orders: IntArray) -> FloatArray:
        """The functions numbered `orders` at each value: (orders, values)."""
        interval, fraction = _locate_intervals(self.knots, values)
        table = self.table[orders]
        return table[:, interval] + np.diff(table, axis=1)[:, interval] * fraction


def build_orthogonal_basis(values: FloatArray) -> Basis:
    """Eigenfunctions of a linear plus a Matérn kernel, orthonormal over `values`."""
    knots = _select_knots(values)
    if len(knots) == 1:
        return Basis(knots, np.empty((0, 1)))
    mass = _compute_knot_mass(knots, values)
    line = _standardize_knots(knots, mass)
    kernel = _compute_matern_kernel(_warp_knots(knots, values, mass))
    projection = np.eye(len(knots)) - mass - np.outer(line, line * mass)
    curves = _compute_eigenfunctions(projection @ kernel @ projection.T, mass)
    return Basis(knots, np.vstack([line, curves]))


def _select_knots(values: FloatArray) -> FloatArray:
    distinct = np.unique(values)
    if len(distinct) <= MAX_KNOTS:
        return distinct
    # Quantiles resolve the bulk of the values, and uniform steps a long tail.
    steps = np.linspace(0, 1, MAX_KNOTS // 2)
    quantiles = distinct[np.round(steps * (len(distinct) - 1)).astype(int)]
    return np.union1d(quantiles, np.linspace(distinct[0], distinct[-1], len(steps)))


def _locate_intervals(knots: FloatArray, values: FloatArray) -> tuple[IntArray, FloatArray]:
    interval = np.clip(np.searchsorted(knots, values, side="right") - 1, 0, len(knots) - 2)
    return interval, (values - knots[interval]) / (knots[interval + 1] - knots[interval])


def _compute_knot_mass(knots: FloatArray, values: FloatArray) -> FloatArray:
    """Weights on the knots that give an interpolated function its exact mean over `values`."""
    interval, fraction = _locate_intervals(knots, values)
    below = np.bincount(interval, 1 - fraction, len(knots))
    return (below + np.bincount(interval + 1, fraction, len(knots))) / len(values)


def _standardize_knots(knots: FloatArray, mass: FloatArray) -> FloatArray:
    unit = (knots - knots[0]) / np.ptp(knots)
    centered = unit - mass @ unit
    return centered / np.sqrt(mass @ centered**2)


def _warp_knots(knots: FloatArray, values: FloatArray, mass: FloatArray) -> FloatArray:
    """Return the knots on the less skewed of asinh and log scales, to suit one length scale."""
    low, middle, high = np.quantile(knots, [0.25, 0.5, 0.75])
    scales = [np.arcsinh((knots - middle) / (high - low))]
    if values.min() > 0 and knots[-1] > 10 * knots[0]:
        scales.append(np.log(knots))
    best = min(scales, key=lambda scale: abs(mass @ _standardize_knots(scale, mass) ** 3))
    return (best - best[0]) / np.ptp(best)


def _compute_matern_kernel(positions: FloatArray) -> FloatArray:
    distance = np.sqrt(5) * np.abs(positions[:, None] - positions)
    return (1 + distance + distance**2 / 3) * np.exp(-distance)


def _compute_eigenfunctions(kernel: FloatArray, mass: FloatArray) -> FloatArray:
    root = np.sqrt(mass)
    eigenvalues, vectors = np.linalg.eigh(root[:, None] * kernel * root)
    kept = np.flatnonzero(eigenvalues > 1e-11)[::-1][: MAX_FUNCTIONS - 1]
    # Nyström's formula, because some knots carry no mass.
    return (kernel @ (root[:, None] * vectors[:, kept]) / eigenvalues[kept]).T


@dataclass(frozen=True)
class Kernel:
    """Terms, each the product of two basis functions, or one function for a main effect."""

    bases: Sequence[Basis]
    pairs: IntArray  # (pairs, 2) inputs
    inputs: IntArray  # (terms, 2); the second is ALONE in a main effect
    orders: IntArray  # (terms, 2) which function of each input
    pair: IntArray  # (terms,) row of `pairs`, or ALONE

    def __len__(self) -> int:
        return len(self.inputs)

    def compute_features(self, points: FloatArray) -> FloatArray:
        """Every term at every point: (terms, points)."""
        left, right = self.compute_factors(points)
        return np.multiply(left, right, out=left)

    def compute_factors(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The two functions whose product is each term; the second of a main effect is 1."""
        factors, rows = [np.ones((1, len(points)))], np.zeros_like(self.inputs)
        count = 1
        for index in np.unique(self.inputs[self.inputs != NO_INPUT]):
            uses = self.inputs == index
            orders, position = np.unique(self.orders[uses], return_inverse=True)
            factors.append(self.bases[index](points[:, index], orders))
            rows[uses] = count + position
            count += len(orders)
        stacked = np.vstack(factors)
        return stacked[rows[:, 0]], stacked[rows[:, 1]]

    def compute_credit_matrix(self) -> FloatArray:
        """Return the Shapley fractions, (inputs, terms): 1 of a main effect, 1/2 of a pair."""
        involved = (self.inputs == np.arange(len(self.bases))[:, None, None]).any(axis=2)
        return involved * np.where(self.pair == NO_INPUT, 1.0, 0.5)

    def select_terms(self, terms: IntArray) -> Kernel:
        return replace(
            self, inputs=self.inputs[terms], orders=self.orders[terms], pair=self.pair[terms]
        )

    def build_prior(self) -> Prior:
        """A term's variance decays as a power of its order, as in a Matérn kernel's spectrum.

        Each input and each pair has its own scale and smoothness, under a hierarchical prior. A
        pair's scale also depends on those of its inputs.
        """
        inputs, pairs = len(self.bases), len(self.pairs)
        paired = self.pair != NO_INPUT
        smoothing = -np.log1p(self.orders).sum(axis=1)
        component = np.where(paired, inputs + self.pair, self.inputs[:, 0])
        sizes = _encode_one_hot(component, np.ones(len(self)), inputs + pairs)
        for side in self.inputs.T:
            sizes += _encode_one_hot(np.maximum(side, 0), 0.5 * paired, inputs + pairs)
        shared = sparse.csr_array(np.column_stack([~paired, paired, smoothing]))
        design = sparse.hstack(
            [shared, sizes, _encode_one_hot(component, smoothing, inputs + pairs)]
        )
        center, scale = np.zeros(design.shape[1]), np.full(design.shape[1], 2.0)
        center[:3] = -np.log(inputs), -np.log(5 * max(pairs, 1)), 3.0
        scale[:3] = 2.0, 3.0, 1.0
        scale[3 + inputs + pairs :] = 1.5
        return Prior(sparse.csr_array(design), center, scale)


def build_additive_kernel(bases: Sequence[Basis], pairs: IntArray) -> Kernel:
    """Every main effect, and the interactions of `pairs`."""
    terms = [
        (index, NO_INPUT, order, 0, NO_INPUT)
        for index, basis in enumerate(bases)
        for order in range(len(basis))
    ]
    terms += [
        (first, second, first_order, second_order, pair)
        for pair, (first, second) in enumerate(pairs.tolist())
        for first_order in range(len(bases[first]))
        for second_order in range(min(len(bases[second]), MAX_PAIR_ROUGHNESS // (first_order + 1)))
    ]
    table = np.array(terms, dtype=np.int64).reshape(-1, 5)
    return Kernel(bases, pairs, table[:, :2], table[:, 2:4], table[:, 4])


def fit_kernel(
    kernel: Kernel, compute_moments: Callable[[Kernel], Sequence[Moments]], max_terms: int
) -> tuple[Kernel, Posterior]:
    """Fit the smoothest terms, then the `max_terms` to which that fit gives most variance."""
    if len(kernel) <= max_terms:
        return kernel, fit_posterior(compute_moments(kernel), kernel.build_prior())
    roughness = np.prod(kernel.orders + 1, axis=1) * np.where(kernel.pair == NO_INPUT, 1, 3)
    pilot = kernel.select_terms(np.argsort(roughness, kind="stable")[:max_terms])
    first = fit_posterior(compute_moments(pilot), pilot.build_prior())
    variances = kernel.build_prior().compute_variances(first.hyperparameters)
    chosen = kernel.select_terms(np.argsort(-variances, kind="stable")[:max_terms])
    return chosen, fit_posterior(compute_moments(chosen), chosen.build_prior(), first)


def _encode_one_hot(columns: IntArray, values: FloatArray, width: int) -> sparse.csr_array:
    rows = np.arange(len(columns))
    return sparse.csr_array((values, (rows, columns)), shape=(len(columns), width))
