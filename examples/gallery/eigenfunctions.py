"""The Gaussian kernel's eigenfunctions under N(0, 1), from a sample and in closed form."""

import math

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import eigh
from scipy.special import eval_hermite

import widemargin as wm

gamma, n, orders = 0.5, 1000, np.arange(8)
kernel = wm.kernels.RBF(gamma)
X = np.random.default_rng(0).normal(size=(n, 1))
x = np.linspace(-3, 3, 121)

# The eigenvectors of K / n, extended to any x by Nystroem's formula.
values, vectors = eigh(kernel(X) / n, subset_by_index=(n - len(orders), n - 1))
values, vectors = values[::-1], vectors[:, ::-1]
functions = (kernel(x[:, None], X) @ vectors / (values * math.sqrt(n))).T

# Hermite polynomials under a Gaussian envelope, with a = 1 / (4 variance).
a = 1 / 4
c = math.sqrt(a * a + 2 * a * gamma)
exact_values = math.sqrt(2 * a / (a + gamma + c)) * (gamma / (a + gamma + c)) ** orders
norms = np.sqrt([2**k * math.factorial(k) * math.sqrt(a / c) for k in orders])[:, None]
exact = np.exp((a - c) * x**2) * eval_hermite(orders[:, None], math.sqrt(2 * c) * x) / norms
functions *= np.sign(np.sum(functions * exact, axis=1, keepdims=True))  # the sign is arbitrary

figure, axes = plt.subplot_mosaic("01v;23v", figsize=(10, 4.2), layout="constrained")
for k in range(4):
    ax = axes[str(k)]
    ax.plot(x, exact[k], "C1", linewidth=3)
    ax.plot(x, functions[k], "C0--", linewidth=1.5)
    ax.set(title=f"Eigenfunction {k}", xlabel="x" if k > 1 else "", ylim=(-3.4, 3.4))
axes["v"].semilogy(orders, exact_values, "C1", linewidth=3, label="closed form")
axes["v"].semilogy(orders, values, "C0o--", markersize=4, label=f"from {n:,} rows")
axes["v"].set(title="Eigenvalues", xlabel="order")
axes["v"].legend()
plt.show()
