"""Kernel ridge beside scikit-learn's, and intersection prediction against the number of vectors."""

import importlib
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "scikit-learn"
MODULES = {OURS: "widemargin", PEER: "sklearn.kernel_ridge"}
PEER_MOST_ROWS = 20_000  # it holds the whole matrix, several times
RESIDUAL_ROWS = 3000
INTERSECTION = "intersection-predict"


class Problem(NamedTuple):
    """Targets are +1 and -1: one column for two classes, and otherwise one for each class."""

    dataset: str
    rows: int
    alpha: float
    gamma: float


PROBLEMS = {
    "ridge-cod-rna-15k": Problem("cod-rna", 15_000, 0.1, 0.25),
    "ridge-a9a-15k": Problem("a9a", 15_000, 1.0, 0.05),
    "ridge-letter": Problem("letter", 15_000, 0.03, 4),
    "ridge-cod-rna": Problem("cod-rna", 50_000, 0.1, 0.25),
}
WORKLOADS = [*PROBLEMS, INTERSECTION]


def run(names: list[str], settings: Settings) -> None:
    if rows := [row for name in names if name in PROBLEMS for row in _race(name, settings)]:
        header = ["Workload", "Library", "Fit s", "Predict s", "Peak MB", "Accuracy", "Residual"]
        print_table(f"Gaussian kernel ridge, {settings.dtype} input", header, rows)
    if INTERSECTION in names:
        _race_intersection(settings)


def fit_and_predict(library: str, problem: Problem, settings: Settings) -> Run:
    data = datasets.load(settings.data, problem.dataset).converted("dense", settings.dtype)
    X, classes = data.X[: problem.rows], np.unique(data.y)
    signs = np.where(data.y[: problem.rows, None] == classes, 1, -1).astype(settings.dtype)
    Y = signs[:, 1:] if len(classes) == 2 else signs
    options = {"n_jobs": settings.threads} if library == OURS else {}
    model = importlib.import_module(MODULES[library]).KernelRidge(
        problem.alpha, kernel="rbf", gamma=problem.gamma, **options
    )
    model.fit(X[:1000], Y[:1000]).predict(data.X_test[:100])  # load compiled code, start threads
    fit, _ = timed(lambda: model.fit(X, Y))
    X_test, y_test = data.X_test[:5000], data.y_test[:5000]
    predict, scores = timed(lambda: model.predict(X_test))
    winners = (scores[:, 0] > 0).astype(int) if len(classes) == 2 else scores.argmax(axis=1)
    return {
        "fit": fit,
        "predict": predict,
        "accuracy": np.mean(classes[winners] == y_test),
        "residual": relative_residual(problem, X, Y, model.dual_coef_),
    }


def relative_residual(problem: Problem, X: np.ndarray, Y: np.ndarray, coef: np.ndarray) -> float:
    """|y - (K + alpha I) a| / |y| for the worst output, on a sample of rows, anew in float64."""
    X, coef = X.astype(np.float64), coef.astype(np.float64)
    sample = np.random.default_rng(0).permutation(len(X))[:RESIDUAL_ROWS]
    fitted = [rbf_kernel(X[p], X, gamma=problem.gamma) @ coef for p in np.array_split(sample, 50)]
    residuals = Y[sample] - np.vstack(fitted) - problem.alpha * coef[sample]
    return float(np.sqrt(np.square(residuals).mean(axis=0).max()))


def predict_by_intersection(vectors: int, classes: int, settings: Settings) -> Run:
    """One-vs-one sums for 5,000 histograms of 128 bins, whose values never repeat."""
    from widemargin.kernels import Intersection
    from widemargin.kernels.expansion import Expansion

    random = np.random.default_rng(0)
    V, X = (random.dirichlet(np.ones(128), n).astype(settings.dtype) for n in (vectors, 5000))
    groups = [vectors] if classes == 2 else [vectors // classes] * classes
    arguments = (Intersection(), V, random.normal(size=(vectors, classes - 1)), groups)

    def sums(expansion: Expansion) -> np.ndarray:
        return expansion.evaluate(X, lambda sums: sums.transpose(1, 0, 2), settings.threads)

    chosen, tiled = Expansion(*arguments, V.dtype), Expansion(*arguments, V.dtype, tiled=True)
    exact = sums(Expansion(*arguments, np.float64, tiled=True))
    difference = np.abs(sums(chosen) - exact).max() / np.abs(exact).max()
    sums(tiled)
    return {
        "build": timed(lambda: Expansion(*arguments, V.dtype))[0],
        "chosen": timed(lambda: sums(chosen), at_least=0.2)[0],
        "tiled": timed(lambda: sums(tiled), at_least=0.2)[0],
        "difference": difference,
    }


def _race(name: str, settings: Settings) -> list[list[str]]:
    problem = PROBLEMS[name]
    contestants = [
        Contestant(
            library, f"{name}-{settings.dtype}", fit_and_predict, (library, problem, settings)
        )
        for library, module in MODULES.items()
        if settings.takes_part(library, module.partition(".")[0])
        and (library == OURS or problem.rows <= PEER_MOST_ROWS)
    ]
    forms = {"fit": ".3g", "predict": ".3g", "peak_mb": ".0f", "accuracy": ".2%", "residual": ".1e"}
    return [
        [name, contestant.library, *(format(median(runs, x), form) for x, form in forms.items())]
        for contestant, runs in zip(contestants, race(contestants, settings), strict=True)
    ]


def _race_intersection(settings: Settings) -> None:
    shapes = [(200, 2), (2000, 2), (20_000, 2), (2000, 5), (20_000, 5)]
    contestants = [
        Contestant(OURS, f"{INTERSECTION}-{m}-{k}", predict_by_intersection, (m, k, settings))
        for m, k in shapes
    ]
    rows = []
    for (vectors, classes), runs in zip(shapes, race(contestants, settings), strict=True):
        times = [f"{1e3 * median(runs, figure):.1f}" for figure in ("chosen", "tiled", "build")]
        rows.append([str(classes), f"{vectors:,}", *times, f"{median(runs, 'difference'):.0e}"])
    header = ["Classes", "Vectors", "Predict ms", "Tiled ms", "Set-up ms", "Relative difference"]
    print_table("Intersection kernel, 5,000 queries of 128 bins", header, rows)
