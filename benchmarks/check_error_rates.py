"""How often checks with `confidence: 0.95` fail a harmless change, and a harmful one.

    python -m benchmarks.check_error_rates [--prices FILE] [--pairs 500] [--years 1 5] [--edits 1 6]

A policy is long-only and tilts towards a persistent signal. A harmless edit replaces a noise signal
by another; a harmful one reverses a signal whose correlation with the next return is 0.2. With six
edits the policy has six equal sleeves, each with its own signal, and at most one edit is harmful.
The weights have a closed form, so no solver runs. The resampling, the Shapley values and the checks
are the product's.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.synthetic import draw_heavy_tailed_returns, draw_noise_signals
from portexplain.analysis.checks import Threshold, evaluate_checks
from portexplain.engine.interface import Backtests
from portexplain.games.metrics import MetricInputs, ReferenceReturns, compute_metrics
from portexplain.games.paired import PairedResampler, Timeline
from portexplain.shapley.api import shapley

PERIODS_PER_YEAR, STOCK_COUNT = 252, 30
SIGNAL_CORRELATION = 0.2
METRICS = ("sharpe", "drawdown")


def draw_sleeve_returns(
    rng: np.random.Generator, returns: np.ndarray, edit_count: int, is_harmful: bool
) -> np.ndarray:
    """Return the old and the new sleeves' returns, (2, edits, periods)."""
    signals = draw_noise_signals(rng, (2, edit_count, *returns.shape))
    if is_harmful:
        signals[0, 0] *= (1 - SIGNAL_CORRELATION**2) ** 0.5
        signals[0, 0] += SIGNAL_CORRELATION * returns / returns.std(axis=0)
        signals[1, 0] = -signals[0, 0]
    return (softmax(np.clip(signals, -3, 3), axis=-1) * returns).sum(axis=-1)


def build_inputs(returns: np.ndarray) -> MetricInputs:
    ones, cash = np.ones(len(returns)), np.zeros(returns.shape[1])
    path = np.column_stack([ones, np.cumprod(1 + returns, axis=1)])
    backtests = Backtests(returns, path, ones, ones, ones, ones, *[0 * ones] * 3)
    return MetricInputs(backtests, ReferenceReturns(cash, None, PERIODS_PER_YEAR))


def find_failed_metrics(sleeves: np.ndarray, market_returns: np.ndarray, seed: int) -> set[str]:
    """Evaluate `min: 0` on the total of one edit, or on "*" if there are several."""
    (old, new), (_, edit_count, period_count) = sleeves, sleeves.shape
    dates = pd.date_range("2010-01-04", periods=period_count + 1)
    timeline = Timeline(dates, np.arange(period_count + 1))
    resampler = PairedResampler([timeline], market_returns, METRICS, seed)

    def compute_payoffs(masks: np.ndarray) -> np.ndarray:
        inputs = build_inputs((masks @ new + ~masks @ old) / edit_count)
        columns = resampler.compute_columns(inputs, timeline)
        return np.hstack([compute_metrics(inputs, METRICS), columns])

    estimate = shapley(compute_payoffs, edit_count, "exact", lead=len(METRICS))
    edits = [f"edit_{index}" for index in range(edit_count)]
    scope, subjects = ("edit", edits) if edit_count > 1 else ("total", [None])
    thresholds = [
        Threshold(metric, scope, subject, 0.0, None, "", 0.95, edit_count)
        for metric in METRICS
        for subject in subjects
    ]
    outcomes = evaluate_checks(thresholds, estimate, edits, METRICS, resampler)
    return {outcome.metric.name for outcome in outcomes if outcome.status == "failed"}


def draw_window(rng: np.random.Generator, history: np.ndarray | None, count: int) -> np.ndarray:
    if history is None:
        return draw_heavy_tailed_returns(rng, STOCK_COUNT, count)
    start = rng.integers(len(history) - count + 1)
    return history[start : start + count, rng.permutation(history.shape[1])[:STOCK_COUNT]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prices", type=Path, help="a wide CSV; by default, heavy-tailed returns")
    parser.add_argument("--pairs", type=int, default=500)
    parser.add_argument("--years", type=float, nargs="+", default=[1, 5])
    parser.add_argument("--edits", type=int, nargs="+", default=[1, 6])
    options = parser.parse_args()
    history = None
    if options.prices:
        history = (
            pd.read_csv(options.prices, index_col=0).dropna(axis=1).pct_change()[1:].to_numpy()
        )
    print("years  change     metric    false alarms   power")
    for years in options.years:
        for edit_count in options.edits:
            label = "total" if edit_count == 1 else f'"*" of {edit_count}'
            failures = Counter()
            for pair in range(options.pairs):
                rng = np.random.default_rng([edit_count, pair])
                returns = draw_window(rng, history, round(years * PERIODS_PER_YEAR))
                for is_harmful in (False, True):
                    sleeves = draw_sleeve_returns(rng, returns, edit_count, is_harmful)
                    failed = find_failed_metrics(sleeves, returns.mean(axis=1), seed=0)
                    failures.update((metric, is_harmful) for metric in failed)
            for metric in METRICS:
                size, power = (failures[metric, each] / options.pairs for each in (False, True))
                print(f"{years:5g}  {label:9}  {metric:8}  {size:12.1%}  {power:6.1%}", flush=True)


if __name__ == "__main__":
    main()
