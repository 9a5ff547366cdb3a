"""Describes a cvxportfolio object as the `{type: ...}` mapping that builds an equal one."""

import datetime
import numbers
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from cvxportfolio.constraints.base_constraints import CostInequalityConstraint

from portexplain.config.catalog import ALIASES, CATALOG, MAX
from portexplain.config.catalog_types import Argument, ArgumentKind
from portexplain.config.errors import ConfigError
from portexplain.config.mapping_document import convert_mapping
from portexplain.config.python_object import PythonObject
from portexplain.config.term_parser import RULE, TermParser, TermSection, get_nested_section
from portexplain.io.objects.labels import OriginalLabels
from portexplain.io.objects.market import ServerTables, convert_to_dates
from portexplain.io.objects.tables import InexpressibleError, convert_table, list_factors
from portexplain.problem.cvxportfolio_internals import (
    get_constructor_arguments,
    has_cvxpy_parameter,
    is_time_series,
    iterate_summands,
    unwrap_data,
)
from portexplain.problem.object_content import (
    compute_content_digest,
    copy_object,
    is_builtin,
    list_source_files,
    runs_custom_code,
)
from portexplain.problem.policy_objects import EstimatedWeights

type TermDocument = dict[str, Any]

# The rules that hold a table of weights by date: its type in the catalog, and its argument.
_SCHEDULES = {
    cvx.FixedWeights: ("FixedWeights", "target_weights"),
    cvx.PeriodicRebalance: ("FixedWeights", "target_weights"),
    cvx.FixedTrades: ("FixedTrades", "trades_weights"),
    cvx.ProportionalRebalance: ("ProportionalTradeToTargets", "targets"),
    cvx.ProportionalTradeToTargets: ("ProportionalTradeToTargets", "targets"),
}


class TermDescriber:
    """Describes the objects that run on one simulator."""

    def __init__(self, server: ServerTables, start: datetime.date, end: datetime.date) -> None:
        self.server = server
        self._labels = OriginalLabels(server.timestamps, server.assets)
        window = self._labels.dates.slice_indexer(pd.Timestamp(start), pd.Timestamp(end))
        self._trades = server.timestamps[window][:-1]

    def describe_term(
        self, template: Any, section: TermSection, is_return: bool = False
    ) -> TermDocument:
        """Return the catalog's description of `template`, or else one that holds a copy of it."""
        try:
            document = self._describe_object(template)
            TermParser().parse_term(convert_mapping(document), section)
        except InexpressibleError, ConfigError:
            return self.wrap_object(template, is_return)
        return document

    def describe_benchmark(self, benchmark: Any) -> TermDocument:
        if isinstance(benchmark, EstimatedWeights):
            with suppress(InexpressibleError):
                weights = unwrap_data(benchmark.weights)[0]
                table = convert_table(weights, ArgumentKind.WEIGHTS, self.server, ())
                return {"type": "FixedWeights", "target_weights": table}
        return self.describe_term(benchmark, get_nested_section(ArgumentKind.BENCHMARK))

    def describe_rule(self, policy: Any) -> TermDocument:
        """Describe a policy that does not optimize."""
        name, key = _SCHEDULES.get(type(policy), ("", ""))
        schedule, is_extended = unwrap_data(getattr(policy, key, None))
        if not is_time_series(schedule):
            return self.describe_term(policy, RULE)
        # cvxportfolio skips a row between two trades, except as a target to trade towards.
        is_traded = schedule.index.isin(self.server.timestamps)
        if not is_extended and (key != "targets" or is_traded.all()):
            with suppress(InexpressibleError):
                table = convert_table(schedule[is_traded], ArgumentKind.SCHEDULE, self.server, ())
                return {"type": name, key: table}
        return self.wrap_object(policy)

    def wrap_object(self, template: Any, is_return: bool = False) -> TermDocument:
        """Return a description whose `type` is a copy of `template`."""
        template = copy_object(template)
        labels = self._labels
        digest, is_cacheable = compute_content_digest(
            [template, is_return, labels.timestamps, labels.assets]
        )
        python_object = PythonObject(
            reference=f"{type(template).__module__}:{type(template).__name__}",
            digest=digest,
            sources={},
            template=template,
            adapt=labels.adapt_object,
            is_return=is_return,
            is_custom=runs_custom_code(template),
            is_cacheable=is_cacheable,
            files=list_source_files(template),
        )
        return {"type": python_object}

    def _describe_object(self, template: Any) -> TermDocument:
        if type(template) is CostInequalityConstraint:
            limit = self._describe_argument(template.value, MAX, ())
            return self._describe_object(template.cost) | {"max": limit}
        name = ALIASES.get(type(template).__name__, type(template).__name__)
        if not is_builtin(template) or name not in CATALOG or self._skips_trades(template):
            raise InexpressibleError
        given = get_constructor_arguments(template)
        document: TermDocument = {"type": name}
        factors: list[str] = []
        for key, argument in CATALOG[name].arguments.items():
            if key in given:
                value = document[key] = self._describe_argument(given[key], argument, factors)
                if isinstance(value, pd.DataFrame):
                    factors = factors or list_factors(value, argument.kind)
        return document

    def _describe_argument(self, given: Any, argument: Argument, factors: Sequence[str]) -> Any:
        kind = argument.kind
        value, is_extended = unwrap_data(given)
        if kind is ArgumentKind.DURATION:
            return _describe_duration(value)
        if kind is ArgumentKind.DATES:
            return self._list_dates(value)
        if kind is ArgumentKind.COSTS:
            return [self._describe_weighted(cost) for cost in value]
        if value is None or isinstance(value, str | numbers.Real | np.bool_):
            return value
        if hasattr(value, "values_in_time"):
            return self._describe_nested(value, has_cvxpy_parameter(given), kind)
        table = convert_table(value, kind, self.server, factors)
        return {"file": table, "extend": True} if is_extended and argument.is_signal else table

    def _skips_trades(self, template: Any) -> bool:
        """On a date that its table omits, FixedWeights returns the portfolio's current weights."""
        if not isinstance(template, cvx.FixedWeights):
            return False
        data, is_extended = unwrap_data(template.target_weights)
        return is_time_series(data) and not (is_extended or self._trades.isin(data.index).all())

    def _describe_nested(self, estimator: Any, is_parameter: bool, kind: ArgumentKind) -> Any:
        try:
            return self._describe_object(estimator)
        except InexpressibleError:
            # The shape of a parameter, and the members of a constraint, depend on the object.
            if is_parameter or kind in (ArgumentKind.CONSTRAINT, ArgumentKind.BENCHMARK):
                raise
            return self.wrap_object(estimator)

    def _describe_weighted(self, cost: Any) -> TermDocument:
        (item, weight), *others = iterate_summands(cost)
        if others:
            raise InexpressibleError
        return self._describe_object(item) | {"weight": weight}

    def _list_dates(self, times: Any) -> list[datetime.date]:
        """Return the dates on which cvxportfolio finds its timestamp in `times`."""
        timestamps = self.server.timestamps
        return list(convert_to_dates(timestamps[[t in times for t in timestamps]]).date)


def _describe_duration(value: Any) -> datetime.timedelta | None:
    if isinstance(value, float) and value == np.inf:
        return None
    if not isinstance(value, pd.Timedelta):
        raise InexpressibleError
    return value
