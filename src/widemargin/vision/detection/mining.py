"""Training a window's linear SVM against every window that does not show the object.

There are too many such windows to hold, but only those inside the margin shape the solution. So
the SVM is fitted, the images are scanned for the windows that violate its margin most, these
join the training set, easy ones leave it, and so on until few violators are left (Felzenszwalb,
Girshick, McAllester and Ramanan, "Object detection with discriminatively trained part-based
models", PAMI 2010).

Mirroring needs no second copy of the data. If every window comes with its mirror image, the optimal
weights are symmetric, and symmetric weights score a window as they score the mean of the two.
"""

from collections.abc import Callable, Iterable

import numpy as np

from widemargin.models.linear.svc import LinearSVC
from widemargin.runtime.threads import checkpoint
from widemargin.vision.detection.boxes import peaks
from widemargin.vision.detection.scanning import Level, Window, padded

NEW_PER_ROUND = 5000
STEP = 2 ** (1 / 4)  # closer levels would yield near copies

_EASY = -1.1  # a negative below this score has no loss, and room to spare
_SETTLED = 0.02  # mining ends when it finds under this share of the negatives in hand
_OBJECT_WEIGHT = 1000  # at least, in all, so that a few objects are not drowned by the negatives

Negatives = dict[tuple[int, float, int, int], np.ndarray]  # by image, level, row and column


class Miner:
    """A window's SVM, with the rows that it is fitted on."""

    def __init__(self, window: Window, mirror: bool, C: float, n_jobs: int | None) -> None:
        self.window, self._mirror = window, mirror
        self.svm = LinearSVC(C=C, penalize_intercept=False, warm_start=True, n_jobs=n_jobs)
        self.positives: list[np.ndarray] = []
        self.negatives: Negatives = {}
        self._scores = np.empty(0)

    def row(self, features: np.ndarray) -> np.ndarray:
        return (self.window.symmetric(features) if self._mirror else features).reshape(-1)

    def learn(self, hard: Negatives) -> bool:
        """Fit with these negatives in place of the easy ones. True if they were few."""
        if not hard:
            return True
        pairs = zip(self.negatives.items(), self._scores, strict=True)
        self.negatives = dict(item for item, score in pairs if score > _EASY) | hard
        X, count = np.array([*self.positives, *self.negatives.values()]), len(self.positives)
        is_object = np.arange(len(X)) < count
        self.svm.fit(X, is_object, np.where(is_object, max(1, _OBJECT_WEIGHT / count), 1))
        self._scores = self.svm.decision_function(X[count:])
        return len(hard) < _SETTLED * len(self.negatives)

    def hardest(
        self,
        image: int,
        levels: Iterable[tuple[float, Level]],
        quota: int,
        is_negative: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Negatives:
        """An image's best windows that are not in hand. `is_negative` is asked about boxes."""
        weights, intercept = padded(self.svm.coef_, self.window), float(self.svm.intercept_[0])
        best: list[tuple[float, tuple[int, float, int, int], np.ndarray]] = []
        for width, level in levels:
            checkpoint()
            scores = level.scores(weights, intercept)
            rows, columns = peaks(scores, best[-1][0] if len(best) == quota else -1)
            if is_negative is not None:
                allowed = is_negative(level.boxes(rows, columns))
                rows, columns = rows[allowed], columns[allowed]
            found = zip(scores[rows, columns], rows.tolist(), columns.tolist(), strict=True)
            new = sorted((score, (image, width, y, x)) for score, y, x in found)
            new = [(score, place) for score, place in new if place not in self.negatives][-quota:]
            best += [(score, place, level.features(*place[2:])) for score, place in new]
            best = sorted(best, key=lambda found: -found[0])[:quota]
        return {place: self.row(features) for _, place, features in best}


def joined(parts: Iterable[Negatives]) -> Negatives:
    return {place: row for negatives in parts for place, row in negatives.items()}
