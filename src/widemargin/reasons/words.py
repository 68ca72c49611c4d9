"""The words of a text, and each one's share in the terms that stand for the text."""

import functools
import itertools

import numpy as np
import scipy.sparse as sp

from widemargin.preprocessing.columns.text import TextEncoding, folded, words
from widemargin.readers.table import Texts

# A term goes to the words that give it alone, else with their punctuation, else as a pair.
_ALONE, _IN_CHUNK, _IN_PAIR = 1e24, 1e12, 1.0


def different_words(text: str | None) -> list[str]:
    """Signs that stand between spaces, as a smiley does, count as a word."""
    return list(dict.fromkeys(itertools.chain(*map(_words_of, folded(text or "").split()))))


@functools.lru_cache(1 << 14)
def _words_of(chunk: str) -> list[str]:
    return words(chunk) or [chunk]


def shares_of(column: Texts, encoding: TextEncoding) -> tuple[np.ndarray, ...]:
    """Rows in rising order, places among their `different_words`, terms, and shares in those."""
    pieces: dict[str, int] = {}
    rows: list[int] = []
    claims = []
    for row, text in enumerate(column.tolist()):
        places = {word: place for place, word in enumerate(different_words(text), len(rows))}
        rows += [row] * len(places)
        own, plain = [(word, word, _ALONE) for word in places], folded(text or "")
        own += [(word, chunk, _IN_CHUNK) for chunk in plain.split() for word in _words_of(chunk)]
        pairs = itertools.pairwise(words(plain))
        own += [(word, " ".join(pair), _IN_PAIR) for pair in pairs for word in pair]
        claims += [
            (places[word], pieces.setdefault(piece, len(pieces)), claim)
            for word, piece, claim in dict.fromkeys(own)
        ]
    word, piece, claim = np.reshape(claims, (-1, 3)).T
    made = sp.csr_array((claim, (word.astype(int), piece.astype(int))), (len(rows), len(pieces)))
    gives = encoding.encode(Texts(np.arange(len(pieces)), np.array(list(pieces), object))) != 0
    found = (made @ gives).tocoo()
    owners = np.array(rows, np.int64)[found.row]
    keys = np.unique(owners * encoding.width + found.col, return_inverse=True)[1]
    shares = found.data / np.bincount(keys, found.data)[keys]
    return owners, found.row - np.searchsorted(rows, owners), found.col, shares
