"""A LIBLINEAR model as its file has it, and LIBLINEAR's own rules for predicting from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix
from widemargin.storage.libsvm import text

LOGISTIC = ("L2R_LR", "L2R_LR_DUAL", "L1R_LR")
_HINGE = ("L2R_L2LOSS_SVC_DUAL", "L2R_L2LOSS_SVC", "L2R_L1LOSS_SVC_DUAL", "L1R_L2LOSS_SVC")
_REGRESSION = ("L2R_L2LOSS_SVR", "L2R_L2LOSS_SVR_DUAL", "L2R_L1LOSS_SVR_DUAL")
TASKS = {
    **dict.fromkeys((*LOGISTIC, *_HINGE, "MCSVM_CS"), "classify"),
    **dict.fromkeys(_REGRESSION, "regress"),
    "ONECLASS_SVM": "detect",
}

_KEYS = ("solver_type", "nr_class", "label", "nr_feature", "bias", "rho")
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True, eq=False)
class LiblinearModel:
    """The scores are `X @ weights + intercepts`.

    Attributes:
        weights: (features, outputs). With two classes, the first output is positive for the first
            label; only Crammer-Singer has a second, which plays no part.
        labels: In the file's order.
    """

    kind: str
    weights: np.ndarray
    intercepts: np.ndarray
    labels: np.ndarray | None = None

    base = 1
    is_precomputed = False

    @property
    def task(self) -> str:
        return TASKS[self.kind]

    @property
    def width(self) -> int:
        return len(self.weights)

    @property
    def parameters(self) -> dict[str, str | float]:
        return {"solver_type": self.kind}

    @property
    def has_probabilities(self) -> bool:
        return self.kind in LOGISTIC

    def evaluate(
        self, X: Matrix, finish: Callable[[np.ndarray], np.ndarray], threads: int
    ) -> np.ndarray:
        """`finish(scores)`. Columns that the model lacks have no weight."""
        with np.errstate(over="ignore", invalid="ignore"):
            scores = X[:, : self.width] @ self.weights[: X.shape[1]] + self.intercepts
        if not np.isfinite(scores).all():
            raise InputError("X is so large that the scores overflow.")
        return finish(scores)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        if self.labels is None:
            return scores[:, 0] if self.task == "regress" else np.where(scores[:, 0] > 0, 1, -1)
        is_binary = len(self.labels) == 2
        return self.labels[(scores[:, 0] <= 0).astype(np.intp) if is_binary else scores.argmax(1)]

    def class_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Each class's probability against the rest, scaled to add up to 1."""
        is_binary = self.labels is not None and len(self.labels) == 2
        logs = -np.logaddexp(0, np.hstack([-scores, scores]) if is_binary else -scores)
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def text_blocks(self) -> Iterator[bytes]:
        detects = self.task == "detect"
        has_bias = bool(self.intercepts.any()) and not detects
        header: dict[str, ArrayLike | None] = {
            **self.parameters,
            "nr_class": 2 if self.labels is None else len(self.labels),
            "label": self.labels,
            "nr_feature": self.width,
            "bias": 1 if has_bias else -1,
            "rho": -self.intercepts if detects else None,
        }
        yield text.header_text(header.items(), "w")
        outputs = len(self.intercepts)
        blocks = [self.weights[rows] for rows in spans(self.width, 1 + _BLOCK_VALUES // outputs)]
        for block in [*blocks, self.intercepts[None]] if has_bias else blocks:
            form = (b"%r " * outputs + b"\n") * len(block)
            yield (form % tuple((block + 0.0).ravel().tolist())).replace(b".0 ", b" ")


def parse_liblinear_model(content: bytes) -> LiblinearModel:
    lines = text.numbered_lines(content)
    header = text.Header(lines, _KEYS, "w")
    kind = header.choice("solver_type", TASKS)
    classifies = TASKS[kind] == "classify"
    count = header.integer("nr_class", *((1, MAX_CLASSES) if classifies else (2, 2)))
    labels = header.labels(count) if classifies else None
    width, bias = header.integer("nr_feature", 0), header.number("bias")
    outputs = 1 if count == 2 and kind != "MCSVM_CS" else count
    body = [(number, line.split()) for number, line in lines]
    text.check_count(body, width + (bias >= 0), "lines of weights", header.end)
    weights = text.numbers(body, outputs, "a feature's weights")
    with np.errstate(over="ignore"):
        intercepts = bias * weights[width] if bias >= 0 else np.zeros(outputs)
    header.require("bias", np.isfinite(intercepts).all(), "times its weight is too large")
    if kind == "ONECLASS_SVM":
        intercepts = intercepts - header.number("rho")
    return LiblinearModel(kind, weights[:width], intercepts, labels)
