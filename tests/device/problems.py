import numpy as np


def blobs(rows=600, classes=2, width=6, seed=0):
    """Overlapping classes, with a smooth target, and other rows to predict."""
    random = np.random.default_rng(seed)
    y = np.arange(rows + 50) % classes
    X = random.normal(size=(rows + 50, width)) + 1.5 * np.eye(classes, width)[y]
    target = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.1 * random.normal(size=len(X))
    return X[:rows], y[:rows], target[:rows], X[rows:]


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)
