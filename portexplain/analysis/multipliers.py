"""Each constraint's multiplier over one backtest, for `backtest` and `attribute`."""

from collections.abc import Collection

import numpy as np

from portexplain.analysis.policy_source import find_optimizer
from portexplain.analysis.records import format_dates
from portexplain.engine.interface import Backtests
from portexplain.games.policy import PolicyGame
from portexplain.results.multipliers import ConstraintMultipliers, MultiplierHistory


def build_multiplier_history(
    game: PolicyGame, backtests: Backtests, absent: Collection[str] = ()
) -> MultiplierHistory | None:
    """Return the multipliers of the first row, or None if there are none."""
    problem, span = game.problem, game.span
    if backtests.multipliers is None or (strategy := find_optimizer(problem)) is None:
        return None
    constraints = {}
    for name, values in zip(strategy.terms, backtests.multipliers[0, span.periods].T, strict=True):
        if strategy.is_constraint(name) and name not in absent and not np.isnan(values).all():
            mean = float(np.nanmean(values))
            constraints[name] = ConstraintMultipliers(
                mean=mean, mean_cost=mean * problem.market.periods_per_year, values=values.tolist()
            )
    dates = format_dates(span.dates[:-1])
    return MultiplierHistory(dates=dates, constraints=constraints) if constraints else None
