"""Small fits that between them run every compiled loop, so that it is cached.

The longest come first, so that the processes which share them finish together. Loops that a job
shares with another are compiled twice if both run at once, so a job takes in all that is alike.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np
import scipy.sparse as sp

import widemargin as wm
from widemargin.kernels.catalogue import BY_NAME
from widemargin.solvers.trees.bins import MAX_BINS, bin_columns
from widemargin.train.families import FAMILIES

_PRECISIONS: Final = ("float32", "float64")


def _uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape)


def _sparse(rows: int, width: int, density: float) -> sp.csr_matrix:
    return sp.random(rows, width, density, "csr", random_state=np.random.default_rng(0))


def _matrices() -> Iterator[tuple[Any, np.ndarray]]:
    """Tall dense rows and wide sparse ones, which go to different linear solvers."""
    for X in (_uniform(600, 8), _sparse(3000, 6000, 0.001)):
        for dtype in _PRECISIONS:
            for count in (2, 3):
                yield X.astype(dtype), np.arange(X.shape[0]) % count


def _svmlight() -> None:
    with tempfile.TemporaryDirectory() as folder:
        wm.write_svmlight(np.eye(2), [0, 1], Path(folder, "data"))
        wm.read_svmlight(Path(folder, "data"))


def _large_svm() -> None:
    """Working sets, shrinking and the row cache, which small problems do without."""
    for width in (8, 100):
        X = _uniform(2500, width) - 0.5
        X[:100] = X[100:200]  # equal rows are merged
        for precision in _PRECISIONS:
            y = (X[:, :2] > 0).sum(axis=1) if width > 8 else X[:, 0] > 0
            wm.SVC(precision=precision).fit(X, y).predict(X[:10])


def _search() -> None:
    """Small folds are solved in float64, and larger ones of wide rows from a table."""
    X = _uniform(1200, 100)
    for rows in (60, 1200):
        search = wm.GridSearchCV(wm.SVC(), {"C": [1, 2]}, cv=2, refit=False)
        search.fit(X[:rows], X[:rows, 0] > 0.5)


def _kernel(kernel: Any) -> None:
    """Both precisions, on narrow, wide and sparse rows, with two classes and many."""
    for X, count in ((_uniform(60, 8), 2), (_uniform(60, 100), 3), (_sparse(60, 4000, 0.002), 3)):
        X = X @ X.T if kernel == "precomputed" else X
        for precision in _PRECISIONS:
            wm.SVC(kernel=kernel, precision=precision).fit(X, np.arange(60) % count).predict(X)


def _linear(name: str, *settings: dict[str, Any]) -> None:
    for parameters in settings or ({},):
        for X, y in _matrices():
            getattr(wm, name)(**parameters).fit(X, y)


def _labelled(count: int) -> tuple[np.ndarray, np.ndarray]:
    """As a table's encoder gives them. The last column is a category."""
    X = _uniform(120, 4).astype(np.float32)
    X[:, 3] = np.arange(120) % 5
    return X, (count * X[:, 0]).astype(int)


def _bins() -> None:
    bin_columns(_labelled(2)[0], MAX_BINS, 1, 1)


def _boost(count: int) -> None:
    family, (X, y) = FAMILIES["boost"], _labelled(count)
    settings: Any = family.presets | family.settings["boost"] | {"n_estimators": 3}
    wm.GradientBoostingClassifier(**settings, categorical_features=[3]).fit(X, y).predict(X)


def _metric_kernel() -> None:
    X = _uniform(400, 4).astype(np.float32)
    for settings in FAMILIES["metric-kernel"].settings.values():
        for rows in (60, 400):  # in float64, and in float32
            model = wm.MetricKernelClassifier(**settings, max_rounds=1, alpha=0.1)
            model.fit(X[:rows], X[:rows, 0] > 0.5).predict(X)
            model.predict(X[:1])


def _small_svm() -> None:
    for count in (2, 3):
        X, y = _labelled(count)
        wm.SVC(probability=True).fit(X, y).predict_proba(X)


def _trees() -> None:
    X, y = _uniform(60, 4), np.arange(60) % 2
    for kind in (wm.RandomForestClassifier, wm.GradientBoostingClassifier, wm.AdaBoostClassifier):
        wm.explain(kind(n_estimators=2).fit(X, y), X)
    _boost(2)
    _boost(3)


def _maps() -> None:
    for name in wm.maps.__all__:
        for dtype in _PRECISIONS:
            getattr(wm.maps, name)().fit_transform(_uniform(120, 8).astype(dtype))


