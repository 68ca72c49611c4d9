"""Linear models on dense data: beside the peers, on wide data, and as the rows grow tenfold.

A peer runs at the loosest tolerance that was found to come within 1e-3 of the optimum. Each
objective is recomputed here from the weights, and a run that misses is marked and not compared.
widemargin runs with its defaults. LIBLINEAR's conversion of the input is not timed.
"""

import functools
import importlib
import tracemalloc
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

C = 0.1
WITHIN = 1e-3
LIBLINEAR, SKLEARN = "liblinear", "scikit-learn"
MODULES = {OURS: "widemargin", LIBLINEAR: "liblinear", SKLEARN: "sklearn"}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "squared hinge": ("LinearSVC", {}),
    "hinge": ("LinearSVC", {"loss": "hinge"}),
    "logistic": ("LogisticRegression", {}),
    "ridge": ("RidgeClassifier", {}),
}


class Match(NamedTuple):
    """A model on Fashion-MNIST, its optimum, and each peer's fastest solver and tolerance."""

    model: str
    optimum: float
    peers: dict[str, Any]


MATCHES = {
    "fashion-squared-hinge": Match(
        "squared hinge", 5545.247, {LIBLINEAR: "-s 2 -e 0.001", SKLEARN: {"tol": 1e-3}}
    ),
    "fashion-hinge": Match("hinge", 4410.55, {LIBLINEAR: "-s 3 -e 0.2", SKLEARN: {"tol": 0.2}}),
    "fashion-logistic": Match("logistic", 2347.907, {SKLEARN: {"tol": 1e-4}}),
}
WORKLOADS = (*MATCHES, "wide", "growth")


def run(names: list[str], settings: Settings) -> None:
    if rows := [row for name in names if name in MATCHES for row in _race_peers(name, settings)]:
        header = ["Workload", "Library", "Fit s", "Above optimum", "Accuracy", "Time over ours"]
        print_table(f"Linear models, C = {C}, {settings.dtype} input", header, rows)
    if "wide" in names and OURS not in settings.skip:
        _print_wide(settings)
    if "growth" in names and OURS not in settings.skip:
        _print_growth(settings)


def fit_fashion(library: str, match: Match, settings: Settings) -> Run:
    data = datasets.load(settings.data, "fashion").converted("dense", settings.dtype)
    if library == LIBLINEAR:
        seconds, coef, intercept = _fit_liblinear(data, match.peers[library], settings.threads)
    else:
        if library == OURS:
            model = _our_model(match.model, data.X, data.y, settings).set_params(C=C)
        else:
            name, options = MODELS[match.model]
            home = "sklearn.svm" if name == "LinearSVC" else "sklearn.linear_model"
            options = options | match.peers[library] | {"max_iter": 100_000, "random_state": 0}
            model = getattr(importlib.import_module(home), name)(C=C, **options)
        seconds, _ = timed(lambda: model.fit(data.X, data.y))
        coef, intercept = model.coef_.astype(np.float64), model.intercept_.astype(np.float64)
    predictions = np.argmax(data.X_test @ coef.T + intercept, axis=1)
    return {
        "fit": seconds,
        "excess": objective(match.model, data, coef, intercept) / match.optimum - 1,
        "accuracy": np.mean(predictions == data.y_test),
    }


def objective(model: str, data: datasets.Split, coef: np.ndarray, intercept: np.ndarray) -> float:
    scores = np.vstack([part @ coef.T for part in np.array_split(data.X, 20)]) + intercept
    own = data.y[:, None] == np.arange(len(coef))
    if model == "logistic":
        return np.sum(coef**2) / 2 + C * np.sum(logsumexp(scores, axis=1) - scores[own])
    hinges = np.maximum(0, 1 - np.where(own, scores, -scores))
    risk = np.sum(hinges if model == "hinge" else hinges**2)
    return (np.sum(coef**2) + np.sum(intercept**2)) / 2 + C * risk


def fit_wide(settings: Settings) -> Run:
    """Unit rows, like Fisher vectors: noise, a shared low-rank part, and a weak class signal."""
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=settings.dtype)
    y = np.arange(1500) % 15
    X = normal((1500, 65_536))
    X += (normal((1500, 40)) + normal((15, 40))[y]) @ (0.1 * normal((40, 65_536)))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    figures = {"Gram product": timed(lambda: X @ X.T)[0]}
    for name in MODELS:
        model = _our_model(name, X, y, settings)
        figures[name] = timed(functools.partial(model.fit, X, y))[0]
        figures[f"{name} gap"] = model.certificate_.gap
    return figures


