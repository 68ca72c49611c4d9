"""Grid search, beside scikit-learn's with its own and scikit-learn-intelex's estimators.

satimage has the full grid. The other grids are small, so that both peers together finish the suite
in under ten minutes on two cores; a small grid leaves widemargin less to share.
"""

import importlib
import warnings
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed
from benchmarks.kernel_svm import LIBSVM, MODULES


class Search(NamedTuple):
    """The grid's values are powers of two. Without `gammas` the model is `LinearSVC`."""

    dataset: str
    Cs: range
    gammas: range | None
    folds: int
    scaled: bool = False


WORKLOADS = {
    "satimage-grid": Search("satimage", range(-1, 10, 2), range(-5, 4, 2), 5),
    "satimage-pipeline": Search("satimage", range(-1, 10, 2), range(-7, -2, 2), 5, scaled=True),
    "usps-grid": Search("usps", range(1, 6, 2), range(-9, -6, 2), 3),
    "ijcnn1-grid": Search("ijcnn1", range(1, 6, 2), range(-1, 2, 2), 3),
    "linear-path": Search("usps", range(-10, -1), None, 3),
}


def run(names: list[str], settings: Settings) -> None:
    rows = []
    for name in names:
        search = WORKLOADS[name]
        contestants = [
            Contestant(library, f"{name}-{settings.dtype}", tune, (library, search, settings))
            for library, module in MODULES.items()
            if settings.takes_part(library, module.partition(".")[0])
            and (search.gammas is not None or library != "intelex")  # it has no LinearSVC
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
    data = datasets.load(settings.data, search.dataset).converted("dense", settings.dtype)
    module = importlib.import_module(MODULES[library])
    grid: dict[str, Any] = {"C": [2.0**power for power in search.Cs]}
    if search.gammas is None:
        model = module.LinearSVC()
    else:
        model = module.SVC(cache_size=2000, break_ties=False)
        grid["gamma"] = [2.0**power for power in search.gammas]
    if search.scaled:
        model = Pipeline([("scale", StandardScaler()), ("svc", model)])
        grid = {f"svc__{name}": values for name, values in grid.items()}
    kind = module.GridSearchCV if library == OURS else GridSearchCV
    folds = StratifiedKFold(search.folds, shuffle=True, random_state=0)

    def fit(grid: dict[str, Any], rows: Any) -> Any:
        return kind(model, grid, cv=folds, n_jobs=settings.threads).fit(data.X[rows], data.y[rows])

    # Load compiled code, and start the threads or the peers' worker processes.
    with warnings.catch_warnings(action="ignore"):
        corners = {name: [values[0], values[-1]] for name, values in grid.items()}
        fit(corners, np.random.default_rng(0).permutation(len(data.y))[:1000])
    seconds, fitted = timed(lambda: fit(grid, slice(None)), at_least=3.0)
    get_reusable_executor().shutdown()  # or this process would wait minutes for idle workers
    return {"seconds": seconds, "means": fitted.cv_results_["mean_test_score"]}
