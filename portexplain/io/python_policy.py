"""The strategy and the charged costs of a policy file that has `policy.python`."""

from dataclasses import replace
from functools import partial
from typing import Any

from portexplain.config import python_policy
from portexplain.config.models import Spec
from portexplain.config.user_code import UserCode
from portexplain.data.market import MarketData
from portexplain.errors import InputError
from portexplain.problem import Rule, Strategy, Term
from portexplain.problem.object_content import copy_object
from portexplain.problem.policy_objects import PolicyParts


def convert_python_policy(spec: Spec, market: MarketData, base: Strategy) -> Strategy:
    """Return a named optimization policy as terms, and any other policy as a rule.

    Args:
        base: The strategy of the file's other keys, which has no terms.
    """
    code, location = spec.policy.python, spec.get_location("policy", "python")
    assert code is not None
    if spec.policy.players and python_policy.is_policy_object(code):
        raise InputError(
            f"{spec.get_location('policy', 'players')}: {code.reference} is a policy object, whose "
            "players are its constraints. Remove `players`, or name a function."
        )
    parts = python_policy.split_named_object(code)
    if parts is None:
        build_policy = partial(python_policy.build_policy, code, location=location)
        return replace(base, rule=Rule(build_policy, spec.policy.players))
    try:
        strategy = parts.to_strategy(market.assets)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None

    def import_term(term: Term, name: str | None) -> Term:
        """A worker process imports the object, since it could not unpickle the user's classes."""
        key = None if name is None or term.is_custom else parts.terms[name].key
        build = partial(_copy_part, code, name, _list_weights(parts))
        return replace(term, build=build, key=key, location=location)

    return replace(
        strategy,
        terms={name: import_term(term, name) for name, term in strategy.terms.items()},
        benchmark=strategy.benchmark and import_term(strategy.benchmark, None),
        reference_benchmark=base.benchmark,
        is_imported=True,
        user_sources=base.user_sources,
        location=base.location,
    )


def _list_weights(parts: PolicyParts) -> dict[str, float]:
    return {name: term.weight for name, term in parts.terms.items()}


def _copy_part(
    code: UserCode, name: str | None, weights: dict[str, float], market: MarketData
) -> Any:
    """Return a fresh object of the term `name`, or of the benchmark if that is None."""
    parts = python_policy.split_named_object(code)
    if parts is None or _list_weights(parts) != weights:
        raise InputError(f"{code.reference} has other terms or weights at each import.")
    return copy_object(parts.benchmark if name is None else parts.terms[name].template)
