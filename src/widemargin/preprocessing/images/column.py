"""A table's column of images, as a block of the table's matrix."""

import copy
import hashlib
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from widemargin.preprocessing.images.features import ImageFeatures
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, saved
from widemargin.readers.images.decoding import ImageFacts, survey_images, warn_of_broken
from widemargin.readers.table import Texts
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import spans

_ROWS_AT_ONCE = 256
_MOST_BASIS_ROWS = 2000


@declared
class ImageColumn(Estimator):
    """An image's descriptors about their mean. A missing or broken image gets that mean.

    It uses no labels, and is fitted once for all folds and models, so a clone is the same object.
    """

    variance: Annotated[float, Bounds(above=0), "Of the whole block. A number's is 1."] = 1.0

    features_: ImageFeatures = saved("features", "The descriptors.")
    mean_: np.ndarray = saved("mean", "Of their rows.", shape=("values",))
    factor_: float = saved("factor", "What gives them the `variance`.")
    basis_: np.ndarray = saved(
        "basis", "Principal axes, in a reduced one.", shape=(None, "values"), if_unset="omit"
    )

    def fit(
        self, features: ImageFeatures, rows: np.ndarray, column: Texts, codes: np.ndarray
    ) -> Self:
        """`rows` are what the fitted `features` made of the column's values at `codes`."""
        self.features_, self.mean_ = features, rows.mean(axis=0)
        rows -= self.mean_
        self.factor_ = float(np.sqrt(self.variance / (np.vecdot(rows, rows).mean() or 1)))
        rows *= self.factor_
        known = self._known(column)
        known |= dict.fromkeys(column.codes.tolist()) | dict(zip(codes.tolist(), rows, strict=True))
        return self

    def reduced(self, column: Texts, count: int) -> Self:
        """With so many principal components, for models that look at each feature by itself."""
        rows = self.encode(column[:: max(1, len(column) // _MOST_BASIS_ROWS)])
        found = copy.copy(self)
        found.basis_ = randomized_svd(rows, min(count, *rows.shape), n_iter=3, random_state=0)[2]
        return found

    @property
    def width(self) -> int:
        return len(vars(self).get("basis_", self.mean_))

    def encode(self, column: Texts) -> np.ndarray:
        known, basis = self._known(column), vars(self).get("basis_")
        out = np.zeros((len(column), self.width), np.float32)
        for part in spans(len(column), _ROWS_AT_ONCE):
            codes = column.codes[part].tolist()
            if new := sorted(set(codes) - known.keys()):
                known |= self._described(column, new)
            rows = {
                at: row
                for at, code in enumerate(codes, part.start)
                if (row := known[code]) is not None
            }
            if rows:
                block = np.array(list(rows.values()))
                out[list(rows)] = block if basis is None else block @ basis.T
        return out

    def names(self, column: str) -> list[str]:
        return [f"{column}: descriptor {number}" for number in range(self.width)]

    def _known(self, column: Texts) -> dict[int, np.ndarray | None]:
        """The rows that any model with these descriptors has made of this column, by code."""
        key = hashlib.sha256(self.mean_.tobytes()).digest(), self.factor_
        return column.memo.setdefault(key, {-1: None})

    def _described(self, column: Texts, codes: Sequence[int]) -> dict[int, np.ndarray | None]:
        found = survey_images(column.values[codes].tolist(), thread_count(self.features_.n_jobs))
        warn_of_broken(found, "Used the other columns alone in place of")
        whole = [
            code for code, each in zip(codes, found, strict=True) if isinstance(each, ImageFacts)
        ]
        if not whole:
            return dict.fromkeys(codes)
        rows = (self.features_.transform(column.values[whole]) - self.mean_) * self.factor_
        return dict.fromkeys(codes) | dict(zip(whole, rows, strict=True))

    def __sklearn_clone__(self) -> Self:
        return self

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(len(self.mean_) == self.features_.n_features_out_, "its mean does not fit")
        state.require(0 < self.factor_ < np.inf, "its factor is not valid")


def is_fitted(thing: object) -> bool:
    """Of what a model file has in the place of an `ImageColumn`."""
    return isinstance(thing, ImageColumn) and "mean_" in vars(thing)
