"""A LIBSVM model as its file has it, and LIBSVM's own rules for predicting from it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from widemargin.kernels.base import Kernel
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import RBF, Linear, Polynomial, Sigmoid
from widemargin.models import voting
from widemargin.models.svm.scores import Scorer
from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.readers.svmlight.parser import parse_block
from widemargin.readers.svmlight.writer import rows_text
from widemargin.runtime.errors import InputError
from widemargin.runtime.forks import cached_property
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, issparse
from widemargin.solvers.calibration import couple
from widemargin.storage.libsvm import text

# Both in the order of svm-train's -s and -t.
TASKS = {
    "c_svc": "classify",
    "nu_svc": "classify",
    "one_class": "detect",
    "epsilon_svr": "regress",
    "nu_svr": "regress",
}
KERNELS: dict[str, type[Kernel]] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "rbf": RBF,
    "sigmoid": Sigmoid,
    "precomputed": Precomputed,
}
MARKS = 10

_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"),
    *("label", "probA", "probB", "prob_density_marks", "nr_sv"),
)
_LEAST_PROBABILITY = 1e-7
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True, eq=False)
class SvmModel:
    """A score is a sum of coefficients times kernel values, less its `rho`.

    Attributes:
        vectors: CSR rows; for a precomputed kernel, their positions among the training rows.
        coef: (classes - 1, vectors), with the vectors grouped by class as `per_class` counts them.
        labels: In the file's order. A pair's score is positive for its first class.
        prob_a, prob_b: Each pair's sigmoid. A regression has only `prob_a`, its errors' scale.
        marks: The scores at which the probability of one class steps up.
        base: The number that the file gives the first column of `vectors`.
    """

    kind: str
    kernel: Kernel
    vectors: Matrix
    coef: np.ndarray
    rho: np.ndarray
    labels: np.ndarray | None = None
    per_class: np.ndarray | None = None
    prob_a: np.ndarray | None = None
    prob_b: np.ndarray | None = None
    marks: np.ndarray | None = None
    base: int = 1

    @property
    def task(self) -> str:
        return TASKS[self.kind]

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed)

    @property
    def width(self) -> int:
        """The columns that the model is known to use. Its training rows may have had more."""
        return (
            int(self.vectors.max(initial=0)) + 1 if self.is_precomputed else self.vectors.shape[1]
        )

    @property
    def parameters(self) -> dict[str, str | float]:
        kernel_type = next(name for name, cls in KERNELS.items() if type(self.kernel) is cls)
        own = vars(self.kernel)
        numbers = {name: own[name] for name in _KEYS if name in own}
        return {"svm_type": self.kind, "kernel_type": kernel_type, **numbers}

    @property
    def has_probabilities(self) -> bool:
        needed = {"classify": self.prob_b, "regress": self.prob_a, "detect": self.marks}
        return needed[self.task] is not None

    def evaluate(
        self, X: Matrix, finish: Callable[[np.ndarray], np.ndarray], threads: int
    ) -> np.ndarray:
        """Join `finish(scores)` over tiles of X, which may have any number of columns."""
        if not len(self.rho):
            return finish(np.empty((X.shape[0], 0)))
        if not self.is_precomputed:
            X = _with_surplus(X, self.width)
        elif X.shape[1] < self.width:
            raise InputError(
                f"The model needs each row's kernel value with training row {self.width:,}, but "
                f"the data has only {X.shape[1]:,} kernel values in a row."
            )
        return self._scorer.evaluate(X, finish, threads)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        if self.labels is not None:
            return self.labels[voting.libsvm_winners(scores, len(self.labels))]
        return scores[:, 0] if self.task == "regress" else np.where(scores[:, 0] > 0, 1, -1)

    def class_scores(self, scores: np.ndarray) -> np.ndarray:
        """Each class's votes."""
        return voting.libsvm_votes(scores, len(self.coef) + 1)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """In the order of `labels`; for one class, of being normal and of being an outlier."""
        if self.marks is not None:
            passed = (scores >= self.marks).sum(axis=1)
            first = np.clip(passed / MARKS, 0.001, 0.999)[:, None]
        else:
            first = np.exp(-np.logaddexp(0, self.prob_a * scores + self.prob_b))
            first = np.clip(first, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        if first.shape[1] == 1:
            return np.hstack([first, 1 - first])
        return couple(first, len(self.coef) + 1)

    def text_blocks(self) -> Iterator[bytes]:
        header: dict[str, ArrayLike | None] = {
            **self.parameters,
            "nr_class": len(self.coef) + 1,
            "total_sv": self.coef.shape[1],
            "rho": self.rho + 0.0,
            "label": self.labels,
            "probA": self.prob_a,
            "probB": self.prob_b,
            "prob_density_marks": self.marks,
            "nr_sv": self.per_class,
        }
        yield text.header_text(header.items(), "SV")
        vectors, base = self.vectors, self.base
        if self.is_precomputed:
            vectors, base = sp.csr_matrix(vectors[:, None] + 1.0), 0
        count = vectors.shape[0]
        for rows in spans(count, 1 + _BLOCK_VALUES * count // (1 + vectors.size + self.coef.size)):
            lines = rows_text(vectors[rows], self.coef[-1, rows], base).splitlines()
            for others, line in zip(self.coef[:-1, rows].T.tolist(), lines, strict=True):
                words = "".join(f"{value!r} " if value else "0 " for value in others)
                yield words.encode() + line + b" \n"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    @cached_property
    def _scorer(self) -> Scorer:
        vectors = self.vectors if self.is_precomputed else _with_surplus(self.vectors, self.width)
        per_class = self.per_class if len(self.coef) > 1 else None
        return Scorer(self.kernel, vectors, self.coef, per_class, -self.rho, np.float64)


def parse_svm_model(content: bytes) -> SvmModel:
    lines = text.numbered_lines(content)
    header = text.Header(lines, _KEYS, "SV")
    kind, kernel = header.choice("svm_type", TASKS), _kernel(header)
    classifies = TASKS[kind] == "classify"
    count = header.integer("nr_class", *((1, MAX_CLASSES) if classifies else (2, 2)))
    total = header.integer("total_sv", 0, text.MAX_INTEGER * (count > 1))
    rho = header.floats("rho", math.comb(count, 2))
    labels = per_class = prob_a = prob_b = marks = None
    if classifies:
        labels, per_class = header.labels(count), header.integers("nr_sv", count, 0)
        header.require("nr_sv", per_class.sum() == total, "does not add up to total_sv")
        if "probA" in header or "probB" in header:
            prob_a, prob_b = header.floats("probA", len(rho)), header.floats("probB", len(rho))
    elif kind == "one_class" and "prob_density_marks" in header:
        marks = header.floats("prob_density_marks", MARKS)
    elif kind != "one_class" and "probA" in header:
        prob_a = header.floats("probA", 1)
    body = [(number, line.split(None, count - 1)) for number, line in lines]
    text.check_count(body, total, "support vectors", header.end)
    starts = [(number, words[: count - 1]) for number, words in body]
    coef = text.numbers(starts, count - 1, "a vector's coefficients").T.copy()
    places = [number for number, _ in body]
    vectors = _features([b"".join(words[count - 1 :]) for _, words in body], places)
    if isinstance(kernel, Precomputed):
        vectors, base = _positions(vectors, places), 1
    else:
        base = int(vectors.indices.min(initial=1) > 0)
        arrays = (vectors.data, vectors.indices - base, vectors.indptr)
        vectors = sp.csr_matrix(arrays, (total, vectors.shape[1] - base))
    return SvmModel(
        kind, kernel, vectors, coef, rho, labels, per_class, prob_a, prob_b, marks, base
    )


def _kernel(header: text.Header) -> Kernel:
    cls = KERNELS[header.choice("kernel_type", KERNELS)]
    parameters: dict[str, float] = {}
    if cls is Polynomial:
        parameters["degree"] = header.integer("degree", 0, 1000)
    if cls in (Polynomial, Sigmoid):
        parameters["coef0"] = header.number("coef0")
    if cls in (Polynomial, Sigmoid, RBF):
        parameters["gamma"] = header.number("gamma")
        header.require("gamma", parameters["gamma"] >= 0, "is negative")
    return cls(**parameters)


def _features(lines: list[bytes], places: list[int]) -> sp.csr_matrix:
    """Feature i is column i. The parser wants a label, and bounds every index."""
    block = b"".join(b"0 %b\n" % line.rstrip() for line in lines) or b"\n"
    rows, good, problem = parse_block(block, float(np.finfo(np.float64).max), True)
    if problem:
        text.fail(places[good], problem)
    shape = (len(lines), int(rows.indices.max(initial=1)) + 1)
    return sp.csr_matrix((rows.values, rows.indices, rows.indptr), shape)


def _positions(vectors: sp.csr_matrix, places: list[int]) -> np.ndarray:
    serials = vectors[:, :1].toarray().ravel()
    fits = (serials == np.round(serials)) & (serials >= 1) & (serials < text.MAX_INTEGER)
    if not fits.all():
        text.fail(places[fits.argmin()], "a precomputed kernel needs 0:N, a row's number from 1")
    return serials.astype(np.intp) - 1


def _with_surplus(X: Matrix, width: int) -> Matrix:
    """X at `width` + 1 columns, the last of which is the length of all that lay beyond.

    No vector has those features, so they count only in a Gaussian's distance, and only so.
    """
    if not issparse(X):
        return np.column_stack([X[:, :width], np.linalg.norm(X[:, width:], axis=1)])
    if X.shape[1] <= width:
        return sp.csr_matrix((X.data, X.indices, X.indptr), (X.shape[0], width + 1))
    beyond = X[:, width:].astype(np.float64).power(2).sum(axis=1)
    return sp.hstack([X[:, :width], sp.csr_matrix(np.sqrt(beyond).reshape(-1, 1))], format="csr")
