"""The types of checked rows, which every layer shares."""

from collections.abc import Callable
from typing import TypeAlias, TypeGuard

import numpy as np
import scipy.sparse as sp

Sparse: TypeAlias = sp.csr_array | sp.csr_matrix
Matrix: TypeAlias = np.ndarray | Sparse

# SciPy has no types of its own.
issparse: Callable[[object], TypeGuard[Sparse]] = sp.issparse
