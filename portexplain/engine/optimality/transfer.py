"""The transfer coefficient: a'x / sqrt(a' inv(S) a * x'Sx), for active weights x.

The forecast a is in excess of the return on cash, and S is the policy's risk model. See Clarke,
de Silva and Thorley, Financial Analysts Journal 58(5), 2002.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.canonical.forms import Atom, AtomKind, CanonicalTerm, VariableKind
from portexplain.engine.canonical.quadratic_form import QuadraticForm
from portexplain.engine.tolerances import SINGULAR_PIVOT_TOLERANCE
from portexplain.problem import Role

# A smaller active weight is solver error, and a portfolio of only those has no direction.
_MIN_ACTIVE_WEIGHT = 1e-7


class WeightedTerm(NamedTuple):
    """A term at the first planning step. The cash return has the role None."""

    role: Role | None
    weight: float
    form: CanonicalTerm

    def list_forecasts(self) -> list[FloatArray]:
        """Return the gradients of a return term's linear atoms."""
        atoms = self.form.cost.atoms if self.role in (Role.RETURN, None) else ()
        return [
            -self.weight * atom.weight * atom.coefficients
            for atom in _select_atoms(atoms, AtomKind.LINEAR)
        ]

    def affects_transfer(self) -> bool:
        has_risk = bool(_select_atoms(self.form.iter_atoms(), AtomKind.QUADRATIC))
        return has_risk or self.role in (Role.RETURN, None)


@dataclass(frozen=True)
class TransferModel:
    """One period's forecast and risk model, over the padded stocks."""

    forecast: FloatArray
    risk: QuadraticForm
    max_ratio: float  # sqrt(a' inv(S) a)

    @classmethod
    def from_terms(
        cls, terms: list[WeightedTerm], listed: BoolArray, max_ratio: float | None = None
    ) -> TransferModel:
        """Pass `max_ratio` if it is known, since it costs a factorization."""
        forecast, risk = np.zeros(len(listed)), _build_risk_model(terms, len(listed))
        if any(term.role is Role.RETURN and term.weight for term in terms):
            forecast = sum((each for term in terms for each in term.list_forecasts()), forecast)
        if max_ratio is None:
            max_ratio = _compute_max_ratio(forecast[listed], risk, listed)
        return cls(forecast, risk, max_ratio)

    def compute_coefficients(self, active_weights: FloatArray) -> FloatArray:
        """Map shape (portfolios, stocks) to (portfolios,): 0 without a forecast or a position."""
        sizes, risk = np.abs(active_weights), self.risk
        stocks, x = np.flatnonzero(sizes.any(axis=0)), active_weights
        if 2 * len(stocks) < x.shape[1]:
            x = x[:, stocks]
        else:  # gathering the matrix would cost more than it saves
            stocks = np.arange(x.shape[1])
        if risk.matrix is None:
            exposures = x @ risk.factors[:, stocks].T
            variances = np.vecdot(exposures, exposures) + np.square(x) @ risk.diagonal[stocks]
        else:
            variances = np.vecdot(x @ risk.get_submatrix(stocks), x)
        scales = self.max_ratio * np.sqrt(np.maximum(variances, 0.0))
        is_defined = (scales > 0) & (sizes.max(axis=1) > _MIN_ACTIVE_WEIGHT)
        ratios = np.divide(x @ self.forecast[stocks], scales, np.zeros(len(x)), where=is_defined)
        return ratios.clip(-1.0, 1.0)


def _select_atoms(atoms: Iterable[Atom], kind: AtomKind) -> list[Atom]:
    return [atom for atom in atoms if atom.kind is kind and atom.variable is VariableKind.POSITION]


def _build_risk_model(terms: list[WeightedTerm], stock_count: int) -> QuadraticForm:
    """Sum the objective's quadratics, or else those inside other functions, or use the identity."""
    for is_nested in (False, True):
        forms = [
            (atom.quadratic, abs(term.weight * atom.weight))
            for term in terms
            if term.weight
            for atom in _select_atoms(
                term.form.iter_atoms() if is_nested else term.form.cost.atoms, AtomKind.QUADRATIC
            )
        ]
        if len(forms) == 1:  # the scale has no effect, so the matrix is not copied
            return forms[0][0]
        if forms:
            return reduce(operator.add, (form * weight for form, weight in forms))
    return QuadraticForm(np.zeros((0, stock_count)), np.ones(stock_count))


def _compute_max_ratio(forecast: FloatArray, risk: QuadraticForm, listed: BoolArray) -> float:
    """A singular model gets a ridge, so a riskless return gives a very large ratio."""
    from scipy.linalg import solve_triangular

    ridge = SINGULAR_PIVOT_TOLERANCE * risk.get_variances()[listed].max(initial=0.0)
    if not (ridge > 0 and forecast.any()):
        return 0.0
    if risk.matrix is not None:
        matrix = risk.get_submatrix(listed)
        if not (risk.definite or risk.is_definite(listed)):
            matrix = matrix + ridge * np.eye(len(matrix))
        root = np.linalg.cholesky(matrix.T, upper=True)
        return float(np.linalg.norm(solve_triangular(root, forecast, "T", check_finite=False)))
    # The Woodbury identity, as a ridge regression of the forecast on the loadings.
    scales = np.maximum(risk.diagonal[listed], ridge) ** -0.5
    loadings, target = risk.factors[:, listed] * scales, forecast * scales
    premia = np.linalg.solve(loadings @ loadings.T + np.eye(len(loadings)), loadings @ target)
    return float(np.hypot(np.linalg.norm(target - premia @ loadings), np.linalg.norm(premia)))
