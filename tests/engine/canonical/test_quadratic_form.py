"""Projection and factor fitting, against cvxportfolio's full eigendecomposition."""

import numpy as np
import pytest
from cvxportfolio import forecast as cvx_forecast
from numpy.testing import assert_allclose

from portexplain.engine.canonical.quadratic_form import fit_factor_model, project_on_psd_cone


@pytest.mark.parametrize("rank", [5, 40])
def test_projection_leaves_a_semidefinite_matrix_unchanged(rank):
    root = np.random.default_rng(0).normal(size=(rank, 20))
    matrix = root.T @ root
    assert project_on_psd_cone(matrix) is matrix


@pytest.mark.parametrize("min_eigenvalue", [-1.0, -1e-9])
def test_projection_of_an_indefinite_matrix_matches_cvxportfolio(min_eigenvalue):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20))).Q
    matrix = rotation * np.linspace(min_eigenvalue, 5, 20) @ rotation.T
    root = cvx_forecast.project_on_psd_cone_and_factorize(matrix)
    assert_allclose(project_on_psd_cone(matrix), root @ root.T, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("row_count", "order", "factor_count"),
    [(500, 320, 15), (8, 320, 15), (0, 320, 3), (500, 30, 4), (500, 3, 5)],
)
def test_the_factor_fit_matches_a_full_eigendecomposition(row_count, order, factor_count):
    rows = np.random.default_rng(0).normal(size=(row_count, order))
    covariance = rows.T @ rows / 500
    root = cvx_forecast.project_on_psd_cone_and_factorize(covariance)
    leading, rest = root[:, -factor_count:], root[:, :-factor_count]
    loadings, specific = fit_factor_model(covariance, factor_count)
    assert loadings.shape == leading.T.shape
    assert_allclose(loadings.T @ loadings, leading @ leading.T, rtol=0, atol=1e-12)
    assert_allclose(specific, np.square(rest).sum(axis=1), rtol=0, atol=1e-12)
