"""The table of estimators. It has no heavy imports, so that `--help` can list the names."""

from difflib import get_close_matches
from importlib import import_module
from typing import TYPE_CHECKING

from portexplain.errors import InputError

if TYPE_CHECKING:
    from portexplain.shapley.budgeted_game import Estimator

# Each name's "module:function" within this package.
ESTIMATORS = {
    "auto": "surrogate.estimator:estimate_auto",
    "exact": "exact:estimate_exact",
    "kernel": "sampling.regression:estimate_kernel_shap",
    "kernel-paired": "sampling.regression:estimate_paired_kernel_shap",
    "kernel-unbiased": "sampling.regression:estimate_unbiased_kernel_shap",
    "sgd": "sampling.regression:estimate_sgd",
    "permutation": "sampling.permutation:estimate_permutation",
    "permutation-improved": "sampling.permutation:estimate_improved_permutation",
    "antithetic": "sampling.permutation:estimate_antithetic",
    "stratified-neyman": "sampling.stratified:estimate_neyman",
    "stratified-bernstein": "sampling.stratified:estimate_bernstein",
    "herding": "sampling.quadrature:estimate_mallows_herding",
    "herding:mallows": "sampling.quadrature:estimate_mallows_herding",
    "herding:kendall": "sampling.quadrature:estimate_kendall_herding",
    "herding:spearman": "sampling.quadrature:estimate_spearman_herding",
    "sbq": "sampling.quadrature:estimate_mallows_quadrature",
    "sbq:mallows": "sampling.quadrature:estimate_mallows_quadrature",
    "sbq:kendall": "sampling.quadrature:estimate_kendall_quadrature",
    "sbq:spearman": "sampling.quadrature:estimate_spearman_quadrature",
    "orthogonal": "sampling.permutation:estimate_orthogonal",
    "sobol": "sampling.permutation:estimate_sobol",
    "owen": "sampling.multilinear:estimate_owen",
    "owen-halved": "sampling.multilinear:estimate_halved_owen",
    "sage": "sage.estimator:estimate_sage",
}


def validate_estimator_name(name: str) -> None:
    """Raise InputError, with the closest match, unless `name` is in `ESTIMATORS`."""
    if name not in ESTIMATORS:
        hint = "".join(
            f" Did you mean {match}?" for match in get_close_matches(name, ESTIMATORS, 1)
        )
        raise InputError(f"Unknown estimator {name!r}.{hint} Choose from {', '.join(ESTIMATORS)}.")


def load_estimator(name: str) -> Estimator:
    """Import and return the estimator called `name`."""
    validate_estimator_name(name)
    module, function = ESTIMATORS[name].split(":")
    return getattr(import_module(f"{__package__}.{module}"), function)
