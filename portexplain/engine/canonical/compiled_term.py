"""One cvxportfolio object with its cvxpy expressions, which it evaluates and canonicalizes."""

from dataclasses import replace
from typing import Any

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
from cvxportfolio.costs import Cost

from portexplain.arrays import FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.expressions import (
    VariableMap,
    canonicalize_constraints,
    canonicalize_cost,
    validate_canonical_form,
)
from portexplain.engine.canonical.forms import EMPTY_ARRAY, CanonicalizationError, CanonicalTerm
from portexplain.problem import Role, Term
from portexplain.problem.cvxportfolio_internals import get_infinite_bound


class CompiledTerm:
    """A fresh object of `term`, or of the cash return if that is None.

    Attributes:
        expressions: After `compile_estimator`: the cost to minimize, or the constraints.
        variables: Likewise, their trades, positions and active positions, with cash last.
    """

    expressions: list[Any]
    variables: list[cp.Variable]

    def __init__(self, term: Term | None, market: MarketData, is_charged: bool) -> None:
        self.estimator: Any = term.build(market) if term else cvx.CashReturn()
        self.is_charged = is_charged
        self._is_return = not is_charged and (term is None or term.role is Role.RETURN)

    def compile_estimator(self, context: EstimatorContext, period: int) -> None:
        """Initialize the object for the universe that starts in `period`."""
        context.initialize_estimator(self.estimator, period)
        asset_count = int(context.market.listed[period].sum()) + 1
        variables = {
            name: cp.Variable(asset_count) for name in ("z", "w_plus", "w_plus_minus_w_bm")
        }
        self.variables = list(variables.values())
        self._variable_ids = [variable.id for variable in self.variables]
        compiled = self.estimator.compile_to_cvxpy(**variables)
        if isinstance(self.estimator, Cost):
            # A cost with no arguments compiles to a number, which the sum makes an expression.
            self.expressions = [(-compiled if self._is_return else compiled) + cp.Constant(0.0)]
            is_convex = self.expressions[0].is_convex()
        else:
            self.expressions = list(compiled) if isinstance(compiled, list | tuple) else [compiled]
            is_convex = all(item.is_dcp() for item in self.expressions)
        if not is_convex:
            raise CanonicalizationError("it is not convex")
        self._uses_benchmark = any(
            variable.id == self._variable_ids[-1]
            for item in self.expressions
            for variable in item.variables()
        )

    def get_benchmark_weights(self, context: EstimatorContext, period: int) -> FloatArray:
        """Return the benchmark's weights, or an empty array if the term does not use them."""
        return context.get_benchmark_weights(period) if self._uses_benchmark else EMPTY_ARRAY

    def update_parameters(
        self, context: EstimatorContext, period: int, step: int, arguments: dict[str, Any]
    ) -> None:
        if self.is_charged:
            self.estimator.simulate_recursive(**context.get_realized_arguments(period) | arguments)
        else:
            self.estimator.values_in_time_recursive(**arguments, mpo_step=step, cache={})

    def canonicalize_step(
        self, context: EstimatorContext, period: int, step: int, arguments: dict[str, Any]
    ) -> CanonicalTerm:
        """Evaluate the object on `arguments`, and return its canonical form."""
        self.update_parameters(context, period, step, arguments)
        variables = self._map_variables(context, period)
        if isinstance(self.estimator, Cost):
            return canonicalize_cost(self.expressions[0], variables)
        term = canonicalize_constraints(self.expressions, variables)
        infinite_bound = get_infinite_bound(self.estimator)
        if np.isinf(infinite_bound):
            return term
        bounds = (bound for bound in term.bounds if infinite_bound not in np.abs(bound.location))
        return replace(term, bounds=tuple(bounds))

    def validate_form(self, context: EstimatorContext, period: int) -> None:
        """Compare the latest canonical form with cvxpy's own value of each expression."""
        for item in self.expressions:
            expression = item.expr if isinstance(item, cp.Constraint) else item
            validate_canonical_form(expression, self._map_variables(context, period))

    def _map_variables(self, context: EstimatorContext, period: int) -> VariableMap:
        benchmark = self.get_benchmark_weights(context, period)
        trades, positions = context.get_variables(period)
        active = positions.add_constant(-benchmark) if benchmark.size else positions
        return dict(zip(self._variable_ids, (trades, positions, active), strict=True))
