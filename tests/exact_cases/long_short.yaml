# Three stocks, an optional cost that is charged even when absent, and a `when_off` leverage limit.
data: {sample: dow-2014, universe: [CAT, INTC, UNH]}
backtest: {start: 2014-10-08, end: 2014-10-22, min_history: 90d}
policy:
  objective:
    alpha: {type: ReturnsForecast}
    risk: {type: FullCovariance, weight: 2}
    trading: {type: TransactionCost, a: 2e-4, optional: true}
  constraints:
    leverage: {type: LeverageLimit, limit: 1, when_off: {limit: 2}}
