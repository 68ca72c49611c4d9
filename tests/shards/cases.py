"""Small problems, and the comparison of a fit on their shards with one in memory."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import widemargin as wm
from widemargin.runtime.disk import DiskArray

_random = np.random.default_rng(0)
X = _random.normal(size=(1500, 6))
SCORES = X @ _random.normal(size=(6, 3)) + np.sin(2 * X[:, :3]) + _random.normal(size=(1500, 3))
TARGETS = {
    "two": np.where(SCORES[:, 0] > 1, "yes", "no"),
    "three": SCORES.argmax(axis=1),
    "amount": 50 + 3 * SCORES[:, 0],
    "amounts": SCORES,
}
WEIGHTS = _random.exponential(size=1500) * (_random.random(1500) > 0.1)

MODELS = [
    pytest.param(model, target, id=f"{type(model).__name__}-{target}")
    for model, target in [
        (wm.LinearSVC(class_weight="balanced"), "three"),
        (wm.LinearSVC(loss="hinge", intercept_scaling=3), "two"),
        (wm.LinearSVC(loss="hinge", multi_class="ovo", penalize_intercept=False), "three"),
        (wm.LogisticRegression(), "two"),
        (wm.LogisticRegression(class_weight={0: 3}), "three"),
        (wm.RidgeClassifier(fit_intercept=False), "three"),
        (wm.Ridge(), "amounts"),
        (wm.LinearSVR(epsilon=0.5), "amount"),
        (wm.SVC(n_landmarks=20, class_weight="balanced"), "three"),
        (wm.SVR(n_landmarks=20), "amount"),
        (wm.KernelRidge(kernel="rbf", gamma="scale", n_landmarks=20), "amount"),
        (wm.KernelRidgeClassifier(n_landmarks=20, fit_intercept=True, random_state=3), "two"),
    ]
]


def on_disk(array, rows=400):
    stored = DiskArray()
    for start in range(0, array.shape[0], rows):
        stored.append(array[start : start + rows])
    return stored


def assert_same_fit(found, X, y, weights=None):
    """`found` was fitted on shards of this data. Each certificate must bound the other's model."""
    expected = clone(found).fit(X, y, weights)
    ours, theirs = found.certificate_, expected.certificate_
    assert ours.converged
    assert ours.problem == theirs.problem
    assert ours.primal == pytest.approx(theirs.primal, rel=1e-4)
    assert ours.dual <= theirs.primal * (1 + 1e-9)
    assert theirs.dual <= ours.primal * (1 + 1e-9)
    assert vars(found).keys() == vars(expected).keys()
    if is_classifier(found):
        assert np.mean(found.predict(X) == expected.predict(X)) > 0.99
    else:
        assert np.std(found.predict(X) - expected.predict(X)) < 0.02 * np.std(y)
    for name in ("classes_", "support_", "shape_fit_"):
        np.testing.assert_array_equal(getattr(found, name, 0), getattr(expected, name, 0))
    np.testing.assert_allclose(*(getattr(m, "class_prior_", 0) for m in (found, expected)))
