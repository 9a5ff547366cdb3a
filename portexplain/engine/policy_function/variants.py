"""The policies that a function returns, as subsets of one collection of terms."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import cvxportfolio as cvx
import pandas as pd

from portexplain.problem import Role, Strategy, Term
from portexplain.problem.object_content import compute_content_digest, is_builtin
from portexplain.problem.policy_objects import PolicyTerm, generate_unique_names, split_policy


@dataclass(frozen=True, eq=False)
class PolicyVariant:
    """One policy, whose equal terms are the same objects as those of other variants.

    Attributes:
        settings: A strategy without terms, which variants with equal settings share.
        ordered_terms: `terms`, in the order of the policy.
    """

    settings: Strategy
    terms: frozenset[Term]
    ordered_terms: tuple[Term, ...] = ()


class TermCollection:
    """Converts policies to variants. Terms of equal content share a key, and so their forecasts.

    Attributes:
        templates: The distinct objects that run the user's code.
    """

    def __init__(self, strategy: Strategy, assets: pd.Index) -> None:
        self._strategy, self._assets = strategy, assets
        self._terms: dict[Hashable, Term] = {}
        self._settings: dict[str, Strategy] = {}
        self._sort_keys: dict[Term, tuple[Any, ...]] = {}
        self.templates: list[Any] = []

    def __len__(self) -> int:
        return len(self._terms) + len(self._settings)

    def convert_policy(self, policy: Any) -> PolicyVariant | None:
        """Return None unless `policy` is a built-in optimizer. A subclass runs as written."""
        if not (isinstance(policy, cvx.MultiPeriodOptimization) and is_builtin(policy)):
            return None
        constraints = chain.from_iterable(policy.constraints)
        if not all(isinstance(item, cvx.constraints.Constraint) for item in constraints):
            return None
        parts, counts, terms = split_policy(policy), Counter[Hashable](), []
        for term in parts.terms.values():
            identity = term.digest, term.role, term.weight, term.steps
            counts[identity] += 1
            if (key := (identity, counts[identity])) not in self._terms:
                self._terms[key] = self._add_term(term)
            terms.append(self._terms[key])
        digest = compute_content_digest(
            [parts.horizon, parts.include_cash_return, parts.benchmark, parts.terminal]
        ).digest
        if digest not in self._settings:
            converted = replace(parts, terms={}).replace_rule(self._strategy, self._assets)
            self._settings[digest] = converted
            if converted.benchmark is not None and converted.benchmark.is_custom:
                self.templates.append(parts.benchmark)
        return PolicyVariant(self._settings[digest], frozenset(terms), tuple(terms))

    def build_strategy(self, settings: Strategy, terms: Iterable[Term]) -> Strategy:
        """Order `terms` by content, so that a sum's rounding does not depend on the batch."""
        ordered = sorted(terms, key=self._sort_keys.__getitem__)
        names = generate_unique_names(self._sort_keys[term][1] for term in ordered)
        return replace(settings, terms=dict(zip(names, ordered, strict=True)))

    def _add_term(self, source: PolicyTerm) -> Term:
        term = replace(source.to_term(), key=source.key)
        # The digest of a user's object differs between processes.
        content = "" if term.is_custom else source.digest
        is_constraint, name = term.role is Role.CONSTRAINT, type(source.template).__name__
        order = term.weight, term.steps or (), len(self._terms)
        self._sort_keys[term] = (is_constraint, name, content, *order)
        if term.is_custom:
            self.templates.append(source.template)
        return term
