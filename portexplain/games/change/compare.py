"""Makes two policy files comparable, and finds the edits between them."""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from portexplain.config.data_models import Data, FileRef, TableSource
from portexplain.config.models import Spec
from portexplain.config.terms import Term, identify_source, iter_data_requirements, to_canonical
from portexplain.digests import compute_file_digest
from portexplain.errors import InputError
from portexplain.games.change.code_inputs import mark_revised_code
from portexplain.games.change.edits import find_players, match_terms
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.versions import Versions, with_settings
from portexplain.io.sources import list_table_files


def compare_versions(old: Spec, new: Spec, pool: EnginePool, split: bool = False) -> Versions:
    """Normalise the differences that are not edits, pair the terms, and find the players.

    Args:
        split: Make each changed argument, and each added or removed stock, its own player.
    """
    old, new = _normalize_universes(old, new, pool)
    new = mark_revised_code(old, new, pool)
    old, new = _align_charged_costs(old, new, pool)
    old, new = _merge_accepted_jumps(old, new)
    digests = {ref.file: _hash_source(ref.file) for ref in {*old.list_files(), *new.list_files()}}
    digests |= {
        path: digests[new_path]
        for path, new_path in _find_equivalent_argument_files(old, new, pool)
    }
    canonicalize = partial(to_canonical, format_path=digests.__getitem__)
    for key in _find_equivalent_data_files(old, new, pool, digests):
        old = with_settings(old, "data", **{key: getattr(new.data, key)})
    has_terms = old.policy.has_terms and new.policy.has_terms
    term_pairs = match_terms(old, new, canonicalize) if has_terms else ()
    return Versions(
        old, new, term_pairs, find_players(old, new, term_pairs, canonicalize, split), digests
    )


def _normalize_universes(old: Spec, new: Spec, pool: EnginePool) -> tuple[Spec, Spec]:
    """If either version lists its stocks, list them in both. Raises each file's data errors."""
    old_stocks, new_stocks = pool.get_market(old).stocks, pool.get_market(new).stocks
    if old.data.universe is None and new.data.universe is None:
        return old, new
    return (
        with_settings(old, "data", universe=old_stocks),
        with_settings(new, "data", universe=new_stocks),
    )


def _align_charged_costs(old: Spec, new: Spec, pool: EnginePool) -> tuple[Spec, Spec]:
    """Charge both versions the same costs, so that deleting a cost term gains nothing."""
    old_costs, new_costs = pool.get_charged_costs(old), pool.get_charged_costs(new)
    unaligned = with_charged_costs(old, old_costs, new), with_charged_costs(new, new_costs, old)
    if old.backtest.costs is not None or new.backtest.costs is not None:
        return unaligned
    old_kinds, new_kinds = (
        {term.cost_kind for term in costs.values()} for costs in (old_costs, new_costs)
    )
    charge = dict(old_costs)
    for name, term in new_costs.items():
        if term.cost_kind not in old_kinds:
            charge[f"{name}'" if name in charge else name] = term
    aligned = with_charged_costs(old, charge, new), with_charged_costs(new, charge, old)
    try:
        for spec in aligned:
            _validate_charged_costs(spec, pool)
    except InputError as error:
        # Costs by ticker may not cover a stock that enters. Their change is then an edit.
        if old_kinds == new_kinds:
            return unaligned
        raise InputError(
            f"{error} A diff charges both versions the same costs; to choose them, set "
            "`backtest.costs` in the new policy."
        ) from None
    return aligned


def _validate_charged_costs(spec: Spec, pool: EnginePool) -> None:
    market = pool.get_market(spec)
    for term in spec.charged_costs.values():
        if any(isinstance(value, dict) for value in term.arguments.values()):
            from portexplain.config.build import build_term

            build_term(term, market)


def with_charged_costs(spec: Spec, costs: dict[str, Term], other: Spec) -> Spec:
    """Return `spec` charged `costs`, with the volumes of `other` if it needs and lacks them."""
    spec = with_settings(spec, "backtest", costs=costs)
    needs = {need for term in costs.values() for need, _ in iter_data_requirements(term)}
    if "volumes" in needs and not spec.data.has_volumes:
        return with_settings(spec, "data", volumes=other.data.volumes)
    return spec


def _merge_accepted_jumps(old: Spec, new: Spec) -> tuple[Spec, Spec]:
    """Give both versions the union of `accept_jumps`, which affects no backtest."""
    before, after = old.data.accept_jumps, new.data.accept_jumps
    both = {
        stock: tuple(sorted({*before.get(stock, ()), *after.get(stock, ())}))
        for stock in before | after
    }
    old, new = (with_settings(spec, "data", accept_jumps=both) for spec in (old, new))
    return old, new


def _find_equivalent_data_files(
    old: Spec, new: Spec, pool: EnginePool, digests: dict[TableSource, str]
) -> Iterator[str]:
    """Yield the keys of `data` whose two files differ only in what neither version reads."""
    for key in Data.model_fields:
        before, after = getattr(old.data, key), getattr(new.data, key)
        if not (isinstance(before, FileRef) and isinstance(after, FileRef)):
            continue
        if to_canonical(before, digests.__getitem__) != to_canonical(
            after, digests.__getitem__
        ) and (
            _has_same_market_data(old, key, after, pool)
            and _has_same_market_data(new, key, before, pool)
        ):
            yield key


def _has_same_market_data(spec: Spec, key: str, other: FileRef, pool: EnginePool) -> bool:
    try:
        swapped = pool.get_market(with_settings(spec, "data", **{key: other}))
    except InputError:
        return False
    return swapped.fingerprint == pool.get_market(spec).fingerprint


def _find_equivalent_argument_files(
    old: Spec, new: Spec, pool: EnginePool
) -> Iterator[tuple[TableSource, TableSource]]:
    """Yield (old path, new path) for argument files that hold the same table."""
    before, after = (
        {ref: table for ref, table in tables.items() if isinstance(ref, FileRef)}
        for tables in (pool.get_market(old).argument_tables, pool.get_market(new).argument_tables)
    )
    new_paths = {ref.file for ref in after}
    old_paths = {ref.file for ref in before} - new_paths
    for path, new_path in product(old_paths, sorted(new_paths, key=identify_source)):
        new_refs = {
            ref: ref.model_copy(update={"file": new_path}) for ref in before if ref.file == path
        }
        if all(b in after and after[b].frame.equals(before[a].frame) for a, b in new_refs.items()):
            yield path, new_path


def _hash_source(path: TableSource) -> str:
    if not isinstance(path, Path):
        return path.digest
    digest = hashlib.sha256()
    for file in list_table_files(path) if path.is_dir() else [path]:
        digest.update(b"" if file == path else bytes(file.relative_to(path)))
        digest.update(compute_file_digest(file).encode())
    return digest.hexdigest()
