"""Under a memory limit: jobs that cannot fit are refused beforehand, and caches shrink."""

import pickle
import re
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests import oracles
from tests.properties.children import forking, in_child
from widemargin import maps, vision
from widemargin.runtime import limits, memory

pytestmark = forking

FREE = 60_000_000
REFUSAL = r"needs [\d,.]+ [MG]B of memory, but [\d,.]+ [MG]B is free\. [A-Z].+\.$"


def table(rows, width=2):
    return np.random.default_rng(0).random((rows, width))


def wide(rows, width):
    """Sparse rows that use every column."""
    columns = np.arange(max(rows, width))
    return sp.csr_array((np.ones(len(columns)), (columns % rows, columns % width)), (rows, width))


def fit(model, X, classes=2):
    return partial(model.fit, X, np.arange(len(X) if isinstance(X, list) else X.shape[0]) % classes)


def ask(model, method, classes=2, rows=400_000):
    return partial(getattr(fit(model, table(2 * classes), classes)(), method), table(rows))


def images(count, side):
    return [np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)] * count


# Each makes its input, and gives the call that is too large.
JOBS = {
    "gram matrix": lambda: partial(wm.kernels.RBF(1), table(9000)),
    "kernel block": lambda: partial(wm.kernels.Laplacian(1), table(90_000), table(900)),
    "all components": lambda: fit(wm.KernelPCA(kernel="rbf"), table(5000)),
    "many components": lambda: fit(wm.KernelPCA(900, kernel="rbf"), table(20_000)),
    "leave-one-out": lambda: fit(wm.KernelRidgeCV(), table(5000)),
    "leave-one-out in a large cache": lambda: fit(
        wm.KernelRidgeClassifierCV(cache_size=1e6), table(5000)
    ),
    "many alphas": lambda: fit(wm.KernelRidgeCV(np.arange(1.0, 90_000)), table(400)),
    "landmarks": lambda: fit(wm.KernelRidge(kernel="rbf", n_landmarks=4000), table(5000)),
    "svm landmarks": lambda: fit(wm.SVC(n_landmarks=4000), table(5000)),
    "nystroem": lambda: fit(maps.Nystroem(n_components=2500), table(5000)),
    "fourier": lambda: ask(maps.RandomFourierFeatures(), "transform"),
    "polynomials": lambda: partial(maps.PolynomialMap().fit_transform, table(100, 1000)),
    "powers": lambda: partial(maps.PowerMap(99).fit_transform, table(90_000)),
    "wide weights": lambda: fit(wm.LogisticRegression(), wide(200, 200_000), 100),
    "wide streamed weights": lambda: fit(wm.SGDClassifier(), wide(200, 200_000), 100),
    "wide network": lambda: fit(wm.MLPClassifier(), wide(200, 200_000)),
    "dense for bayes": lambda: fit(wm.BayesClassifier(), wide(200, 200_000)),
    "dense for hyperplanes": lambda: fit(
        wm.DecisionTreeClassifier(split="linear"), wide(3000, 3000)
    ),
    "dense for scaling": lambda: fit(
        wm.AutoClassifier(scale="standard", C=1, gamma=1), wide(900, 90_000)
    ),
    "covariances": lambda: fit(wm.BayesClassifier(), table(20, 3000)),
    "mixtures": lambda: fit(wm.BayesClassifier("mixture", n_components=200), table(900, 200)),
    "pairs of classes": lambda: fit(wm.SVC(), table(2000), 1000),
    "linear pairs of classes": lambda: fit(wm.LinearSVC(multi_class="ovo"), table(1000, 50), 500),
    "classes for an svm": lambda: fit(wm.SVC(multi_class="ovr"), table(50_000), 500),
    "classes for a linear model": lambda: fit(wm.LogisticRegression(), table(50_000), 500),
    "classes for kernel ridge": lambda: fit(wm.KernelRidgeClassifier(), table(50_000), 500),
    "classes for boosting": lambda: fit(wm.GradientBoostingClassifier(), table(50_000), 500),
    "search": lambda: fit(
        wm.GridSearchCV(wm.KernelRidgeCV(), {"gamma": [1]}, error_score="raise"), table(5000)
    ),
    "forest": lambda: fit(wm.RandomForestRegressor(5000, n_jobs=1), table(5000), 99),
    "scores of pairs": lambda: ask(wm.SVC(decision_function_shape="ovo"), "decision_function", 12),
    "linear scores of pairs": lambda: ask(wm.LinearSVC(multi_class="ovo"), "predict", 12),
    "kernel ridge's scores": lambda: ask(wm.KernelRidgeClassifier(), "decision_function", 50),
    "bayes' probabilities": lambda: ask(wm.BayesClassifier(), "predict_proba", 50),
    "trees' probabilities": lambda: ask(wm.DecisionTreeClassifier(), "predict_proba", 50),
    "network's probabilities": lambda: ask(wm.MLPClassifier(2, tol=9), "predict_proba", 50),
    "leaves": lambda: ask(wm.RandomForestClassifier(50), "apply"),
    "neighbours": lambda: ask(wm.KernelNeighborsClassifier(50), "kneighbors", 50),
    "image features": lambda: partial(vision.Pixels().fit_transform, images(9000, 99)),
    "descriptors": lambda: partial(vision.DenseSIFT().transform, images(9000, 64)),
    "colour tables": lambda: fit(
        vision.PixelClassifier(levels=128), np.round(255 * table(50, 3)), 9
    ),
}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A control group with `FREE` bytes left."""
    (tmp_path / "memory.max").write_text(f"{10**9}\n")
    (tmp_path / "memory.current").write_text(f"{10**9 - FREE}\n")
    monkeypatch.setattr(limits, "_own_cgroups", lambda: (tmp_path,))
    return tmp_path


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("job", JOBS)
def test_a_job_beyond_the_container_is_refused_before_it_fills_it(job, container):
    def refused():
        with pytest.raises(wm.InputError, match=REFUSAL):
            call()

    call = JOBS[job]()
    refused()  # imports and compiles
    assert peak_of(refused) < FREE


CACHING = {
    "svc": wm.SVC(),
    "svc-large-cache": wm.SVC(cache_size=1e5),
    "kernel-ridge": wm.KernelRidge(kernel="rbf", gamma="scale", cache_size=1e5),
    "search": wm.GridSearchCV(wm.SVC(cache_size=1e5), {"C": [0.5, 1]}, cv=2, refit=False),
}


@pytest.mark.parametrize("model", CACHING.values(), ids=CACHING.keys())
def test_a_cache_shrinks_to_the_container(model, container):
    X, y = oracles.noisy_classes(4500, 80)  # all its kernel values take 81 MB, or twice that
    model = pickle.loads(pickle.dumps(model)).set_params(n_jobs=2)
    model.fit(X[:1200], y[:1200])  # compiles
    assert peak_of(lambda: model.fit(X, y)) < FREE


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("name", "usage"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_under_a_real_limit_on_the_process(name, usage):
    import resource

    def limited():
        held = int(re.search(rf"{usage}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
        kind = getattr(resource, name)
        resource.setrlimit(kind, (1024 * held + 2 * FREE, resource.getrlimit(kind)[1]))
        assert FREE < limits.available_memory() <= 2 * FREE + 2**22
        for call in calls:
            with pytest.raises(wm.InputError, match=REFUSAL):
                call()
        return model.fit(X, y).certificate_.primal

    calls = [JOBS[job]() for job in ("gram matrix", "leave-one-out", "dense for bayes")]
    X, y = oracles.noisy_classes(7000, 80)  # all its kernel values take 196 MB
    model = wm.SVC(cache_size=1e5, n_jobs=1)
    expected = model.fit(X, y).certificate_.primal
    assert in_child(limited) == pytest.approx(expected, rel=1e-3)


def test_a_refusal_is_caught_as_bad_input_or_as_lack_of_memory(container):
    message = r"^It needs 2\.5 GB of memory, but 60 MB is free\. Do less\.$"
    with pytest.raises(MemoryError, match=message) as caught:
        memory.require_memory(2.5e9, "It", "Do less")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), wm.InputError)
    memory.require_memory(FREE, "It", "Do less")


def test_files_that_a_container_has_read_count_as_free(container):
    (container / "memory.stat").write_text("inactive_file 300\nactive_file 50\nfile_mapped 10\n")
    assert limits.available_memory() == FREE + 340


def test_a_small_job_does_not_ask_how_much_is_free(monkeypatch):
    monkeypatch.setattr(limits, "_free_system_memory", lambda: pytest.fail("it asked"))
    X, y = oracles.noisy_classes(150, classes=3)
    for model in (wm.SVC(), wm.SVR(cache_size=200), wm.LinearSVC(), wm.LogisticRegression()):
        model.fit(X, y).predict(X)
