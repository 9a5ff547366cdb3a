"""The input of an analysis of one policy: a `BacktestProblem`, or the `Spec` of a policy file.

Analyses run on the problem. A Spec, where there is one, adds groups, order, checks and provenance.
"""

from collections.abc import Sequence

from portexplain.config.models import Spec
from portexplain.games.metrics import validate_metric_names
from portexplain.io.problem import load_problem
from portexplain.problem import BacktestProblem, Strategy

type PolicySource = Spec | BacktestProblem


def to_problem(source: PolicySource) -> BacktestProblem:
    """Return `source` if it is a problem. For a Spec, read its data and build one."""
    return load_problem(source) if isinstance(source, Spec) else source


def find_spec(source: PolicySource) -> Spec | None:
    """Return the Spec behind `source`, or None for a problem that was built in Python."""
    config = source if isinstance(source, Spec) else source.config
    return config if isinstance(config, Spec) else None


def resolve_metrics(source: PolicySource, requested: Sequence[str]) -> tuple[str, ...]:
    """Return `requested`, or the policy's metrics if it is empty. Validates both; reads no data."""
    if isinstance(source, Spec):
        location = source.get_location("attribution", "metrics")
    else:
        location = source.attribution.metrics_location
    defaults = validate_metric_names(source.attribution.metrics, location)
    return validate_metric_names(requested) if requested else defaults


def find_optimizer(problem: BacktestProblem) -> Strategy | None:
    """Return the policy as written in terms, or None if it is a rule that does not optimize."""
    strategy, market = problem.strategy, problem.market
    if strategy.rule is None:
        return strategy
    from portexplain.problem.policy_objects import convert_rule_to_terms

    with problem.run_user_code():
        return convert_rule_to_terms(
            strategy, (*market.stocks, *strategy.term_names), market.assets
        )
