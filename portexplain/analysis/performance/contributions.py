"""Additive splits of metrics into the stocks, cash and costs. N is the periods per year."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from portexplain.analysis.performance.profits import PeriodReturns
from portexplain.arrays import FloatArray
from portexplain.games.metrics import MIN_RISK, count_tail_periods
from portexplain.games.span import subtract_mean


@dataclass(frozen=True)
class ContributionInputs:
    """The components of a portfolio's returns. Each array's last axis is stocks, cash, costs."""

    policy: PeriodReturns
    benchmark: PeriodReturns | None  # None is cash
    deepest_drawdown: FloatArray
    periods_per_year: float
    relative_lengths: FloatArray | None  # as in `EvaluationSpan`
    is_invested: bool  # as in `MetricInputs`

    @property
    def excess(self) -> FloatArray:
        return self.policy.excess_components * self.is_invested

    @property
    def active(self) -> FloatArray:
        return self.excess - (0.0 if self.benchmark is None else self.benchmark.excess_components)

    def split_annual_ratio(self, components: FloatArray) -> FloatArray:
        """mean(component) / std(total) x sqrt(N)"""
        return self._divide_by_risk(components.mean(axis=0), components.sum(axis=1))

    def split_annual_risk(self, components: FloatArray) -> FloatArray:
        """cov(component, total) / std(total) x sqrt(N), which is Euler's decomposition."""
        deviations = subtract_mean(components.T, self.relative_lengths).T
        total = deviations.sum(axis=1)
        return self._divide_by_risk((deviations * total[:, None]).mean(axis=0), total)

    def split_tail_mean(self) -> FloatArray:
        """mean(component) over the periods of the lowest returns"""
        returns = self.policy.returns
        worst = np.argsort(returns, kind="stable")[: count_tail_periods(len(returns))]
        return self.policy.components[worst].mean(axis=0)

    def _divide_by_risk(self, values: FloatArray, returns: FloatArray) -> FloatArray:
        risk = subtract_mean(returns, self.relative_lengths).std()
        return values * (np.sqrt(self.periods_per_year) / risk if risk > MIN_RISK else 0.0)


SPLITS: dict[str, Callable[[ContributionInputs], FloatArray]] = {
    "return": lambda inputs: inputs.policy.components.mean(axis=0) * inputs.periods_per_year,
    "sharpe": lambda inputs: inputs.split_annual_ratio(inputs.excess),
    "drawdown": lambda inputs: inputs.deepest_drawdown,
    "volatility": lambda inputs: inputs.split_annual_risk(inputs.policy.components),
    "cvar": ContributionInputs.split_tail_mean,
    "tracking_error": lambda inputs: inputs.split_annual_risk(inputs.active),
    "information_ratio": lambda inputs: inputs.split_annual_ratio(inputs.active),
}


def compute_contributions(
    inputs: ContributionInputs, metrics: Iterable[str]
) -> dict[str, FloatArray]:
    """Return shape (stocks + 2,) for each of `metrics` that has a split. None holds -0.0."""
    return {name: SPLITS[name](inputs) + 0.0 for name in metrics if name in SPLITS}
