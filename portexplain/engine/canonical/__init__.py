"""Canonicalization: from cvxportfolio's terms to the coefficient arrays that the solvers take."""

from portexplain.engine.canonical.forms import CanonicalizationError

__all__ = ["CanonicalizationError"]
