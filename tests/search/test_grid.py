"""The oracle is scikit-learn's search over the same estimator, whose fits are all cold."""

import _thread
import copy
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import config_context, svm
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import get_scorer, hinge_loss, make_scorer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin.kernels import tabulated
from widemargin.kernels.expansion import Expansion
from widemargin.solvers.kernel import dispatch

GRID = {"C": [10, 0.1, 1], "gamma": [0.02, 0.3]}
# Unlike accuracy, this moves with every decision value.
HINGE = make_scorer(hinge_loss, greater_is_better=False, response_method="decision_function")


def blobs(rows=150, classes=3, features=6):
    return make_classification(
        rows, features, n_informative=4, n_classes=classes, flip_y=0.1, random_state=0
    )


def plain_search(estimator, grid, X, y, fit, **options):
    """scikit-learn 1.6 gives the scorer its weights only under metadata routing."""
    with config_context(enable_metadata_routing="sample_weight" in fit):
        if "sample_weight" in fit:
            estimator = clone(estimator).set_fit_request(sample_weight=True)
            scorer = copy.deepcopy(get_scorer(options.get("scoring", "accuracy")))
            options["scoring"] = scorer.set_score_request(sample_weight=True)
        return ms.GridSearchCV(estimator, grid, **options).fit(X, y, **fit)


def compare(estimator, grid, X, y, fit=None, atol=1e-6, **options):
    options = {"cv": 3} | options
    ours = wm.GridSearchCV(estimator, grid, n_jobs=2, **options).fit(X, y, **fit or {})
    plain = plain_search(estimator, grid, X, y, fit or {}, **options)
    assert list(ours.cv_results_) == list(plain.cv_results_)
    for name, expected in plain.cv_results_.items():
        found = ours.cv_results_[name]
        assert type(found) is type(expected)
        if name.startswith("param"):
            assert list(found) == list(expected) or np.ma.is_masked(expected)
        if name != "params":
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        is_score = "_test_" in name or "_train_" in name
        if is_score and (atol <= 1e-6 or not name.startswith("rank")):
            np.testing.assert_allclose(found, expected, atol=atol, err_msg=name)
    return ours, plain


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("break_ties", [True, False])
def test_results_are_those_of_cold_fits(classes, break_ties):
    X, y = blobs(classes=classes)
    labels = np.array(list("dcba"))[y]
    scoring = {"right": "accuracy", "hinge": HINGE, "f1": "f1_macro"}
    options = {"scoring": scoring, "refit": "hinge", "return_train_score": True}
    ours, plain = compare(wm.SVC(break_ties=break_ties), GRID, X, labels, **options)
    assert ours.best_params_ == plain.best_params_
    assert ours.score(X, labels) == plain.score(X, labels)
    assert {name for name in vars(plain) if name.endswith("_")} <= set(vars(ours))


def test_scores_match_libsvm():
    X, y = blobs(900)
    ours = wm.GridSearchCV(wm.SVC(break_ties=False), GRID, cv=3).fit(X, y)
    libsvm = ms.GridSearchCV(svm.SVC(), GRID, cv=3).fit(X, y)
    means = [search.cv_results_["mean_test_score"] for search in (ours, libsvm)]
    np.testing.assert_allclose(*means, atol=0.0023)  # two rows


