"""The means of the training features, for an estimator that `KeepsMeans`."""

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.runtime.types import Matrix, issparse

_MOST_FEATURES = 1 << 18  # wider rows are sparse, and their means nearly zero
_SAMPLE_VALUES, _FEWEST_ROWS = 1 << 20, 1000


def record_means(estimator: BaseEstimator, X: Matrix) -> Matrix:
    """Those of a sample of large data, so that they cost a fit next to nothing. Returns X."""
    if "_means" not in getattr(estimator, "_fitted_fields", ()):
        return X
    vars(estimator).pop("_means", None)
    if X.shape[1] <= _MOST_FEATURES:
        step = min(X.size // _SAMPLE_VALUES, X.shape[0] // _FEWEST_ROWS) | 1  # rows may alternate
        rows = X[::step] if step > 1 else X
        shares = np.full(rows.shape[0], 1 / rows.shape[0])  # a plain sum could overflow
        means = shares @ rows if issparse(rows) else np.einsum("i,ij->j", shares, rows)
        estimator._means = means.astype(np.float64)
    return X
