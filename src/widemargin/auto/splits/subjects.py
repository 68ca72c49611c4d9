"""Columns that name whom or what a row is about: a patient, a customer, an order."""

import re

import numpy as np

from widemargin.auto.columns.names import words_of
from widemargin.readers.table import DATE, Column, Texts, kind_of

MANY_LEVELS = 20

_ID = {"id", "uuid", "guid"}
_LABELS = {"no", "nr", "nbr", "num", "number", "code", "key", "ref", "name"}
_SUBJECTS = {
    *("patient", "subject", "participant", "person", "individual", "speaker", "student", "player"),
    *("customer", "client", "user", "member", "employee", "household", "account", "device"),
    *("session", "order", "invoice", "case"),
}
_SERIAL = re.compile(
    r"id\b|\b(no|nr|nbr|num|key|ref|mrn|ssn|imei|phone|acct|subj)$|(number|nummer)$"
)
_KINDS = {"category", "type", "class", "status", "level", "grade", "region", "country", "state"}
_CODE = re.compile(r"(?P<prefix>[^\W\d_]+[-_ ]?)\d+([-_/]\w+)*|\S+@\S+\.\w+|[0-9a-fA-F-]{16,}")
_FEWEST_SUBJECTS = 5
_SAMPLE = 200
_LONG_SERIES = 12  # moments


def is_identifier(name: str, column: Column) -> bool:
    """By its name, or by values such as C0042 that are more than the rows of each."""
    words, values = words_of(name), distinct_values(column)
    words = [words[0][:-2], "id"] if len(words) == 1 and words[0][:-2] in _SUBJECTS else words
    if len(values) < _FEWEST_SUBJECTS or not words or _KINDS & set(words):
        return False
    is_many, is_id = len(values) >= MANY_LEVELS, bool(_ID & {words[0], words[-1]})
    if _SUBJECTS & set(words) and (is_id or (len(words) == 2 and words[1] in _LABELS)):
        return True
    if is_id:
        return is_many
    is_coded = isinstance(column, Texts) and _are_codes(values[:: 1 + len(values) // _SAMPLE])
    if len(words) == 1 and words[0] in _SUBJECTS:
        return is_many or is_coded
    return is_many and is_coded and len(values) ** 2 > len(column)


def may_be_identifier(name: str, column: Column) -> bool:
    """It has a few rows for each value, and a name such as custid or policy_no. But so has paid."""
    words = words_of(name)
    if _KINDS & set(words) or not _SERIAL.search(" ".join(words)):
        return False
    count = len(distinct_values(column))
    return count >= MANY_LEVELS and count**2 > len(column)


def distinct_values(column: Column) -> np.ndarray:
    """None of a column that cannot name anything: dates, or fractions."""
    if isinstance(column, Texts):
        return column.values[np.unique(column.codes[column.codes >= 0])]
    if kind_of(column) == DATE:
        return column[:0]
    values = np.unique(column[np.isfinite(column)])
    return values if (values == np.rint(values)).all() else values[:0]


def are_series(groups: np.ndarray, times: np.ndarray, y: np.ndarray) -> bool:
    """Whether the same few are followed throughout, as shops are week by week.

    New rows will then be about these too, and the column that tells them apart is a feature.
    """
    places = np.unique(groups, return_inverse=True)[1]
    count, moments = places.max() + 1, len(np.unique(times))
    filled = len(np.unique(times * count + places)) / (count * moments)
    outcomes = len(np.unique(np.unique(y, return_inverse=True)[1] * count + places))
    return bool(moments >= _LONG_SERIES and filled >= 0.5 and outcomes >= 1.5 * count)


def _are_codes(texts: np.ndarray) -> bool:
    """Numbers after one prefix, e-mail addresses or hashes."""
    matches = [_CODE.fullmatch(text) for text in texts]
    return all(matches) and len({match["prefix"] for match in matches if match}) == 1
