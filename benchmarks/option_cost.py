"""What each option of `attribute` costs, as a multiple of the plain run.

    python -m benchmarks.option_cost POLICY [--repeats N] [--budget N] [--only NAME]...

Each run is a whole process without the cache. The best of the repeats counts.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.startup import ATTRIBUTE, measure_best_seconds
from portexplain import load_game, load_spec
from portexplain.config.document import read_document
from portexplain.games.metrics import METRICS
from portexplain.io.problem import load_problem

MAX_TIME_RATIO = 3.0
FILE_KEYS = ("file", "prices", "returns", "volumes", "membership")


def make_paths_absolute(node, directory):
    """The policy with absolute paths, so that a copy works from any directory."""
    if not isinstance(node, dict):
        return node
    return {
        key: str(directory / value)
        if key in FILE_KEYS and isinstance(value, str)
        else make_paths_absolute(value, directory)
        for key, value in node.items()
    }


def write_attribution_variant(policy, output_path, **keys):
    spec = load_spec(policy)
    document = make_paths_absolute(read_document(spec.text, spec.label)[0], spec.path.parent)
    document["attribution"] = (document.get("attribution") or {}) | keys
    output_path.write_text(json.dumps(document))
    return output_path


def build_variants(policy, directory):
    game = load_game(policy, cache=False)
    players, dates = game.players, game.market.row_dates
    groups = {f"group {index}": players[index::5] for index in range(min(5, len(players)))}
    order = [players[: len(players) // 3], players[len(players) // 3 : 2 * len(players) // 3]]
    variants = {
        "plain": [policy],
        **{flag: [policy, flag] for flag in ("--interactions", "--flow", "--over-time")},
        "--bootstrap": [policy, "--bootstrap"],
        "--evaluate": [policy, "--evaluate", f"{dates[len(dates) // 3]:%Y-%m-%d}:"],
        "--format html": [policy, "--format", "html"],
        "--plot": [policy, "--plot", directory / "waterfall.png"],
        "every metric": [policy, *(f"--metric={name}" for name in METRICS)],
        "five groups": [
            write_attribution_variant(policy, directory / "groups.yaml", groups=groups)
        ],
        "three tiers": [write_attribution_variant(policy, directory / "order.yaml", order=order)],
    }
    if load_problem(load_spec(policy)).strategy.benchmark is not None:
        path = write_attribution_variant(policy, directory / "absent.yaml", absent="benchmark")
        variants["absent benchmark"] = [path]
    return variants


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--budget", type=int)
    parser.add_argument("--only", action="append", help="a row's name; all by default")
    arguments = parser.parse_args()
    common = ["--no-cache", *([f"--budget={arguments.budget}"] if arguments.budget else [])]
    measure_best_seconds(
        [*ATTRIBUTE, arguments.policy, "--no-cache", "--budget=1000"], 1
    )  # compiles
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, variant in build_variants(arguments.policy, Path(directory)).items():
            if arguments.only and name not in ("plain", *arguments.only):
                continue
            seconds[name] = measure_best_seconds([*ATTRIBUTE, *variant, *common], arguments.repeats)
            ratio = seconds[name] / seconds["plain"]
            print(f"{name:16}{seconds[name]:7.2f} s{ratio:7.2f}x", flush=True)
    if max(seconds.values()) > MAX_TIME_RATIO * seconds["plain"]:
        raise SystemExit(f"An option takes more than {MAX_TIME_RATIO:g} times the plain run.")


if __name__ == "__main__":
    main()
