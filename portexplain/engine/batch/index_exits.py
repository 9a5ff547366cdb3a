"""The sale of stocks that leave the index, which precedes the policy's trade."""

from typing import NamedTuple

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.canonical.forms import Atom, AtomKind


class IndexExits(NamedTuple):
    """The stocks that leave the index on one rebalancing date."""

    stocks: IntArray  # (exits,)
    frozen_holdings: FloatArray  # (exits,): of an absent stock, in units of the starting value
    cost_atoms: tuple[Atom, ...]  # the charged costs' functions of the trades

    def remove_positions(self, portfolios: PortfolioState) -> FloatArray:
        """Set the stocks' weights to zero, and return the trades, of shape (batch, exits)."""
        weights = portfolios.weights
        if len(portfolios.indices):
            # A stock outside a reduced portfolio is absent, so it follows buy-and-hold.
            sold = self.frozen_holdings / portfolios.value[:, None]
            rows, columns = np.nonzero(np.isin(portfolios.indices, self.stocks))
            exit_indices = self.stocks.searchsorted(portfolios.indices[rows, columns])
            sold[rows, exit_indices] = weights[rows, columns]
            weights[rows, columns] = 0.0
        else:
            sold = weights[:, self.stocks]
            weights[:, self.stocks] = 0.0
        return np.where(portfolios.bankruptcy_row[:, None] > 0, 0.0, -sold)

    def compute_costs(self, trades: FloatArray, values: FloatArray) -> FloatArray:
        """Return the cost of `trades` less that of no trade, as a fraction of the value.

        Args:
            values: Shape (batch,): each portfolio's value, as a multiple of its starting value.
        """
        costs = np.zeros(len(trades))
        for atom in self.cost_atoms:
            weights = atom.weight * values**atom.value_exponent
            costs += weights * self._compute_increase(atom, trades, values)
        return costs

    def _compute_increase(self, atom: Atom, trades: FloatArray, values: FloatArray) -> FloatArray:
        # Not matrix products, whose rounding would depend on the size of the batch.
        if atom.kind is AtomKind.LINEAR:
            return (trades * atom.coefficients[self.stocks]).sum(axis=1)
        location_scales = values[:, None] ** atom.location_value_exponent
        if atom.kind is AtomKind.QUADRATIC:
            products = np.einsum("bi,ij->bj", trades, atom.quadratic.get_submatrix(self.stocks))
            offsets = location_scales * (atom.quadratic @ atom.location)[self.stocks]
            return (trades * (products - 2 * offsets)).sum(axis=1)
        locations = location_scales * atom.location[self.stocks]
        increases = np.abs(trades - locations) ** atom.exponent - np.abs(locations) ** atom.exponent
        return (increases * atom.coefficients[self.stocks]).sum(axis=1)
