"""Describes a cvxportfolio simulator and a window as the `backtest` section of a policy."""

import datetime
import logging
import numbers
from collections.abc import Mapping
from typing import Any

import cvxportfolio as cvx
import numpy as np
import pandas as pd

from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.io.objects.market import ServerTables
from portexplain.io.objects.options import DEFAULT_INITIAL_VALUE, ObjectOptions
from portexplain.problem.object_content import list_overridden_methods

_LOG = logging.getLogger(__name__)


def validate_simulator(simulator: Any) -> None:
    if not isinstance(simulator, cvx.MarketSimulator):
        raise InputError(
            "A cvxportfolio policy needs its simulator, as in attribute(policy, simulator), but "
            f"simulator is {'None' if simulator is None else 'a ' + type(simulator).__name__}."
        )
    if overridden := list_overridden_methods(simulator, cvx.MarketSimulator):
        raise InputError(
            f"{type(simulator).__name__} overrides {format_list(overridden)}, which portexplain's "
            "own simulator would not call. Pass a MarketSimulator, and express the change as one "
            "of its `costs`."
        )


def list_charged_costs(simulator: cvx.MarketSimulator) -> list[Any]:
    """Return the costs that `simulator` charges: of each class, only the last."""
    for cost in simulator.costs:
        if not isinstance(cost, cvx.estimator.SimulatorEstimator):
            raise InputError(
                f"simulator.costs holds a {type(cost).__name__}, which does not derive from "
                "cvxportfolio.costs.SimulatorCost. List each cost alone, without a multiplier."
            )
    by_class = {type(cost).__name__: cost for cost in simulator.costs}
    for cost in simulator.costs:
        if by_class[name := type(cost).__name__] is not cost:
            _LOG.warning("As in cvxportfolio, only the simulator's last %s is charged.", name)
    return list(by_class.values())


def resolve_window(
    server: ServerTables, options: ObjectOptions
) -> tuple[datetime.date, datetime.date]:
    """Return `start` and `end`, which default to the ends of the trading calendar."""
    start, end = (
        server.parse_date(name, server.calendar[index] if value is None else value)
        for name, value, index in (("start", options.start, 0), ("end", options.end, -1))
    )
    return start, end


def build_backtest_section(server: ServerTables, options: ObjectOptions) -> dict[str, Any]:
    """Return the `backtest` section, except for `costs`."""
    simulator = options.simulator
    start, end = resolve_window(server, options)
    has_volumes = server.volumes is not None
    return {
        "start": start,
        "end": end,
        **_describe_initial_portfolio(server, options),
        "min_history": server.min_history,
        "round_trades": bool(simulator.round_trades),
        "reject_trades_below": simulator.reject_trades_below,
        "max_fraction_liquidity": simulator.max_fraction_liquidity if has_volumes else None,
    }


def _describe_initial_portfolio(server: ServerTables, options: ObjectOptions) -> dict[str, Any]:
    value = options.initial_value
    if value is not None and not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
        raise InputError(f"initial_value must be a positive amount of money, not {value!r}.")
    if options.initial is None:
        return {"value": value or DEFAULT_INITIAL_VALUE}
    holdings = _parse_holdings(options.initial)
    total = float(holdings.sum())
    if not total > 0:
        raise InputError(f"initial must have a positive sum, cash included, not {total:g}.")
    if value is not None and not np.isclose(value, total):
        raise InputError(
            f"initial_value is {value:g}, but the holdings in initial sum to {total:g}. Give only "
            "initial, in money and with its cash."
        )
    cash_key = server.assets[-1]
    if unknown := [str(label) for label in holdings.index if label not in server.assets]:
        raise InputError(
            f"initial holds {format_list(unknown)}, which the simulator's data lacks. "
            f"Its cash key is {cash_key!r}."
        )
    weights = {
        str(stock): amount / total
        for stock, amount in holdings.items()
        if amount and stock != cash_key
    }
    return {"value": total, "initial": weights or "cash"}


def _parse_holdings(initial: Any) -> pd.Series:
    if not isinstance(initial, pd.Series | Mapping):
        raise InputError(
            f"initial must be a Series of holdings in money, not a {type(initial).__name__}."
        )
    holdings = pd.to_numeric(pd.Series(initial), errors="coerce").astype(float)
    for label in holdings.index[~np.isfinite(holdings.to_numpy())]:
        raise InputError(f"initial[{label!r}] must be a finite amount of money.")
    for label in holdings.index[holdings.index.duplicated()]:
        raise InputError(f"initial lists {label!r} more than once.")
    return holdings
