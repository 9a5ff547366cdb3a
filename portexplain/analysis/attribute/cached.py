"""`attribute` behind a cache of whole results, so that an unchanged rerun loads no numerics."""

import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

from portexplain.analysis.options import AttributeOptions, SamplingOptions
from portexplain.cache.keys import compute_cache_key
from portexplain.config.models import Spec
from portexplain.flags import is_command_line
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.io.sources import compute_source_digests
from portexplain.results.attribution import Attribution

if TYPE_CHECKING:
    from portexplain.problem import BacktestProblem

_LOG = logging.getLogger(__name__)


def attribute_policy(
    policy: Spec | BacktestProblem,
    options: AttributeOptions,
    sampling: SamplingOptions,
    execution: Execution,
    verify: int = 0,
    reporter: ProgressReporter | None = None,
) -> Attribution:
    """Return the cached result of a policy file if nothing has changed, or else compute it."""

    def compute_result() -> Attribution:
        from portexplain.analysis.attribute.compute import compute_attribution

        return compute_attribution(
            policy, options, sampling, execution, verify, reporter or ProgressReporter()
        )

    # User code may read anything, so only a backtest can show that its inputs are unchanged.
    if not isinstance(policy, Spec) or policy.runs_python or verify or execution.store is None:
        return compute_result()
    key = _compute_result_key(policy, options, sampling, execution.engine)
    if key is None:
        return compute_result()
    if cached := execution.store.read_latest(key):
        _LOG.info("Nothing has changed since the last run, so its result comes from the cache.")
        return Attribution.model_validate_json(cached)
    result = compute_result()
    # A file that was saved during the run may or may not be the version that was read.
    is_unchanged = key == _compute_result_key(policy, options, sampling, execution.engine)
    if is_unchanged and result.run.stopped != "interrupted":
        execution.store.add_entry(key, result.model_dump_json().encode())
    return result


def _compute_result_key(
    spec: Spec, options: AttributeOptions, sampling: SamplingOptions, engine: str
) -> str | None:
    """Return None if the data cannot be identified without loading it."""
    digests = compute_source_digests(spec)
    if digests is None:
        return None
    # The result holds the file's hash, but a Spec may have been modified after it was parsed.
    policy = spec.label, spec.digest, spec.compute_fingerprint(), spec.list_checks()
    return compute_cache_key(
        policy, digests, (asdict(options), asdict(sampling), engine), is_command_line()
    )
