"""The oracle is the optimality conditions, checked on a float64 matrix made apart."""

import numpy as np
import pytest

from tests import oracles
from widemargin.kernels import RBF
from widemargin.kernels.matrix import KernelMatrix
from widemargin.solvers.kernel import dispatch
from widemargin.solvers.kernel.paths import solve_paths
from widemargin.solvers.kernel.problem import Effort

CS = np.array([0.05, 0.5, 0.5, 8])


def fold_weights(kind, count):
    rng, part = np.random.default_rng(0), np.arange(count) % 3
    if kind == "folds":
        return 1.0 * (part != np.arange(3)[:, None])
    if kind == "disjoint":
        return 1.0 * (part == np.arange(3)[:, None])
    return rng.choice([0, 0.01, 1, 7], (3, count))


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "in blocks"])
@pytest.mark.parametrize("kind", ["folds", "disjoint", "weights"])
@pytest.mark.parametrize("gamma", [0.02, 0.3, 30], ids=["wide", "middling", "narrow"])
@pytest.mark.parametrize(("count", "finish"), [(23, True), (150, True), (701, False)])
def test_every_fold_and_c_is_optimal(count, finish, gamma, kind, is_stored, monkeypatch):
    X, y = oracles.noisy_classes(count, 5)
    X[-3:] = X[:3]
    signs, weights, gram = 2.0 * y - 1, fold_weights(kind, count), oracles.gaussian(X, X, gamma)
    if is_stored:  # or the block solver would mend whatever went wrong
        monkeypatch.delattr(dispatch, "solve")
    matrix = KernelMatrix(RBF(gamma), X)
    effort = Effort(finish=finish, cache_bytes=1 << 26 if is_stored else 1)
    paths = solve_paths(matrix, np.arange(count), signs, weights, CS, effort)

    tol = 1e-9 if finish else 1.1e-3
    alphas, costs = signs * paths.coef, weights[:, None] * CS[:, None]
    margins = signs * (paths.coef @ gram + paths.intercepts[..., None])
    assert ((alphas >= 0) & (alphas <= costs)).all()
    np.testing.assert_allclose(paths.coef.sum(axis=2), 0, atol=1e-10)
    assert (margins[alphas < costs - 1e-10] > 1 - tol).all()
    assert (margins[alphas > 1e-10] < 1 + tol).all()
    least = margins.min(axis=1)
    assert (least[paths.cleared] > 0).all()
    assert (least[~paths.cleared] < 2e-3).all() if is_stored else not paths.cleared.any()
