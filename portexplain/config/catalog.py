"""The cvxportfolio classes that a policy file may name, with their arguments and defaults."""

from dataclasses import replace

from portexplain.config.catalog_types import (
    Argument,
    ArgumentKind,
    CatalogEntry,
    DefaultForecaster,
    TermRole,
)

_HISTORY = {
    "half_life": Argument(ArgumentKind.DURATION, "calendar time; else equal weights", None),
    "rolling": Argument(ArgumentKind.DURATION, "calendar time; else all past data", None),
}
_KELLY = Argument(
    ArgumentKind.FLAG, "whether to use the second moment E[r r'], not the covariance", True
)
_VOLUME_HAT = Argument(
    ArgumentKind.STOCKS,
    "money per period",
    DefaultForecaster("HistoricalMeanVolume", "1y"),
    0,
    vector_only=True,
)

_FRACTION = "fraction of portfolio value"
_WEIGHT = Argument(ArgumentKind.STOCKS, _FRACTION)
_MONEY = Argument(ArgumentKind.STOCKS, "money")
_EXPOSURES = Argument(ArgumentKind.EXPOSURES, "exposure of each stock to each factor")
_LOADING = Argument(ArgumentKind.FACTORS, "sum of weight times exposure")
_DATES = Argument(ArgumentKind.DATES, "rebalancing dates")
_AT_TIMES = {"limit": Argument(ArgumentKind.NUMBER, _FRACTION), "times": _DATES}


def _define_constraint(summary: str, **arguments: Argument) -> CatalogEntry:
    return CatalogEntry(TermRole.CONSTRAINT, summary, arguments)


_CONSTRAINTS = {
    "LongOnly": _define_constraint(
        "No short positions.",
        applies_to_cash=Argument(ArgumentKind.FLAG, "whether cash must be nonnegative too", False),
    ),
    "LeverageLimit": _define_constraint(
        "The sum of the absolute weights is at most `limit`.",
        limit=Argument(ArgumentKind.SCALAR, "multiple of portfolio value", minimum=0),
    ),
    "LongCash": _define_constraint("No borrowing of cash."),
    "MinCashBalance": _define_constraint(
        "Cash is at least `c_min`.", c_min=Argument(ArgumentKind.SCALAR, "money, not a fraction")
    ),
    "NoCash": _define_constraint("Fully invested: the weights sum to 1."),
    "DollarNeutral": _define_constraint("The weights sum to 0."),
    "FixedImbalance": _define_constraint(
        "The weights sum to `imbalance`.", imbalance=Argument(ArgumentKind.SCALAR, _FRACTION)
    ),
    "MarketNeutral": _define_constraint(
        "No beta to a benchmark, under the historical covariance.",
        benchmark=Argument(ArgumentKind.BENCHMARK, _FRACTION, DefaultForecaster("MarketBenchmark")),
        **_HISTORY,
        kelly=_KELLY,
    ),
    "MaxWeights": _define_constraint("Each weight is at most `limit`.", limit=_WEIGHT),
    "MinWeights": _define_constraint("Each weight is at least `limit`.", limit=_WEIGHT),
    "MaxHoldings": _define_constraint("Each position is worth at most `limit`.", limit=_MONEY),
    "MinHoldings": _define_constraint("Each position is worth at least `limit`.", limit=_MONEY),
    "MaxBenchmarkDeviation": _define_constraint(
        "Each weight less the benchmark's is at most `limit`.", limit=_WEIGHT
    ),
    "MinBenchmarkDeviation": _define_constraint(
        "Each weight less the benchmark's is at least `limit`, usually negative.", limit=_WEIGHT
    ),
    "MaxWeightsAtTimes": _define_constraint("`MaxWeights` on the given dates only.", **_AT_TIMES),
    "MinWeightsAtTimes": _define_constraint("`MinWeights` on the given dates only.", **_AT_TIMES),
    "TurnoverLimit": _define_constraint(
        "Half the sum of the absolute trades is at most `delta`.",
        delta=Argument(ArgumentKind.SCALAR, f"{_FRACTION} per period", minimum=0),
    ),
    "MaxTradeWeights": _define_constraint("Each trade is at most `limit`.", limit=_WEIGHT),
    "MinTradeWeights": _define_constraint(
        "Each trade is at least `limit`; a sale is negative.", limit=_WEIGHT
    ),
    "MaxTrades": _define_constraint("Each trade is worth at most `limit`.", limit=_MONEY),
    "MinTrades": _define_constraint(
        "Each trade is worth at least `limit`; a sale is negative.", limit=_MONEY
    ),
    "ParticipationRateLimit": _define_constraint(
        "Each trade is at most a fraction of the stock's expected volume.",
        volume_hat=_VOLUME_HAT,
        volumes=replace(_VOLUME_HAT, unit="an older name of `volume_hat`", default=None),
        max_fraction_of_volumes=Argument(
            ArgumentKind.STOCKS, "fraction of the value traded", 0.05, 0
        ),
    ),
    "NoTrade": _define_constraint(
        "One stock is not traded on the given dates.",
        asset=Argument(ArgumentKind.TICKER, "a stock"),
        periods=_DATES,
    ),
    "FactorMaxLimit": _define_constraint(
        "Each factor loading is at most `limit`.", factor_exposure=_EXPOSURES, limit=_LOADING
    ),
    "FactorMinLimit": _define_constraint(
        "Each factor loading is at least `limit`.", factor_exposure=_EXPOSURES, limit=_LOADING
    ),
    "FactorGrossLimit": _define_constraint(
        "Each factor loading of the absolute weights is at most `limit`.",
        factor_exposure=replace(_EXPOSURES, minimum=0),
        limit=replace(_LOADING, minimum=0),
    ),
    "FixedFactorLoading": _define_constraint(
        "Each factor loading equals `target`.", factor_exposure=_EXPOSURES, target=_LOADING
    ),
    "FactorNeutral": _define_constraint("Each factor loading is 0.", factor_exposure=_EXPOSURES),
}


