"""The cost of selling stocks that leave the index, which cvxportfolio would omit."""

import pandas as pd

from portexplain.data.adapter import MarketDataAdapter
from portexplain.problem import BacktestProblem
from portexplain.problem.cvxportfolio_internals import TotalSimulatorCost


def compute_exit_cost(
    problem: BacktestProblem, period: int, sales: pd.Series, holdings: pd.Series
) -> float:
    """Return the charged costs of `sales` less those of no trade, in money.

    Args:
        sales: The trades in the stocks that leave the index in `period`, in money.
        holdings: Of the remaining stocks and then cash, after those trades.
    """
    market = problem.market.market_with_exits
    adapter, dates = MarketDataAdapter(market), market.dates[period:]
    past_returns, returns, past_volumes, volumes, prices = adapter.serve(dates[0])
    universe, value = returns.index, sum(holdings)
    trades = sales.reindex(universe, fill_value=0.0)
    trades.iloc[-1] = -sales.sum()
    holdings = holdings.reindex(universe, fill_value=0.0)
    cost = TotalSimulatorCost([term.build(market) for term in problem.simulation.costs.values()])
    cost.initialize_estimator_recursive(universe=universe, trading_calendar=dates)
    with_sales, without_sales = (
        cost.simulate_recursive(
            t=dates[0],
            t_next=dates[1],
            u=trade,
            h_plus=holdings,
            past_returns=past_returns,
            current_returns=returns,
            past_volumes=past_volumes,
            current_volumes=volumes,
            current_prices=prices,
            current_weights=(holdings - trades) / value,
            current_portfolio_value=value,
        )
        for trade in (trades, 0 * trades)
    )
    cost.finalize_estimator_recursive()
    return float(with_sales - without_sales)
