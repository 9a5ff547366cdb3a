"""The batch policy that calls one coalition's own cvxportfolio policy in every period."""

import numpy as np
import pandas as pd

from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.batch.period import Period
from portexplain.engine.batch.transfer import RowModels
from portexplain.engine.batch.workspaces import Workspaces
from portexplain.engine.interface import Coalitions, OutputFlags
from portexplain.engine.reference.coalition_policy import CoalitionPolicy
from portexplain.engine.reference.policies import MaskedPolicy
from portexplain.engine.rules.driver import PolicyDriver, RuleMarket
from portexplain.errors import PortexplainError
from portexplain.problem import BacktestProblem


class SequentialPolicy:
    """A `BatchPolicy` for a chunk of one coalition.

    Coalitions run one after another, as on cvxportfolio, since a rule may keep state in its class
    or its module.
    """

    _driver: PolicyDriver

    def __init__(
        self,
        problem: BacktestProblem,
        market: RuleMarket,
        coalition: Coalitions,
        output_flags: OutputFlags,
        portfolios: PortfolioState,
    ) -> None:
        self._market, self._portfolios = market, portfolios
        self._initial_value = problem.simulation.initial_value
        self._policy = CoalitionPolicy(problem, coalition)
        self._outputs = allocate_policy_outputs(problem, 1, output_flags)

    def update_targets(self, period: Period, workspaces: Workspaces) -> None:
        if self._portfolios.bankruptcy_row[0]:
            return
        try:
            self._evaluate_period(period.index)
        except PortexplainError:
            raise
        except Exception as error:
            raise self._policy.translate_error(error, period.index) from error

    def get_transfer_models(self) -> RowModels:
        return []

    def get_outputs(self) -> dict[str, np.ndarray]:
        return self._outputs

    def _evaluate_period(self, period: int) -> None:
        if period == 0:
            policy = self._policy.build_policy()
            # `write_targets` cancels the same trades as a MaskedPolicy, without pandas.
            unmasked = policy.policy if isinstance(policy, MaskedPolicy) else policy
            self._driver = PolicyDriver(self._market, unmasked)
        driver, portfolios = self._driver, self._portfolios
        driver.start_period(period)
        weights = self._market.gather_weights(period, portfolios)[0]
        argument = pd.Series(weights, driver.universe, copy=True)
        value = float(portfolios.value[0]) * self._initial_value
        target = driver.convert_target(driver.evaluate_policy(period, argument, value))
        # cvxportfolio measures the trade from the argument, even if the policy has changed it.
        target += weights - argument.to_numpy()
        self._market.write_targets(period, portfolios, target)
        self._outputs["relaxed_periods"] += self._policy.is_relaxed
        if "binding" in self._outputs:
            self._outputs["binding"][0, period] = self._policy.find_binding_terms()
        driver.end_period(period)


def allocate_policy_outputs(
    problem: BacktestProblem, count: int, output_flags: OutputFlags
) -> dict[str, np.ndarray]:
    """Return the policy's fields of `Backtests` for `count` coalitions, all zero."""
    outputs = {name: np.zeros(count, np.int64) for name in ("relaxed_periods", "fallback_periods")}
    if OutputFlags.DETAIL not in output_flags:
        return outputs
    shape = count, len(problem.market.listed), len(problem.strategy.term_names)
    return outputs | {"binding": np.zeros(shape, dtype=bool)}
