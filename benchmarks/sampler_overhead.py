"""Each classical estimator's CPU overhead per coalition, relative to random permutations.

python -m benchmarks.sampler_overhead
"""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from portexplain.shapley.api import shapley
from portexplain.shapley.registry import ESTIMATORS

BASELINE = "permutation-improved"
BUDGETS = {74: 4_000, 500: 20_000}
SAMPLERS = [name for name in ESTIMATORS if name not in ("auto", "exact", "sage", "herding", "sbq")]


def measure_microseconds(name: str, n_players: int, budget: int) -> float:
    coefficients = np.random.default_rng(0).normal(size=(n_players, 3))
    started = time.process_time()
    estimate = shapley(lambda masks: np.tanh(masks @ coefficients / 10), n_players, name, budget)
    return 1e6 * (time.process_time() - started) / estimate.evaluations


def main() -> None:
    for name in SAMPLERS:
        measure_microseconds(name, 10, 200)  # excludes import time from the measurement
    for n_players, budget in BUDGETS.items():
        times = {name: measure_microseconds(name, n_players, budget) for name in SAMPLERS}
        print(f"{n_players} players, {budget:,} coalitions")
        for name, each in times.items():
            print(f"  {name:22}{each:7.1f} us {each / times[BASELINE]:6.1f}x")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
