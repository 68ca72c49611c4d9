"""Slow, plain twins of the tree models: no bins, no histograms, every sum made from the rows."""

import numpy as np
from scipy.special import softmax, xlogy


def table(rows=240, seed=0, missing=True):
    """Columns with few distinct values: counts, one-hot, constant, mostly zero. And a signal."""
    random = np.random.default_rng(seed)
    counts = random.integers(-4, 8, (rows, 4))
    one_hot = random.integers(5, size=(rows, 1)) == np.arange(5)
    rare = random.integers(-2, 4, rows) * (random.random(rows) < 0.2)
    X = np.column_stack([counts, np.full(rows, 3.0), one_hot, rare])
    signal = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 12 + X[:, 5] + rare + random.normal(0, 0.5, rows)
    if missing:
        X[(signal > 1) & (random.random(rows) < 0.4), 0] = np.nan
        X[random.random(rows) < 0.15, 2] = np.nan
    return X, signal


def categories(rows=600, seed=0):
    """Categories of 9 levels, a number, 2 levels and 70 levels, some missing. And a signal."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=70)
    few, pair, many = (random.integers(count, size=rows) for count in (9, 2, 70))
    X = np.column_stack([few, random.normal(size=rows), pair, many])
    signal = effects[few] + X[:, 1] * pair + effects[many] + random.normal(0, 0.5, rows)
    X[random.random(X.shape) < 0.05] = np.nan
    return X, signal


def classes_of(signal, count):
    return np.digitize(signal, np.quantile(signal, np.arange(1, count) / count))


def squares(Y, w, l2=0.0):
    return np.sum((w @ Y) ** 2) / (w.sum() + l2)


def entropy(Y, w, l2=0.0):
    return xlogy(w @ Y, w @ Y / w.sum()).sum() + 8 * w.sum()


def best_split(X, Y, w, score, min_leaf, l2, must_gain):
    whole, best = score(Y, w, l2), None
    bar = whole * (1 + 1e-10) if must_gain else -1.0
    if not np.ptp(Y, axis=0).any():
        return None
    for feature, x in enumerate(X.T):
        values, missing = np.unique(x[~np.isnan(x)]), np.isnan(x)
        for missing_left in (False, True) if missing.any() else (None,):
            for threshold in [*(values[:-1] + values[1:]) / 2, np.inf]:
                left = (x <= threshold) | (missing & bool(missing_left))
                if min(left.sum(), (~left).sum()) < min_leaf:
                    continue
                total = score(Y[left], w[left], l2) + score(Y[~left], w[~left], l2)
                if total > bar:
                    heavier = w[left].sum() > w[~left].sum() * (1 + 1e-10)
                    side = heavier if missing_left is None else missing_left
                    best, bar = (total - whole, feature, threshold, side), total * (1 + 1e-10)
    return best


def tree(X, Y, w, queries, depth=99, leaves=10**6, min_leaf=1, l2=0.0, score=squares, newton=False):
    """Predictions for the training rows and then the queries. The best split is made first."""
    both = np.vstack([X, queries])

    def node(rows, level):
        own = rows[rows < len(X)]
        split = level < depth and best_split(X[own], Y[own], w[own], score, min_leaf, l2, newton)
        return rows, own, level, split

    nodes = [node(np.arange(len(both)), 0)]
    while len(nodes) < leaves and any(split for *_, split in nodes):
        chosen = np.argmax([split[0] if split else -np.inf for *_, split in nodes])
        rows, _, level, (_, feature, threshold, missing_left) = nodes.pop(chosen)
        x = both[rows, feature]
        left = np.where(np.isnan(x), missing_left, x <= threshold)
        nodes += [node(rows[left], level + 1), node(rows[~left], level + 1)]
    values = np.empty((len(both), Y.shape[1]))
    for rows, own, *_ in nodes:
        values[rows] = w[own] @ Y[own] / (w[own].sum() + l2)
    return values


def monotonic_tree(X, y, directions, depth, low=-np.inf, high=np.inf):
    """Predictions for the training rows, from `low` to `high`."""
    found, best = np.full(len(y), np.clip(y.mean(), low, high)), None
    bar = np.sum((y - found) ** 2) - 1e-9
    for x, direction in zip(X.T, directions, strict=True):
        for left in x <= np.unique(x)[:-1, None]:
            ours, theirs = np.clip([y[left].mean(), y[~left].mean()], low, high)
            error = np.sum((y - np.where(left, ours, theirs)) ** 2)
            if error < bar and direction * (theirs - ours) >= 0:
                best, bar = (left, direction, (ours + theirs) / 2), error - 1e-9
    if best and depth:
        left, direction, middle = best
        bounds = [(low, middle), (middle, high)][::direction] if direction else [(low, high)] * 2
        for side, own in zip((left, ~left), bounds, strict=True):
            found[side] = monotonic_tree(X[side], y[side], directions, depth - 1, *own)
    return found


def gradient_boosting(X, y, w, queries, n_classes, rounds, rate, **limits):
    """The queries' scores. With `n_classes` of 0 it is regression."""
    n = len(X)
    if n_classes:
        Y = np.eye(n_classes)[y]
        logs = np.log(w @ Y)
        start, Y = (logs[1:] - logs[0], Y[:, 1:]) if n_classes == 2 else (logs - logs.mean(), Y)
    else:
        start, Y = [w @ y / w.sum()], y[:, None]
    scores = np.tile(start, (n + len(queries), 1))
    rate *= 1 - 1 / n_classes if n_classes > 2 else 1
    for _ in range(rounds):
        fitted = scores[:n].copy()
        if n_classes:
            fitted = softmax(fitted, axis=1) if n_classes > 2 else 1 / (1 + np.exp(-fitted))
        curvature = fitted * (1 - fitted) if n_classes else np.ones((n, 1))
        for k, h in enumerate(curvature.T):
            steps = ((Y - fitted)[:, k] / h)[:, None]
            scores[:, k] += rate * tree(X, steps, w * h, queries, newton=True, **limits)[:, 0]
    return scores[n:]


def adaboost(X, y, w, queries, rounds, depth):
    """Each member's votes, and the queries' classes."""
    one_hot = np.eye(y.max() + 1)
    tally, votes = 0, []
    for _ in range(rounds):
        choices = tree(X, one_hot[y], w, queries, depth).argmax(axis=1)
        wrong = choices[: len(X)] != y
        error = w @ wrong / w.sum()
        votes.append(np.log((1 - error) / error * y.max()))
        w = w * np.exp(votes[-1] * wrong)
        tally += votes[-1] * one_hot[choices[len(X) :]]
    return votes, tally.argmax(axis=1)
