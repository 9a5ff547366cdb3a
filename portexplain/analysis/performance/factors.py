"""Factor attribution: the split of the annualized return into factor and specific returns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from portexplain.analysis.performance.profits import CASH, COSTS, STOCKS, PeriodReturns
from portexplain.arrays import BoolArray, FloatArray
from portexplain.data.market import MarketData
from portexplain.games.span import EvaluationSpan
from portexplain.results.performance import Factor, FactorAttribution, FactorMethod

# Directions with a smaller singular value, relative to the largest, are collinear.
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class FactorModel:
    """The stocks' exposures to named factors.

    Attributes:
        loadings: One (factors, stocks) array per rebalancing period, read once. An unchanged
            array is repeated as the same object.
        row_returns: (rows, factors). With None, each period's are estimated across the stocks.
    """

    source: str
    method: FactorMethod
    names: list[str]
    loadings: Iterable[FloatArray]
    row_returns: FloatArray | None = None
    notes: tuple[str, ...] = ()


def compute_factor_attribution(
    model: FactorModel, span: EvaluationSpan, policy: PeriodReturns, benchmark: PeriodReturns | None
) -> FactorAttribution:
    """A factor's return is mean(exposure x factor return) x N, and the specific one the rest."""
    portfolios = [policy] if benchmark is None else [policy, benchmark]
    weights = np.stack([each.weights for each in portfolios], axis=1)
    exposures, factor_returns = map(
        np.array, zip(*_iter_periods(model, span.market, policy, weights), strict=True)
    )
    # The policy is row 0 of each array. Row 1 is the benchmark, until the policy less it.
    contributions = (exposures * factor_returns[:, None]).mean(axis=0) * span.periods_per_year
    components = np.array([each.components.mean(axis=0) for each in portfolios])
    exposures, components = exposures.mean(axis=0), components * span.periods_per_year
    for array in (exposures, contributions, components):
        array[1:] = array[0] - array[1:]
    specific = components[:, STOCKS].sum(axis=1) - contributions.sum(axis=1)
    totals = _build_policy_and_active_fields(
        specific=specific, cash=components[:, CASH], total=components.sum(axis=1)
    )
    factors = tuple(
        Factor(
            name=name,
            **_build_policy_and_active_fields(exposure=exposure, contribution=contribution),
        )
        for name, exposure, contribution in zip(
            model.names, exposures.T, contributions.T, strict=True
        )
    )
    return FactorAttribution(
        source=model.source,
        method=model.method,
        factors=factors,
        costs=components[0, COSTS],
        **totals,
    )


def _build_policy_and_active_fields(**arrays: FloatArray) -> dict[str, Any]:
    """Return each array's first value under its name, and any second one under `active_NAME`."""
    return {
        prefix + name: value + 0.0
        for name, array in arrays.items()
        for prefix, value in zip(("", "active_"), array.tolist(), strict=False)
    }


def _iter_periods(
    model: FactorModel, market: MarketData, policy: PeriodReturns, weights: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield each period's exposures, (portfolios, factors), and factor returns, (factors,)."""
    indices = policy.period_indices
    given = None if model.row_returns is None else policy.compound_rows(model.row_returns)
    regression = _CrossSectionalRegression()
    for index, loadings in enumerate(islice(model.loadings, indices[0], indices[-1] + 1)):
        if given is None:
            listed, returns = market.listed[indices[index]], policy.asset_returns[index, :-1]
            factor_returns = regression.estimate_returns(loadings, listed, returns)
        else:
            factor_returns = given[index]
        yield weights[index] @ loadings.T, factor_returns


class _CrossSectionalRegression:
    """Least squares over the listed stocks, which keeps its pseudoinverse while it is valid."""

    def __init__(self) -> None:
        self._loadings = self._pseudoinverse = np.empty(0)
        self._listed = np.empty(0, dtype=bool)

    def estimate_returns(
        self, loadings: FloatArray, listed: BoolArray, returns: FloatArray
    ) -> FloatArray:
        if loadings is not self._loadings or not np.array_equal(listed, self._listed):
            self._loadings, self._listed = loadings, listed
            self._pseudoinverse = compute_pseudoinverse(loadings[:, listed].T)
        return self._pseudoinverse @ returns[listed]


def compute_pseudoinverse(regressors: FloatArray) -> FloatArray:
    """Invert (observations, regressors) on columns of unit norm, so that units do not matter."""
    norms = np.linalg.norm(regressors, axis=0)
    norms[norms == 0] = 1.0
    return np.linalg.pinv(regressors / norms, rtol=RANK_TOLERANCE) / norms[:, None]
