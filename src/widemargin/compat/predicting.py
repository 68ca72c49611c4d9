"""svm-predict's output file and result lines."""

from collections.abc import Iterator

import numpy as np

from widemargin.compat.problem import Problem
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import spans
from widemargin.storage.libsvm.models import TextModel

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


def predict(model: TextModel, problem: Problem, probability: bool) -> np.ndarray:
    """A row for each row: its prediction, then any probabilities. Those decide between classes."""

    def finish(scores: np.ndarray) -> np.ndarray:
        if not probability or model.task == "regress":
            return model.decide(scores)[:, None]
        shares = model.probabilities(scores)
        labels = model.decide(scores) if model.labels is None else model.labels[shares.argmax(1)]
        return np.column_stack([labels, shares])

    X = problem.X[:, 1:] if model.is_precomputed else problem.columns_from(model.base, model.width)
    return model.evaluate(X, finish, thread_count(None))


def output_blocks(model: TextModel, results: np.ndarray) -> Iterator[bytes]:
    shares = results.shape[1] - 1
    if shares and model.labels is not None:
        yield b"labels" + b"".join(b" %d" % label for label in model.labels) + b"\n"
    elif shares:
        yield b"label normal outlier\n"
    line = b"%.17g" + b" %g" * shares + b"\n"
    for rows in spans(len(results), 1 << 12):
        yield line * len(results[rows]) % tuple(results[rows].ravel().tolist())


def result_lines(task: str, truth: np.ndarray, predictions: np.ndarray) -> list[str]:
    if task == "regress":
        error, correlation = regression_scores(truth, predictions)
        return [
            f"Mean squared error = {error:g} (regression)",
            f"Squared correlation coefficient = {correlation:g} (regression)",
        ]
    right, total = int((truth == predictions).sum()), len(truth)
    return [f"Accuracy = {right / total * 100:g}% ({right}/{total}) (classification)"]


def regression_scores(truth: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
    """The mean squared error, and the squared correlation, which is NaN for a constant."""
    with np.errstate(all="ignore"):
        a, b = truth - truth.mean(), predictions - predictions.mean()
        return float(np.mean((truth - predictions) ** 2)), float((a @ b) ** 2 / (a @ a) / (b @ b))
