"""The inputs that a result records, named so that it does not reveal where it was computed."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from portexplain.cache.keys import get_package_versions
from portexplain.config.models import Spec
from portexplain.flags import FLAGS
from portexplain.games.execution import Execution
from portexplain.results.result import Provenance, Result

if TYPE_CHECKING:
    from portexplain.problem import BacktestProblem


def build_provenance(
    specs: Sequence[Spec], data_digests: dict[str, str], flags: dict[str, str], execution: Execution
) -> Provenance:
    """Return the provenance. `specs` is empty for a problem that was built in Python."""
    engine = {} if execution.engine == "auto" else {FLAGS["engine"]: execution.engine}
    # A relative path that climbs to the root directory spells out an absolute one.
    to_root = "../" * len(specs[-1].path.parent.parents) if specs else ""
    paths = [
        f"/{name.removeprefix(to_root)}" if to_root and name.startswith(to_root) else name
        for name in data_digests
    ]
    return Provenance(
        policy_hashes=dict(zip(list_policy_names(specs), (s.digest for s in specs), strict=True)),
        data=dict(zip(shorten_paths(paths), data_digests.values(), strict=True)),
        versions=get_package_versions(),
        options=flags | engine,
    )


def build_problem_provenance(
    problem: BacktestProblem, flags: dict[str, str], execution: Execution
) -> Provenance:
    specs = [problem.config] if isinstance(problem.config, Spec) else []
    return build_provenance(specs, problem.market.digests, flags, execution)


def apply_report_options[R: Result](
    result: R, inputs: Sequence[object], title: str | None, include_policy: bool
) -> R:
    """Return `result` with `title` and, if `include_policy`, the text of each Spec in `inputs`."""
    if include_policy and result.provenance is not None:
        specs = [each for each in inputs if isinstance(each, Spec)]
        texts = dict(zip(list_policy_names(specs), (spec.text for spec in specs), strict=True))
        provenance = result.provenance.model_copy(update={"policies": texts})
        result = result.model_copy(update={"provenance": provenance})
    return result.with_title(title) if title else result


def format_problem_name(problem: BacktestProblem) -> str:
    return (
        list_policy_names([problem.config])[0] if isinstance(problem.config, Spec) else problem.name
    )


def list_policy_names(specs: Sequence[Spec]) -> list[str]:
    return shorten_paths([spec.label for spec in specs])


def shorten_paths(paths: Sequence[str]) -> list[str]:
    """Reduce each absolute path to its shortest suffix that no other path has."""
    suffixes = {path: _list_suffixes(path) for path in paths}
    counts = Counter(suffix for each in suffixes.values() for suffix in each)
    return [
        next((each for each in suffixes[path] if counts[each] == 1), suffixes[path][-1])
        for path in paths
    ]


def _list_suffixes(path: str) -> list[str]:
    """Return `c`, `b/c` and `a/b/c` for `/a/b/c`, or only `path` if it is relative."""
    pure_path = PurePath(path)
    if not pure_path.root:
        return [path]
    parts = pure_path.parts[1:]
    return ["/".join(parts[-size:]) for size in range(1, len(parts) + 1)]


def remove_input_directories(message: str, specs: Sequence[Spec]) -> str:
    """Return an error message without the directories of the inputs, to quote it in a result."""
    paths: list[Path] = []
    for spec in specs:
        paths += [spec.path, Path(spec.label), *(ref.path for ref in spec.list_files())]
        paths += [each.path for code in spec.list_user_code() for each in code.sources.values()]
    directories = {str(path.parent) for path in paths if path.is_absolute()}
    for directory in sorted(directories, key=len, reverse=True):
        message = message.replace(directory + os.sep, "")
    return message
