"""Writes expected.json: the exact Shapley values of the policies in this directory.

    python tests/exact_cases/generate.py

This is the test oracle, so it imports nothing from portexplain and reads no YAML. Each policy is
restated as cvxportfolio objects, and every coalition is backtested on cvxportfolio's simulator.
"""

import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cvxportfolio as cvx
import numpy as np
import pandas as pd

SAMPLE_DIRECTORY = Path(cvx.__file__).parent / "tests"
START, END = pd.Timestamp("2014-10-08"), pd.Timestamp("2014-10-22")
PERIODS_PER_YEAR = 252
IDLE_WEIGHT_TOLERANCE = 1e-6
METRICS = ("sharpe", "return", "drawdown")
SOLVER_OPTIONS = {"solver": "CLARABEL", "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12}
SOLVER_OPTIONS |= {"tol_feas": 1e-12}


@dataclass(frozen=True)
class Case:
    initial_weights: dict[str, float]
    term_players: list[str]
    # Maps the present players to the objective and the constraints.
    build_terms: Callable[[frozenset[str]], tuple]
    charged_cost: dict[str, float]
    initial_value: float = 1e6


def build_long_only_terms(present):
    objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance() - cvx.TransactionCost(a=1e-4)
    cap = [cvx.MaxWeights(0.4)] if "cap" in present else []
    return objective, [cvx.LongOnly(), cvx.LeverageLimit(1), *cap]


def build_impact_terms(present):
    objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance() - cvx.TransactionCost(a=1e-4, b=1)
    turnover = [cvx.TurnoverLimit(0.02)] if "turnover" in present else []
    return objective, [cvx.LongOnly(), cvx.LeverageLimit(1), *turnover]


def build_long_short_terms(present):
    objective = cvx.ReturnsForecast() - 2 * cvx.FullCovariance()
    if "trading" in present:
        objective = objective - cvx.TransactionCost(a=2e-4)
    return objective, [cvx.LeverageLimit(1 if "leverage" in present else 2)]


CASES = {
    "long_only": Case(
        dict.fromkeys(["AAPL", "INTC", "JNJ", "MSFT"], 0.0),
        ["cap"],
        build_long_only_terms,
        {"a": 1e-4},
    ),
    "held_with_impact": Case(
        {"AAPL": 0.1, "CAT": 0.3, "IBM": 0.25, "MRK": 0.15},
        ["turnover"],
        build_impact_terms,
        {"a": 1e-4, "b": 1},
        initial_value=1e8,
    ),
    "long_short": Case(
        dict.fromkeys(["CAT", "INTC", "UNH"], 0.0),
        ["trading", "leverage"],
        build_long_short_terms,
        {"a": 2e-4},
    ),
}


def read_sample(name):
    return pd.read_csv(SAMPLE_DIRECTORY / f"{name}.csv", index_col=0, parse_dates=True)


def compute_payoff(case, present):
    """Backtest the coalition `present`, and return its METRICS as an array."""
    stocks = list(case.initial_weights)
    returns = read_sample("returns")[[*stocks, "cash"]]
    simulator = cvx.MarketSimulator(
        returns=returns,
        volumes=read_sample("volumes")[stocks],
        cash_key="cash",
        min_history=pd.Timedelta(days=90),
        costs=[cvx.TransactionCost(**case.charged_cost)],
    )
    objective, constraints = case.build_terms(present)
    constraints += [cvx.NoTrade(stock, returns.index) for stock in stocks if stock not in present]
    policy = cvx.SinglePeriodOptimization(objective, constraints, **SOLVER_OPTIONS)
    weights = pd.Series(case.initial_weights | {"cash": 1 - sum(case.initial_weights.values())})
    backtest = simulator.backtest(policy, START, END, h=weights * case.initial_value)

    values = backtest.v.to_numpy()
    period_returns = values[1:] / values[:-1] - 1
    excess = period_returns - returns["cash"].loc[backtest.v.index[:-1]].to_numpy()
    is_idle = backtest.w_plus[stocks].abs().max(axis=None) <= IDLE_WEIGHT_TOLERANCE
    sharpe = 0.0 if is_idle else excess.mean() / excess.std() * math.sqrt(PERIODS_PER_YEAR)
    drawdown = (values / np.maximum.accumulate(values) - 1).min()
    return np.array([sharpe, period_returns.mean() * PERIODS_PER_YEAR, drawdown])


def compute_expected_values(case):
    """Average each player's marginal contribution over all permutations of the players."""
    players = [*case.initial_weights, *case.term_players]
    payoffs = {
        frozenset(coalition): compute_payoff(case, frozenset(coalition))
        for size in range(len(players) + 1)
        for coalition in itertools.combinations(players, size)
    }
    marginals = {player: [] for player in players}
    for permutation in itertools.permutations(players):
        for position, player in enumerate(permutation):
            predecessors = frozenset(permutation[:position])
            marginals[player].append(payoffs[predecessors | {player}] - payoffs[predecessors])
    return {
        metric: {
            "baseline": round(payoffs[frozenset()][column], 9),
            "full": round(payoffs[frozenset(players)][column], 9),
            "shares": {
                player: round(np.mean(marginals[player], axis=0)[column], 9) for player in players
            },
        }
        for column, metric in enumerate(METRICS)
    }


if __name__ == "__main__":
    expected = {name: compute_expected_values(case) for name, case in CASES.items()}
    Path(__file__).with_name("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
