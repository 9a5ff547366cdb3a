# Run it:    portexplain attribute THIS_FILE
# Check it:  portexplain validate THIS_FILE

data:
  sample: dow-2014                  # or prices: prices.csv, or yahoo: [AAPL, MSFT, JNJ]
  universe: [AAPL, CAT, DIS, INTC, JNJ, MRK, MSFT, UNH]
  # cash_rate: 0.02                 # a year; the sample has its own

backtest:
  start: 2014-09-02
  end: 2014-12-15
  rebalance: daily                  # weekly, monthly, quarterly, annual
  min_history: 90d                  # the history that a stock needs before it is traded

policy:
  # Return forecasts are added and the rest subtracted. `optional: true` makes a term a player.
  objective:
    alpha: {type: ReturnsForecast, r_hat: {type: HistoricalMeanReturn, half_life: 90d}}
    risk: {type: FullCovariance, weight: 5, optional: true}
    trading: {type: TransactionCost, a: 5e-4}    # 5 basis points of each trade
  # Constraints are players unless `optional: false`; LeverageLimit is not by default.
  constraints:
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    cap: {type: MaxWeights, limit: 0.25}
    turnover: {type: TurnoverLimit, delta: 0.1}

attribution:
  stocks: all                       # none, or a list
  metrics: [sharpe, return, drawdown]

# A failed check makes the command exit with 1. With `confidence`, only harm that can be told from
# noise fails: for a small edit, a fall in Sharpe of about 0.7 on three months, 0.35 on a year and
# 0.16 on five years; for a new signal, seven times that.
# checks:
#   - {metric: sharpe, min: 0.5}
#   - {metric: sharpe, change: total, min: 0, confidence: 0.95}   # in `portexplain diff`
