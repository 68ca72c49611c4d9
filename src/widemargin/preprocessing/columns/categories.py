"""A category as one indicator for each level."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from widemargin.protocol.state import SavedState
from widemargin.readers.levels import MISSING, Levels
from widemargin.readers.table import Column
from widemargin.readers.tables.cells import as_written

_FEW_LEVELS = 30  # up to here, a level that occurs once is kept too
_MOST_LEVELS = 5000
_RARELY_NEW = 0.1  # the share of rows whose level occurs once estimates the chance of a new one


@dataclass(frozen=True)
class CategoryEncoding:
    """A value that is none of the `levels`, however it is spelled, gives all zeros."""

    known: Levels

    @classmethod
    def learn(cls, column: Column) -> Self:
        texts = as_written(column)
        counts = np.bincount(texts.codes + 1, minlength=len(texts.values) + 1).tolist()
        seen = zip([MISSING, *texts.values], counts, strict=True)
        commonest = sorted((-count, level) for level, count in seen if count)
        is_few = len(commonest) <= _FEW_LEVELS
        if not is_few:
            commonest = [pair for pair in commonest[:_MOST_LEVELS] if pair[0] < -1]
        is_closed = is_few and counts[1:].count(1) <= _RARELY_NEW * sum(counts[1:])
        return cls(Levels(sorted(level for _, level in commonest), is_closed))

    @property
    def levels(self) -> list[str]:
        return self.known.names

    @property
    def width(self) -> int:
        return len(self.known.names)

    def places(self, column: Column) -> np.ndarray:
        """Each row's position among the levels, or -1."""
        texts = as_written(column)
        found = list(map(self.known.find, [*texts.values.tolist(), MISSING]))
        return np.array(found, np.int32).take(texts.codes)

    def encode(self, column: Column) -> sp.csr_matrix:
        places = self.places(column)
        indices, starts = places[places >= 0], np.append(0, np.cumsum(places >= 0))
        ones = np.ones(len(indices), np.float32)
        return sp.csr_matrix((ones, indices, starts), shape=(len(places), self.width))

    def names(self, column: str) -> list[str]:
        return [f"{column} = {level}" if level else f"{column} is missing" for level in self.levels]

    def export(self) -> dict[str, object]:
        return {"levels": self.levels, "is_closed": self.known.is_closed}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        return cls(Levels(state.texts("levels"), state.value("is_closed", bool)))