_VARIANCES = Argument(
    ArgumentKind.STOCKS,
    "variance per period",
    DefaultForecaster("HistoricalVariance"),
    0,
    vector_only=True,
)
_SIGMA = Argument(
    ArgumentKind.COVARIANCE,
    "covariance per period",
    DefaultForecaster("HistoricalFactorizedCovariance"),
)
_TRADING = {
    "a": Argument(
        ArgumentKind.STOCKS, "fraction of the value traded; 1e-4 is 1 bp", 0.0, 0, nullable=True
    ),
    "b": Argument(ArgumentKind.STOCKS, "multiplier of the impact term; 1 is typical", None, 0),
    "volume_hat": _VOLUME_HAT,
    "sigma": Argument(
        ArgumentKind.STOCKS,
        "volatility per period",
        DefaultForecaster("HistoricalStandardDeviation", "1y"),
        0,
    ),
    "exponent": Argument(ArgumentKind.NUMBER, "power of the trade in the impact term", 1.5, 1),
    "c": Argument(
        ArgumentKind.STOCKS, "fraction of the value traded: paid on buys, earned on sells", None
    ),
}
_SHORT_FEES = Argument(ArgumentKind.STOCKS, "percent a year on short positions; 5 is 5%", None, 0)

_OBJECTIVE = {
    "ReturnsForecast": CatalogEntry(
        TermRole.RETURN,
        "The expected return of the holdings. Each signal can be a term, and a player, of its own.",
        {
            "r_hat": Argument(
                ArgumentKind.STOCKS,
                "return per period",
                DefaultForecaster("HistoricalMeanReturn"),
                is_signal=True,
            ),
            "decay": Argument(
                ArgumentKind.NUMBER, "factor per step of the planning horizon", 1.0, 0
            ),
        },
    ),
    "ReturnsForecastError": CatalogEntry(
        TermRole.COST,
        "The worst-case error of the return forecast on the active weights.",
        {
            "deltas": Argument(
                ArgumentKind.STOCKS,
                "return per period",
                DefaultForecaster("HistoricalMeanError"),
                0,
                vector_only=True,
            )
        },
    ),
    "FullCovariance": CatalogEntry(
        TermRole.COST, "The variance of the active weights.", {"Sigma": _SIGMA}
    ),
    "DiagonalCovariance": CatalogEntry(
        TermRole.COST, "That variance without correlations.", {"sigma_squares": _VARIANCES}
    ),
    "FactorModelCovariance": CatalogEntry(
        TermRole.COST,
        "That variance under a factor model: yours, given as `F` and `d`, or a fitted one.",
        {
            "F": Argument(ArgumentKind.LOADINGS, "exposure of each stock to each factor", None),
            "d": replace(_VARIANCES, unit="specific variance per period", default=None),
            "Sigma_F": Argument(
                ArgumentKind.FACTOR_COVARIANCE,
                "factor covariance per period; else the identity",
                None,
            ),
            "num_factors": Argument(ArgumentKind.COUNT, "factors to fit", 1, 1),
            "Sigma": replace(_SIGMA, unit="covariance to fit; `null` fits by SVD", nullable=True),
            "F_and_d_Forecaster": Argument(
                ArgumentKind.FACTOR_FORECAST,
                "the fit that replaces `Sigma`",
                DefaultForecaster("HistoricalLowRankCovarianceSVD"),
            ),
        },
    ),
    "RiskForecastError": CatalogEntry(
        TermRole.COST, "The worst-case error of the covariance.", {"sigma_squares": _VARIANCES}
    ),
    "WorstCaseRisk": CatalogEntry(
        TermRole.COST,
        "The largest of several risk models, each of which may have a `weight`.",
        {"riskmodels": Argument(ArgumentKind.COSTS, "terms")},
    ),
    "TransactionCost": CatalogEntry(TermRole.COST, "Spread and market impact.", _TRADING),
    "StocksTransactionCost": CatalogEntry(
        TermRole.COST,
        "Spread, a commission per share and market impact. The defaults need prices and volumes.",
        {
            **_TRADING,
            "pershare_cost": Argument(
                ArgumentKind.STOCKS, "money per share", 0.005, 0, nullable=True
            ),
            "b": replace(_TRADING["b"], default=1.0, nullable=True),
            "window_sigma_est": Argument(
                ArgumentKind.COUNT, "periods; an older form of `sigma`", None, 2
            ),
            "window_volume_est": Argument(
                ArgumentKind.COUNT, "periods; an older form of `volume_hat`", None, 1
            ),
        },
    ),
    "HoldingCost": CatalogEntry(
        TermRole.COST,
        "Fees on positions, less dividends.",
        {
            "short_fees": _SHORT_FEES,
            "long_fees": Argument(ArgumentKind.STOCKS, "percent a year on long positions", None, 0),
            "dividends": Argument(
                ArgumentKind.STOCKS, "fraction per period, if prices omit them", None
            ),
            "periods_per_year": Argument(
                ArgumentKind.NUMBER, "periods; else from the dates", None, 1
            ),
        },
    ),
    "StocksHoldingCost": CatalogEntry(
        TermRole.COST, "A borrow fee.", {"short_fees": replace(_SHORT_FEES, default=5.0)}
    ),
    "SoftConstraint": CatalogEntry(
        TermRole.COST,
        "The violation of a constraint; `weight` is the penalty per unit.",
        {"constraint": Argument(ArgumentKind.CONSTRAINT, "a term")},
    ),
}

