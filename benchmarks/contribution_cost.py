"""The part of a default `attribute` run that its classical attribution takes.

With `--coalition-sizes`, the part of the small coalitions and of the terms with all stocks.

    python -m benchmarks.contribution_cost [POLICY]... [--budget N] [--coalition-sizes]

Without a policy it runs `WORKLOADS`.
The run is in this process, on one core and without the cache. Its time excludes the imports, and
`--budget` shortens it, so both overstate the part.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import portexplain
from benchmarks.startup import DOW, measure_seconds
from benchmarks.workloads import write_workload
from portexplain.analysis.attribute import compute

MAX_TIME_FRACTION = 0.2
# Variant, stocks, periods and budget. The variants have a benchmark and a fitted factor model.
WORKLOADS = [
    ("dense tracker", 5, 250, None),
    ("factor model", 5, 250, None),
    ("dense tracker", 200, 60, 600),
    ("dense long-short", 200, 60, 600),
]


def measure_run(policy, budget, owner, function_name):
    """Return the seconds in that function of `owner`, and in the rest of the run."""
    analyze, analyses, durations = getattr(owner, function_name), [], []

    def analyze_with_timer(*args, **kwargs):
        durations.append(measure_seconds(lambda: analyses.append(analyze(*args, **kwargs))))
        return analyses[-1]

    options = {"budget": budget, "jobs": 1, "cache": False, "progress": False}
    with mock.patch.object(owner, function_name, analyze_with_timer):
        total = measure_seconds(lambda: portexplain.attribute(policy, **options))
    return sum(durations), total - sum(durations)


def write_workloads(directory):
    """Yield each workload's name, policy file and budget."""
    for variant, stock_count, period_count, budget in WORKLOADS:
        name = f"{variant}, {stock_count} x {period_count}"
        yield name, write_workload(directory / name, stock_count, period_count, variant), budget


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", type=Path, nargs="*")
    parser.add_argument("--budget", type=int)
    parser.add_argument("--coalition-sizes", action="store_true")
    arguments = parser.parse_args()
    target = compute, "analyze_performance"
    if arguments.coalition_sizes:
        target = compute.CoalitionSizeEffects, "from_estimate"
    portexplain.backtest(DOW, jobs=1, cache=False, progress=False)  # imports and compiles
    fractions = []
    with tempfile.TemporaryDirectory() as directory:
        runs = [(policy.name, policy, arguments.budget) for policy in arguments.policies]
        for name, policy, budget in runs or write_workloads(Path(directory)):
            added, rest = measure_run(policy, budget, *target)
            fractions.append(added / rest)
            print(f"{name:32}{added:7.3f} s on{rest:7.2f} s{fractions[-1]:8.1%}", flush=True)
    if max(fractions) > MAX_TIME_FRACTION:
        raise SystemExit(f"{target[1]} adds more than {MAX_TIME_FRACTION:.0%}.")


if __name__ == "__main__":
    main()
