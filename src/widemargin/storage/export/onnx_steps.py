"""A model's inputs and preprocessing, as ONNX."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.preprocessing import Normalizer

from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.runtime.errors import ModelFileError
from widemargin.storage.export.onnx_graph import Graph, Value
from widemargin.storage.export.onnx_tables import encoded_table
from widemargin.storage.export.parts import Parts
from widemargin.storage.export.scalings import clipping_of, scaling_of


def features(graph: Graph, parts: Parts, X: Value | None) -> Value:
    """What the estimator sees of X, or else of the graph's inputs."""
    steps = parts.steps
    if steps and isinstance(steps[0], TableEncoder):
        encoder, *steps = steps
        X = graph.once(id(encoder), lambda: encoded_table(graph, encoder))
    elif X is None:
        width = vars(steps[0]).get("n_features_in_", parts.width) if steps else parts.width
        X = graph.input("X", np.float64, int(width))
    for step in steps:
        X = _transformed(X, step)
    return X


def _transformed(X: Value, step: BaseEstimator) -> Value:
    cls = type(step)
    if scaling := scaling_of(step):
        X = (X - scaling.centre) * scaling.factor
        return X.clip(*limits) if (limits := clipping_of(step)) else X
    if cls is Normalizer:
        sizes = X.op("Abs")
        if step.norm == "l2":
            norms = (X * X).sum().op("Sqrt")
        else:
            norms = sizes.sum() if step.norm == "l1" else sizes.max()
        return X / (norms > 0.0).where(norms, 1.0)
    if cls is TruncatedSVD:
        return X @ step.components_.T
    if cls is PCA:
        spreads = np.sqrt(step.explained_variance_).clip(np.finfo(float).eps) if step.whiten else 1
        return (X - step.mean_) @ (step.components_.T / spreads)
    raise ModelFileError(
        f"its {cls.__name__} step has no ONNX form here. Apply that step before the model, and "
        "export the rest"
    )
