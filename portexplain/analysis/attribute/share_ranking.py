"""Selects the players and groups that a finding names, and formats their shares."""

from collections.abc import Iterable, Sequence

from portexplain.analysis.performance.findings import (
    MAX_LISTED_NAMES,
    MIN_RELATIVE_SIZE,
)
from portexplain.formatting import format_list
from portexplain.results.attribution import Attribution, Group
from portexplain.results.shares import Player
from portexplain.results.values import Metric, Share


class ShareRanking:
    """Ranks by one metric's shares, which it shows with the decimal places of its table column."""

    def __init__(self, result: Attribution, metric: Metric) -> None:
        self._metric = metric
        subjects: list[Player | Group] = [*result.players, *result.groups]
        self._decimals = metric.choose_decimals(self.get_share(each).value for each in subjects)
        self._held_stocks = [player for player in result.players if player.is_held]

    def get_share(self, subject: Player | Group) -> Share:
        return subject.shares[self._metric.name]

    def is_nonzero(self, share: Share) -> bool:
        """Whether the share's interval excludes zero and the share does not round to zero."""
        return share.is_significant and self._format_change(share.value) != self._format_change(0.0)

    def sort_by_size[Subject: Player | Group](self, subjects: Iterable[Subject]) -> list[Subject]:
        return sorted(subjects, key=lambda subject: -abs(self.get_share(subject).value))

    def select_largest[Subject: Player | Group](self, subjects: Iterable[Subject]) -> list[Subject]:
        """Return those with a nonzero share that is material among its kind, the largest first."""
        ranked = self.sort_by_size(subjects)
        peers = [*ranked[:1], *self._held_stocks]
        largest = max((abs(self.get_share(each).value) for each in peers), default=0.0)
        return [
            subject
            for subject in ranked
            if self.is_nonzero(share := self.get_share(subject))
            and abs(share.value) >= MIN_RELATIVE_SIZE * largest
        ]

    def select_listed(self, players: Sequence[Player]) -> list[Player]:
        """Return the players that `format_verdicts` names."""
        sides = self._split_by_effect(players).values()
        return [player for side in sides for player in side[:MAX_LISTED_NAMES]]

    def format_verdicts(self, subjects: Sequence[Player | Group]) -> str:
        """Return `A (+0.31) and B (+0.12) help; C (-0.20) hurts`."""
        return "; ".join(
            f"{self.format_names(side[:MAX_LISTED_NAMES])} {verb}"
            + ("s" if len(side) == 1 else " most" if len(side) > MAX_LISTED_NAMES else "")
            for verb, side in self._split_by_effect(subjects).items()
            if side
        )

    def format_names(self, subjects: Sequence[Player | Group]) -> str:
        names = [f"{subject.name} ({self.format_share(subject)})" for subject in subjects]
        return format_list(names, MAX_LISTED_NAMES)

    def format_share(self, subject: Player | Group) -> str:
        """Include a term's effect with all stocks present, if that differs from its share."""
        share = self.get_share(subject)
        text = self._format_change(share.value)
        if isinstance(subject, Player) and (
            effect := subject.with_all_stocks.get(self._metric.name)
        ):
            gap = abs(effect.value - share.value) - share.margin - effect.margin
            other = self._format_change(effect.value)
            if gap > MIN_RELATIVE_SIZE * abs(share.value) and other != text:
                return f"{text}, or {other} with all stocks present"
        return text

    def _split_by_effect[Subject: Player | Group](
        self, subjects: Sequence[Subject]
    ) -> dict[str, list[Subject]]:
        return {
            verb: [s for s in subjects if self._is_beneficial(self.get_share(s).value) == is_good]
            for verb, is_good in (("help", True), ("hurt", False))
        }

    def _format_change(self, value: float) -> str:
        return self._metric.format_value(value, signed=True, decimals=self._decimals)

    def _is_beneficial(self, change: float) -> bool:
        return (change > 0) == self._metric.higher_is_better
