"""Adds the strongest pairs of players to an attribution or a diff."""

from portexplain.analysis.options import SamplingOptions
from portexplain.analysis.records import extract_shares
from portexplain.flags import format_option
from portexplain.games.execution import ProgressReporter
from portexplain.games.failures import UndefinedGameError
from portexplain.games.protocol import Game
from portexplain.results.attribution import Attribution
from portexplain.results.shares import Interaction, SharesResult
from portexplain.shapley.interactions import pair_interactions
from portexplain.shapley.interactions.estimator import MIN_SAMPLING_BUDGET

# Pairs take about as many backtests as the shares did, within these bounds.
MIN_BACKTESTS, MAX_BACKTESTS = 2_000, 8_000


def add_interactions[R: SharesResult](
    result: R, game: Game, sampling: SamplingOptions, reporter: ProgressReporter
) -> R:
    """Return `result` with its strongest pairs, or with a note if they cannot be estimated."""
    player_count = len(game.players)
    if player_count < 2:
        return result
    min_budget = min(2 * player_count + MIN_SAMPLING_BUDGET, 2**player_count)
    default_budget = max(min(result.run.backtests, MAX_BACKTESTS), MIN_BACKTESTS, 2 * min_budget)
    budget = min(default_budget, sampling.budget or default_budget)
    if budget < min_budget:
        return result.with_note(
            f"Pairs are omitted: they need a {format_option('budget')} of at least {min_budget:,}."
        )
    reporter.start_stage("Looking for the strongest pairs")
    try:
        estimate = pair_interactions(
            game, player_count, budget=budget, seed=sampling.seed, on_progress=reporter
        )
    except UndefinedGameError as error:
        if not (isinstance(result, Attribution) and (result.groups or result.order)):
            raise
        return result.with_note(f"Pairs are omitted, as they need every coalition. {error}")
    pairs = tuple(
        Interaction(
            first=game.players[first],
            second=game.players[second],
            shares=extract_shares(estimate, row, game.metrics),
        )
        for row, (first, second) in enumerate(estimate.pairs)
    )
    paired = result.model_copy(update={"interactions": pairs})
    return paired.with_run(pair_backtests=estimate.evaluations)
