"""The largest eigenvalues of M, and their vectors.

A few come from Lanczos iterations (ARPACK) on M's products, which need no stored matrix. Many come
from LAPACK on all of it.
"""

import contextlib

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.gram.operator import GramOperator, require_budget
from widemargin.solvers.solution import SMALL_PROBLEM

_ROWS_PER_VECTOR = 20  # with fewer, iterating is no quicker


def suits_lanczos(size: int, count: int) -> bool:
    return size > SMALL_PROBLEM and size >= _ROWS_PER_VECTOR * count


def eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All of them, by divide and conquer. It overwrites `matrix`."""
    driver = "evd" if len(matrix) > 1 else "ev"  # SciPy 1.13.0 gives "evd" no room for one row
    return scipy.linalg.eigh(matrix, overwrite_a=True, driver=driver)


def by_lapack(gram: GramOperator, count: int, memory: float) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues in rising order, and eigenvectors as columns."""
    size, is_most = gram.size, count > gram.size // 4
    if size > SMALL_PROBLEM:
        needed = 8 * size * (3 * size if is_most else size + count)
        require_budget(f"Finding {count:,} components directly", needed, memory)
    matrix = gram.dense().T
    with single_threaded_blas() if gram.threads == 1 else contextlib.nullcontext():
        if not is_most:
            wanted = (size - count, size - 1)
            values, vectors = scipy.linalg.eigh(matrix, overwrite_a=True, subset_by_index=wanted)
            if len(values) == count:  # it can miss some of a cluster of equal values
                return values, vectors
            matrix = gram.dense().T
        values, vectors = eigenpairs(matrix)
    return values[-count:], vectors[:, -count:]


def by_lanczos(
    gram: GramOperator,
    count: int,
    memory: float,
    start: np.ndarray,
    tol: float,
    max_iter: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `by_lapack`. `tol` is relative, and 0 asks for all that rounding allows."""
    needed = 8 * gram.size * (3 * count + 20)
    require_memory(needed, f"Finding {count:,} components", "Lower n_components, or use fewer rows")
    gram.keep(np.float64, memory - needed)
    # ARPACK's tolerance is relative to each value, which for one near zero is out of reach.
    shift = float(np.abs(gram.diagonal()).mean()) or 1.0

    def product(vector: np.ndarray) -> np.ndarray:
        return gram.product(vector.reshape(1, -1), np.float64)[0] / shift + vector.ravel()

    operator = LinearOperator((gram.size, gram.size), product, dtype=np.float64)
    try:
        with single_threaded_blas():
            values, vectors = eigsh(
                operator, count, which="LA", v0=start, tol=max(tol, 1e-12), maxiter=max_iter
            )
    except ArpackNoConvergence as error:
        raise InputError(
            "The eigenvectors did not converge. Raise max_iter or tol, or use eigen_solver='dense'."
        ) from error
    order = np.argsort(values)
    return (values[order] - 1) * shift, vectors[:, order]
