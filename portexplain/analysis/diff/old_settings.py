"""Gives the new policy the old window, costs and annualization, on which `change` checks judge."""

import datetime
from collections.abc import Sequence

from portexplain.config.models import Spec
from portexplain.config.terms import Term
from portexplain.data.market import MarketData
from portexplain.errors import InputError
from portexplain.games.change.compare import with_charged_costs
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.versions import Versions, with_settings

FIXED_PATHS = ("backtest.start", "backtest.end", "backtest.costs", "backtest.periods_per_year")


def uses_old_settings(versions: Versions, old: Spec, pool: EnginePool) -> bool:
    """Test whether both `versions` already have the window, costs and annualization of `old`."""
    markets = pool.get_market(versions.old), pool.get_market(versions.new)
    has_same_calendar = old.backtest.rebalance == versions.new.backtest.rebalance
    return (
        not any(edit.path in FIXED_PATHS for _, edit in versions.iter_edits())
        and versions.old.charged_costs == pool.get_charged_costs(old)
        and _get_span(markets[0]) == _get_span(markets[1])
        and (has_same_calendar or old.backtest.periods_per_year is None)
    )


def apply_old_settings(old: Spec, new: Spec, pool: EnginePool) -> tuple[Spec, Spec]:
    """Return both versions with the window, the charged costs and `periods_per_year` of `old`."""
    # A stated `periods_per_year` counts the periods of one calendar, so it fits no other.
    has_same_calendar = old.backtest.rebalance == new.backtest.rebalance
    settings = {
        "start": old.backtest.start,
        "end": old.backtest.end,
        "periods_per_year": old.backtest.periods_per_year if has_same_calendar else None,
    }
    old_costs = pool.get_charged_costs(old)
    new_costs, stocks = old_costs, pool.get_market(new).stocks
    if set(stocks) != set(pool.get_market(old).stocks):
        new_costs = {
            name: _adapt_cost_to_stocks(term, pool.get_charged_costs(new), stocks)
            for name, term in new_costs.items()
        }
    old = with_settings(old, "backtest", costs=old_costs, **settings)
    new = with_settings(with_charged_costs(new, new_costs, old), "backtest", **settings)
    (old_start, old_end), (start, end) = (_get_span(pool.get_market(each)) for each in (old, new))
    if (start, end) == (old_start, old_end):
        return old, new
    # The data or the calendars differ. A holiday or a longer period may cut one period off.
    dates = pool.get_market(old).dates, pool.get_market(new).dates
    longest_period = max((each[1:] - each[:-1]).max() for each in dates)
    if max(start - old_start, old_end - end) > longest_period:
        raise InputError(
            f"{new.get_location('data')}: the data covers only {start} to {end} of the old "
            f"window, {old_start} to {old_end}."
        )
    span = {"start": max(start, old_start), "end": min(end, old_end)}
    return with_settings(old, "backtest", **span), with_settings(new, "backtest", **span)


def _get_span(market: MarketData) -> tuple[datetime.date, datetime.date]:
    return market.dates[0].date(), market.dates[-1].date()


def _adapt_cost_to_stocks(cost: Term, new_costs: dict[str, Term], stocks: Sequence[str]) -> Term:
    """Return `cost` for the new policy's stocks: one that enters has its rate in `new_costs`."""
    new_cost = next((each for each in new_costs.values() if each.type == cost.type), cost)
    arguments = {}
    for name, rates in cost.arguments.items():
        new_rates = new_cost.arguments.get(name)
        if isinstance(rates, dict) and isinstance(new_rates, dict):
            kept = {key: rate for key, rate in rates.items() if key in (*stocks, "default")}
            arguments[name] = kept if "default" in kept else new_rates | kept
    return cost.with_arguments(arguments)
