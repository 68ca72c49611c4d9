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

_LINEAR: tuple[tuple[str, dict[str, Any]], ...] = (
    ("LinearSVC", {}),
    ("LinearSVC", {"loss": "hinge"}),
    ("LinearSVC", {"penalty": "l1"}),
    ("LinearSVC", {"multi_class": "crammer_singer"}),
    ("LogisticRegression", {}),
    ("RidgeClassifier", {}),
    ("SGDClassifier", {}),
)


def warmup_jobs() -> dict[str, Callable[[], None]]:
    kernels = {cls: name for name, cls in reversed(BY_NAME.items())}  # without aliases
    jobs: dict[str, Callable[[], None]] = {"svmlight files": _read_and_write}
    jobs["SVC, large problems"] = _fit_large
    for name in reversed(kernels.values()):
        jobs[f"SVC, {name} kernel"] = functools.partial(_fit_and_predict, name)
    for name, parameters in _LINEAR:
        title = ", ".join([name, *(f"{key}={value}" for key, value in parameters.items())])
        jobs[title] = functools.partial(_fit_linear, name, parameters)
    jobs["trees"] = _fit_trees
    jobs["grid search"] = _search
    jobs["feature maps"] = _transform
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
        X[:100] = X[100:200]  # equal rows are merged
        for precision in ("float32", "float64"):
            model = widemargin.SVC(precision=precision)
            model.fit(X, (X[:, :2] > 0).sum(axis=1) if width > 8 else X[:, 0] > 0).predict(X[:10])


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


def _fit_linear(name: str, parameters: dict[str, Any]) -> None:
    """Tall dense rows and wide sparse ones, which go to different solvers."""
    random = np.random.default_rng(0)
    sparse = sp.random(3000, 6000, density=0.001, format="csr", random_state=random)
    for X in (random.random((600, 8)), sparse):
        for dtype in ("float32", "float64"):
            for n_classes in (2, 3):
                model = getattr(widemargin, name)(**parameters)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    model.fit(X.astype(dtype), np.arange(X.shape[0]) % n_classes)


def _fit_trees() -> None:
    X = np.random.default_rng(0).normal(size=(60, 4))
    forest, boosting = widemargin.RandomForestClassifier, widemargin.GradientBoostingClassifier
    for kind in (forest, boosting, widemargin.AdaBoostClassifier):
        widemargin.explain(kind(n_estimators=2).fit(X, X[:, 0] > X[:, 1]), X)
    boosting(n_estimators=2, subsample=0.5, vector_leaves=True).fit(X, np.arange(60) % 3)


def _search() -> None:
    """Small folds are solved in float64, and larger ones of wide rows from a table."""
    X = np.random.default_rng(0).normal(size=(1200, 100))
    for rows in (60, 1200):
        search = widemargin.GridSearchCV(widemargin.SVC(), {"C": [1, 2]}, cv=2, refit=False)
        search.fit(X[:rows], X[:rows, 0] > 0)


def _transform() -> None:
    X = np.random.default_rng(0).random((120, 8))
    for name in widemargin.maps.__all__:
        for dtype in ("float32", "float64"):
            getattr(widemargin.maps, name)().fit_transform(X.astype(dtype))
