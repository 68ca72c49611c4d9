import pickle

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from widemargin.kernels import RBF, Linear
from widemargin.solvers.landmarks.basis import Basis, draw_landmarks
from widemargin.solvers.landmarks.features import Features
from widemargin.solvers.linear import choose
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Effort, Intercept, LinearProblem

X = np.random.default_rng(0).normal(size=(1500, 4))
FLOAT64 = np.dtype(np.float64)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_features_project_on_the_landmarks(offset):
    basis = pickle.loads(pickle.dumps(Basis.of(RBF(0.5), X + offset, np.arange(30), 1)))
    features, block = basis.features(X + offset, slice(200)), rbf_kernel(X[:200], X[:30], gamma=0.5)
    expected = block @ np.linalg.solve(block[:30], block.T)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-7)


def test_landmarks_that_others_span_are_left_out():
    assert len(Basis.of(Linear(), X, np.arange(30), 1)) == 4
    assert len(Basis.of(RBF(0.5), np.tile(X[:7], (3, 1)), np.arange(21), 1)) == 7


def test_landmarks_are_drawn_by_weight():
    weights = np.repeat([0.0, 1.0, 9.0], 10_000)
    counts = np.bincount(draw_landmarks(500, weights, 0) // 10_000)
    assert counts[0] == 0
    assert counts.sum() == 500
    assert 30 < counts[1] < 75


@pytest.mark.parametrize("intercept", list(Intercept))
@pytest.mark.parametrize("gamma", [0.002, 0.5])
def test_features_made_again_give_the_optimum_of_stored_ones(intercept, gamma):
    basis = Basis.of(RBF(gamma), X, np.arange(30), 1)
    made = Features(basis, X, np.arange(len(X)), FLOAT64, FLOAT64, 0, 1)
    assert isinstance(made[:], Features)
    targets, costs = np.sign(X[:, :2] * X[:, 2:] + 0.2), np.full((len(X), 1), 3.0)
    found, expected = (
        choose.solve(
            LinearProblem(rows, targets, costs, Loss.HINGE, intercept=intercept), Effort(1e-8)
        )
        for rows in (made, made.stored())
    )
    assert found.certificate.converged
    assert found.certificate.primal == pytest.approx(expected.certificate.primal, rel=1e-7)
