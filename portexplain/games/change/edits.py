"""Finds and formats the differences between two versions of a policy, and makes them players."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from portexplain.config.catalog_types import Default
from portexplain.config.data_models import Data, FileRef
from portexplain.config.models import Spec
from portexplain.config.scalars import DAYS_PER_UNIT
from portexplain.config.section_models import Backtest
from portexplain.config.terms import RebalancingDates, Term
from portexplain.config.user_code import UserCode

SECTIONS = ("objective", "constraints")

# Maps a value to its canonical form, for comparison. A file is represented by its digest.
Canonicalizer = Callable[[Any], Any]


@dataclass(frozen=True)
class TermPair:
    """A term's old and new version. A side is None if that policy lacks the term."""

    section: str
    old_name: str | None
    new_name: str | None
    old: Term | None
    new: Term | None

    @property
    def name(self) -> str:
        return self.new_name or self.old_name or ""

    @property
    def path(self) -> str:
        return f"policy.{self.section}.{self.name}"


def match_terms(old: Spec, new: Spec, canonicalize: Canonicalizer) -> tuple[TermPair, ...]:
    """Match terms by name and content, then by content, then by name, then by a unique type."""
    return tuple(
        term_pair
        for section in SECTIONS
        for term_pair in _match_section(
            section,
            _get_comparable_terms(old, section),
            _get_comparable_terms(new, section),
            canonicalize,
        )
    )


def _get_comparable_terms(spec: Spec, section: str) -> dict[str, Term]:
    """Return the terms without `optional` and `when_off`, which affect only `attribute`."""
    plain = {"optional": False, "when_off": None}
    terms = getattr(spec.policy, section)
    return {name: term.model_copy(update=plain) for name, term in terms.items()}


def _match_section(
    section: str, old: dict[str, Term], new: dict[str, Term], canonicalize: Canonicalizer
) -> Iterator[TermPair]:
    identities: list[Callable[[str, Term], Any]] = [
        lambda name, term: (name, canonicalize(term)),
        lambda name, term: canonicalize(term),
        lambda name, term: name,
        lambda name, term: term.type,
    ]
    matches: dict[str, str] = {}
    for identity in identities:
        old_groups = _group_terms({n: t for n, t in old.items() if n not in matches}, identity)
        new_groups = _group_terms(
            {n: t for n, t in new.items() if n not in matches.values()}, identity
        )
        for key in old_groups.keys() & new_groups.keys():
            # Among several of one type, which was renamed to which would be a guess.
            if identity is not identities[-1] or len(old_groups[key]) == len(new_groups[key]) == 1:
                matches |= dict(zip(sorted(old_groups[key]), sorted(new_groups[key]), strict=False))
    for name, term in old.items():
        new_name = matches.get(name)
        yield TermPair(section, name, new_name, term, None if new_name is None else new[new_name])
    for name in (name for name in new if name not in matches.values()):
        yield TermPair(section, None, name, None, new[name])


def _group_terms(
    terms: dict[str, Term], identity: Callable[[str, Term], Any]
) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, term in terms.items():
        groups.setdefault(repr(identity(name, term)), []).append(name)
    return groups


