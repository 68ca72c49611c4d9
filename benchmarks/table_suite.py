"""The auto models on 24 public tables, beside CatBoost, LightGBM and 0.1.0: error and time."""

import csv
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import first_use
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

BOOSTING = f"{OURS} boost"
RELEASED, RELEASE_FOLDER = f"{OURS} 0.1.0", first_use.ROOT / "build" / "release"
LIBRARIES = dict.fromkeys((OURS, BOOSTING, RELEASED), OURS)
LIBRARIES |= {"catboost": "catboost", "lightgbm": "lightgbm"}
TABLES = """
    anneal contraception credit_approval diabetes sick spambase vehicle segment eucalyptus splice
    card_default online_shoppers students telco_churn abalone cpu_activity kin8nm pol socmob
    space_ga insurance miami_housing king_county ames
"""
WORKLOADS = {f"suite-{name}": name for name in TABLES.split()}
LEAST_PROBABILITY = 1e-7


def run(names: list[str], settings: Settings) -> None:
    libraries = [name for name, module in LIBRARIES.items() if settings.takes_part(name, module)]
    if RELEASED in libraries and not RELEASE_FOLDER.exists():
        first_use.install(first_use.RELEASE, RELEASE_FOLDER)
        first_use.Installation(RELEASE_FOLDER, settings).seconds("warmup")
    found = {library: [] for library in libraries}
    for name in names:
        arguments = (settings.data / "suite", WORKLOADS[name], settings.threads)
        contestants = [Contestant(each, name, contest, (each, *arguments)) for each in libraries]
        for library, done in zip(libraries, race(contestants, settings), strict=True):
            found[library].append(done[0] | {"seconds": median(done, "seconds")})
    base = found.get("catboost", found[libraries[0]])
    ratios = {
        library: [run["error"] / other["error"] for run, other in zip(runs, base, strict=True)]
        for library, runs in found.items()
    }
    print_table(
        "In all",
        ["Library", "Error over CatBoost's", "Tables above 1.10", "CPU s"],
        [
            [
                library,
                f"{geometric_mean(ratios[library]):.3f}",
                str(sum(ratio > 1.1 for ratio in ratios[library])),
                f"{sum(run['seconds'] for run in runs):.0f}",
            ]
            for library, runs in found.items()
        ],
    )
    if OURS in found:
        header = ["Table", "CatBoost's error", "Ours over it", "CPU s", "CatBoost's s"]
        header += ["Printed", "Test", "Standard errors", "One row, ms", "File, MB", "Coverage"]
        by_table = zip(names, found[OURS], base, strict=True)
        print_table("Our model on each table", header, [_line(*each) for each in by_table])


def _line(name: str, ours: Run, base: Run) -> list[str]:
    return [
        WORKLOADS[name],
        *(f"{base['error']:.4g}", f"{ours['error'] / base['error']:.2f}"),
        *(f"{ours['seconds']:.1f}", f"{base['seconds']:.1f}"),
        *(f"{ours['printed']:.4g}", f"{ours['score']:.4g}", f"{ours['errors_apart']:+.1f}"),
        *(f"{ours['row_ms']:.1f}", f"{ours['megabytes']:.1f}", ours["coverage"]),
    ]


def contest(library: str, folder: Path, name: str, threads: int) -> Run:
    import pandas as pd

    if library == RELEASED:
        sys.path.insert(0, str(RELEASE_FOLDER))
    with (folder / "index.csv").open() as file:
        entry = next(row for row in csv.DictReader(file) if row["name"] == name)
    X = pd.read_csv(folder / f"{name}.csv.xz")
    y, count = X.pop(entry["target"]).to_numpy(), int(entry["train"])
    if is_classes := entry["task"] == "classification":
        y = np.unique(y.astype(str), return_inverse=True)[1]
    make, X = _MAKERS[LIBRARIES[library]](library, X, is_classes, threads)
    warnings.simplefilter("ignore")
    if LIBRARIES[library] == OURS:  # loads the compiled code
        make().fit(X[:150], y[:150] == y[0] if is_classes else y[:150])
    started = time.process_time()
    model = make().fit(X[:count], y[:count])
    seconds, X, y = time.process_time() - started, X[count:], y[count:]
    if is_classes:
        chances = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(axis=1)
        error = -np.log(chances.clip(LEAST_PROBABILITY)).mean()
    else:
        error = np.sqrt(np.mean((model.predict(X) - y) ** 2))
    figures = {"error": float(error), "seconds": seconds}
    return figures | (_promises(model, X, y, is_classes) if library == OURS else {})


def _promises(model, X, y, is_classes: bool) -> Run:
    """The standard error is that of the difference between the folds' mean and the test score."""
    import widemargin as wm

    answers, folds = model.predict(X), model.cv_scores_
    by_row = answers == y if is_classes else (answers - y) ** 2
    score, spread = by_row.mean(), by_row.std() / np.sqrt(len(y))
    if not is_classes:
        score, spread = np.sqrt(score), spread / (2 * np.sqrt(score))
    spread = np.hypot(spread, folds.std(ddof=1) / np.sqrt(len(folds)))
    row = X[:1].to_dict("records")
    with tempfile.TemporaryDirectory() as folder:
        wm.save(model, path := Path(folder, "model.wm"))
        megabytes = path.stat().st_size / 1e6
    return {
        "printed": folds.mean(),
        "score": score,
        "errors_apart": (folds.mean() - score) / spread,
        "row_ms": 1e3 * timed(lambda: model.predict(row), at_least=0.2)[0],
        "megabytes": megabytes,
        "coverage": "" if is_classes else _coverage(model, X, y),
    }


def _coverage(model, X, y) -> str:
    """Of 90% intervals: in all, and in the worst quarter of the predictions."""
    lower, upper = model.predict_interval(X, 0.9).T
    inside = ((lower <= y) & (y <= upper))[np.argsort(model.predict(X), kind="stable")]
    return f"{inside.mean():.0%}; {min(map(np.mean, np.array_split(inside, 4))):.0%}"


def _ours(library: str, X, is_classes: bool, threads: int):
    import widemargin as wm

    family = "boost" if library == BOOSTING else "auto"
    if is_classes:
        return lambda: wm.AutoClassifier(family, probability=True, n_jobs=threads), X
    return lambda: wm.AutoRegressor(family, n_jobs=threads), X


def _catboost(library: str, X, is_classes: bool, threads: int):
    import catboost

    texts = list(X.select_dtypes(exclude=["number", "bool"]))
    kind = catboost.CatBoostClassifier if is_classes else catboost.CatBoostRegressor
    options = {"thread_count": threads, "verbose": 0, "allow_writing_files": False}
    X = X.assign(**{name: X[name].fillna("").astype(object) for name in texts})
    return lambda: kind(cat_features=texts, **options), X


def _lightgbm(library: str, X, is_classes: bool, threads: int):
    import lightgbm

    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    kind = lightgbm.LGBMClassifier if is_classes else lightgbm.LGBMRegressor
    return lambda: kind(n_jobs=threads, verbose=-1), X.set_axis(range(X.shape[1]), axis=1)


_MAKERS = {OURS: _ours, "catboost": _catboost, "lightgbm": _lightgbm}