_MOMENTS = {**_HISTORY, "kelly": _KELLY}
_FORECASTERS = {
    "HistoricalMeanReturn": CatalogEntry(
        TermRole.STOCK_FORECAST, "The mean past return.", _HISTORY
    ),
    "HistoricalVariance": CatalogEntry(
        TermRole.STOCK_FORECAST, "The variance of past returns.", _MOMENTS
    ),
    "HistoricalStandardDeviation": CatalogEntry(
        TermRole.STOCK_FORECAST, "Their volatility.", _MOMENTS
    ),
    "HistoricalMeanError": CatalogEntry(
        TermRole.STOCK_FORECAST,
        "The standard error of the mean return.",
        {**_HISTORY, "kelly": replace(_KELLY, default=False)},
    ),
    "HistoricalMeanVolume": CatalogEntry(
        TermRole.STOCK_FORECAST, "The mean value traded.", _HISTORY
    ),
    "HistoricalCovariance": CatalogEntry(
        TermRole.COVARIANCE_FORECAST, "The covariance of past returns.", _MOMENTS
    ),
    "HistoricalFactorizedCovariance": CatalogEntry(
        TermRole.COVARIANCE_FORECAST, "The same covariance, held as its square root.", _MOMENTS
    ),
    "HistoricalLowRankCovarianceSVD": CatalogEntry(
        TermRole.FACTOR_FORECAST,
        "Factors from the singular vectors of past returns.",
        {
            "num_factors": Argument(ArgumentKind.COUNT, "factors to fit", minimum=1),
            "svd_iters": Argument(
                ArgumentKind.COUNT, "iterations of imputing missing returns", 10, 1
            ),
            "svd": Argument(ArgumentKind.TEXT, "only `numpy` exists", "numpy"),
        },
    ),
    "AnnualizedVolatility": CatalogEntry(
        TermRole.RISK_LIMIT,
        "A volatility or tracking error as the `max` of a risk model.",
        {
            "annualized_vol": Argument(
                ArgumentKind.SCALAR, "a year; 0.12 is 12%", minimum=0, maximum=2
            )
        },
    ),
}

