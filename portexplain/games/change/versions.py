"""Two comparable versions of a policy, and the hybrids between them."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
from pydantic import PrivateAttr, ValidationError

from portexplain.arrays import BoolArray, FloatArray
from portexplain.config.data_models import TableSource
from portexplain.config.errors import ConfigError, convert_validation_error, prefix_error_path
from portexplain.config.loader import format_config_error
from portexplain.config.models import Spec
from portexplain.config.terms import Term, validate_arguments
from portexplain.errors import InputError
from portexplain.games.change.edits import (
    RULE,
    SECTIONS,
    UNIVERSE,
    Edit,
    EditPlayer,
    TermPair,
    with_argument,
)

# cvxportfolio needs an objective, and a hybrid may lack every term of both versions.
_NO_OBJECTIVE = {"nothing": Term(type="ReturnsForecast", arguments={"r_hat": 0.0})}


class HybridConfig(Spec):
    """A policy with a subset of the edits. It may hold several variants of a term, as players."""

    _digests: Mapping[TableSource, str] = PrivateAttr(default_factory=dict)

    @override
    def _format_relative_path(self, path: TableSource) -> str:
        # A file from git has a new temporary path in every run.
        return self._digests[path]


@dataclass(frozen=True)
class Versions:
    """Two versions and their edits. A point has a position per player: 0 is old, 1 is new."""

    old: Spec
    new: Spec
    term_pairs: tuple[TermPair, ...]
    players: tuple[EditPlayer, ...]
    digests: Mapping[TableSource, str]

    def iter_edits(self) -> Iterator[tuple[int, Edit]]:
        for column, player in enumerate(self.players):
            yield from ((column, edit) for edit in player.edits)

    @property
    def setting_columns(self) -> list[int]:
        """The players that edit settings. Points that agree on these can share one engine."""
        return sorted({column for column, edit in self.iter_edits() if edit.term_index is None})

    def with_window(self, start: datetime.date, end: datetime.date) -> Self:
        """Return the same change on another window, where edits of the dates have no effect."""
        dates = {"backtest.start": start, "backtest.end": end}

        def move_edit(edit: Edit) -> Edit:
            day = dates.get(edit.path)
            return edit if day is None else replace(edit, old=day, new=day)

        players = tuple(
            replace(player, edits=tuple(map(move_edit, player.edits))) for player in self.players
        )
        old = with_settings(self.old, "backtest", start=start, end=end)
        return replace(self, old=old, players=players)

    def build_hybrid(self, points: FloatArray) -> tuple[HybridConfig, BoolArray]:
        """Return one policy for all `points`, and their term masks, of shape (points, terms).

        Args:
            points: Shape (points, players). All rows must agree on `setting_columns`.
        """
        source_spec = self.new if points.any() else self.old
        try:
            spec, term_masks = self._with_terms(self._with_settings(points[0]), points)
            hybrid = HybridConfig.model_validate(
                {key: getattr(spec, key) for key in Spec.model_fields}, context={"is_hybrid": True}
            )
        except (ValidationError, ConfigError) as error:
            cause = error if isinstance(error, ConfigError) else convert_validation_error(error)[0]
            message = format_config_error(cause, source_spec._origin)
            raise InputError(message, location=source_spec.get_location(*cause.keys)) from None
        hybrid._origin, hybrid._digests = source_spec._origin, self.digests
        return hybrid, stack_term_masks(hybrid.terms, term_masks, len(points))

    def _with_settings(self, point: FloatArray) -> Spec:
        spec = self.old.model_copy(update={"attribution": {}, "checks": ()})
        for column, edit in self.iter_edits():
            if edit.term_index is None:
                spec = _with_setting(spec, edit.keys, edit.interpolate_value(point[column]))
        if spec.data.universe == ():
            raise ConfigError("no stock is left", *UNIVERSE)
        return spec

    def _with_terms(self, spec: Spec, points: FloatArray) -> tuple[Spec, dict[str, BoolArray]]:
        if not (self.old.policy.has_terms and self.new.policy.has_terms):
            return spec, {}
        variants = (
            (pair.section, (pair.name if points.any() else pair.old_name) or pair.name, *variant)
            for index, pair in enumerate(self.term_pairs)
            for variant in self._iter_term_variants(index, points)
        )
        return with_term_variants(spec, variants)

    def _iter_term_variants(
        self, index: int, points: FloatArray
    ) -> Iterator[tuple[Term, BoolArray]]:
        term_edits = [
            (column, edit) for column, edit in self.iter_edits() if edit.term_index == index
        ]
        for positions, rows in group_rows(points, [column for column, _ in term_edits]):
            term = _apply_edits(self.term_pairs[index], [edit for _, edit in term_edits], positions)
            if term is not None:
                yield term, rows


def with_term_variants(
    spec: Spec, variants: Iterable[tuple[str, str, Term, BoolArray]]
) -> tuple[Spec, dict[str, BoolArray]]:
    """Return `spec` with `variants` as its terms, and their masks under their unique names.

    Args:
        variants: Each term's section, name and definition, and the mask of the rows that have it.
    """
    sections: dict[str, dict[str, Term]] = {section: {} for section in SECTIONS}
    term_masks: dict[str, BoolArray] = {}
    for section, name, term, is_present in variants:
        while name in term_masks:
            name += "'"
        update = {"optional": not is_present.all(), "when_off": None}
        sections[section][name], term_masks[name] = term.model_copy(update=update), is_present
    sections["objective"] = sections["objective"] or _NO_OBJECTIVE
    return with_settings(spec, "policy", **sections), term_masks


def stack_term_masks(
    names: Iterable[str], term_masks: Mapping[str, BoolArray], row_count: int
) -> BoolArray:
    """Return shape (rows, terms). A term without a mask is present in every row."""
    always = np.ones(row_count, dtype=bool)
    columns = [term_masks.get(name, always) for name in names]
    return np.array(columns, dtype=bool).reshape(-1, row_count).T.copy()


def group_rows(
    points: FloatArray, columns: Sequence[int]
) -> Iterator[tuple[FloatArray, BoolArray]]:
    """Yield each distinct value of `points[:, columns]`, with the mask of its rows."""
    if not columns:
        yield np.empty(0), np.ones(len(points), dtype=bool)
        return
    values, groups = np.unique(points[:, columns], axis=0, return_inverse=True)
    yield from ((value, groups.ravel() == group) for group, value in enumerate(values))


def _apply_edits(term_pair: TermPair, edits: Sequence[Edit], positions: FloatArray) -> Term | None:
    if not positions.any():
        return term_pair.old
    if (positions == 1).all():
        return term_pair.new
    term = term_pair.old
    for edit, position in zip(edits, positions, strict=True):
        term = with_argument(term, edit.keys, edit.interpolate_value(position))
    assert term is not None
    with prefix_error_path("policy", term_pair.section, term_pair.name):
        for part in term.iter_parts():
            if isinstance(part, Term):
                validate_arguments(part)
    return term


def with_settings(spec: Spec, section: str, **values: Any) -> Spec:
    return spec.model_copy(update={section: getattr(spec, section).model_copy(update=values)})


def _with_setting(spec: Spec, keys: tuple[str, ...], value: Any) -> Spec:
    if len(keys) == 1:
        return spec.model_copy(update={keys[0]: value})
    if keys[:2] == RULE:
        return with_settings(spec, "policy", rule=with_argument(spec.policy.rule, keys[2:], value))
    if keys[:-1] == UNIVERSE:
        stocks = spec.data.universe or ()
        others = tuple(stock for stock in stocks if stock != keys[-1])
        if value == (keys[-1] in stocks):
            return spec
        return with_settings(spec, "data", universe=(*others, keys[-1]) if value else others)
    return with_settings(spec, keys[0], **{keys[1]: value})
