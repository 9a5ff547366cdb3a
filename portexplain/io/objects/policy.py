"""Converts cvxportfolio policies and their simulator to Specs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cvxportfolio as cvx

from portexplain.config import Spec, term_parser
from portexplain.config.loader import parse_mapping
from portexplain.errors import InputError
from portexplain.formatting import format_list, format_suggestion
from portexplain.io.objects.market import read_server
from portexplain.io.objects.options import ObjectOptions
from portexplain.io.objects.simulator import (
    build_backtest_section,
    list_charged_costs,
    resolve_window,
    validate_simulator,
)
from portexplain.io.objects.terms import TermDescriber, TermDocument
from portexplain.problem import Role
from portexplain.problem.policy_objects import (
    PolicyParts,
    PolicyTerm,
    generate_unique_names,
    is_optimization_policy,
    split_policy,
)


def convert_policies(policies: Sequence[Any], options: ObjectOptions) -> list[Spec]:
    """Return the Spec of each policy on `options.simulator`. No argument is modified.

    Each entry of `names`, `optional` and `mandatory` must match a term of at least one policy.
    """
    for policy in policies:
        if not isinstance(policy, cvx.policies.Policy):
            given = f"the class {policy.__name__}" if isinstance(policy, type) else repr(policy)
            raise InputError(f"policy must be an instance of a cvxportfolio policy, not {given}.")
    validate_simulator(options.simulator)
    server = read_server(options.simulator.market_data)
    describer = TermDescriber(server, *resolve_window(server, options))
    names = _validate_names(options.names)
    all_parts = [
        split_policy(policy, names) if is_optimization_policy(policy) else PolicyParts()
        for policy in policies
    ]
    _validate_named_terms(names, all_parts)
    stocks = list(map(str, server.assets[:-1]))
    optional, mandatory = _to_list(options.optional), _to_list(options.mandatory)
    player_flags = _resolve_player_flags(optional, mandatory, all_parts, stocks)
    mandatory_names = {item for item in mandatory if isinstance(item, str)}
    stock_players = [stock for stock in stocks if stock not in mandatory_names]
    sections = {
        "data": server.build_data_section(),
        "backtest": build_backtest_section(server, options)
        | {"costs": _describe_costs(options.simulator, describer)},
        "attribution": ({} if stock_players == stocks else {"stocks": stock_players or "none"})
        | dict(options.attribution or {}),
    }
    return [
        parse_mapping(
            sections
            | {
                "policy": _describe_optimization(parts, flags, describer)
                if is_optimization_policy(policy)
                else {"rule": describer.describe_rule(policy)}
            }
        )
        for policy, parts, flags in zip(policies, all_parts, player_flags, strict=True)
    ]


def _describe_costs(simulator: cvx.MarketSimulator, describer: TermDescriber) -> dict[str, Any]:
    costs = list_charged_costs(simulator)
    names = generate_unique_names(type(cost).__name__ for cost in costs)
    return {
        name: describer.describe_term(cost, term_parser.CHARGED_COSTS)
        for name, cost in zip(names, costs, strict=True)
    }


def _describe_optimization(
    parts: PolicyParts, player_flags: Mapping[str, bool], describer: TermDescriber
) -> dict[str, Any]:
    section: dict[str, Any] = {"horizon": parts.horizon, "objective": {}, "constraints": {}}
    for name, term in parts.terms.items():
        document = _describe_policy_term(term, describer)
        document["optional"] = player_flags.get(name, term.is_optional_by_default)
        if term.steps is not None:
            document["planning_steps"] = term.steps
        section["constraints" if term.role is Role.CONSTRAINT else "objective"][name] = document
    if parts.benchmark is not None:
        section["benchmark"] = describer.describe_benchmark(parts.benchmark)
    if (weights := parts.get_terminal_weights(describer.server.assets)) is not None:
        section["terminal"] = {stock: each for stock, each in weights.items() if each} or "cash"
    if not parts.include_cash_return:
        section["include_cash_return"] = False
    return section


def _describe_policy_term(term: PolicyTerm, describer: TermDescriber) -> TermDocument:
    if term.role is Role.CONSTRAINT:
        return describer.describe_term(term.template, term_parser.CONSTRAINTS)
    if term.role is Role.RETURN and type(term.template) is not cvx.ReturnsForecast:
        document = describer.wrap_object(term.template, is_return=True)
    else:
        is_return = term.role is Role.RETURN
        document = describer.describe_term(term.template, term_parser.OBJECTIVE, is_return)
    return document | {"weight": term.weight}


def _validate_names(names: Any) -> Mapping[str, Any]:
    if names is None:
        return {}
    if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names):
        raise InputError('names must map each name to a term, as in names={"cap": cap}.')
    return names


def _validate_named_terms(names: Mapping[str, Any], all_parts: Sequence[PolicyParts]) -> None:
    for name, template in names.items():
        if not any(name in parts.terms for parts in all_parts):
            raise InputError(
                f"names[{name!r}] is a {type(template).__name__} that is not a term of the "
                "policy, or that has another name."
            )


def _resolve_player_flags(
    optional: list[Any],
    mandatory: list[Any],
    all_parts: Sequence[PolicyParts],
    stocks: Sequence[str],
) -> list[dict[str, bool]]:
    """Return, for each policy, whether each term in `optional` or `mandatory` is a player."""
    all_flags: list[dict[str, bool]] = [{} for _ in all_parts]
    for argument, items in (("optional", optional), ("mandatory", mandatory)):
        is_optional = argument == "optional"
        for item in items:
            matches = [_find_terms(item, parts) for parts in all_parts]
            if not any(matches) and not (isinstance(item, str) and item in stocks):
                raise _make_unknown_term_error(argument, item, all_parts)
            for flags, found in zip(all_flags, matches, strict=True):
                for name in found:
                    if flags.setdefault(name, is_optional) != is_optional:
                        raise InputError(f"{name} is in both optional and mandatory.")
    return all_flags


def _find_terms(item: Any, parts: PolicyParts) -> list[str]:
    if isinstance(item, str):
        return [item] if item in parts.terms else []
    return parts.find_names(item)


def _make_unknown_term_error(
    argument: str, item: Any, all_parts: Sequence[PolicyParts]
) -> InputError:
    known = list(dict.fromkeys(name for parts in all_parts for name in parts.terms))
    is_name = isinstance(item, str)
    hint = (is_name and format_suggestion(item, known)) or (
        f" Its terms are {format_list(known)}." if known else " A trading rule has none."
    )
    given = repr(item) if is_name else f"a {type(item).__name__}"
    return InputError(f"{argument} holds {given}, which is not a term of the policy.{hint}")


def _to_list(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
