"""From examples of any kind to the rows that are tuned on, and the models worth trying on them."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.kernels.catalogue import as_kernel
from widemargin.models.svm.svr import SVR
from widemargin.preprocessing.steps import ColumnScaler, FileInput
from widemargin.protocol.types import KernelLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, issparse
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY, FAMILIES
from widemargin.train.plans.candidates import Candidate, Steps, candidate_for
from widemargin.train.plans.giveaways import warn_of_giveaways
from widemargin.train.plans.splitting import SplitPlan, plan_matrix
from widemargin.train.request import ModelOptions, SplitOptions

if TYPE_CHECKING:
    from widemargin.preprocessing.images.recipes import Collection

MOST_KERNEL_ROWS = 200_000  # beyond this, an exact kernel machine takes many minutes
_DENSE_ENOUGH = 0.25  # the share of non-zero values from which a dense copy costs little more
_NARROW = 100  # up to this many columns, a dense copy is small however many values are zero
_WIDE = 5000  # from this many sparse columns, as in text, a linear model may be the best
_MANY_CLASSES = 100  # beyond this, an SVM of every pair of them may not finish in time


@dataclass(frozen=True)
class Preparation:
    """What one kind of input needs before tuning.

    Attributes:
        examples: With X as the `fitted` steps leave it.
        candidate: Makes the candidate of a family, or raises `InputError` if that does not suit.
        suited: The families that `--model auto` tries, the likeliest first.
        fitted: Steps that use no labels, and were fitted once on all rows.
        split: What the folds keep apart, and why.
        roles: Those of a table's columns that are features.
        images, collection: What the rows were made from, if they describe images.
        fit: The last fit, where `examples.X` only stands in for what the `fitted` steps give.
            It also returns the examples, with the count of all the rows that it skipped.
    """

    examples: Examples
    candidate: Callable[[str], Candidate]
    suited: Sequence[str]
    split: SplitPlan
    fitted: Steps = ()
    roles: Mapping[str, str] | None = None
    images: np.ndarray | None = None
    collection: "Collection | None" = None
    fit: Callable[[Candidate], tuple[Pipeline, Examples]] | None = None

    @property
    def unit(self) -> str:
        return "row" if self.images is None else "image"


def prepare_matrix(
    examples: Examples, models: ModelOptions, splitting: SplitOptions
) -> Preparation:
    X, y = examples.matrix, examples.y
    conventions = FileInput(examples.index_base, examples.spellings or None).fit(X)

    def candidate(family: str) -> Candidate:
        found = candidate_for(family, examples.task, models)
        estimator = found.estimator
        scale = choose_scaling(X, found.kernel, models.scale)
        if FAMILIES[family].sees == "order" and models.scale == "auto":
            scale = "none"
        if found.tuned and found.kernel is not None:
            probe = clone(estimator)  # refuses now, by the file's own row numbers
            probe._checked_samples(probe._checked_kernel(), X, reset=True)
        if found.tuned and isinstance(estimator, SVR) and "tol" not in models.parameters:
            spread = y.std() if 1e-250 < y.std() < 1e250 else 1
            estimator.tol *= 10.0 ** round(math.log10(spread))  # it is in the target's units
        return found.replace(
            preprocessing=() if scale == "none" else (("scale", ColumnScaler(scale)),)
        )

    suited = ["svm"]
    has_many_classes = examples.task == CLASSIFY and len(examples.classes) > _MANY_CLASSES
    if X.shape[0] > MOST_KERNEL_ROWS:  # the SVM may end on landmarks, which wide rows defeat
        suited = ["linear"] if X.shape[1] >= _WIDE else ["linear", "svm"]
    elif has_many_classes or (sp.issparse(X) and X.shape[1] >= _WIDE):
        suited = ["linear", "svm"]
    checked = dataclasses.replace(examples, X=conventions.transform(X))
    checked, split = plan_matrix(checked, splitting)
    if models.parameters.get("kernel") != "precomputed":
        warn_of_giveaways(checked)
    return Preparation(checked, candidate, suited, split, (("input", conventions),))


def choose_scaling(X: Matrix, kernel: KernelLike | None, scale: str) -> str:
    """Settle "auto" for a matrix."""
    if (settled := scaling_for_kernel(kernel, scale)) in ("none", scale) and settled != "auto":
        return settled
    values = X.data if issparse(X) else X
    if _already_scaled(values):
        return "none"
    sparse = X.shape[1] > _NARROW and np.count_nonzero(values) < _DENSE_ENOUGH * np.prod(X.shape)
    return "maxabs" if settled == "maxabs" or sparse else "standard"


def scaling_for_kernel(kernel: KernelLike | None, scale: str) -> str:
    """Settle "auto" if the kernel does, and refuse a scaling that would spoil its input."""
    if kernel == "precomputed":
        if scale not in ("auto", "none"):
            raise InputError('A precomputed kernel matrix cannot be scaled. Use `scale="none"`.')
        return "none"
    if kernel == "angular":
        if scale not in ("auto", "none"):
            warnings.warn("Scaled angles no longer repeat every full turn.", stacklevel=2)
        return "none" if scale == "auto" else scale
    if kernel is None or not as_kernel(kernel).needs_nonnegative:
        return scale
    if scale in ("standard", "minmax"):
        raise InputError(
            f'`scale="{scale}"` makes values negative, which the {kernel} kernel cannot take. '
            'Use `scale="maxabs"` or none.'
        )
    return "maxabs" if scale == "auto" else scale


def _already_scaled(values: np.ndarray) -> bool:
    """Values that fill a fair part of [-1, 1] are indicators, frequencies or someone's scaling."""
    largest = max(-float(values.min(initial=0)), float(values.max(initial=0)))
    return largest == 0 or 0.1 <= largest <= 1 + 1e-6
