"""Linear SVMs on sparse data, beside scikit-learn, multi-core LIBLINEAR and HiGHS.

Every library solves the same problem: C = 1, with a penalised intercept. A peer gets its fastest
solver, and the loosest tolerance of 1, 2 or 5 times a power of ten that brings it within 1e-3 of
the optimum. The table checks that against a proven lower bound. Putting the data into a peer's own
format is not timed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

WITHIN = 1e-3
DEFAULT_TOL = 1e-4
LIBLINEAR, SKLEARN, HIGHS = "liblinear", "scikit-learn", "highs"
MODULES = {OURS: "widemargin", LIBLINEAR: "liblinear", SKLEARN: "sklearn", HIGHS: "scipy"}


class Problem(NamedTuple):
    dataset: str
    options: dict[str, str]  # of LinearSVC
    entrants: tuple[tuple[str, float], ...]  # libraries with their tolerances
    liblinear_solver: int | None = None


WORKLOADS = {
    "sector-squared-hinge": Problem(
        "sector", {}, ((OURS, DEFAULT_TOL), (OURS, WITHIN), (LIBLINEAR, 0.1), (SKLEARN, 0.1)), 1
    ),
    "sector-l1": Problem(
        "sector",
        {"penalty": "l1"},
        ((OURS, DEFAULT_TOL), (OURS, WITHIN), (LIBLINEAR, 0.1), (SKLEARN, 0.1)),
        5,
    ),
    "sector-crammer-singer": Problem(
        "sector",
        {"multi_class": "crammer_singer"},
        ((OURS, DEFAULT_TOL), (OURS, WITHIN), (LIBLINEAR, 0.01), (SKLEARN, 0.01)),
        4,
    ),
    "a9a-l1-hinge": Problem(
        "a9a", {"penalty": "l1", "loss": "hinge"}, ((OURS, DEFAULT_TOL), (HIGHS, 1e-7))
    ),
}


def run(names: list[str], settings: Settings) -> None:
    rows = [row for name in names for row in _race_libraries(name, settings)]
    header = ["Workload", "Library", "tol", "Fit s", "Best peer over ours", "Peak MB", "Objective"]
    header += ["Above the optimum, at most", "Weights not zero", "Fault"]
    print_table(f"Sparse linear SVMs, {settings.dtype} input", header, rows)


def fit(library: str, problem: Problem, tol: float, settings: Settings) -> Run:
    data = datasets.load(settings.data, problem.dataset).converted("sparse", settings.dtype)
    result = _FITTERS[library](problem, tol, data, settings.threads)
    weights = result.pop("weights")
    nonzeros = np.count_nonzero(weights[:, :-1])
    return result | {"objective": objective(problem, data, weights), "nonzeros": nonzeros}


def objective(problem: Problem, data: datasets.Split, weights: np.ndarray) -> float:
    """From scratch in float64. Each row of `weights` ends with its intercept."""
    signs = _signs(data.y)
    scores = data.X.astype(np.float64) @ weights[:, :-1].T + weights[:, -1]
    if "multi_class" in problem.options:
        losses = np.max(scores + (signs < 0), axis=1) - scores[signs > 0]
    else:
        power = 1 if problem.options.get("loss") == "hinge" else 2
        losses = np.maximum(0, 1 - signs * scores) ** power
    l1 = problem.options.get("penalty") == "l1"
    return float(losses.sum() + (np.abs(weights).sum() if l1 else np.vdot(weights, weights) / 2))


def _signs(y: np.ndarray) -> np.ndarray:
    signs = np.where(y[:, None] == np.unique(y), 1.0, -1.0)
    return signs[:, 1:] if signs.shape[1] == 2 else signs


def _fit_ours(problem: Problem, tol: float, data: datasets.Split, threads: int) -> Run:
    from widemargin import LinearSVC

    model = LinearSVC(**problem.options, tol=tol, n_jobs=threads, random_state=0)
    few_classes = np.isin(data.y, np.unique(data.y)[:5])
    model.fit(data.X[few_classes], data.y[few_classes])  # loads compiled code and starts threads
    seconds, _ = timed(lambda: model.fit(data.X, data.y), at_least=1.0)
    weights = np.column_stack([model.coef_, model.intercept_])
    return {"fit": seconds, "weights": weights, "bound": model.certificate_.dual}


def _fit_sklearn(problem: Problem, tol: float, data: datasets.Split, threads: int) -> Run:
    from sklearn.svm import LinearSVC

    model = LinearSVC(**problem.options, tol=tol, random_state=0)
    X = data.X.astype(np.float64)
    seconds, _ = timed(lambda: model.fit(X, data.y))
    return {"fit": seconds, "weights": np.column_stack([model.coef_, model.intercept_])}


def _fit_liblinear(problem: Problem, tol: float, data: datasets.Split, threads: int) -> Run:
    from liblinear import liblinearutil

    converted = liblinearutil.problem(data.y, data.X.astype(np.float64))
    converted.set_bias(1)
    flags = f"-s {problem.liblinear_solver} -c 1 -B 1 -e {tol} -q"
    if "multi_class" not in problem.options:  # which has no threaded solver
        flags += f" -m {threads}"
    seconds, model = timed(lambda: liblinearutil.train(converted, liblinearutil.parameter(flags)))
    weights = np.ctypeslib.as_array(model.w, (data.X.shape[1] + 1, model.get_nr_class()))
    return {"fit": seconds, "weights": weights.T[np.argsort(model.get_labels())]}


def _fit_highs(problem: Problem, tol: float, data: datasets.Split, threads: int) -> Run:
    """The whole linear program, in the fastest way: its dual form, by the simplex method."""
    from scipy.optimize import linprog

    ones = np.ones(len(data.y))
    Z = sp.hstack([data.X.astype(np.float64), ones[:, None]]).multiply(_signs(data.y)).T
    both = sp.vstack([Z, -Z], format="csc")
    program = {"A_ub": both, "b_ub": np.ones(both.shape[0]), "bounds": (0, 1)}
    options = {"primal_feasibility_tolerance": tol, "dual_feasibility_tolerance": tol}
    seconds, result = timed(lambda: linprog(-ones, **program, method="highs-ds", options=options))
    negative, positive = result.ineqlin.marginals.reshape(2, 1, -1)
    return {"fit": seconds, "weights": positive - negative}


_FITTERS: dict[str, Callable[[Problem, float, datasets.Split, int], Run]] = {
    OURS: _fit_ours,
    SKLEARN: _fit_sklearn,
    LIBLINEAR: _fit_liblinear,
    HIGHS: _fit_highs,
}


def _race_libraries(name: str, settings: Settings) -> list[list[str]]:
    problem = WORKLOADS[name]
    entrants = [e for e in problem.entrants if settings.takes_part(e[0], MODULES[e[0]])]
    contestants = [
        Contestant(
            library, f"{name}-{tol:g}-{settings.dtype}", fit, (library, problem, tol, settings)
        )
        for library, tol in entrants
    ]
    results = dict(zip(entrants, race(contestants, settings), strict=True))
    peers = [runs for (library, _), runs in results.items() if library != OURS]
    best = min(peers, key=lambda runs: median(runs, "fit"), default=None)
    bounds = [run["bound"] for runs in results.values() for run in runs if "bound" in run]
    rows = []
    for (library, tol), runs in results.items():
        seconds, value = median(runs, "fit"), median(runs, "objective")
        excess = value / max(bounds, default=np.nan) - 1
        ratio, fault = "", f"not within {WITHIN:g}" if excess > WITHIN else ""
        if library == OURS and best is not None:
            ratio = f"{median(best, 'fit') / seconds:.1f}"
            if value > median(best, "objective") and excess > DEFAULT_TOL:
                fault = "further off than the peer"
        size = [f"{median(runs, 'peak_mb'):.0f}", f"{value:.2f}", f"{excess:.1e}"]
        nonzeros = f"{median(runs, 'nonzeros'):,.0f}"
        rows.append([name, library, f"{tol:g}", f"{seconds:.3g}", ratio, *size, nonzeros, fault])
    return rows
