"""scikit-learn's own estimator checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm

ESTIMATORS = [
    wm.KernelRidge(),
    wm.KernelRidge(kernel="rbf", gamma="scale", fit_intercept=True),
    wm.KernelRidge(kernel="precomputed"),
    wm.KernelRidgeClassifier(),
    wm.KernelRidgeCV(),
    wm.KernelRidgeClassifierCV(kernel="rbf", fit_intercept=True),
    wm.KernelNeighborsClassifier(),
    wm.KernelNeighborsRegressor(weights="distance"),
    wm.KernelPCA(),
    wm.KernelPCA(2, kernel="rbf"),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)
