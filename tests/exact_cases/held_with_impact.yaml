# Four initial positions, frozen when absent, with market impact and an optional turnover limit.
data: {sample: dow-2014, universe: [AAPL, CAT, IBM, MRK]}
backtest:
  start: 2014-10-08
  end: 2014-10-22
  min_history: 90d
  initial: {AAPL: 0.1, CAT: 0.3, IBM: 0.25, MRK: 0.15}
  value: 1e8
policy:
  objective:
    alpha: {type: ReturnsForecast}
    risk: {type: FullCovariance, weight: 5}
    trading: {type: TransactionCost, a: 1e-4, b: 1}
  constraints:
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    turnover: {type: TurnoverLimit, delta: 0.02}
