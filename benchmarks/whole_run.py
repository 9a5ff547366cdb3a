"""`portexplain attribute` as a whole process, in cvxportfolio backtests of the same window.

    python -m benchmarks.whole_run POLICY [--interrupt SECONDS] [--no-peer] [-- OPTION...]
    python -m benchmarks.whole_run --variant "dense tracker" --stocks 500 --periods 63

It prints CPU time, wall time, peak memory and the precision reached. Beside a NAME.estimated.json
of reference values, it also prints the error and the coverage of the intervals.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from benchmarks.peer import time_fastest_setting
from benchmarks.workloads import VARIANTS, find_reference, write_workload

PEER_PERIOD_COUNT = 8


def run_attribute(policy: Path, arguments: list[str], timeout: float | None) -> tuple[dict, float]:
    """Return the result and the CPU seconds. After `timeout` seconds the run gets Ctrl-C."""
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, "-m", "portexplain", "attribute", policy, "--format=json"]
        command += ["--cache-dir", cache_directory, *arguments]
        started, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE)
        timer = threading.Timer(timeout, process.send_signal, [signal.SIGINT])
        timer.daemon = True
        timer.start()
        output = process.stdout.read()
        timer.cancel()
        usage = os.wait4(process.pid, 0)[2]
    cpu_seconds = usage.ru_utime + usage.ru_stime
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    wall_seconds = time.perf_counter() - started
    print(f"{cpu_seconds:.1f} s of CPU, {wall_seconds:.1f} s elapsed, {peak_bytes / 1e9:.2f} GB")
    if not output:
        raise SystemExit("The run printed no estimate.")
    return json.loads(output), cpu_seconds


def print_accuracy(result: dict, reference_path: Path) -> None:
    print(f"stopped: {result['run']['stopped']}, after {result['backtests']:,} backtests")
    reference = json.loads(reference_path.read_text()) if reference_path.exists() else None
    for metric in result["metrics"]:
        values, low, high = np.array(
            [
                [player[metric][key] for player in result["players"]]
                for key in ("value", "low", "high")
            ]
        )
        line = f"{metric}: widest half-width {(high - low).max() / 2 / np.abs(values).max():.1%}"
        if reference:
            expected = np.array(
                [reference["players"][p["name"]][metric] for p in result["players"]]
            )
            error = np.sqrt(np.mean((values - expected) ** 2)) / np.abs(expected).max()
            coverage = np.mean((low <= expected) & (expected <= high))
            line += f", RMS error {error:.2%}, coverage {coverage:.1%}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, nargs="?")
    parser.add_argument("--variant", choices=VARIANTS, default="dense tracker")
    parser.add_argument("--stocks", type=int, default=500)
    parser.add_argument("--periods", type=int, default=63)
    parser.add_argument("--interrupt", type=float, metavar="SECONDS")
    parser.add_argument("--no-peer", action="store_true")
    separator = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:separator])
    with tempfile.TemporaryDirectory() as directory:
        policy = options.policy or write_workload(
            Path(directory), options.stocks, options.periods, options.variant
        )
        result, seconds = run_attribute(policy, sys.argv[separator + 1 :], options.interrupt)
        print_accuracy(result, find_reference(policy))
        if not options.no_peer:
            peer = time_fastest_setting(policy, PEER_PERIOD_COUNT)
            ratio = seconds / peer.backtest_seconds
            print(f"{ratio:.2g} cvxportfolio backtests of {peer.backtest_seconds:.1f} s")
            print(f"cvxportfolio's fastest setting: {peer.setting}")


if __name__ == "__main__":
    main()
