"""The kernel support vector classifiers."""

import functools
import math
from typing import Any

import numpy as np

from widemargin.kernels.base import Definiteness, Kernel
from widemargin.kernels.matrix import KernelMatrix
from widemargin.models.calibration import Calibration
from widemargin.models.svm_classifier import SupportVectorClassifier
from widemargin.models.svm_duplicates import Duplicates
from widemargin.models.svm_fits import Fit, Reduce, fit_jointly, fit_pairs, fit_rests
from widemargin.models.svm_probabilities import Calibrator
from widemargin.protocol.parameters import check_choice, check_flags, check_number
from widemargin.runtime.errors import InputError
from widemargin.solvers.kernel import reductions
from widemargin.solvers.kernel.problem import Effort
from widemargin.solvers.solution import Stop


class SVC(SupportVectorClassifier):
    """Support vector classifier, with scikit-learn's parameters and attributes.

    Each two-class problem minimises `|w|^2 / 2 + C * sum(weight * loss(y f(x)))`.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin violation, as in LIBSVM. `inf` asks for a hard margin, and raises
        `NotSeparableError` if there is none.
    kernel : str, Kernel or callable, default="rbf"
        A name, an object from `widemargin.kernels`, "precomputed", or a function `f(A, B)` that
        returns a block. A function also takes lists of any objects.
    degree, gamma, coef0
        For a kernel given by name. `gamma` is a number, "scale" or "auto".
    shrinking : bool, default=True
        Set aside rows that look settled. It changes the time, and not the optimum.
    probability : bool, default=False
        Also fit `predict_proba`, to out-of-fold scores. It does not change `predict`.
    tol : float, default=1e-3
        The KKT violation at which to stop, as in LIBSVM, once the duality gap is below 0.05.
    cache_size : float, optional
        Megabytes of kernel values for the whole fit. By default, 30% of the available memory.
    class_weight : dict or "balanced", optional
    verbose : bool, default=False
        Show progress on stderr.
    max_iter : int, default=-1
        A limit on the two-variable steps of each pair; -1 is at least ten million.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
    break_ties : bool, default=True
        Predict the class of the highest score. False gives a tied vote to the first class.
    random_state : int or RandomState, optional
        Seeds the folds behind the probabilities, and the landmarks. None is a fixed seed.
    multi_class : {"ovo", "ovr", "crammer_singer"}, default="ovo"
        One problem for each pair of classes, for each class, or for all at once. The last ignores
        `loss`, and always penalises its intercept.
    loss : {"hinge", "squared_hinge"}, default="hinge"
    fit_intercept : bool, default=True
    penalize_intercept : bool, default=False
        Add `b^2 / 2` to the objective, as LIBLINEAR does.
    n_landmarks : int, optional
        Find the best model in the span of this many rows, in time that is linear in the data.
        They become the support vectors, and `dual_coef_` has a line for each output. The fit
        stops at a relative duality gap of `tol / 10`, and `max_iter` counts Newton steps.
    n_jobs : int, optional
        Threads. By default, all the cores that this process may use.
    max_time : float, optional
        Seconds after which to stop, with a warning and a usable model.
    warm_start : bool, default=False
        Start from the last fit, if it had the same classes and number of rows. An exact fit can
        start from one on landmarks.
    precision : {"auto", "float32", "float64"}, default="auto"
        Of the kernel values. "auto" uses float32 where a check in float64 shows it to be enough.
    device : str, default="cpu"
        "cuda" or "cuda:N" fits and predicts on a GPU, through CuPy or PyTorch. `cache_size` is
        then of its memory, and by default half of what the data leaves free.

    Attributes
    ----------
    certificate_ : Certificate
        The primal and dual objectives, their relative gap, and whether the fit converged.
    kernel_ : Kernel
        The kernel, with `gamma` worked out.
    margin_ : float
        For two classes, `1 / |w|`: the distance from the boundary to the margin.
    calibration_ : Sigmoids, Softmax or None
        What turns scores into probabilities.
    class_prior_ : ndarray
        Each class's share of the weight, class weights included. The probabilities assume it.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_,
    n_iter_, probA_, probB_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    n_landmarks: int | None = None  # for pickles of earlier releases

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        multi_class: str = "ovo",
        loss: str = "hinge",
        fit_intercept: bool = True,
        penalize_intercept: bool = False,
        n_landmarks: int | None = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.penalize_intercept = penalize_intercept
        self.n_landmarks = n_landmarks
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.precision = precision
        self.device = device

    def _is_one_vs_one(self) -> bool:
        return self.multi_class == "ovo"

    def _has_free_intercept(self) -> bool:
        is_penalised = self.penalize_intercept or self.multi_class == "crammer_singer"
        return bool(self.fit_intercept) and not is_penalised

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("C", self.C, above=0, infinite=True)
        check_choice("multi_class", self.multi_class, ("ovo", "ovr", "crammer_singer"))
        check_choice("loss", self.loss, ("hinge", "squared_hinge"))
        check_flags(self, "fit_intercept", "penalize_intercept")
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


class NuSVC(SupportVectorClassifier):
    """The one-vs-one classifier with `nu` in place of C. Everything else is as in `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. For each pair of classes, at most this share of the weight violates the margin,
        and at least this share is on support vectors. Class weights count as row weights.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        device: str = "cpu",
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.precision = precision
        self.device = device

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("nu", self.nu, above=0, at_most=1)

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
