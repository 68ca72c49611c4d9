"""Forests and boosting, beside scikit-learn's and scikit-learn-intelex's."""

import importlib
import lzma
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Split
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "scikit-learn"
MODULES = {OURS: "widemargin", "intelex": "sklearnex.ensemble", PEER: "sklearn.ensemble"}
LINEAR_SPLITS = "linear-splits"


class Problem(NamedTuple):
    kind: str
    dataset: str
    trees: int = 100
    rows: int | None = None


PROBLEMS = {
    "forest-fashion": Problem("forest", "fashion", rows=20_000),
    "forest-letter": Problem("forest", "letter"),
    "forest-adult": Problem("forest", "adult"),
    "forest-housing": Problem("forest", "housing"),
    "stumps-a9a": Problem("stumps", "a9a", 200),
    "boost-adult": Problem("boost", "adult"),
    "boost-housing": Problem("boost", "housing"),
    "boost-letter": Problem("boost", "letter"),
    "boost-fashion": Problem("boost", "fashion", 4, 5000),
}
WORKLOADS = [*PROBLEMS, LINEAR_SPLITS]


def run(names: list[str], settings: Settings) -> None:
    if rows := [row for name in names if name in PROBLEMS for row in _race(name, settings)]:
        header = ["Workload", "Library", "Fit s", "Predict s", "One row ms", "Peak MB", "Test"]
        print_table(f"Trees, {settings.dtype} input; Test is accuracy or RMSE", header, rows)
    if LINEAR_SPLITS in names:
        _compare_splits(settings)


def load(folder: Path, name: str) -> Split:
    """Tables come with categories one-hot, and with NaN for a missing number."""
    if name == "adult":
        train, test = (_cells(folder, f"adult.{part}") for part in ("data", "test"))
        cells = np.array(train + test)
        X, y, count = _encoded(cells[:, :-1]), np.char.startswith(cells[:, -1], ">"), len(train)
    elif name == "housing":
        cells = np.random.default_rng(0).permutation(np.array(_cells(folder, "housing.csv")[1:]))
        X, y = _encoded(np.delete(cells, 8, axis=1)), cells[:, 8].astype(float)
        count = len(y) * 4 // 5
    else:
        return datasets.load(folder, name)
    return Split(X[:count], y[:count], X[count:], y[count:])


def make(library: str, problem: Problem, threads: int) -> Any:
    module = importlib.import_module(MODULES[library])
    role = "Regressor" if problem.dataset == "housing" else "Classifier"
    options = {"n_estimators": problem.trees, "random_state": 0}
    if problem.kind == "forest":
        return getattr(module, f"RandomForest{role}")(n_jobs=threads, **options)
    if library == OURS:
        options["n_jobs"] = threads
    if problem.kind == "stumps":
        return module.AdaBoostClassifier(**options)
    options |= {"max_depth": None, "max_leaf_nodes": 31, "min_samples_leaf": 20}
    if library == OURS:
        return getattr(module, f"GradientBoosting{role}")(**options)
    options["max_iter"] = options.pop("n_estimators")
    return getattr(module, f"HistGradientBoosting{role}")(early_stopping=False, **options)


def fit_and_predict(library: str, problem: Problem, settings: Settings) -> Run:
    form = "sparse" if problem.kind == "stumps" else "dense"  # the peer's quicker form
    X, y, X_test, y_test = load(settings.data, problem.dataset).converted(form, settings.dtype)
    X, y = X[: problem.rows], y[: problem.rows]
    if problem.kind == "forest":  # intelex would hand missing values over to scikit-learn
        X, X_test = np.nan_to_num(X), np.nan_to_num(X_test)
    warm_up = make(library, problem._replace(trees=1), settings.threads)
    warm_up.fit(X[:1000], y[:1000]).predict(X_test[:100])
    model = make(library, problem, settings.threads)
    fit, _ = timed(lambda: model.fit(X, y))
    predict, predictions = timed(lambda: model.predict(X_test), at_least=0.2)
    one_row, _ = timed(lambda: model.predict(X_test[:1]), at_least=0.05)
    if problem.dataset == "housing":
        quality = np.sqrt(np.mean((predictions - y_test) ** 2))
    else:
        quality = np.mean(predictions == y_test)
    return {"fit": fit, "predict": predict, "one_row": 1e3 * one_row, "quality": quality}


def fit_with_split(split: str, trees: int, depth: int | None, settings: Settings) -> Run:
    import widemargin as wm

    data = datasets.load(settings.data, "usps").converted("dense", settings.dtype)
    options = {"split": split, "max_depth": depth, "n_jobs": settings.threads, "random_state": 0}
    wm.DecisionTreeClassifier(**options).fit(data.X[:100], data.y[:100])
    is_forest = trees > 1
    model = wm.RandomForestClassifier(trees) if is_forest else wm.DecisionTreeClassifier()
    fit, _ = timed(lambda: model.set_params(**options).fit(data.X, data.y))
    return {"fit": fit, "accuracy": model.score(data.X_test, data.y_test)}


def _cells(folder: Path, name: str) -> list[list[str]]:
    with lzma.open(folder / "tables" / f"{name}.xz", "rt") as file:
        return [[cell.strip() for cell in line.split(",")] for line in file if "," in line]


def _encoded(cells: np.ndarray) -> np.ndarray:
    columns = []
    for column in cells.T:
        try:
            columns.append(np.where(column == "", "nan", column).astype(np.float32)[:, None])
        except ValueError:
            columns.append(column[:, None] == np.unique(column))
    return np.hstack(columns)


def _race(name: str, settings: Settings) -> list[list[str]]:
    problem = PROBLEMS[name]
    contestants = [
        Contestant(
            library, f"{name}-{settings.dtype}", fit_and_predict, (library, problem, settings)
        )
        for library, module in MODULES.items()
        if settings.takes_part(library, module.partition(".")[0])
        and (library != "intelex" or problem.kind == "forest")
    ]
    forms = {"fit": ".3g", "predict": ".3g", "one_row": ".2g", "peak_mb": ".0f"}
    forms["quality"] = ",.0f" if problem.dataset == "housing" else ".2%"
    return [
        [name, contestant.library, *(format(median(runs, x), form) for x, form in forms.items())]
        for contestant, runs in zip(contestants, race(contestants, settings), strict=True)
    ]


def _compare_splits(settings: Settings) -> None:
    rows = []
    for trees, depth in [(1, 4), (1, None), (100, None)]:
        key = f"{LINEAR_SPLITS}-{trees}-{depth}"
        contestants = [
            Contestant(OURS, f"{key}-{split}", fit_with_split, (split, trees, depth, settings))
            for split in ("axis", "linear")
        ]
        rows.append([str(trees), str(depth)])
        for runs in race(contestants, settings):
            rows[-1] += [f"{median(runs, 'accuracy'):.2%}", f"{median(runs, 'fit'):.3g}"]
    header = ["Trees", "max_depth", "Axis", "Fit s", "Linear", "Fit s"]
    print_table("Test accuracy on usps, by the kind of split", header, rows)