def iter_differences(
    old: Any, new: Any, canonicalize: Canonicalizer, keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Yield (keys, old value, new value) for each innermost argument that differs."""
    if canonicalize(old) == canonicalize(new):
        return
    if not (
        isinstance(old, Term) and isinstance(new, Term) and _is_same_class(old, new, canonicalize)
    ):
        yield keys, old, new
        return
    for name in dict.fromkeys(["weight", *old.arguments, *new.arguments, "max"]):
        yield from iter_differences(
            old.get_argument(name), new.get_argument(name), canonicalize, (*keys, name)
        )


def _is_same_class(old: Term, new: Term, canonicalize: Canonicalizer) -> bool:
    same_role = (old.max is None) == (new.max is None) and old.planning_steps == new.planning_steps
    return same_role and old.type == new.type and canonicalize(old.code) == canonicalize(new.code)


def with_argument(term: Any, keys: tuple[str, ...], value: Any) -> Any:
    """Return `term` with the argument at `keys` replaced, or `value` itself if `keys` is empty."""
    if not keys:
        return value
    if isinstance(term, tuple):
        index = int(keys[0])
        return (*term[:index], with_argument(term[index], keys[1:], value), *term[index + 1 :])
    if isinstance(term, dict):
        return term | {keys[0]: with_argument(term[keys[0]], keys[1:], value)}
    return term.with_arguments(
        {keys[0]: with_argument(term.get_argument(keys[0]), keys[1:], value)}
    )


MAX_LISTED_ITEMS = 6


def format_change(old: Any, new: Any) -> tuple[str | None, str | None]:
    """Return the text of both values, None for a missing one. Long ones keep only what differs."""
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and max(len(old), len(new)) > MAX_LISTED_ITEMS
    ):
        differing = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        old, new = ({k: v for k, v in each.items() if k in differing} for each in (old, new))
    if _is_names(old) and _is_names(new):
        return _format_stocks(old, new), _format_stocks(new, old)
    before, after = (
        None if each in (None, Default.REQUIRED) else format_setting(each) for each in (old, new)
    )
    return before, f"{after} (revised)" if before == after else after


def _is_names(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, str) for item in value)


def _format_stocks(stocks: tuple[str, ...], others: tuple[str, ...]) -> str:
    own = [name for name in stocks if name not in others]
    return f"{len(stocks):,} stocks" + (f", with {_format_items(own)}" if own else "")


def format_setting(value: Any) -> str:
    """Return a policy file's value as short text, close to its YAML spelling."""
    match value:
        case Term():
            own = {
                "weight": None if value.weight == 1 else value.weight,
                "max": value.max,
                "planning_steps": value.planning_steps,
            }
            extras = {key: item for key, item in own.items() if item is not None}
            return format_setting({"type": value.type, **value.arguments, **extras})
        case FileRef():
            name = str(value.file) if value.is_in_memory else value.path.name
            options = dict(value.list_given_options())
            return format_setting({"file": name} | options) if options else name
        case UserCode():
            return value.reference
        case BaseModel():
            return format_setting(dict(value))
        case RebalancingDates():
            return str(value.first) + (f" to {value.last}" if value.last else "")
        case dict():
            items = [f"{key}: {format_setting(item)}" for key, item in value.items()]
            return f"{{{_format_items(items)}}}"
        case tuple():
            return f"[{_format_items([format_setting(item) for item in value])}]"
        case datetime.timedelta():
            return _format_duration(value)
        case float():
            return f"{value:.12g}"
        case None | bool():
            return {None: "null", True: "true", False: "false"}[value]
    return str(value)


def _format_items(items: list[str]) -> str:
    more = [f"and {len(items) - MAX_LISTED_ITEMS:,} more"] if len(items) > MAX_LISTED_ITEMS else []
    return ", ".join([*items[:MAX_LISTED_ITEMS], *more])


def _format_duration(length: datetime.timedelta) -> str:
    days = length / datetime.timedelta(days=1)
    for unit in ("y", "mo"):
        if (number := round(days / DAYS_PER_UNIT[unit], 5)) and number.is_integer():
            return f"{number:g}{unit}"
    return f"{days:g}d"


POLICY_SETTINGS = ("horizon", "benchmark", "terminal", "include_cash_return")
UNIVERSE = ("data", "universe")
RULE = ("policy", "rule")
_UNORDERED = (UNIVERSE, ("data", "yahoo"))


@dataclass(frozen=True)
class Edit:
    """One value that differs between the versions.

    Attributes:
        path: Its dotted name, such as `policy.constraints.cap`.
        keys: The keys of a setting or, with `term_index`, of an argument within that term.
        texts: The old and the new value, formatted.
        term_index: The index of its `TermPair`; None for a setting.
        inner_paths: The paths of the arguments that it changes.
    """

    path: str
    keys: tuple[str, ...]
    old: Any
    new: Any
    texts: tuple[str | None, str | None]
    term_index: int | None = None
    inner_paths: tuple[str, ...] = ()

    @property
    def is_continuous(self) -> bool:
        kinds = (float,) if self.term_index is None else (float, datetime.timedelta)
        return any(isinstance(self.old, kind) and isinstance(self.new, kind) for kind in kinds)

    def interpolate_value(self, position: float) -> Any:
        """Return the old value at 0, the new one at 1, and a linear interpolation between."""
        if position in (0, 1):
            return self.new if position else self.old
        return self.old + (self.new - self.old) * float(position)


@dataclass(frozen=True)
class EditPlayer:
    """One edit, or several that cannot run separately."""

    edits: tuple[Edit, ...]
    joined_because: str | None = None

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(edit.path for edit in self.edits))

    @property
    def is_continuous(self) -> bool:
        return len(self.edits) == 1 and self.edits[0].is_continuous


def find_players(
    old: Spec, new: Spec, term_pairs: Sequence[TermPair], canonicalize: Canonicalizer, split: bool
) -> tuple[EditPlayer, ...]:
    edits = list(_iter_setting_edits(old, new, canonicalize, split))
    for index, term_pair in enumerate(term_pairs):
        edits += _list_term_edits(
            index, term_pair.path, term_pair.old, term_pair.new, canonicalize, split
        )
    players = tuple(EditPlayer((edit,)) for edit in edits)
    for pair in _find_moved_terms(term_pairs):
        moved = [
            index for index, player in enumerate(players) if player.edits[0].term_index in pair
        ]
        players = join_players(players, moved, "the term moved between objective and constraints")
    return players


