"""The default estimator on 74 stocks, against the values of much longer runs."""

import json

import numpy as np
import pytest

import portexplain
from tests.support import SHARED, needs_shared


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", ["all_74_long_only", "all_74_long_short"])
def test_shares_agree_with_the_reference(name):
    cases = SHARED / "cases"
    reference = json.loads((cases / "planned" / f"{name}.estimated.json").read_text())
    result = portexplain.attribute(cases / f"{name}.yaml", budget=4000, cache=False, jobs=1)
    frame = result.to_frame()
    for metric, reference_error in reference["rms_standard_error"].items():
        expected = np.array([reference["players"][player][metric] for player in frame.index])
        errors = np.abs(frame[metric] - expected)
        half_widths = frame[f"{metric}_high"] - frame[metric]
        assert np.mean(errors**2) < reference["shapiq_mse_at_4000"][metric]
        assert np.mean(errors <= np.hypot(half_widths, 2 * reference_error)) > 0.85
