import inspect
import math

import cvxportfolio as cvx
import pytest

from portexplain.config import catalog
from portexplain.config.catalog import CATALOG
from portexplain.config.catalog_types import Default, DefaultForecaster, TermRole
from portexplain.config.manual import render_terms_page
from portexplain.config.scalars import parse_duration
from tests.support import REPO


def get_cvxportfolio_class(name):
    return getattr(cvx, name, None) or getattr(cvx.forecast, name)


def get_parameters(name):
    parameters = dict(inspect.signature(get_cvxportfolio_class(name)).parameters)
    if parameters.pop("kwargs", None):  # MarketNeutral hands them to its covariance
        parameters |= get_parameters("HistoricalFactorizedCovariance")
    return parameters


def to_catalog_default(default):
    if default is inspect.Parameter.empty:
        return Default.REQUIRED
    if isinstance(default, type | cvx.estimator.Estimator):
        return (default if isinstance(default, type) else type(default)).__name__
    return None if default == math.inf else default


def iter_estimators(parent):
    for child in vars(parent).values():
        if isinstance(child, cvx.estimator.Estimator):
            yield child
            yield from iter_estimators(child)


def test_catalog_covers_every_public_cvxportfolio_class():
    modules = (cvx.costs, cvx.risks, cvx.returns, cvx.policies, cvx.constraints)
    public = {name for module in modules for name in module.__all__}
    public |= {name for name in vars(cvx.forecast) if name.startswith("Historical")}
    assert public == CATALOG.keys() | catalog.ALIASES.keys() | catalog.UNAVAILABLE.keys()


@pytest.mark.parametrize("name", [*CATALOG, *catalog.ALIASES])
def test_arguments_and_defaults_match_cvxportfolio(name):
    catalog_arguments = CATALOG[catalog.ALIASES.get(name, name)].arguments
    assert {
        key: to_catalog_default(each.default) for key, each in get_parameters(name).items()
    } == {
        key: each.default.type if isinstance(each.default, DefaultForecaster) else each.default
        for key, each in catalog_arguments.items()
    }


def test_roles_follow_cvxportfolios_base_classes():
    bases = {
        TermRole.RETURN: cvx.ReturnsForecast,
        TermRole.COST: cvx.costs.Cost,
        TermRole.CONSTRAINT: cvx.constraints.Constraint,
        TermRole.BENCHMARK: cvx.policies.Policy,
    }
    for name, entry in CATALOG.items():
        matching_roles = (
            role for role, base in bases.items() if issubclass(get_cvxportfolio_class(name), base)
        )
        role = TermRole.BENCHMARK if entry.role is TermRole.RULE else entry.role
        assert next(matching_roles, None) is (role if role in bases else None), name


FORECASTER_DEFAULTS = [
    (name, key)
    for name, entry in CATALOG.items()
    for key, argument in entry.arguments.items()
    # These two defaults have no `rolling` parameter.
    if isinstance(argument.default, DefaultForecaster)
    and (name, key)
    not in [("FactorModelCovariance", "F_and_d_Forecaster"), ("MarketNeutral", "benchmark")]
]


@pytest.mark.parametrize(("name", "key"), FORECASTER_DEFAULTS)
def test_default_forecaster_has_the_rolling_window_in_the_catalog(name, key):
    expected = CATALOG[name].arguments[key].default
    term = get_cvxportfolio_class(name)(**{"b": 1} if name in catalog.TRADING_COSTS else {})
    [forecaster] = [each for each in iter_estimators(term) if type(each).__name__ == expected.type]
    assert forecaster.rolling == (
        parse_duration(expected.rolling) if expected.rolling else math.inf
    )


def test_the_reference_page_is_current():
    assert (REPO / "docs" / "terms.md").read_text(encoding="utf-8") == render_terms_page() + "\n"
