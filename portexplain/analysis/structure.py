"""`attribution.groups` and `attribution.order`, which select the value to estimate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from portexplain.analysis.policy_source import find_spec
from portexplain.config.data_models import FileRef
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.games.players import validate_name
from portexplain.games.policy import PolicyGame
from portexplain.io.groups import read_groups
from portexplain.problem import BacktestProblem
from portexplain.shapley.api import shapley
from portexplain.shapley.groups import owen_values
from portexplain.shapley.interface import Estimate
from portexplain.shapley.order import asymmetric_values

Names = tuple[str, ...]


@dataclass(frozen=True)
class CoalitionStructure:
    """A partition of the players into groups, or into ordered tiers, or neither."""

    groups: dict[str, Names] = field(default_factory=dict)
    tiers: tuple[Names, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def from_game(cls, game: PolicyGame) -> Self:
        """Read the structure from the game's policy file, omitting names that are not players."""
        spec = find_spec(game.problem)
        if spec is None:
            return cls()
        groups, order = spec.attribution.groups, spec.attribution.order
        if groups and order:
            location = spec.get_location("attribution", "order")
            raise InputError(f"{location}: `groups` and `order` cannot be combined. Remove one.")
        for index, tier in enumerate(order or ()):
            _validate_names(game.problem, tier, spec.get_location("attribution", "order", index))
        tiers = tuple(filter(None, (_filter_players(game, tier) for tier in order or ())))
        player_groups = {
            name: players
            for name, members in resolve_groups(game.problem).items()
            if (players := _filter_players(game, members))
        }
        if not isinstance(groups, FileRef):
            return cls(player_groups, tiers)
        ungrouped = set(game.market.stocks).difference(*player_groups.values())
        missing = [name for name in game.players if name in ungrouped]
        note = f"{groups.path.name} gives no group for {format_list(missing)}; each stands alone."
        return cls(player_groups, notes=(note,) if missing else ())

    def estimate_values(self, game: PolicyGame, **options: Any) -> Estimate:
        """Estimate Owen values for groups, asymmetric values for tiers, or else Shapley values.

        Args:
            **options: The keyword arguments of `shapley`.
        """
        rows = {player: row for row, player in enumerate(game.players)}

        def to_indices(parts: Iterable[Names]) -> list[list[int]]:
            return [[rows[name] for name in part] for part in parts]

        if self.groups:
            return owen_values(game, len(rows), to_indices(self.groups.values()), **options)
        if self.tiers:
            return asymmetric_values(game, len(rows), to_indices(self.tiers), **options)
        return shapley(game, len(rows), **options)


def resolve_groups(problem: BacktestProblem) -> dict[str, Names]:
    """Return the stocks and terms of each of `attribution.groups`, whether players or not."""
    spec = find_spec(problem)
    if spec is None or not (groups := spec.attribution.groups):
        return {}
    if not isinstance(groups, FileRef):
        for name, members in groups.items():
            _validate_names(problem, members, spec.get_location("attribution", "groups", name))
        return groups
    stocks = problem.market.stocks
    group_by_stock = read_groups(groups, stocks)
    return {
        name: tuple(stock for stock in stocks if group_by_stock.get(stock) == name)
        for name in sorted(set(group_by_stock.values()))
    }


def _validate_names(problem: BacktestProblem, names: Sequence[str], location: str) -> None:
    known = [*problem.market.stocks, *problem.strategy.term_names]
    for name in names:
        validate_name(name, known, "stock or term", location)


def _filter_players(game: PolicyGame, names: Sequence[str]) -> Names:
    return tuple(name for name in names if name in game.players)
