"""A policy file as a user would run it in stock cvxportfolio."""

import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cvxportfolio as cvx
import pandas as pd
from threadpoolctl import threadpool_limits

from portexplain.config import load_spec
from portexplain.config.build import build_benchmark, build_term
from portexplain.io.load import load_market

SETTINGS = [
    {"solver": solver, "ignore_dpp": ignore_dpp}
    for solver in ("CLARABEL", "OSQP")
    for ignore_dpp in (True, False)
]


@dataclass(frozen=True)
class PeerTiming:
    """CPU seconds on one core. A period includes its forecasts and its simulation."""

    setting: str
    period_seconds: float
    backtest_seconds: float
    returns: pd.Series


class ClockedSimulator(cvx.MarketSimulator):
    """Appends the CPU time at the end of each period to `clock_readings`."""

    def simulate(self, *arguments, **options):
        outcome = super().simulate(*arguments, **options)
        self.clock_readings.append(time.process_time())
        return outcome


def time_fastest_setting(path: Path, period_count: int, solvers=("CLARABEL", "OSQP")) -> PeerTiming:
    """Time each setting on the first `period_count` periods, and extrapolate to the window.

    The first period holds the set-up, so it counts once and is left out of the mean.
    """
    spec = load_spec(path)
    market = load_market(spec)
    # OSQP takes no power cones.
    has_impact = any(getattr(build_term(term, market), "b", None) for term in spec.terms.values())
    timings = [
        time_backtest(spec, market, min(period_count, len(market.dates) - 1), setting)
        for setting in SETTINGS
        if setting["solver"] in solvers and not (has_impact and setting["solver"] == "OSQP")
    ]
    return min(filter(None, timings), key=lambda timing: timing.backtest_seconds)


def build_objects(spec, market, setting: dict, simulator_type=cvx.MarketSimulator) -> tuple:
    """Return the policy and the simulator that a script would hold in place of `spec`."""
    objective = [
        (term.weight if term.is_return else -term.weight) * build_term(term, market)
        for term in spec.policy.objective.values()
    ]
    policy = cvx.MultiPeriodOptimization(
        sum(objective[1:], objective[0]),
        [build_term(term, market) for term in spec.policy.constraints.values()],
        planning_horizon=spec.policy.horizon,
        benchmark=build_benchmark(spec, market),
        **setting,
    )
    dates = market.returns.index.union(market.dates)  # with a blank row for the last valuation
    data = cvx.UserProvidedMarketData(
        market.returns.assign(**{market.cash_key: market.cash_returns}).reindex(dates),
        None if market.volumes is None else market.volumes.reindex(dates),
        cash_key=market.cash_key,
        min_history=pd.Timedelta(spec.backtest.min_history),
    )
    costs = [build_term(term, market) for term in spec.charged_costs.values()]
    return policy, simulator_type(market_data=data, costs=costs)


def time_backtest(spec, market, period_count: int, setting: dict) -> PeerTiming | None:
    """Return None if the solver cannot take the policy."""
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        policy, simulator = build_objects(spec, market, setting, ClockedSimulator)
        holdings = pd.Series(
            [*market.initial_weights, 1 - market.initial_weights.sum()], market.assets
        )
        window = market.dates[0], market.dates[period_count]
        readings = simulator.clock_readings = [time.process_time()]
        with suppress(cvx.errors.PortfolioOptimizationError):
            result = simulator.backtest(policy, *window, h=holdings * spec.backtest.value)
    if len(readings) <= period_count:
        return None
    period_seconds = (readings[-1] - readings[1]) / (period_count - 1)
    backtest_seconds = readings[1] - readings[0] + period_seconds * (len(market.dates) - 2)
    label = f"{setting['solver']}, ignore_dpp={setting['ignore_dpp']}"
    return PeerTiming(label, period_seconds, backtest_seconds, result.returns)
