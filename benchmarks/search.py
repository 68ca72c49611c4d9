"""Grid search, beside scikit-learn's with its own and scikit-learn-intelex's estimators.

For `SVC`, satimage has the full grid. The other grids are small, so that both peers finish in a few
minutes on two cores; a small grid leaves widemargin less to share.
"""

import warnings
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed
from benchmarks.kernel_regression import housing
from benchmarks.kernel_svm import LIBSVM, MODULES


class Search(NamedTuple):
    model: str
    dataset: str
    grid: dict[str, list[float]]
    folds: int
    scaled: bool = False


def _powers(**ranges: range) -> dict[str, list[float]]:
    return {name: [2.0**power for power in powers] for name, powers in ranges.items()}


_SIX, _THREE = range(-1, 10, 2), range(1, 6, 2)
WORKLOADS = {
    "satimage-grid": Search("SVC", "satimage", _powers(C=_SIX, gamma=range(-5, 4, 2)), 5),
    "satimage-pipeline": Search(
        "SVC", "satimage", _powers(C=_SIX, gamma=range(-7, -2, 2)), 5, True
    ),
    "usps-grid": Search("SVC", "usps", _powers(C=_THREE, gamma=range(-9, -6, 2)), 3),
    "ijcnn1-grid": Search("SVC", "ijcnn1", _powers(C=_THREE, gamma=range(-1, 2, 2)), 3),
    "linear-path": Search("LinearSVC", "usps", _powers(C=range(-10, -1)), 3),
    "housing-ridge": Search(
        "KernelRidge", "housing", _powers(alpha=range(-9, 2, 2), gamma=range(-9, 0, 2)), 5
    ),
    "usps-neighbors": Search("KNeighborsClassifier", "usps", {"n_neighbors": [*range(1, 31)]}, 5),
}
_HOUSING_ROWS = 5000
_OPTIONS = {"SVC": {"cache_size": 2000, "break_ties": False}, "KernelRidge": {"kernel": "rbf"}}
_CLASSES = {
    "SVC": {library: f"{module}.SVC" for library, module in MODULES.items()},
    "LinearSVC": {OURS: "widemargin.LinearSVC", LIBSVM: "sklearn.svm.LinearSVC"},
    "KernelRidge": {OURS: "widemargin.KernelRidge", LIBSVM: "sklearn.kernel_ridge.KernelRidge"},
    "KNeighborsClassifier": {
        OURS: "widemargin.KernelNeighborsClassifier",
        LIBSVM: "sklearn.neighbors.KNeighborsClassifier",
    },
}


def run(names: list[str], settings: Settings) -> None:
    rows = []
    for name in names:
        search = WORKLOADS[name]
        contestants = [
            Contestant(library, f"{name}-{settings.dtype}", tune, (library, search, settings))
            for library, path in _CLASSES[search.model].items()
            if settings.takes_part(library, path.partition(".")[0])
        ]
        runs = dict(zip([c.library for c in contestants], race(contestants, settings), strict=True))
        for library, own in runs.items():
            means, seconds = own[0]["means"], median(own, "seconds")
            ratio = f"{seconds / median(runs[OURS], 'seconds'):.1f}" if OURS in runs else ""
            apart = (
                f"{np.abs(means - runs[LIBSVM][0]['means']).max():.4f}" if LIBSVM in runs else ""
            )
            fits = str(len(means) * search.folds)
            rows.append([name, fits, library, f"{seconds:.3g}", ratio, f"{means.max():.4f}", apart])
    header = ["Workload", "Fits", "Library", "Seconds", "Over ours", "Best score"]
    print_table("Grid search, with the refit", [*header, "Furthest from scikit-learn"], rows)


def tune(library: str, search: Search, settings: Settings) -> Run:
    if is_quantity := search.dataset == "housing":
        X, y = (values[:_HOUSING_ROWS] for values in housing(settings))
    else:
        X, y = datasets.load(settings.data, search.dataset).converted("dense", settings.dtype)[:2]
    model = resolve_name(_CLASSES[search.model][library])(**_OPTIONS.get(search.model, {}))
    grid: dict[str, Any] = search.grid
    if search.scaled:
        model = Pipeline([("scale", StandardScaler()), ("svc", model)])
        grid = {f"svc__{name}": values for name, values in grid.items()}
    kind = resolve_name("widemargin.GridSearchCV") if library == OURS else GridSearchCV
    folds = (KFold if is_quantity else StratifiedKFold)(search.folds, shuffle=True, random_state=0)

    def fit(grid: dict[str, Any], rows: Any) -> Any:
        return kind(model, grid, cv=folds, n_jobs=settings.threads).fit(X[rows], y[rows])

    # Load compiled code, and start the threads or the peers' worker processes.
    with warnings.catch_warnings(action="ignore"):
        corners = {name: [values[0], values[-1]] for name, values in grid.items()}
        fit(corners, np.random.default_rng(0).permutation(len(y))[:1000])
    seconds, fitted = timed(lambda: fit(grid, slice(None)), at_least=3.0)
    get_reusable_executor().shutdown()  # or this process would wait minutes for idle workers
    return {"seconds": seconds, "means": fitted.cv_results_["mean_test_score"]}
