"""svm-scale: find a file's ranges, and write it scaled, digit for digit as LIBSVM does."""

import warnings
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from widemargin.compat.problem import Problem
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans
from widemargin.storage.libsvm.ranges import Ranges, Stretch

_BLOCK_VALUES = 1 << 17

Limits = tuple[float, float]


def find_ranges(problem: Problem, limits: Limits, y_limits: Limits | None) -> Ranges:
    """Of the features that vary. An omitted value is a zero, except for feature 0."""
    X, y = problem.X, problem.y
    features, columns, counts = np.unique(X.indices, return_inverse=True, return_counts=True)
    has_zero = (counts < len(y)) & (features > 0)
    low, high = np.where(has_zero, 0, np.inf), np.where(has_zero, 0, -np.inf)
    np.minimum.at(low, columns, X.data)
    np.maximum.at(high, columns, X.data)
    varies = low != high
    return Ranges(
        features[varies],
        Stretch(*limits, low[varies], high[varies]),
        y_limits and Stretch(*y_limits, y.min(keepdims=True), y.max(keepdims=True)),
    )


def warn_of_unseen(problem: Problem, ranges: Ranges, path: str) -> None:
    unseen = np.setdiff1d(find_ranges(problem, (0, 1), None).features, ranges.features).tolist()
    if unseen:
        some = ", ".join(map(str, unseen[:10])) + (", ..." if len(unseen) > 10 else "")
        message = f"{path} has no range for feature {some} of {problem.name}, so it is scaled to 0."
        warnings.warn(message, stacklevel=2)


def scaled_blocks(problem: Problem, ranges: Ranges) -> Iterator[bytes]:
    X = _known_columns(problem.X, ranges.features)
    y = problem.y if ranges.y is None else ranges.y(problem.y)
    of_zero = ranges.x(np.zeros(len(ranges.features)))
    filled, values = np.flatnonzero((of_zero != 0) & (ranges.features > 0)), 0
    scaled = ranges.x(X.data, X.indices)
    if not all(np.isfinite(each).all() for each in (y, scaled, of_zero[filled])):
        raise InputError(f"{problem.name} has a value that is too large once it is scaled.")
    pieces = _pieces(ranges.features, of_zero)
    for rows in spans(len(y), 1 + _BLOCK_VALUES // (1 + len(filled) + X.nnz // len(y))):
        block = _scaled_rows(X[rows], ranges.x, filled, of_zero)
        values += block.nnz
        yield _text(y[rows], block, of_zero, pieces)
    if values > problem.X.nnz:
        warnings.warn(
            f"The scaled file has {values:,} values that are not zero, and the original had "
            f"{problem.X.nnz:,}. For sparse features that are never negative, use -l 0.",
            stacklevel=2,
        )


def _known_columns(X: sp.csr_matrix, features: np.ndarray) -> sp.csr_matrix:
    """Not by indexing, which allocates for every column up to the highest."""
    places = np.searchsorted(features, X.indices)
    known = np.append(features, -1)[places] == X.indices
    starts = np.append(0, np.cumsum(known))[X.indptr]
    return sp.csr_matrix((X.data[known], places[known], starts), (X.shape[0], len(features) + 1))


def _scaled_rows(
    X: sp.csr_matrix, stretch: Stretch, filled: np.ndarray, of_zero: np.ndarray
) -> sp.csr_matrix:
    """`filled` holds the columns in which an omitted zero becomes something else."""

    def like_X(data: np.ndarray) -> sp.csr_matrix:
        return sp.csr_matrix((data, X.indices, X.indptr), X.shape)

    count = X.shape[0]
    arrays = np.tile(of_zero[filled], count), np.tile(filled, count)
    background = sp.csr_matrix((*arrays, np.arange(count + 1) * len(filled)), X.shape)
    omitted = background - background.multiply(like_X(np.ones(X.nnz)))
    result = omitted + like_X(stretch(X.data, X.indices))
    result.eliminate_zeros()
    return result


def _pieces(features: np.ndarray, of_zero: np.ndarray) -> np.ndarray:
    """Each column's format, and its finished text for an omitted zero; a row's start and end."""
    forms = [b"%d:%%g " % feature for feature in features.tolist()]
    texts = [form % value for form, value in zip(forms, of_zero.tolist(), strict=True)]
    return np.array([*forms, *texts, b"%.17g ", b"\n"], object)


def _text(y: np.ndarray, X: sp.csr_matrix, of_zero: np.ndarray, pieces: np.ndarray) -> bytes:
    """One format for the whole block, so that no Python code runs for a row or a value."""
    is_own = X.data != of_zero[X.indices]
    places = np.where(is_own, X.indices, X.indices + len(of_zero))
    places = np.insert(places, X.indptr.repeat(2)[1:-1], np.tile([-2, -1], len(y)))
    values = np.insert(X.data[is_own], np.append(0, np.cumsum(is_own))[X.indptr[:-1]], y)
    return b"".join(pieces[places].tolist()) % tuple(values.tolist())
