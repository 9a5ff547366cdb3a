"""`export_policy`: writes a policy as files, after checking that they reproduce its backtest."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from portexplain.analysis.backtest import backtest_policy
from portexplain.config import Spec, load_spec
from portexplain.errors import InputError, PortexplainError, RunError
from portexplain.games.execution import Execution
from portexplain.io.policy_export.directory import (
    POLICY_NAME,
    render_policy,
    update_directory,
    write_files,
)
from portexplain.io.policy_export.document import render_export
from portexplain.results.backtest import Backtest

# The largest difference of a period's return.
RETURN_TOLERANCE = 1e-8
_REMEDY = (
    "Nothing was written. A custom class must depend only on its attributes, its arguments and "
    "constants; in a policy file it sees dates without a time zone, and cash as the last asset."
)


def export_spec(spec: Spec, directory: Path, execution: Execution) -> Path:
    """Write `spec` to `directory`, and return the path of its policy file."""
    expected = backtest_policy(spec, (), (), execution)
    try:
        sections, files = render_export(spec, list(expected.weights))
        with tempfile.TemporaryDirectory() as staging:
            write_files(Path(staging), files | {POLICY_NAME: render_policy(sections)})
            _verify_export(spec, expected, Path(staging), execution)
        update_directory(directory, sections, files)
    except OSError as error:
        raise RunError(
            f"{error.filename or directory}: {error.strerror or error}. Nothing was exported."
        ) from error
    return directory / POLICY_NAME


def _verify_export(spec: Spec, expected: Backtest, staging: Path, execution: Execution) -> None:
    try:
        exported = load_spec(staging / POLICY_NAME)
        actual = backtest_policy(exported, (), (), replace(execution, cache=False))
    except PortexplainError as error:
        message = str(error).replace(f"{staging}{os.sep}", "").removesuffix(".")
        raise InputError(f"The exported policy does not run: {message}. {_REMEDY}") from error
    if actual.dates != expected.dates or exported.term_players != spec.term_players:
        raise InputError(f"The exported policy has other periods or players. {_REMEDY}")
    differences = np.abs(np.subtract(actual.returns, expected.returns))
    for index in np.flatnonzero(differences > RETURN_TOLERANCE):
        references = ", ".join(dict.fromkeys(code.reference for code in exported.list_user_code()))
        raise InputError(
            f"The exported policy returns {actual.returns[index]:.10g} on {actual.dates[index]}, "
            f"and the original {expected.returns[index]:.10g}. Its custom classes: "
            f"{references or 'none'}. {_REMEDY}"
        )
