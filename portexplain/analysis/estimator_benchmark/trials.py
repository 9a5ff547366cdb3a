"""Runs estimators on tabulated games, and aggregates their errors into scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.stats import rankdata

from portexplain.arrays import BoolArray, FloatArray
from portexplain.errors import InputError
from portexplain.games.execution import ProgressReporter
from portexplain.results.estimator_benchmark import ALL, ANTITHETIC_PAIRS, Ablation, Score
from portexplain.shapley.api import shapley
from portexplain.shapley.interface import Estimate

REPEATS = 5
# Payoffs and shares that differ by less, in a metric's own unit, differ by solver noise.
ABSOLUTE_TOLERANCE = 1e-9
# As a fraction of the largest share: smaller errors count as none, and closer shares as tied.
RELATIVE_TOLERANCE = 1e-5


def enumerate_coalitions(n_players: int) -> BoolArray:
    """Return shape (2**n_players, n_players). Row k has the players whose bits are set in k."""
    return (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)


class TableGame:
    """A tabulated payoff. It has no `cells` method, so every distinct coalition costs budget."""

    def __init__(self, payoffs: FloatArray) -> None:
        """`payoffs` has shape (coalitions, metrics), in the order of `enumerate_coalitions`."""
        self.n_players = len(payoffs).bit_length() - 1
        self.varies = np.ptp(payoffs, axis=0) > ABSOLUTE_TOLERANCE
        self._payoffs = np.where(self.varies, payoffs, payoffs[0])
        self.exact = shapley(self, self.n_players, "exact").values

    def __call__(self, masks: BoolArray) -> FloatArray:
        return self._payoffs[masks @ (1 << np.arange(self.n_players))]


@dataclass(frozen=True)
class Trial:
    """One estimator at one budget on one game: arrays of (repeats, metrics), NaN if unscored."""

    estimator: str
    budget: int
    game: int  # from 1
    coalitions: float
    mse: FloatArray
    relative_mse: FloatArray
    spearman: FloatArray


def run_trials(
    games: Sequence[TableGame],
    estimators: Sequence[str],
    budgets: Sequence[int],
    seed: int,
    reporter: ProgressReporter,
) -> list[Trial]:
    """Return a trial per estimator, budget and non-constant game, if that budget suffices.

    Raises:
        InputError: If no budget suffices for any estimator.
    """
    nonconstant_games = [
        (number, game) for number, game in enumerate(games, start=1) if game.varies.any()
    ]
    runs = list(product(estimators, budgets, nonconstant_games))
    reporter.start_stage("Running the estimators", len(runs) * REPEATS)
    trials, budget_errors = [], []
    for name, budget, (number, game) in runs:
        # Each game has its own seeds, so that the games' errors are independent.
        first_seed = (seed * len(games) + number - 1) * REPEATS
        try:
            trials.append(_run_trial(name, budget, number, game, first_seed))
        except InputError as error:
            budget_errors.append(error)
        reporter.advance(REPEATS)
    if not trials:
        raise budget_errors[-1]
    return trials


def _run_trial(name: str, budget: int, number: int, game: TableGame, first_seed: int) -> Trial:
    estimates = list(_iter_estimates(name, budget, game, first_seed))
    values = np.array([estimate.values for estimate in estimates])
    exact = np.where(game.varies, game.exact, np.nan)
    step = np.maximum(RELATIVE_TOLERANCE * np.abs(exact).max(axis=0), ABSOLUTE_TOLERANCE)
    errors = np.where(np.abs(values - exact) < step, 0, values - exact)
    mse = (errors**2).mean(axis=1)
    return Trial(
        estimator=name,
        budget=budget,
        game=number,
        coalitions=float(np.mean([estimate.evaluations for estimate in estimates])),
        mse=mse,
        relative_mse=mse / np.maximum((exact**2).mean(axis=0), step**2),
        spearman=spearman(np.round(values / step), np.round(exact / step)),
    )


def _iter_estimates(name: str, budget: int, game: TableGame, first_seed: int) -> Iterator[Estimate]:
    for seed in range(first_seed, first_seed + REPEATS):
        estimate = shapley(game, game.n_players, name, budget, seed)
        if estimate.stopped == "interrupted":
            raise KeyboardInterrupt  # a run cut short must not be scored
        yield estimate


def spearman(estimates: FloatArray, exact: FloatArray) -> FloatArray:
    """Rank correlation over players: (repeats, players, metrics) -> (repeats, metrics).

    It is NaN where the exact values have no order, and 0 where only the estimate has none.
    """
    middle = (len(exact) + 1) / 2
    estimated_ranks, exact_ranks = (
        rankdata(estimates, axis=1) - middle,
        rankdata(exact, axis=0) - middle,
    )
    scale = np.sqrt((estimated_ranks**2).sum(axis=1) * (exact_ranks**2).sum(axis=0))
    correlation = (estimated_ranks * exact_ranks).sum(axis=1) / np.where(scale > 0, scale, 1.0)
    return np.where((exact_ranks**2).sum(axis=0) > 0, correlation, np.nan)


# A trial and one of the metrics that it scores, as a column.
Entry = tuple[Trial, int]
Ranks = dict[tuple[str, int, int], FloatArray]


def compute_scores(trials: Sequence[Trial], metrics: Sequence[str]) -> tuple[Score, ...]:
    """Return a score per estimator, budget, game and metric, and means over games and metrics."""
    groups: dict[tuple[int | str, str, str, int], list[Entry]] = defaultdict(list)
    for trial, column in _iter_entries(trials):
        for game, metric in ((ALL, ALL), (ALL, metrics[column]), (trial.game, metrics[column])):
            groups[game, metric, trial.estimator, trial.budget].append((trial, column))
    ranks = _rank_trials(trials)
    return tuple(
        _compute_score(game, metric, group, ranks) for (game, metric, *_), group in groups.items()
    )


def compute_ablation(scores: Sequence[Score]) -> tuple[Ablation, ...]:
    """Compare each estimator's relative MSE with that of its antithetic variant, by budget."""
    errors = {
        (score.estimator, score.budget): score.relative_mse
        for score in scores
        if score.metric == ALL
    }
    return tuple(
        Ablation(
            family=family,
            budget=budget,
            plain=plain,
            antithetic=antithetic,
            plain_error=errors[plain, budget],
            antithetic_error=errors[antithetic, budget],
        )
        for family, (plain, antithetic) in ANTITHETIC_PAIRS.items()
        for name, budget in errors
        if name == plain and (antithetic, budget) in errors
    )


