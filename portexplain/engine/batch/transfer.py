"""The transfer coefficients of a chunk's coalitions, each from the terms that it enables."""

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.batch.period import Period, TermVariant
from portexplain.engine.canonical.benchmark import get_benchmark_weights
from portexplain.engine.canonical.forms import pad_stock_axis
from portexplain.engine.optimality.transfer import (
    TransferModel,
    WeightedTerm,
)
from portexplain.problem import BacktestProblem

# Some rows of a chunk, and the model that they share.
type RowModels = list[tuple[IntArray, TransferModel]]
# `TransferModel.max_ratio` by period and enabled variants, for all of an engine's chunks.
type RatioCache = dict[tuple[int, ...], float]


class TransferModels:
    """Groups the rows by the variants that hold a forecast or a risk model."""

    def __init__(
        self,
        problem: BacktestProblem,
        variants: list[TermVariant],
        enabled: BoolArray,
        ratios: RatioCache | None,
    ) -> None:
        """`enabled` has shape (coalitions, variants)."""
        terms = list(problem.strategy.terms.values())
        self._roles = [None if v.term_index is None else terms[v.term_index].role for v in variants]
        self._listed, self._variants = problem.market.listed, variants
        self._enabled, self._ratios = enabled, {} if ratios is None else ratios
        self.relevant_variants: list[int] = []  # in the latest period
        self._groups: dict[tuple[int, ...], list[tuple[IntArray, list[int]]]] = {}

    def build_models(self, period: Period) -> RowModels:
        terms = [
            WeightedTerm(role, variant.weight, steps[0])
            for role, variant, steps in zip(self._roles, self._variants, period.terms, strict=True)
        ]
        relevant = tuple(index for index, term in enumerate(terms) if term.affects_transfer())
        self.relevant_variants = list(relevant)
        if relevant not in self._groups:
            self._groups[relevant] = self._group_rows(np.array(relevant))
        listed, models = pad_stock_axis(self._listed[period.index]), []
        for rows, indices in self._groups[relevant]:
            key, selected = (period.index, *indices), [terms[index] for index in indices]
            model = TransferModel.from_terms(selected, listed, self._ratios.get(key))
            self._ratios[key] = model.max_ratio
            models.append((rows, model))
        return models

    def _group_rows(self, relevant: IntArray) -> list[tuple[IntArray, list[int]]]:
        masks, groups = np.unique(self._enabled[:, relevant], axis=0, return_inverse=True)
        return [
            (np.flatnonzero(groups == group), relevant[mask].tolist())
            for group, mask in enumerate(masks)
        ]


class TransferRecorder:
    """Computes a chunk's transfer coefficients from its executed weights.

    Attributes:
        coefficients: Shape (coalitions, periods).
    """

    def __init__(self, problem: BacktestProblem, row_count: int) -> None:
        self._benchmark_weights = get_benchmark_weights(problem)[:, :-1]
        self.coefficients = np.zeros((row_count, len(problem.market.listed)))

    def record_period(
        self, period: Period, models: RowModels, portfolios: PortfolioState, positions: FloatArray
    ) -> None:
        """
        Args:
            portfolios: Their values and bankruptcy rows are those before the trade.
            positions: The weights after the trade, in the order of the portfolios' stocks.
        """
        benchmark = self._benchmark_weights[period.index]
        is_solvent = portfolios.bankruptcy_row == 0
        if len(portfolios.indices):
            values = np.where(is_solvent, portfolios.value, 1.0)
            reduced, positions = positions, period.buy_and_hold.holdings / values[:, None]
            np.put_along_axis(positions, portfolios.indices, reduced, axis=1)
        for rows, model in models:
            coefficients = model.compute_coefficients(positions[rows, : len(benchmark)] - benchmark)
            self.coefficients[rows, period.index] = coefficients * is_solvent[rows]
