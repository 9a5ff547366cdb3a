"""Tests shares against both the market's noise and the estimator's sampling error."""

import numpy as np

from portexplain.analysis.records import extract_share
from portexplain.games.confidence import Bounds
from portexplain.shapley.interface import Estimate


def find_significant_rows(estimate: Estimate, column: int, bounds: Bounds | None) -> list[bool]:
    """Test, for each share in `column`, whether `bounds` exclude zero by its margin of error.

    Every resample carries the same sampling error, so `bounds` alone do not include it.
    """
    margins = [extract_share(estimate, row, column).margin for row in range(len(estimate.values))]
    if bounds is None:
        return [False] * len(margins)
    return [bool(each) for each in np.maximum(bounds.low, -bounds.high) > margins]
