"""One model for each fold, and from those the model of all the rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from widemargin.runtime.types import Matrix


class Folded(NamedTuple):
    """Rows, and for each fold those that it learns from and those that it holds out.

    The folds may leave rows unused, as they do in time order or on a sample.
    """

    X: Matrix
    y: np.ndarray
    weights: np.ndarray | None
    folds: Sequence[tuple[np.ndarray, np.ndarray]]

    @property
    def is_partition(self) -> bool:
        """Whether each row is held out once, and learned from in all the other folds."""
        sizes = [(len(train) + len(test), len(test)) for train, test in self.folds]
        return all(used == len(self.y) for used, _ in sizes) and (
            sum(held for _, held in sizes) == len(self.y)
        )


class FitsFolds(ABC):
    """Sets its own rounds or penalty by held-out rows, so it does better with all folds at once.

    A fold's model depends on its own held-out labels at most through a few numbers that all the
    folds choose together. Neither method changes the estimator, and each keeps to its `max_time`.
    """

    @property
    def _was_hurried(self) -> bool:
        """Whether a fold's model left work undone, so as to end before `max_time`."""
        return False

    @abstractmethod
    def _fit_folds(self, data: Folded) -> list[Self]:
        """A fitted model for each fold."""

    @abstractmethod
    def _from_folds(self, models: Sequence[Self], data: Folded) -> Self:
        """One fitted model that has learned from all the rows, given those of `_fit_folds`."""