def fit_growing(name: str, settings: Settings) -> Run:
    """Synthetic rows, so that a tenth of them is the same kind of problem as the whole."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400_000, 100), settings.dtype)
    y = np.argmax(X[:, :5] + rng.standard_normal((len(X), 5)), axis=1)
    model = _our_model(name, X, y, settings)
    tenth = slice(len(X) // 10)
    figures = {
        "tenth": timed(lambda: model.fit(X[tenth], y[tenth]), at_least=0.5)[0],
        "whole": timed(lambda: model.fit(X, y))[0],
    }
    tracemalloc.start()
    model.fit(X, y)
    extra = tracemalloc.get_traced_memory()[1]
    unit = 8 * 5 * (len(X) + X.shape[1] ** 2)
    return figures | {"data": X.nbytes / 1e6, "extra": extra / 1e6, "units": extra / unit}


def _our_model(name: str, X: np.ndarray, y: np.ndarray, settings: Settings) -> Any:
    """With its compiled code loaded; cold start is its own workload."""
    estimator, options = MODELS[name]
    model = getattr(importlib.import_module(MODULES[OURS]), estimator)(**options)
    return model.set_params(n_jobs=settings.threads).fit(X[:200, :50], y[:200])


def _fit_liblinear(data: datasets.Split, options: str, threads: int) -> tuple[float, Any, Any]:
    from liblinear import liblinearutil

    X = sp.csr_matrix(data.X).astype(np.float64)
    problem = liblinearutil.problem(data.y.astype(np.float64), X, 1)
    parameters = liblinearutil.parameter(f"{options} -c {C} -B 1 -m {threads} -q")
    seconds, model = timed(lambda: liblinearutil.train(problem, parameters))
    order = np.argsort(model.get_labels())
    weights = np.ctypeslib.as_array(model.w, (X.shape[1] + 1, len(order)))[:, order]
    return seconds, weights[:-1].T, weights[-1]


def _race_peers(name: str, settings: Settings) -> list[list[str]]:
    match = MATCHES[name]
    contestants = [
        Contestant(library, f"{name}-{settings.dtype}", fit_fashion, (library, match, settings))
        for library in (OURS, *match.peers)
        if settings.takes_part(library, MODULES[library])
    ]
    results = dict(zip((c.library for c in contestants), race(contestants, settings), strict=True))
    rows = []
    for library, runs in results.items():
        seconds, excess = median(runs, "fit"), median(runs, "excess")
        verdict = ""
        if not -1e-6 <= excess <= WITHIN:
            verdict = "misses the optimum"
        elif library != OURS and OURS in results:
            as_close = median(results[OURS], "excess") <= excess
            verdict = f"{seconds / median(results[OURS], 'fit'):.1f}" if as_close else "is closer"
        accuracy = f"{median(runs, 'accuracy'):.2%}"
        rows.append([name, library, f"{seconds:.3g}", f"{excess:.1e}", accuracy, verdict])
    return rows


def _print_wide(settings: Settings) -> None:
    (runs,) = race([Contestant(OURS, f"wide-{settings.dtype}", fit_wide, (settings,))], settings)
    gram = median(runs, "Gram product")
    rows = [["Gram product", f"{gram:.3g}", "", ""]]
    for name in MODELS:
        seconds, gap = median(runs, name), median(runs, f"{name} gap")
        rows.append([name, f"{seconds:.3g}", f"{seconds / gram:.1f}", f"{gap:.0e}"])
    title = f"Wide data, 1,500 x 65,536 with 15 classes, {settings.dtype} input"
    print_table(title, ["Work", "Seconds", "Gram products", "Gap"], rows)


def _print_growth(settings: Settings) -> None:
    contestants = [
        Contestant(OURS, f"growth-{name}-{settings.dtype}", fit_growing, (name, settings))
        for name in MODELS
    ]
    rows = []
    for name, runs in zip(MODELS, race(contestants, settings), strict=True):
        tenth, whole = median(runs, "tenth"), median(runs, "whole")
        memory = [f"{median(runs, figure):.0f}" for figure in ("data", "extra", "units")]
        rows.append([name, f"{tenth:.3g}", f"{whole:.3g}", f"{whole / tenth:.1f}", *memory])
    header = ["Model", "40,000 rows, s", "400,000 rows, s", "Growth", "Data MB", "Fit's peak MB"]
    header.append("Peak / 8(nK + Kd²)")
    print_table(f"Growth with rows, d = 100, K = 5, {settings.dtype} input", header, rows)
