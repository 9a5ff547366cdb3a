"""The state of a sampling run, as estimators report it to a progress display."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplingProgress:
    """Work is measured in evaluations of the grand coalition. None means not yet known."""

    evaluations: int
    expected_evaluations: int | None
    work: float
    expected_work: float | None
    # Mean over the batch that is being evaluated, or else over the last one.
    work_per_evaluation: float = 1.0
    # The widest 95% half-width as a fraction of its column's largest share.
    precision: float | None = None
    target_precision: float | None = None
