"""The metrics, as plain functions of a batch of backtests. N is the periods per year."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from typing import Self

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.interface import Backtests, OutputFlags
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_suggestion
from portexplain.games.span import EvaluationSpan, subtract_mean
from portexplain.problem import BacktestProblem

# The shortest part that a window is cut into: one period has no standard deviation.
MIN_PERIODS = 2
CVAR_TAIL = 0.05
RISK_AVERSION = 3.0
# Floors on denominators, so that a coalition without losses has a finite payoff.
MIN_DOWNSIDE_FRACTION = 0.1  # of the standard deviation
MIN_DRAWDOWN = 1e-3
MIN_RISK = 1e-10
# Of the policy's own risk, so that a barely invested coalition earns little of a stock's ratio.
MIN_RISK_FRACTION = 0.01
# A portfolio whose absolute weights never exceed this is idle: its excess returns are noise.
IDLE_POSITION_TOLERANCE = 1e-6
# Keeps the ratio to a benchmark that loses everything finite.
MIN_BENCHMARK_GROSS_RETURN = 1e-12


@dataclass(frozen=True)
class ReferenceReturns:
    """The returns that metrics subtract from the portfolio's, and the floors of their ratios."""

    cash: FloatArray  # (periods,)
    benchmark: FloatArray | None  # (periods,); None if no metric needs it
    periods_per_year: float
    min_annual_risks: Mapping[str, float] = field(default_factory=dict)  # by metric
    by_row: ReferenceReturns | None = None  # None if each period is one row of the data
    # As in `EvaluationSpan`, whose first and last periods may be partial.
    relative_lengths: FloatArray | None = None
    trading_scale: float = 1.0

    @classmethod
    def from_problem(cls, problem: BacktestProblem, metrics: Iterable[str]) -> Self:
        """Return the series of the problem's span, with a benchmark only if `metrics` need it."""
        market, benchmark, row_benchmark = problem.market, None, None
        if problem.strategy.metric_benchmark is None:
            benchmark, row_benchmark = market.period_cash, market.row_cash
        elif any(METRICS[name].needs_benchmark for name in metrics):
            benchmark, row_benchmark = compute_benchmark_returns(problem)
        span, by_row = EvaluationSpan.from_problem(problem), None
        rows = slice(span.rows.start, span.rows.stop)
        if benchmark is not None and row_benchmark is not None:
            benchmark = span.slice_returns(benchmark, row_benchmark)
            row_benchmark = row_benchmark[rows]
        if market.row_returns is not None:
            by_row = cls(
                market.row_cash[rows],
                row_benchmark,
                len(span.rows) / span.years,
                trading_scale=span.trading_scale,
            )
        return cls(
            span.slice_returns(market.period_cash, market.row_cash),
            benchmark,
            span.periods_per_year,
            by_row=by_row,
            relative_lengths=span.relative_lengths,
            trading_scale=span.trading_scale,
        )

    def with_risk_floors(self, policy_backtest: Backtests, metrics: Iterable[str]) -> Self:
        """Floor the denominator of each ratio among `metrics` by that of `policy_backtest`."""
        inputs, scale = MetricInputs(policy_backtest, self), np.sqrt(self.periods_per_year)
        floors = {
            name: MIN_RISK_FRACTION * scale * float(RATIO_RISKS[name](inputs)[0])
            for name in metrics
            if name in RATIO_RISKS
        }
        return replace(self, min_annual_risks=floors)

    def get_benchmark(self) -> FloatArray:
        if self.benchmark is None:
            raise ValueError("A metric that reads the benchmark must set needs_benchmark=True.")
        return self.benchmark

    @cached_property
    def benchmark_path(self) -> FloatArray:
        """The benchmark's value on every row of the data, starting at 1, (1 + rows,)."""
        gross_returns = 1 + (self.by_row or self).get_benchmark()
        return np.append(1.0, np.maximum(gross_returns, MIN_BENCHMARK_GROSS_RETURN).cumprod())


