"""Every command and option, through the CLI and the Python API, on a sparse and a dense policy.

    python -m benchmarks.features [--size small|usual|large]... [--variant NAME]... [--only TEXT]...

A command is a whole process and a call runs in this one, both without the cache unless they say so.
Sampling has a fixed budget, so that the rows compare. No other benchmark uses these two policies or
this seed. The large size runs four commands only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import portexplain
from benchmarks.peer import build_objects, time_fastest_setting
from benchmarks.recorded_runs import make_order_up_to_runs
from benchmarks.startup import measure_seconds
from benchmarks.workloads import HELD_OUT_VARIANTS, VARIANTS, write_workload
from portexplain.games.metrics import METRICS
from portexplain.io.load import load_market

SIZES = {"small": (5, 20), "usual": (100, 250), "large": (431, 1250)}
BUDGET, LARGE_BUDGET, SEED, PEER_PERIODS = 1000, 500, 21, 6


@dataclass(frozen=True)
class Feature:
    name: str
    arguments: list | None = None
    call: Callable[[], object] | None = None
    prepare: Callable[[], object] = tuple


def write_variant(policy: Path, name: str, change: Callable[[dict], None]) -> Path:
    document = json.loads(policy.read_text())
    change(document)
    policy.with_name(name).write_text(json.dumps(document))
    return policy.with_name(name)


def apply_three_edits(document: dict) -> None:
    document["policy"]["objective"]["risk"]["weight"] = 3
    document["policy"]["constraints"]["cap"]["limit"] *= 1.5
    del document["policy"]["constraints"]["sectors"]


def replace_with_rule(document: dict) -> None:
    document["policy"] = {"rule": {"type": "Uniform"}}


def make_backtest_feature(command: str, *policies: Path, name: str = "", **options) -> Feature:
    """A command that runs backtests, with the same options as flags and as keywords."""
    flags = []
    for key, value in options.items():
        flag = "--" + {"metrics": "metric"}.get(key, key).replace("_", "-")
        values = value if isinstance(value, list) else [value]
        values = [",".join(map(str, values))] if key == "values" else values
        flags += [flag] if value is True else [f"{flag}={each}" for each in values]
    label = name or " ".join([command, *(each for each in flags if "budget" not in each)])
    function = getattr(portexplain, command.replace("-", "_"))
    call = partial(function, *policies, cache=False, progress=False, **options)
    return Feature(label, [command, *policies, *flags, "--no-cache"], call)


def list_main_features(policy: Path, budget: int) -> list[Feature]:
    new = write_variant(policy, "new.yaml", apply_three_edits)
    return [
        make_backtest_feature("backtest", policy),
        make_backtest_feature("diff", policy, new),
        make_backtest_feature("sensitivity", policy),
        make_backtest_feature("attribute", policy, budget=budget),
    ]


def list_attribute_features(policy: Path, stocks: int) -> list[Feature]:
    names, spec = [f"S{index}" for index in range(stocks)], portexplain.load_spec(policy)
    sections = {
        "three groups": {"groups": {f"group {k}": names[k::3] for k in range(3)}},
        "two tiers": {"order": [names[::2]]},
    }
    if "benchmark" in json.loads(policy.read_text())["policy"]:
        sections["absent: benchmark"] = {"absent": "benchmark"}
    variants = {
        name: write_variant(policy, f"{index}.yaml", partial(dict.update, attribution=section))
        for index, (name, section) in enumerate(sections.items())
    }
    variants["a rule"] = write_variant(policy, "rule.yaml", replace_with_rule)
    attribute = partial(make_backtest_feature, "attribute", budget=BUDGET)
    plain, start, end = attribute(policy).arguments, spec.backtest.start, spec.backtest.end
    return [
        *(attribute(policy, **{flag: True}) for flag in ("interactions", "flow", "over_time")),
        attribute(policy, bootstrap=True),
        attribute(policy, evaluate=f"{start + (end - start) / 2}:", name="attribute --evaluate"),
        attribute(policy, metrics=list(METRICS), name="attribute, every metric"),
        attribute(policy, players="terms"),
        *(attribute(path, name=f"attribute, {name}") for name, path in variants.items()),
        attribute(policy, estimator="owen-halved"),
        attribute(policy, jobs=1),
        attribute(policy, verify=1),
        Feature("attribute --format=html", [*plain, "--format=html"]),
        Feature("attribute --plot", [*plain, "--plot", policy.parent / "plot.png"]),
        Feature("attribute, cached", plain[:-1], prepare=partial(run_command, plain[:-1])),
    ]


def list_object_features(policy: Path) -> list[Feature]:
    spec = portexplain.load_spec(policy)
    objects = build_objects(spec, load_market(spec), {})
    options = {
        "start": spec.backtest.start,
        "end": spec.backtest.end,
        "initial_value": spec.backtest.value,
    }
    attribute = partial(portexplain.attribute, budget=BUDGET, cache=False, progress=False)
    export = partial(portexplain.export_policy, *objects, policy.parent / "exported", **options)
    return [
        Feature("attribute, objects", call=partial(attribute, *objects, **options)),
        Feature("export_policy", call=export),
    ]


def list_other_command_features(policy: Path, row_count: int) -> list[Feature]:
    directory, new = policy.parent, write_variant(policy, "new.yaml", apply_three_edits)
    last_trade = f"{load_market(portexplain.load_spec(policy)).dates[-2]:%F}"
    capacity = {"parameter": "backtest.value", "values": [1e7, 1e8, 1e9]}
    runs = directory / "old.csv", directory / "new.csv"
    for path, table in zip(runs, make_order_up_to_runs("linear", row_count, SEED), strict=True):
        table.to_csv(path, index=False)
    return [
        make_backtest_feature("explain-trade", policy, date=last_trade, name="explain-trade"),
        make_backtest_feature("sensitivity", policy, name="sensitivity, capacity", **capacity),
        make_backtest_feature("select", policy, budget=BUDGET, max_drops=2),
        make_backtest_feature("diff", policy, new, windows=2),
        make_backtest_feature("diff", policy, new, shares=True, budget=BUDGET),
        make_backtest_feature("diff", policy, new, estimator="sage"),
        Feature(
            "diff-runs",
            ["diff-runs", *runs, "--key=product", "--outcome=target"],
            partial(portexplain.diff_runs, *runs, "product", "target"),
        ),
        Feature("benchmark", ["benchmark", policy, "--no-cache"]),
        Feature("validate", ["validate", policy]),
        Feature("data export", ["data", "export", policy, directory / "snapshot"]),
        Feature("init", ["init", directory / "starter.yaml"]),
        *(Feature(command, [command]) for command in ("schema", "cache", "--help")),
    ]


def run_command(arguments: list, **environment: str) -> None:
    command = [sys.executable, "-m", "portexplain", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        raise SystemExit(f"{arguments} failed:\n{process.stderr}")


def measure_first_run(directory: Path) -> None:
    backtest = ["backtest", write_workload(directory, *SIZES["small"], seed=SEED), "--no-cache"]
    run = partial(run_command, backtest, NUMBA_CACHE_DIR=str(directory / "compiled"))
    print(
        f"First run {measure_seconds(run):.1f} s, second {measure_seconds(run):.1f} s\n", flush=True
    )


def measure_size(directory: Path, size: str, variant: str, only: list[str]) -> None:
    stocks, periods = SIZES[size]
    policy = write_workload(directory, stocks, periods, variant, SEED)
    peer = time_fastest_setting(policy, PEER_PERIODS).backtest_seconds
    print(f"{variant}: {stocks} x {periods}. One cvxportfolio backtest: {peer:.2f} s\n")
    print("| Feature | CLI, s | Python, s | CLI, in cvxportfolio backtests |\n|---|--:|--:|--:|")
    features = list_main_features(policy, LARGE_BUDGET if size == "large" else BUDGET)
    if size != "large":
        features += list_attribute_features(policy, stocks) + list_object_features(policy)
        features += list_other_command_features(policy, stocks * periods // 25 + 100)
    for feature in features:
        if only and not any(text in f"{feature.name}." for text in only):
            continue
        feature.prepare()
        command = feature.arguments and measure_seconds(partial(run_command, feature.arguments))
        call = feature.call and measure_seconds(feature.call)
        cells = (
            f"{each:.2f}" if each else "" for each in (command, call, command and command / peer)
        )
        print(f"| {feature.name} | {' | '.join(cells)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--variant", action="append", choices=VARIANTS)
    parser.add_argument("--first-run", action="store_true", help="also time the compilation")
    parser.add_argument("--only", action="append", default=[], help="part of a name; . ends one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["PORTEXPLAIN_CACHE_DIR"] = str(Path(temporary_directory, "cache"))
        if arguments.first_run:
            measure_first_run(Path(temporary_directory, "first"))
        warm_up = write_workload(Path(temporary_directory, "warm-up"), *SIZES["small"])
        portexplain.attribute(warm_up, cache=False)
        for size, variant in product(
            arguments.size or SIZES, arguments.variant or HELD_OUT_VARIANTS
        ):
            measure_size(Path(temporary_directory, size, variant), size, variant, arguments.only)


if __name__ == "__main__":
    main()
