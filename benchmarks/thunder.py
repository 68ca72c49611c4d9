"""Some problems of `kernel_svm.py` beside ThunderSVM's CPU build, which is slow on the rest."""

import numpy as np

from benchmarks import datasets, kernel_svm
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "thundersvm"
WORKLOADS = {f"thunder-{name}": kernel_svm.SEVEN[name] for name in ("ijcnn1", "letter", "usps")}


def run(names: list[str], settings: Settings) -> None:
    if not settings.takes_part(PEER, PEER):
        return
    rows = []
    for name in names:
        problem = WORKLOADS[name]
        contestants = [
            Contestant(OURS, name, kernel_svm.fit_and_predict, (OURS, problem, "dense", settings)),
            Contestant(PEER, name, fit_and_predict, (problem, settings)),
        ]
        ours, theirs = race(contestants, settings)
        ratios = [median(theirs, step) / median(ours, step) for step in ("fit", "predict")]
        same = np.mean(ours[0]["predictions"] == theirs[0]["predictions"])
        rows.append([problem.dataset, *(f"{ratio:.0f}" for ratio in ratios), f"{same:.2%}"])
    print_table("ThunderSVM's time over ours", ["Data", "Fit", "Predict", "Same labels"], rows)


def fit_and_predict(problem: kernel_svm.Problem, settings: Settings) -> Run:
    from thundersvm import SVC

    data = datasets.load(settings.data, problem.dataset).converted("dense", settings.dtype)
    model = SVC(C=problem.C, gamma=problem.gamma, tol=kernel_svm.TOL, n_jobs=settings.threads)
    fit, _ = timed(lambda: model.fit(data.X, data.y))
    predict, predictions = timed(lambda: model.predict(data.X_test))
    return {"fit": fit, "predict": predict, "predictions": predictions}
