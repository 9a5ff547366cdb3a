"""The players of the policy game, and the conversion of their masks to coalitions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from portexplain import limits
from portexplain.arrays import BoolArray, IntArray
from portexplain.engine.interface import Backtests, Coalitions
from portexplain.errors import InputError
from portexplain.formatting import format_choices, format_value
from portexplain.problem import BacktestProblem

Kind = Literal["stock", "constraint", "objective"]
PLAYER_CHOICES = ("all", "stocks", "terms")


@dataclass(frozen=True)
class PlayerSet:
    """Maps each player to one presence flag of a coalition: the stocks' flags, then the terms'."""

    players: tuple[str, ...]
    kinds: tuple[Kind, ...]
    flag_indices: IntArray  # (players,)
    fixed_flags: BoolArray  # (stocks + terms,): the flags, where no player sets them
    stock_count: int

    @classmethod
    def from_problem(cls, problem: BacktestProblem, players: str = "all") -> Self:
        """Return the players of `problem`, restricted by `players` to "stocks" or "terms"."""
        if players not in PLAYER_CHOICES:
            raise InputError(f"players is {players!r}. Choose {', '.join(PLAYER_CHOICES)}.")
        stock_players = _list_stock_players(problem)
        return cls.from_names(
            problem,
            stock_players if players != "terms" else (),
            problem.strategy.optional_names if players != "stocks" else (),
        )

    @classmethod
    def from_names(
        cls,
        problem: BacktestProblem,
        stock_players: Sequence[str],
        term_players: Sequence[str],
    ) -> Self:
        strategy, stocks = problem.strategy, problem.market.stocks
        terms = strategy.term_names
        for name in sorted(set(terms) & set(stocks)):
            raise InputError(
                f"{strategy.get_location(name)}: {name} names both a term and a stock. "
                "Rename the term."
            )
        player_count = len(stock_players) + len(term_players)
        limits.validate_count(
            limits.MAX_PLAYERS, player_count, "players", "List fewer in attribution.stocks."
        )
        kinds: list[Kind] = ["stock"] * len(stock_players)
        kinds += [
            "constraint" if strategy.is_constraint(term) else "objective" for term in term_players
        ]
        flag_indices = [stocks.index(stock) for stock in stock_players]
        flag_indices += [len(stocks) + terms.index(term) for term in term_players]
        return cls(
            players=(*stock_players, *term_players),
            kinds=tuple(kinds),
            flag_indices=np.array(flag_indices, dtype=np.int64),
            fixed_flags=np.ones(len(stocks) + len(terms), dtype=bool),
            stock_count=len(stocks),
        )

    def exclude_players(self, names: Collection[str]) -> Self:
        """Return the set of the other players, with `names` always absent."""
        kept = [index for index, player in enumerate(self.players) if player not in names]
        fixed_flags = self.fixed_flags.copy()
        fixed_flags[np.delete(self.flag_indices, kept)] = False
        players = tuple(self.players[index] for index in kept)
        kinds = tuple(self.kinds[index] for index in kept)
        return type(self)(players, kinds, self.flag_indices[kept], fixed_flags, self.stock_count)

    def to_coalitions(self, masks: BoolArray) -> Coalitions:
        """Convert `masks`, (coalitions, players). A row with every flag set must be feasible."""
        flags = np.tile(self.fixed_flags, (len(masks), 1))
        flags[:, self.flag_indices] = masks
        stocks, terms = map(np.ascontiguousarray, np.hsplit(flags, [self.stock_count]))
        return Coalitions(stocks, terms, require_feasible=np.asarray(flags.all(axis=1)))

    def get_decisive(self, backtests: Backtests) -> BoolArray | None:
        """Return shape (coalitions, players), or None if the engine did not compute it."""
        stocks, terms = backtests.decisive_stocks, backtests.decisive_terms
        if stocks is None or terms is None:
            return None
        return np.hstack([stocks, terms])[:, self.flag_indices]


def validate_name(name: str, known: Sequence[str], noun: str, location: str) -> None:
    """Raise InputError at `location` unless `name` is in `known`, whose items `noun` describes."""
    if name not in known:
        raise InputError(
            f"{location}: {format_value(name)} is no {noun}.{format_choices(name, known)}"
        )


def _list_stock_players(problem: BacktestProblem) -> Sequence[str]:
    settings, stocks = problem.attribution, problem.market.stocks
    if settings.stocks is None:
        return stocks
    for stock in settings.stocks:
        validate_name(stock, stocks, "stock of the universe", settings.stocks_location)
    return tuple(dict.fromkeys(settings.stocks))
