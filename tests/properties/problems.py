"""Small random data sets, and what a fitted model says about them."""

import os
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier, is_regressor

import widemargin as wm

# `EXAMPLES=100 pytest tests/properties` searches harder.
quick = settings(
    max_examples=int(os.environ.get("EXAMPLES", 3)),
    derandomize=True,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)


class Shape(NamedTuple):
    seed: int = 0
    rows: int = 60
    width: int = 4
    classes: int = 3
    zeros: float = 0.3  # the share of cells
    coarse: bool = False  # few distinct values in a column


shapes = st.builds(
    Shape,
    st.integers(0, 2**16),
    st.integers(45, 90),
    st.sampled_from([4, 3, 9, 40]),
    st.sampled_from([3, 2, 4]),
    st.sampled_from([0.3, 0.0, 0.9]),
    st.booleans(),
)


class Problem(NamedTuple):
    X: Any
    y: np.ndarray
    queries: Any
    weights: np.ndarray | None = None

    def rows(self, which):
        weights = None if self.weights is None else self.weights[which]
        return Problem(self.X[which], self.y[which], self.queries, weights)


def problem_for(model, shape):
    """Overlapping classes of non-negative rows, so that every kernel and map takes them."""
    random, count = np.random.default_rng(shape.seed), shape.rows + 12
    y = np.arange(count) % shape.classes
    if takes_images(model):
        images = random.integers(0, 256, (8 + 2, 24, 28, 3), np.uint8)
        return Problem(images[:8], y[:8], images[8:])
    width = {wm.maps.PolarMap: 2, wm.vision.PixelClassifier: 3}.get(type(model), shape.width)
    X = 0.5 + random.random((shape.classes, width))[y] + 1.5 * random.random((count, width))
    X = np.round(X) if shape.coarse else X
    X[:, 2:] *= random.random((count, width - 2)) >= shape.zeros
    X[:, 0] += 0.1 * random.random(count)  # no two rows are equal, or equally far from a third
    X[shape.rows :] *= 1 + 0.1 * random.random((12, width))  # no query lies on a boundary
    if isinstance(model, wm.vision.PixelClassifier):
        X = np.round(70 * X)
    if is_regressor(model):
        y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=count)
    return Problem(X[: shape.rows], y[: shape.rows], X[shape.rows :])


def takes_images(model):
    name = type(model).__name__
    return name in wm.vision.__all__ and name != "PixelClassifier"


def fitted(model, problem, **changes):
    weights = {} if problem.weights is None else {"sample_weight": problem.weights}
    return clone(model).set_params(**changes).fit(problem.X, problem.y, **weights)


def answers(model, queries):
    """Every kind of output that the model has, by its method's name."""
    methods = ("predict", "decision_function", "predict_proba", "transform")
    found = {name: getattr(model, name)(queries) for name in methods if hasattr(model, name)}
    assert found
    if isinstance(model, wm.vision.DenseSIFT):
        found["transform"] = np.concatenate(found["transform"])
    if is_classifier(model):
        assert set(found["predict"]) <= set(model.classes_)
    return {name: each.toarray() if sp.issparse(each) else each for name, each in found.items()}


def answers_of(model, problem, **changes):
    return answers(fitted(model, problem, **changes), problem.queries)


def assert_identical(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def assert_close(found, expected, tolerance):
    """Labels must be equal, except where the two best scores are within the tolerance."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if values.dtype.kind == "f":
            size = max(1, np.abs(values[np.isfinite(values)]).max())
            np.testing.assert_allclose(found[name], values, 0, tolerance * size, err_msg=name)
        else:
            clear = _lead(expected) > 4 * tolerance
            np.testing.assert_array_equal(found[name][clear], values[clear], err_msg=name)


def _lead(found):
    scores = found.get("decision_function", found.get("predict_proba"))
    if scores is None:
        return np.ones(len(found["predict"]))
    return np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores)[:, -2:])[:, 0]
