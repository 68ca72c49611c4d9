"""Free text as tf-idf of words, word pairs and character n-grams.

`terms` and `ngrams` are part of the model format, and the ONNX export mirrors them.
"""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Self, TypeVar

import numpy as np
import scipy.sparse as sp

from widemargin.protocol.state import SavedState
from widemargin.readers.table import Texts
from widemargin.runtime.forks import cached_property
from widemargin.runtime.threads import spans

Item = TypeVar("Item")

# Scripts that put no spaces between words: each character counts as a word.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# Python's \w leaves out the vowel signs of Arabic, Hebrew and the Indic scripts.
LETTERS = rf"(?:[^\W_{UNSPACED}]+|[\u05b0-\u05c7\u064b-\u065f\u0900-\u0dff])++"
HALF_A_FLAG = "[\U0001f1e6-\U0001f1ff]"
# A skin tone is left out, so that it makes no new word.
EMOJI = "[\u231a-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001f3fa\U0001f400-\U0001faff]"
LONGEST_NGRAM = 4
MOST_TERMS, FEW_TERMS = 100_000, 10_000

_PLAIN = f"{LETTERS}|[{UNSPACED}]"
_WORD = {
    False: re.compile(_PLAIN),
    True: re.compile(rf"\b[a-z](?:\+\+|#)|{_PLAIN}|{HALF_A_FLAG}{{2}}|{EMOJI}"),
}
_GAP = re.compile(rf"\s+|[{UNSPACED}]")
_LENGTHS = np.sqrt([0.2, 0.8])  # of a row's words and its n-grams, which are the better guide
_READ_PER_TERM = 100  # characters. A sample of that size bounds the counts that are held
_FEWEST_READ = 100  # rows
_TILE_CHARACTERS = 500_000
_CACHED_CHUNKS = 50_000
_SAMPLE = 1000
_FEW_PHRASES = 50  # up to here, different phrases are the levels of a category
_SENTENCE = 6  # words


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str, has_signs: bool = True) -> list[str]:
    return _WORD[has_signs].findall(folded(text))


def terms(text: str, has_signs: bool = True) -> list[str]:
    found = words(text, has_signs)
    return found + [f"{first} {second}" for first, second in itertools.pairwise(found)]


def ngrams(chunk: str) -> list[str]:
    """Of folded text that stood between spaces. A space marks each end."""
    padded, sizes = f" {chunk} ", range(1, LONGEST_NGRAM + 1)
    return [padded[at : at + size] for size in sizes for at in range(len(padded) - size + 1)]


def character_count(column: Texts) -> int:
    return int(column.counts() @ np.fromiter(map(len, column.values), np.int64))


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
    """A term's value is (1 + log count) * idf. A row's words and n-grams have fixed `lengths`.

    Attributes:
        vocabulary: The words and pairs. In the matrix and in `idf`, the `ngrams` follow them.
        has_signs: Whether emoji, C++ and C# are words, which they were not in format 1.
    """

    vocabulary: list[str]
    ngrams: list[str]
    idf: np.ndarray
    has_signs: bool = True

    @classmethod
    def learn(cls, column: Texts, has_ngrams: bool, most: int) -> Self:
        """Keeps the `most` commonest of each kind, among those that occur in two rows or more."""
        if (share := _READ_PER_TERM * max(most, FEW_TERMS) / max(1, character_count(column))) < 1:
            size = max(_FEWEST_READ, int(share * len(column)))
            column = column[np.random.default_rng(0).permutation(len(column))[:size]]
        cut = functools.lru_cache(_CACHED_CHUNKS)(ngrams)
        by_word = _commonest(column, terms, most)
        by_ngram = _commonest(column, lambda text: _by_chunk(cut, text), most) if has_ngrams else {}
        counts = np.array([*by_word.values(), *by_ngram.values()], np.float64)
        return cls(list(by_word), list(by_ngram), 1 + np.log((1 + len(column)) / (1 + counts)))

    @property
    def width(self) -> int:
        return len(self.idf)

    @property
    def lengths(self) -> np.ndarray:
        return _LENGTHS if self.ngrams else np.ones(2)

    @cached_property
    def word_places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.vocabulary)}

    @cached_property
    def ngram_places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.ngrams, len(self.vocabulary))}

    def encode(self, column: Texts) -> sp.csr_matrix:
        codes, rows = np.unique(column.codes, return_inverse=True)
        texts = [column.values[code] if code >= 0 else "" for code in codes.tolist()]
        by_word, by_ngram = self.word_places, self.ngram_places
        cut = functools.lru_cache(_CACHED_CHUNKS)(lambda chunk: _known(ngrams(chunk), by_ngram))

        def places(text: str) -> list[int]:
            found = _known(terms(text, self.has_signs), by_word)
            return [*found, *_by_chunk(cut, text)] if by_ngram else found

        size = 1 + _TILE_CHARACTERS * len(texts) // (1 + sum(map(len, texts)))
        tiles = [self._weighted(list(map(places, texts[s]))) for s in spans(len(texts), size)]
        return (tiles[0] if len(tiles) == 1 else sp.vstack(tiles or [self._weighted([])]))[rows]

    def _weighted(self, found: list[list[int]]) -> sp.csr_matrix:
        starts = np.cumsum([0, *map(len, found)])
        indices = np.fromiter(itertools.chain.from_iterable(found), np.int32, starts[-1])
        X = sp.csr_matrix((np.ones(len(indices)), indices, starts), (len(found), self.width))
        X.sum_duplicates()
        values = (1 + np.log(X.data)) * self.idf[X.indices]
        kinds = (X.indices >= len(self.vocabulary)).astype(np.intp)
        owners = np.repeat(2 * np.arange(len(found)), np.diff(X.indptr)) + kinds
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        X.data = (values * self.lengths[kinds]).astype(np.float32)
        return X

    def names(self, column: str) -> list[str]:
        """Dots show where an n-gram's word goes on."""
        parts = [f"…{ngram}…".replace("… ", "").replace(" …", "") for ngram in self.ngrams]
        return [f"{column}: {term}" for term in (*self.vocabulary, *map('"{}"'.format, parts))]

    def export(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        vocabulary = state.texts("vocabulary")
        ngrams = state.texts("ngrams") if "ngrams" in state else []
        idf = state.array("idf", (len(vocabulary) + len(ngrams),))
        state.require((idf > 0).all(), "a term's weight is not positive")
        return cls(vocabulary, ngrams, idf, state.value("has_signs", bool))


def _by_chunk(cut: Callable[[str], list[Item]], text: str) -> Iterable[Item]:
    return itertools.chain.from_iterable(map(cut, folded(text).split()))


def _known(found: list[str], places: dict[str, int]) -> list[int]:
    return [place for place in map(places.get, found) if place is not None]


def _commonest(column: Texts, cut: Callable[[str], Iterable[str]], most: int) -> dict[str, int]:
    """How many rows hold each term."""
    rows: collections.Counter[str] = collections.Counter()
    codes, repeats = np.unique(column.codes[column.codes >= 0], return_counts=True)
    for text, times in zip(column.values[codes], repeats.tolist(), strict=True):
        found = set(cut(text))
        rows.update(found if times == 1 else dict.fromkeys(found, times))
    shared = sorted((-count, term) for term, count in rows.items() if count > 1)
    return {term: -count for count, term in shared[:most]}
