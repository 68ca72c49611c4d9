"""Slow, obviously right twins of the kernels."""

import numpy as np

from widemargin import kernels


def _ratio(above, below):
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _chi2(x, z):
    return _ratio((x - z) ** 2, x + z).sum()


def _cosine(x, z):
    lengths = np.linalg.norm(x) * np.linalg.norm(z)
    return x @ z / lengths if lengths else 0.0


TWINS = {
    "linear": (kernels.Linear(), np.dot),
    "poly": (kernels.Polynomial(3, 0.1, 1.0), lambda x, z: (0.1 * x @ z + 1) ** 3),
    "rbf": (kernels.RBF(0.1), lambda x, z: np.exp(-0.1 * ((x - z) ** 2).sum())),
    "sigmoid": (kernels.Sigmoid(0.05, -0.2), lambda x, z: np.tanh(0.05 * x @ z - 0.2)),
    "laplacian": (kernels.Laplacian(0.05), lambda x, z: np.exp(-0.05 * abs(x - z).sum())),
    "exponential": (kernels.Exponential(0.3), lambda x, z: np.exp(-0.3 * np.linalg.norm(x - z))),
    "cosine": (kernels.Cosine(), _cosine),
    "angular": (kernels.Angular(), lambda x, z: np.cos(x - z).sum()),
    "hellinger": (kernels.Hellinger(), lambda x, z: np.sqrt(x * z).sum()),
    "intersection": (kernels.Intersection(), lambda x, z: np.minimum(x, z).sum()),
    "additive_chi2": (kernels.AdditiveChi2(), lambda x, z: _ratio(2 * x * z, x + z).sum()),
    "neg_chi2": (kernels.NegChi2(), lambda x, z: -_chi2(x, z)),
    "exp_chi2": (kernels.ExpChi2(0.1), lambda x, z: np.exp(-0.1 * _chi2(x, z))),
}


def block(function, A, B):
    A, B = np.asarray(A, float), np.asarray(B, float)
    return np.array([[function(a, b) for b in B] for a in A])


def rows(kernel, count, width, density=1.0, seed=0):
    """Random rows in the kernel's domain, the first of them all zeros."""
    random = np.random.default_rng(seed)
    X = random.uniform(0 if kernel.needs_nonnegative else -1, 1, (count, width))
    X *= random.random(X.shape) < density
    X[0] = 0
    return X
