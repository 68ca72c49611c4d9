"""Kernel ridge and neighbours share work in a search, and score as separate fits do."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import kernel_ridge, neighbors
from sklearn import model_selection as ms
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.search.test_grid import HINGE, blobs, compare
from widemargin.kernels.induced import NeighbourSearch
from widemargin.solvers.gram import ridge

GRID = {"alpha": [1, 0.01, 0.1], "gamma": [0.02, 0.3]}


def waves(rows):
    X = np.random.default_rng(0).normal(size=(rows, 4))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 50


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or real(*args))
    return calls


@pytest.mark.parametrize("rows", [120, 1500])
def test_ridge_scores_are_scikit_learns_without_a_fit(rows, monkeypatch):
    (X, y), fits = waves(rows), calls_of(monkeypatch, ridge, "solve")
    ours = wm.GridSearchCV(wm.KernelRidge(kernel="rbf"), GRID, refit=False).fit(X, y - 50)
    theirs = ms.GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), GRID).fit(X, y - 50)
    for name in ("split0_test_score", "mean_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-6)
    assert not fits


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, pd.DataFrame])
def test_ridge_with_an_intercept_weights_and_two_targets(form):
    X, y = waves(150)
    fit = {"sample_weight": np.random.default_rng(0).integers(0, 4, len(y)).astype(float)}
    model, Y = wm.KernelRidge(kernel="laplacian", fit_intercept=True), np.column_stack([y, -y * y])
    grid = {"alpha": GRID["alpha"], "gamma": [None, "scale"]}
    compare(model, grid, form(X), Y, fit, scoring="r2", return_train_score=True)


@pytest.mark.parametrize("classes", [2, 3])
def test_ridge_classifiers_weigh_each_folds_own_classes(classes):
    X, y = blobs(classes=classes)
    model = wm.KernelRidgeClassifier(kernel="rbf", class_weight="balanced")
    compare(model, GRID, X, y, scoring={"right": "accuracy", "hinge": HINGE}, refit="hinge")
    with_repeats = (np.random.default_rng(0).integers(0, 100, 100), np.arange(100, 150))
    lacks_a_class = (np.flatnonzero(y >= classes - 2)[:60], np.arange(90, 150))
    compare(model, GRID, X, y, cv=[with_repeats, lacks_a_class])


def test_ridge_systems_that_are_too_hard_together_are_fitted_alone():
    X, y = waves(150)
    grid = {"alpha": [0, 1e-4, 1], "kernel": ["linear", "sigmoid"], "fit_intercept": [True]}
    compare(wm.KernelRidge(), grid, X + 1e4, y, atol=1e-5)


def test_neighbours_are_looked_up_once_in_each_fold(monkeypatch):
    (X, y), looks = blobs(), calls_of(monkeypatch, NeighbourSearch, "nearest")
    grid = {"n_neighbors": [7, 1, 4], "weights": ["uniform"]}
    options = {"cv": 3, "scoring": ["accuracy", "roc_auc_ovr"], "refit": False}
    ours = wm.GridSearchCV(wm.KernelNeighborsClassifier(), grid, **options).fit(X, y)
    theirs = ms.GridSearchCV(neighbors.KNeighborsClassifier(), grid, **options).fit(X, y)
    for name in ("mean_test_accuracy", "mean_test_roc_auc_ovr"):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name])
    assert len(looks) == 3


def test_neighbours_by_distance_in_a_pipeline():
    model = make_pipeline(StandardScaler(), wm.KernelNeighborsRegressor())
    grid = {"n_neighbors": [5, 2], "weights": ["distance", "uniform"], "gamma": [0.1, 1]}
    grid = {f"kernelneighborsregressor__{name}": values for name, values in grid.items()}
    compare(model, grid, *waves(90), return_train_score=True)


def test_too_many_neighbours_fail_alone():
    search = wm.GridSearchCV(wm.KernelNeighborsClassifier(), {"n_neighbors": [3, 500, 0]}, cv=3)
    with pytest.warns((UserWarning, FitFailedWarning)):
        scores = search.fit(*blobs()).cv_results_["mean_test_score"]
    assert np.isnan(scores).tolist() == [False, True, True]
