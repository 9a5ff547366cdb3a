"""The commands that run no backtest: init, validate, schema, data export and cache."""

import io
import json
import os
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import portexplain
from portexplain import api
from portexplain.cli import options as opt
from portexplain.cli.input_protection import check_not_inputs, list_policy_inputs
from portexplain.cli.output import print_message, write_atomically, write_text
from portexplain.cli.progress import show_progress
from portexplain.errors import InputError, PortexplainError, RunError


def run_init(
    policy: Annotated[Path, Argument(metavar="[POLICY]", help="The file to write.")] = Path(
        "policy.yaml"
    ),
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a starter policy that runs offline."""
    if policy.is_dir():
        policy /= "policy.yaml"
    if policy.is_file() and not force:
        raise InputError(f"{policy} exists. Name another file, or replace it with --force.")
    write_atomically(policy, api.read_starter_policy())
    print_message(f"Wrote {policy}. Next: portexplain attribute {shlex.quote(str(policy))}")


def run_validate(
    policies: Annotated[list[Path], Argument(metavar="POLICY", help="The policy files.")],
    quiet: opt.QuietOption = False,
    no_python: opt.NoPythonOption = False,
) -> None:
    """Check a policy file, its data and its terms, without running a backtest."""
    exit_code = 0
    for policy in policies:
        try:
            with show_progress(quiet) as reporter:
                reporter.start_stage(f"Reading {policy.name} and its data")
                spec = portexplain.load_spec(policy, allow_python=not no_python)
                lines = api.validate(spec)
        except PortexplainError as error:
            print_message(f"Error: {error}")
            exit_code = max(exit_code, error.exit_code)
        else:
            if not quiet:
                write_text("\n  ".join(lines))
    raise Exit(exit_code)


def run_schema(output: opt.OutputOption = None) -> None:
    """Print the JSON Schema of the policy file, for completion in an editor."""
    write_text(json.dumps(api.get_schema(), indent=2), output)


def run_export(
    policy: opt.PolicyArgument,
    directory: Annotated[Path, Argument(metavar="DIR", help="Where to write the CSV files.")],
    force: Annotated[bool, Option("--force", help="Replace an earlier snapshot.")] = False,
    no_python: opt.NoPythonOption = False,
) -> None:
    """Write the market data as CSV files to commit, and print the section that reads them."""
    spec = portexplain.load_spec(policy, allow_python=not no_python)
    with show_progress(quiet=False) as reporter:
        reporter.start_stage("Reading the data")
        snapshot = api.export_data(spec)
    targets = {directory / f"{key}.csv": text for key, text in snapshot.files.items()}
    check_not_inputs(list(targets), list_policy_inputs(spec))
    _prepare_directory(directory, list(targets), force)
    for path, text in targets.items():
        write_atomically(path, text.encode())
    print_message(f"Wrote {', '.join(map(str, targets))}. To read them, put this in {policy}:")
    relative = Path(os.path.relpath(directory, policy.parent)).as_posix()
    write_text(_dump_yaml({"data": snapshot.build_data_section(relative)}))


def _prepare_directory(directory: Path, targets: list[Path], force: bool) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path in targets:
            if path.exists() and not force:
                raise InputError(f"{path} exists. Name another directory, or add --force.")
    except OSError as error:
        raise RunError(f"Cannot write in {directory}: {error.strerror or error}.") from error


def _dump_yaml(document: dict[str, Any]) -> str:
    from ruamel.yaml import YAML

    text = io.StringIO()
    YAML().dump(document, text)
    return text.getvalue()


class CacheAction(StrEnum):
    info = "info"
    clear = "clear"


class CacheFormat(StrEnum):
    table = "table"
    json = "json"


def run_cache(
    action: Annotated[
        CacheAction, Argument(help="Show the cache, or empty it.")
    ] = CacheAction.info,
    format: Annotated[CacheFormat, Option(help="How to write the result.")] = CacheFormat.table,
    cache_dir: opt.CacheDirOption = None,
) -> None:
    """Inspect or clear the cache of backtests and results."""
    store = api.open_cache(cache_dir)
    if action == CacheAction.clear:
        store.clear()
    usage = store.get_usage()
    if format == CacheFormat.json:
        write_text(json.dumps({"path": str(store.path), **vars(usage), "limit": store.max_bytes}))
    else:
        write_text(
            f"File     {store.path}\n"
            f"Entries  {usage.entries:,}\n"
            f"Size     {usage.bytes / 1e6:,.1f} MB of at most {store.max_bytes / 1e6:,.0f} MB"
        )
