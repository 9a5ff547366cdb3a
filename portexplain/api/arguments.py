"""The policies and keywords that the API's functions accept, and their conversion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_suggestion
from portexplain.games.execution import Execution
from portexplain.io.objects.options import ObjectOptions

if TYPE_CHECKING:
    import datetime

    import pandas as pd
    from cvxportfolio import MarketSimulator
    from cvxportfolio.policies import Policy as PolicyObject

    from portexplain.analysis.diff.revisions import PolicyVersions
    from portexplain.config import Spec
    from portexplain.problem import BacktestProblem

type PolicyFile = str | Path | Mapping[str, Any] | Spec | PolicyObject
type Policy = PolicyFile | BacktestProblem


class ExecutionKeywords(TypedDict, total=False):
    """The keyword arguments of every function that runs backtests.

    Attributes:
        engine: "auto" or "cvxportfolio".
        jobs: The number of cores to use; all by default.
        scheduler: The address of a Dask scheduler.
        cache: If False, the cache is neither read nor written.
        cache_dir: Overrides $PORTEXPLAIN_CACHE_DIR and the user's cache directory.
        progress: If False, no progress bar is shown in a notebook or on a terminal.
    """

    engine: str
    jobs: int | None
    scheduler: str | None
    cache: bool
    cache_dir: Path | str | None
    progress: bool


class PolicyKeywords(ExecutionKeywords, total=False):
    """`ExecutionKeywords`, and those that go with a cvxportfolio policy and its simulator.

    Attributes:
        start, end: The window; by default the simulator's whole trading calendar.
        initial: A Series of holdings in money, cash included, as cvxportfolio's `h`.
        initial_value: The starting value in cash; 1,000,000 by default.
        names: Maps a name to a term of the policy. By default a term is named by its class.
        optional: The terms, as names or objects, that are players besides the default ones.
        mandatory: The terms, or the stocks, that are never absent.
        attribution: That section of a policy file, such as `{"absent": "benchmark"}`.
    """

    start: datetime.date | str | None
    end: datetime.date | str | None
    initial: pd.Series | Mapping[str, float] | None
    initial_value: float
    names: Mapping[str, Any]
    optional: Iterable[Any]
    mandatory: Iterable[Any]
    attribution: Mapping[str, Any]


def convert_arguments(
    policies: Sequence[Any], simulator: MarketSimulator | None, keywords: Mapping[str, Any]
) -> tuple[list[Any], Execution]:
    """Return `policies` with a Spec for each cvxportfolio object, and how to run backtests."""
    known = PolicyKeywords.__optional_keys__
    for name in sorted(keywords.keys() - known):
        raise TypeError(f"Unexpected keyword argument {name!r}.{format_suggestion(name, known)}")
    options, others = ObjectOptions.split_keywords(simulator, keywords)
    others.pop("progress", None)  # read by `with_progress_bar`
    execution = Execution(**others)
    objects = [policy for policy in policies if hasattr(policy, "values_in_time_recursive")]
    if not objects:
        for name in options.list_given():
            raise InputError(
                f"{name} applies only to a cvxportfolio policy object, but the policy is a "
                f"{type(policies[0]).__name__}, which holds its own settings."
            )
        return list(policies), execution
    from portexplain.io.objects.policy import convert_policies

    specs = dict(zip(map(id, objects), convert_policies(objects, options), strict=True))
    return [specs.get(id(policy), policy) for policy in policies], execution


def resolve_policy(policy: Policy, allow_python: bool = True) -> Spec | BacktestProblem:
    from portexplain.config import Spec, load_spec

    if isinstance(policy, str | PathLike | Mapping):
        return load_spec(policy, allow_python)
    if isinstance(policy, Spec):
        return policy
    from portexplain.problem import BacktestProblem  # imports pandas

    if not isinstance(policy, BacktestProblem):
        raise InputError(
            "policy must be a cvxportfolio policy, a path, a dict, a Spec or a BacktestProblem, "
            f"not {type(policy).__name__}."
        )
    return policy


def resolve_spec(policy: PolicyFile, allow_python: bool = True) -> Spec:
    from portexplain.config import Spec

    loaded = resolve_policy(policy, allow_python)
    if not isinstance(loaded, Spec):
        raise InputError(
            f"policy is the BacktestProblem {loaded.name!r}, but this function needs a policy "
            "file's path or its Spec. attribute, backtest, benchmark and load_game take a problem."
        )
    return loaded


@contextmanager
def open_versions(
    old: PolicyFile | PolicyVersions,
    new: PolicyFile | None,
    base: str | None,
    allow_python: bool = True,
) -> Iterator[PolicyVersions]:
    """Yield the versions that `diff` compares. Files copied from `base` last until the exit."""
    from portexplain.analysis.diff import revisions

    if isinstance(old, revisions.PolicyVersions):
        yield old
    elif base is not None:
        new_spec = resolve_spec(new or old, allow_python)
        if not isinstance(old, str | PathLike) and resolve_spec(old).is_in_memory:
            raise InputError(f"base={base!r} needs a policy file in git, not a policy in memory.")
        path = Path(old) if isinstance(old, str | PathLike) else resolve_spec(old).path
        old_path = None if new is None else path
        with revisions.open_versions_at(base, old_path, new_spec, allow_python) as versions:
            yield versions
    elif new is None:
        raise InputError(
            f"diff takes two policy files, OLD and NEW, or one with {format_option('base')} GITREF."
        )
    elif isinstance(old, str | PathLike) and Path(old).exists():
        old_policy = revisions.load_old_policy(partial(resolve_spec, old), allow_python)
        yield revisions.PolicyVersions(old_policy, resolve_spec(new, allow_python), str(old))
    else:
        old_spec, new_spec = resolve_spec(old, allow_python), resolve_spec(new, allow_python)
        if old_spec.is_in_memory and new_spec.is_in_memory:
            old_spec, new_spec = old_spec.with_label("old"), new_spec.with_label("new")
        yield revisions.PolicyVersions(old_spec, new_spec, old_spec.label)
