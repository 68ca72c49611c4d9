"""A `TextEncoding` as ONNX. The terms of all rows are found together, in one vector."""

import re

import numpy as np

from widemargin.preprocessing.columns import text
from widemargin.preprocessing.columns.text import TextEncoding
from widemargin.readers.table import Notation
from widemargin.readers.tables.marks import MISSING_MARKS
from widemargin.storage.export.onnx_graph import Value
from widemargin.storage.export.onnx_unicode import (
    END,
    class_of,
    folded_characters,
    is_in,
    latest,
    positions,
    shifted,
)

_UNSEEN = "\0\u200b\ufeff"  # the reader removes these


def tf_idf(texts: Value, encoding: TextEncoding, notation: Notation) -> Value:
    """(rows, terms), rounded to float32."""
    graph, width = texts.graph, encoding.width
    key = (texts.name, notation.words)
    characters = graph.once(key, lambda: folded_characters(_unmarked(texts, notation)))
    found = [_words(characters, encoding)] if encoding.vocabulary else []
    found += [_ngrams(characters, encoding)] if encoding.ngrams else []
    # Unknown terms share a further place, whose weight is 0.
    keys = graph.join([rows * (width + 1) + places for rows, places in found], axis=0)
    keys, _, _, counts = graph.ops("Unique", 4, keys)
    rows, places = keys / (width + 1), keys.op("Mod", width + 1)
    weights = graph.constant(np.append(encoding.idf, 0)).take(places, axis=0)
    values = (counts.cast().op("Log") + 1.0) * weights
    kinds, n_rows = (places >= len(encoding.vocabulary)).cast(np.int64), texts.op("Size")
    owners = rows * 2 + kinds
    norms = (values * values).added_at(owners, n_rows * 2).op("Sqrt").take(owners, axis=0)
    values = values / (norms > 0.0).where(norms, 1.0)
    values = (values * graph.constant(encoding.lengths).take(kinds, axis=0)).rounded()
    cells = rows * width + places.op("Min", width - 1)
    return values.added_at(cells, n_rows * width).op("Reshape", [-1, width])


def _unmarked(texts: Value, notation: Notation) -> Value:
    """A cell such as NA is empty."""
    unseen, blank = (class_of(f"[{space}{_UNSEEN}]") + "*" for space in ("", r"\s"))
    marks = sorted(MISSING_MARKS.difference(notation.words))
    spelled = "|".join(unseen.join(map(re.escape, mark)) for mark in marks)
    return texts.matches(f"{blank}(?:{spelled}){blank}").where("", texts)


def _rows(characters: Value) -> Value:
    is_end = characters.equals(END)
    return is_end.running_count() - is_end.cast(np.int64)


def _words(characters: Value, encoding: TextEncoding) -> tuple[Value, Value]:
    """The row and the place of each word, and of each pair. An `END` keeps the rows apart."""
    is_letter = is_in(characters, text.LETTERS)
    goes_on, alone = is_letter & shifted(is_letter, -1), f"[{text.UNSPACED}{END}]"
    if encoding.has_signs:
        goes_on = goes_on | _ends_a_sign(characters, is_letter) | _ends_a_flag(characters)
        alone += f"|{text.EMOJI}"
    starts = (is_letter | is_in(characters, alone)) & ~goes_on
    owners, spelled = (~goes_on).running_count(), characters
    longest = max(len(word) for term in encoding.vocabulary for word in term.split(" "))
    for power in range(longest.bit_length()):  # each step doubles the characters that are joined
        is_same = shifted(owners, 2**power).equals(owners) & ~characters.equals(END)
        spelled = spelled.followed_by(is_same.where(shifted(spelled, 2**power), ""))
    words, rows = spelled.kept(starts), _rows(characters).kept(starts)
    pairs = words.followed_by(" ").followed_by(shifted(words, 1))
    return _placed([words, pairs], rows, encoding.word_places, encoding.width)


def _ends_a_sign(characters: Value, is_letter: Value) -> Value:
    """The ++ of C++, and the # of C#."""
    is_lone = is_in(characters, "[a-z]") & ~shifted(is_letter | is_in(characters, r"\w"), -1)
    follows, is_plus = shifted(is_lone, -1), characters.equals("+")
    first_plus = follows & is_plus & shifted(is_plus, 1)
    return (follows & characters.equals("#")) | first_plus | shifted(first_plus, -1)


def _ends_a_flag(characters: Value) -> Value:
    is_half = is_in(characters, text.HALF_A_FLAG)
    return is_half & (positions(characters) - latest(~is_half)).op("Mod", 2).equals(0)


def _ngrams(characters: Value, encoding: TextEncoding) -> tuple[Value, Value]:
    """Each chunk gets its own two spaces. No known n-gram has two in a row, so none spans a gap."""
    graph, is_space, is_end = characters.graph, is_in(characters, r"\s"), characters.equals(END)
    is_solid = ~(is_space | is_end)
    opens, closes = (is_solid & ~shifted(is_solid, step) for step in (-1, 1))
    wanted = graph.join([each.op("Unsqueeze", [1]) for each in (opens, ~is_space, closes)])
    slots = wanted.flat().places()
    is_own = slots.op("Mod", 3).equals(1)
    padded = is_own.where(characters.take(slots / 3, axis=0), " ")
    ngrams = [padded]
    for step in range(1, text.LONGEST_NGRAM):
        ngrams.append(ngrams[-1].followed_by(shifted(padded, step)))
    rows = _rows(characters).take(slots / 3, axis=0)
    return _placed(ngrams, rows, encoding.ngram_places, encoding.width)


def _placed(
    terms: list[Value], rows: Value, places: dict[str, int], unknown: int
) -> tuple[Value, Value]:
    join = rows.graph.join
    return join([rows] * len(terms), axis=0), join(terms, axis=0).look_up(places, unknown)