class MetricInputs:
    """Series of shape (coalitions, periods), and their reductions over the periods."""

    def __init__(self, backtests: Backtests, reference_returns: ReferenceReturns) -> None:
        self.backtests, self.reference_returns = backtests, reference_returns
        # Contiguous rows are summed in one order, whatever batch they are in.
        self.returns = np.ascontiguousarray(backtests.returns)
        self.period_count = self.returns.shape[1]
        self.periods_per_year = reference_returns.periods_per_year
        self.is_invested = backtests.max_position > IDLE_POSITION_TOLERANCE

    @cached_property
    def excess_returns(self) -> FloatArray:
        excess_returns = self.returns - self.reference_returns.cash
        excess_returns[~self.is_invested] = 0.0
        return excess_returns

    @cached_property
    def active_returns(self) -> FloatArray:
        cash, benchmark = self.reference_returns.cash, self.reference_returns.get_benchmark()
        return self.excess_returns + (cash - benchmark)

    def compute_mean(self, series: FloatArray | BoolArray) -> FloatArray:
        return series.mean(axis=-1)

    @cached_property
    def mean_log_return(self) -> FloatArray:
        """mean(log(1 + r)), which is -inf if any period returns -100%."""
        total_loss = self.returns <= -1
        mean = self.compute_mean(np.log1p(np.where(total_loss, 0.0, self.returns)))
        return (
            np.where(self.compute_mean(total_loss) > 0, -np.inf, mean) if total_loss.any() else mean
        )

    @property
    def mean_turnover(self) -> FloatArray:
        return self.backtests.turnover / self.period_count

    @property
    def mean_costs(self) -> FloatArray:
        return self.backtests.costs / self.period_count

    def compute_std(self, series: FloatArray) -> FloatArray:
        deviations = subtract_mean(series, self.reference_returns.relative_lengths)
        return np.sqrt(np.square(deviations, out=deviations).mean(axis=-1))

    def compute_tail_mean(self, series: FloatArray, count: int) -> FloatArray:
        return np.sort(series, axis=-1)[..., :count].mean(axis=-1)

    @cached_property
    def max_drawdown(self) -> FloatArray:
        return self.compute_max_drawdown(1.0)

    def compute_max_drawdown(self, numeraire: FloatArray | float) -> FloatArray:
        """Return the drawdown of the value in units of `numeraire`, a constant or (1 + rows,)."""
        path = self.backtests.path / numeraire
        return (path / np.maximum.accumulate(path, axis=1)).min(axis=1) - 1.0


def compute_sharpe(inputs: MetricInputs) -> FloatArray:
    """mean(r - cash) / std(r - cash) x sqrt(N)"""
    return _compute_annual_ratio(inputs, inputs.excess_returns, "sharpe")


def compute_annual_return(inputs: MetricInputs) -> FloatArray:
    """mean(r) x N"""
    return inputs.compute_mean(inputs.returns) * inputs.periods_per_year


def compute_drawdown(inputs: MetricInputs) -> FloatArray:
    """min(value / its highest so far) - 1, over every row of the data"""
    return inputs.max_drawdown


def compute_cagr(inputs: MetricInputs) -> FloatArray:
    """prod(1 + r) ^ (N / periods) - 1"""
    return np.expm1(inputs.mean_log_return * inputs.periods_per_year)


def compute_total_return(inputs: MetricInputs) -> FloatArray:
    """prod(1 + r) - 1"""
    return np.expm1(inputs.mean_log_return * inputs.period_count)


def compute_volatility(inputs: MetricInputs) -> FloatArray:
    """std(r) x sqrt(N)"""
    return inputs.compute_std(inputs.returns) * np.sqrt(inputs.periods_per_year)


def compute_sortino(inputs: MetricInputs) -> FloatArray:
    """mean(r - cash) / sqrt(mean(min(r - cash, 0)^2)) x sqrt(N)"""
    return _compute_annual_ratio(inputs, inputs.excess_returns, "sortino")


def compute_calmar(inputs: MetricInputs) -> FloatArray:
    """CAGR / |drawdown|"""
    return (
        inputs.is_invested
        * compute_cagr(inputs)
        / np.maximum(-compute_drawdown(inputs), MIN_DRAWDOWN)
    )


