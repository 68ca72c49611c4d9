"""The Gaussian SVM on eight problems, beside scikit-learn (LIBSVM) and scikit-learn-intelex."""

import importlib
from itertools import combinations
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks import datasets, floors
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

TOL = 1e-3
LIBSVM = "scikit-learn"
MODULES = {OURS: "widemargin", "intelex": "sklearnex.svm", LIBSVM: "sklearn.svm"}


class Problem(NamedTuple):
    dataset: str
    C: float
    gamma: float | str
    forms: tuple[str, ...] = ("dense",)
    cache_size: int = 2000


SEVEN = {
    "fashion": Problem("fashion", 10, "scale"),
    "a9a": Problem("a9a", 1, 0.05, forms=("dense", "sparse")),
    "w8a": Problem("w8a", 10, 0.05, forms=("dense", "sparse")),
    "ijcnn1": Problem("ijcnn1", 32, 2),
    "cod-rna": Problem("cod-rna", 8, 0.25),
    "letter": Problem("letter", 16, 4),
    "usps": Problem("usps", 10, 1 / 128),
}
WORKLOADS = SEVEN | {"fashion-tops": Problem("fashion-tops", 10, "scale")}


class Outcome(NamedTuple):
    fit: float
    predict: float
    peak_mb: float
    accuracy: float
    objective: float
    predictions: np.ndarray
    needs: floors.Needs


def run(names: list[str], settings: Settings) -> None:
    meter, outcomes = floors.Meter(settings), {}
    for name in names:
        meter.measure()
        outcomes[name] = _race_libraries(name, settings)
    _print_outcomes(outcomes, settings)
    _print_ratios(outcomes)
    if OURS not in settings.skip:
        ours = {name: by_library[OURS] for name, by_library in outcomes.items()}
        meter.print_floors({name: (own.needs, own.fit, own.predict) for name, own in ours.items()})


def fit_and_predict(library: str, problem: Problem, form: str, settings: Settings) -> Run:
    data = datasets.load(settings.data, problem.dataset).converted(form, settings.dtype)
    options: dict[str, Any] = {"tol": TOL, "cache_size": problem.cache_size, "break_ties": False}
    if library != LIBSVM:
        options["n_jobs"] = settings.threads
    model = importlib.import_module(MODULES[library]).SVC(
        C=problem.C, gamma=problem.gamma, **options
    )
    if library != LIBSVM:  # load compiled code and start threads; cold start is its own workload
        pair = np.flatnonzero(np.isin(data.y, np.unique(data.y)[:2]))[:3000]
        for rows in (pair, slice(3000)):
            model.fit(data.X[rows], data.y[rows]).predict(data.X_test[:100])
    fit, _ = timed(lambda: model.fit(data.X, data.y), at_least=1.0)
    predict, predictions = timed(lambda: model.predict(data.X_test), at_least=0.5)
    coef = model.dual_coef_
    return {
        "fit": fit,
        "predict": predict,
        "predictions": predictions,
        "support": np.array(model.support_),
        "coef": coef.toarray() if hasattr(coef, "toarray") else np.array(coef),
    }


def dual_objective(problem: Problem, data: datasets.Split, run: Run) -> float:
    """sum(alpha) - alpha'Q alpha / 2, summed over the class pairs, from scratch in float64."""
    gamma = problem.gamma
    if gamma == "scale":
        gamma = 1 / (data.X.shape[1] * data.X.var(dtype=np.float64))
    classes, owner = np.unique(data.y[run["support"]], return_inverse=True)
    total = 0.0
    for first, second in combinations(range(len(classes)), 2):
        coef = run["coef"][second - 1] * (owner == first) + run["coef"][first] * (owner == second)
        used = np.flatnonzero(coef)
        coef, X = coef[used].astype(np.float64), data.X[run["support"][used]].astype(np.float64)
        total += np.abs(coef).sum()
        for start in range(0, len(used), 2000):
            part = slice(start, start + 2000)
            total -= coef[part] @ rbf_kernel(X[part], X, gamma=gamma) @ coef / 2
    return total


def _race_libraries(name: str, settings: Settings) -> dict[str, Outcome]:
    problem = WORKLOADS[name]
    contestants = [
        Contestant(
            library,
            # LIBSVM computes in float64 whatever it is given, so one run serves both types.
            f"{name}-{form}" + ("" if library == LIBSVM else f"-{settings.dtype}"),
            fit_and_predict,
            (library, problem, form, settings),
        )
        for library, module in MODULES.items()
        if settings.takes_part(library, module.partition(".")[0])
        for form in problem.forms
    ]
    forms_of: dict[str, list[list[Run]]] = {}
    for contestant, runs in zip(contestants, race(contestants, settings), strict=True):
        forms_of.setdefault(contestant.library, []).append(runs)
    data = datasets.load(settings.data, problem.dataset).converted("dense", "float32")
    outcomes = {}
    for library, forms in forms_of.items():
        objectives = [dual_objective(problem, data, runs[0]) for runs in forms]
        solved = [k for k, value in enumerate(objectives) if value > (1 - TOL) * max(objectives)]
        place = min(solved, key=lambda k, forms=forms: median(forms[k], "fit"))
        best = forms[place]
        outcomes[library] = Outcome(
            fit=median(best, "fit"),
            predict=min(median(forms[k], "predict") for k in solved),
            peak_mb=median(best, "peak_mb"),
            accuracy=float(np.mean(best[0]["predictions"] == data.y_test)),
            objective=objectives[place],
            predictions=best[0]["predictions"],
            needs=floors.needs(data, best[0]["support"], best[0]["coef"]),
        )
    return outcomes


def _print_outcomes(outcomes: dict[str, dict[str, Outcome]], settings: Settings) -> None:
    rows = []
    for name, by_library in outcomes.items():
        reference = by_library.get(LIBSVM)
        for library, outcome in by_library.items():
            compared = ["", ""]
            if reference is not None and library != LIBSVM:
                compared = [
                    f"{outcome.objective / reference.objective - 1:+.1e}",
                    f"{np.mean(outcome.predictions == reference.predictions):.2%}",
                ]
            seconds = [f"{outcome.fit:.3g}", f"{outcome.predict:.3g}"]
            quality = [f"{outcome.accuracy:.2%}", f"{outcome.objective:.2f}"]
            rows.append([name, library, *seconds, f"{outcome.peak_mb:.0f}", *quality, *compared])
    header = ["Workload", "Library", "Fit s", "Predict s", "Peak MB", "Accuracy", "Dual objective"]
    header += ["Against LIBSVM", "Same labels"]
    print_table(f"Gaussian SVM, {settings.dtype} input", header, rows)


def _print_ratios(outcomes: dict[str, dict[str, Outcome]]) -> None:
    libraries = next(iter(outcomes.values()))
    if OURS not in libraries or len(libraries) == 1:
        return
    columns = [(peer, step) for step in ("fit", "predict") for peer in libraries if peer != OURS]
    ratios = {
        name: [getattr(by[peer], step) / getattr(by[OURS], step) for peer, step in columns]
        for name, by in outcomes.items()
    }
    if ratios.keys() >= SEVEN.keys():
        by_column = zip(*map(ratios.get, SEVEN), strict=True)
        ratios["geometric mean of the first seven"] = list(map(geometric_mean, by_column))
    print_table(
        "The peer's time over ours",
        ["Workload", *(f"{step}, {peer}" for peer, step in columns)],
        [[name, *(f"{ratio:.1f}" for ratio in row)] for name, row in ratios.items()],
    )
