"""scikit-learn's own estimator checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm

ESTIMATORS = [
    wm.LinearSVC(),
    wm.LinearSVC(loss="hinge", multi_class="ovo", penalize_intercept=False),
    wm.LinearSVC(multi_class="crammer_singer"),
    wm.LinearSVC(penalty="l1"),
    wm.LogisticRegression(),
    wm.RidgeClassifier(),
    wm.Ridge(),
    wm.Ridge(positive=True),
    wm.LinearSVR(),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)
