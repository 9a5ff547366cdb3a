"""Matching of tickers and factor names across tables that spell them differently."""

import unicodedata
from collections.abc import Iterable


def normalize_label(label: str) -> str:
    """Return `label` in NFKC form and case-folded, without zero-width padding."""
    return unicodedata.normalize("NFKC", label).casefold().strip("\u200b\ufeff")


def match_labels(requested: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Map each requested label to its spelling in `available`, omitting those without a match.

    An exact match takes precedence. Otherwise a label matches the only available label with the
    same normalized form, unless that one is itself requested.
    """
    exact = set(available)
    spellings: dict[str, list[str]] = {}
    for label in exact:
        spellings.setdefault(normalize_label(label), []).append(label)
    requested = list(requested)
    reserved = exact.intersection(requested)
    matches = {}
    for label in requested:
        candidates = spellings.get(normalize_label(label), [])
        if label in exact:
            matches[label] = label
        elif len(candidates) == 1 and candidates[0] not in reserved:
            matches[label] = candidates[0]
    return matches
