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
    wm.MetricKernelClassifier(max_rounds=1),
    wm.MetricKernelRegressor("full", max_rounds=1),
    wm.KernelPCA(),
    wm.KernelPCA(2, kernel="rbf"),
]


def expected_failures(estimator):
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    return dict.fromkeys(names * hasattr(estimator, "max_rounds"), "folds are dealt by position")


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)
