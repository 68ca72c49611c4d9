"""The second stage: a kernel SVM that scores each proposal.

Its kernel is Gaussian, on the principal components of two groups of features: a patch's layout, and
its look, which is the roots of its colour histograms or else a network's embedding. On roots the
kernel is close to `exp_chi2`, and takes only matrix products. How much the look counts is chosen by
cross-validation, since colour tells one cell from another, but says little of people.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score

from widemargin.models.svm.svc import SVC
from widemargin.protocol.state import SavedState

_COMPONENTS = (128, 48)  # of the layout, and of the look
_PCA_ROWS = 3000
_LOOK_SHARES = (0.25, 0.05, 0.6)  # of the squared distance; the first wins a tie
_C, _GAMMA = 1.5, 1.0  # each group has unit variance; the scores hardly depend on these
_FOLDS, _TUNING_ROWS = 3, 5000


class Rows(NamedTuple):
    """Patches to learn from, each with the place of its image."""

    layouts: np.ndarray
    looks: np.ndarray
    is_object: np.ndarray
    places: np.ndarray


@dataclass(frozen=True)
class Rescorer:
    """`axes` and `means` project the layouts and the looks."""

    axes: list[np.ndarray]
    means: list[np.ndarray]
    svm: SVC

    def scores(self, layouts: np.ndarray, looks: np.ndarray) -> np.ndarray:
        return self.svm.decision_function(self._projected(layouts, looks))

    @classmethod
    def learned(cls, rows: Rows, n_jobs: int | None) -> Self:
        axes, means = [], []
        for group, count in zip(rows[:2], _COMPONENTS, strict=True):
            sample = group[:: -(-len(group) // _PCA_ROWS)].astype(np.float32)
            pca = PCA(min(count, *sample.shape), random_state=0)
            pca.set_params(svd_solver="randomized", iterated_power=2)
            with np.errstate(invalid="ignore"):  # the group may be constant
                pca.fit(sample)
            axes.append(
                pca.components_.T / np.float32(np.sqrt(pca.explained_variance_.sum() + 1e-6))
            )
            means.append(pca.mean_)
        svm = SVC(C=_C, gamma=_GAMMA, n_jobs=n_jobs)
        X, widths = cls(axes, means, svm)._projected(*rows[:2]), [each.shape[1] for each in axes]

        def scales(share: float) -> np.ndarray:
            return np.repeat(np.sqrt([1 - share, share], dtype=np.float32), widths)

        share = max(_LOOK_SHARES, key=lambda each: _cross_validated(svm, X * scales(each), rows))
        svm.fit(X * scales(share), rows.is_object)
        return cls([axes[0] * (1 - share) ** 0.5, axes[1] * share**0.5], means, svm)

    def refit(self, *parts: Rows) -> None:
        X = np.vstack([self._projected(*rows[:2]) for rows in parts])
        self.svm.fit(X, np.concatenate([rows.is_object for rows in parts]))

    def _projected(self, *groups: np.ndarray) -> np.ndarray:
        parts = zip(groups, self.axes, self.means, strict=True)
        return np.hstack([group @ axes - mean @ axes for group, axes, mean in parts])

    @classmethod
    def restore(cls, state: SavedState, widths: tuple[int, int]) -> Self:
        def pair(key: str, *more: Any) -> list[np.ndarray]:
            both = SavedState(dict(zip("ab", state.value(key, list), strict=False)))
            return [both.array(k, (width, *more)) for k, width in zip("ab", widths, strict=True)]

        axes, means, svm = pair("axes", None), pair("means"), state.value("svm", SVC)
        fits = vars(svm).get("n_features_in_") == sum(each.shape[1] for each in axes)
        state.require(fits and len(svm.classes_) == 2, "a detector's SVM does not fit its features")
        return cls(axes, means, svm)


def _cross_validated(svm: SVC, X: np.ndarray, rows: Rows) -> float:
    """Average precision, with each image's rows in one fold. It is 0 if there are too few."""
    some = slice(None, None, -(-len(X) // _TUNING_ROWS))
    X, y, images = X[some], rows.is_object[some], np.unique(rows.places[some], return_inverse=True)
    folds, scores = images[1] * _FOLDS // len(images[0]), np.zeros(len(X))
    for held in (folds == fold for fold in np.unique(folds)):
        if len(set(y[~held])) < 2:
            return 0
        scores[held] = svm.fit(X[~held], y[~held]).decision_function(X[held])
    return average_precision_score(y, scores)
