"""What each column is for. This looks at no label, and is settled once for all folds."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from widemargin.preprocessing.columns.text import is_prose
from widemargin.readers.table import DATE, IMAGE, NUMBER, TEXT, Column, Table, Texts, kind_of
from widemargin.runtime.errors import InputError

CATEGORY = "category"
ROLES = (NUMBER, CATEGORY, DATE, TEXT, IMAGE)

_POSSIBLE = {NUMBER: (NUMBER, CATEGORY), TEXT: (CATEGORY, TEXT), DATE: (DATE,)}
IDENTIFIER = "identifier"
_NAME_OF_AN_ID = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|key|no|nr|row|uuid)\W*$|^id[\W_]|^unnamed|^#?$)|[a-z](Id|ID)$"
)
_FEWEST_TO_JUDGE = 10  # rows, before "all different" means anything
_NEARLY_ALL, _UNBROKEN = 0.9, 0.99
_LONG_RUN = 200  # shorter runs of whole numbers may be years or ages


class Survey(NamedTuple):
    """The role of each column that is used, and the reason for each that is not."""

    roles: dict[str, str]
    set_aside: dict[str, str]


def survey(table: Table, given: Mapping[str, str]) -> Survey:
    """`given` holds roles that the user chose."""
    roles, set_aside = {}, {}
    for name, column in table.columns.items():
        if table.schema.notation(name).is_image:
            roles[name] = IMAGE
        elif name in given:
            roles[name] = _checked_role(name, column, given[name])
        elif (role := _judge(name, column, len(table.columns) == 1)) in ROLES:
            roles[name] = role
        else:
            set_aside[name] = role
    if not roles:  # a count that stands alone is the measurement, as in y = f(x) for x = 1, 2, ...
        counts = [name for name, why in set_aside.items() if why == IDENTIFIER]
        roles = {name: NUMBER for name in counts if kind_of(table.columns[name]) == NUMBER}
        set_aside = {name: why for name, why in set_aside.items() if name not in roles}
    if not roles:
        reasons = ", ".join(f"{name!r} ({why})" for name, why in list(set_aside.items())[:8])
        raise InputError(
            f"No column is left to learn from. Set aside: {reasons}."
            if set_aside
            else "No column is left to learn from, besides the target."
        )
    return Survey(roles, set_aside)


def _checked_role(name: str, column: Column, role: str) -> str:
    kind = kind_of(column)
    if role not in _POSSIBLE[kind]:
        raise InputError(
            f"Column {name!r} was read as {kind}, so its type can be "
            f"{' or '.join(_POSSIBLE[kind])}, but not {role!r}."
        )
    return role


def _judge(name: str, column: Column, is_alone: bool) -> str:
    """A role, or the reason to have none."""
    if isinstance(column, Texts):
        present = column.codes[column.codes >= 0]
    else:
        present = column[np.isfinite(column)]
    if not len(present):
        return "empty"
    if present.min() == present.max():
        # A mark in some rows, and blanks in the rest, is a yes or a no.
        if len(present) == len(column):
            return "constant"
        return CATEGORY if kind_of(column) != DATE else DATE
    if isinstance(column, Texts):
        values = column.values[np.unique(present)]
        is_unique = len(present) >= _FEWEST_TO_JUDGE and len(values) > _NEARLY_ALL * len(present)
        # With no other column, names and phrases must be read by their parts, or new ones are lost.
        has_parts = is_alone and (is_unique or 2 * sum(" " in v for v in values) > len(values))
        if is_prose(values) or (has_parts and not _NAME_OF_AN_ID.search(name)):
            return TEXT
        return IDENTIFIER if is_unique else CATEGORY
    return (
        IDENTIFIER if kind_of(column) == NUMBER and _is_serial(name, present) else kind_of(column)
    )


def _is_serial(name: str, numbers: np.ndarray) -> bool:
    """Whole numbers that name the rows, and measure nothing."""
    count = len(numbers)
    if count < _FEWEST_TO_JUDGE or (numbers != np.rint(numbers)).any():
        return False
    distinct = len(np.unique(numbers))
    if _NAME_OF_AN_ID.search(name):
        return distinct > _NEARLY_ALL * count
    if distinct < count:
        return False
    if 0 <= numbers.min() <= 1:
        return bool(np.ptp(numbers) < count / _NEARLY_ALL)
    return bool(count >= _LONG_RUN and np.ptp(numbers) < count / _UNBROKEN)
