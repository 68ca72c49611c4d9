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


def expected_failures(estimator):
    if not hasattr(estimator, "alphas"):
        return {}
    reason = "a row is left out whole, whereas a repeated row would leave its copies in"
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)
