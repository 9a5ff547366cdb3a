"""Benchmarks the estimators on small games of a policy's stocks, whose exact values are known."""

from collections.abc import Sequence

import numpy as np

from portexplain.analysis.estimator_benchmark.trials import (
    REPEATS,
    TableGame,
    compute_ablation,
    compute_scores,
    enumerate_coalitions,
    run_trials,
)
from portexplain.analysis.options import BenchmarkOptions, format_flags
from portexplain.analysis.policy_source import PolicySource, to_problem
from portexplain.analysis.provenance import (
    build_problem_provenance,
    format_problem_name,
)
from portexplain.analysis.records import build_window, get_metric_info, log_work
from portexplain.analysis.verification import (
    verify_sample,
)
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.players import PlayerSet
from portexplain.games.policy import PolicyGame
from portexplain.results.estimator_benchmark import BenchmarkGame, EstimatorBenchmark
from portexplain.shapley import registry

GAME_SIZE, MIN_GAME_SIZE = 10, 4
# About 40 permutations of 10 players.
DEFAULT_MAX_BUDGET = 400


def benchmark_estimators(
    source: PolicySource,
    options: BenchmarkOptions,
    execution: Execution,
    verify: int,
    reporter: ProgressReporter,
) -> EstimatorBenchmark:
    """Backtest every coalition of each game, then score each estimator at four budgets."""
    names = _resolve_estimators(options.estimators)
    reporter.start_stage("Reading the data")
    full_game = PolicyGame.from_problem(
        to_problem(source), execution, "stocks", options.metrics, reporter
    )
    problem = full_game.problem
    if len(full_game.players) < MIN_GAME_SIZE:
        raise InputError(
            f"{problem.attribution.stocks_location}: a benchmark needs at least {MIN_GAME_SIZE} "
            f"stocks as players, and this policy has {len(full_game.players)}."
        )
    stock_sets = split_into_games(full_game.players)
    budgets = _list_budgets(options.budget, len(stock_sets[0]))
    reporter.start_stage("Backtesting every coalition", len(stock_sets) * 2 ** len(stock_sets[0]))
    games = [
        TableGame(_restrict_game(stocks, full_game)(enumerate_coalitions(len(stocks))))
        for stocks in stock_sets
    ]
    verification = verify_sample(full_game, verify, options.seed) if verify else None
    log_work(full_game.cached_engine)
    if not any(game.varies.any() for game in games):
        raise InputError(
            f"{problem.name}: every game is constant, so there is nothing to estimate: no stock "
            f"changes {' or '.join(full_game.metrics)}. Check that the policy trades in this "
            "window."
        )
    trials = run_trials(games, names, budgets, options.seed, reporter)
    scored = compute_scores(trials, full_game.metrics)
    return EstimatorBenchmark(
        title=format_problem_name(problem),
        provenance=build_problem_provenance(problem, format_flags(options), execution),
        window=build_window(full_game.span),
        metrics=tuple(map(get_metric_info, full_game.metrics)),
        estimators=names,
        budgets=budgets,
        seed=options.seed,
        repeats=REPEATS,
        games=tuple(
            _describe_game(number, stocks, game, full_game.metrics)
            for number, (stocks, game) in enumerate(zip(stock_sets, games, strict=True), start=1)
        ),
        ablation=compute_ablation(scored),
        scores=scored,
        verification=verification,
    )


def split_into_games(stocks: Sequence[str]) -> list[Sequence[str]]:
    """Return consecutive sets of GAME_SIZE stocks. The last may overlap, to have the same size."""
    last_start = max(len(stocks) - GAME_SIZE, 0)
    starts = [*range(0, last_start, GAME_SIZE), last_start]
    return [stocks[start : start + GAME_SIZE] for start in starts]


def _resolve_estimators(requested: Sequence[str]) -> tuple[str, ...]:
    for name in requested:
        registry.validate_estimator_name(name)
    if "exact" in requested:
        raise InputError("The estimators are scored against exact, so it cannot be one of them.")
    # Of two names for one estimator the later one, which spells out its kernel, is kept.
    distinct = {target: name for name, target in registry.ESTIMATORS.items() if name != "exact"}
    return tuple(dict.fromkeys(requested or distinct.values()))


def _list_budgets(max_budget: int | None, n_players: int) -> tuple[int, ...]:
    coalitions = 2**n_players
    max_budget = max_budget or min(DEFAULT_MAX_BUDGET, coalitions * 3 // 4)
    if max_budget >= coalitions:
        raise InputError(
            f"A budget of {max_budget:,} covers all {coalitions:,} coalitions of a game of "
            f"{n_players} stocks, which leaves nothing to estimate. "
            f"Set a smaller {format_option('budget')}."
        )
    return tuple(sorted({max(max_budget // divisor, 2) for divisor in (1, 2, 4, 8)}))


def _restrict_game(stocks: Sequence[str], full_game: PolicyGame) -> PolicyGame:
    player_set = PlayerSet.from_names(full_game.problem, stocks, ())
    return PolicyGame(full_game.cached_engine, player_set, full_game.metrics)


def _describe_game(
    number: int, stocks: Sequence[str], game: TableGame, metrics: list[str]
) -> BenchmarkGame:
    return BenchmarkGame(
        number=number,
        stocks=tuple(stocks),
        exact=dict(zip(metrics, map(tuple, game.exact.T.tolist()), strict=True)),
        constant=tuple(metrics[column] for column in np.flatnonzero(~game.varies)),
        skipped=not game.varies.any(),
    )
