"""From the features of an encoded table back to the user's columns, and to the words of texts."""

from typing import cast

import numpy as np

from widemargin.preprocessing.columns.contrasts import parts_of
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.readers.table import CATEGORY, TEXT, Table, Texts
from widemargin.reasons.additive import Additive, Players, summed
from widemargin.reasons.words import different_words, shares_of
from widemargin.runtime.threads import parallel_map, spans

PIECE_VALUES = 1 << 22


def players_of(encoder: TableEncoder) -> Players:
    """The columns, and then each contrast and each term of free text by itself."""
    columns, roles = _columns(encoder), np.array(list(encoder.roles.values()))
    is_term, start = roles[columns] == TEXT, encoder.numbers_.width
    is_apart = is_term.copy()
    is_apart[start : start + len(encoder.contrasts)] = True
    owners = np.where(is_apart, len(roles) + np.cumsum(is_apart) - 1, columns)
    shares = (roles[columns] == CATEGORY) / np.bincount(columns)[columns]
    return Players(len(roles) + int(is_apart.sum()), owners, is_term, shares)


def _columns(encoder: TableEncoder) -> np.ndarray:
    """The place among the roles of each feature's column, or of a contrast's first."""
    places = {name: place for place, name in enumerate(encoder.roles)}
    numbers = np.array([places[name] for name, _ in encoder._parts], int)
    blocks = encoder._spread_out | encoder._images
    others = dict.fromkeys(encoder._coded, 1) | {name: e.width for name, e in blocks.items()}
    rest = np.array([places[name] for name in others], int).repeat(list(others.values()))
    firsts = numbers[parts_of(encoder.contrasts)[0]]
    found = np.concatenate([numbers, numbers[encoder.numbers_.flagged], firsts, rest])
    return found if len(found) else np.zeros(1, int)


def words_in(table: Table, encoder: TableEncoder) -> list[list[str]]:
    """Each row's different words, after their column's name."""
    found: list[list[str]] = [[] for _ in range(len(table))]
    for name in _text_columns(encoder).values():
        for own, text in zip(found, table.columns[name].tolist(), strict=True):
            own += [f"{name}: {word}" for word in different_words(text)]
    return found


def by_column(encoder: TableEncoder, inner: Additive, names_words: bool, threads: int) -> Additive:
    """The players become the columns, and then the row's own `words_in`, which leave theirs.

    The two columns of a contrast share its effect equally.
    """
    players, columns, count = players_of(encoder), _columns(encoder), len(encoder.roles)
    homes = np.append(np.arange(count), columns[players.owners >= count])
    pairs = columns[parts_of(encoder.contrasts)[:2]].T

    def effects(table: Table) -> np.ndarray:
        ends, moves = np.full(len(table), count), {}
        for place, name in _text_columns(encoder).items() if names_words else ():
            texts = cast(Texts, table.columns[name])
            rows, slots, terms, shares = shares_of(texts, encoder.encodings_[name])
            moves[place] = rows, ends[rows] + slots, players.owners[columns == place][terms], shares
            ends += [len(different_words(text)) for text in texts.tolist()]
        found = np.zeros((len(table), ends.max(), len(inner.base)))

        def fill(part: slice) -> None:
            fine = inner.effects(encoder.transform(table[part]))
            found[part, :count] = summed(fine, homes, count)
            for player, (first, second) in enumerate(pairs, count):
                found[part, first] -= fine[:, player] / 2
                found[part, second] += fine[:, player] / 2
            for place, move in moves.items():
                own = slice(*np.searchsorted(move[0], [part.start, part.stop]))
                rows, slots, terms, shares = (each[own] for each in move)
                amounts = shares[:, None] * fine[rows - part.start, terms]
                np.add.at(found, (rows, slots), amounts)
                np.subtract.at(found[:, place], rows, amounts)

        size = max(1, PIECE_VALUES // (players.count * len(inner.base)))
        parallel_map(fill, spans(len(table), size), threads)
        return found

    return Additive(inner.base, effects)


def _text_columns(encoder: TableEncoder) -> dict[int, str]:
    return {at: name for at, (name, role) in enumerate(encoder.roles.items()) if role == TEXT}
