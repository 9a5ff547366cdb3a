# before.yaml with four edits: a faster signal, a higher cap, a turnover limit and no cash floor.
data:
  sample: dow-2014
backtest:
  start: 2014-07-15
  end: 2014-12-15
  min_history: 6mo
policy:
  objective:
    alpha: {type: ReturnsForecast, r_hat: {type: HistoricalMeanReturn, half_life: 60d}}
    risk: {type: FullCovariance, weight: 5}
    trading: {type: TransactionCost, a: 5e-4}
  constraints:
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    cap: {type: MaxWeights, limit: 0.2}
    turnover: {type: TurnoverLimit, delta: 0.1}
checks:
  - {metric: sharpe, change: total, min: 0, confidence: 0.95}
  - {metric: drawdown, change: "*", min: -0.01, confidence: 0.95}
