"""Fits on chunks and memory maps reach the optimum of the solvers in memory."""

import mmap
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from joblib._memmapping_reducer import TemporaryResourcesManager
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.shards.cases import MODELS, TARGETS, WEIGHTS, X, assert_same_fit, on_disk
from widemargin.protocol import partitions
from widemargin.solvers.sharded import newton


@pytest.mark.parametrize(("model", "target"), MODELS)
def test_chunks_give_the_fit_in_memory(model, target, tmp_path):
    y = TARGETS[target]
    found = clone(model).fit(on_disk(X), on_disk(y, 333), WEIGHTS)
    assert_same_fit(found, X, y, WEIGHTS)
    wm.save(found, tmp_path / "model.wm")
    np.testing.assert_array_equal(
        wm.load(tmp_path / "model.wm").predict(on_disk(X, 1500)), found.predict(X)
    )


def test_the_certificate_states_the_objective_of_the_weights():
    signs = np.where(TARGETS["two"] == "yes", 1, -1)
    model = wm.LinearSVC(loss="hinge", C=2, penalize_intercept=False).fit(on_disk(X + 1e4), signs)
    margins = signs * ((X + 1e4) @ model.coef_[0] + model.intercept_)
    objective = np.sum(model.coef_**2) / 2 + 2 * np.maximum(1 - margins, 0).sum()
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-9)


@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("target", ["two", "three"])
def test_the_bound_holds_far_from_the_optimum(target, steps):
    y, weights = TARGETS[target], np.where(X[:, 0] > 0, 10.0, 1.0)
    optimum = wm.LogisticRegression(C=1e-4).fit(X, y, weights).certificate_.primal
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        early = wm.LogisticRegression(C=1e-4, max_iter=steps, tol=0).fit(on_disk(X), y, weights)
    assert 0.5 * optimum < early.certificate_.dual <= optimum <= early.certificate_.primal


@pytest.mark.parametrize("model", [wm.LinearSVC(), wm.LogisticRegression(), wm.RidgeClassifier()])
@pytest.mark.parametrize("hessian", ["whole", "diagonal"])
def test_sparse_rows(model, hessian, monkeypatch):
    monkeypatch.setattr(newton, "_WIDEST_SPARSE", 1000 if hessian == "whole" else 0)
    noise = sp.random(1500, 90, 0.01, random_state=np.random.default_rng(0))
    rows = sp.hstack([sp.csr_matrix(X * (X > 1)), noise], "csr")
    assert_same_fit(clone(model).fit(on_disk(rows), TARGETS["three"]), rows, TARGETS["three"])


def test_a_sampled_hessian_reaches_the_same_optimum(monkeypatch):
    monkeypatch.setattr(newton, "_CHEAP_WIDTH", 1)
    assert_same_fit(wm.LinearSVC(loss="hinge").fit(on_disk(X), TARGETS["two"]), X, TARGETS["two"])


def test_threads_change_nothing_and_a_warm_start_saves_steps():
    rows, y = on_disk(X, 50), TARGETS["two"]
    one, three = (wm.LogisticRegression(n_jobs=n, warm_start=True).fit(rows, y) for n in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)
    assert one.fit(rows, y).n_iter_ < three.n_iter_


def test_a_warm_start_on_landmarks_saves_steps():
    rows, y = on_disk(X), TARGETS["two"]
    model = wm.SVC(n_landmarks=20, loss="squared_hinge", warm_start=True)
    cold = model.fit(rows, y).n_iter_
    assert model.fit(rows, y).n_iter_ < cold
    assert_same_fit(model, X, y)


