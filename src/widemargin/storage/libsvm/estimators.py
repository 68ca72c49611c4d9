"""What `load` returns for a LIBSVM or LIBLINEAR file: an estimator that predicts as they do."""

from collections.abc import Callable
from typing import ClassVar, NoReturn

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.base import Kernel
from widemargin.protocol import shared
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.inputs import check_features
from widemargin.protocol.state import SavedState, fitted
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import issparse
from widemargin.storage.libsvm.models import TextModel, parse_text_model
from widemargin.storage.libsvm.svm_model import SvmModel


@declared
class ImportedModel(Estimator):
    """A model that LIBSVM or LIBLINEAR trained.

    Column 0 of X is feature `index_base_`. As in those tools, a sparse X may have any width.
    """

    _task: ClassVar[str]

    n_jobs: shared.NJobs = None

    model_: TextModel = fitted("The file's content.")
    index_base_: int = fitted("1, unless the support vectors have a feature 0.")
    min_features_: int = fitted("The columns that the model uses. A dense X needs at least these.")
    classes_: np.ndarray = fitted("The labels in the file's order, which need not be sorted.")
    kernel_: Kernel = fitted("The kernel of a LIBSVM model.")
    n_support_: np.ndarray = fitted("The support vectors of each class of a LIBSVM model.")

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> NoReturn:
        """Refused: the file does not say how the model was trained."""
        raise InputError(
            "A model from a LIBSVM or LIBLINEAR file cannot be fitted again, since the file does "
            "not hold C or the other settings. Fit a new SVC or LinearSVC."
        )

    def predict(self, X: ArrayLike) -> np.ndarray:
        """What the tool's own predictor gives without -b."""
        return self._evaluate(X, lambda scores: self.model_.decide(scores))

    def decision_values(self, X: ArrayLike) -> np.ndarray:
        """The scores in the tool's own order and sign, as (rows, outputs)."""
        return self._evaluate(X, lambda scores: scores)

    @property
    def file_parameters_(self) -> dict[str, str | float]:
        """What the file says of the kind of model."""
        return self.model_.parameters

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = "model_" in vars(self) and self.model_.is_precomputed
        return tags

    def _adopt(self, model: TextModel) -> None:
        self.model_, self.index_base_, self.min_features_ = model, model.base, model.width
        if model.task != "regress":
            self.classes_ = np.array([-1, 1]) if model.labels is None else model.labels
        if isinstance(model, SvmModel):
            self.kernel_, counts = model.kernel, model.per_class
            self.n_support_ = np.array([model.coef.shape[1]]) if counts is None else counts

    def _evaluate(self, X: ArrayLike, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        check_is_fitted(self)
        rows = check_features(self, X, reset=False)
        if not issparse(rows) and rows.shape[1] < self.model_.width:
            raise InputError(
                f"X has {rows.shape[1]:,} columns, but the model uses {self.model_.width:,}. If "
                "the rest are zero, pass X as a sparse matrix."
            )
        return self.model_.evaluate(rows, finish, self._threads)

    def _export_state(self) -> dict[str, np.ndarray]:
        """The tool's own text, so that one parser checks both kinds of file."""
        return {"text": np.frombuffer(b"".join(self.model_.text_blocks()), np.uint8)}

    def _import_state(self, state: SavedState) -> None:
        model = parse_text_model(state.array("text", (None,), "u").tobytes())
        state.require(model.task == self._task, "it holds another kind of model than it names")
        self._adopt(model)


def _has_probabilities(estimator: ImportedModel) -> bool:
    if not estimator.model_.has_probabilities:
        raise AttributeError("The model's file holds no probabilities.")
    return True


class ImportedClassifier(ClassifierMixin, ImportedModel):
    _task = "classify"

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """One score that is positive for `classes_[1]`, or each class's votes or score."""
        is_binary = len(self.classes_) == 2
        return self._evaluate(X, (lambda s: -s[:, 0]) if is_binary else self.model_.class_scores)

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """What the tool's own predictor gives with -b 1, in the order of `classes_`."""
        return self._evaluate(X, self.model_.probabilities)


class ImportedRegressor(RegressorMixin, ImportedModel):
    _task = "regress"


class ImportedOneClass(OutlierMixin, ImportedModel):
    _task = "detect"

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Positive inside the region, and negative outside."""
        return self.decision_values(X)[:, 0]


IMPORTED = (ImportedClassifier, ImportedRegressor, ImportedOneClass)


def as_estimator(model: TextModel) -> ImportedModel:
    estimator = next(cls for cls in IMPORTED if cls._task == model.task)()
    estimator._adopt(model)
    return estimator
