"""The kernel support vector classifiers."""

import functools
import math
from dataclasses import KW_ONLY

import numpy as np

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.calibration import Calibration
from widemargin.models.svm import parameters as common
from widemargin.models.svm.classifier import SupportVectorClassifier
from widemargin.models.svm.duplicates import Duplicates
from widemargin.models.svm.fits import Fit, Reduce, fit_jointly, fit_pairs, fit_rests
from widemargin.models.svm.probabilities import Calibrator
from widemargin.protocol import shared
from widemargin.protocol.estimator import HasCost, declared
from widemargin.protocol.kernel_estimator import TakesLandmarks
from widemargin.runtime.errors import InputError
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import Stop


@declared
class SVC(SupportVectorClassifier, TakesLandmarks, HasCost):
    """Support vector classifier, with scikit-learn's parameters and attributes.

    Each two-class problem minimises `|w|^2 / 2 + C * sum(weight * loss(y f(x)))`.

    Notes
    -----
    `C=inf` raises `NotSeparableError` if there is no hard margin. "crammer_singer" ignores `loss`,
    and always penalises its intercept.

    With `n_landmarks`, those rows become the support vectors, and `dual_coef_` has a line for each
    output. The fit stops at a relative duality gap of `tol / 10`, and `max_iter` counts Newton
    steps. Under `warm_start`, an exact fit can start from one on landmarks.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.SVC(C=10).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    >>> model.certificate_.converged
    True
    """

    _: KW_ONLY
    C: shared.CostOrHardMargin = 1.0
    multi_class: shared.MultiClass = "ovo"
    loss: shared.HingeLoss = "hinge"
    fit_intercept: shared.FitIntercept = True
    penalize_intercept: shared.PenalizeIntercept = False
    n_landmarks: shared.NLandmarks = None

    def _is_one_vs_one(self) -> bool:
        return self.multi_class == "ovo"

    def _has_free_intercept(self) -> bool:
        is_penalised = self.penalize_intercept or self.multi_class == "crammer_singer"
        return bool(self.fit_intercept) and not is_penalised

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.multi_class != "ovo" and self.decision_function_shape == "ovo":
            raise InputError("decision_function_shape='ovo' needs multi_class='ovo'.")
        if self.multi_class == "crammer_singer" and math.isinf(self.C):
            raise InputError("C=inf is not supported with multi_class='crammer_singer'.")

    def _checked_kernel(self) -> Kernel:
        kernel = super()._checked_kernel()
        if kernel.definiteness is Definiteness.CONDITIONAL and not self._has_free_intercept():
            raise InputError(
                f"{kernel!r} is a valid kernel only with a free intercept. Use one, or a positive "
                "definite kernel: additive_chi2 stands in for neg_chi2."
            )
        is_squared = self.loss == "squared_hinge" and self.multi_class != "crammer_singer"
        if kernel.definiteness is Definiteness.INDEFINITE and (is_squared or math.isinf(self.C)):
            raise InputError(
                f"{kernel!r} is indefinite, so the problem has no solution with "
                "loss='squared_hinge' or C=inf. Use the hinge and a finite C."
            )
        return kernel

    def _not_on_gpu(self, kernel: Kernel) -> dict[str, bool]:
        is_joint = self.multi_class == "crammer_singer"
        return {"multi_class='crammer_singer'": is_joint, "C=inf": math.inf == self.C}

    def _fit_classes(
        self,
        matrix: KernelMatrix,
        codes: np.ndarray,
        count: int,
        costs: np.ndarray,
        effort: Effort,
        guess: np.ndarray | None,
    ) -> Fit:
        if self.multi_class == "crammer_singer":
            return fit_jointly(matrix, codes, count, costs, effort, guess, bool(self.fit_intercept))
        solve = fit_pairs if self.multi_class == "ovo" or count == 2 else fit_rests
        if (duplicates := Duplicates.among(matrix, codes, costs)) is not None:
            costs = duplicates.merged(costs)
            guess = None if guess is None else duplicates.merged(guess)
        fit = solve(matrix, codes, count, costs, effort, guess, self._growth(), self._reduce())
        if duplicates is None:
            return fit
        return duplicates.spread(fit, evenly=self.loss != "hinge" and math.isfinite(self.C))

    def _calibrate(self, calibrator: Calibrator) -> tuple[Calibration, set[Stop]]:
        if self.multi_class == "crammer_singer":
            return calibrator.jointly(bool(self.fit_intercept))
        if self.multi_class == "ovo" or len(calibrator.present) == 2:
            return calibrator.pairs(self._reduce())
        return calibrator.rests(self._reduce())

    def _reduce(self) -> Reduce:
        return functools.partial(
            reductions.classifier,
            squared=self.loss == "squared_hinge",
            intercept_penalty=float(self.penalize_intercept) if self.fit_intercept else math.inf,
        )


@declared
class NuSVC(SupportVectorClassifier):
    """The one-vs-one `SVC` with `nu` in place of C.

    `nu` holds for each pair of classes, and class weights count as row weights.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.NuSVC(nu=0.2).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    _: KW_ONLY
    nu: common.Nu = 0.5

    def _fit_classes(
        self,
        matrix: KernelMatrix,
        codes: np.ndarray,
        count: int,
        costs: np.ndarray,
        effort: Effort,
        guess: np.ndarray | None,
    ) -> Fit:
        reduce = functools.partial(reductions.nu_classifier, nu=float(self.nu))
        return fit_pairs(matrix, codes, count, costs, effort, guess, reduce=reduce)

    def _calibrate(self, calibrator: Calibrator) -> tuple[Calibration, set[Stop]]:
        return calibrator.pairs(reductions.classifier, float(self.nu))
