"""Policy text for tests, with known line numbers."""

import pytest

from portexplain.config import parse_spec
from portexplain.errors import InputError

OBJECTIVE_LINE, CONSTRAINT_LINE = 7, 10


def make_policy_text(
    objective="", constraint="", data="", backtest="", policy="", extra_sections=""
):
    return f"""\
data: {{prices: prices.csv, {data}}}
backtest: {{start: 2021-06-01, end: 2021-06-15, min_history: 90d, {backtest}}}
policy:
  objective:
    alpha: {{type: ReturnsForecast}}
    risk: {{type: FullCovariance, weight: 5}}
    {objective and "mine: " + objective}
  constraints:
    leverage: {{type: LeverageLimit, limit: 1}}
    {constraint and "mine: " + constraint}
  {policy}
{extra_sections}
"""


def make_spec(directory=None, **parts):
    return parse_spec(
        make_policy_text(**parts), directory / "policy.yaml" if directory else "policy.yaml"
    )


def get_error_message(text):
    with pytest.raises(InputError) as raised:
        parse_spec(text)
    return str(raised.value)
