import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_iris

import widemargin as wm

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["a", "b", "c"], object)[Y]
CLASSIFIERS = [
    wm.LinearSVC(),
    wm.LinearSVC(multi_class="ovo", penalize_intercept=False),
    wm.LinearSVC(multi_class="crammer_singer", fit_intercept=False),
    wm.LogisticRegression(class_weight="balanced"),
    wm.RidgeClassifier(),
    wm.RidgeClassifier(fit_intercept=False),
    wm.SGDClassifier("log_loss", penalty="elasticnet", random_state=0),
]
CASES = [
    *((model, y) for model in CLASSIFIERS for y in (NAMES, Y == 2)),
    (wm.LinearSVC(C=np.inf), Y == 0),
    (wm.RidgeClassifier(), np.eye(3)[Y]),
    (wm.Ridge(), X[:, 0] * Y),
    (wm.Ridge(), X[:, :1]),
    (wm.Ridge(np.array([1.0, 5.0])), X[:, :2]),
    (wm.LinearSVR(), X[:, 0] * Y),
]


@pytest.mark.parametrize(("model", "y"), CASES, ids=lambda case: type(case).__name__)
def test_a_loaded_model_has_the_same_attributes_and_outputs(tmp_path, model, y):
    model = clone(model).fit(X, y)
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    np.testing.assert_equal(loaded.get_params(), model.get_params())
    for name in dir(model):
        if name.endswith("_") and not name.startswith("_") and hasattr(model, name):
            assert np.shape(getattr(loaded, name)) == np.shape(getattr(model, name)), name
            np.testing.assert_equal(getattr(loaded, name), getattr(model, name), name)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            assert np.array_equal(getattr(loaded, method)(X), getattr(model, method)(X))


def test_sparse_weights_stay_sparse(tmp_path):
    model = wm.LogisticRegression(l1_ratio=1, C=0.1).fit(X, Y).sparsify()
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    assert sp.issparse(loaded.coef_)
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (wm.LinearSVC(), {"coef": np.ones((2, 4))}),
        (wm.Ridge(), {"coef": np.ones(5)}),
        (wm.SGDClassifier(), {"last_iterate": np.ones((3, 2))}),
        (wm.SGDClassifier(), {"l1_paid": np.ones((3, 1))}),
        (wm.SGDClassifier(), {"counters": -np.ones((3, 5))}),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(tmp_path, model, change):
    state = model.fit(X, Y)._export_state() | change
    model._export_state = lambda: state
    wm.save(model, tmp_path / "model.wm")
    with pytest.raises(wm.ModelFileError):
        wm.load(tmp_path / "model.wm")