def compute_cvar(inputs: MetricInputs) -> FloatArray:
    """The mean of the worst 5% of period returns"""
    return inputs.compute_tail_mean(inputs.returns, count_tail_periods(inputs.period_count))


def count_tail_periods(period_count: int) -> int:
    return 1 + int((period_count - 1) * CVAR_TAIL)


def compute_turnover(inputs: MetricInputs) -> FloatArray:
    """mean(half the sum of the stocks' trades) x N"""
    return inputs.mean_turnover * inputs.periods_per_year * inputs.reference_returns.trading_scale


def compute_costs(inputs: MetricInputs) -> FloatArray:
    """mean(costs paid) x N"""
    return inputs.mean_costs * inputs.periods_per_year * inputs.reference_returns.trading_scale


def compute_tracking_error(inputs: MetricInputs) -> FloatArray:
    """std(r - benchmark) x sqrt(N)"""
    return inputs.compute_std(inputs.active_returns) * np.sqrt(inputs.periods_per_year)


def compute_information_ratio(inputs: MetricInputs) -> FloatArray:
    """mean(r - benchmark) / std(r - benchmark) x sqrt(N)"""
    return _compute_annual_ratio(inputs, inputs.active_returns, "information_ratio")


def compute_active_return(inputs: MetricInputs) -> FloatArray:
    """mean(r - benchmark) x N"""
    return inputs.compute_mean(inputs.active_returns) * inputs.periods_per_year


def compute_active_drawdown(inputs: MetricInputs) -> FloatArray:
    """The drawdown of value / the benchmark's value, over every row of the data"""
    return inputs.compute_max_drawdown(inputs.reference_returns.benchmark_path)


def compute_transfer_coefficient(inputs: MetricInputs) -> FloatArray:
    """The mean of a'x / sqrt(a' inv(S) a * x'Sx), for forecasts a, risk S and active weights x"""
    assert inputs.backtests.transfer_coefficients is not None, "needs OutputFlags.TRANSFER"
    coefficients = np.ascontiguousarray(inputs.backtests.transfer_coefficients)
    lengths = inputs.reference_returns.relative_lengths
    return inputs.compute_mean(coefficients if lengths is None else coefficients * lengths)


def compute_utility(inputs: MetricInputs) -> FloatArray:
    """return - risk aversion / 2 x volatility^2"""
    return compute_annual_return(inputs) - RISK_AVERSION / 2 * compute_volatility(inputs) ** 2


def _compute_downside_risk(inputs: MetricInputs) -> FloatArray:
    downside = np.sqrt(inputs.compute_mean(np.minimum(inputs.excess_returns, 0.0) ** 2))
    return np.maximum(downside, MIN_DOWNSIDE_FRACTION * inputs.compute_std(inputs.excess_returns))


# The denominator of each ratio, per period.
RATIO_RISKS: dict[str, Callable[[MetricInputs], FloatArray]] = {
    "sharpe": lambda inputs: inputs.compute_std(inputs.excess_returns),
    "sortino": _compute_downside_risk,
    "information_ratio": lambda inputs: inputs.compute_std(inputs.active_returns),
}


def _compute_annual_ratio(inputs: MetricInputs, series: FloatArray, metric: str) -> FloatArray:
    scale = np.sqrt(inputs.periods_per_year)
    min_risk = inputs.reference_returns.min_annual_risks.get(metric, 0.0) / scale
    risk = np.maximum(RATIO_RISKS[metric](inputs), min_risk)
    ratio = np.divide(inputs.compute_mean(series), risk, np.zeros_like(risk), where=risk > MIN_RISK)
    return ratio * scale


@dataclass(frozen=True)
class MetricDefinition:
    """A metric's function, what it needs, and how it is displayed.

    Attributes:
        has_standard_error: False if it is a function of the compounded value path.
        needs_trading: Whether resampling it needs `OutputFlags.TRADING`.
        needs_benchmark: Whether it reads the benchmark's returns.
        required_flags: The engine outputs that it reads, even without resampling.
    """

    function: Callable[[MetricInputs], FloatArray]
    label: str
    percent: bool = True
    higher_is_better: bool = True
    has_standard_error: bool = True
    needs_trading: bool = False
    needs_benchmark: bool = False
    required_flags: OutputFlags = OutputFlags.NONE


