"""The models that learn their distance, against plain NumPy and by invariance."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import widemargin as wm
from widemargin.models.gram import metric_base
from widemargin.protocol.cross_fitting import Folded
from widemargin.protocol.state import SavedState
from widemargin.solvers.gram import metric, metric_ridge, metric_search

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(240, 6)), RANDOM.normal(size=(400, 6))
FOLDS = list(KFold(4).split(X))
KERNELS = ["exponential", "laplacian", "matern"]


def wave(rows):
    return np.sin(2 * rows[:, 1]) + rows[:, 4]


Y = wave(X) + 0.05 * RANDOM.normal(size=len(X))
LABELS = np.digitize(Y, [-0.7, 0.7])


def naive_kernel(name, A, B):
    r = cdist(A, B, "cityblock" if name == "laplacian" else "euclidean")
    return np.exp(-r) * (1 + r if name == "matern" else 1)


def error(model, truth=wave):
    return np.std(model.predict(QUERIES) - truth(QUERIES))


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradients_are_central_differences(kernel):
    rows, coef, outputs = X[:40] / 3, QUERIES[:40, :3], np.arange(40) % 3

    def scores(places):
        return (naive_kernel(kernel, places, rows) @ coef)[np.arange(40), outputs]

    expected = [(scores(rows + h) - scores(rows - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    assert_allclose(metric.gradients(kernel, rows, rows, coef, outputs).T, expected, atol=1e-6)


def test_the_next_metric_is_the_mean_outer_product_of_the_gradients(monkeypatch):
    monkeypatch.setattr(metric, "_POWER", 1)
    mix = np.array([[1, 0.4], [0.4, 0.8]])
    start = metric.Metric(np.array([3, 0, 5]), np.zeros(3), np.array([2, 0.5, 1]), mix)
    task = metric_search.Task(X, Y, np.abs(X[:, 0]))
    fit = metric_search.fit_sample(task, "matern", start, 0.1)

    def scores(rows):
        return naive_kernel("matern", start(rows), start(X)) @ fit.coef[:, 0]

    slopes = np.array([(scores(X + h) - scores(X - h)) / 2e-5 for h in 1e-5 * np.eye(6)])
    outer = slopes * task.weights @ slopes.T
    diagonal = np.diag(outer.diagonal())
    shrunk = outer + metric._SHRINKAGE * (diagonal - outer)
    for is_full, expected in [(False, diagonal), (True, shrunk)]:
        root = metric_search.updated_metric(fit, task, "matern", is_full)(np.eye(6))
        assert_allclose(root @ root.T / np.square(root).sum(), expected / outer.trace(), atol=1e-7)


@pytest.mark.parametrize(
    ("form", "kernel"), [("diagonal", "laplacian"), ("full", "exponential"), ("full", "matern")]
)
def test_it_is_weighted_kernel_ridge_on_its_metric(form, kernel):
    weights = np.arange(len(X)) % 3
    model = wm.MetricKernelRegressor(form, kernel=kernel, alpha=0.05).fit(X, Y, weights)
    if form == "full":
        values, vectors = np.linalg.eigh(model.metric_)
        root = vectors * np.sqrt(values.clip(0))
    else:
        root = np.diag(np.sqrt(model.metric_))
    rows, y, weights = X[weights > 0] @ root, Y[weights > 0], weights[weights > 0] / 1.5
    mean = np.average(y, weights=weights)
    coef = np.linalg.solve(naive_kernel(kernel, rows, rows) + np.diag(0.05 / weights), y - mean)
    expected = naive_kernel(kernel, QUERIES @ root, rows) @ coef + mean
    assert_allclose(model.predict(QUERIES), expected, atol=1e-6)
    assert_allclose(model.predict(QUERIES[:2]), expected[:2], atol=1e-6)  # by another route
    assert model.certificate_.converged


@pytest.mark.parametrize("form", ["diagonal", "full"])
def test_importances_are_shares_of_slope_times_spread(form):
    model = wm.MetricKernelRegressor(form, kernel="matern").fit(rows := X * [1, 1, 1, 1, 3, 1], Y)
    slopes = [model.predict(rows + h) - model.predict(rows - h) for h in 1e-4 * np.eye(6)]
    effects = np.linalg.norm(slopes, axis=1) * rows.std(axis=0)
    assert_allclose(model.feature_importances_, effects / effects.sum(), atol=1e-5)


def test_a_diagonal_metric_finds_the_columns():
    model = wm.MetricKernelRegressor().fit(X, Y)
    assert model.feature_importances_[[1, 4]].sum() > 0.85
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert error(model) < 0.7 * error(wm.MetricKernelRegressor(max_rounds=0).fit(X, Y))


def test_a_full_metric_finds_a_direction():
    direction = np.array([1, -1, 1, 1, 0, -1]) / 5**0.5

    def ridge(rows):
        return np.sin(2 * rows @ direction)

    full, diagonal = (wm.MetricKernelRegressor(m).fit(X, ridge(X)) for m in ("full", "diagonal"))
    assert abs(np.linalg.eigh(full.metric_)[1][:, -1] @ direction) > 0.98
    assert error(full, ridge) < 0.8 * error(diagonal, ridge)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_do_not_matter(unit):
    model = wm.MetricKernelRegressor("full", kernel="matern")
    expected = model.fit(X, Y).predict(QUERIES)
    model.fit((X + 1000) / unit, (Y + 1000) * unit, np.full(len(Y), unit))
    assert_allclose(model.predict((QUERIES + 1000) / unit) / unit - 1000, expected, atol=1e-6)


def test_probabilities_are_near_the_true_ones():
    random = np.random.default_rng(1)
    rows = random.normal(size=(800, 6))
    labels = random.random(800) < expit(2 * rows[:, 0] - 1)
    found = wm.MetricKernelClassifier(kernel="matern").fit(rows, labels).predict_proba(QUERIES)
    assert np.abs(found[:, 1] - expit(2 * QUERIES[:, 0] - 1)).mean() < 0.05


def test_copies_do_not_make_noise_look_certain():
    labels = np.random.default_rng(1).integers(2, size=100)
    model = wm.MetricKernelClassifier().fit(np.tile(X[:100], (3, 1)), np.tile(labels, 3))
    assert np.abs(model.predict_proba(QUERIES) - 0.5).mean() < 0.12


def test_class_weights_are_row_weights():
    by_class = wm.MetricKernelClassifier(class_weight={0: 4, 1: 0}).fit(X, LABELS)
    by_row = wm.MetricKernelClassifier().fit(X, LABELS, np.array([4, 0, 1])[LABELS])
    assert_array_equal(by_class.predict_proba(QUERIES), by_row.predict_proba(QUERIES))
    assert not by_class.predict_proba(QUERIES)[:, 1].any()


def test_a_folds_metric_does_not_see_its_held_out_targets(monkeypatch):
    model = wm.MetricKernelRegressor("full", kernel="matern", alpha=0.1, max_rounds=2)
    monkeypatch.setattr(metric_search.Search, "_loss", lambda *_: 1.0)  # no shared choice differs
    changed = np.where(np.isin(np.arange(len(Y)), FOLDS[0][1]), X[:, 0], Y)
    first, second = (model._fit_folds(Folded(X, y, None, FOLDS)) for y in (Y, changed))
    assert first[0].n_rounds_ == 2
    assert_allclose(first[0].predict(QUERIES), second[0].predict(QUERIES), atol=1e-8)
    assert not np.allclose(first[1].metric_, second[1].metric_, rtol=0.01)


def test_the_joined_model_has_the_mean_metric_and_all_the_rows():
    model = wm.MetricKernelRegressor("full")
    data = Folded(X, Y, None, list(KFold(3).split(X[:90])))
    models = model._fit_folds(data)
    joined = model._from_folds(models, data)
    assert_allclose(joined.metric_, np.mean([each.metric_ for each in models], axis=0), atol=1e-12)
    assert error(joined) < 0.8 * min(map(error, models))
    assert vars(model) == vars(clone(model))


def test_a_fold_may_lack_a_class():
    labels = np.where(np.arange(len(X)) < 3, 9, LABELS)
    models = wm.MetricKernelClassifier()._fit_folds(Folded(X, labels, None, FOLDS))
    assert_array_equal(models[0].classes_, [0, 1, 2, 9])
    assert 0 < models[0].predict_proba(QUERIES)[:, 3].mean() < 0.05


@pytest.mark.parametrize("most_exact", [1000, 300])
def test_many_rows_on_any_number_of_threads(most_exact, monkeypatch):
    for module in (metric_base, metric_search):
        monkeypatch.setattr(module, "SAMPLE_ROWS", 150)
        monkeypatch.setattr(module, "JUDGED_ROWS", 200)
    monkeypatch.setattr(metric_ridge, "_MOST_EXACT", most_exact)
    monkeypatch.setattr(metric_ridge, "_LANDMARKS", (200, 200))
    rows = np.vstack([X, -X, X[:, ::-1]])
    one, three = (wm.MetricKernelRegressor(n_jobs=n).fit(rows, wave(rows)) for n in (1, 3))
    assert_array_equal(one.predict(QUERIES), three.predict(QUERIES))
    assert one.certificate_.problem == ("exact" if most_exact > len(rows) else "landmarks")
    assert one.certificate_.converged
    assert error(one) < 0.1


def test_of_many_sparse_columns_it_keeps_those_that_vary_with_the_target(monkeypatch):
    monkeypatch.setattr(metric_search, "_MOST_COLUMNS", 20)
    monkeypatch.setattr(metric, "_MOST_MIXED", 4)
    noise = sp.random_array((len(X), 3000), density=0.02, rng=0)
    rows = sp.hstack([noise, sp.csr_array(X)], format="csr")
    model = wm.MetricKernelRegressor("full").fit(rows, X[:, 4])
    assert model.feature_importances_.argmax() == 3004
    assert np.count_nonzero(model.feature_importances_) <= 40


def test_many_classes():
    random, labels = np.random.default_rng(1), np.arange(320) % 40
    centres = 3 * random.normal(size=(40, 6))
    model = wm.MetricKernelClassifier().fit(centres[labels] + QUERIES[:320] / 2, labels)
    assert model.predict_proba(centres).diagonal().min() > 0.5


def test_with_no_time_it_still_fits_a_sample():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = wm.MetricKernelClassifier(max_time=1e-9).fit(X, LABELS)
    assert not model.certificate_.converged
    assert model.score(X, LABELS) > 0.8


@pytest.mark.parametrize("rows", [X[:1], X[:2], np.ones((30, 6)), X * [1, 0, 0, 0, 0, 0]])
def test_next_to_nothing_to_learn_from(rows):
    model = wm.MetricKernelRegressor("full").fit(rows, np.full(len(rows), 7))
    assert_allclose(model.predict(QUERIES * 1e300), 7)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("columns", np.arange(1, 7)),
        ("scales", np.ones(2)),
        ("mix", np.eye(7)),
        ("kernel", "rbf"),
        ("intercept", np.zeros(2)),
        ("class_prior", np.array([0.5, 0.5, 0])),
        ("link_mix", np.eye(2)),
    ],
)
def test_a_state_that_disagrees_with_itself_is_refused(key, value):
    model = wm.MetricKernelClassifier(kernel="laplacian", max_rounds=0).fit(X[:30], LABELS[:30])
    model._import_state(SavedState(state := model._export_state()))
    with pytest.raises(wm.ModelFileError):
        model._import_state(SavedState(state | {key: value}))
