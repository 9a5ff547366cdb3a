"""Chooses the variants of a policy, runs them, and compares each with the policy as written."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from portexplain.analysis import records
from portexplain.analysis.options import SensitivityOptions, format_flags
from portexplain.analysis.policy_source import resolve_metrics
from portexplain.analysis.provenance import (
    build_provenance,
    list_policy_names,
    remove_input_directories,
)
from portexplain.analysis.sensitivity.findings import describe_findings
from portexplain.analysis.sensitivity.parameters import Parameter, find_parameter, list_parameters
from portexplain.analysis.sensitivity.runner import Failure, VariantRunner
from portexplain.config.errors import ConfigError
from portexplain.config.models import Spec
from portexplain.config.python_object import PythonObject
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.metrics import MetricInputs, compute_metrics
from portexplain.games.paired import compute_paired_changes
from portexplain.results.sensitivity import MetricChange, ParameterSweep, Sensitivity, Variant
from portexplain.results.values import MetricValue

_INTERRUPTED = Failure("interrupted", "the run was interrupted before it finished")


class _Edit(NamedTuple):
    """`target` is the index of the edited policy among those to run, or why there is none."""

    parameter: Parameter
    value: float
    target: int | Failure


def compute_sensitivity(
    spec: Spec, options: SensitivityOptions, execution: Execution, reporter: ProgressReporter | None
) -> Sensitivity:
    """Return the metrics of each variant, and their changes from the policy as written."""
    names = resolve_metrics(spec, options.metrics)
    parameters = _select_parameters(spec, options)
    specs, edits = _build_edits(spec, parameters, options)
    pool = EnginePool(execution, reporter or ProgressReporter(), options.evaluate)
    pool.reporter.start_stage("Reading the data")
    market, span = pool.get_market(spec), pool.get_span(spec)
    pool.reporter.start_stage("Forecasts and backtests", len(specs))
    runner = VariantRunner(specs, pool, names)
    try:
        runner.run_variants()
    except KeyboardInterrupt:
        if 0 not in runner.outcomes:
            raise
    records.log_work(pool)
    runs = {i: run for i, run in sorted(runner.outcomes.items()) if isinstance(run, MetricInputs)}
    # The policy is also compared with itself, for a swept value that equals the file's.
    pairs = [(run, span) for run in (runs[0], *runs.values())]
    changes = dict(zip(runs, compute_paired_changes(pairs, names, options.seed), strict=True))
    levels = {i: records.group_by_metric(names, compute_metrics(runs[i], names)[0]) for i in runs}

    def build_variant(edit: _Edit) -> Variant:
        if isinstance(index := edit.target, int) and index in runs:
            scores = {
                name: MetricChange(value=levels[index][name], **changes[index][name]._asdict())
                for name in names
            }
            return Variant(value=edit.value, metrics=scores)
        failure = runner.outcomes.get(index, _INTERRUPTED) if isinstance(index, int) else index
        assert isinstance(failure, Failure)
        reason = remove_input_directories(failure.reason, [spec])
        return Variant(value=edit.value, status=failure.status, reason=reason)

    sweeps = [
        ParameterSweep(path=each.path, value=each.value, unit=each.unit, variants=variants)
        for each in parameters
        if (variants := tuple(build_variant(edit) for edit in edits if edit.parameter is each))
    ]
    result = Sensitivity(
        title=list_policy_names([spec])[0],
        provenance=build_provenance([spec], market.digests, format_flags(options), execution),
        window=records.build_window(span),
        engine=", ".join(sorted(runner.engines)),
        step=None if options.values else options.resolved_step,
        metrics=tuple(
            MetricValue(**records.get_metric_info(name).model_dump(), value=levels[0][name])
            for name in names
        ),
        parameters=tuple(sorted(sweeps, key=lambda sweep: _compute_rank_key(sweep, names))),
        notes=(*_iter_notes(spec, parameters, specs, options), *market.notes),
    )
    return result.model_copy(update={"sentences": tuple(describe_findings(result))})


def _select_parameters(spec: Spec, options: SensitivityOptions) -> list[Parameter]:
    parameters = list_parameters(spec)
    if options.parameter is not None:
        parameter = find_parameter(parameters, options.parameter)
        if not (parameter.value or options.values):
            raise InputError(
                f"{parameter.path} is {'not set' if parameter.value is None else 0}, so no "
                f"fraction of it moves it. Give {format_option('values')}."
            )
        return [parameter]
    defaults = [parameter for parameter in parameters if parameter.is_default]
    if not any(parameter.value for parameter in defaults):
        cause = "the policy has no limit or weight other than 0"
        if spec.policy.python is not None:
            cause = (
                "the limits and weights of `policy.python` are in its code. To vary them, pass the "
                "policy object to portexplain.sensitivity"
            )
        raise InputError(
            f"{spec.get_location('policy')}: {cause}. {format_option('parameter')} takes "
            f"{format_list([parameter.path for parameter in parameters])}."
        )
    return defaults


def _build_edits(
    spec: Spec, parameters: Sequence[Parameter], options: SensitivityOptions
) -> tuple[list[Spec], list[_Edit]]:
    """Return the distinct policies to run, `spec` first, and an edit for each variant."""
    specs, edits = [spec], []
    for parameter in parameters:
        for value in _list_values(parameter, options):
            target: int | Failure = 0
            if value != parameter.value:
                try:
                    specs.append(parameter.with_value(spec, value))
                    target = len(specs) - 1
                except ConfigError as error:
                    target = Failure("invalid", str(error).rstrip("."))
            edits.append(_Edit(parameter, value, target))
    return specs, edits


def _list_values(parameter: Parameter, options: SensitivityOptions) -> list[float]:
    if not options.values:
        return parameter.compute_steps(options.resolved_step)
    try:
        return sorted(set(map(parameter.parse_value, options.list_values())))
    except ConfigError as error:
        raise InputError(f"{format_option('values')} of {parameter.path}: {error}.") from None


def _compute_rank_key(sweep: ParameterSweep, metrics: Sequence[str]) -> list[float]:
    return [-sweep.compute_largest_change(name) for name in metrics]


def _iter_notes(
    spec: Spec, parameters: Sequence[Parameter], specs: Sequence[Spec], options: SensitivityOptions
) -> Iterator[str]:
    if options.parameter is None:
        if zeros := [parameter.path for parameter in parameters if not parameter.value]:
            yield (
                f"No fraction moves a value of 0, so these are left out: {format_list(zeros)}. "
                f"Sweep one with {format_option('parameter')} and {format_option('values')}."
            )
        constraints = spec.policy.constraints.items()
        if opaque := [name for name, term in constraints if isinstance(term.code, PythonObject)]:
            yield f"The limits inside these Python objects are not varied: {format_list(opaque)}."
    if factors := [parameter.path for parameter in parameters if parameter.unit == "factor"]:
        yield f"A value such as 0.9x multiplies every number in {format_list(factors)}."
    if spec.backtest.costs is None and any(s.charged_costs != spec.charged_costs for s in specs):
        yield (
            "The simulator charges the objective's costs, so each variant also pays its own. To "
            "vary only what the optimiser assumes, set `backtest.costs`."
        )