_BENCHMARKS = {
    "AllCash": CatalogEntry(TermRole.BENCHMARK, "Cash: risk is absolute."),
    "Uniform": CatalogEntry(
        TermRole.BENCHMARK,
        "Equal weights.",
        {"leverage": Argument(ArgumentKind.NUMBER, "sum of the weights", 1.0)},
    ),
    "MarketBenchmark": CatalogEntry(
        TermRole.BENCHMARK,
        "Weights in proportion to value traded, or to any size that you give.",
        {"mean_volume_forecast": _VOLUME_HAT},
    ),
    "FixedWeights": CatalogEntry(
        TermRole.BENCHMARK,
        "The weights given, with the remainder in cash. As `policy.rule`, it trades only on the "
        "dates of a dated file.",
        {"target_weights": Argument(ArgumentKind.WEIGHTS, "fraction of portfolio value")},
    ),
    "RankAndLongShort": CatalogEntry(
        TermRole.BENCHMARK,
        "Long the stocks with the highest signal and short those with the lowest.",
        {
            "signal": Argument(ArgumentKind.STOCKS, "any score", vector_only=True, is_signal=True),
            "num_long": Argument(ArgumentKind.COUNT, "stocks", 1, 1),
            "num_short": Argument(ArgumentKind.COUNT, "stocks", 1, 0),
            "target_leverage": Argument(ArgumentKind.SCALAR, "sum of the absolute weights", 1.0, 0),
        },
    ),
}

_TARGET = Argument(ArgumentKind.WEIGHTS, f"{_FRACTION}; no dates")
_RULES = {
    "Hold": CatalogEntry(TermRole.RULE, "Never trades: holds `backtest.initial`."),
    "FixedTrades": CatalogEntry(
        TermRole.RULE,
        "Makes the trades given, against cash.",
        {"trades_weights": Argument(ArgumentKind.SCHEDULE, f"{_FRACTION}; a sale is negative")},
    ),
    "PeriodicRebalance": CatalogEntry(
        TermRole.RULE,
        "Trades to `target` on the given dates, and holds in between.",
        {"target": _TARGET, "rebalancing_times": _DATES},
    ),
    "ProportionalRebalance": CatalogEntry(
        TermRole.RULE,
        "Trades in equal steps, so as to hold `target` on each of the given dates.",
        {"target": _TARGET, "target_matching_times": _DATES},
    ),
    "ProportionalTradeToTargets": CatalogEntry(
        TermRole.RULE,
        "Trades in equal steps, so as to hold each row of a dated file on its date.",
        {"targets": Argument(ArgumentKind.SCHEDULE, f"{_FRACTION}; needs dates")},
    ),
    "AdaptiveRebalance": CatalogEntry(
        TermRole.RULE,
        "Trades to `target` whenever the weights are further from it than `tracking_error`.",
        {
            "target": Argument(ArgumentKind.BENCHMARK, _FRACTION),
            "tracking_error": Argument(
                ArgumentKind.SCALAR, "Euclidean distance of the weights, cash included", minimum=0
            ),
        },
    ),
}

CATALOG = _OBJECTIVE | _CONSTRAINTS | _FORECASTERS | _BENCHMARKS | _RULES

ALIASES = {
    "TcostModel": "TransactionCost",
    "HcostModel": "HoldingCost",
    "FullSigma": "FullCovariance",
    "FactorModel": "FactorModelCovariance",
    "SellAll": "AllCash",
}

TRADING_COSTS = ("TransactionCost", "StocksTransactionCost")
HOLDING_COSTS = ("HoldingCost", "StocksHoldingCost")

MAX = Argument(
    ArgumentKind.RISK_LIMIT, "the unit of the term; a risk model's is variance per period"
)
BENCHMARK = Argument(ArgumentKind.BENCHMARK, "fraction of portfolio value")
RULE = Argument(ArgumentKind.RULE, "a term")
# The argument of FixedWeights as `policy.rule`. A benchmark needs weights on every date.
TRADED_WEIGHTS = Argument(ArgumentKind.SCHEDULE, _FRACTION)

# The rest of cvxportfolio's classes, and why a policy file cannot name them.
UNAVAILABLE = {
    "CashReturn": "`policy.include_cash_return` adds the return on cash; `data.cash_rate` sets it",
    **dict.fromkeys(
        (
            "SinglePeriodOptimization",
            "MultiPeriodOptimization",
            "SinglePeriodOpt",
            "MultiPeriodOpt",
        ),
        "the `policy` section is that optimiser; `policy.horizon` sets its steps",
    ),
}
