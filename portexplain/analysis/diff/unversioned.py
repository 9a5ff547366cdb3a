"""Finds the old policy's inputs that a diff with a commit has to read as they are now."""

from collections.abc import Mapping
from pathlib import Path

from portexplain.analysis.diff.commit_tree import ABSENT_REASONS, CommitTree
from portexplain.config.models import Spec
from portexplain.errors import InputError
from portexplain.results.diff import UnversionedInput


def list_unversioned_inputs(
    tree: CommitTree, old: Spec | InputError, further_reasons: Mapping[Path, str]
) -> tuple[UnversionedInput, ...]:
    """Return those of the data and of the traced reads so far, and the `further_reasons`."""
    reasons = {
        tree.format_path(path): reason
        for path, reason in {**further_reasons, **tree.unversioned}.items()
    }
    if isinstance(old, Spec):
        for ref in old.attribution.list_files():  # They affect no backtest.
            reasons.pop(tree.format_path(ref.path), None)
        for code in old.list_user_code():
            if code.sources:
                accessed = (Path(access.path) for access in code.get_records().accesses)
                for path in {*code.list_files(), *accessed}:
                    reason = tree.find_missing_reason(path)
                    # Code may look for a file that neither version has.
                    is_absent = reason in ABSENT_REASONS and not tree.to_mirror(path).is_file()
                    if reason and not is_absent:
                        reasons[tree.format_path(path)] = reason
            elif code.access_log is not None:  # None for a class of cvxportfolio or the like
                reasons[code.reference] = "it is an installed module"
    return tuple(UnversionedInput(name=name, reason=reasons[name]) for name in sorted(reasons))
