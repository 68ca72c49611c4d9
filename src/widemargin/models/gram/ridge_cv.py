"""Kernel ridge models that choose alpha by exact leave-one-out."""

from typing import Any

import numpy as np

from widemargin.kernels.copies import find_copies
from widemargin.models.gram.ridge import RidgeClassification, RidgeModel, RidgeRegression, Targets
from widemargin.protocol.parameters import check_flags, check_number, store_arguments
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_table
from widemargin.runtime.progress import Monitor
from widemargin.solvers.gram.leave_one_out import chosen_solution, leave_one_out
from widemargin.solvers.gram.operator import GramOperator
from widemargin.solvers.gram.ridge import Effort
from widemargin.solvers.solution import Solution


class _LeaveOneOut(RidgeModel):
    alphas: Any
    store_cv_results: bool
    alpha_per_target = False
    alpha_: Any
    best_score_: Any

    def _solve(self, gram: GramOperator, targets: Targets, monitor: Monitor) -> Solution:
        check_flags(self, "store_cv_results", "alpha_per_target")
        alphas = self._checked_alphas()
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
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results:
            self.cv_results_ = errors[:, 0] if targets.is_flat else errors
        choices = np.broadcast_to(choices, len(targets.values))
        return chosen_solution(gram, targets.values, alphas, path, choices, effort.tol)

    def _checked_alphas(self) -> np.ndarray:
        alphas = np.ravel(self.alphas).tolist()
        if not alphas:
            raise InputError("alphas is empty; give at least one value above 0.")
        for alpha in alphas:
            check_number("Each of alphas", alpha, above=0)
        return np.array(alphas, np.float64)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "alpha": np.atleast_1d(self.alpha_),
            "best_score": np.atleast_1d(self.best_score_),
            "cv_results": getattr(self, "cv_results_", None),
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        alpha = state.array("alpha", (None,))
        score = state.array("best_score", alpha.shape)
        self.alpha_, self.best_score_ = (x.item() if len(x) == 1 else x for x in (alpha, score))
        if state.value("cv_results", object) is not None:
            self.cv_results_ = state.value("cv_results", np.ndarray)


class KernelRidgeCV(_LeaveOneOut, RidgeRegression):
    """`KernelRidge`, with the alpha that has the least squared error under exact leave-one-out.

    A row is left out whole, whatever its weight, and with its copies. The fit works in float64 and
    holds up to three matrices of the Gram matrix's size; by default it may use all the available
    memory for them.

    Parameters
    ----------
    alphas : array of floats above 0, default=(0.1, 1.0, 10.0)
        Beyond eight, more values cost next to nothing.
    alpha_per_target : bool, default=False
    store_cv_results : bool, default=False
    The others are as in `KernelRidge`.

    Attributes
    ----------
    alpha_ : float, or array of shape (targets,)
    best_score_ : float, or array of shape (targets,)
        Minus the mean of `cv_results_` at `alpha_`.
    cv_results_ : array of shape (rows, alphas) or (rows, targets, alphas)
        With `store_cv_results`: each row's squared error when it is left out, times its weight.
        NaN for the alphas that `max_time` cut off.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        alpha_per_target: bool = False,
        store_cv_results: bool = False,
        tol: float = 1e-6,
        cache_size: float | None = None,
        precision: str = "auto",
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())


class KernelRidgeClassifierCV(_LeaveOneOut, RidgeClassification):
    """`KernelRidgeClassifier`, with alpha chosen as in `KernelRidgeCV`.

    The criterion is the squared error on the targets of +1 and -1, over all classes.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        class_weight: Any = None,
        store_cv_results: bool = False,
        tol: float = 1e-6,
        cache_size: float | None = None,
        precision: str = "auto",
        n_jobs: int | None = None,
        max_time: float | None = None,
        verbose: bool | int = False,
    ) -> None:
        store_arguments(locals())
