"""Accuracy of sampled Owen values and interactions on a policy, against a much longer run.

    python -m benchmarks.groups_and_pairs POLICY [--budget 4000] [--seeds 5] [--groups 5]

Players are assigned to groups round-robin. The coverage allows for the reference run's own error.
The reference top pairs are the largest of the 40 per metric that the reference run measures.
"""

import argparse
import time

import numpy as np

import portexplain
from portexplain.shapley.groups import owen_values
from portexplain.shapley.interactions import pair_interactions

REFERENCE_BUDGET_FACTOR = 12
TOP = 10


class TimedGame:
    """A game that accumulates the CPU time of its evaluations."""

    def __init__(self, game):
        self.game, self.seconds = game, 0.0
        self.batch_size = game.batch_size

    def cells(self, masks):
        start = time.process_time()
        result = self.game.cells(masks)
        self.seconds += time.process_time() - start
        return result


def run_seeds(estimate, game, seeds):
    """The estimates, and the mean CPU seconds that one took outside the game."""
    timed, start = TimedGame(game), time.process_time()
    estimates = [estimate(timed, seed) for seed in range(1, seeds + 1)]
    return estimates, (time.process_time() - start - timed.seconds) / seeds


def report_groups(game, n, count, budget, seeds):
    groups = [range(first, n, count) for first in range(count)]
    reference = owen_values(game, n, groups, budget=REFERENCE_BUDGET_FACTOR * budget)
    runs, overhead = run_seeds(
        lambda g, seed: owen_values(g, n, groups, "auto", budget, seed), game, seeds
    )
    errors = np.array([run.values - reference.values for run in runs])
    half_widths = np.hypot(
        [run.high - run.values for run in runs], reference.high - reference.values
    )
    relative = np.sqrt(np.mean(errors**2, axis=(0, 1))) / np.abs(reference.values).max(axis=0)
    print(
        f"Owen, {count} groups: RMS error {relative.mean():.2%} of the largest share, "
        f"coverage {np.mean(np.abs(errors) <= half_widths):.0%}, overhead {overhead:.1f} s"
    )


def report_pairs(game, n, budget, seeds):
    reference = pair_interactions(game, n, top=4 * TOP, budget=REFERENCE_BUDGET_FACTOR * budget)
    indices, half_widths = np.zeros((2, n, n, reference.values.shape[1]))
    indices[tuple(reference.pairs.T)] = reference.values
    half_widths[tuple(reference.pairs.T)] = reference.high - reference.values
    runs, overhead = run_seeds(
        lambda g, seed: pair_interactions(g, n, TOP, budget, seed), game, seeds
    )

    def sum_top_magnitudes(values):
        return np.sort(np.abs(values), axis=0)[-TOP:].sum(axis=0)

    recovered, is_covered = [], []
    for run in runs:
        true, half_width = indices[tuple(run.pairs.T)], half_widths[tuple(run.pairs.T)]
        recovered.append(sum_top_magnitudes(true) / sum_top_magnitudes(reference.values))
        inside = np.abs(run.values - true) <= np.hypot(run.high - run.values, half_width)
        is_covered += inside[true != 0].tolist()
    print(
        f"Pairs: the top {TOP} have {np.mean(recovered):.0%} of the reference's summed magnitude, "
        f"coverage {np.mean(is_covered):.0%}, overhead {overhead:.1f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy")
    parser.add_argument("--budget", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--groups", type=int, default=5)
    options = parser.parse_args()
    game = portexplain.load_game(options.policy, cache=False)
    n = len(game.players)
    report_groups(game, n, options.groups, options.budget, options.seeds)
    report_pairs(game, n, options.budget, options.seeds)


if __name__ == "__main__":
    main()
