"""Classifies stocks by whether the policy as written holds them."""

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.games.metrics import IDLE_POSITION_TOLERANCE
from portexplain.results.shares import Position

# A position is negligible if its root mean square is below both this weight and this fraction of
# the mean position, so that the small members of a broad index still count as held.
MAX_NEGLIGIBLE_WEIGHT = 0.001
MAX_NEGLIGIBLE_RATIO = 0.1


def classify_positions(
    weights: FloatArray, baseline_weights: FloatArray, benchmark_weights: FloatArray | None
) -> list[Position]:
    """Return each stock's class. All arguments are post-trade, of shape (periods, stocks).

    Args:
        baseline_weights: Those of the empty coalition, in which a frozen stock keeps its position.
        benchmark_weights: Under `absent: benchmark`, which makes a position an active weight.
    """
    sizes = np.abs(weights if benchmark_weights is None else weights - benchmark_weights)
    largest = sizes.max(axis=0)
    is_nonzero = largest > IDLE_POSITION_TOLERANCE
    mean_size = sizes.sum(axis=1).mean() / max(is_nonzero.sum(), 1)
    threshold = min(MAX_NEGLIGIBLE_WEIGHT, MAX_NEGLIGIBLE_RATIO * mean_size)
    is_held = is_nonzero & (np.sqrt(np.mean(sizes**2, axis=0)) >= threshold)
    is_closed = np.abs(baseline_weights[0]) > np.maximum(2 * sizes[0], IDLE_POSITION_TOLERANCE)
    conditions = [is_held, is_closed & (benchmark_weights is None), is_nonzero]
    positions: list[Position] = np.select(
        conditions, ["held", "closed", "negligible"], "never_held"
    ).tolist()
    return positions
