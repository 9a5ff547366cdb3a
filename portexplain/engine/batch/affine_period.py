"""Specializes a period with affine terms to each portfolio, without packing it again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.batch.period import Period
from portexplain.engine.canonical.affine import evaluate_at_weights
from portexplain.engine.canonical.canonicalizer import TermsByStep
from portexplain.engine.solvers.packing import pack_program


class TermsAtWeights(Sequence[TermsByStep]):
    """A period's terms for one portfolio. Each is evaluated only if it is read."""

    def __init__(self, terms: Sequence[TermsByStep], weights: FloatArray) -> None:
        self._terms, self.weights = terms, weights

    def __len__(self) -> int:
        return len(self._terms)

    def __getitem__(self, index: Any) -> Any:
        return tuple(evaluate_at_weights(step, self.weights) for step in self._terms[index])


class AffinePeriod:
    """The program's vectors are affine in the weights, so two packed programs determine them."""

    def __init__(self, period: Period, variant_weights: list[float]) -> None:
        tradable = period.program.tradable
        # Packing omits a vector of zeros, which a generic portfolio does not produce.
        anchor = (2 + np.cos(np.arange(len(tradable)))) / (2 * len(tradable))
        first, second = (
            pack_program(list(TermsAtWeights(period.terms, weights)), variant_weights, tradable)
            for weights in (anchor, anchor + 1)
        )
        slopes = np.subtract(
            second.vectors,
            first.vectors,
            out=np.zeros_like(first.vectors),
            where=np.isfinite(first.vectors),
        )
        self._rows = np.flatnonzero(slopes.any(axis=1))
        self._slopes = slopes[self._rows]
        self._intercepts = first.vectors[self._rows] - self._slopes * anchor
        self._terms = TermsAtWeights(period.terms, anchor)
        self._period = replace(period, program=first, terms=self._terms)

    def get_period(self, weights: FloatArray) -> Period:
        """Return the period for a portfolio of `weights`. The next call overwrites it."""
        self._period.program.vectors[self._rows] = self._intercepts + self._slopes * weights
        self._terms.weights = weights
        return self._period
