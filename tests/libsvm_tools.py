"""LIBSVM's and LIBLINEAR's own programs as oracles, and small data for them."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest


def tool(line):
    """Run a program in the current folder, and return what it printed."""
    name, *words = line.split()
    if not shutil.which(name):
        stop = pytest.fail if os.environ.get("WIDEMARGIN_REQUIRE_ORACLES") else pytest.skip
        stop(f"{name} is not installed; it is in Debian's libsvm-tools or liblinear-tools")
    return subprocess.run([name, *words], capture_output=True, text=True, check=True).stdout


def their_predictions(program, model="model", data="test", probability=False):
    """The predictions, or those, the order of the labels, and the probabilities."""
    tool(f"{program} -b {int(probability)} {data} {model} theirs")
    return read_predictions("theirs")


def read_predictions(path):
    first, *_ = Path(path).read_text().splitlines()
    if not first.startswith("label"):
        return np.loadtxt(path)
    table = np.loadtxt(path, skiprows=1)
    return table[:, 0], first.split()[1:], table[:, 1:]


def write_data(path, X, y, base=1):
    rows = ([f"{i}:{v!r}" for i, v in enumerate(row, base) if v] for row in X.tolist())
    lines = (" ".join([f"{label:.17g}", *row]) + "\n" for label, row in zip(y, rows, strict=True))
    Path(path).write_text("".join(lines))


def sample(count, classes, seed=0, width=5):
    """Overlapping classes with unsorted labels, or a quantity for no classes; some zeros."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, width)).round(3) * (random.random((count, width)) < 0.8)
    if not classes:
        return X, X[:, 0] - X[:, 1] ** 2 + random.normal(size=count) / 3
    scores = X[:, :classes] + random.normal(size=(count, classes))
    scores[:classes] += 99 * np.eye(classes)
    return X, np.array([7, -2, 30, 0])[scores.argmax(axis=1)]


def write_samples(classes):
    """Write the files `train` and `test`, and return the training rows, labels and test rows."""
    (X, y), (queries, truth) = sample(120, classes), sample(300, classes, seed=1)
    queries[-1] = 0  # with no intercept, its score is a tie
    write_data("train", X, y)
    write_data("test", queries, truth)
    return X, y, queries


def write_kernel(path, A, B, y, serials):
    gram = np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / 4)
    write_data(path, np.column_stack([serials, gram]), y, base=0)
    return gram