@pytest.mark.parametrize("model", [wm.LogisticRegression(), wm.SVC(n_landmarks=20)])
def test_a_class_without_weight_keeps_its_place(model):
    y = TARGETS["three"]
    weights = WEIGHTS * (y != 1)
    assert_same_fit(clone(model).fit(on_disk(X), y, weights), X, y, weights)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (wm.LinearSVC(penalty="l1"), "penalty='l1'"),
        (wm.LinearSVC(probability=True), "probability=True"),
        (wm.LinearSVC(multi_class="crammer_singer"), "crammer_singer"),
        (wm.LogisticRegression(l1_ratio=0.5), "l1_ratio"),
        (wm.LogisticRegression(C=np.inf), "C=inf"),
        (wm.Ridge(alpha=0), "alpha=0"),
        (wm.Ridge(positive=True), "positive=True"),
        (wm.SVC(kernel="precomputed", n_landmarks=5), "precomputed"),
        (wm.SVC(), "landmark models"),
        (wm.GridSearchCV(wm.Ridge(), {"alpha": [1]}), "not shards"),
        (wm.AutoClassifier(), "not shards"),
    ],
)
def test_what_cannot_work_is_refused_by_name(model, named):
    with pytest.raises(wm.InputError, match=named):
        model.fit(on_disk(X), TARGETS["three"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.where(X[900, 2] == X, np.nan, X), TARGETS["two"]), "NaN or infinity in shard 2"),
        ((X, TARGETS["two"][1:]), "1,500 rows"),
        ((X, np.where(X[:, 0] > 2, None, TARGETS["two"])), "missing"),
        ((X, np.zeros(1500)), "one class"),
        ((X, TARGETS["two"], TARGETS["two"] == "yes"), "one class at most"),
        ((X, TARGETS["two"], -WEIGHTS), "not negative"),
    ],
)
def test_bad_rows_leave_the_model_as_it_was(data, message):
    model = wm.LinearSVC().fit(X[:50], TARGETS["two"][:50])
    before = dict(vars(model))
    with pytest.raises(wm.InputError, match=message):
        model.fit(on_disk(data[0]), *data[1:])
    assert vars(model) == before


def _resident_kilobytes(path):
    maps = Path("/proc/self/smaps").read_text()
    return int(re.search(rf"{re.escape(str(path))}\n.*?^Rss: +(\d+)", maps, re.S | re.M)[1])


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "LARGE_MAP", 1000)
    np.save(tmp_path / "X.npy", np.tile(X, (50, 1)))
    return tmp_path / "X.npy", np.tile(TARGETS["amount"], 50)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_memory_map_does_not_stay_resident(mapped):
    path, y = mapped
    rows = np.load(path, mmap_mode="r")
    model = wm.Ridge(n_jobs=1).fit(rows, y)
    np.testing.assert_allclose(model.predict(rows), np.load(path) @ model.coef_ + model.intercept_)
    assert _resident_kilobytes(path) * 1024 < rows.nbytes / 4
    assert_same_fit(model, np.load(path), y)
    rows.sum()
    assert _resident_kilobytes(path) * 1024 >= rows.nbytes - mmap.PAGESIZE


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_changes_to_a_memory_map_survive_a_fit(mapped, mode):
    path, y = mapped
    rows = np.load(path, mmap_mode=mode)
    rows[:, 0] = 7.0
    wm.Ridge().fit(rows, y)
    assert (rows[:, 0] == 7).all()
    assert (wm.Ridge(positive=True).fit(rows, y).coef_ >= 0).all()  # as an array, like any other


def test_a_memory_map_takes_indicators_in_a_list(mapped):
    rows, y = np.load(mapped[0], mmap_mode="r")[:1500], (TARGETS["amounts"] > 0).astype(int)
    found, expected = wm.RidgeClassifier().fit(rows, y.tolist()), wm.RidgeClassifier().fit(X, y)
    np.testing.assert_array_equal(found.predict(rows), expected.predict(X))


def test_what_joblib_maps_for_its_workers_is_an_array(mapped):
    folder = Path(TemporaryResourcesManager(mapped[0].parent).resolve_temp_folder_name())
    folder.mkdir()
    rows = np.load(shutil.copy(mapped[0], folder), mmap_mode="r")
    assert not partitions.is_large_map(np.asarray(rows))
    assert partitions.is_large_map(np.asarray(np.load(mapped[0], mmap_mode="r")))


def test_a_subclass_extends_a_prediction_once():
    class Doubled(wm.Ridge):
        def predict(self, X):
            return 2 * super().predict(X)

    model = Doubled().fit(X, TARGETS["amount"])
    np.testing.assert_allclose(model.predict(on_disk(X)), model.predict(X))


def test_calibrated_probabilities_of_rows_on_disk():
    model = wm.LinearSVC(probability=True).fit(X, TARGETS["two"])
    for method in (model.predict_proba, model.predict_log_proba):
        np.testing.assert_allclose(method(on_disk(X)), method(X))


def test_a_disk_array_gives_any_run_of_rows():
    for array in (X, TARGETS["two"], sp.csr_matrix(X * (X > 1))):
        stored = on_disk(array)
        for rows in (slice(None), slice(399, 801), slice(400, 800), slice(-3, None), slice(5, 5)):
            assert stored[rows].shape == array[rows].shape
            assert (stored[rows] != array[rows]).sum() == 0


def test_a_full_disk_is_foreseen(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(wm.InputError, match="Set TMPDIR"):
        wm.read_chunks([(X, TARGETS["two"])])
