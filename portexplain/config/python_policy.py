"""Builds what `policy.python` names: a cvxportfolio policy, or a function that returns one."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import cvxportfolio as cvx
from cvxportfolio.policies import Policy

from portexplain.config.terms import PolicyCost
from portexplain.config.user_code import UserCode, import_object, run_code
from portexplain.errors import InputError
from portexplain.problem import Role
from portexplain.problem.cvxportfolio_internals import remove_volume_forecast
from portexplain.problem.object_content import compute_content_digest, copy_object, runs_custom_code
from portexplain.problem.policy_objects import PolicyParts, is_optimization_policy, split_policy

_CHARGED_TYPES = (cvx.TransactionCost, cvx.HoldingCost)
# Splitting hashes the policy's tables, and each of its terms is built several times.
_PARTS: WeakKeyDictionary[Policy, PolicyParts] = WeakKeyDictionary()
# A call of the function during a backtest would reset the variables that its terms read.
_COSTS: dict[Hashable, Any] = {}


def build_policy(code: UserCode, present: frozenset[str], location: str) -> Policy:
    """Return a copy of the named object, or call the named function with `present`."""
    imported = import_object(code)
    if isinstance(imported, Policy):
        return copy_object(imported)
    with run_code(code):
        policy = imported(present)
    if not isinstance(policy, Policy):
        raise InputError(
            f"{location}: {code.reference} must return a cvxportfolio policy, and returned "
            f"{type(policy).__name__}."
        )
    return policy


def is_policy_object(code: UserCode) -> bool:
    return isinstance(import_object(code), Policy)


def split_named_object(code: UserCode) -> PolicyParts | None:
    """Return the parts of the optimization policy that `code` names, or None if it names none."""
    imported = import_object(code)
    if not is_optimization_policy(imported):
        return None
    if imported not in _PARTS:
        _PARTS[imported] = split_policy(imported)
    return _PARTS[imported]


def list_objective_costs(
    code: UserCode, present: frozenset[str], location: str
) -> dict[str, PolicyCost]:
    """Return the trading and holding costs of the first planning step of the policy as written."""
    _COSTS.clear()  # the files that the function reads may have changed
    costs = {}
    for name, template in _find_costs(code, present, location).items():
        digest, is_persistent = compute_content_digest(template)
        costs[name] = PolicyCost(
            type=type(template).__name__,
            code=code,
            name=name,
            present=tuple(sorted(present)),
            kind=next(base.__name__ for base in _CHARGED_TYPES if isinstance(template, base)),
            content_key=digest if is_persistent else f"{code.digest} {code.reference} {name}",
            runs_custom_code=runs_custom_code(template),
            label=location,
        )
    return costs


def build_objective_cost(cost: PolicyCost) -> Any:
    assert cost.code is not None
    key = cost.content_key, cost.code.directory, cost.present
    if key not in _COSTS:
        _COSTS[key] = _find_costs(cost.code, frozenset(cost.present), cost.label)[cost.name]
    return copy_object(_COSTS[key])


def _find_costs(code: UserCode, present: frozenset[str], location: str) -> dict[str, Any]:
    """Return fresh objects, as the simulator charges them: at weight 1, on realized volume."""
    parts = split_named_object(code)
    if parts is None:
        policy = build_policy(code, present, location)
        if not isinstance(policy, cvx.MultiPeriodOptimization):
            return {}
        parts = split_policy(cvx.SinglePeriodOptimization(policy.objective[0]))
    return {
        name: remove_volume_forecast(copy_object(term.template))
        for name, term in parts.terms.items()
        if isinstance(term.template, _CHARGED_TYPES)
        and term.role is Role.COST
        and 0 in (term.steps or (0,))
    }
