import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_iris

import widemargin as wm
from widemargin.protocol.state import SavedState

X, Y = load_iris(return_X_y=True)


def outputs(model, X):
    names = ("predict", "predict_proba", "decision_function", "transform")
    return [getattr(model, name)(X) for name in names if hasattr(model, name)]


@pytest.mark.parametrize("kernel", ["linear", "intersection", "precomputed"])
@pytest.mark.parametrize(
    "make",
    [
        lambda **k: wm.KernelRidge(fit_intercept=True, **k),
        lambda **k: wm.KernelRidgeCV(store_cv_results=True, **k),
        wm.KernelRidgeClassifier,
        wm.KernelRidgeClassifierCV,
        wm.KernelNeighborsClassifier,
        wm.KernelNeighborsRegressor,
        wm.KernelPCA,
    ],
)
def test_a_loaded_model_is_the_saved_one(make, kernel, tmp_path):
    rows = {"linear": X, "intersection": sp.csr_array(X), "precomputed": X @ X.T}[kernel]
    model = make(kernel=kernel).fit(rows, Y)
    expected = outputs(model, rows)
    wm.save(model, tmp_path / "model.wm")
    for copy in (wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(outputs(copy, rows), expected)
        fitted = [name for name in vars(model) if name.endswith("_")]
        np.testing.assert_equal(*([getattr(m, name) for name in fitted] for m in (copy, model)))


@pytest.mark.parametrize(
    ("model", "key", "value"),
    [
        (wm.KernelRidge(), "dual_coef", np.ones(3)),
        (wm.KernelRidge(), "kernel", wm.kernels.RBF("scale")),
        (wm.KernelRidgeClassifier(), "classes", np.arange(2)),
        (wm.KernelNeighborsClassifier(), "targets", Y + 1),
        (wm.KernelNeighborsRegressor(), "rows", X[:, :2]),
        (wm.KernelPCA(2), "eigenvalues", -np.ones(2)),
    ],
)
def test_a_state_that_disagrees_with_itself_is_refused(model, key, value):
    state = model.fit(X, Y)._export_state() | {key: value}
    with pytest.raises(wm.ModelFileError):
        model._import_state(SavedState(state))
