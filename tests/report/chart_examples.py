"""Results and policies that only the chart tests need."""

import numpy as np

from portexplain.results.estimator_benchmark import (
    ALL,
    ANTITHETIC_PAIRS,
    Ablation,
    BenchmarkGame,
    EstimatorBenchmark,
    Score,
)
from tests.report import examples
from tests.support import OBJECTIVE, make_policy_dict, make_random_prices

BUDGETS = (50, 100, 200, 400)
ESTIMATORS = (
    "auto",
    *(name for pair in ANTITHETIC_PAIRS.values() for name in pair),
    *(f"other-sampler-{index}" for index in range(16)),
)


def build_benchmarked_policy(stocks=("AAA", "BBB", "CCC", "DDD", "EEE"), rows=130, **backtest):
    """Return a policy with a benchmark, groups and a factor model, so that it has every chart."""
    risk = {"type": "FactorModelCovariance", "num_factors": 2, "weight": 5}
    return make_policy_dict(
        make_random_prices(stocks, rows),
        objective=OBJECTIVE | {"risk": risk},
        backtest={"start": "2021-05-18"} | backtest,
        policy={"benchmark": {"type": "Uniform"}},
        attribution={"groups": {"first": list(stocks[:2]), "second": list(stocks[2:])}},
    )


def mark_substitutes(result, names):
    players = [
        player.model_copy(update={"position": "never_held" if player.name in names else "held"})
        if player.kind == "stock"
        else player
        for player in result.players
    ]
    return result.model_copy(update={"players": tuple(players)})


def build_benchmark(error_scale=1.0):
    """Return scores that fall with the budget. The error of `auto` is 0 at the last budget."""
    rng = np.random.default_rng(4)
    metrics = examples.METRICS[:2]
    scores = []
    for rank, estimator in enumerate(ESTIMATORS, start=1):
        exponent = rng.uniform(1, 2)
        for budget in BUDGETS:
            is_exact = (estimator, budget) == ("auto", BUDGETS[-1])
            error = 0.0 if is_exact else error_scale * rank * budget**-exponent
            scores += [
                Score(
                    estimator=estimator,
                    game=ALL,
                    metric=metric,
                    budget=budget,
                    coalitions=0.95 * budget,
                    mse=None if metric == ALL else error,
                    mse_deviation=None if metric == ALL else error / 2,
                    relative_mse=error,
                    relative_mse_deviation=error / 2,
                    spearman=1 / (1 + error) if error_scale else None,
                    spearman_deviation=0.01 if error_scale else None,
                    rank=rank,
                )
                for metric in (ALL, *(metric.name for metric in metrics))
            ]
    return EstimatorBenchmark(
        title="policy.yaml",
        window=examples.WINDOW,
        metrics=metrics,
        estimators=ESTIMATORS,
        budgets=BUDGETS,
        seed=0,
        repeats=5,
        games=[BenchmarkGame(number=1, stocks=("A", "B"), exact={}, constant=(), skipped=False)],
        ablation=[
            Ablation(
                family=family,
                budget=BUDGETS[-1],
                plain=plain,
                antithetic=antithetic,
                plain_error=0.02,
                antithetic_error=0.01,
            )
            for family, (plain, antithetic) in ANTITHETIC_PAIRS.items()
        ],
        scores=scores,
    )
