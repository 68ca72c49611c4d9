"""A data file as LIBSVM sees it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from widemargin.readers import streams
from widemargin.readers.svmlight.reader import parse
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.types import Sparse
from widemargin.storage.libsvm.text import MAX_INTEGER


@dataclass(frozen=True, eq=False)
class Problem:
    """Feature i is column i of X. For a precomputed kernel, feature 0 is the row's number."""

    name: str
    X: Sparse
    y: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Problem":
        return Problem(self.name, self.X[rows], self.y[rows])

    def columns_from(self, base: int, width: int) -> Sparse:
        """X for a model of `width` features from `base`. A stray feature 0 goes beyond those."""
        if not base:
            return self.X
        zero, rest = self.X[:, :1], self.X[:, 1:]
        rest.resize(rest.shape[0], max(rest.shape[1], width))
        return sp.hstack([rest, zero], format="csr") if zero.nnz else rest

    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels in order of appearance, but +1 before -1, and each row's place among them."""
        whole = (self.y % 1 == 0) & (np.abs(self.y) <= MAX_INTEGER)
        if not whole.all():
            raise InputError(
                f"{self.name} has the label {self.y[whole.argmin()]:g} in row "
                f"{whole.argmin() + 1:,}, but classes are whole numbers. For regression, use -s 3."
            )
        labels, firsts, codes = np.unique(self.y, return_index=True, return_inverse=True)
        order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(firsts)
        return labels[order].astype(np.int64), np.argsort(order)[codes]

    def positions(self) -> np.ndarray:
        """For a precomputed kernel: each row's own place among the kernel values."""
        serials, values = self.X[:, :1].toarray().ravel(), self.X.shape[1] - 1
        fits = (serials % 1 == 0) & (serials >= 1) & (serials <= values)
        if not fits.all():
            raise InputError(
                f"{self.name}, row {fits.argmin() + 1:,}: with -t 4 the first column must be "
                f"0:sample_serial_number, from 1 to {values:,}."
            )
        return serials.astype(np.intp) - 1

    def kernel_matrix(self) -> np.ndarray:
        job, remedy = f"A kernel matrix of {len(self.y):,} rows", "Use a built-in kernel"
        require_memory(8 * (len(self.y) ** 2 + self.X.shape[1]), job, remedy)
        return self.X[:, self.positions() + 1].toarray()


def read_problem(path: str) -> Problem:
    with streams.open_source(path) as source:
        parsed = parse(source)
    return Problem(source.name, parsed.X, parsed.y)
