"""Independent judges of a kernel SVM's solution, in float64 and from scratch."""

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist


def gaussian(A, B, gamma):
    return np.exp(-gamma * cdist(np.asarray(A, float), np.asarray(B, float), "sqeuclidean"))


def kkt_violation(gram, signs, costs, beta):
    """Of signed coefficients `beta`, which must be feasible."""
    alpha = signs * beta
    assert alpha.min() >= 0
    assert (alpha <= costs).all()
    assert abs(beta.sum()) <= 1e-9 * max(1, alpha.sum())
    gradient = gram @ beta - signs
    can_rise = np.where(signs > 0, alpha < costs, alpha > 0)
    can_fall = np.where(signs > 0, alpha > 0, alpha < costs)
    return gradient[can_fall].max() - gradient[can_rise].min()


def model_violation(model, gram, y):
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    return kkt_violation(gram, np.where(y == model.classes_[1], 1.0, -1.0), model.C, beta)


def dual_optimum(gram, signs, costs):
    alpha = cp.Variable(len(signs))
    curvature = cp.psd_wrap(gram * np.outer(signs, signs))
    objective = cp.Maximize(cp.sum(alpha) - cp.quad_form(alpha, curvature) / 2)
    return cp.Problem(objective, [alpha >= 0, alpha <= costs, signs @ alpha == 0]).solve(
        cp.CLARABEL
    )


def noisy_classes(count, width=5, classes=2, seed=0, spread=1.0):
    """Overlapping Gaussian clusters."""
    random = np.random.default_rng(seed)
    y = random.permutation(count) % classes
    centres = random.normal(size=(classes, width)) * 2 / np.sqrt(width)
    return centres[y] + spread * random.normal(size=(count, width)), y
