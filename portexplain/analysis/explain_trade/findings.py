"""The plain sentences of `explain-trade`: on requested stocks, idle cash and the constraints."""

import math
from collections.abc import Iterator

import numpy as np

from portexplain.data.market import MarketData
from portexplain.engine.explanation.records import MIN_TRADE, PeriodExplanation
from portexplain.formatting import format_list
from portexplain.results.table import DISPLAY_TOLERANCE
from portexplain.results.trade import PERIOD_RETURN

# A smaller weight of cash is rounding error or the cost of trading, not a decision.
_MIN_IDLE_CASH = 1e-6


def describe_period(
    explanation: PeriodExplanation, market: MarketData, period: int, stocks: list[int]
) -> Iterator[str]:
    """`explanation.constraints` must be ranked."""
    for stock in stocks:
        name = market.stocks[stock]
        if not market.listed[period, stock]:
            yield f"{name} is not in the universe on this date, so it cannot be held."
        elif not market.tradable[period, stock]:
            yield f"{name} has no price on this date, so it cannot be traded."
        else:
            yield " ".join(_describe_stock(explanation, name, stock))
    if (cash := 1 - explanation.target_weights.sum()) > _MIN_IDLE_CASH:
        yield f"Cash is {_format_weight(cash)} of the portfolio{_explain_cash(explanation, cash)}."
    for constraint in explanation.constraints[:1]:
        if math.isinf(constraint.objective_gain):
            yield f"Without {constraint.name}, this period's objective would be unbounded."
        elif constraint.objective_gain > DISPLAY_TOLERANCE:
            gain = PERIOD_RETURN.format_value(constraint.objective_gain)
            yield f"Removing {constraint.name} would add most to this period's objective: {gain}."


def _describe_stock(explanation: PeriodExplanation, name: str, stock: int) -> Iterator[str]:
    before, target = explanation.weights_before[stock], explanation.target_weights[stock]
    if abs(target - before) > MIN_TRADE:
        verb = "bought" if target > before else "sold"
        action = f"is {verb}, from {_format_weight(before)} to {_format_weight(target)}"
    else:
        action = f"stays at {_format_weight(before)}" if abs(before) > MIN_TRADE else "is not held"
    yield f"{name} {action}: {_describe_gradient(explanation, stock)}."
    if abs((after := explanation.weights_after[stock]) - target) > _MIN_IDLE_CASH:
        yield f"The simulator's limits on trades leave it at {_format_weight(after)}."
    if explanation.forecasts is None or target - before > MIN_TRADE:
        return
    if (entry := explanation.entry_forecasts[stock]) is None:
        yield "The constraints forbid buying it at any forecast."
    else:
        forecast = PERIOD_RETURN.format_value(explanation.forecasts[stock])
        threshold = PERIOD_RETURN.format_value(entry)
        yield f"It would be bought at a forecast above {threshold}, and its forecast is {forecast}."


def _describe_gradient(explanation: PeriodExplanation, stock: int) -> str:
    constraints = {constraint.name for constraint in explanation.constraints}
    entries = {name: float(values[stock]) for name, values in explanation.gradients.items()}
    groups: dict[tuple[bool, bool], list[str]] = {}
    for name, value in sorted(entries.items(), key=lambda entry: -abs(entry[1])):
        if abs(value) > DISPLAY_TOLERANCE:
            text = f"{name} ({PERIOD_RETURN.format_value(value, signed=True)})"
            groups.setdefault((name in constraints, value < 0), []).append(text)
    clauses = []
    for (is_constraint, is_down), texts in sorted(groups.items()):
        verb = ("hold" if is_constraint else "pull") + "s" * (len(texts) == 1)
        clauses.append(f"{format_list(texts)} {verb} it {'down' if is_down else 'up'}")
    return "; ".join(clauses) or "no term favors another weight"


def _explain_cash(explanation: PeriodExplanation, cash: float) -> str:
    """Name the constraints whose removal invests some of it, or else what resists a purchase."""
    causes = [
        f"without {each.name} it would be {_format_weight(each.cash_without)}"
        for each in explanation.constraints
        if each.cash_without < cash - _MIN_IDLE_CASH
    ]
    if causes:
        return f": {'; '.join(causes)}"
    names, gradients = list(explanation.gradients), np.array([*explanation.gradients.values()])
    if explanation.forecast_name is None:
        return ", and the policy has no return forecast"
    is_favored = explanation.gradients[explanation.forecast_name] > DISPLAY_TOLERANCE
    if not is_favored.any():
        return ", because no stock has a positive forecast"
    counts = np.bincount(gradients[:, is_favored].argmin(axis=0))
    resisting = [names[index] for index in np.argsort(-counts, kind="stable") if counts[index]]
    return (
        ", because more of any stock would cost at least its forecast, mainly through "
        f"{format_list(resisting)}"
    )


def _format_weight(weight: float) -> str:
    return PERIOD_RETURN.format_value(weight)
