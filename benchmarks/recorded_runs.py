"""Time and memory of `diff-runs` on the SAGE paper's order-up-to examples, as whole processes.

    python -m benchmarks.recorded_runs [--rows 100000]

Exits 1 if a mean share is over 2% from the paper's, or a run takes over a minute or 2 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

SERVICE_LEVEL_Z = 1.64
# Tables 1 and 2 of the paper, as means per row.
PUBLISHED_SHARES = {
    "linear": {"demand": 99.76, "spread": 57.71},
    "nonlinear": {"lead_time": 200.67, "spread": 62.54},
}
TOLERANCE, MAX_SECONDS, MAX_BYTES = 0.02, 60, 2e9


def make_order_up_to_runs(case, rows, seed=0):
    """Two runs of target inventory, (1 + L) mu + z sqrt(1 + L) sigma.

    Draws are stratified, so that a small table has nearly the means of a large one.
    """
    rng = np.random.default_rng(seed)

    def draw_stratified(distribution):
        return distribution.ppf((rng.permutation(rows) + 0.5) / rows)

    runs = []
    for run in range(2):
        linear = case == "linear"
        demand = draw_stratified(stats.uniform(100 + 50 * run, 100)) if linear else 150.0
        lead_time = 1.0 if linear else draw_stratified(stats.expon(scale=1 + run))
        spread = draw_stratified(stats.uniform(50 + 25 * run, 100))
        target = (1 + lead_time) * demand + SERVICE_LEVEL_Z * np.sqrt(1 + lead_time) * spread
        columns = {"demand": demand, "spread": spread, "lead_time": lead_time, "target": target}
        runs.append(pd.DataFrame({"product": np.arange(rows), **columns}))
    return runs


def make_wide_runs(rows, seed=0):
    """Twenty inputs, a few of which matter, and noise."""
    rng = np.random.default_rng(seed)
    old = rng.normal(size=(rows, 20))
    runs = []
    for x in old, old + rng.normal(0.3, 0.5, old.shape):
        target = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + abs(x[:, 3]) + rng.normal(0, 0.1, rows)
        table = pd.DataFrame(x).add_prefix("x")
        runs.append(table.assign(product=np.arange(rows), target=target))
    return runs


def measure_diff_runs(runs, directory):
    """The mean shares, the seconds and the peak bytes of one process that writes every row."""
    old, new, output = (directory / name for name in ("old.csv", "new.csv", "result.json"))
    for table, path in zip(runs, (old, new), strict=True):
        table.to_csv(path, index=False)
    command = [Path(sys.executable).with_name("portexplain"), "diff-runs", old, new, "--quiet"]
    command += ["--key", "product", "--outcome", "target", "--format", "json", "--output", output]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("diff-runs failed")
    inputs = json.loads(output.read_text(encoding="utf-8"))["inputs"]
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {each["name"]: each["mean"]["value"] for each in inputs}, seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    passed = True
    for case in (*PUBLISHED_SHARES, "twenty inputs"):
        runs = (
            make_order_up_to_runs(case, rows) if case in PUBLISHED_SHARES else make_wide_runs(rows)
        )
        with tempfile.TemporaryDirectory() as directory:
            shares, seconds, peak = measure_diff_runs(runs, Path(directory))
        print(f"{case}: {rows:,} rows a run, {seconds:.1f} s, {peak / 1e6:,.0f} MB")
        passed &= seconds < MAX_SECONDS and peak < MAX_BYTES
        for name, published in PUBLISHED_SHARES.get(case, {}).items():
            relative_error = shares[name] / published - 1
            print(f"  {name}: {shares[name]:.2f}, published {published} ({relative_error:+.2%})")
            passed &= abs(relative_error) <= TOLERANCE
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
