# Two stocks, a budget for one, two months: every number can be checked on paper.
#
# A earns +5% and then -1%; B earns +4% and then -2%. The policy puts everything into the stock
# with the higher forecast, so it holds B only when A is absent.
#
#   present   holds   return (mean x 12)
#   none      cash     0%
#   A         A       24%
#   B         B       12%
#   A and B   A       24%
#
# A share is a player's marginal contribution, averaged over the two permutations:
#   A: (24 + 12) / 2 = 18%
#   B: (12 +  0) / 2 =  6%, though the policy as written never holds it.
data:
  prices: by_hand.csv
backtest:
  start: 2024-03-28
  end: 2024-05-31
  rebalance: monthly
  min_history: 2mo
policy:
  objective:
    alpha: {type: ReturnsForecast, r_hat: {A: 0.02, B: 0.01}}
  constraints:
    long_only: {type: LongOnly, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
attribution:
  metrics: [return, sharpe, drawdown]
