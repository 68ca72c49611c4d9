"""A column of text as one vector of characters, normalised and case-folded as Python does it.

The tables and the classes of characters are Python's own, so the runtime's locale and its
version of Unicode have no say.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Mapping

from widemargin.readers.tables.marks import SPACES
from widemargin.storage.export.onnx_graph import Value

END = "\0"  # follows each row's characters. The reader removes it from cells

_MOST_COMPOSITIONS = 100  # into one character, which takes three at most


def folded_characters(texts: Value) -> Value:
    """`text.folded` of each tidied cell of a (rows, 1) input, and then `END`."""
    cells = texts.flat().split()
    cells = cells.equals(END).where("", cells)
    ends = texts.equals("").where(END, END)
    characters = _filled(texts.graph.join([cells, ends]))
    decomposed = _replaced(characters, _decompositions())
    composed = texts.graph.repeat(_in_order(decomposed), _compose, _MOST_COMPOSITIONS, object, 1)
    return _replaced(composed, _folds())


def is_in(characters: Value, pattern: str) -> Value:
    """Whether each matches a pattern of Python's."""
    return characters.matches(class_of(pattern))


@functools.cache
def class_of(pattern: str) -> str:
    """The characters that a pattern of Python's matches, as ranges for the runtime."""
    runs = (run[0] for run in re.finditer(f"(?:{pattern})+", _every_character()))
    return "[" + "".join(rf"\x{{{ord(run[0]):x}}}-\x{{{ord(run[-1]):x}}}" for run in runs) + "]"


def shifted(values: Value, step: int) -> Value:
    """The value `step` further on. Beyond either end it is that of the last `END`."""
    last = values.op("Size") - 1
    return values.take((positions(values) + step).op("Min", last), axis=0)


def positions(values: Value) -> Value:
    return values.graph.op("Range", 0, values.op("Size"), 1)


def latest(is_marked: Value) -> Value:
    """The position of the last marked one, up to and including each. -1 if there is none."""
    marked = is_marked.graph.join([[-1], is_marked.places()], axis=0)
    return marked.take(is_marked.running_count(), axis=0)


def _filled(characters: Value) -> Value:
    return characters.flat().kept(~characters.flat().equals(""))


def _replaced(characters: Value, table: Mapping[str, str]) -> Value:
    found = characters.look_up(table, END)
    return _filled(found.equals(END).where(characters, found).split())


def _in_order(characters: Value) -> Value:
    """Each run of combining marks, sorted by their classes."""
    classes = characters.look_up(_combining_classes(), 0)
    keys = classes.equals(0).running_count() * 256 + classes
    _, order = characters.graph.ops("TopK", 2, keys, keys.op("Shape"), largest=0)
    return characters.take(order, axis=0)


def _compose(characters: Value) -> tuple[Value, Value]:
    """Each base character takes in the first mark that it can."""
    classes = characters.look_up(_combining_classes(), 0)
    bases, before = shifted(latest(classes.equals(0)), -1), shifted(classes, -1)
    joined = characters.take(bases, axis=0).followed_by(characters).look_up(_compositions(), "")
    may_join = (before.equals(0) | (before < classes)) & ~joined.equals("")
    count = may_join.running_count()
    joins = may_join & (count - count.take(bases, axis=0)).equals(1) & ~may_join.take(bases, axis=0)
    characters = characters.op("ScatterElements", bases.kept(joins), joined.kept(joins))
    return characters.kept(~joins), joins.places().op("Size") > 0


@functools.cache
def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))


@functools.cache
def _decompositions() -> dict[str, str]:
    changed = (c for c in _every_character() if not unicodedata.is_normalized("NFKD", c))
    tidied = {chr(code): str(text) for code, text in SPACES.items()}
    return {c: unicodedata.normalize("NFKD", c) for c in changed} | tidied


@functools.cache
def _compositions() -> dict[str, str]:
    stable = (c for c in _decompositions() if unicodedata.is_normalized("NFC", c))
    parts = {c: unicodedata.normalize("NFD", c) for c in stable}
    return {unicodedata.normalize("NFC", p[:-1]) + p[-1]: c for c, p in parts.items() if p != c}


@functools.cache
def _combining_classes() -> dict[str, int]:
    return {c: unicodedata.combining(c) for c in filter(unicodedata.combining, _every_character())}


@functools.cache
def _folds() -> dict[str, str]:
    return {c: c.casefold() for c in _every_character() if c.casefold() != c}
