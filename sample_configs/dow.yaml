# A long-only Markowitz policy on 28 Dow stocks through the sell-off of October 2014 and the
# rebound. The data ships with cvxportfolio, so this runs offline.
data:
  sample: dow-2014
backtest:
  start: 2014-09-15
  end: 2014-11-28
  min_history: 6mo
policy:
  objective:
    alpha: {type: ReturnsForecast}
    risk: {type: FullCovariance, weight: 5}
    trading: {type: TransactionCost, a: 5e-4}
  constraints:
    # These two hold in every coalition.
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    # These four are players, beside the stocks.
    cap: {type: MaxWeights, limit: 0.15}
    sectors: {type: FactorMaxLimit, factor_exposure: {file: dow_sectors.csv}, limit: 0.3}
    turnover: {type: TurnoverLimit, delta: 0.05}
    cash: {type: MinCashBalance, c_min: 50000}
