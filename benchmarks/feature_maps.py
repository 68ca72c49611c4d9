"""The maps on Fashion-MNIST: their error, the accuracy that they give, and their speed."""

from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn import kernel_approximation, preprocessing
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel, rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.datasets import load
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

WORKLOADS = ("map-error", "map-accuracy", "map-speed")
PEER, EXACT = "scikit-learn", "exact-kernel"
ERROR_ROWS, TRAINING_ROWS, SPEED_ROWS = 1000, 20_000, 20_000
SIZES, SEEDS = (64, 256, 1024), 3
C = 0.01
EXACT_KERNELS = {"rbf": rbf_kernel, "laplacian": laplacian_kernel, "exp_chi2": chi2_kernel}


def run(names: list[str], settings: Settings) -> None:
    if "map-error" in names:
        X = load(settings.data, "fashion").X
        _additive_errors(X[: ERROR_ROWS // 4].astype(np.float64))
        _sampling_errors(X[ERROR_ROWS : 11 * ERROR_ROWS], X[:ERROR_ROWS])
    if "map-accuracy" in names:
        _accuracies(settings)
    if "map-speed" in names:
        _speeds(settings)


def _error(features: np.ndarray, gram: np.ndarray) -> float:
    features = features.astype(np.float64)
    return float(np.linalg.norm(features @ features.T - gram) / np.linalg.norm(gram))


def _additive_errors(X: np.ndarray) -> None:
    from widemargin.maps import HomogeneousKernelMap

    terms = {
        "additive_chi2": lambda x: 2 * x * X / np.maximum(x + X, 1e-300),
        "intersection": lambda x: np.minimum(x, X),
        "jensen_shannon": lambda x: (xlogy(x + X, x + X) - xlogy(x, x) - xlogy(X, X)) / np.log(4),
    }
    rows, orders = [], (1, 2, 3)
    for kernel, term in terms.items():
        gram = np.array([term(x).sum(axis=1) for x in X])
        errors = (_error(HomogeneousKernelMap(kernel, n).fit_transform(X), gram) for n in orders)
        rows.append([kernel, *(f"{error:.2%}" for error in errors)])
    header = ["Kernel", *(f"Order {order}" for order in orders)]
    print_table("The homogeneous map: relative Frobenius error of the Gram matrix", header, rows)


def _sampling_errors(training: np.ndarray, X: np.ndarray) -> None:
    """On rows that the maps were not fitted to."""
    from widemargin.maps import Nystroem, RandomFourierFeatures

    def mean_error(kind: Any, size: int, seeds: int = SEEDS, **options: Any) -> float:
        models = (kind(n_components=size, random_state=seed, **options) for seed in range(seeds))
        return float(np.mean([_error(m.fit(training).transform(X), gram) for m in models]))

    rows = []
    for name, exact in EXACT_KERNELS.items():
        kernel = RandomFourierFeatures(name).fit(training).kernel_
        gram = exact(X.astype(np.float64), gamma=kernel.gamma)
        # A cosine and sine pair estimates k with variance (1 + k(2d)) / 2 - k(d)^2.
        doubled = gram**2 if name == "laplacian" else gram**4
        spread = np.sqrt(np.sum(1 + doubled - 2 * gram**2)) / np.linalg.norm(gram)
        lines = {
            "random features": [mean_error(RandomFourierFeatures, n, kernel=kernel) for n in SIZES],
            "their theory": [spread / n**0.5 for n in SIZES],
            "Nystroem, random": [mean_error(Nystroem, n, 1, kernel=kernel) for n in SIZES],
        }
        if name == "rbf":
            lines["Nystroem, k-means"] = [
                mean_error(Nystroem, n, 1, kernel=kernel, landmarks="kmeans") for n in SIZES
            ]
        rows += [[name, how, *(f"{e:.2%}" for e in errors)] for how, errors in lines.items()]
    header = ["Kernel", "Map", *(f"{size:,} features" for size in SIZES)]
    print_table("Sampled maps: relative Frobenius error of the Gram matrix", header, rows)


def _accuracies(settings: Settings) -> None:
    titles = {
        "pixels": "LinearSVC on the pixels",
        "map": "Order-1 map and LinearSVC",
        "exact": "Exact kernel, one-vs-rest SVC",
    }
    contestants = [
        Contestant(EXACT if key == "exact" else OURS, f"chi2-{key}", classify, (key, settings))
        for key in titles
    ]
    rows = [
        [title, f"{median(runs, 'accuracy'):.2%}"]
        + [f"{median(runs, figure):.3g}" for figure in ("fit", "predict")]
        for title, runs in zip(titles.values(), race(contestants, settings), strict=True)
    ]
    title = f"Additive chi-squared on {TRAINING_ROWS:,} rows, hinge loss, C = {C}"
    print_table(title, ["Model", "Test accuracy", "Fit s", "Predict s"], rows)


def classify(key: str, settings: Settings) -> Run:
    import widemargin as wm

    data = load(settings.data, "fashion").converted("dense", settings.dtype)
    X, y = data.X[:TRAINING_ROWS], data.y[:TRAINING_ROWS]
    if key == "exact":
        kernel = wm.kernels.AdditiveChi2()
        model = OneVsRestClassifier(wm.SVC(kernel="precomputed", C=C))
        fit, _ = timed(lambda: model.fit(kernel(X), y))
        predict, labels = timed(lambda: model.predict(kernel(data.X_test, X)))
    else:
        front = wm.maps.HomogeneousKernelMap() if key == "map" else None
        model = make_pipeline(front, wm.LinearSVC(loss="hinge", C=C, tol=1e-3))
        fit, _ = timed(lambda: model.fit(X, y))
        predict, labels = timed(lambda: model.predict(data.X_test))
    return {"fit": fit, "predict": predict, "accuracy": float(np.mean(labels == data.y_test))}


def _speeds(settings: Settings) -> None:
    libraries = [name for name in (OURS, PEER) if name not in settings.skip]
    contestants = [Contestant(name, "maps", transform, (name, settings)) for name in libraries]
    runs = race(contestants, settings)
    titles = [title for title in runs[0][0] if title != "peak_mb"]
    rows = [[title, *(f"{median(done, title):.3g}" for done in runs)] for title in titles]
    print_table(f"Seconds to fit and transform {SPEED_ROWS:,} rows", ["Map", *libraries], rows)


def transform(library: str, settings: Settings) -> Run:
    from widemargin import maps

    data = load(settings.data, "fashion")
    data = data._replace(X=data.X[:SPEED_ROWS], X_test=data.X_test[:1])
    X, sparse = (data.converted(form, settings.dtype).X for form in ("dense", "sparse"))
    chi2 = maps.HomogeneousKernelMap(), kernel_approximation.AdditiveChi2Sampler()
    rbf = {"gamma": 0.01, "n_components": 1000, "random_state": 0}
    few = {"kernel": "chi2", "gamma": 0.01, "n_components": 50, "random_state": 0}
    pairs = {
        "Chi-squared, order 1": (X, *chi2),
        "The same, sparse": (sparse, *chi2),
        "1,000 random features, rbf": (
            X,
            maps.RandomFourierFeatures(**rbf),
            kernel_approximation.RBFSampler(**rbf),
        ),
        "Nystroem, rbf, 1,000": (X, maps.Nystroem(**rbf), kernel_approximation.Nystroem(**rbf)),
        "Nystroem, exp_chi2, 50": (X, maps.Nystroem(**few), kernel_approximation.Nystroem(**few)),
        "Degree 2 of 56 pixels": (
            X[:, 364:420].copy(),
            maps.PolynomialMap(),
            preprocessing.PolynomialFeatures(),
        ),
    }
    seconds = {}
    for title, (rows, ours, theirs) in pairs.items():
        model = ours if library == OURS else theirs
        model.fit_transform(rows[:1000])  # load the compiled code
        seconds[title], _ = timed(lambda m=model, r=rows: m.fit_transform(r).shape, at_least=0.3)
    return seconds
