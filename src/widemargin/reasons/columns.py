"""From the features of an encoded table back to the user's columns, and to the words of texts."""

import itertools
from collections import defaultdict

import numpy as np

from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.columns.text import words
from widemargin.readers.table import CATEGORY, TEXT, Table, Texts
from widemargin.reasons.additive import Additive, Players, summed
from widemargin.runtime.threads import spans

PIECE_VALUES = 1 << 22

Word = tuple[str, str]  # its column, and itself


def players_of(encoder: TableEncoder) -> Players:
    """The columns, and then each term of free text by itself."""
    columns, roles = _columns(encoder), np.array(list(encoder.roles.values()))
    is_term = roles[columns] == TEXT
    owners = np.where(is_term, len(roles) + np.cumsum(is_term) - 1, columns)
    shares = (roles[columns] == CATEGORY) / np.bincount(columns)[columns]
    return Players(len(roles) + int(is_term.sum()), owners, is_term, shares)


def _columns(encoder: TableEncoder) -> np.ndarray:
    """The place among the roles of each feature's column."""
    places = {name: place for place, name in enumerate(encoder.roles)}
    numbers = np.array([places[name] for name, _ in encoder._parts], int)
    others = dict.fromkeys(encoder._coded, 1) | {n: e.width for n, e in encoder._spread_out.items()}
    rest = np.array([places[name] for name in others], int).repeat(list(others.values()))
    found = np.concatenate([numbers, numbers[encoder.numbers_.flagged], rest])
    return found if len(found) else np.zeros(1, int)


def words_in(table: Table, encoder: TableEncoder) -> list[list[Word]]:
    """Each row's different words."""
    found: list[list[Word]] = [[] for _ in range(len(table))]
    for name in _text_columns(encoder):
        for own, said in zip(found, _said(table, name), strict=True):
            own += [(name, word) for word in dict.fromkeys(said)]
    return found


def by_column(encoder: TableEncoder, inner: Additive, names_words: bool) -> Additive:
    """The players become the columns, and then the row's own `words_in`, which leave theirs."""
    players, columns, count = players_of(encoder), _columns(encoder), len(encoder.roles)
    homes = np.append(np.arange(count), columns[players.is_term])

    def effects(table: Table) -> np.ndarray:
        listed = words_in(table, encoder) if names_words else []
        found = np.zeros((len(table), count + max(map(len, listed), default=0), len(inner.base)))
        for rows in spans(len(table), max(1, PIECE_VALUES // (players.count * len(inner.base)))):
            fine = inner.effects(encoder.transform(table[rows]))
            found[rows, :count] = summed(fine, homes, count)
            for name in _text_columns(encoder) if names_words else ():
                place = list(encoder.roles).index(name)
                terms = fine[:, players.owners[columns == place]]
                by_word = _by_word(encoder, table[rows], name, terms)
                for row, shares in enumerate(by_word, rows.start):
                    slots = [count + at for at, word in enumerate(listed[row]) if word[0] == name]
                    found[row, slots] = shares
                    found[row, place] -= shares.sum(axis=0)
        return found

    return Additive(inner.base, effects)


def _by_word(encoder: TableEncoder, table: Table, name: str, terms: np.ndarray) -> list[np.ndarray]:
    """A term's effect is shared by the words that give it, or else by the pairs that do."""
    texts, encoding = _said(table, name), encoder.encodings_[name]
    pairs = (pair for said in texts for pair in itertools.pairwise(said))
    pieces = list(dict.fromkeys([*((word,) for said in texts for word in said), *pairs]))
    alone = Texts(np.arange(len(pieces)), np.array([" ".join(each) for each in pieces], object))
    gives = dict(zip(pieces, encoding.encode(alone).tolil().rows, strict=True))
    found = []
    for said, effects in zip(texts, terms, strict=True):
        places = {word: place for place, word in enumerate(dict.fromkeys(said))}
        givers: dict[int, set[str]] = {}
        for own in (itertools.pairwise(said), zip(said)):  # the later overrules
            found_here: dict[int, set[str]] = defaultdict(set)
            for piece in own:
                for term in gives[piece]:
                    found_here[term].update(piece)
            givers |= found_here
        shares = np.zeros((len(places), terms.shape[2]))
        for term, among in givers.items():
            for word in among:
                shares[places[word]] += effects[term] / len(among)
        found.append(shares)
    return found


def _text_columns(encoder: TableEncoder) -> list[str]:
    return [name for name, role in encoder.roles.items() if role == TEXT]


def _said(table: Table, name: str) -> list[list[str]]:
    return [words(text or "") for text in table.columns[name].tolist()]