def _tables() -> None:
    """Whatever `train` needs beyond its families' own jobs."""
    for rows in (60, 2000):
        X = _uniform(rows, 4)
        X[::9, 1], X[:, 3] = np.nan, np.arange(rows) % 40
        quick: dict[str, Any] = {"cv": 2, "types": {3: "category"}}
        wm.AutoRegressor(**quick).fit(X, X[:, 0]).predict_interval(X)
        for count in (2, 3):
            wm.explain(wm.AutoClassifier(**quick).fit(X, (count * X[:, 0]).astype(int)), X[:5])


def _other_models() -> None:
    sparse = _sparse(300, 1000, 0.01)
    for X in (_uniform(300, 8), _uniform(300, 8).astype(np.float32), sparse):
        y = np.arange(300) % 3
        models: list[Any] = [wm.SVR(), wm.NuSVC()]
        models += [wm.SVC(multi_class="crammer_singer"), wm.LinearSVR()]
        models += [wm.SVC(n_landmarks=20), wm.KernelRidge(kernel="rbf"), wm.Ridge()]
        models += [wm.MLPClassifier(max_iter=2), wm.MLPClassifier(max_iter=2, solver="sgd")]
        models += [wm.KernelNeighborsClassifier()]
        models += [wm.RandomForestRegressor(2), wm.GradientBoostingRegressor(n_estimators=2)]
        if X is not sparse:
            models += [wm.BayesClassifier("histogram"), wm.BayesClassifier("mixture")]
            models += [wm.DecisionTreeClassifier(split="linear")]
        for model in models:
            model.fit(X, y).predict(X)
    wm.LogisticRegression().fit(_sparse(3000, 200, 0.02), np.arange(3000) % 2)  # a sparse Hessian
    X = _uniform(1500, 100)
    wm.GridSearchCV(wm.SVC(probability=True), {"C": [1, 2]}, cv=2).fit(X, np.arange(1500) // 500)
    X = _uniform(2000, 8)
    wm.SVC(kernel="intersection").fit(X, np.arange(2000) % 2).predict(X)


def _images() -> None:
    vision, colour = wm.vision, (255 * _uniform(6, 64, 64, 3)).astype(np.uint8)
    for images in (list(colour), list(colour[..., 0])):
        for step in (vision.HOG(), vision.ColorHistogram(), vision.Pixels()):
            step.fit_transform(images)
        descriptors = vision.DenseSIFT().fit_transform(images)
        vision.BagOfWords(4).fit_transform(descriptors)
        vision.FisherVector(4).fit_transform(descriptors)


def _scenes() -> None:
    images = list((90 * _uniform(6, 64, 96, 3)).astype(np.uint8))
    for image in images:
        image[20:44, 30:54] = 250
    boxes = [wm.vision.Annotation([(30, 20, 24, 24)], "tile")] * len(images)
    wm.vision.Detector().fit(images, boxes).detect(images[0])
    masks = [image[..., 0] // 250 for image in images]
    wm.vision.Segmenter(n_samples=1000).fit(images, masks).segment(images[0])
    wm.vision.PixelClassifier().fit(images, np.arange(6) % 2).segment(images[0])


def _together(*jobs: Callable[[], None]) -> Callable[[], None]:
    def run_all() -> None:
        for job in jobs:
            job()

    return run_all


_KERNELS = reversed({cls: name for name, cls in reversed(BY_NAME.items())}.values())  # no aliases
# What `train` starts by itself: see `train/compiling.py`.
_FOR_TABLES: dict[str, Callable[[], None]] = {
    "boost, many classes": partial(_boost, 3),
    "boost": partial(_boost, 2),
    "metric-kernel": _metric_kernel,
    "svm": _small_svm,
    "bins": _bins,
}
COMMON: dict[str, Callable[[], None]] = {
    "SVC and its search": _together(_large_svm, _search, _small_svm),
    "trees": _trees,
    "linear models": _together(
        partial(_linear, "LinearSVC", {}, {"loss": "hinge"}, {"penalty": "l1"}),
        partial(_linear, "LogisticRegression"),
        partial(_linear, "RidgeClassifier"),
    ),
    "Crammer and Singer's SVM": partial(_linear, "LinearSVC", {"multi_class": "crammer_singer"}),
    "stochastic gradients": partial(_linear, "SGDClassifier"),
    "metric-kernel": _metric_kernel,
    **{f"{name} kernel": partial(_kernel, name) for name in _KERNELS},
    "feature maps": _maps,
    "svmlight files": _svmlight,
}
RARER: dict[str, Callable[[], None]] = {
    "other models": _other_models,
    "images": _images,
    "detectors and segmenters": _scenes,
    "tables": _tables,
}


def run(name: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the labels are noise, and the models are not used
        (_FOR_TABLES | COMMON | RARER)[name]()
