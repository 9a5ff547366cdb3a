"""The default estimator on large policies: precision, CPU time, error and coverage.

    python -m benchmarks.estimator_large POLICY... [--seeds N] [--precision P] [--budget N]

A NAME.estimated.json beside a policy supplies reference values and their RMS standard error.
Without one, the reference for each run is the mean of the other seeds' runs.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import portexplain
from benchmarks.workloads import find_reference
from portexplain.shapley.api import shapley
from portexplain.shapley.surrogate.paired import STANDARD_ERRORS_PER_HALF_WIDTH


class MeteredGame:
    """A policy game that adds up the CPU time and the work of its backtests."""

    def __init__(self, game):
        self.game, self.seconds, self.work = game, 0.0, 0.0
        self.batch_size = game.batch_size
        self.estimate_work, self.score_states = game.estimate_work, game.score_states

    def __call__(self, masks):
        return self.measure_call(self.game, masks)

    def cells(self, masks):
        return self.measure_call(self.game.cells, masks)

    def evaluate_with_states(self, masks):
        return self.measure_call(self.game.evaluate_with_states, masks)

    def measure_call(self, function, masks):
        start = time.process_time()
        result = function(masks)
        self.seconds += time.process_time() - start
        self.work += self.estimate_work(masks).sum()
        return result


def run_estimator(game, seed, options):
    metered, start = MeteredGame(game), time.process_time()
    estimate = shapley(metered, len(game.players), "auto", options.budget, seed, options.precision)
    seconds = time.process_time() - start
    print(
        f"  seed {seed}: stopped at {estimate.stopped}, {estimate.evaluations:,} backtests, "
        f"work {metered.work:,.0f}, {seconds:.1f} s of CPU, {seconds - metered.seconds:.1f} s own",
        flush=True,
    )
    return estimate


def load_references(path, game, estimates):
    """Return reference values and their standard errors for each estimate, or an empty list."""
    if path.exists():
        record = json.loads(path.read_text())
        values = [[record["players"][name][each] for each in game.metrics] for name in game.players]
        errors = [record["rms_standard_error"][each] for each in game.metrics]
        return [(np.array(values), np.array(errors))] * len(estimates)
    references = []
    for index in range(len(estimates)):
        if others := estimates[:index] + estimates[index + 1 :]:
            errors = [(each.high - each.values) / STANDARD_ERRORS_PER_HALF_WIDTH for each in others]
            values = np.mean([each.values for each in others], axis=0)
            references.append((values, np.linalg.norm(errors, axis=0) / len(others)))
    return references


def print_row(label, metrics, fractions, digits=2):
    cells = (f"{name} {value:.{digits}%}" for name, value in zip(metrics, fractions, strict=True))
    print(f"  {label}: {', '.join(cells)}")


def report_policy(path, options):
    game = portexplain.load_game(portexplain.load_spec(path), cache=False, jobs=1)
    game(np.ones((1, len(game.players)), dtype=bool))  # computes the forecasts
    print(f"{path.stem}: {len(game.players):,} players")
    estimates = [run_estimator(game, seed, options) for seed in range(options.seeds)]
    values = np.array([each.values for each in estimates])
    half_widths = np.array([each.high for each in estimates]) - values
    largest = np.abs(values.mean(axis=0)).max(axis=0)
    print_row("widest half-width", game.metrics, half_widths.max(axis=1).mean(axis=0) / largest)
    references = load_references(find_reference(path), game, estimates)
    if not references:
        return
    errors = np.abs(values - [expected for expected, _ in references])
    noise = np.array([np.broadcast_to(error, values.shape[1:]) for _, error in references])
    print_row("RMS error", game.metrics, np.sqrt(np.mean(errors**2, axis=(0, 1))) / largest)
    print_row("the reference's own", game.metrics, np.sqrt(np.mean(noise**2, (0, 1))) / largest)
    print_row("coverage", game.metrics, np.mean(errors <= half_widths, axis=(0, 1)), digits=1)
    covered = errors <= np.hypot(half_widths, 1.96 * noise)
    print_row("allowing for the reference's error", game.metrics, covered.mean((0, 1)), digits=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policies", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", type=float)
    parser.add_argument("--budget", type=int)
    options = parser.parse_args()
    for path in options.policies:
        report_policy(path, options)


if __name__ == "__main__":
    main()
