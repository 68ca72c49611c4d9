"""From an SVM's scores to probabilities: sigmoids on pairs of classes, or one softmax."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.models.voting import class_pairs
from widemargin.protocol.estimator import WeightedClassifier
from widemargin.protocol.partitions import by_partition
from widemargin.protocol.state import SavedState, fitted
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.errors import InputError
from widemargin.solvers.calibration import couple, fit_sigmoid, fit_softmax

_DECIDED = -50.0  # A of a pair with a class of no weight, whose score is always 1 or -1


@dataclass(frozen=True)
class Sigmoids:
    """LIBSVM's calibration, for two classes or for one-vs-one.

    With f a pair's score, positive for its first class, P(first | either) = 1 / (1 + exp(A f + B)).
    With two classes, f is minus `decision_function`.

    Attributes:
        A, B: LIBSVM's probA and probB, for the pairs (0, 1), (0, 2), ..., (1, 2), ...
        present: For each class, whether it had weight. The others have probability 0.
    """

    A: np.ndarray
    B: np.ndarray
    present: np.ndarray

    @classmethod
    def unfitted(cls, present: np.ndarray) -> "Sigmoids":
        pairs = len(present) * (len(present) - 1) // 2
        return cls(np.full(pairs, _DECIDED), np.zeros(pairs), present)

    def fit_pair(
        self, pair: int, scores: np.ndarray, is_first: np.ndarray, weights: np.ndarray
    ) -> None:
        slope, offset = fit_sigmoid(scores, is_first, weights)
        self.A[pair], self.B[pair] = -slope, -offset

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """From a model's outputs: one that is positive for the second class, or one per pair."""
        if len(self.present) == 2:
            return expit((self.B - self.A * outputs) * [-1, 1])
        logits, count = -self.B - self.A * outputs, int(self.present.sum())
        if count == len(self.present):
            return couple(expit(logits), count)
        logits = logits[:, self.present[class_pairs(len(self.present))].all(axis=1)]
        result = np.zeros((len(outputs), len(self.present)))
        result[:, self.present] = (
            couple(expit(logits), count) if count > 2 else expit(logits * [1, -1])
        )
        return result


@dataclass(frozen=True)
class Softmax:
    """For one score per class: softmax(slope * scores + offsets), over the classes `present`."""

    slope: float
    offsets: np.ndarray
    present: np.ndarray

    @classmethod
    def fitted(
        cls, scores: np.ndarray, codes: np.ndarray, weights: np.ndarray, present: np.ndarray
    ) -> "Softmax":
        """`scores` has a column for each class that is present, and `codes` counts those."""
        offsets = np.zeros(len(present))
        slope, offsets[present] = fit_softmax(scores, codes, weights)
        return cls(float(slope), offsets, present)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(np.where(self.present, self.slope * outputs + self.offsets, -np.inf), axis=1)


Calibration = Sigmoids | Softmax


def _asks_for_probabilities(model: "Calibrated") -> bool:
    if not model._wants_probabilities():
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Calibrated(WeightedClassifier):
    """The `probability` parameter of an SVM classifier."""

    calibration_: Calibration | None = fitted("What turns scores into probabilities.")

    @available_if(_asks_for_probabilities)
    @by_partition
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, in the order of `classes_`.

        Its largest need not be the class that `predict` gives, which follows the scores. To decide
        from probabilities, use `CostSensitiveClassifier`.
        """
        check_is_fitted(self)
        if self.calibration_ is None:
            raise InputError("This model was fitted with probability=False. Fit it again.")
        return self._probabilities(X, self.calibration_)

    @available_if(_asks_for_probabilities)
    @by_partition
    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> np.ndarray:
        """LIBSVM's probA for each pair of classes. Empty unless there are such sigmoids."""
        check_is_fitted(self)
        return self.calibration_.A if isinstance(self.calibration_, Sigmoids) else np.empty(0)

    @property
    def probB_(self) -> np.ndarray:
        """LIBSVM's probB for each pair of classes. Empty unless there are such sigmoids."""
        check_is_fitted(self)
        return self.calibration_.B if isinstance(self.calibration_, Sigmoids) else np.empty(0)

    def _probabilities(self, X: ArrayLike, calibration: Calibration) -> np.ndarray:
        raise NotImplementedError

    def _wants_probabilities(self) -> bool:
        """scikit-learn's default is the word "deprecated"."""
        return not isinstance(self.probability, str) and bool(self.probability)

    def _fold_seed(self) -> int:
        return int(check_random_state(self.random_state or 0).randint(2**31 - 1))

    def _export_state(self) -> dict[str, Any]:
        state = super()._export_state()
        match self.calibration_:
            case Sigmoids(A, B, present):
                state |= {"prob_a": A, "prob_b": B, "prob_classes": present}
            case Softmax(slope, offsets, present):
                state |= {"prob_slope": slope, "prob_offsets": offsets, "prob_classes": present}
        return state

    def _import_calibration(self, state: SavedState, is_pairwise: bool) -> None:
        """`prob_classes` may be left out where every class had weight."""
        count, self.calibration_ = len(self.classes_), None
        present = np.ones(count, np.bool_)
        if "prob_classes" in state:
            present = state.array("prob_classes", (count,), "b")
            state.require(present.sum() >= 2, "fewer than two classes have probabilities")
        if "prob_a" in state:
            state.require(is_pairwise or count == 2, "it has sigmoids but no pairs of classes")
            shape = (count * (count - 1) // 2,)
            A, B = state.array("prob_a", shape), state.array("prob_b", shape)
            self.calibration_ = Sigmoids(A, B, present)
        elif "prob_slope" in state:
            slope = state.value("prob_slope", float)
            state.require(not is_pairwise and count > 2, "it has a softmax but no class scores")
            state.require(0 < slope < np.inf, "its softmax has no valid slope")
            self.calibration_ = Softmax(slope, state.array("prob_offsets", (count,)), present)
