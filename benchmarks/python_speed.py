"""The CPU time of policies and terms in Python, beside their YAML and beside cvxportfolio.

    python -m benchmarks.python_speed [--stocks N] [--periods N] [--coalitions N]

Each time starts from the policy's path, on one core, so it includes the data, the forecasts and
every check of the user's code. Only the imports and the compiled solvers are loaded beforehand.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peer import time_fastest_setting
from benchmarks.workloads import write_workload
from portexplain import load_game

SOURCE = """
import cvxportfolio as cvx
import cvxpy as cp

def optimize(*constraints):
    objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance() - cvx.TransactionCost(a=5e-4)
    return cvx.SinglePeriodOptimization(objective, [cvx.LeverageLimit(1), *constraints])

def list_limits():
    return {"long": cvx.LongOnly(), "cap": cvx.MaxWeights(0.1), "turnover": cvx.TurnoverLimit(0.05)}

strategy = optimize(*list_limits().values())

def by_player(present):
    return optimize(*(limit for name, limit in list_limits().items() if name in present))

def by_count(present):
    limits = list_limits() | {"cap": cvx.MaxWeights(max(0.1, 3 / max(len(present), 1)))}
    return optimize(*(limit for name, limit in limits.items() if name in present))

class Concentration(cvx.costs.Cost):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return cp.sum(cp.pos(w_plus[:-1] - 0.05))

class HoldingsCost(cvx.costs.Cost):
    def initialize_estimator(self, universe, **kwargs):
        self.held = cp.Parameter(len(universe) - 1)

    def values_in_time(self, current_weights, **kwargs):
        self.held.value = current_weights.to_numpy()[:-1]

class Distance(HoldingsCost):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return cp.sum_squares(w_plus[:-1] - self.held)

class Overlap(HoldingsCost):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return self.held @ w_plus[:-1]

class Crowding(Overlap):
    def values_in_time(self, current_weights, **kwargs):
        self.held.value = current_weights.to_numpy()[:-1] ** 2
"""
OBJECTIVE = {
    "alpha": {"type": "ReturnsForecast"},
    "risk": {"type": "FullCovariance", "weight": 5},
    "trading": {"type": "TransactionCost", "a": 5e-4},
}
CONSTRAINTS = {
    "leverage": {"type": "LeverageLimit", "limit": 1},
    "long": {"type": "LongOnly"},
    "cap": {"type": "MaxWeights", "limit": 0.1},
    "turnover": {"type": "TurnoverLimit", "delta": 0.05},
}
PLAYERS = ["long", "cap", "turnover"]
POLICIES = {
    "YAML": {"objective": OBJECTIVE, "constraints": CONSTRAINTS},
    "An object": {"python": "desk:strategy"},
    "A function of three players": {"python": "desk:by_player", "players": PLAYERS},
    "A function of the number of stocks too": {"python": "desk:by_count", "players": PLAYERS},
}
TERMS = {
    "Reads no state": "Concentration",
    "Distance from the current weights": "Distance",
    "Product with the current weights": "Overlap",
    "Product with their squares": "Crowding",
}
PEER_PERIOD_COUNT = 12


def write_policy(base: Path, name: str, policy: dict) -> Path:
    path = base.with_name(f"{name}.yaml")
    path.write_text(json.dumps(json.loads(base.read_text()) | {"policy": policy}))
    return path


def time_coalitions(path: Path, count: int, seed: int = 0, **options):
    """Return the CPU seconds to load a game and run `count` random coalitions, and the game."""
    started = time.process_time()
    game = load_game(path, jobs=1, **options)
    game(np.random.default_rng(seed).random((count, len(game.players))) < 0.5)
    return time.process_time() - started, game


def compare_policies(base: Path, coalition_count: int) -> None:
    print(f"| Policy | {coalition_count:,} coalitions | Ratio to YAML |\n|---|--:|--:|")
    seconds = []
    for index, (name, policy) in enumerate(POLICIES.items()):
        path = write_policy(base, f"policy{index}", policy)
        seconds.append(time_coalitions(path, coalition_count, cache=False)[0])
        print(f"| {name} | {seconds[-1]:.2f} s | {seconds[-1] / seconds[0]:.2f} |", flush=True)


def compare_terms(base: Path) -> None:
    print("\n| Term | Engine | cvxportfolio | First run | Second run | Each further backtest |")
    print("|---|---|--:|--:|--:|--:|")
    for name, class_name in TERMS.items():
        objective = OBJECTIVE | {"own": {"type": f"desk:{class_name}", "weight": 0.002}}
        path = write_policy(base, class_name, POLICIES["YAML"] | {"objective": objective})
        cache_dir = base.with_name(f"cache{class_name}")
        first = time_coalitions(path, 1, seed=0, cache_dir=cache_dir)[0]
        second, game = time_coalitions(path, 1, seed=1, cache_dir=cache_dir)
        count = min(game.cached_engine.batch_size, 256)
        masks = np.random.default_rng(2).random((count, len(game.players))) < 0.5
        started = time.process_time()
        game(masks)
        further = (time.process_time() - started) / count
        peer = time_fastest_setting(path, PEER_PERIOD_COUNT).backtest_seconds
        cells = (f"{each:.2g} s, {peer / each:,.1f}x" for each in (first, second, further))
        print(f"| {name} | {game.cached_engine.name} | {peer:.2g} s | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, default=50)
    parser.add_argument("--periods", type=int, default=250)
    parser.add_argument("--coalitions", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        base = write_workload(Path(directory), options.stocks, options.periods)
        base.with_name("desk.py").write_text(SOURCE)
        time_coalitions(base, 1, cache=False)
        compare_policies(base, options.coalitions)
        compare_terms(base)


if __name__ == "__main__":
    main()
