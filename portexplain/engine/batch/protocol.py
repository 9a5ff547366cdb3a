"""What the batch simulator requires of a policy, and of costs that run in Python."""

from typing import Protocol

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.batch.period import Period
from portexplain.engine.batch.transfer import RowModels
from portexplain.engine.batch.workspaces import Workspaces


class BatchPolicy(Protocol):
    """Chooses target weights for the portfolios that it was constructed with.

    Of the PortfolioState, it reads `indices`, `present`, `weights`, `value` and `bankruptcy_row`,
    which the simulator updates in place, and it writes `target`.
    """

    def update_targets(self, period: Period, workspaces: Workspaces) -> None:
        """Set the `target` of every solvent portfolio for `period`."""

    def get_transfer_models(self) -> RowModels:
        """Under TRANSFER, return the latest period's models of the rows that have one."""

    def get_outputs(self) -> dict[str, np.ndarray]:
        """Return the policy's fields of `Backtests`: at least the relaxed and fallback periods."""


class CustomCosts(Protocol):
    """Charged costs that run in Python, on each portfolio's executed trade."""

    def compute_costs(
        self, period: int, portfolios: PortfolioState, positions: FloatArray, sales: FloatArray
    ) -> FloatArray:
        """Return each portfolio's cost as a fraction of its value, of shape (batch,).

        Args:
            positions: The weights after the executed trade, of shape (batch, stocks).
            sales: The trades in the stocks that left the index, of shape (batch, exits).
        """
