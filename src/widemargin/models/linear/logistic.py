"""Logistic regression, binary and multinomial."""

import math
import warnings
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning

from widemargin.models.linear.base import LinearClassifier, SparseCoefficients, costs_of
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.inputs import check_features, check_labels
from widemargin.protocol.parameters import check_choice, check_flags, check_number, is_left_out
from widemargin.protocol.partitions import by_partition
from widemargin.runtime.errors import InputError
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Intercept, LinearProblem

_SOLVERS = (
    *("auto", "lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)
_SEPARABLE = (
    "A hyperplane separates the classes, so without a penalty the weights have no finite optimum; "
    "they were stopped where the loss is negligible. Use a finite C."
)


class LogisticRegression(SparseCoefficients, LinearClassifier):
    """Minimises `(1 - l1_ratio) |w|^2 / 2 + l1_ratio |w|_1` plus `C` times the summed log loss.

    With more than two classes the loss is the multinomial one.

    Args:
        penalty: Leave it to `l1_ratio` and `C`, or give "l2", "l1", "elasticnet" or None.
        C: The cost of the loss. `inf` is no penalty.
        alpha: 1 / C, which is how scikit-learn has it since 1.10. Give only one of the two.
        l1_ratio: 0 is the L2 penalty, 1 the L1, and anything between the elastic net.
        solver: A hint, except that "liblinear" penalises the intercept, which is otherwise free.
        intercept_scaling: A penalised intercept is the weight of a feature with this value.

    The other parameters, and the attributes `coef_`, `intercept_`, `certificate_`, `classes_`,
    `class_prior_` and `n_iter_`, are as in `LinearSVC`.
    """

    alpha: float = 1.0  # for pickles of earlier releases

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.max_time = max_time

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._fitting(X, y, sample_weight) as (X, y, sample_weight):
            check_choice("solver", self.solver, _SOLVERS)
            if not is_left_out(self.dual):
                check_flags(self, "dual")
            C = self._cost()
            l2, l1 = self._penalties(C)
            X = check_features(self, X, reset=True)
            labels = check_labels(y, X.shape[0], sample_weight, self.class_weight)
            present, targets = self._encode(labels)
            costs = costs_of(C if l2 or l1 else 1.0, labels.weights)
            loss = Loss.LOGISTIC if len(present) == 2 else Loss.MULTINOMIAL
            intercept = self._intercept(self.solver == "liblinear" and bool(l2 or l1))
            solution = self._solve(LinearProblem(X, targets, costs, loss, l2, l1, **intercept))
            if loss is Loss.MULTINOMIAL and intercept["intercept"] is Intercept.FREE:
                solution.intercept[:] -= solution.intercept.mean()  # only differences matter
            self._keep(solution, present, share=0.5)
        one_mistake = math.log(2) * costs[costs > 0].min()
        if not (l2 or l1) and solution.certificate.primal < one_mistake:
            warnings.warn(_SEPARABLE, ConvergenceWarning, stacklevel=2)
        else:
            warn_if_stopped(self, [solution.stop], solution.certificate)
        return self

    @by_partition
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return softmax(self._logits(X), axis=1)

    @by_partition
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _cost(self) -> float:
        """C, whether it was given as that or as alpha."""
        C = 1.0 if is_left_out(self.C) else self.C
        check_number("C", C, above=0, infinite=True)
        check_number("alpha", self.alpha, at_least=0)
        if self.alpha == 1:
            return C
        if C != 1:
            raise InputError(f"Give C or alpha, which is 1 / C; got both, {C} and {self.alpha}.")
        return 1 / float(self.alpha) if self.alpha else math.inf

    def _penalties(self, C: float) -> tuple[float, float]:
        """The factors of the L2 and the L1 term."""
        if not is_left_out(self.penalty):
            check_choice("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1, optional=True)
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
        given = float(self.l1_ratio or 0)
        ratio = {"l2": 0.0, "l1": 1.0, None: 0.0}.get(self.penalty, given)
        if given not in (0, ratio):
            warnings.warn(f"penalty={self.penalty!r} overrides l1_ratio={given}.", stacklevel=3)
        if self.penalty is None and C not in (1, math.inf):
            warnings.warn(f"penalty=None overrides C={C}.", stacklevel=3)
        return (0.0, 0.0) if self.penalty is None or math.isinf(C) else (1 - ratio, ratio)

    def _iterations(self, count: int, outputs: int) -> Any:
        return np.array([count], np.int32)
