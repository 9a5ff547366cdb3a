"""Splits a cvxportfolio optimization policy into named, weighted terms."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cvxportfolio as cvx
import numpy as np
import pandas as pd

from portexplain.errors import InputError
from portexplain.problem.cvxportfolio_internals import iterate_summands
from portexplain.problem.object_content import (
    compute_content_digest,
    copy_object,
    is_builtin,
    list_overridden_methods,
)
from portexplain.problem.strategy import Role, Strategy, Term, TerminalTarget


@dataclass(frozen=True, eq=False)
class PolicyTerm:
    """One objective term or constraint of a policy.

    Attributes:
        template: A private copy of the object, without multiplier or sign.
        digest: The content digest of `template`.
        weight: The multiplier of an objective term. That of a cost is subtracted.
        steps: The planning steps, from 0, at which the term applies. None is all of them.
    """

    template: Any
    digest: str
    role: Role
    weight: float = 1.0
    steps: tuple[int, ...] | None = None

    @property
    def is_optional_by_default(self) -> bool:
        """As in a policy file, every constraint is a player except the leverage limit."""
        return self.role is Role.CONSTRAINT and type(self.template) is not cvx.LeverageLimit

    @property
    def key(self) -> str:
        """The `Term.key`, which for a user's class is valid only while `template` exists."""
        return f"{self.role.value} {self.digest}"

    def to_term(self) -> Term:
        term = Term.from_object(
            self.template, weight=self.weight, is_optional=self.is_optional_by_default
        )
        return replace(term, role=self.role, steps=self.steps)


@dataclass(frozen=True, eq=False)
class PolicyParts:
    """An optimization policy, in objects that share no state with it.

    Attributes:
        terms: The objective terms and then the constraints, by name.
        benchmark: A cvxportfolio policy, or None for cash.
        terminal: The weights at the last planning step, cash last, as the policy was given them.
    """

    terms: Mapping[str, PolicyTerm] = field(default_factory=dict)
    horizon: int = 1
    benchmark: Any = None
    terminal: Any = None
    include_cash_return: bool = True

    def find_names(self, template: Any) -> list[str]:
        """Return the names of the terms that are copies of `template`, or of its summands."""
        is_cost = isinstance(template, cvx.costs.Cost)
        items = [item for item, _ in iterate_summands(template)] if is_cost else [template]
        digests = {compute_content_digest(item).digest for item in items}
        return [name for name, term in self.terms.items() if term.digest in digests]

    def get_terminal_weights(self, assets: pd.Index) -> dict[str, float] | None:
        """Return the terminal weight of each stock, where `assets` ends with cash.

        cvxportfolio matches the weights with the assets by position, whatever their labels.
        """
        if self.terminal is None:
            return None
        weights = np.asarray(self.terminal, dtype=float)
        if weights.shape != (len(assets),) or not np.isclose(weights.sum(), 1):
            raise InputError(
                f"terminal_constraint must hold {len(assets)} weights that sum to 1, one for each "
                f"stock and then cash, but has shape {weights.shape} and sum {weights.sum():g}."
            )
        return dict(zip(map(str, assets[:-1]), weights[:-1].tolist(), strict=True))

    def to_strategy(self, assets: pd.Index) -> Strategy:
        """Return the strategy on a market of `assets`, which ends with cash."""
        terminal_weights = self.get_terminal_weights(assets)
        return Strategy(
            terms={name: term.to_term() for name, term in self.terms.items()},
            horizon=self.horizon,
            benchmark=None if self.benchmark is None else Term.from_object(self.benchmark),
            terminal=None if terminal_weights is None else TerminalTarget(terminal_weights),
            include_cash_return=self.include_cash_return,
        )

    def replace_rule(self, strategy: Strategy, assets: pd.Index) -> Strategy:
        """Return `to_strategy` with the origin and benchmark of `strategy`, which has a rule."""
        # The labels of a Series select its stocks, as on the reference engine.
        is_labelled = isinstance(self.terminal, pd.Series)
        converted = (replace(self, terminal=None) if is_labelled else self).to_strategy(assets)
        return replace(
            converted,
            terminal=TerminalTarget(dict(self.terminal)) if is_labelled else converted.terminal,
            reference_benchmark=strategy.benchmark,
            user_sources=strategy.user_sources,
            location=strategy.location,
        )


def is_optimization_policy(policy: Any) -> bool:
    """Test whether `policy` is cvxportfolio's optimizer, or a subclass that only constructs one."""
    base = cvx.MultiPeriodOptimization
    return isinstance(policy, base) and not list_overridden_methods(policy, base)


def split_policy(policy: Any, names: Mapping[str, Any] | None = None) -> PolicyParts:
    """Split a policy for which `is_optimization_policy` holds. It is not modified.

    A term that recurs at several planning steps, with equal content and weight, is one term.

    Args:
        names: Maps a name to a term of `policy`; other objects are ignored. A term that is left
            out is named by its class: `MaxWeights`, then `MaxWeights_2`.
    """
    horizon = len(policy.objective)
    objective = _merge_steps(
        [list(_iterate_objective_terms(expression)) for expression in policy.objective]
    )
    constraints = _merge_steps([list(map(_describe_constraint, at)) for at in policy.constraints])
    cash_return = next(filter(_is_default_cash_return, objective), None)
    terms = [term for term in objective + constraints if term is not cash_return]
    return PolicyParts(
        terms={
            name: replace(term, template=copy_object(term.template))
            for name, term in zip(_assign_names(terms, names or {}), terms, strict=True)
        },
        horizon=horizon,
        benchmark=_copy_benchmark(policy.benchmark),
        terminal=policy.terminal_constraint,
        include_cash_return=cash_return is not None,
    )