def join_players(
    players: Sequence[EditPlayer], members: Sequence[int], reason: str
) -> tuple[EditPlayer, ...]:
    """Return `players` with those at the indices `members` merged, at the first one's index."""
    parts = [players[index] for index in sorted(members)]
    reasons = dict.fromkeys([*filter(None, (part.joined_because for part in parts)), reason])
    merged = EditPlayer(tuple(edit for part in parts for edit in part.edits), "; ".join(reasons))
    first = min(members)
    kept = (index for index in range(len(players)) if index == first or index not in members)
    return tuple(merged if index == first else players[index] for index in kept)


def list_setting_keys() -> list[tuple[str, ...]]:
    """Return every key outside the terms that can affect a backtest."""
    return [
        *(("data", key) for key in Data.model_fields if key != "accept_jumps"),
        *(("backtest", key) for key in Backtest.model_fields),
        *(("policy", key) for key in POLICY_SETTINGS),
    ]


def _iter_setting_edits(
    old: Spec, new: Spec, canonicalize: Canonicalizer, split: bool
) -> Iterator[Edit]:
    has_rules = old.policy.rule is not None and new.policy.rule is not None
    is_one_edit = not (has_rules or (old.policy.has_terms and new.policy.has_terms))
    for keys in list_setting_keys():
        before, after = (getattr(getattr(spec, keys[0]), keys[1]) for spec in (old, new))
        if (is_one_edit and keys[0] == "policy") or _is_same_setting(
            keys, before, after, canonicalize
        ):
            continue
        if split and keys == UNIVERSE:
            yield from _iter_stock_edits(before, after)
        else:
            yield Edit(".".join(keys), keys, before, after, format_change(before, after))
    if has_rules:
        for edit in _list_term_edits(
            None, ".".join(RULE), old.policy.rule, new.policy.rule, canonicalize, split
        ):
            yield replace(edit, keys=(*RULE, *edit.keys))
    if is_one_edit and canonicalize(_sort_policy_players(old)) != canonicalize(
        _sort_policy_players(new)
    ):
        forms = (spec.policy.python or spec.policy.rule or "objective" for spec in (old, new))
        path = "policy.python" if old.policy.python or new.policy.python else "policy.rule"
        yield Edit(path, ("policy",), old.policy, new.policy, format_change(*forms))


def _sort_policy_players(spec: Spec) -> Any:
    return spec.policy.model_copy(update={"players": sorted(spec.policy.players)})


def _is_same_setting(
    keys: tuple[str, ...], old: Any, new: Any, canonicalize: Canonicalizer
) -> bool:
    if keys in _UNORDERED:
        return set(old or ()) == set(new or ())
    if keys == ("backtest", "costs"):
        old, new = (
            sorted(repr(canonicalize(term)) for term in each.values()) for each in (old, new)
        )
    return bool(canonicalize(old) == canonicalize(new))


def _iter_stock_edits(old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
    for stock in sorted(set(old) ^ set(new)):
        keys, enters = (*UNIVERSE, stock), stock in new
        texts = (None, stock) if enters else (stock, None)
        yield Edit(".".join(keys), keys, not enters, enters, texts)


def _list_term_edits(
    index: int | None,
    path: str,
    old_term: Term | None,
    new_term: Term | None,
    canonicalize: Canonicalizer,
    split: bool,
) -> list[Edit]:
    parts = [
        Edit(".".join([path, *keys]), keys, old, new, format_change(old, new), index)
        for keys, old, new in iter_differences(old_term, new_term, canonicalize)
    ]
    if split or not parts or not parts[0].keys:
        return parts
    before, after = (
        ", ".join(f"{'.'.join(part.keys)}: {part.texts[side] or 'none'}" for part in parts)
        for side in (0, 1)
    )
    # A lone argument stays the value of the edit, so that it can be varied if it is a number.
    keys, old, new = (parts[0].keys, parts[0].old, parts[0].new)
    if len(parts) > 1:
        keys, old, new = (), old_term, new_term
    inner_paths = tuple(part.path for part in parts)
    return [Edit(path, keys, old, new, (before, after), index, inner_paths)]


def _find_moved_terms(term_pairs: Sequence[TermPair]) -> Iterator[tuple[int, int]]:
    added = {
        term_pair.name: index for index, term_pair in enumerate(term_pairs) if term_pair.old is None
    }
    for index, term_pair in enumerate(term_pairs):
        if term_pair.new is None and term_pair.name in added:
            yield index, added[term_pair.name]
