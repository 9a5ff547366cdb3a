"""The adapter from a policy file's `Spec` to a `BacktestProblem`."""

from functools import partial
from typing import Any

from portexplain.config.models import Spec
from portexplain.config.terms import Term as TermConfig
from portexplain.data.market import MarketData
from portexplain.io.load import load_market
from portexplain.problem import (
    AttributionSettings,
    BacktestProblem,
    Role,
    Rule,
    SimulationSettings,
    Strategy,
    Term,
    TerminalTarget,
)


def load_problem(spec: Spec) -> BacktestProblem:
    """Read the data that `spec` names, and return its problem."""
    return build_problem(spec, load_market(spec))


def build_problem(spec: Spec, market: MarketData) -> BacktestProblem:
    """Return the problem of `spec` on `market`, which must be loaded from equal data settings.

    Unless a term is the user's Python, cvxportfolio is not imported until a term is built.
    """
    stocks = spec.attribution.stocks
    attribution = AttributionSettings(
        stocks={"all": None, "none": ()}[stocks] if isinstance(stocks, str) else stocks,
        metrics=spec.attribution.metrics,
        stocks_location=spec.get_location("attribution", "stocks"),
        metrics_location=spec.get_location("attribution", "metrics"),
    )
    strategy = _convert_strategy(spec, market)
    return BacktestProblem(
        market=market,
        strategy=strategy,
        simulation=_convert_simulation(spec, market),
        attribution=attribution,
        name=spec.label,
        cache_key=_compute_cache_key(spec, strategy) if spec.is_cacheable else None,
        config=spec,
    )


def _convert_strategy(spec: Spec, market: MarketData) -> Strategy:
    policy, terms = spec.policy, {}
    for name, term in policy.objective.items():
        role = Role.RETURN if term.is_return else Role.COST
        terms[name] = _convert_term(term, role, spec.get_location("policy", "objective", name))
    for name, term in policy.constraints.items():
        location = spec.get_location("policy", "constraints", name)
        terms[name] = _convert_term(term, Role.CONSTRAINT, location)
    benchmark = terminal = rule = None
    if isinstance(policy.benchmark, TermConfig):
        benchmark = _convert_term(policy.benchmark, Role.BENCHMARK, policy.benchmark.label)
    if policy.terminal is not None:
        weights = policy.terminal if isinstance(policy.terminal, dict) else {}
        location = spec.get_location("policy", "terminal")
        terminal = TerminalTarget(weights, location, partial(_build_terminal, spec))
    if policy.rule is not None:
        rule = Rule(partial(_build_rule, policy.rule, market), is_custom=policy.rule.is_custom)
    codes = [*spec.list_user_code(), *spec.list_python_objects()]
    sources = tuple(code.to_user_source() for code in codes)
    strategy = Strategy(
        terms,
        policy.horizon,
        benchmark,
        terminal,
        rule,
        sources,
        spec.get_location("policy"),
        policy.include_cash_return,
    )
    if policy.python is None:
        return strategy
    from portexplain.io.python_policy import convert_python_policy

    return convert_python_policy(spec, market, strategy)


def resolve_charged_costs(spec: Spec, market: MarketData) -> dict[str, TermConfig]:
    """Return `spec.charged_costs`, or by default the objective's costs of a Python policy."""
    if spec.policy.python is None or spec.backtest.costs is not None:
        return spec.charged_costs
    from portexplain.config.python_policy import list_objective_costs

    present = frozenset([*market.stocks, *spec.policy.players])
    location = spec.get_location("policy", "python")
    return {**list_objective_costs(spec.policy.python, present, location)}


def _convert_simulation(spec: Spec, market: MarketData) -> SimulationSettings:
    backtest = spec.backtest
    section = ("policy", "objective") if backtest.costs is None else ("backtest", "costs")
    return SimulationSettings(
        initial_value=backtest.value,
        costs={
            name: _convert_term(term, Role.COST, spec.get_location(*section, name))
            for name, term in resolve_charged_costs(spec, market).items()
        },
        round_trades=backtest.round_trades,
        reject_trades_below=backtest.reject_trades_below,
        max_fraction_liquidity=backtest.max_fraction_liquidity,
        absent_stocks=spec.attribution.absent,
    )


def _convert_term(term: TermConfig, role: Role, location: str) -> Term:
    when_off = term.get_absent_variant()
    # Equal source in another directory reads other files.
    directories = [code.directory for code in term.list_code()]
    return Term(
        build=partial(_build_term, term),
        role=role,
        weight=term.weight,
        is_optional=term.optional,
        when_off=None if when_off is None else _convert_term(when_off, role, location),
        is_custom=term.is_custom,
        key=f"{term.compute_key()}{directories or ''}",
        location=location,
        source=None if term.code is None else term.code.to_user_source(),
        steps=term.planning_steps,
    )


def _compute_cache_key(spec: Spec, strategy: Strategy) -> str:
    """Leave out the settings that affect no backtest, so that editing them keeps the cache."""
    unused = dict.fromkeys(("metrics", "groups", "order", "factors"))
    attribution = spec.attribution.model_copy(update=unused)
    key = spec.model_copy(update={"attribution": attribution}).compute_fingerprint()
    if not strategy.is_imported:
        return key
    # The outputs of the user's code, which the cache adds, cover the objects and not these.
    terms = [(name, term.weight, term.steps) for name, term in strategy.terms.items()]
    terminal = strategy.terminal and strategy.terminal.weights
    return f"{key} {terms} {strategy.horizon} {terminal} {strategy.include_cash_return}"


# These import on the first call, because importing cvxportfolio would delay a cached run.


def _build_term(term: TermConfig, market: MarketData) -> Any:
    from portexplain.config.build import build_term

    return build_term(term, market)


def _build_rule(term: TermConfig, market: MarketData, present: frozenset[str]) -> Any:
    return _build_term(term, market)


def _build_terminal(spec: Spec, market: MarketData) -> Any:
    from portexplain.config.build import build_terminal

    return build_terminal(spec, market)
