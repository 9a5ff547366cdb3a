# A policy before a pull request; after.yaml is the same policy with four edits.
#   portexplain diff sample_configs/before.yaml sample_configs/after.yaml
data:
  sample: dow-2014
backtest:
  start: 2014-07-15
  end: 2014-12-15
  min_history: 6mo
policy:
  objective:
    alpha: {type: ReturnsForecast}
    risk: {type: FullCovariance, weight: 5}
    trading: {type: TransactionCost, a: 5e-4}
  constraints:
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    cap: {type: MaxWeights, limit: 0.1}
    cash: {type: MinCashBalance, c_min: 50000}
checks:
  - {metric: sharpe, change: total, min: 0, confidence: 0.95}
  - {metric: drawdown, change: "*", min: -0.01, confidence: 0.95}
