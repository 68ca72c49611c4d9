"""Kernel ridge models that choose alpha by exact leave-one-out."""

from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np

from widemargin.kernels.copies import find_copies
from widemargin.models.gram.ridge import RidgeClassification, RidgeModel, RidgeRegression, Targets
from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_table
from widemargin.runtime.progress import Monitor
from widemargin.solvers.gram.leave_one_out import chosen_solution, leave_one_out
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.gram.ridge import Effort
from widemargin.solvers.solution import Solution

_Alphas = Annotated[
    float | ArrayLike,
    Bounds(above=0, each=True),
    "The penalties to try. Beyond eight, more cost next to nothing.",
]
_StoreResults = Annotated[bool, "Keep `cv_results_`."]


@declared
class _LeaveOneOut(RidgeModel):
    alphas: _Alphas = (0.1, 1.0, 10.0)
    _: KW_ONLY
    store_cv_results: _StoreResults = False

    alpha_per_target = False

    alpha_: np.ndarray | float = fitted("The chosen penalty, or one for each target.")
    best_score_: np.ndarray | float = fitted("Minus the mean of `cv_results_` at `alpha_`.")
    cv_results_: np.ndarray = saved(
        "cv_results",
        "Each row's squared error when it is left out, times its weight: (rows, alphas) or (rows, "
        "targets, alphas). NaN for the alphas that `max_time` cut off.",
        if_unset="null",
    )

    def _solve(self, gram: GramOperator, targets: Targets, monitor: Monitor) -> Solution:
        alphas = np.array(self.alphas, np.float64).ravel()
        if not len(alphas):
            raise InputError("alphas is empty; give at least one value above 0.")
        if gram.size < 2:
            raise InputError("Leave-one-out needs two rows with weight, but there is 1 sample.")
        effort = Effort(float(self.tol), self.precision, self._memory(must_fit=True), monitor)
        require_table(targets.values.size, len(alphas), 32, "Try fewer alphas")
        firsts = find_copies(gram.matrix.X, targets.weights, gram.matrix.kernel)
        path = leave_one_out(gram, targets.values, firsts, alphas, effort)
        errors = np.zeros((*targets.values.T.shape, len(alphas)))
        errors[:, :, len(path.misses) :] = np.nan
        with np.errstate(over="ignore", invalid="ignore"):
            errors[gram.rows, :, : len(path.misses)] = np.square(gram.roots * path.misses).T
            means = errors.mean(axis=0)
        means = means if self.alpha_per_target else means.mean(axis=0, keepdims=True)
        if not np.isfinite(means).any(axis=1).all():
            raise InputError("The leave-one-out errors overflow. Rescale the features and y.")
        choices = np.nanargmin(means, axis=1)
        self.alpha_, self.best_score_ = alphas[choices], -np.nanmin(means, axis=1)
        if len(choices) == 1:
            self.alpha_, self.best_score_ = float(self.alpha_[0]), float(self.best_score_[0])
        self._forget("cv_results_")
        if self.store_cv_results:
            self.cv_results_ = errors[:, 0] if targets.is_flat else errors
        choices = np.broadcast_to(choices, len(targets.values))
        return chosen_solution(gram, targets.values, alphas, path, choices, effort.tol)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "alpha": np.atleast_1d(self.alpha_),
            "best_score": np.atleast_1d(self.best_score_),
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        alpha = state.array("alpha", (None,))
        score = state.array("best_score", alpha.shape)
        self.alpha_, self.best_score_ = (x.item() if len(x) == 1 else x for x in (alpha, score))


@declared
class KernelRidgeCV(_LeaveOneOut, RidgeRegression):
    """`KernelRidge`, with the alpha that has the least squared error under exact leave-one-out.

    A row is left out whole, whatever its weight, and with its copies. The fit works in float64 and
    holds up to three matrices of the Gram matrix's size; by default it may use all the available
    memory for them.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 4]
    >>> model = wm.KernelRidgeCV([0.01, 1, 100]).fit(X, y)
    >>> model.predict([[2]]).round(1)
    array([2.])
    >>> model.alpha_
    0.01
    """

    _: KW_ONLY
    alpha_per_target: Annotated[bool, "Choose an alpha for each target."] = False


@declared
class KernelRidgeClassifierCV(_LeaveOneOut, RidgeClassification):
    """`KernelRidgeClassifier`, with alpha chosen as in `KernelRidgeCV`.

    The criterion is the squared error on the targets of +1 and -1, over all classes.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.KernelRidgeClassifierCV(kernel="rbf").fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    _: KW_ONLY
    class_weight: shared.ClassWeight = None
