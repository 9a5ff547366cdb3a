"""The findings on the market itself: an omitted last period, and held stocks that are delisted."""

from collections.abc import Iterator

from portexplain.arrays import FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.interface import Coalitions, OutputFlags
from portexplain.formatting import format_list
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.metrics import IDLE_POSITION_TOLERANCE


def describe_market(market: MarketData, weights: FloatArray | None) -> Iterator[str]:
    """Yield the findings.

    Args:
        weights: The post-trade weights, of shape (periods, stocks). None omits the delistings.
    """
    if market.omitted_until is not None:
        yield (
            f"The span from {market.dates[-1]:%Y-%m-%d} to {market.omitted_until:%Y-%m-%d} is "
            f"omitted, because it is not a whole {market.rebalance} period. To include it, move "
            "`end` to that period's last row."
        )
    if weights is None:
        return
    held = []
    for stock, date, period in market.delistings:
        weight = weights[period, market.stocks.index(stock)]
        if abs(weight) > IDLE_POSITION_TOLERANCE:
            held.append((abs(weight), f"{stock} on {date:%Y-%m-%d} (weight {weight:.1%})"))
    if held:
        descriptions = [description for _, description in sorted(held, reverse=True)]
        yield (
            f"Held when its prices end: {format_list(descriptions)}. Such a stock earns "
            f"`data.delisting_return`, which is {market.delisting_return * 100:g}%, "
            "and becomes cash."
        )


def describe_policy_market(cached_engine: CachedEngine, interrupted: bool) -> Iterator[str]:
    """As `describe_market`, with one backtest of the whole policy if a stock is delisted."""
    market, weights = cached_engine.market, None
    if market.delistings and not interrupted:
        coalition = Coalitions.make_grand_coalition(cached_engine.problem)
        weights = cached_engine.run(coalition, OutputFlags.DETAIL).weights
    return describe_market(market, None if weights is None else weights[0])
