"""Small jobs that between them run every common compiled loop, so that Numba caches it."""

import functools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import widemargin
from widemargin.kernels.catalogue import BY_NAME


def warmup_jobs() -> dict[str, Callable[[], None]]:
    kernels = {cls: name for name, cls in reversed(BY_NAME.items())}  # without aliases
    jobs: dict[str, Callable[[], None]] = {"svmlight files": _read_and_write}
    jobs["SVC, large problems"] = _fit_large
    for name in reversed(kernels.values()):
        jobs[f"SVC, {name} kernel"] = functools.partial(_fit_and_predict, name)
    return jobs


def _read_and_write() -> None:
    with tempfile.TemporaryDirectory() as folder:
        widemargin.write_svmlight(np.eye(2), [0, 1], Path(folder, "data"))
        widemargin.read_svmlight(Path(folder, "data"))


def _fit_large() -> None:
    """Working sets, shrinking and the row cache, which small problems do without."""
    random = np.random.default_rng(0)
    for width in (8, 100):
        X = random.normal(size=(2500, width))
        for precision in ("float32", "float64"):
            widemargin.SVC(precision=precision).fit(X, X[:, 0] > 0).predict(X[:10])


def _fit_and_predict(kernel: str) -> None:
    """Both precisions, on narrow, wide and sparse rows, with two classes and many."""
    random = np.random.default_rng(0)
    narrow, wide = random.random((60, 8)), random.random((60, 100))
    sparse = sp.random(60, 4000, density=0.002, format="csr", random_state=random)
    for precision in ("float32", "float64"):
        for X, n_classes in ((narrow, 2), (wide, 3), (sparse, 3)):
            X = X @ X.T if kernel == "precomputed" else X
            model: Any = widemargin.SVC(kernel=kernel, precision=precision)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the labels are noise, and the model is unused
                model.fit(X, np.arange(60) % n_classes).predict(X)
