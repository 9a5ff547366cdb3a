"""The record of the operations that code applies to a portfolio, and their evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from portexplain.arrays import FloatArray

# Each operation keeps an array for a whole chunk of coalitions until the period ends.
_MAX_OPERATIONS = 2000
_PRODUCTS = (np.multiply, np.divide, np.square, np.positive)
_ROOTS = (np.sqrt, np.absolute, np.power)
_RATIONAL_FUNCTIONS = (*_PRODUCTS, np.add, np.subtract, np.negative)


class UntraceableError(Exception):
    """A rule used its arguments in a way that may differ by coalition, and cannot be recorded."""


class TraceGuard:
    """Remembers the first untraceable use, even if the rule catches the exception."""

    reason: str | None = None

    def reject_trace(self, reason: str) -> NoReturn:
        self.reason = self.reason or reason
        raise UntraceableError(reason)

    def raise_if_rejected(self) -> None:
        if self.reason is not None:
            raise UntraceableError(self.reason)


@dataclass(frozen=True)
class Register:
    """An array of shape (batch, entries): an input of a Tape, or the result of an operation."""

    index: int


WEIGHTS, VALUE = Register(0), Register(1)


class _Operation(NamedTuple):
    function: Callable[..., np.ndarray]
    operands: tuple[Any, ...]  # Registers and constants


class Tape:
    """One period's target weights, as a function without branches of the weights and the value."""

    # The target weights, or the Register that holds them. Recording ends when it is set.
    output: Register | FloatArray | None = None
    # Whether the rule holds a numpy view, which a later assignment to a Series might change.
    has_views = False
    # Whether every operation so far is an analytic function of the weights and a positive value.
    is_analytic = True

    def __init__(self, guard: TraceGuard) -> None:
        self.guard = guard
        self._operations: list[_Operation] = []
        self._monomials = {VALUE}

    def is_monomial(self, operand: Any) -> bool:
        """Test whether `operand` is a multiple of a power of the value, positive if scalar."""
        if isinstance(operand, Register):
            return operand in self._monomials
        return bool(np.ndim(operand) or operand > 0)

    def record_operation(self, function: Callable[..., np.ndarray], *operands: Any) -> Register:
        """`function` must treat each row of its Register operands apart from the others."""
        if len(self._operations) == _MAX_OPERATIONS:
            self.guard.reject_trace(
                f"it takes more than {_MAX_OPERATIONS:,} operations in a period"
            )
        self._operations.append(_Operation(function, operands))
        result = Register(VALUE.index + len(self._operations))
        if self._is_monomial_result(function, operands):
            self._monomials.add(result)
        else:
            self.is_analytic &= _is_rational(function, operands)
        return result

    def _is_monomial_result(self, function: Callable[..., np.ndarray], operands: Any) -> bool:
        if function in _ROOTS:
            base, *exponents = operands
            return self.is_monomial(base) and not any(isinstance(x, Register) for x in exponents)
        return function in _PRODUCTS and all(map(self.is_monomial, operands))

    def compute_targets(self, weights: FloatArray, values: FloatArray) -> FloatArray:
        """Return the target weights, of a shape that broadcasts to that of `weights`.

        Args:
            weights: Shape (batch, listed stocks + 1), with cash last.
            values: Shape (batch,), in money.
        """
        assert self.output is not None
        if not isinstance(self.output, Register):
            return self.output
        arrays = [weights, values[:, None]]
        with np.errstate(all="ignore"):
            for function, operands in self._operations:
                inputs = (arrays[x.index] if isinstance(x, Register) else x for x in operands)
                # In row-major order, a row's sum does not depend on the size of the batch.
                arrays.append(np.ascontiguousarray(function(*inputs)))
        return arrays[self.output.index]


def _is_rational(function: Callable[..., np.ndarray], operands: tuple[Any, ...]) -> bool:
    if function is np.power:
        return not isinstance(operands[1], Register) and not np.any(operands[1] % 1)
    if isinstance(function, np.ufunc):
        return function in _RATIONAL_FUNCTIONS
    # The others move or sum entries. A traced condition of `where` has come from a comparison.
    return function is not np.clip
