"""What `probability=True` costs, and the test log loss that it gives, beside LIBSVM's `-b 1`."""

import importlib
import warnings
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

LIBSVM = "scikit-learn"
MODULES = {OURS: "widemargin", LIBSVM: "sklearn.svm"}
# Data set, C and gamma.
WORKLOADS = {
    "proba-satimage": ("satimage", 4, 1),
    "proba-letter": ("letter", 16, 4),
    "proba-a9a": ("a9a", 1, 0.05),
}


def run(names: list[str], settings: Settings) -> None:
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
            rows.append([WORKLOADS[name][0], contestant.library, *times, f"{loss:.4f}"])
    header = ["Data", "Library", "Plain fit s", "With probabilities s", "Ratio", "predict_proba s"]
    print_table("Gaussian SVM with probabilities", [*header, "Test log loss"], rows)


def fit_both_ways(library: str, name: str, settings: Settings) -> Run:
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn is dropping `probability`
    dataset, C, gamma = WORKLOADS[name]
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
