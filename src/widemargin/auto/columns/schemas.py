"""A table's `Schema` in a model file. Its levels are saved with the encodings."""

import dataclasses
from typing import Any

from widemargin.protocol.state import SavedState
from widemargin.readers.table import Notation, Schema
from widemargin.readers.tables.dates import ORDERS
from widemargin.readers.tables.numbers import MARKS

_TEXT_OR_NONE = (str, type(None))
_SECONDS_A_DAY = 86_400


def export_schema(schema: Schema) -> dict[str, Any]:
    return {
        "names": list(schema.names),
        "kinds": dict(schema.kinds),
        "target": schema.target,
        "has_header": schema.has_header,
        "notations": {name: dataclasses.asdict(each) for name, each in schema.notations.items()},
        "unlabelled": list(schema.unlabelled),
        "sep": schema.sep,
        "code_page": schema.encoding,
    }


def restore_schema(state: SavedState) -> Schema:
    names = state.texts("names")
    if "notations" in state:
        notations, sep = state.value("notations", dict), state.value("sep", _TEXT_OR_NONE)
    else:
        notations, sep = _before_notations(state, names)
    saved = SavedState(notations)
    # Without the key, a model has its words as cp1252 spells them, rightly or not.
    encoding = state.value("code_page", _TEXT_OR_NONE) if "code_page" in state else "cp1252"
    state.require(encoding is None or _is_encoding(encoding), "the code page is unknown")
    return Schema(
        tuple(names),
        state.value("kinds", dict),
        state.value("target", _TEXT_OR_NONE),
        state.value("has_header", bool),
        {name: _notation(saved.value(name, dict)) for name in notations},
        unlabelled=tuple(state.texts("unlabelled")) if "unlabelled" in state else (),
        sep=sep,
        encoding=encoding,
    )


def _before_notations(state: SavedState, names: list[str]) -> tuple[dict[str, Any], str | None]:
    """The first files took every time to UTC, and kept three facts apart."""
    notations: dict[str, Any] = {name: {"offsets": (0,)} for name in names}
    commas = state.texts("decimal_commas") if "decimal_commas" in state else []
    orders = {name: ORDERS[not first] for name, first in state.value("day_first", dict).items()}
    units = state.value("units", dict) if "units" in state else {}
    facts = {"decimal": dict.fromkeys(commas, ","), "date_order": orders, "unit": units}
    for key, values in facts.items():
        for name, value in values.items():
            notations.setdefault(name, {})[key] = value
    return notations, ";" if commas else None


def _notation(saved: dict[str, Any]) -> Notation:
    state = SavedState(dataclasses.asdict(Notation()) | saved)
    found = Notation(
        state.value("decimal", _TEXT_OR_NONE),
        state.value("unit", str),
        state.value("is_binary", bool),
        state.value("date_order", _TEXT_OR_NONE),
        state.value("last_year", int),
        state.value("zone", str),
        state.value("offsets", tuple),
        state.value("words", tuple),
        state.value("filled", (float, type(None))),
    )
    state.require(
        found.decimal in (None, *MARKS)
        and found.date_order in (None, *ORDERS)
        and 0 <= found.last_year <= 20_000
        and all(isinstance(each, int) and abs(each) <= 5 * _SECONDS_A_DAY for each in found.offsets)
        and all(isinstance(word, str) for word in found.words)
        and 0 <= (found.filled or 0) <= 1,
        "a column's notation is not valid",
    )
    return found


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
