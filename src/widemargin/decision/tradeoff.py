"""What each threshold catches of a class, and the threshold that meets an aim."""

from typing import NamedTuple, Self

import numpy as np

from widemargin.runtime.errors import InputError

_FEWEST_FLAGGED = 10  # rows, or all the cases if those are fewer: a precision from less is luck


class Tradeoff(NamedTuple):
    """Rows whose score is over `thresholds[i]` weigh `flagged[i]`, and `caught[i]` are cases.

    The thresholds fall, each midway between two scores, and the last flags every row.
    """

    thresholds: np.ndarray
    flagged: np.ndarray
    caught: np.ndarray

    @classmethod
    def of(cls, is_case: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> Self:
        levels, ranks = np.unique(-np.asarray(scores, np.float64), return_inverse=True)
        weights = np.ones(len(ranks)) if weights is None else weights
        thresholds = -np.append((levels[:-1] + levels[1:]) / 2, max(0.0, levels[-1] + 1e-9))
        return cls(
            thresholds, *(np.bincount(ranks, w).cumsum() for w in (weights, weights * is_case))
        )

    @property
    def recall(self) -> np.ndarray:
        return self.caught / (self.caught[-1] or 1.0)

    @property
    def precision(self) -> np.ndarray:
        return self.caught / self.flagged

    def for_recall(self, recall: float) -> int:
        """The place of the highest threshold that catches this share of the cases."""
        return min(int(np.searchsorted(self.recall, recall - 1e-12)), len(self.flagged) - 1)

    def for_precision(self, precision: float) -> int:
        """That of the threshold that catches the most with this precision."""
        usable = np.where(self.flagged >= min(_FEWEST_FLAGGED, self.caught[-1]), self.precision, 0)
        if not (is_enough := usable >= precision - 1e-12).any():
            best = len(usable) - 1 - int(usable[::-1].argmax())
            most = np.floor(usable[best] * 100) / 100
            raise InputError(
                f"No threshold reaches `precision={precision:g}` on the held-out rows. The best is "
                f"`precision={most:g}`, with a recall of {self.recall[best]:.0%}."
            )
        return int(np.where(is_enough, self.caught, -1).argmax())

    def for_f1(self) -> int:
        return int((self.caught / (self.flagged + self.caught[-1])).argmax())
