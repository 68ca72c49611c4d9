"""svm-train: its settings as one of our estimators, and the result as a LIBSVM model."""

import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import widemargin as wm
from widemargin.compat.folds import draw_folds
from widemargin.compat.predicting import predict
from widemargin.compat.problem import Problem
from widemargin.kernels.base import Kernel
from widemargin.kernels.catalogue import as_kernel
from widemargin.kernels.external import Precomputed
from widemargin.models.svm.base import SupportVectorMachine
from widemargin.runtime.errors import InputError
from widemargin.storage.export.parts import take_apart
from widemargin.storage.export.text_models import to_libsvm
from widemargin.storage.libsvm.svm_model import KERNELS, MARKS, TASKS, SvmModel

_ESTIMATORS = dict(zip(TASKS, (wm.SVC, wm.NuSVC, wm.OneClassSVM, wm.SVR, wm.NuSVR), strict=True))
_FOLDS_FOR_ERRORS = 5


@dataclass(frozen=True)
class Settings:
    """svm-train's options, at its defaults. A `gamma` of 0 is one over the highest index."""

    svm_type: int = 0
    kernel_type: int = 2
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    cache_size: float | None = None
    tol: float = 1e-3
    shrinking: bool = True
    probability: bool = False
    weights: dict[int, float] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return list(TASKS)[self.svm_type]

    @property
    def task(self) -> str:
        return TASKS[self.kind]

    def settled(self, problem: Problem) -> "Settings":
        """With what depends on the whole file worked out, so that every fold shares it."""
        if self.weights and self.kind != "c_svc":
            warnings.warn("-w applies only to C-SVC (-s 0), and is ignored.", stacklevel=2)
        elif unknown := sorted(set(self.weights) - set(problem.y.tolist())):
            for label in unknown:
                warnings.warn(f"class label {label} specified in weight is not found", stacklevel=2)
        return replace(self, gamma=self.gamma or 1 / max(1, problem.X.shape[1] - 1))


class Trained(NamedTuple):
    """The model, and the estimator behind it, which is None if there was one class only."""

    model: SvmModel
    estimator: SupportVectorMachine | None


def train(problem: Problem, settings: Settings) -> Trained:
    name = list(KERNELS)[settings.kernel_type].replace("polynomial", "poly")
    kernel = as_kernel(name, degree=settings.degree, gamma=settings.gamma, coef0=settings.coef0)
    X = problem.kernel_matrix() if isinstance(kernel, Precomputed) else problem.X
    labels, y = problem.classes() if settings.task == "classify" else (None, problem.y)
    if labels is not None and len(labels) == 1:
        return Trained(_one_label_model(settings, kernel, labels), None)
    estimator = _estimator(settings, kernel, labels).fit(X, y)
    model = replace(to_libsvm(take_apart(estimator), [], False)[0], labels=labels, base=0)
    if model.is_precomputed:
        model = replace(model, vectors=problem.positions()[model.vectors], base=1)
    if settings.probability and settings.task == "regress":
        model = replace(model, prob_a=np.array([_laplace_scale(problem, settings)]))
    if settings.probability and settings.task == "detect":
        model = replace(model, marks=_density_marks(estimator.decision_function(X)))
    return Trained(model, estimator)


def cross_validate(problem: Problem, settings: Settings, count: int) -> np.ndarray:
    """Each row's prediction by the model of the other folds."""
    rows, classifies = len(problem.y), settings.task == "classify"
    if rows < 2:
        raise InputError(f"{problem.name} has one row, and cross-validation needs two or more.")
    settings = replace(settings, probability=settings.probability and classifies)
    groups = problem.classes()[1] if classifies and count < rows else np.zeros(rows, np.intp)
    folds, predictions = draw_folds(groups, min(count, rows)), np.empty(rows)
    for place, fold in enumerate(folds):
        others = np.concatenate(folds[:place] + folds[place + 1 :])
        if not len(others):
            raise InputError(f"The classes of {problem.name} are too small for -v {count}.")
        if len(fold):
            model = train(problem[others], settings).model
            predictions[fold] = predict(model, problem[fold], settings.probability)[:, 0]
    return predictions


def _estimator(
    settings: Settings, kernel: Kernel, labels: np.ndarray | None
) -> SupportVectorMachine:
    estimator = _ESTIMATORS[settings.kind]()
    offered = vars(settings) | {"kernel": kernel, "break_ties": False, "random_state": 0}
    if settings.kind == "c_svc" and settings.weights and labels is not None:
        weights = [settings.weights.get(label, 1.0) for label in labels.tolist()]
        offered["class_weight"] = dict(enumerate(weights))
    return estimator.set_params(**{key: offered[key] for key in offered.keys() & vars(estimator)})


def _one_label_model(settings: Settings, kernel: Kernel, labels: np.ndarray) -> SvmModel:
    vectors = np.empty(0, np.intp) if isinstance(kernel, Precomputed) else sp.csr_matrix((0, 1))
    none = np.empty(0)
    sigmoids = (none, none) if settings.probability else (None, None)
    counts = np.zeros(1, np.int64)
    return SvmModel(
        settings.kind, kernel, vectors, np.empty((0, 0)), none, labels, counts, *sigmoids
    )


def _laplace_scale(problem: Problem, settings: Settings) -> float:
    """The mean held-out error, without those beyond five deviations of a first estimate."""
    errors = np.abs(problem.y - cross_validate(problem, settings, _FOLDS_FOR_ERRORS))
    return float(errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean())


def _density_marks(scores: np.ndarray) -> np.ndarray | None:
    """The middles of equally full bins, half on each side of 0 (Que and Lin, 2023)."""
    scores, half = np.sort(scores), MARKS // 2
    outside, inside = scores[scores < 0], scores[scores >= 0]
    if min(len(outside), len(inside)) < half:
        message = f"-b 1 needs {half} rows inside and {half} outside; there are no probabilities."
        warnings.warn(message, stacklevel=2)
        return None
    steps = np.arange(half)
    below, above = steps * len(outside) // half, (steps + 1) * len(inside) // half - 1
    edges = np.concatenate([outside[below], [0], inside[above]])
    return (edges[:-1] + edges[1:]) / 2
