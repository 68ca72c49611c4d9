"""Which of the descriptors that were computed are worth keeping.

Each combination is scored by kernel ridge on folds of a sample. The kernel matrix of a combination
is a sum of those of its parts, so this costs little beside describing the images.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from widemargin.preprocessing.images.features import ImageFeatures
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.search.folds import Fold
from widemargin.train.examples import Examples, class_codes
from widemargin.train.families import CLASSIFY
from widemargin.train.plans.splitter import Splitter
from widemargin.train.request import SplitOptions

_ROWS, _MOST_ROWS = 1200, 3000  # the sample grows with very many classes
_COLUMNS_AT_ONCE = 4096
_ALPHA = 0.1  # of the rows' variance in the kernel's space
_CLEARLY = 2  # standard errors: the choice is then hardly luck, which would flatter the score
_NOTICEABLE = 0.02  # of the usual descriptors' loss


def choose_descriptors(
    step: ImageFeatures,
    X: np.ndarray,
    examples: Examples,
    usual: Sequence[str],
    splitting: SplitOptions,
    threads: int,
) -> list[str]:
    """The `usual` ones, unless others of the step's parts clearly do better. X has its rows."""
    names = [name for name, _, _ in step.parts]
    rows, folds = Splitter(examples, splitting.cv, splitting.seed + 2).split(_ROWS)
    if len(names) < 2 or len(folds) < 2 or len(rows) > _MOST_ROWS:
        return list(usual)
    is_classes = examples.task == CLASSIFY
    codes, y = class_codes(examples)[rows], examples.y[rows]
    targets = np.eye(codes.max() + 1)[codes] if is_classes else y[:, None] / (np.abs(y).max() or 1)
    held = np.concatenate([fold.scored[0] for fold in folds])

    def losses(chosen: tuple[str, ...]) -> np.ndarray:
        kernel = _kernel(
            functools.reduce(np.add, map(grams.__getitem__, chosen)), is_linear="fisher" in chosen
        )
        found = np.concatenate([_predicted(kernel, targets, fold) for fold in folds])
        if is_classes:
            return (found.argmax(axis=1) != codes[held]).astype(float)
        return np.square(found - targets[held])[:, 0]

    sets = [own for size in range(len(names)) for own in itertools.combinations(names, size + 1)]
    with single_threaded_blas():
        grams = {
            name: _gram(X[:, columns], rows, threads)
            for name, columns in zip(names, step._columns(), strict=True)
        }
        found = dict(zip(sets, parallel_map(losses, sets, threads), strict=True))
    best, before = min(sets, key=lambda own: found[own].mean()), found[tuple(usual)]
    gains = before - found[best]
    least = max(_CLEARLY * gains.std() / np.sqrt(len(gains)), _NOTICEABLE * before.mean())
    return list(best if gains.mean() > least else usual)


def _gram(X: np.ndarray, rows: np.ndarray, threads: int) -> np.ndarray:
    """Of these rows, about their mean."""

    def part(columns: slice) -> np.ndarray:
        block = X[rows, columns]
        block -= block.mean(axis=0)
        return block @ block.T

    parts, total = spans(X.shape[1], _COLUMNS_AT_ONCE), np.zeros((len(rows), len(rows)))
    for some in spans(len(parts), threads):
        for product in parallel_map(part, parts[some], threads):
            total += product
    return total


def _kernel(gram: np.ndarray, is_linear: bool) -> np.ndarray:
    """As the model will have it: linear with Fisher vectors, and otherwise Gaussian."""
    gram = gram / (gram.diagonal().mean() or 1)
    if is_linear:
        return gram + 1
    return np.exp(gram - (gram.diagonal() + gram.diagonal()[:, None]) / 2) + 1


def _predicted(kernel: np.ndarray, targets: np.ndarray, fold: Fold) -> np.ndarray:
    seen, mean = fold.train, targets[fold.train].mean(axis=0)
    factor = cho_factor(kernel[np.ix_(seen, seen)] + _ALPHA * np.eye(len(seen)))
    return mean + kernel[np.ix_(fold.scored[0], seen)] @ cho_solve(factor, targets[seen] - mean)
