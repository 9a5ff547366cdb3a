"""The classical estimators on a policy's whole game: their error and their intervals' coverage.

    python -m benchmarks.sampler_accuracy POLICY [--budget 4000] [--estimator NAME]...

The reference values come from `auto` with ten times the budget. Errors are the geometric mean over
the metrics of the mean squared error, as a ratio to halved Owen's. Coverage is among the shares
above 1% of the largest.
"""

import argparse

import numpy as np

import portexplain
from benchmarks.sampler_overhead import SAMPLERS

SEEDS = range(5)
PEER = "owen-halved"


def measure_accuracy(game, reference: np.ndarray, name: str, budget: int) -> tuple[float, float]:
    runs = [portexplain.shapley(game, len(reference), name, budget, seed) for seed in SEEDS]
    mse = np.mean([(run.values - reference) ** 2 for run in runs], axis=(0, 1))
    is_included = np.abs(reference) > 0.01 * np.abs(reference).max(axis=0)
    is_covered = [
        ((run.low <= reference) & (reference <= run.high))[is_included]
        for run in runs
        if run.low is not None
    ]
    return float(np.exp(np.log(mse).mean())), float(np.mean(is_covered)) if is_covered else np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--budget", type=int, default=4_000)
    parser.add_argument("--estimator", action="append")
    options = parser.parse_args()
    game = portexplain.load_game(options.policy, cache=False)
    reference = portexplain.shapley(game, len(game.players), "auto", 10 * options.budget, 99).values
    errors = {}
    for name in dict.fromkeys([PEER, *(options.estimator or SAMPLERS)]):
        errors[name], coverage = measure_accuracy(game, reference, name, options.budget)
        print(f"{name:22}{errors[name] / errors[PEER]:7.2f}x {coverage:7.1%}", flush=True)


if __name__ == "__main__":
    main()