def test_width_and_class_weights_come_from_each_folds_training_rows():
    X, y = blobs()
    X[:50] *= 5
    weights = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    grid = {"C": [0.3, 3], "class_weight": [None, "balanced", {0: 5}]}
    fit = {"sample_weight": weights, "groups": np.arange(len(y)) // 25}
    compare(wm.SVC(), grid, X, y, fit, cv=ms.GroupKFold(3), scoring=HINGE)
    compare(wm.SVC(), grid, X, y, fit, cv=ms.GroupKFold(3))


def test_odd_splits():
    X, y = blobs()
    rng = np.random.default_rng(0)
    with_repeats = (rng.integers(0, 100, 100), np.arange(100, 150))
    lacks_a_class = (np.flatnonzero(y > 0)[:60], np.arange(90, 150))
    masks = (np.arange(150) < 80, np.arange(150) >= 120)
    compare(wm.SVC(), GRID, X, y, cv=[with_repeats, lacks_a_class, masks])
    compare(wm.SVC(), {"C": [1, 5]}, X[:25], y[:25], cv=ms.LeaveOneOut())


@pytest.mark.parametrize("form", [sp.csr_matrix, pd.DataFrame, np.ndarray.tolist])
def test_containers(form):
    X, y = blobs()
    grid = [{"kernel": ["linear"], "C": [0.1, 1]}, {"kernel": ["poly"], "degree": [1, 2]}]
    compare(wm.SVC(), grid, form(X + 3), y, scoring=HINGE, atol=1e-5)


def test_kernel_objects_functions_and_matrices():
    X, y = blobs()
    rbf, threads = wm.kernels.RBF(0.1), set()

    def function(A, B):
        threads.add(threading.get_ident())
        return rbf(np.array(A), np.array(B))

    compare(wm.SVC(kernel=rbf), {"C": [1, 4], "kernel__gamma": [0.1, 1]}, X, y, scoring=HINGE)
    compare(wm.SVC(kernel=function), {"C": [1, 4]}, X.tolist(), y, scoring=HINGE)
    compare(wm.SVC(kernel="precomputed"), {"C": [1, 4]}, rbf(X), y, scoring=HINGE)
    compare(wm.SVC(kernel="sigmoid"), GRID, X, y, scoring=HINGE)
    assert len(threads) == 1


@pytest.mark.parametrize("kernel", ["rbf", "exponential", "poly"])
@pytest.mark.parametrize("options", [{}, {"max_iter": 10**6}], ids=["paths", "refits"])
def test_dear_distances_are_computed_once(kernel, options, monkeypatch):
    X, y = blobs(800, features=120)
    tables, fill = [], tabulated.tiles.fill_gram
    monkeypatch.setattr(tabulated.tiles, "fill_gram", lambda *a: tables.append(fill(*a)))
    grid = {"C": [1, 8], "gamma": ["scale", 0.002]}
    # Pairwise scores, since a vote can turn on a difference within the tolerance.
    signed = make_scorer(
        lambda y, f: (y - 1) @ f[:, 1] / len(y), response_method="decision_function"
    )
    model = wm.SVC(kernel=kernel, decision_function_shape="ovo", **options)
    compare(model, grid, X, y, scoring=signed, atol=1e-3)
    assert len(tables) == 1


@pytest.mark.parametrize("shares", [None, [0.8, 0.18, 0.02]], ids=["even", "a short run"])
def test_cheap_distances_are_tabulated_only_for_several_kernels(shares, monkeypatch):
    X, y = make_classification(
        900, 36, n_informative=4, n_classes=3, weights=shares, random_state=0
    )
    tables, fill = [], tabulated.tiles.fill_gram
    monkeypatch.setattr(tabulated.tiles, "fill_gram", lambda *a: tables.append(fill(*a)))
    model = wm.SVC(decision_function_shape="ovo")
    squared = make_scorer(lambda _, f: np.mean(f**2), response_method="decision_function")
    compare(model, {"C": [1, 8], "gamma": [0.03]}, X, y, scoring=squared, atol=2e-3)
    assert not tables
    compare(model, {"C": [1, 8], "gamma": [0.003, 0.03, 0.3]}, X, y, scoring=squared, atol=2e-3)
    assert len(tables) == 1


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("cv", [3, ms.ShuffleSplit(2, random_state=0)], ids=["folds", "shuffled"])
def test_labels_alone_are_scored_alike_from_fewer_rows(classes, cv, monkeypatch):
    X, y = blobs(300, classes)
    asked, evaluate = [], Expansion.evaluate

    def counted(self, X, *rest):
        asked.append(len(X))
        return evaluate(self, X, *rest)

    def search(**more):
        asked.clear()
        scoring = {"right": "accuracy", "f1": "f1_macro"} | more
        options = {"scoring": scoring, "cv": cv, "refit": False, "return_train_score": True}
        return wm.GridSearchCV(wm.SVC(), GRID, **options).fit(X, y).cv_results_, sum(asked)

    monkeypatch.setattr(Expansion, "evaluate", counted)
    (short, few), (whole, many) = search(), search(hinge=HINGE)
    assert few < 0.8 * many
    for name in short:
        if "_test_" in name or "_train_" in name:
            np.testing.assert_array_equal(short[name], whole[name], err_msg=name)


@pytest.mark.parametrize("cache_size", [200, 1e-6], ids=["stored", "in blocks"])
@pytest.mark.parametrize("Cs", [[1e-20, 1], np.logspace(-18, 0, 7)], ids=["leap", "steps"])
def test_a_tiny_c_does_not_spoil_the_larger_ones(Cs, cache_size):
    X, y = blobs(classes=2)
    compare(wm.SVC(gamma=0.5, cache_size=cache_size), {"C": Cs}, X, y, scoring=HINGE, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("C", [1e14, 1e20])
def test_huge_coefficients_in_one_fold_do_not_spoil_the_next(C):
    X, y = blobs(90, classes=2)
    X, y, rows = np.vstack([X, X[:1]]), np.append(y, 1 - y[0]), np.arange(91)
    cv = [(rows[rows % 3 != 1], rows[1::3]), (rows[:60], rows[60:90])]
    options = {"cv": cv, "scoring": HINGE, "refit": False}
    ours, plain = (
        search(wm.SVC(gamma=1.0), {"C": [C]}, **options).fit(X, y).cv_results_["split1_test_score"]
        for search in (wm.GridSearchCV, ms.GridSearchCV)
    )
    np.testing.assert_allclose(ours, plain, atol=1e-8)


def test_a_matrix_need_not_be_symmetric_between_training_and_test_rows():
    X, y = blobs()
    gram, rows = np.exp(-0.1 * np.square(X[:, None] - X).sum(axis=2)), np.arange(len(y))
    gram[:75, 75:] = 0
    cv = [(rows[:75], rows[75:]), (rows[75:], rows[:75])]
    compare(wm.SVC(kernel="precomputed"), {"C": [1, 10]}, gram, y, cv=cv)


def test_float32_does_not_converge_falsely():
    X, y = blobs(800, classes=2)
    grid = {"C": [1e4, 1e6], "gamma": [1e-6]}
    compare(wm.SVC(), grid, X, y, scoring=HINGE, atol=1e-3)


def test_a_small_budget_is_kept_and_still_starts_warm(monkeypatch):
    X, y = blobs(3000, classes=2)
    grid, starts, solve = {"C": [0.5, 1]}, [], dispatch.solve
    model = wm.SVC(gamma=0.1, cache_size=4)
    compare(model, grid, X, y, scoring=HINGE, atol=1e-3)

    def watched(program, effort, start, *rest):
        if len(program.rows) == 2000:
            starts.append(start.beta.any())
        return solve(program, effort, start, *rest)

    monkeypatch.setattr(dispatch, "solve", watched)
    tracemalloc.start()
    wm.GridSearchCV(model, grid, cv=3, refit=False).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6  # the matrix is 36 MB
    assert starts == [False] + [True] * 5


class Recorder(TransformerMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def __init__(self, factor=1.0):
        self.factor = factor

    def fit(self, X, y=None):
        self.seen.append(X.copy())
        return self

    def transform(self, X):
        return X * self.factor


def test_earlier_steps_are_fitted_once_per_fold_on_its_training_rows():
    X, y = blobs()
    pipeline = Pipeline([("first", Recorder()), ("scale", StandardScaler()), ("svc", wm.SVC())])
    grid = {"first__factor": [1, 2], "scale": ["passthrough"], "svc__C": [1, 3, 9]}
    Recorder.seen.clear()
    wm.GridSearchCV(pipeline, grid, cv=3, refit=False).fit(X, y)
    trains = [train for train, _ in ms.StratifiedKFold(3).split(X, y)]
    for seen, train in zip(Recorder.seen, trains * 2, strict=True):
        np.testing.assert_array_equal(seen, X[train])
    grid["scale"].append(StandardScaler())
    fit = {"svc__sample_weight": 1.0 + y}
    compare(pipeline, grid, X, y, fit, scoring=HINGE, return_train_score=True)


def test_a_scorer_of_ones_own_sees_the_real_model():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    scale = StandardScaler().set_output(transform="pandas")

    def scorer(model, X, y):
        size = len(model["svc"].support_) * model["svc"].C
        return {"size": size, "right": model.score(X, y), "raw": X["a"].sum()}

    def smallest(results):
        return results["mean_test_size"].argmin()

    pipeline = Pipeline([("scale", scale), ("svc", wm.SVC())])
    ours, plain = compare(pipeline, {"svc__C": [4, 1]}, frame, y, scoring=scorer, refit=smallest)
    assert ours.best_index_ == plain.best_index_ == 1
    assert list(ours.feature_names_in_) == list("abcdef")


@pytest.mark.parametrize("name", ["LinearSVC", "LogisticRegression"])
def test_linear_models_follow_a_path(name):
    X, y = blobs()
    model = getattr(wm, name)(tol=1e-10)
    compare(model, {"C": [1, 0.01, 0.1]}, X, y, scoring=HINGE, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "grid", "scoring"),
    [
        (wm.SVR(), {"C": [2, 0.5], "gamma": ["scale", 0.002]}, "r2"),
        (wm.NuSVR(), {"C": [2, 0.5]}, None),
        (wm.NuSVC(), {"nu": [0.4, 0.6]}, HINGE),
        (wm.SVC(multi_class="ovr", loss="squared_hinge"), {"C": [2, 0.5]}, HINGE),
        (wm.KernelRidge(kernel="rbf"), {"alpha": [0.1, 1]}, None),
        (wm.KernelNeighborsClassifier(), {"n_neighbors": [1, 5]}, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_rest_of_the_family(model, grid, scoring):
    compare(model, grid, *blobs(800, features=120), scoring=scoring, atol=2e-3)


@pytest.mark.filterwarnings("ignore:One or more")
def test_failures_take_the_error_score():
    X, y = blobs()
    grid = {"C": [-1, 1, "x"], "gamma": [-1, 0.1], "tol": [0, 1e-3]}
    for error_score in (np.nan, -5):
        with pytest.warns(FitFailedWarning, match="33 fits failed"):
            compare(wm.SVC(), grid, X, y, error_score=error_score)
    with pytest.raises(ValueError, match="must be"):
        wm.GridSearchCV(wm.SVC(), grid, error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match=r"(?s)All the 30 fits failed.*NaN"):
        wm.GridSearchCV(wm.SVC(), GRID).fit(X * np.nan, y)
    with pytest.raises(ValueError, match="refit must be set"):
        wm.GridSearchCV(wm.SVC(), GRID, scoring=["accuracy", "f1_macro"]).fit(X, y)
    with pytest.warns(UserWarning, match="Scoring failed"):
        compare(wm.SVC(), {"C": [1]}, X, y, scoring="neg_log_loss")


def test_an_iteration_limit_gives_the_cold_fits():
    with pytest.warns(ConvergenceWarning):
        compare(wm.SVC(max_iter=5), GRID, *blobs(), scoring=HINGE)


def test_other_estimators_get_the_plain_search():
    search = wm.GridSearchCV(svm.SVC(), GRID, cv=3).fit(*blobs())
    plain = ms.GridSearchCV(svm.SVC(), GRID, cv=3).fit(*blobs())
    assert search.best_score_ == plain.best_score_


def test_saves_and_loads(tmp_path):
    X, y = blobs()
    grid = [{"C": np.logspace(-1, 1, 3)}, {"kernel": ["linear"]}]
    search = wm.GridSearchCV(wm.SVC(), grid, cv=3).fit(X, y)
    wm.save(search, tmp_path / "search.wm")
    loaded = wm.load(tmp_path / "search.wm")
    np.testing.assert_array_equal(loaded.decision_function(X), search.decision_function(X))
    assert (loaded.best_params_, loaded.score(X, y)) == (search.best_params_, search.score(X, y))
    pd.testing.assert_frame_equal(*(pd.DataFrame(s.cv_results_) for s in (loaded, search)))


@pytest.mark.usefixtures("ctrl_c")
def test_progress_and_interruption(capsys):
    X, y = blobs(5000, classes=2)
    search = wm.GridSearchCV(wm.SVC(), {"C": [1]}, cv=2, verbose=1).fit(X[:1200], y[:1200])
    assert "GridSearchCV: done" in capsys.readouterr().err
    search.set_params(param_grid={"C": np.logspace(0, 4, 9), "gamma": np.logspace(-2, 0, 50)})
    threading.Timer(0.3, _thread.interrupt_main).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    assert time.monotonic() - started < 30  # the whole search takes minutes
    assert search.best_params_ == {"C": 1}


@pytest.mark.filterwarnings("ignore")
def test_estimator_checks():
    search = wm.GridSearchCV(wm.SVC(), {"C": [0.1, 1]}, cv=2, error_score="raise")
    reason = "a fold's weights may leave one class, which the estimator refuses"
    expected = {"check_classifiers_one_label_sample_weights": reason}
    check_estimator(search, expected_failed_checks=expected)
