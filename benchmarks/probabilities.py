"""What `probability=True` costs, and the test log loss that it gives, beside LIBSVM's `-b 1`.

Also the mean cost of the decisions that are made from such probabilities, on German credit.
"""

import importlib
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

LIBSVM = "scikit-learn"
MODULES = {OURS: "widemargin", LIBSVM: "sklearn.svm"}
# Data set, C and gamma.
FITS = {
    "proba-satimage": ("satimage", 4, 1),
    "proba-letter": ("letter", 16, 4),
    "proba-a9a": ("a9a", 1, 0.05),
}
CREDIT = "german-credit"
CREDIT_COSTS = np.array([[0, 1], [5, 0]])  # good, then bad
WORKLOADS = (*FITS, CREDIT)


def run(names: list[str], settings: Settings) -> None:
    if fits := [name for name in names if name in FITS]:
        report_fits(fits, settings)
    if CREDIT in names:
        report_credit(settings)


def report_fits(names: list[str], settings: Settings) -> None:
    rows = []
    for name in names:
        contestants = [
            Contestant(library, name, fit_both_ways, (library, name, settings))
            for library, module in MODULES.items()
            if settings.takes_part(library, module.partition(".")[0])
        ]
        for contestant, runs in zip(contestants, race(contestants, settings), strict=True):
            plain, fit, predict, loss = (
                median(runs, x) for x in ("plain", "fit", "predict", "loss")
            )
            times = [f"{plain:.3g}", f"{fit:.3g}", f"{fit / plain:.1f}", f"{predict:.3g}"]
            rows.append([FITS[name][0], contestant.library, *times, f"{loss:.4f}"])
    header = ["Data", "Library", "Plain fit s", "With probabilities s", "Ratio", "predict_proba s"]
    print_table("Gaussian SVM with probabilities", [*header, "Test log loss"], rows)


def fit_both_ways(library: str, name: str, settings: Settings) -> Run:
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn is dropping `probability`
    dataset, C, gamma = FITS[name]
    form = "sparse" if dataset == "a9a" else "dense"
    data = datasets.load(settings.data, dataset).converted(form, settings.dtype)
    options: dict[str, Any] = {"C": C, "gamma": gamma, "cache_size": 2000, "random_state": 0}
    if library == OURS:
        options["n_jobs"] = settings.threads
    SVC = importlib.import_module(MODULES[library]).SVC
    plain, model = SVC(**options), SVC(probability=True, **options)
    if library == OURS:  # load compiled code and start threads
        pair = np.flatnonzero(np.isin(data.y, np.unique(data.y)[:2]))[:3000]
        for rows in (pair, slice(3000)):
            model.fit(data.X[rows], data.y[rows]).predict_proba(data.X_test[:100])
    run = {
        "plain": timed(lambda: plain.fit(data.X, data.y), at_least=1.0)[0],
        "fit": timed(lambda: model.fit(data.X, data.y), at_least=1.0)[0],
    }
    run["predict"], probabilities = timed(lambda: model.predict_proba(data.X_test))
    return run | {"loss": log_loss(data.y_test, probabilities, labels=model.classes_)}


def report_credit(settings: Settings) -> None:
    contestants = [
        Contestant(library, CREDIT, decide_on_credit, (library, settings))
        for library, module in MODULES.items()
        if settings.takes_part(library, module.partition(".")[0])
    ]
    rows = [
        [contestant.library, *(f"{median(runs, rule):.3f}" for rule in ("plain", "least"))]
        for contestant, runs in zip(contestants, race(contestants, settings), strict=True)
    ]
    header = ["Library", "Plain prediction", "Least expected cost"]
    print_table("German credit: mean cost over five repeats of 10 folds", header, rows)


def decide_on_credit(library: str, settings: Settings) -> Run:
    """The peer has no rule for costs, so one is made by hand from its probabilities."""
    warnings.simplefilter("ignore", FutureWarning)
    with tempfile.TemporaryDirectory() as scratch:
        path = datasets.unpacked(settings.data / "tables" / "german.data", Path(scratch))
        cells = np.loadtxt(path, str)
    X, y = cells[:, :-1].astype(object), cells[:, -1].astype(int) - 1
    encoder = make_column_transformer(
        (StandardScaler(), [cell.isdigit() for cell in X[0]]),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    package = importlib.import_module(MODULES[library])
    svm = make_pipeline(encoder, package.SVC(probability=True, random_state=0))
    costs = []
    for train, test in RepeatedStratifiedKFold(n_splits=10, n_repeats=5, random_state=0).split(
        X, y
    ):
        if library == OURS:
            model = package.CostSensitiveClassifier(svm, CREDIT_COSTS).fit(X[train], y[train])
            plain, least = model.estimator_.predict(X[test]), model.predict(X[test])
        else:
            plain = svm.fit(X[train], y[train]).predict(X[test])
            least = (svm.predict_proba(X[test]) @ CREDIT_COSTS).argmin(axis=1)
        costs.append(CREDIT_COSTS[y[test], [plain, least]].mean(axis=1))
    return dict(zip(("plain", "least"), np.mean(costs, axis=0).tolist(), strict=True))
