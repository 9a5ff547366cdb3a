"""The functions that validate, export or describe a policy, or open the cache."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from portexplain.api.arguments import (
    PolicyFile,
    PolicyKeywords,
    convert_arguments,
    resolve_spec,
)
from portexplain.cache.store import BlobStore
from portexplain.errors import InputError
from portexplain.games.execution import Execution

if TYPE_CHECKING:
    from cvxportfolio import MarketSimulator

    from portexplain.io.export import Snapshot


def validate(policy: PolicyFile) -> list[str]:
    """Check a policy file, its data and its terms without a backtest, and return summary lines.

    Raises:
        InputError: At the first problem found.
    """
    spec = resolve_spec(policy)
    from portexplain.analysis.validate import validate_policy

    return validate_policy(spec)


def export_policy(
    policy: PolicyFile,
    simulator: MarketSimulator | str | Path | None = None,
    directory: str | Path | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> Path:
    """Write policy.yaml, its data and its classes to `directory`, and return the policy's path.

    Call `export_policy(policy, simulator, directory)` for a cvxportfolio policy, and
    `export_policy(policy, directory)` for a dict. The files must reproduce its backtest.
    """
    from portexplain.analysis.export import export_spec

    if directory is None and isinstance(simulator, str | PathLike):
        simulator, directory = None, simulator
    if not isinstance(directory, str | PathLike):
        raise InputError(f"directory must be a path such as 'my_policy/', not {directory!r}.")
    (policy,), execution = convert_arguments([policy], simulator, keywords)
    return export_spec(resolve_spec(policy), Path(directory).expanduser(), execution)


def export_data(policy: PolicyFile) -> Snapshot:
    """Return the policy's market data as CSV text, with the `data` section that reads it."""
    from portexplain.io.export import take_snapshot

    return take_snapshot(resolve_spec(policy))


def get_schema() -> dict[str, Any]:
    """Return the JSON Schema of the policy file."""
    from portexplain.config.schema import build_json_schema

    return build_json_schema()


def read_starter_policy() -> bytes:
    """Return a policy file that runs offline."""
    from importlib.resources import files

    return files("portexplain").joinpath("config", "starter.yaml").read_bytes()


def open_cache(cache_dir: Path | str | None = None) -> BlobStore:
    """Return the store of backtests and results, to inspect or clear it."""
    return BlobStore(Execution(cache_dir=cache_dir).cache_directory)