METRICS = {
    "sharpe": MetricDefinition(compute_sharpe, "Sharpe", percent=False),
    "return": MetricDefinition(compute_annual_return, "Return"),
    "drawdown": MetricDefinition(compute_drawdown, "Drawdown", has_standard_error=False),
    "cagr": MetricDefinition(compute_cagr, "CAGR", has_standard_error=False),
    "total_return": MetricDefinition(
        compute_total_return, "Total return", has_standard_error=False
    ),
    "volatility": MetricDefinition(compute_volatility, "Volatility", higher_is_better=False),
    "sortino": MetricDefinition(compute_sortino, "Sortino", percent=False),
    "calmar": MetricDefinition(compute_calmar, "Calmar", percent=False, has_standard_error=False),
    "cvar": MetricDefinition(compute_cvar, "CVaR"),
    "turnover": MetricDefinition(
        compute_turnover, "Turnover", higher_is_better=False, needs_trading=True
    ),
    "costs": MetricDefinition(compute_costs, "Costs", higher_is_better=False, needs_trading=True),
    "tracking_error": MetricDefinition(
        compute_tracking_error, "Tracking error", higher_is_better=False, needs_benchmark=True
    ),
    "information_ratio": MetricDefinition(
        compute_information_ratio, "Information ratio", percent=False, needs_benchmark=True
    ),
    "active_return": MetricDefinition(compute_active_return, "Active return", needs_benchmark=True),
    "active_drawdown": MetricDefinition(
        compute_active_drawdown, "Active drawdown", has_standard_error=False, needs_benchmark=True
    ),
    "utility": MetricDefinition(compute_utility, "Utility"),
    "transfer_coefficient": MetricDefinition(
        compute_transfer_coefficient,
        "Transfer coefficient",
        percent=False,
        required_flags=OutputFlags.TRANSFER,
    ),
}


def get_required_flags(metrics: Iterable[str]) -> OutputFlags:
    """Return the engine outputs that computing `metrics` needs."""
    return reduce(or_, (METRICS[name].required_flags for name in metrics), OutputFlags.NONE)


def get_resampling_flags(metrics: Sequence[str]) -> OutputFlags:
    """Return the engine outputs that resampling `metrics` needs."""
    needs_trading = any(METRICS[name].needs_trading for name in metrics)
    return get_required_flags(metrics) | (
        OutputFlags.TRADING if needs_trading else OutputFlags.NONE
    )


def compute_benchmark_returns(problem: BacktestProblem) -> tuple[FloatArray, FloatArray]:
    """Return the benchmark's returns at no cost, by period and by row of the data."""
    # Imported here because it imports cvxportfolio.
    from portexplain.engine.canonical.benchmark import get_benchmark_weights

    market, weights = problem.market, get_benchmark_weights(problem)
    returns = np.vecdot(weights, market.get_period_returns())
    if market.row_returns is None:
        return returns, returns
    paths = (
        np.append(1.0, 1 + (market.compute_intraperiod_growth(period) - 1) @ each)
        for period, each in enumerate(weights)
    )
    return returns, np.concatenate([path[1:] / path[:-1] - 1 for path in paths])


def validate_metric_names(names: Iterable[str], where: str = "") -> tuple[str, ...]:
    """Return `names` without repeats. Raises InputError at `where` for an unknown metric."""
    distinct = tuple(dict.fromkeys(names))
    for name in distinct:
        if name not in METRICS:
            where = where or format_option("metrics")
            raise InputError(
                f"{where}: there is no metric {name!r}.{format_suggestion(name, METRICS)} "
                f"The metrics are {', '.join(METRICS)}."
            )
    return distinct


def compute_metrics(inputs: MetricInputs, names: Sequence[str]) -> FloatArray:
    """Return the metrics `names` as fractions or ratios, of shape (coalitions, metrics)."""
    return np.column_stack([METRICS[name].function(inputs) for name in names])
