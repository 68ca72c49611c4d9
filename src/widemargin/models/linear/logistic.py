"""Logistic regression, binary and multinomial."""

import math
import warnings
from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning

from widemargin.models.linear import parameters as common
from widemargin.models.linear.base import SolvedClassifier, SparseCoefficients, costs_of
from widemargin.models.rows import rows_of
from widemargin.protocol import shared
from widemargin.protocol.convergence import warn_if_stopped
from widemargin.protocol.estimator import HasCost, declared
from widemargin.protocol.parameters import Bounds, LeftOut
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.runtime.errors import InputError
from widemargin.solvers.linear.losses import Loss
from widemargin.solvers.linear.problem import Intercept, LinearProblem

_Solver = Literal[
    "auto", "lbfgs", "liblinear", "sag", "saga",
    "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky",
]  # fmt: skip
_SEPARABLE = (
    "A hyperplane separates the classes, so without a penalty the weights have no finite optimum; "
    "they were stopped where the loss is negligible. Use a finite C."
)


@declared
class LogisticRegression(SparseCoefficients, SolvedClassifier, HasCost):
    """Minimises `(1 - l1_ratio) |w|^2 / 2 + l1_ratio |w|_1` plus `C` times the summed log loss.

    With more than two classes the loss is the multinomial one. scikit-learn has had `alpha` in
    place of `C` since 1.10.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.LogisticRegression().fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    >>> model.predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    penalty: Annotated[
        Literal["l2", "l1", "elasticnet"] | LeftOut | None,
        "Overrides `l1_ratio`; None overrides C.",
    ] = "deprecated"
    _: KW_ONLY
    C: Annotated[
        float | LeftOut, Bounds(above=0, infinite=True), "The price of the loss. inf is no penalty."
    ] = 1.0
    alpha: Annotated[float, Bounds(at_least=0), "1 / C. Give only one of the two."] = 1.0
    l1_ratio: common.L1Ratio = 0.0
    dual: Annotated[bool | LeftOut, "A hint. The solver is chosen by the data's shape."] = False
    intercept_scaling: common.InterceptScaling = 1
    class_weight: shared.ClassWeight = None
    solver: Annotated[_Solver, "A hint, except that 'liblinear' penalises the intercept."] = "lbfgs"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit to an array or sparse matrix X and labels y."""
        with self._checked_fit():
            C = self._cost()
            l2, l1 = self._penalties(C)
            rows = rows_of(self, X, y, sample_weight)
            labels = rows.labels(self.class_weight)
            present, targets = self._encode(labels)
            costs = costs_of(C if l2 or l1 else 1.0, labels.weights)
            loss = Loss.LOGISTIC if len(present) == 2 else Loss.MULTINOMIAL
            intercept = self._intercept(self.solver == "liblinear" and bool(l2 or l1))
            problem = LinearProblem(rows.X, targets, costs, loss, l2, l1, **intercept)
            solution = self._solve(rows, problem)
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
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return softmax(self._logits(X), axis=1)

    @by_partition
    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: ArrayLike) -> np.ndarray:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _cost(self) -> float:
        """C, whether it was given as that or as alpha."""
        C = 1.0 if isinstance(self.C, str) else self.C
        if self.alpha == 1:
            return C
        if C != 1:
            raise InputError(f"Give C or alpha, which is 1 / C; got both, {C} and {self.alpha}.")
        return 1 / float(self.alpha) if self.alpha else math.inf

    def _penalties(self, C: float) -> tuple[float, float]:
        """The factors of the L2 and the L1 term."""
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
        given = float(self.l1_ratio or 0)
        ratio = {"l2": 0.0, "l1": 1.0, None: 0.0}.get(self.penalty, given)
        if given not in (0, ratio):
            warnings.warn(f"penalty={self.penalty!r} overrides l1_ratio={given}.", stacklevel=3)
        if self.penalty is None and C not in (1, math.inf):
            warnings.warn(f"penalty=None overrides C={C}.", stacklevel=3)
        return (0.0, 0.0) if self.penalty is None or math.isinf(C) else (1 - ratio, ratio)

    def _iterations(self, count: int, outputs: int) -> np.ndarray:
        return np.array([count], np.int32)
