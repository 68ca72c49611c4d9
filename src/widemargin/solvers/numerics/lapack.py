"""Symmetric matrices in place: SciPy's BLAS and LAPACK, called so that they release the GIL.

SciPy's own wrappers hold it, and NumPy's copy their arguments and widen float32. Every matrix here
is C-contiguous, and only its upper triangle has meaning.
"""

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg.lapack import dpotrf, dpotrs

from widemargin.runtime.threads import checkpoint, spans

_PANEL = 10**10  # operations
_QUICK = 500_000  # operations, below which a call by address costs more than the work
_JITTERS = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-3)  # shares of the diagonal


def add_gram(total: np.ndarray, rows: np.ndarray, factor: float = 1.0) -> None:
    """total += factor * rows' rows."""
    count, size = rows.shape
    if count * size * size <= _QUICK:
        total += factor * (rows.T @ rows)
        return
    _call("syrk", total.dtype, b"L", b"N", size, count, factor, rows, size, 1.0, total, size)


def factorise(matrix: np.ndarray) -> bool:
    """Overwrite with the Cholesky factor. False if the matrix is not positive definite.

    A large matrix is done in panels, so that Ctrl-C need not wait for all of it.
    """
    size, dtype = len(matrix), matrix.dtype
    if not matrix.flags.c_contiguous:
        raise TypeError("factorise needs a C-contiguous array")
    if size**3 <= _QUICK and dtype == np.float64:
        return dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)[1] == 0
    flat, failure = matrix.reshape(-1), ctypes.c_int()
    for panel in spans(size, max(_PANEL // size**2, 64)):
        checkpoint()
        count, rest = panel.stop - panel.start, size - panel.stop
        corner = flat[panel.start * (size + 1) :]
        _call("potrf", dtype, b"L", count, corner, size, ctypes.byref(failure))
        if failure.value or not rest:
            break
        side, remainder = corner[count:], corner[count * (size + 1) :]
        form = (b"R", b"L", b"T", b"N")
        _call("trsm", dtype, *form, rest, count, 1.0, corner, size, side, size)
        _call("syrk", dtype, b"L", b"N", rest, count, -1.0, side, size, 1.0, remainder, size)
    return failure.value == 0


def jittered_factor(matrix: np.ndarray, least: float = 0.0) -> tuple[np.ndarray | None, float]:
    """A new Cholesky factor, and the share of the diagonal that was added for rounding to allow it.

    There is none for a matrix that is far from positive definite.
    """
    for jitter in (least, *(each for each in _JITTERS if each > least)):
        factor = matrix.copy()
        factor.flat[:: len(factor) + 1] *= 1 + jitter
        if factorise(factor):
            return factor, jitter
    return None, math.inf


def solve(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row times the inverse of the factorised matrix."""
    if rows.size * len(factor) <= _QUICK // 16 and factor.dtype == np.float64:
        return dpotrs(factor.T, rows.T, lower=True)[0].T
    result = np.array(rows, dtype=factor.dtype, order="C")
    count, size = result.shape
    if count == 1:  # potrs would first repack the whole factor
        for transpose in (b"N", b"T"):
            _call("trsv", factor.dtype, b"L", transpose, b"N", size, factor, size, result, 1)
    else:
        unused = ctypes.byref(ctypes.c_int())
        _call("potrs", factor.dtype, b"L", size, count, factor, size, result, size, unused)
    return result


def solve_half(factor: np.ndarray, rows: np.ndarray, transposed: bool = False) -> None:
    """Overwrite each row with its product with the inverse of the factor, or of its transpose."""
    count, size = rows.shape
    form = (b"L", b"L", b"T" if transposed else b"N", b"N")
    _call("trsm", factor.dtype, *form, size, count, 1.0, factor, size, rows, size)


def times_triangle(rows: np.ndarray, triangle: np.ndarray) -> None:
    """Overwrite `rows` with rows @ triangle, for an upper triangle."""
    count, size = rows.shape
    form = (b"L", b"L", b"N", b"N")
    _call("trmm", rows.dtype, *form, size, count, 1.0, triangle, size, rows, size)


def _call(name: str, dtype: np.dtype, *arguments: object) -> None:
    """Fortran takes every argument by address."""
    prefix, real = ("s", ctypes.c_float) if dtype == np.float32 else ("d", ctypes.c_double)
    addresses = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype != dtype or not argument.flags.c_contiguous:
                raise TypeError(f"{name} needs C-contiguous arrays of one type")
            argument = argument.ctypes.data
        elif isinstance(argument, int):
            argument = ctypes.byref(ctypes.c_int(argument))
        elif isinstance(argument, float):
            argument = ctypes.byref(real(argument))
        addresses.append(argument)
    _routine(prefix + name, len(addresses))(*addresses)


@functools.cache
def _routine(name: str, arity: int) -> Callable[..., None]:
    library = "lapack" if name[1:] in ("potrf", "potrs") else "blas"
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)
