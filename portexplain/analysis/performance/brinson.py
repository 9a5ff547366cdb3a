"""Brinson-Fachler attribution of the active return, linked over the periods by Carino's method."""

from collections.abc import Mapping, Sequence

import numpy as np

from portexplain.analysis.performance.profits import COSTS, STOCKS, PeriodReturns
from portexplain.arrays import FloatArray
from portexplain.results.performance import Brinson, BrinsonGroup, make_unique_name

# A group with a smaller net weight in the benchmark has no benchmark return.
MIN_NET_WEIGHT = 1e-9


def compute_brinson(
    policy: PeriodReturns,
    benchmark: PeriodReturns,
    stocks: Sequence[str],
    groups: Mapping[str, Sequence[str]],
) -> Brinson:
    """Split the compounded active return. Every period's returns must exceed -100%.

    With a group's weights w, W and returns r, b, and the benchmark's return B, allocation is
    (w - W)(b - B) and selection is w (r - b). Both are computed from profits, so w may be zero.
    Where W is zero, b is taken as B, which leaves the whole effect under selection.
    """
    names, membership = _build_membership(stocks, groups)
    weights, benchmark_weights = policy.weights @ membership, benchmark.weights @ membership
    profits, benchmark_profits = (
        each.components[:, STOCKS] @ membership for each in (policy, benchmark)
    )
    total_returns = np.repeat(benchmark.returns[:, None], len(names), axis=1)
    has_return = np.abs(benchmark_weights) > MIN_NET_WEIGHT
    returns = np.divide(
        benchmark_profits, benchmark_weights, total_returns.copy(), where=has_return
    )
    active_weights = weights - benchmark_weights
    policy_return, benchmark_return = (
        np.prod(1 + each.returns, keepdims=True) - 1 for each in (policy, benchmark)
    )
    links = _compute_carino_coefficients(policy.returns, benchmark.returns)
    links /= _compute_carino_coefficients(policy_return, benchmark_return)
    allocation = links @ (active_weights * (returns - total_returns)) + 0.0
    selection = links @ (profits - benchmark_profits - active_weights * returns) + 0.0
    cash_effects = active_weights.sum(axis=1) * (benchmark.returns - policy.cash_returns)
    return Brinson(
        groups=tuple(
            BrinsonGroup(
                name=name,
                weight=weights[:, index].mean(),
                benchmark_weight=benchmark_weights[:, index].mean(),
                allocation=allocation[index],
                selection=selection[index],
            )
            for index, name in enumerate(names)
        ),
        allocation=allocation.sum(),
        selection=selection.sum(),
        cash=float(links @ cash_effects),
        costs=float(links @ policy.excess_components[:, COSTS]),
        policy_return=policy_return.item(),
        benchmark_return=benchmark_return.item(),
        active_return=(policy_return - benchmark_return).item(),
    )


def _build_membership(
    stocks: Sequence[str], groups: Mapping[str, Sequence[str]]
) -> tuple[list[str], FloatArray]:
    """Return the groups that have stocks, the ungrouped last, and their 0/1 (stocks, groups)."""
    columns = {name: np.isin(stocks, members) for name, members in groups.items()}
    columns[make_unique_name("Ungrouped", groups)] = ~np.any(list(columns.values()), axis=0)
    names = [name for name, column in columns.items() if column.any()]
    return names, np.column_stack([columns[name] for name in names]).astype(float)


def _compute_carino_coefficients(returns: FloatArray, benchmark: FloatArray) -> FloatArray:
    """[ln(1 + R) - ln(1 + B)] / (R - B), in a form that is accurate where R is close to B."""
    relative = (returns - benchmark) / (1 + benchmark)
    ratios = np.divide(np.log1p(relative), relative, np.ones_like(relative), where=relative != 0)
    return ratios / (1 + benchmark)
