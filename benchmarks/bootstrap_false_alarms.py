"""How often `attribute --bootstrap` stars any stock of a policy that trades a random signal.

    python -m benchmarks.bootstrap_false_alarms [--runs 200] [--stocks 8] [--budget N]

Returns are heavy-tailed with a mean of zero, so no stock has an expected share of the return or of
the Sharpe ratio. Exact shares are the hardest case, because no sampling error widens the test.
"""

import argparse
from collections import Counter

import cvxportfolio as cvx
import numpy as np
import pandas as pd

import portexplain
from benchmarks.synthetic import draw_heavy_tailed_returns, draw_noise_signals
from portexplain.problem import Term

HISTORY_ROWS = 5
METRICS = ("sharpe", "return")


def build_problem(seed: int, stock_count: int, period_count: int) -> portexplain.BacktestProblem:
    rng, shape = np.random.default_rng(seed), (HISTORY_ROWS + period_count + 1, stock_count)
    dates = pd.bdate_range("2010-01-04", periods=shape[0])
    stocks = [f"S{index}" for index in range(stock_count)]
    returns = pd.DataFrame(draw_heavy_tailed_returns(rng, stock_count, shape[0]), dates, stocks)
    signal = pd.DataFrame(1e-3 * draw_noise_signals(rng, shape), dates, stocks)
    market = portexplain.MarketData.from_frames(
        returns=returns, start=dates[HISTORY_ROWS], end=dates[-1], min_history="2D"
    )
    constraints = {
        "long_only": cvx.LongOnly(),
        "leverage": cvx.LeverageLimit(1),
        "cap": cvx.MaxWeights(4 / stock_count),
    }
    terms = {name: Term.from_object(each, is_optional=False) for name, each in constraints.items()}
    return portexplain.BacktestProblem.from_terms(
        market, {"alpha": cvx.ReturnsForecast(signal), **terms}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--stocks", type=int, default=8)
    parser.add_argument("--periods", type=int, default=126)
    parser.add_argument("--budget", type=int)
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.runs):
        problem = build_problem(seed, options.stocks, options.periods)
        result = portexplain.attribute(
            problem, metrics=METRICS, bootstrap=True, budget=options.budget, jobs=1, cache=False
        )
        for metric in METRICS:
            ranges = [player.bootstrap[metric] for player in result.players]
            counts[metric, "starred"] += any(each.significant for each in ranges)
            counts[metric, "uncorrected"] += any(each.low * each.high > 0 for each in ranges)
    print("metric  runs with a star  runs with a range that excludes zero")
    for metric in METRICS:
        starred, uncorrected = (counts[metric, key] for key in ("starred", "uncorrected"))
        print(f"{metric:6}  {starred / options.runs:16.1%}  {uncorrected / options.runs:36.1%}")


if __name__ == "__main__":
    main()
