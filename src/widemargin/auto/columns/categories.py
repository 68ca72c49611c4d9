"""A category as one indicator for each level."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from widemargin.protocol.state import SavedState
from widemargin.readers.table import Column, Texts
from widemargin.runtime.forks import cached_property

MISSING = ""  # the level of a missing cell

_FEW_LEVELS = 30  # up to here, a level that occurs once is kept too
_MOST_LEVELS = 5000


@dataclass(frozen=True)
class CategoryEncoding:
    """A value that is none of the `levels`, even by its case or as a number, gives all zeros."""

    levels: list[str]

    @classmethod
    def learn(cls, column: Column) -> Self:
        texts = _as_texts(column)
        counts = np.bincount(texts.codes + 1, minlength=len(texts.values) + 1).tolist()
        seen = zip([MISSING, *texts.values], counts, strict=True)
        commonest = sorted((-count, level) for level, count in seen if count)
        if len(commonest) > _FEW_LEVELS:
            commonest = [pair for pair in commonest[:_MOST_LEVELS] if pair[0] < -1]
        return cls(sorted(level for _, level in commonest))

    @property
    def width(self) -> int:
        return len(self.levels)

    @cached_property
    def _places(self) -> dict[str | float, int]:
        loosely = {_loose(level): place for place, level in enumerate(self.levels)}
        return loosely | {level: place for place, level in enumerate(self.levels)}

    def places(self, column: Column) -> np.ndarray:
        """Each row's position among the levels, or -1."""
        texts, known = _as_texts(column), self._places
        found = [
            known[text] if text in known else known.get(_loose(text), -1)
            for text in (*texts.values, MISSING)
        ]
        return np.array(found, np.int32)[texts.codes]

    def encode(self, column: Column) -> sp.csr_matrix:
        places = self.places(column)
        indices, starts = places[places >= 0], np.append(0, np.cumsum(places >= 0))
        ones = np.ones(len(indices), np.float32)
        return sp.csr_matrix((ones, indices, starts), shape=(len(places), self.width))

    def names(self, column: str) -> list[str]:
        return [f"{column} = {level}" if level else f"{column} is missing" for level in self.levels]

    def export(self) -> dict[str, Any]:
        return {"levels": self.levels}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        return cls(state.texts("levels"))


def _as_texts(column: Column) -> Texts:
    if isinstance(column, Texts):
        return column
    numbers = np.unique(column[np.isfinite(column)])
    codes = np.where(np.isfinite(column), np.searchsorted(numbers, column), -1)
    texts = [repr(number + 0.0).removesuffix(".0") for number in numbers.tolist()]
    return Texts(codes, np.array(texts, object))


def _loose(text: str) -> str | float:
    """Another program may save 1 as 1.0, 007 as 7, and true as TRUE."""
    try:
        return float(text) if len(text) <= 15 and text[-1:].isdigit() else text.casefold()
    except ValueError:
        return text.casefold()
