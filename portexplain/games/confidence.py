"""One-sided confidence bounds from a circular block bootstrap, simultaneous over several rows.

Each row is a statistic. Several rows are bounded together by the maximum of their standardised
deviations in each resample (Westfall and Young, 1993), so that the chance that any bound is wrong
is 1 - confidence.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from portexplain.arrays import FloatArray

STUDENTIZED_RESAMPLE_COUNT = 2000
# A resample of a sparse series may have no variance. The floor is relative to the sample's.
MIN_STANDARD_ERROR_FRACTION = 0.5
# A row with a smaller standard error is constant up to rounding error.
MIN_STANDARD_ERROR = 1e-12
# A few hundred resamples resolve these quantiles. Others are extrapolated from the nearest.
MIN_QUANTILE, MAX_QUANTILE = 0.75, 0.99


class Bounds(NamedTuple):
    """Lower and upper bounds, (rows,). Each side holds at the confidence level by itself."""

    low: FloatArray
    high: FloatArray


def estimate_block_length(series: FloatArray) -> float:
    """Return the circular bootstrap's optimal block length for `series`, at least 1.

    The rule is that of Politis and White (2004), as corrected with Patton (2009):
    (3/2 x (G / g)^2 x n)^(1/3), where g sums the autocovariances under a flat-top window and G
    weights them by |lag|.
    """
    count, centred = len(series), series - series.mean()
    run_length = max(5, int(math.log10(count)))
    max_lag = min(math.ceil(math.sqrt(count)) + run_length, count - 1)
    covariances = np.correlate(np.pad(centred, (0, max_lag)), centred) / count
    if covariances[0] <= 0:
        return 1.0
    # The window ends at twice the lag after which `run_length` correlations are insignificant.
    threshold = 2 * math.sqrt(math.log10(count) / count) * covariances[0]
    last_significant = 0
    for lag in np.flatnonzero(np.abs(covariances) >= threshold).tolist():
        if lag - last_significant > run_length:
            break
        last_significant = lag
    width = min(2 * (last_significant + 1), max_lag)
    lags = np.arange(1, width + 1)
    weighted = 2 * np.minimum(1, 2 * (1 - lags / width)) * covariances[lags]
    spectrum = max(abs(covariances[0] + weighted.sum()), 1e-12 * covariances[0])
    length = (1.5 * count * (lags @ weighted / spectrum) ** 2) ** (1 / 3)
    return max(1.0, min(float(length), 3 * math.sqrt(count), count / 3))


def compute_studentized_bounds(
    values: FloatArray, influence: FloatArray, confidence: float, seed: int
) -> Bounds:
    """Return symmetric bootstrap-t bounds (Ledoit and Wolf, 2008) on linearised statistics.

    Args:
        values: The statistics, (rows,).
        influence: Each period's additive part in their error, (rows, periods).
    """
    count = influence.shape[1]
    influence = influence - influence.mean(axis=1, keepdims=True)
    is_random = np.linalg.norm(influence, axis=1) > MIN_STANDARD_ERROR
    half_widths = np.zeros(len(values))
    if is_random.any():
        influence = influence[is_random]
        block = math.ceil(np.mean([estimate_block_length(row) for row in influence]))
        block_count = math.ceil(count / block)
        cumulative = np.hstack([influence, influence[:, :block]]).cumsum(axis=1)
        block_sums = cumulative[:, block:] - cumulative[:, :count]
        deviations = np.maximum(block_sums.std(axis=1), MIN_STANDARD_ERROR)
        scaled = block_sums.T / deviations
        frequencies = _draw_block_frequencies(count, block_count, seed)
        means = frequencies @ scaled
        variances = np.maximum(frequencies @ scaled**2 - means**2, MIN_STANDARD_ERROR_FRACTION**2)
        ratios = means * np.sqrt(block_count / variances)
        # With few blocks the resamples have too few distinct values to reach the true tail.
        critical_value = max(
            np.quantile([ratios.max(axis=1), -ratios.min(axis=1)], confidence),
            _compute_student_quantile(1 - (1 - confidence) / len(influence), block_count),
        )
        half_widths[is_random] = critical_value * deviations * math.sqrt(count / block)
    return Bounds(values - half_widths, values + half_widths)


def compute_percentile_bounds(
    values: FloatArray, resampled: FloatArray, confidence: float, block_count: int
) -> Bounds:
    """Return percentile bounds, widened for a small `block_count` and to contain `values`.

    Args:
        values: The statistics, (rows,).
        resampled: Their values on each resample, (rows, resamples).
    """
    centres = resampled.mean(axis=1)
    deviations = np.maximum(resampled.std(axis=1), MIN_STANDARD_ERROR)
    scores = (resampled.T - centres) / deviations
    level = min(max(confidence, MIN_QUANTILE), MAX_QUANTILE)
    expansion = _compute_student_quantile(confidence, block_count) / NormalDist().inv_cdf(level)
    below, above = np.quantile([-scores.min(axis=1), scores.max(axis=1)], level, axis=1)
    return Bounds(
        np.minimum(centres - expansion * below * deviations, values),
        np.maximum(centres + expansion * above * deviations, values),
    )


@lru_cache(maxsize=8)
def _draw_block_frequencies(period_count: int, block_count: int, seed: int) -> FloatArray:
    """Return the fraction of blocks that start at each period, (resamples, periods)."""
    shape = STUDENTIZED_RESAMPLE_COUNT, period_count
    starts = np.random.default_rng(seed).integers(period_count, size=(shape[0], block_count))
    flat_indices = starts + period_count * np.arange(shape[0])[:, None]
    return (
        np.bincount(flat_indices.ravel(), minlength=math.prod(shape)).reshape(shape) / block_count
    )


def _compute_student_quantile(level: float, count: int) -> float:
    """Return the quantile of a normal sample's mean over its biased standard error."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, level)) * math.sqrt(count / (count - 1))
