"""SGDClassifier's defaults, beside scikit-learn's, against the problem's proven optimum."""

from typing import Any

import numpy as np
from sklearn import linear_model

from benchmarks.datasets import Split, load
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "scikit-learn"
WORKLOADS = {"sgd-a9a": ("a9a", "sparse"), "sgd-ijcnn1": ("ijcnn1", "dense")}
ALPHA, BATCH_ROWS = 1e-4, 1000


def run(names: list[str], settings: Settings) -> None:
    import widemargin as wm

    libraries, rows = [name for name in (OURS, PEER) if name not in settings.skip], []
    for name in names:
        data = _data(name, settings)
        batch = wm.LinearSVC(loss="hinge", C=1 / (ALPHA * len(data.y)), penalize_intercept=False)
        bound = ALPHA * batch.fit(data.X, data.y).certificate_.dual
        contestants = [Contestant(one, name, learn, (one, name, settings)) for one in libraries]
        for library, runs in zip(libraries, race(contestants, settings), strict=True):
            row = [name, library, f"{median(runs, 'passes'):.0f}"]
            for way in ("fit", "stream"):
                excess = median(runs, f"{way} objective") / bound - 1
                row += [f"{median(runs, way):.3g}", f"{excess:.2%}"]
            rows.append(row)
    header = ["Workload", "Library", "Passes", "fit s", "Excess", "One streamed pass s", "Excess"]
    print_table("SGD: the objective's excess over a lower bound on the optimum", header, rows)


def learn(library: str, name: str, settings: Settings) -> Run:
    import widemargin as wm

    X, y, *_ = _data(name, settings)
    kind = wm.SGDClassifier if library == OURS else linear_model.SGDClassifier
    batches = [(X[i : i + BATCH_ROWS], y[i : i + BATCH_ROWS]) for i in range(0, len(y), BATCH_ROWS)]

    def fit() -> Any:
        return kind(alpha=ALPHA, random_state=0).fit(X, y)

    def stream() -> Any:
        model = kind(alpha=ALPHA, random_state=0)
        for batch in batches:
            model.partial_fit(*batch, classes=[-1, 1])
        return model

    figures = {"passes": fit().n_iter_}  # this also loads the compiled code
    for way in (fit, stream):
        seconds, model = timed(way, at_least=0.3)
        loss = np.maximum(0, 1 - y * model.decision_function(X)).mean()
        objective = loss + ALPHA / 2 * np.sum(model.coef_**2)
        figures |= {way.__name__: seconds, f"{way.__name__} objective": objective}
    return figures


def _data(name: str, settings: Settings) -> Split:
    source, form = WORKLOADS[name]
    return load(settings.data, source).converted(form, settings.dtype)
