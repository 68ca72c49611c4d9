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
    for name in reversed(kernels.values()):
        jobs[f"SVC, {name} kernel"] = functools.partial(_fit_and_predict, name)
    return jobs


def _read_and_write() -> None:
    with tempfile.TemporaryDirectory() as folder:
        widemargin.write_svmlight(np.eye(2), [0, 1], Path(folder, "data"))
        widemargin.read_svmlight(Path(folder, "data"))


def _fit_and_predict(kernel: str) -> None:
    """Both precisions and input types, dense and sparse rows, two classes and many."""
    random = np.random.default_rng(0)
    dense = random.random((60, 8))
    sparse = sp.random(60, 4000, density=0.002, format="csr", random_state=random)
    for dtype in ("float32", "float64"):
        for precision in ("float32", "float64"):
            for X, n_classes in ((dense, 2), (dense, 3), (sparse, 3)):
                model: Any = widemargin.SVC(kernel=kernel, precision=precision)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # the labels are noise, and the model is unused
                    model.fit(X.astype(dtype), np.arange(60) % n_classes).predict(X.astype(dtype))
