# The experiment of the paper "Explainable Sequential Optimization": 100 stocks from Yahoo, 30
# periods of model predictive control, a full covariance and six constraints. The paper names no
# tickers, dates, horizon or limits; those are ours, and the sectors are model-labelled.
# The first run downloads the prices, and later runs are offline.
data:
  yahoo: [
    AAPL, ABBV, ABT, ACN, ADBE, AIG, AMD, AMGN, AMT, AMZN, AVGO, AXP, BA, BAC, BKNG, BLK, BMY,
    BRK-B, C, CAT, CHTR, CL, CMCSA, COF, COP, COST, CRM, CSCO, CVS, CVX, DE, DHR, DIS, DOW, DUK,
    EMR, F, FDX, GD, GE, GILD, GM, GOOGL, GS, HD, HON, IBM, INTC, INTU, JNJ, JPM, KHC, KO, LIN,
    LLY, LMT, LOW, MA, MCD, MDLZ, MDT, MET, META, MMM, MO, MRK, MS, MSFT, NEE, NFLX, NKE, NVDA,
    ORCL, PEP, PFE, PG, PM, PNC, PYPL, QCOM, RTX, SBUX, SCHW, SO, SPG, T, TGT, TMO, TMUS, TSLA,
    TXN, UNH, UNP, UPS, USB, V, VZ, WFC, WMT, XOM
  ]
  since: 2021-01-01
backtest:
  start: 2024-01-02
  end: 2024-02-14
policy:
  horizon: 2
  objective:
    alpha: {type: ReturnsForecast}
    risk: {type: FullCovariance, weight: 5}
    trading: {type: TransactionCost, a: 5e-4}
  constraints:
    # As in the paper, only the stocks are players. Remove an `optional: false` to add a constraint.
    long_only: {type: LongOnly, optional: false}
    cash: {type: MinCashBalance, c_min: 50000, optional: false}
    leverage: {type: LeverageLimit, limit: 1}
    turnover: {type: TurnoverLimit, delta: 0.05, optional: false}
    cap: {type: MaxWeights, limit: 0.05, optional: false}
    sectors:
      type: FactorMaxLimit
      factor_exposure: {file: paper_sectors.csv}
      limit: 0.25
      optional: false
