# A trading rule in place of an optimization: hold 28 Dow stocks in equal weights, and rebalance
# only when the weights have drifted. The data ships with cvxportfolio, so this runs offline.
data:
  sample: dow-2014
backtest:
  start: 2014-09-15
  end: 2014-11-28
  min_history: 6mo
  initial: equal
  costs:
    trading: {type: TransactionCost, a: 5e-4}
policy:
  rule:
    type: AdaptiveRebalance
    target: {type: Uniform}
    tracking_error: 0.005
attribution:
  absent: excluded
