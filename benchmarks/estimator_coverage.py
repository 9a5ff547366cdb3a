"""How often the 95% intervals hold the exact values, on policies and on plain payoff functions.

    python -m benchmarks.estimator_coverage [--estimator NAME] [--only policies|plain]

Each game is run to a budget, and again until it stops at a precision. `--small` runs it at a few
evaluations a player instead.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import portexplain
from benchmarks.estimator_accuracy import compute_coverage
from benchmarks.estimator_games import GAMES
from portexplain.config import parse_spec
from portexplain.errors import InputError
from portexplain.shapley.api import shapley
from portexplain.shapley.surrogate.estimator import MIN_BUDGET
from portexplain.shapley.synthetic_games import (
    SyntheticGame,
)

STOCKS = "AAPL AXP BA CAT CSCO CVX DIS DD GS HD IBM JNJ JPM KO MCD MMM".split()  # noqa: SIM905
MARKOWITZ = "alpha: {type: ReturnsForecast}, risk: {type: FullCovariance, weight: 5}"
COSTS = "trading: {type: TransactionCost, a: 2e-4}"
# Four forecasts for sixteen stocks and no risk term, so the optimum is seldom unique.
FORECASTS = ", ".join(f"{stock}: {1 + index % 4}e-3" for index, stock in enumerate(STOCKS))
TIED = f"alpha: {{type: ReturnsForecast, r_hat: {{{FORECASTS}}}}}"
LIMITS = {
    "long": "{type: LongOnly, optional: false}",
    "floor": "{type: MinWeights, limit: -0.15, optional: false}",
    "leverage": "{type: LeverageLimit, limit: 1}",
    "cap": "{type: MaxWeights, limit: 0.15, optional: false}",
    "even_cap": "{type: MaxWeights, limit: 0.2, optional: false}",
    "optional_cap": "{type: MaxWeights, limit: 0.15}",
    "optional_turnover": "{type: TurnoverLimit, delta: 0.1}",
}
LONG_ONLY = ("long", "leverage", "cap")
PRECISION = 0.03
EVALUATIONS_PER_PLAYER = (1, 2, 4, 8, 16, 24)


def format_policy(objective, limits, initial="cash", absent="frozen", stocks=STOCKS):
    constraints = ", ".join(f"{name}: {LIMITS[name]}" for name in limits)
    return f"""
data: {{sample: dow-2014, universe: [{", ".join(STOCKS)}]}}
backtest: {{start: 2014-10-06, end: 2014-10-24, min_history: 6mo, initial: {initial}}}
policy: {{objective: {{{objective}}}, constraints: {{{constraints}}}}}
attribution: {{absent: {absent}, stocks: [{", ".join(stocks)}]}}
"""


POLICIES = {
    "long-only": format_policy(MARKOWITZ, LONG_ONLY),
    "long-short": format_policy(MARKOWITZ, ("floor", "leverage", "cap")),
    "held start, frozen": format_policy(f"{MARKOWITZ}, {COSTS}", LONG_ONLY, "equal"),
    "held start, excluded": format_policy(f"{MARKOWITZ}, {COSTS}", LONG_ONLY, "equal", "excluded"),
    "tied optima": format_policy(TIED, LONG_ONLY),
    # Five stocks at their caps use up the leverage exactly, so the multipliers are not unique.
    "tied multipliers": format_policy(
        "alpha: {type: ReturnsForecast}", ("long", "leverage", "even_cap")
    ),
    "limits as players": format_policy(
        MARKOWITZ, ("long", "leverage", "optional_cap", "optional_turnover"), stocks=STOCKS[:14]
    ),
}


def iter_policy_games():
    """Yield each game with a budget below its subcube count, and a larger one for stopping."""
    for title, text in POLICIES.items():
        game = portexplain.load_game(parse_spec(text, Path("policy.yaml")), cache=False, jobs=1)
        exact = shapley(game, len(game.players), "exact")
        subcube_count = exact.evaluations
        yield (
            title,
            SyntheticGame(game, len(game.players), exact.values),
            min(subcube_count // 4, 1000),
            subcube_count // 2,
        )


def iter_synthetic_games(seed):
    for title, (make_game, budget) in GAMES.items():
        game = make_game(seed)
        yield title, game, budget, min(2 ** (game.n_players - 1), 10_000)


def measure_usual_budgets(run, game, budget, max_budget):
    budget_runs, precision_runs = run(budget), run(max_budget, PRECISION)
    early = np.mean([each.stopped == "precision" for each in precision_runs])
    return {
        "Covered at a budget": compute_coverage(budget_runs, game.values),
        "Covered at a precision": compute_coverage(precision_runs, game.values),
        "Stopped early": early,
    }


def measure_small_budgets(run, game, *_):
    result = {}
    for count in EVALUATIONS_PER_PLAYER:
        try:
            estimates = [
                e for e in run(max(count * game.n_players, MIN_BUDGET)) if e.low is not None
            ]
        except InputError:  # below the estimator's minimum budget
            estimates = []
        result[f"{count} a player"] = (
            compute_coverage(estimates, game.values) if estimates else np.nan
        )
    return result


def run_seeds(game, options, budget, precision=None):
    setup = game.payoff, game.n_players, options.estimator, budget
    return [shapley(*setup, seed, precision) for seed in range(options.seeds)]


def print_row(title, fractions):
    print(f"| {title} | {' | '.join(f'{fraction:.1%}' for fraction in fractions)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--estimator", default="auto")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--game-seed", type=int, default=3)
    parser.add_argument("--only", choices=["policies", "plain"])
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    kinds = {"policies": iter_policy_games(), "plain": iter_synthetic_games(options.game_seed)}
    measure, rows = measure_small_budgets if options.small else measure_usual_budgets, []
    for kind in [options.only] if options.only else kinds:
        for title, game, *budgets in kinds[kind]:
            result = measure(partial(run_seeds, game, options), game, *budgets)
            if not rows:
                print(f"| Game | {' | '.join(result)} |\n|---{'|--:' * len(result)}|")
            rows.append(list(result.values()))
            print_row(title, rows[-1])
    table = pd.DataFrame(rows)
    print_row("Mean", table.mean())
    print_row("Lowest", table.min())


if __name__ == "__main__":
    main()
