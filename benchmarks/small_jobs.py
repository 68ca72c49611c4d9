"""Jobs of a few milliseconds, where overhead decides, beside scikit-learn.

Both sides have default parameters and the data as scikit-learn's loaders give it, unscaled. They
take turns call by call, in one process, once compiled. A cell is within the bound if our median is
at most 0.1 ms above theirs. Objectives are recomputed here from the weights. Two regressions
predict the same where they differ by at most 1% of the standard deviation of the targets.
"""

import importlib
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn import datasets as bundled
from sklearn import linear_model, svm

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race

MODELS = ("SVC", "SVR", "LinearSVC", "LogisticRegression")
MATCHED = "LogisticRegression, as close"  # the peer's `tol` is lowered until it is
SMALL = {
    "small-iris": [(model, "iris", "dense") for model in MODELS],
    "small-heart": [(m, "heart_scale", form) for form in ("dense", "sparse") for m in MODELS],
    "small-digits": [(model, "digits", "dense") for model in MODELS],
}
QUICK = {
    "quick-ridge": [("RidgeClassifier", name, "dense") for name in ("letter", "usps")],
    "quick-w8a": [(model, "w8a", "sparse") for model in (*MODELS[2:], MATCHED)],
}
JOBS = SMALL | QUICK
WORKLOADS = tuple(JOBS)
CALLS = ("Fit", "Predict 1", "Predict 100")
_SECONDS, _FEWEST_TURNS, _MOST_TURNS = 0.25, 3, 51  # of one cell


def run(names: list[str], settings: Settings) -> None:
    if OURS in settings.skip:
        return
    jobs = [job for name in names for job in JOBS[name]]
    contestant = Contestant(OURS, "-".join(names), time_jobs, (jobs, settings))
    (runs,) = race([contestant], settings)
    header = ["Model", "Data", *CALLS, "Objective, ours over theirs", "Same predictions"]
    for title, group in (("Small jobs", SMALL), ("Quick fits of larger data", QUICK)):
        chosen = [job for name in names for job in group.get(name, ())]
        if rows := [_row(job, [run[" ".join(job)] for run in runs]) for job in chosen]:
            print_table(f"{title}: our ms / scikit-learn's, * if out of bounds", header, rows)


def time_jobs(jobs: list[tuple[str, str, str]], settings: Settings) -> Run:
    warnings.simplefilter("ignore")  # scikit-learn stops at its max_iter on unscaled data
    loaded = {source: _load(*source, settings) for source in {job[1:] for job in jobs}}
    return {" ".join(job): _time_model(job[0], *loaded[job[1:]], settings) for job in jobs}


def objective(model: Any, X: Any, y: np.ndarray) -> float:
    """The primal value of a linear model with default parameters."""
    name, coef, intercept = type(model).__name__, np.atleast_2d(model.coef_), model.intercept_
    scores = X @ coef.T + intercept
    own = y[:, None] == model.classes_[-len(coef) :]
    margins = np.where(own, scores, -scores)
    if name == "RidgeClassifier":
        return np.sum(coef**2) + np.sum((1 - margins) ** 2)
    if name == "LinearSVC":
        return (np.sum(coef**2) + np.sum(intercept**2)) / 2 + np.sum((1 - margins).clip(0) ** 2)
    losses = np.logaddexp(0, -margins) if len(coef) == 1 else logsumexp(scores, 1) - scores[own]
    return np.sum(coef**2) / 2 + np.sum(losses)


def _load(name: str, form: str, settings: Settings) -> tuple[Any, np.ndarray]:
    if name in ("iris", "digits"):
        return getattr(bundled, f"load_{name}")(return_X_y=True)
    if name != "heart_scale":
        return datasets.load(settings.data, name).converted(form, "float64")[:2]
    with tempfile.TemporaryDirectory() as folder:
        path = datasets.unpacked(settings.data / "libsvm" / name, Path(folder))
        X, y = bundled.load_svmlight_file(path)
    return datasets.Split(X, y, X, y).converted(form, "float64")[:2]


def _time_model(name: str, X: Any, y: np.ndarray, settings: Settings) -> Run:
    name, is_matched = name.partition(",")[0], name == MATCHED
    ours = getattr(importlib.import_module(OURS), name)(n_jobs=settings.threads)
    theirs = getattr(svm if hasattr(svm, name) else linear_model, name)()
    if is_matched:
        goal, theirs.max_iter = objective(ours.fit(X, y), X, y) * (1 + ours.tol), 10_000
        while objective(theirs.fit(X, y), X, y) > goal:
            theirs.tol *= 0.8
    figures: Run = {}
    for call, rows in zip(CALLS, (None, X[:1], X[:100]), strict=True):
        figures[f"our {call}"], figures[f"their {call}"] = _in_turn(
            [
                partial(model.fit, X, y) if rows is None else partial(model.predict, rows)
                for model in (ours, theirs)
            ]
        )
    tolerance = 0.01 * y.std() if name == "SVR" else 0
    figures["same"] = np.mean(abs(ours.predict(X) - theirs.predict(X)) <= tolerance)
    if name not in ("SVC", "SVR"):
        figures["objective"] = objective(ours, X, y) / objective(theirs, X, y)
    return figures


def _in_turn(calls: list[Callable[[], Any]]) -> list[float]:
    """The median milliseconds of each call, after one of ours that loads the compiled code."""
    calls[0]()
    seconds: list[list[float]] = [[] for _ in calls]
    for turn in range(_MOST_TURNS):
        if turn >= _FEWEST_TURNS and sum(map(sum, seconds)) > _SECONDS:
            break
        for call, taken in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [1e3 * statistics.median(taken) for taken in seconds]


def _row(job: tuple[str, str, str], runs: list[Run]) -> list[str]:
    model, name, form = job
    cells = [model, name if form == "dense" else f"{name}, sparse"]
    for call in CALLS:
        ours, theirs = median(runs, f"our {call}"), median(runs, f"their {call}")
        within = ours <= theirs + 0.1
        cells.append(f"{ours:.2f} / {theirs:.2f}" + ("" if within else " *"))
    ratio = f"{median(runs, 'objective'):.6f}" if "objective" in runs[0] else ""
    return [*cells, ratio, f"{median(runs, 'same'):.2%}"]
