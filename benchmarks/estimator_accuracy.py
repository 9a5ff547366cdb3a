"""The default estimator's error on policies, beside halved Owen sampling at the same budget.

    python -m benchmarks.estimator_accuracy POLICY... [--window START END] [--shapiq]

A NAME.estimated.json beside a policy supplies the reference values and the peers' errors at 4,000
backtests. Without one, or on another window, the reference is a long run of `auto` with a separate
seed, and the peers are run here. `--shapiq` needs the packages of `estimator_peers`.
"""

import argparse
import json
import time
from datetime import date
from pathlib import Path

import numpy as np

import portexplain
from benchmarks.workloads import find_reference
from portexplain.shapley.api import shapley

BUDGET = 4000
REFERENCE_SEED = 1000


class TimedGame:
    """A game that accumulates the CPU time of its evaluations."""

    def __init__(self, game):
        self.game, self.seconds = game, 0.0

    def cells(self, masks):
        start = time.process_time()
        result = self.game.cells(masks)
        self.seconds += time.process_time() - start
        return result


def load_policy_game(path, window):
    spec = portexplain.load_spec(path)
    if window:
        backtest = spec.backtest.model_copy(update=dict(zip(("start", "end"), window, strict=True)))
        spec = spec.model_copy(update={"backtest": backtest})
    return portexplain.load_game(spec, cache=False, jobs=1)


def load_reference(path, game):
    """Return the reference values, (players, metrics), and each peer's MSE, (metrics,)."""
    record = json.loads(path.read_text())
    reference = [
        [record["players"][name][metric] for metric in game.metrics] for name in game.players
    ]
    peers = {"halved Owen": "halved_owen_mse_at_4000", record["shapiq_best"]: "shapiq_mse_at_4000"}
    errors = {name: [record[key][metric] for metric in game.metrics] for name, key in peers.items()}
    return np.array(reference), errors


def compute_reference(game, options):
    n, seeds = len(game.players), range(options.seeds)
    reference = shapley(game, n, budget=options.truth_budget, seed=REFERENCE_SEED).values
    # A plain function hides the subcubes, which the paper's method does not use.
    owen = [shapley(lambda masks: game(masks), n, "owen-halved", BUDGET, s).values for s in seeds]
    runs = {"halved Owen": owen} | (run_shapiq(game, seeds) if options.shapiq else {})
    return reference, {name: compute_mse(values, reference) for name, values in runs.items()}


def run_shapiq(game, seeds):
    from benchmarks.estimator_peers import PEERS, run_peer_estimator

    def run_peer(name, seed):
        cache = {}  # shapiq takes one metric at a time, and asks for the same coalitions each time

        def evaluate_column(index, masks):
            if masks.tobytes() not in cache:
                cache[masks.tobytes()] = game(masks)
            return cache[masks.tobytes()][:, index]

        n, columns = len(game.players), range(len(game.metrics))
        return np.transpose(
            [
                run_peer_estimator(
                    name, lambda x, index=index: evaluate_column(index, x), n, BUDGET, seed
                )
                for index in columns
            ]
        )

    return {name: [run_peer(name, seed) for seed in seeds] for name in PEERS}


def compute_mse(runs, reference):
    return np.mean((np.array(runs) - reference) ** 2, axis=(0, 1))


def compute_coverage(estimates, reference):
    """Return the coverage among shares above 1% of the largest, allowing for rounding error."""
    is_included = np.abs(reference) > 0.01 * np.abs(reference).max(axis=0)
    tolerance = 1e-9 * np.abs(reference).max(axis=0)
    inside = [
        (each.low - tolerance <= reference) & (reference <= each.high + tolerance)
        for each in estimates
    ]
    return np.mean([each[is_included] for each in inside])


def report_policy(path, options):
    game = load_policy_game(path, options.window)
    record = find_reference(path)
    if record.exists() and not options.window:
        reference, peers = load_reference(record, game)
    else:
        reference, peers = compute_reference(game, options)
    timed, start = TimedGame(game), time.process_time()
    runs = [shapley(timed, len(game.players), "auto", BUDGET, s) for s in range(options.seeds)]
    overhead = (time.process_time() - start - timed.seconds) / options.seeds
    error = compute_mse([run.values for run in runs], reference)
    coverage = compute_coverage(runs, reference)
    print(f"{path.stem}: {coverage:.1%} covered, {overhead:.2f} s of overhead per run")
    if all(run.exact for run in runs):
        print(f"  exact, from {max(run.evaluations for run in runs):,} backtests at most")
        return
    for name, peer_error in peers.items():
        ratios = peer_error / error
        each = ", ".join(f"{m} {ratio:.1f}" for m, ratio in zip(game.metrics, ratios, strict=True))
        print(f"  {np.exp(np.log(ratios).mean()):.1f}x below {name} ({each})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policies", nargs="+", type=Path)
    parser.add_argument("--window", nargs=2, type=date.fromisoformat, metavar=("START", "END"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--truth-budget", type=int, default=50_000)
    parser.add_argument("--shapiq", action="store_true")
    options = parser.parse_args()
    for path in options.policies:
        report_policy(path, options)


if __name__ == "__main__":
    main()
