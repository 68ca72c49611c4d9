"""SVR on California housing, beside scikit-learn (LIBSVM) and scikit-learn-intelex."""

import csv
import importlib
import lzma

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks import floors
from benchmarks.datasets import Split
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed
from benchmarks.kernel_svm import LIBSVM, MODULES, TOL

WORKLOADS = ("svr",)
C, EPSILON, GAMMA = 10, 0.1, 1 / 8
TRAINING_ROWS = 16_512  # four fifths


def housing(settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The eight numeric columns and the target, shuffled and standardised, with means for gaps."""
    with lzma.open(settings.data / "tables" / "housing.csv.xz", "rt") as file:
        rows = [[float(cell or "nan") for cell in row[:9]] for row in list(csv.reader(file))[1:]]
    table = np.random.default_rng(0).permutation(rows)
    table = np.nan_to_num((table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0))
    table = table.astype(np.float32).astype(settings.dtype)
    return np.ascontiguousarray(table[:, :8]), np.ascontiguousarray(table[:, 8])


def fit_and_predict(library: str, settings: Settings) -> Run:
    X, y = housing(settings)
    train, test = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    threads = {} if library == LIBSVM else {"n_jobs": settings.threads}
    model = importlib.import_module(MODULES[library]).SVR(
        C=C, epsilon=EPSILON, gamma=GAMMA, tol=TOL, cache_size=2000, **threads
    )
    model.fit(X[:2000], y[:2000]).predict(X[:100])  # load compiled code and start threads
    fit, _ = timed(lambda: model.fit(X[train], y[train]), at_least=1.0)
    predict, predictions = timed(lambda: model.predict(X[test]), at_least=0.5)
    coef, vectors = model.dual_coef_[0].astype(float), X[model.support_].astype(float)
    scores = [rbf_kernel(part, vectors, gamma=GAMMA) @ coef for part in np.array_split(vectors, 50)]
    dual = coef @ (y[model.support_] - np.concatenate(scores) / 2) - EPSILON * np.abs(coef).sum()
    rmse = np.sqrt(np.mean((predictions - y[test]) ** 2))
    as_one_class = Split(X[train], np.zeros(TRAINING_ROWS), X[test], y[test])
    needs = floors.needs(as_one_class, model.support_, model.dual_coef_)
    return {"fit": fit, "predict": predict, "dual": dual, "rmse": rmse, "needs": needs}


def run(names: list[str], settings: Settings) -> None:
    contestants = [
        Contestant(library, f"svr-{settings.dtype}", fit_and_predict, (library, settings))
        for library, module in MODULES.items()
        if settings.takes_part(library, module.partition(".")[0])
    ]
    runs = dict(zip((c.library for c in contestants), race(contestants, settings), strict=True))
    figures = {"fit": ".3g", "predict": ".3g", "peak_mb": ".0f", "rmse": ".4f", "dual": ".2f"}
    rows = [
        [
            library,
            *(format(median(own, figure), style) for figure, style in figures.items()),
            f"{median(own, 'fit') / median(runs.get(OURS, own), 'fit'):.1f}",
        ]
        for library, own in runs.items()
    ]
    header = ["Library", "Fit s", "Predict s", "Peak MB", "RMSE", "Dual objective", "Fit over ours"]
    print_table(f"SVR on California housing, {settings.dtype} input", header, rows)
    if own := runs.get(OURS):
        meter = floors.Meter(settings)
        meter.measure()
        meter.print_floors({"svr": (own[0]["needs"], median(own, "fit"), median(own, "predict"))})
