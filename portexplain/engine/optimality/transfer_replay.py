"""The transfer coefficients of a finished backtest, for engines without canonical terms."""

from dataclasses import replace

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.canonical.benchmark import get_benchmark_weights
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.custom_terms import CustomTerm
from portexplain.engine.canonical.forms import pad_stock_axis
from portexplain.engine.interface import Coalitions
from portexplain.engine.optimality.transfer import (
    TransferModel,
    WeightedTerm,
)
from portexplain.problem import BacktestProblem
from portexplain.problem.policy_objects import convert_rule_to_terms


def replay_transfer_coefficients(
    problem: BacktestProblem, coalition: Coalitions, weights: FloatArray, returns: FloatArray
) -> FloatArray:
    """Return shape (periods,), for one coalition. A term without a canonical form is left out.

    Args:
        weights, returns: The post-trade weights, (periods, stocks), and the period returns.
    """
    market, strategy, coefficients = problem.market, problem.strategy, np.zeros(len(returns))
    if strategy.rule is None:
        flags = zip(strategy.terms.values(), coalition.terms[0], strict=True)
        terms = [term if is_present else term.when_off for term, is_present in flags]
    else:
        present = coalition.list_present_names(problem)
        if (converted := convert_rule_to_terms(strategy, present, market.assets)) is None:
            return coefficients
        strategy, terms = converted, list(converted.terms.values())
    active_weights = weights - get_benchmark_weights(replace(problem, strategy=strategy))[:, :-1]
    # The forecast and the risk matrix do not depend on the benchmark, which may have no form.
    without_benchmark = replace(
        strategy, benchmark=None, reference_benchmark=strategy.metric_benchmark
    )
    context = EstimatorContext(replace(problem, strategy=without_benchmark))
    objects = {
        term: CustomTerm(term, market, horizon=1, is_charged=False)
        for term in (None, *(term for term in terms if term and term.applies_at(0)))
    }
    for period, state in enumerate(zip(*market.compute_states(weights, returns), strict=True)):
        evaluated = []
        for term in list(objects):
            try:
                (form,) = objects[term].canonicalize_period(context, period, *state)
            except Exception:  # the backtest ran the same code, so only the canonical form failed
                del objects[term]
            else:
                weight = term.weight if term else float(strategy.include_cash_return)
                evaluated.append(WeightedTerm(term.role if term else None, weight, form))
        model = TransferModel.from_terms(evaluated, pad_stock_axis(market.listed[period]))
        coefficients[period] = model.compute_coefficients(active_weights[[period]])[0]
    return coefficients
