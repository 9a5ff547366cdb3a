"""Separable vector expressions, in which each entry depends on one asset: `abs(z) - limit`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.canonical.forms import (
    EMPTY_ARRAY,
    Atom,
    AtomKind,
    CanonicalizationError,
    OuterFunction,
    ScalarExpression,
    VariableKind,
    build_constant,
)


class PowerAtom(NamedTuple):
    """coefficients * |u - location| ** exponent, elementwise."""

    coefficients: FloatArray
    location: FloatArray
    exponent: float = 1.0


@dataclass(frozen=True, slots=True, eq=False)
class SeparableVector:
    """Entry j is offset[j] + slope[j] * u + the sum of `powers`, where u is variable[assets[j]].

    The asset index `stock_count` denotes cash. A method raises CanonicalizationError if its result
    has no such representation.
    """

    variable: VariableKind
    stock_count: int
    assets: IntArray
    offset: FloatArray
    slope: FloatArray
    powers: tuple[PowerAtom, ...] = ()

    @staticmethod
    def from_variable(
        variable: VariableKind, stock_count: int, assets: IntArray
    ) -> SeparableVector:
        offset, slope = np.zeros(len(assets)), np.ones(len(assets))
        return SeparableVector(variable, stock_count, assets, offset, slope)

    def __len__(self) -> int:
        return len(self.assets)

    def __getitem__(self, entries: IntArray) -> SeparableVector:
        powers = tuple(PowerAtom(c[entries], k[entries], p) for c, k, p in self.powers)
        arrays = self.assets[entries], self.offset[entries], self.slope[entries]
        return SeparableVector(self.variable, self.stock_count, *arrays, powers)

    def __mul__(self, factor: FloatArray) -> SeparableVector:
        powers = tuple(PowerAtom(c * factor, k, p) for c, k, p in self.powers)
        arrays = self.assets, self.offset * factor, self.slope * factor
        return SeparableVector(self.variable, self.stock_count, *arrays, powers)

    def __add__(self, other: SeparableVector) -> SeparableVector:
        offset, slope = self.offset + other.offset, self.slope + other.slope
        return replace(self, offset=offset, slope=slope, powers=self.powers + other.powers)

    def add_constant(self, constant: FloatArray) -> SeparableVector:
        return replace(self, offset=self.offset + constant)

    def has_same_variables(self, other: SeparableVector) -> bool:
        return self.variable is other.variable and np.array_equal(self.assets, other.assets)

    def split_cash(self) -> tuple[SeparableVector, SeparableVector]:
        """Return the entries of the stocks, and those of cash."""
        is_cash = self.assets == self.stock_count
        return self[np.flatnonzero(~is_cash)], self[np.flatnonzero(is_cash)]

    def scatter_values(self, values: FloatArray, fill: float = 0.0) -> FloatArray:
        """Return the (stock_count,) array that has `values` at `assets`, and `fill` elsewhere."""
        if np.bincount(self.assets, minlength=1).max() > 1:
            raise CanonicalizationError("it repeats a stock within one vector")
        result = np.full(self.stock_count, fill)
        result[self.assets] = values
        return result

    def compute_roots(self) -> FloatArray:
        """Return the root of each affine entry, and 0 for a constant entry."""
        return _divide_or_fill(-self.offset, self.slope, 0.0)

    def apply_abs(self) -> SeparableVector:
        if self.powers:
            raise CanonicalizationError("it takes the absolute value of a non-affine function")
        offset = np.where(self.slope == 0, np.abs(self.offset), 0.0)
        return self._with_powers(offset, PowerAtom(np.abs(self.slope), self.compute_roots()))

    def apply_positive_part(self) -> SeparableVector:
        if not self.powers:
            return (self + self.apply_abs()) * np.array(0.5)
        # max(c|u - k| - cd, 0) = (c/2)|u - k + d| + (c/2)|u - k - d| - cd, for d >= 0.
        coefficients, location, _ = self._get_abs_atom()
        radius = np.maximum(_divide_or_fill(-self.offset, coefficients, 0.0), 0.0)
        offset = np.where(coefficients == 0, np.maximum(self.offset, 0.0), self.offset)
        powers = (PowerAtom(coefficients / 2, location + sign * radius) for sign in (-1, 1))
        return self._with_powers(offset, *powers)

    def apply_power(self, exponent: float) -> SeparableVector:
        if not self.powers and exponent % 2:
            raise CanonicalizationError(f"it raises a signed value to the power {exponent:g}")
        base = self if self.powers else self.apply_abs()
        coefficients, location, _ = base._get_abs_atom()
        if np.any(base.offset * coefficients) or exponent < 1:
            raise CanonicalizationError(
                f"its power {exponent:g} is not a convex power of an absolute value"
            )
        power = PowerAtom(coefficients**exponent, location, exponent)
        return self._with_powers(base.offset**exponent, power)

    def to_bounds(self) -> tuple[Atom, ...]:
        """Return the per-stock bounds that are equivalent to `self <= 0`."""
        if self.powers:
            coefficients, location, _ = self._get_abs_atom()
            radius = _divide_or_fill(-self.offset, coefficients, np.inf)
            lower, upper, is_constant = location - radius, location + radius, coefficients == 0
        else:
            lower = np.where(self.slope < 0, self.compute_roots(), -np.inf)
            upper = np.where(self.slope > 0, self.compute_roots(), np.inf)
            is_constant = self.slope == 0
        if np.any(self.offset[is_constant] > 0):
            raise CanonicalizationError("it has a violated constraint that no weight affects")
        sides = ((AtomKind.LOWER_BOUND, lower, -np.inf), (AtomKind.UPPER_BOUND, upper, np.inf))
        return tuple(
            Atom(kind, self.variable, EMPTY_ARRAY, self.scatter_values(bound, fill))
            for kind, bound, fill in sides
            if np.isfinite(bound).any()
        )

    def sum_entries(self) -> ScalarExpression:
        if len(self) and self.assets.max() < self.stock_count:
            return self._sum_stock_entries()
        stocks, cash = self.split_cash()
        total = stocks._sum_stock_entries() if len(stocks) else ScalarExpression()
        for entry in range(len(cash)):
            total += cash._convert_cash_entry(entry)
        return total

    def _sum_stock_entries(self) -> ScalarExpression:
        atoms = [build_constant(float(self.offset.sum()))]
        if self.slope.any():
            slope = self.scatter_values(self.slope)
            atoms.append(Atom(AtomKind.LINEAR, self.variable, slope, EMPTY_ARRAY))
        for coefficients, location, exponent in self.powers:
            if coefficients.any():
                kind = AtomKind.ABS if exponent == 1 else AtomKind.POWER
                arrays = self.scatter_values(coefficients), self.scatter_values(location)
                atoms.append(Atom(kind, self.variable, *arrays, exponent=exponent))
        return ScalarExpression(tuple(atoms))

    def _convert_cash_entry(self, entry: int) -> ScalarExpression:
        """Eliminate cash: positions sum to one, and trades to zero."""
        stocks = Atom(AtomKind.LINEAR, self.variable, -np.ones(self.stock_count), EMPTY_ARRAY)
        budget = build_constant(float(self.variable is VariableKind.POSITION))
        cash = ScalarExpression((budget, stocks))
        result = ScalarExpression((build_constant(float(self.offset[entry])),))
        result += cash * float(self.slope[entry])
        for coefficients, location, exponent in self.powers:
            if exponent not in (1, 2):
                raise CanonicalizationError(f"it raises cash to the power {exponent:g}")
            deviation = cash + ScalarExpression((build_constant(-float(location[entry])),))
            function = OuterFunction.ABS if exponent == 1 else OuterFunction.SQUARE
            result += deviation.compose(function) * float(coefficients[entry])
        return result

    def _with_powers(self, offset: FloatArray, *powers: PowerAtom) -> SeparableVector:
        return replace(self, offset=offset, slope=np.zeros(len(self)), powers=powers)

    def _get_abs_atom(self) -> PowerAtom:
        """Return c|u - k|, given that the vector is this plus a constant, with c >= 0."""
        power, *others = self.powers
        if others or power.exponent != 1 or self.slope.any() or np.any(power.coefficients < 0):
            raise CanonicalizationError("it composes nonlinear elementwise functions")
        return power


def _divide_or_fill(numerator: FloatArray, denominator: FloatArray, fill: float) -> FloatArray:
    quotient = np.full(len(numerator), fill)
    return np.divide(numerator, denominator, out=quotient, where=denominator != 0)
