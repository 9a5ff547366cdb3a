"""Builds a cone program from affine expressions and epigraph variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import clarabel
import numpy as np
from scipy import sparse

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.conic.program import Cone, ConeProgram

# (v, M), which stands for v' M v.
type QuadraticTerm = tuple[Affine, FloatArray]


@dataclass(frozen=True, slots=True)
class Affine:
    """An affine vector function of x: entry j is offset[j] + coefficients[j] . x[columns[j]].

    This is the ELLPACK format, in which arithmetic is much cheaper than on scipy's matrices.
    """

    columns: IntArray
    coefficients: FloatArray
    offset: FloatArray

    @staticmethod
    def from_constant(offset: FloatArray | float) -> Affine:
        offset = np.atleast_1d(np.asarray(offset, dtype=float))
        return Affine(np.zeros((len(offset), 0), np.int64), np.zeros((len(offset), 0)), offset)

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, entries: BoolArray | slice) -> Affine:
        return Affine(self.columns[entries], self.coefficients[entries], self.offset[entries])

    def __add__(self, other: Affine | FloatArray | float) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.columns, self.coefficients, self.offset + other)
        return Affine(
            np.concatenate([self.columns, other.columns], axis=1),
            np.concatenate([self.coefficients, other.coefficients], axis=1),
            self.offset + other.offset,
        )

    def __sub__(self, other: Affine | FloatArray | float) -> Affine:
        return self + other * -1.0

    def __mul__(self, factor: FloatArray | float) -> Affine:
        coefficients = self.coefficients * np.reshape(factor, (-1, 1))
        return Affine(self.columns, coefficients, self.offset * factor)

    def apply_matrix(self, matrix: FloatArray) -> Affine:
        """Return matrix @ self. A one-dimensional `matrix` is one row."""
        matrix = np.atleast_2d(matrix)
        shape = (len(matrix), self.columns.size)
        columns = np.broadcast_to(self.columns.ravel(), shape)
        coefficients = (matrix[:, :, None] * self.coefficients).reshape(shape)
        return Affine(columns, coefficients, matrix @ self.offset)

    def evaluate(self, x: FloatArray) -> FloatArray:
        return self.offset + (self.coefficients * x[self.columns]).sum(axis=1)


class ConeProgramBuilder:
    """Accumulates variables and constraints. Each `add_*_epigraph` returns an upper bound."""

    def __init__(self) -> None:
        self._variable_count = 0
        self._equalities: list[Affine] = []
        self._inequalities: list[Affine] = []
        self._cone_rows: list[Affine] = []
        self._cones: list[tuple[int, object]] = []  # the row count and Clarabel's cone

    def add_variables(self, count: int) -> Affine:
        columns = np.arange(self._variable_count, self._variable_count + count)
        self._variable_count += count
        return Affine(columns[:, None], np.ones((count, 1)), np.zeros(count))

    def require_zero(self, expression: Affine) -> None:
        self._equalities.append(expression)

    def require_nonnegative(self, expression: Affine) -> None:
        self._inequalities.append(expression)

    def add_max_epigraph(self, *expressions: Affine) -> Affine:
        """Return t >= max(expressions), elementwise."""
        t = self.add_variables(len(expressions[0]))
        for expression in expressions:
            self.require_nonnegative(t - expression)
        return t

    def add_squares_epigraph(self, vector: Affine, scale: float) -> Affine:
        """Return t >= vector' vector, whose order of magnitude is `scale`."""
        t, row_count = self.add_variables(1), len(vector) + 2
        self._cone_rows += [t + 1.0, t - 1.0, vector * (2.0 / scale**0.5)]
        self._cones.append((row_count, clarabel.SecondOrderConeT(row_count)))
        return t * scale

    def add_power_epigraph(self, vector: Affine, exponent: float, scale: float) -> Affine:
        """Return t >= |vector| ** exponent, elementwise, for a `vector` of magnitude `scale`."""
        t, one = self.add_variables(len(vector)), Affine.from_constant(1.0)
        scaled = vector * (1 / scale)
        for j in range(len(vector)):
            self._cone_rows += [t[j : j + 1], one, scaled[j : j + 1]]
            self._cones.append((3, clarabel.PowerConeT(1 / exponent)))
        return t * scale**exponent

    def build_program(
        self, linear: Affine, quadratics: Sequence[QuadraticTerm] = ()
    ) -> ConeProgram:
        """Return the constraints so far, with the objective `linear` + the sum of `quadratics`."""
        q = self._stack_rows([linear])[0].toarray()[0]
        P = sparse.csc_matrix((self._variable_count, self._variable_count))
        for vector, matrix in quadratics:
            jacobian, offset = self._stack_rows([vector])
            P = P + 2 * jacobian.T @ sparse.csc_matrix(matrix) @ jacobian
            q += 2 * jacobian.T @ (matrix @ offset)
        jacobian, b = self._stack_rows([*self._equalities, *self._inequalities, *self._cone_rows])
        is_equality = np.arange(len(b)) < sum(map(len, self._equalities))
        cones = self._build_cones(len(b) - sum(map(len, self._cone_rows)))
        A = sparse.csr_array(-jacobian)
        return ConeProgram(sparse.csr_array(P), q, A, b, is_equality, cones)

    def _build_cones(self, first_row: int) -> tuple[Cone, ...]:
        cones = []
        for row_count, cone in self._cones:
            is_second_order = isinstance(cone, clarabel.SecondOrderConeT)
            cones.append(Cone(slice(first_row, first_row + row_count), cone, is_second_order))
            first_row += row_count
        return tuple(cones)

    def _stack_rows(self, blocks: Sequence[Affine]) -> tuple[sparse.csc_matrix, FloatArray]:
        """Return the Jacobian and the offset of the concatenation of `blocks`."""
        blocks = [Affine.from_constant(np.zeros(0)), *blocks]
        widths = np.concatenate([np.full(len(block), block.columns.shape[1]) for block in blocks])
        values = np.concatenate([block.coefficients.ravel() for block in blocks])
        columns = np.concatenate([block.columns.ravel() for block in blocks])
        rows = np.repeat(np.arange(len(widths)), widths)
        is_nonzero = values != 0
        jacobian = sparse.csc_matrix(
            (values[is_nonzero], (rows[is_nonzero], columns[is_nonzero])),
            shape=(len(widths), self._variable_count),
        )
        return jacobian, np.concatenate([block.offset for block in blocks])
