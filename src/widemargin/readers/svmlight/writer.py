"""The LIBSVM / svmlight writer. What it writes reads back as the same numbers and shape."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from widemargin.readers.svmlight.decimals import LONGEST_NUMBER, write_number
from widemargin.readers.svmlight.parser import COLON, LF, MAX_FEATURE_INDEX, SPACE
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath, atomic_write
from widemargin.runtime.jit import jit
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.types import Matrix, Sparse, issparse

_BLOCK_VALUES = 1 << 17
_PACKERS: dict[str, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
}


def write_svmlight(
    X: Matrix | ArrayLike,
    y: ArrayLike,
    path: FilePath,
    *,
    zero_based: bool = False,
    n_jobs: int | None = None,
) -> None:
    """Write a dense or sparse matrix and its numeric labels as a LIBSVM / svmlight file.

    Zeros are left out, except that the first row names the last feature, and feature 0, if no
    other row does: the width and the numbering then survive.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, features)
        Values are written as float64, with the digits that make them exact.
    y : array-like of shape (rows,)
        One number for each row.
    path : str or path
        A name that ends in .gz, .bz2 or .xz is compressed. An older file is replaced only once
        the new one is whole.
    zero_based : bool, default=False
        Number the features from 0. LIBSVM numbers them from 1.
    n_jobs : int or None, default=None
        Threads. None is all the cores that may be used.

    Examples
    --------
    >>> import widemargin as wm
    >>> from pathlib import Path
    >>> wm.write_svmlight([[0.5, 0, 2], [0, 1, 0]], [1, -1], "small.svm")
    >>> Path("small.svm").read_text().splitlines()
    ['1 1:0.5 3:2', '-1 2:1']
    """
    X, y = _checked(X if issparse(X) else np.asarray(X), np.asarray(y))
    base = 0 if zero_based else 1
    edges = {0, X.shape[1] - 1} if zero_based else {X.shape[1] - 1}
    unused = [column for column in edges if not (X[:, column : column + 1] != 0).sum()]
    per_row = X.nnz // len(y) if issparse(X) else X.shape[1]
    blocks = spans(len(y), max(1, _BLOCK_VALUES // (per_row + 1)))
    threads = thread_count(n_jobs)
    task = functools.partial(_block_text, X, y, base, unused)
    pack = _PACKERS.get(Path(path).suffix.lower(), contextlib.nullcontext)
    with atomic_write(path) as file, pack(file) as stream:
        for batch in spans(len(blocks), 4 * threads):
            for text in parallel_map(task, blocks[batch], threads):
                stream.write(text.data)


def _checked(X: Matrix, y: np.ndarray) -> tuple[Matrix, np.ndarray]:
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(f"X must be a matrix with rows and columns; its shape is {X.shape}.")
    if X.shape[1] > MAX_FEATURE_INDEX:
        raise InputError(f"X has more than the limit of {MAX_FEATURE_INDEX:,} columns.")
    if y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(f"y has shape {y.shape}, but X has {X.shape[0]} rows.")
    X, y = _numbers("X", X), _numbers("y", y).astype(np.float64).ravel()
    if not np.isfinite(y).all():
        raise InputError(f"y[{np.argmin(np.isfinite(y))}] is not a finite number.")
    return sp.csr_matrix(X) if issparse(X) else X, y


def _numbers(name: str, array: Matrix) -> Matrix:
    if array.dtype.kind == "O":
        with contextlib.suppress(ValueError, TypeError):
            array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The format holds only real numbers, but {name} holds {array.dtype}.")
    return array


def _block_text(X: Matrix, y: np.ndarray, base: int, unused: list[int], rows: slice) -> np.ndarray:
    block = sp.csr_matrix(X[rows].astype(np.float64))
    block.sum_duplicates()
    block.eliminate_zeros()
    indptr, indices = block.indptr.astype(np.int64), block.indices.astype(np.int64)
    values = block.data
    if not np.isfinite(values).all():
        bad = np.argmin(np.isfinite(values))
        row = rows.start + np.searchsorted(indptr, bad, "right") - 1
        raise InputError(f"X[{row}, {indices[bad]}] is not a finite number. Fill it in or drop it.")
    for column in unused if rows.start == 0 else ():
        place = np.searchsorted(indices[: indptr[1]], column)
        indices, values = np.insert(indices, place, column), np.insert(values, place, 0.0)
        indptr[1:] += 1
    return _text(y[rows], indptr, indices + base, values)


def rows_text(X: Sparse, y: np.ndarray, base: int) -> bytes:
    """The lines for the stored values of a canonical CSR matrix. All numbers must be finite."""
    indptr, indices = X.indptr.astype(np.int64), X.indices.astype(np.int64) + base
    return _text(y.astype(np.float64), indptr, indices, X.data.astype(np.float64)).tobytes()


def _text(y: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    text = np.empty((len(y) + 2 * len(values)) * (LONGEST_NUMBER + 1), np.uint8)
    return text[: _write_rows(text, y, indptr, indices, values)]


@jit
def _write_rows(
    text: np.ndarray, y: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> int:
    at = indptr[0]  # zero; a literal would compile the callee twice
    for row in range(len(y)):
        at = write_number(text, at, y[row])
        for entry in range(indptr[row], indptr[row + 1]):
            text[at] = SPACE
            at = write_number(text, at + 1, float(indices[entry]))
            text[at] = COLON
            at = write_number(text, at + 1, values[entry])
        text[at] = LF
        at += 1
    return at
