"""Kernel models on landmarks: beside the exact SVM and scikit-learn's Nystroem, and at scale."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Split
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

EXACT, PEER, PEER_HINGE = "exact", "scikit-learn", "scikit-learn-hinge"


class Problem(NamedTuple):
    """`C` is None for kernel ridge. `rivals` are run beside our landmark model."""

    dataset: str
    C: float | None
    gamma: float | str
    landmarks: int
    rows: int | None = None
    rivals: tuple[str, ...] = ()


WORKLOADS = {
    "cod-rna-landmarks": Problem("cod-rna", 8, 0.25, 1500, rivals=(EXACT, PEER, PEER_HINGE)),
    "ijcnn1-landmarks": Problem("ijcnn1", 32, 2, 1000, rivals=(EXACT, PEER, PEER_HINGE)),
    "waves-100k": Problem("waves", 1, 0.1, 1000, 100_000, (EXACT,)),
    "waves-1m": Problem("waves", 1, 0.1, 1000, 1_000_000),
    "fashion-100k": Problem("fashion", None, "scale", 4000, 100_000),
    "fashion-1m": Problem("fashion", None, "scale", 4000, 1_000_000),
}
RIDGE_ALPHA = 0.01


def run(names: list[str], settings: Settings) -> None:
    lines = []
    for name in names:
        problem = WORKLOADS[name]
        libraries = [each for each in (OURS, *problem.rivals) if each not in settings.skip]
        contestants = [Contestant(each, name, fit, (each, problem, settings)) for each in libraries]
        for library, runs in zip(libraries, race(contestants, settings), strict=True):
            figures = (("fit", ".2f"), ("peak_mb", ".0f"), ("accuracy", ".2%"), ("gap", ".0e"))
            cells = [format(median(runs, figure), form) for figure, form in figures]
            lines.append(
                [name, library, "" if library == EXACT else str(problem.landmarks), *cells]
            )
    header = ["workload", "model", "landmarks", "fit s", "peak MB", "test accuracy", "gap"]
    print_table("Kernel models on landmarks", header, lines)


def fit(library: str, problem: Problem, settings: Settings) -> Run:
    data, model = _data(problem, settings), _model(library, problem)
    if library in (OURS, EXACT):  # load the compiled loops
        step = max(1, len(data.y) // 5000)
        few = {"n_landmarks": 50} if library == OURS else {}
        _model(library, problem).set_params(**few).fit(data.X[::step], data.y[::step])
    seconds, _ = timed(lambda: model.fit(data.X, data.y))
    gap = model.certificate_.gap if hasattr(model, "certificate_") else np.nan
    return {"fit": seconds, "accuracy": model.score(data.X_test, data.y_test), "gap": gap}


def _model(library: str, problem: Problem) -> Any:
    if library in (PEER, PEER_HINGE):
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        features = Nystroem(gamma=problem.gamma, n_components=problem.landmarks, random_state=0)
        loss = "hinge" if library == PEER_HINGE else "squared_hinge"
        return make_pipeline(features, LinearSVC(C=problem.C, loss=loss, random_state=0))
    import widemargin as wm

    shared = {"gamma": problem.gamma, "n_landmarks": problem.landmarks if library == OURS else None}
    if problem.C is None:
        return wm.KernelRidgeClassifier(RIDGE_ALPHA, kernel="rbf", **shared)
    return wm.SVC(C=problem.C, **shared)


def _data(problem: Problem, settings: Settings) -> Split:
    if problem.rows is None:
        return datasets.load(settings.data, problem.dataset).converted("dense", settings.dtype)
    if problem.dataset == "waves":
        return Split(*waves(problem.rows, 0), *waves(100_000, 1))
    X, y, X_test, y_test = datasets.load(settings.data, "fashion")
    X, X_test = (np.rint(255 * each).astype(np.uint8) for each in (X, X_test))
    return Split(*shifted(X, y, problem.rows), X_test, y_test)


def waves(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten Gaussian features, and two classes on the sides of a curved and noisy boundary."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 10), np.float32)
    bends = np.sin(1.5 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + (X[:, 3] ** 2 - 1) / 3
    return X, bends + X[:, 4:].sum(axis=1) / 5 + 0.3 * random.standard_normal(rows) > 0


def shifted(X: np.ndarray, y: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The images, then their copies moved by up to one pixel, then all of those mirrored."""
    padded = np.pad(X.reshape(-1, 28, 28), ((0, 0), (1, 1), (1, 1)))
    moves = itertools.product((1, -1), (1, 0, 2), (1, 0, 2))
    out = np.empty((rows, 28, 28), np.uint8)
    for start, (mirror, top, left) in zip(range(0, rows, len(X)), moves, strict=False):
        copies = padded[: rows - start, top : top + 28, left : left + 28]
        out[start : start + len(X)] = copies[:, :, ::mirror]
    return out.reshape(rows, -1), np.resize(y, rows)