def convert_rule_to_terms(
    strategy: Strategy, present: Iterable[str], assets: pd.Index
) -> Strategy | None:
    """Return the terms of the optimizer that a rule builds for `present`, or None if it is none."""
    assert strategy.rule is not None
    policy = strategy.rule.build_policy(frozenset(present))
    if not is_optimization_policy(policy):
        return None
    return split_policy(policy).replace_rule(strategy, assets)


def generate_unique_names(bases: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """Return `bases`, with `_2`, `_3` and so on added to a name that is taken or `reserved`."""
    taken, names = set(reserved), []
    for base in bases:
        candidates = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        names.append(next(name for name in candidates if name not in taken))
        taken.add(names[-1])
    return names


def _iterate_objective_terms(expression: Any) -> Iterator[PolicyTerm]:
    if not isinstance(expression, cvx.costs.Cost):
        raise InputError(f"The objective must be a sum of cvxportfolio costs, not {expression!r}.")
    for item, coefficient in iterate_summands(expression):
        is_added = math.copysign(1.0, coefficient) > 0
        is_return = is_added or isinstance(item, cvx.ReturnsForecast | cvx.CashReturn)
        role, weight = (Role.RETURN, coefficient) if is_return else (Role.COST, -coefficient)
        yield PolicyTerm(item, compute_content_digest(item).digest, role, weight)


def _describe_constraint(constraint: Any) -> PolicyTerm:
    if not isinstance(constraint, cvx.constraints.Constraint):
        raise InputError(
            f"The policy's constraints hold a {type(constraint).__name__}, which does not derive "
            "from cvxportfolio.constraints.Constraint."
        )
    return PolicyTerm(constraint, compute_content_digest(constraint).digest, Role.CONSTRAINT)


def _merge_steps(terms_by_step: list[list[PolicyTerm]]) -> list[PolicyTerm]:
    """Merge the equal terms of different steps. Equal terms of one step stay separate."""
    merged: dict[tuple[Any, ...], tuple[PolicyTerm, list[int]]] = {}
    for step, terms in enumerate(terms_by_step):
        counts = Counter[tuple[Any, ...]]()
        for term in terms:
            key = (term.digest, term.role, term.weight)
            counts[key] += 1
            merged.setdefault((*key, counts[key]), (term, []))[1].append(step)
    return [
        term if len(steps) == len(terms_by_step) else replace(term, steps=tuple(steps))
        for term, steps in merged.values()
    ]


def _is_default_cash_return(term: PolicyTerm) -> bool:
    is_default = type(term.template) is cvx.CashReturn and term.template.cash_returns is None
    return is_default and term.weight == 1 and term.steps is None


def _copy_benchmark(benchmark: Any) -> Any:
    if isinstance(benchmark, cvx.AllCash) and is_builtin(benchmark):
        return None
    duplicate = copy_object(benchmark)
    if isinstance(duplicate, cvx.policies.Policy):
        return duplicate
    return EstimatedWeights(duplicate)


class EstimatedWeights(cvx.policies.Policy):
    """A benchmark given as a table or an estimator of weights, as a policy."""

    def __init__(self, weights: Any) -> None:
        self.weights = weights

    def values_in_time(self, current_weights: pd.Series, **kwargs: Any) -> pd.Series:
        return pd.Series(np.asarray(self.weights.current_value), current_weights.index)


def _assign_names(terms: list[PolicyTerm], names: Mapping[str, Any]) -> list[str]:
    """Match `names` by identity or else by content, since a multi-period policy holds copies."""
    given: dict[int, str] = {}
    items = {name: _get_single_term(name, value) for name, value in names.items()}
    for name, item in items.items():
        given |= {index: name for index, term in enumerate(terms) if term.template is item}
    for name, item in items.items():
        if name not in given.values():
            digest = compute_content_digest(item).digest
            equal = [i for i, term in enumerate(terms) if term.digest == digest and i not in given]
            given |= dict.fromkeys(equal[:1], name)
    chosen = dict(zip(given, generate_unique_names(given.values()), strict=True))
    unnamed = [index for index in range(len(terms)) if index not in given]
    classes = (type(terms[index].template).__name__ for index in unnamed)
    chosen |= zip(unnamed, generate_unique_names(classes, [*names, *chosen.values()]), strict=True)
    return [chosen[index] for index in range(len(terms))]


def _get_single_term(name: str, value: Any) -> Any:
    """Return `value` without its multiplier."""
    if not isinstance(value, cvx.costs.Cost):
        return value
    items = [item for item, _ in iterate_summands(value)]
    if len(items) > 1:
        raise InputError(f"names[{name!r}] is a sum of {len(items)} terms. Name each of them.")
    return items[0]