def _iter_entries(trials: Sequence[Trial]) -> Iterator[Entry]:
    for trial in trials:
        for column in np.flatnonzero(np.isfinite(trial.mse[0])).tolist():
            yield trial, column


def _rank_trials(trials: Sequence[Trial]) -> Ranks:
    """Return each trial's rank by metric among the trials of the same game and budget."""
    groups: dict[tuple[int, int], list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[trial.budget, trial.game].append(trial)
    ranks = {}
    for key, competing_trials in groups.items():
        group_ranks = rankdata([trial.mse.mean(axis=0) for trial in competing_trials], axis=0)
        for trial, rank in zip(competing_trials, group_ranks, strict=True):
            ranks[trial.estimator, *key] = rank
    return ranks


def _compute_score(game: int | str, metric: str, entries: Sequence[Entry], ranks: Ranks) -> Score:
    first, _ = entries[0]
    fields = {
        "estimator": first.estimator,
        "game": game,
        "metric": metric,
        "budget": first.budget,
        "coalitions": np.mean([trial.coalitions for trial, _ in entries]),
        "rank": np.mean(
            [ranks[trial.estimator, trial.budget, trial.game][column] for trial, column in entries]
        ),
    }
    for name in ("mse", "relative_mse", "spearman"):
        table = np.array([getattr(trial, name)[:, column] for trial, column in entries])
        has_mixed_units = name == "mse" and metric == ALL
        fields[name], fields[f"{name}_deviation"] = (
            (None, None) if has_mixed_units else _compute_mean_and_deviation(table)
        )
    return Score.model_validate(fields)


def _compute_mean_and_deviation(table: FloatArray) -> tuple[float | None, float | None]:
    """Average (entries, seeds) over its finite rows; return the mean and deviation over seeds."""
    defined = table[np.isfinite(table).all(axis=1)]
    if not len(defined):
        return None, None
    by_seed = defined.mean(axis=0)
    return float(by_seed.mean()), float(by_seed.std(ddof=1))
