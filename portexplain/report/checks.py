"""The outcomes of a policy's checks, as sentences and as a report section."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from portexplain.flags import format_option
from portexplain.formatting import format_count
from portexplain.report.document import (
    Block,
    Bullets,
    Cell,
    DisplayColumn,
    DisplayRow,
    DisplayTable,
    Heading,
    Paragraph,
    Tone,
)
from portexplain.report.table_format import build_ellipsis_row
from portexplain.results.shares import CheckOutcome, LoosenedCheck

MAX_ROWS = 20
MAX_DECIMALS = 12
# The most severe status first.
_TONES: dict[str, Tone] = {
    "failed": "bad",
    "inconclusive": "warning",
    "skipped": "warning",
    "passed": "good",
}


def build_check_section(outcomes: Sequence[CheckOutcome]) -> list[Block]:
    if not outcomes:
        return []
    columns = [
        DisplayColumn("Check", numeric=False),
        DisplayColumn("Limit", numeric=False),
        DisplayColumn("Observed"),
        DisplayColumn("Result", numeric=False),
    ]
    has_tests = any(outcome.confidence is not None for outcome in outcomes)
    if has_tests:
        columns.insert(-1, DisplayColumn("Allowing for luck", numeric=False))
    statuses = list(_TONES)
    rows = sorted(
        _iter_rows(outcomes, has_tests), key=lambda row: statuses.index(row.cells[-1].text)
    )
    truncated_rows = None
    if len(rows) > MAX_ROWS:
        truncated_rows = [*rows[:MAX_ROWS], build_ellipsis_row(len(rows) - MAX_ROWS, len(columns))]
    table = DisplayTable(columns, rows, truncated_rows=truncated_rows)
    return [Heading("Checks"), table, _summarize_statuses(outcomes)]


def build_loosened_section(loosened: Sequence[LoosenedCheck]) -> list[Block]:
    if not loosened:
        return []
    warning = f"This change removes or loosens {format_count(len(loosened), 'check')}."
    items = [describe_loosened_check(check) for check in loosened]
    return [Paragraph(warning, "warning"), Bullets(items, "warning")]


def describe_loosened_check(check: LoosenedCheck) -> str:
    return f"Removed: {check.old}" if check.new is None else f"Loosened: {check.old} → {check.new}"


def describe_subject(outcome: CheckOutcome) -> str:
    label = outcome.metric.label
    if outcome.subject == "*":  # a skipped check, which is not expanded
        return f"{label}: share of each edit"
    if outcome.subject is not None:
        return f"{label}: share of {outcome.subject}"
    return f"{label}: whole change" if outcome.scope == "total" else f"{label} of the policy"


def describe_thresholds(outcome: CheckOutcome) -> str:
    """Return the thresholds unrounded, so that a JUnit test case keeps its name across runs."""
    multiplier, unit = (100, "%") if outcome.metric.percent else (1, "")
    thresholds = {"at least": outcome.min, "at most": outcome.max}
    limits = ", ".join(
        f"{relation} {threshold * multiplier:.10g}{unit}"
        for relation, threshold in thresholds.items()
        if threshold is not None
    )
    if outcome.confidence is None:
        return limits
    return f"{limits} ({outcome.confidence * 100:.10g}% confidence)"


def describe_outcome(outcome: CheckOutcome) -> str:
    """Return a sentence with the subject, the observed value, the thresholds and the location."""
    cell = _format_observed(outcome)
    observed = "unknown" if outcome.status == "skipped" else f"{cell.text} {cell.interval}".strip()
    if bounds := _describe_test_bounds(outcome):
        observed += f" (allowing for luck: {bounds})"
    location = f" ({outcome.where})" if outcome.where else ""
    subject, thresholds = describe_subject(outcome), describe_thresholds(outcome)
    return f"{subject} is {observed} and must be {thresholds}{location}."


def _iter_rows(outcomes: Sequence[CheckOutcome], has_tests: bool) -> Iterator[DisplayRow]:
    """Yield, for each check, the outcomes that did not pass and the pass with the least slack."""
    for _, group in groupby(outcomes, _get_check_key):
        by_slack = sorted(group, key=_compute_slack)
        for outcome in by_slack:
            if outcome.status != "passed":
                yield _format_row(describe_subject(outcome), outcome, has_tests)
        if passed := [outcome for outcome in by_slack if outcome.status == "passed"]:
            label = describe_subject(passed[0])
            if len(passed) > 1:
                label += f", the closest of {len(passed)}"
            yield _format_row(label, passed[0], has_tests)


def _get_check_key(outcome: CheckOutcome) -> tuple[object, ...]:
    return (
        outcome.where,
        outcome.metric.name,
        outcome.scope,
        outcome.min,
        outcome.max,
        outcome.confidence,
    )


def _format_row(label: str, outcome: CheckOutcome, has_tests: bool) -> DisplayRow:
    thresholds = Cell(describe_thresholds(outcome))
    status = Cell(outcome.status, tone=_TONES[outcome.status])
    bounds = [Cell(_describe_test_bounds(outcome))] if has_tests else []
    return DisplayRow([Cell(label), thresholds, _format_observed(outcome), *bounds, status])


def _describe_test_bounds(outcome: CheckOutcome) -> str:
    """Return the confidence bound that each threshold is compared with."""
    if outcome.bootstrap is None:
        is_tested = outcome.confidence is not None and outcome.status != "skipped"
        return "too few periods to test" if is_tested else ""
    low, high = (
        outcome.metric.format_value(bound, signed=outcome.scope != "policy")
        for bound in (outcome.bootstrap.low, outcome.bootstrap.high)
    )
    if outcome.max is None:
        return f"up to {high}"
    return f"down to {low}" if outcome.min is None else f"{low} to {high}"


def _compute_slack(outcome: CheckOutcome) -> float:
    """Return the distance to the nearest threshold, which is negative if it is violated."""
    value = outcome.observed.value
    lower_slack = [] if outcome.min is None else [value - outcome.min]
    upper_slack = [] if outcome.max is None else [outcome.max - value]
    return min(lower_slack + upper_slack, default=0.0)


def _format_observed(outcome: CheckOutcome) -> Cell:
    """Format the observed value, with enough decimals to tell a failure from its threshold."""
    metric, share = outcome.metric, outcome.observed
    thresholds = [threshold for threshold in (outcome.min, outcome.max) if threshold is not None]
    decimals = metric.choose_decimals([share.value, *thresholds])
    while (
        outcome.status == "failed"
        and decimals < MAX_DECIMALS
        and metric.format_value(share.value, decimals=decimals)
        in [metric.format_value(threshold, decimals=decimals) for threshold in thresholds]
    ):
        decimals += 1
    text = metric.format_value(share.value, signed=outcome.scope != "policy", decimals=decimals)
    if outcome.status == "skipped":
        return Cell(text)
    if not share.half_width:
        return Cell(text, share.value)
    return Cell(text, share.value, f"±{metric.format_value(share.half_width, decimals=decimals)}")


def _summarize_statuses(outcomes: Sequence[CheckOutcome]) -> Paragraph:
    counts: Counter[str] = Counter(outcome.status for outcome in outcomes)
    statuses = [status for status in _TONES if counts[status]]
    text = "Checks: " + ", ".join(f"{counts[status]:,} {status}" for status in statuses) + "."
    if "inconclusive" in statuses:
        budget = format_option("budget")
        text += f" An inconclusive limit lies inside the interval: raise {budget} to settle it."
    return Paragraph(text, _TONES[statuses[0]])
