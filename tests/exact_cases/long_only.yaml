# Four stocks and an optional weight cap, starting from cash.
data: {sample: dow-2014, universe: [AAPL, INTC, JNJ, MSFT]}
backtest: {start: 2014-10-08, end: 2014-10-22, min_history: 90d}
policy:
  objective:
    alpha: {type: ReturnsForecast}
    risk: {type: FullCovariance, weight: 5}
    trading: {type: TransactionCost, a: 1e-4}
  constraints:
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    cap: {type: MaxWeights, limit: 0.4}
