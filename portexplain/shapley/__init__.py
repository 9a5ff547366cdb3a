"""Shapley values of any payoff function.

The package is callable: `portexplain.shapley(...)` forwards to `api.shapley`.

    budgeted_game  the memoised payoff, through which every estimator evaluates
    stopping       runs an estimator to a budget, a precision or an interrupt
    exact          enumeration of coalitions or subcubes
    surrogate      `auto`, the default estimator
    sampling       the classical estimators, in five families
    sage           a Gaussian-process emulator
    groups         Owen values
    order          asymmetric Shapley values
    interactions   pairwise interaction indices
"""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """Importing a submodule rebinds `portexplain.shapley`, so that name cannot be a function."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from portexplain.shapley.api import shapley

        return shapley(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage
