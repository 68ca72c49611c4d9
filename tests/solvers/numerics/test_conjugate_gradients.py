import numpy as np
import pytest
from numpy.testing import assert_allclose

from widemargin.solvers.numerics.conjugate_gradients import Product, conjugate_gradients

rng = np.random.default_rng(0)
X, B = rng.normal(size=(30, 8)), rng.normal(size=(3, 8))
# The first system is a multiple of the identity, and the last is the hardest.
SYSTEMS = np.array([2 * np.eye(8), np.eye(8) + np.outer(X[0], X[0]), X.T @ X])


def solve(inner, systems=SYSTEMS, most=100):
    products = np.zeros(3, int)

    def multiply(live, search):
        products[live] += 1
        image = np.einsum("kij,kj->ki", systems[live], search)
        return Product(image, inner(image, search), search @ X.T)

    def precondition(live, rows):
        return rows / np.array([[1.0], [2.0], [5.0]])[live]

    arguments = (multiply, precondition, B, lambda _: 1e-24, most, lambda: True, inner)
    return conjugate_gradients(*arguments), products


@pytest.mark.parametrize("inner", [np.vdot, np.vecdot])
def test_it_matches_a_direct_solution_and_tracks_the_scores(inner):
    found, _ = solve(inner)
    assert found.is_final
    assert_allclose(found.x, np.linalg.solve(SYSTEMS, B[..., None])[..., 0], atol=1e-10)
    assert_allclose(found.scores, found.x @ X.T, atol=1e-10)


def test_an_output_leaves_after_one_product_for_each_distinct_eigenvalue():
    assert solve(np.vecdot)[1][:2].tolist() == [1, 2]


def test_it_says_when_the_products_ran_out():
    found, products = solve(np.vecdot, most=3)
    assert not found.is_final
    assert products.max() == 3


def test_an_output_without_curvature_stays_at_zero_and_spoils_no_other():
    found, _ = solve(np.vecdot, SYSTEMS * np.array([-1, 1, 1])[:, None, None])
    assert not found.x[0].any()
    assert_allclose(SYSTEMS[2] @ found.x[2], B[2], atol=1e-9)
