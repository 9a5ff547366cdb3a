import math

import pytest

from portexplain.results.values import MetricInfo, Share


@pytest.mark.parametrize(
    ("value", "percent", "expected"),
    [
        (0.31234, False, "+0.312"),
        (-12.345678, False, "-12.35"),
        (-0.042, True, "-4.20%"),
        (0.0000123, True, "+0.00123%"),
        (-1e-13, True, "0.00%"),
        (math.nan, False, "n/a"),
    ],
)
def test_values_get_three_significant_digits_and_no_negative_zero(value, percent, expected):
    metric = MetricInfo(name="m", label="M", percent=percent)
    assert metric.format_value(value, signed=True) == expected


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (Share(value=-0.3, low=-0.4, high=-0.2), True),
        (Share(value=0.3, low=0.2, high=0.7), False),
        (Share.from_exact_value(1e-5), True),
        (Share.from_exact_value(1e-7), False),
    ],
)
def test_share_is_significant_beyond_its_half_width_and_solver_error(share, expected):
    assert share.is_significant == expected
