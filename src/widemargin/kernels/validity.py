"""Is a similarity a kernel: symmetric and positive semi-definite on a sample?"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.compute.evaluator import Evaluator, Points, row_count
from widemargin.kernels.external import Precomputed
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.operands import as_matrix, plain_number
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.types import Matrix, issparse

_TOLERANCE = 1e-6  # the user may have worked in float32
_QUICK_SAMPLE = 128


@dataclass(frozen=True)
class KernelCheck:
    """What `check_kernel` found. It is true if the sample gave no evidence against the kernel.

    Attributes
    ----------
    symmetric : bool
        Whether k(x, z) equals k(z, x).
    positive_semidefinite : bool
        Whether the Gram matrix's symmetric part has no negative eigenvalue.
    conditionally_positive : bool
        Whether it has none after centring, which is enough for a model with a free intercept.
    asymmetry : float
        The largest |k(x, z) - k(z, x)|.
    min_eigenvalue, max_eigenvalue : float
        The ends of the spectrum of the Gram matrix's symmetric part.
    n_samples : int
        The size of the sample.

    Examples
    --------
    >>> import widemargin as wm
    >>> print(wm.kernels.check_kernel("linear", [[1, 0], [0, 2]]))
    Symmetric and positive semi-definite on 2 samples: eigenvalues from 1 to 4.
    """

    symmetric: bool
    positive_semidefinite: bool
    conditionally_positive: bool
    asymmetry: float
    min_eigenvalue: float
    max_eigenvalue: float
    n_samples: int

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite

    def __str__(self) -> str:
        where = f"on {self.n_samples} samples"
        spectrum = f"eigenvalues from {self.min_eigenvalue:.3g} to {self.max_eigenvalue:.3g}"
        if not self.symmetric:
            return f"Not symmetric {where}: k(x, z) and k(z, x) differ by {self.asymmetry:.3g}."
        if self.positive_semidefinite:
            return f"Symmetric and positive semi-definite {where}: {spectrum}."
        hint = " It can serve a model with a free intercept." * self.conditionally_positive
        return f"Not positive semi-definite {where}: {spectrum}.{hint}"


def check_kernel(
    kernel: Kernel | str | Callable[..., ArrayLike],
    X: Matrix,
    *,
    max_samples: int = 500,
    tol: float = _TOLERANCE,
    random_state: int | np.random.Generator | None = 0,
) -> KernelCheck:
    """Test a similarity on a random sample of X. A sample can refute a kernel, but not prove one.

    Parameters
    ----------
    kernel : callable, Kernel or str
        A function `f(A, B)` that returns a block of values, a kernel object or a name.
    X : array, sparse matrix or list
        The rows. A function may take a list of any objects. With "precomputed", X is the Gram
        matrix.
    max_samples : int, default=500
        The most rows that are tested.
    tol : float, default=1e-6
        The relative error in the values that is put down to rounding.
    random_state : int, Generator or None, default=0
        The seed for the sample.

    Returns
    -------
    KernelCheck
        It is true if the sample's Gram matrix is symmetric and positive semi-definite. Its
        attributes give the details, and printing it gives a sentence.

    Examples
    --------
    >>> import widemargin as wm
    >>> X = [[0.0], [1.0], [3.0]]
    >>> bool(wm.kernels.check_kernel("rbf", X))
    True
    >>> result = wm.kernels.check_kernel("neg_chi2", X)
    >>> bool(result), result.conditionally_positive
    (False, True)
    """
    kernel, tol = as_kernel(kernel), plain_number("tol", tol, at_least=0)
    if not isinstance(max_samples, Integral) or max_samples < 2:
        raise InputError(f"max_samples must be a whole number of at least 2; got {max_samples!r}.")
    if not kernel.takes_objects or issparse(X):
        X = as_matrix(X)
    elif not hasattr(X, "shape"):
        X = list(X)
    count = row_count(X)
    if count < 2:
        raise InputError(f"A kernel is checked on at least two samples; got {count}.")
    if isinstance(kernel, Precomputed) and X.shape != (count, count):
        raise InputError(f"A precomputed kernel must be a square matrix; got shape {X.shape}.")
    kernel.check(X)
    evaluator = kernel.resolved(X, np.ones(count), thread_count(None)).bind(X, np.float64)
    rows = np.sort(np.random.default_rng(random_state).permutation(count)[:max_samples])
    return _examined(evaluator, evaluator.points(X, rows), tol)


def is_semidefinite_on(matrix: KernelMatrix, rows: np.ndarray, centred: bool) -> bool:
    """Known for a built-in kernel, and judged on a sample of `rows` for the user's.

    `centred` asks only about coefficients with a fixed sum, as under a free intercept.
    """
    definiteness = matrix.kernel.definiteness
    if definiteness is not Definiteness.UNKNOWN:
        return definiteness >= (Definiteness.CONDITIONAL if centred else Definiteness.POSITIVE)
    if len(rows) == 0:
        return True
    evaluator = matrix.evaluator(np.float64)
    sample = evaluator.points(matrix.X, rows[:: -(-len(rows) // _QUICK_SAMPLE)])
    found = _examined(evaluator, sample, _TOLERANCE)
    return bool(found) or (centred and found.symmetric and found.conditionally_positive)


def _examined(evaluator: Evaluator, sample: Points, tol: float) -> KernelCheck:
    # In two unequal batches, so that neither side can be mirrored or mistaken for the other.
    cut = len(sample) // 3
    batches = [batch for batch in (sample[:cut], sample[cut:]) if len(batch)]
    gram = np.vstack([evaluator.new_block(batch, sample) for batch in batches])
    if not np.isfinite(gram).all():
        raise InputError("The kernel overflows on this data. Rescale the features.")
    size, asymmetry = np.abs(gram).max(), float(np.abs(gram - gram.T).max())
    gram = gram / 2 + gram.T / 2
    values = np.linalg.eigvalsh(gram)
    # Independent errors in the entries move an eigenvalue by about sqrt(n) times their size.
    slack = tol * size * np.sqrt(len(gram)) + 8 * np.finfo(float).eps * size * len(gram)
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    return KernelCheck(
        symmetric=bool(asymmetry <= 10 * (tol + np.finfo(float).eps) * size),
        positive_semidefinite=bool(values[0] >= -slack),
        conditionally_positive=bool(np.linalg.eigvalsh(gram)[0] >= -slack),
        asymmetry=asymmetry,
        min_eigenvalue=float(values[0]),
        max_eigenvalue=float(values[-1]),
        n_samples=len(gram),
    )
