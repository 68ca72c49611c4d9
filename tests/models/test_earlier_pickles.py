"""A pickle of an earlier release lacks the parameters and attributes that have come since."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import widemargin as wm

X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize(
    ("model", "newer"),
    [
        (wm.SVC(), "n_landmarks device calibration_ class_prior_"),
        (wm.SVR(), "n_landmarks device random_state"),
        (wm.KernelRidge(), "n_landmarks device random_state"),
        (wm.KernelRidgeClassifier(), "n_landmarks device random_state"),
        (wm.LinearSVC(), "probability calibration_ class_prior_"),
        (wm.GridSearchCV(wm.Ridge(), {"alpha": [1]}, cv=2), "scheduler"),
    ],
)
def test_it_can_be_shown_saved_and_fitted_again(model, newer, tmp_path):
    y = (X[:, 0] > 0).astype(int)
    earlier = clone(model).fit(X, y)
    expected = earlier.predict(X)
    for name in newer.split():
        del vars(earlier)[name]
    earlier = pickle.loads(pickle.dumps(earlier))
    assert repr(earlier) == repr(model)
    wm.save(earlier, tmp_path / "model.wm")
    for each in (wm.load(tmp_path / "model.wm"), earlier, clone(earlier).fit(X, y)):
        np.testing.assert_allclose(each.predict(X), expected)
