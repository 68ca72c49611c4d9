"""Free text as tf-idf of words and word pairs. `terms` is part of the model format."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from widemargin.protocol.state import SavedState
from widemargin.readers.table import Texts
from widemargin.runtime.forks import cached_property

# Scripts that put no spaces between words: each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# Python's \w leaves out the vowel signs of Arabic, Hebrew and the Indic scripts.
_LETTERS = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u05b0-\u05c7\u064b-\u065f\u0900-\u0dff])+"
# A flag is two signs. A skin tone is left out, so that it makes no new word.
_EMOJI = (
    "[\U0001f1e6-\U0001f1ff]{2}"
    "|[\u231a-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001f3fa\U0001f400-\U0001faff]"
)
_WORD = {False: re.compile(_LETTERS), True: re.compile(rf"\b[a-z](?:\+\+|#)|{_LETTERS}|{_EMOJI}")}
_GAP = re.compile(rf"\s+|[{_UNSPACED}]")
_MOST_TERMS = 100_000
_SAMPLE = 1000
_FEW_PHRASES = 50  # up to here, different phrases are the levels of a category
_SENTENCE = 6  # words


def words(text: str, has_signs: bool = True) -> list[str]:
    return _WORD[has_signs].findall(unicodedata.normalize("NFKC", text).casefold())


def terms(text: str, has_signs: bool = True) -> list[str]:
    found = words(text, has_signs)
    return found + [f"{first} {second}" for first, second in itertools.pairwise(found)]


def is_prose(values: Sequence[str] | np.ndarray) -> bool:
    """Whether these different texts are made of several words, which they share."""
    sample = values[:: max(1, len(values) // _SAMPLE)]
    length = 1 + np.mean([len(_GAP.findall(text)) for text in sample])
    if length < (2 if len(values) > _FEW_PHRASES else _SENTENCE):
        return False
    counts = collections.Counter(word for text in sample for word in set(words(text)))
    return 5 * sum(count for count in counts.values() if count > 1) > counts.total()


@dataclass(frozen=True)
class TextEncoding:
    """A term's value is (1 + log count) * idf. Each row then has length 1.

    `has_signs` says that emoji, C++ and C# are words, which they were not in format 1.
    """

    vocabulary: list[str]
    idf: np.ndarray
    has_signs: bool = True

    @classmethod
    def learn(cls, column: Texts) -> Self:
        """Keeps the commonest terms among those that occur in two rows or more."""
        rows: collections.Counter[str] = collections.Counter()
        codes, repeats = np.unique(column.codes[column.codes >= 0], return_counts=True)
        for text, times in zip(column.values[codes], repeats.tolist(), strict=True):
            found = set(terms(text))
            rows.update(found if times == 1 else dict.fromkeys(found, times))
        shared = sorted((-count, term) for term, count in rows.items() if count > 1)[:_MOST_TERMS]
        counts = np.array([-count for count, _ in shared], np.float64)
        return cls([term for _, term in shared], 1 + np.log((1 + len(column)) / (1 + counts)))

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.vocabulary)}

    def encode(self, column: Texts) -> sp.csr_matrix:
        codes, rows = np.unique(column.codes, return_inverse=True)
        places = self._places
        found = [
            [places[t] for t in terms(column.values[code], self.has_signs) if t in places]
            if code >= 0
            else []
            for code in codes.tolist()
        ]
        starts = np.cumsum([0, *map(len, found)])
        indices = np.fromiter(itertools.chain.from_iterable(found), np.int32, starts[-1])
        X = sp.csr_matrix((np.ones(len(indices)), indices, starts), (len(codes), self.width))
        X.sum_duplicates()
        X.data = (1 + np.log(X.data)) * self.idf[X.indices]
        owners = np.repeat(np.arange(len(codes)), np.diff(X.indptr))
        X.data /= np.sqrt(np.bincount(owners, X.data**2))[owners]
        return X.astype(np.float32)[rows]

    def dense(self, column: Texts) -> np.ndarray:
        return self.encode(column).toarray()

    def names(self, column: str) -> list[str]:
        return [f"{column}: {term}" for term in self.vocabulary]

    def export(self) -> dict[str, object]:
        return {"vocabulary": self.vocabulary, "idf": self.idf, "has_signs": self.has_signs}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        vocabulary = state.texts("vocabulary")
        idf = state.array("idf", (len(vocabulary),))
        state.require((idf > 0).all(), "a term's weight is not positive")
        return cls(vocabulary, idf, state.value("has_signs", bool))
