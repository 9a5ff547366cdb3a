"""`validate`: every check that `attribute` makes before its first backtest."""

from collections.abc import Sequence

from portexplain.analysis import checks, records
from portexplain.analysis.diff.checks import iter_change_paths
from portexplain.analysis.file_summary import summarize_files
from portexplain.analysis.market_findings import describe_market
from portexplain.analysis.structure import CoalitionStructure
from portexplain.config import build
from portexplain.config.models import Spec
from portexplain.config.python_policy import build_policy
from portexplain.data.market import MarketData
from portexplain.formatting import format_list
from portexplain.games.execution import Execution
from portexplain.games.policy import PolicyGame
from portexplain.games.repeatability import validate_repeatability
from portexplain.io.problem import load_problem
from portexplain.problem.user_outputs import validate_determinism

MAX_LISTED_TERMS = 30


def validate_policy(spec: Spec) -> list[str]:
    """Return lines that summarise the policy and its data, or raise InputError."""
    checks.get_checked_metrics(spec)
    problem = load_problem(spec)
    game = PolicyGame.from_problem(problem, Execution(cache=False))
    structure = CoalitionStructure.from_game(game)
    checks.resolve_player_thresholds(game, structure.groups)
    checks.resolve_edit_thresholds(spec, (), list(iter_change_paths(spec)))
    _build_terms(spec, game.market)
    if problem.runs_user_code:
        validate_determinism(problem)
        validate_repeatability(problem, "auto")
    window, stock_count = records.build_window(game.span), game.kinds.count("stock")
    return [
        f"{spec.label} is valid.",
        f"Window: {window.start} to {window.end}, {window.periods:,} {window.rebalance} periods, "
        f"{window.periods_per_year:g} a year.",
        f"Stocks that are players: {stock_count:,} of {len(game.market.stocks):,}.",
        f"Terms that are players: {_format_names(game.problem.strategy.optional_names)}.",
        f"Costs charged: {_format_names([*game.problem.simulation.costs])}.",
        *describe_market(game.market, weights=None),
        *summarize_files(spec, game.market, [*game.market.notes, *structure.notes]),
    ]


def _format_names(names: Sequence[str]) -> str:
    if len(names) > MAX_LISTED_TERMS:
        return format_list(names, MAX_LISTED_TERMS)
    return ", ".join(names) or "none"


def _build_terms(spec: Spec, market: MarketData) -> None:
    """Construct every cvxportfolio object, to raise the errors of its constructor."""
    for _, term in spec.iter_terms():
        for variant in filter(None, (term, term.get_absent_variant())):
            build.build_term(variant, market)
    build.build_terminal(spec, market)
    if spec.policy.python is not None:
        present = frozenset([*market.stocks, *spec.policy.players])
        build_policy(spec.policy.python, present, spec.get_location("policy", "python"))
