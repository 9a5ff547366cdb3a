"""Makes a difference between the files that two versions' Python reads an edit of that Python."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from portexplain.config.models import Spec
from portexplain.config.terms import map_values
from portexplain.config.user_code import UserCode
from portexplain.errors import PortexplainError
from portexplain.formatting import format_relative_path
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.repeatability import try_policy_backtest
from portexplain.io.problem import build_problem
from portexplain.tracing.access_log import Access

_LOG = logging.getLogger(__name__)


def mark_revised_code(old: Spec, new: Spec, pool: EnginePool) -> Spec:
    """Return `new` with another digest for each code of equal source that reads other data."""
    old_codes, new_codes = (
        {(code.reference, code.digest): code for code in spec.list_user_code()}
        for spec in (old, new)
    )
    pairs = [
        (code, new_codes[key])
        for key, code in old_codes.items()
        if key in new_codes and code.directory != new_codes[key].directory
    ]
    if not pairs:
        return new
    _trace_version(old, pool)
    new_outputs = _trace_version(new, pool)
    revised = {after.reference for before, after in pairs if _may_read_other_data(before, after)}
    # The diff would run the old code in place of the rest, so that must change no output.
    rest = {after.reference: before for before, after in pairs if after.reference not in revised}
    substituted = map_values(new, UserCode, lambda code: rest.get(code.reference, code))
    if rest and _trace_version(substituted, pool, runs_backtest=False) != new_outputs:
        revised.update(rest)

    def mark_code(code: UserCode) -> UserCode:
        return replace(code, digest=f"{code.digest} revised") if code.reference in revised else code

    return map_values(new, UserCode, mark_code)


def _may_read_other_data(old: UserCode, new: UserCode) -> bool:
    if _list_own_files(old, new) != _list_own_files(new, old):
        return True
    if untraceable := old.get_records().untraceable | new.get_records().untraceable:
        message = "%s uses %s, whose reads cannot be traced, so it counts as edited."
        _LOG.warning(message, new.reference, min(untraceable))
    return bool(untraceable)


def _trace_version(spec: Spec, pool: EnginePool, runs_backtest: bool = True) -> str | None:
    """Run the code of `spec`, and return the digest of its outputs, or None if it cannot run.

    An error is left to the game, and by then the file that caused it is in the log.

    Args:
        runs_backtest: Also run a backtest, in which what the code reads may depend on the holdings.
    """
    from portexplain.problem.user_outputs import compute_outputs_digest

    digest = None
    with suppress(PortexplainError):
        problem = build_problem(spec, pool.get_market(spec))
        digest = compute_outputs_digest(problem)
        if runs_backtest:
            try_policy_backtest(problem, pool.execution.engine)
    return digest


def _list_own_files(code: UserCode, other: UserCode) -> list[Access]:
    """Return the accesses of `code` that `other` lacks, relative to the code's directory."""
    if code.access_log is None:
        return []
    directory = Path(code.access_log.normalize_path(code.access_log.directory))
    accesses = code.get_records().accesses.keys() - other.get_records().accesses.keys()
    return sorted(
        each._replace(path=format_relative_path(Path(each.path), directory)) for each in accesses
    )
