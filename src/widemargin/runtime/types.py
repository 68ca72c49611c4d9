"""The types of checked rows, which every layer shares."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeGuard

import numpy as np
import scipy.sparse as sp

Sparse: TypeAlias = sp.csr_array | sp.csr_matrix
Matrix: TypeAlias = np.ndarray | Sparse
Data: TypeAlias = Matrix | Sequence[object]  # a kernel function may compare any objects
Index: TypeAlias = slice | np.ndarray
Arrays: TypeAlias = tuple[np.ndarray, ...]

# SciPy has no types of its own.
issparse: Callable[[object], TypeGuard[Sparse]] = sp.issparse
