"""A table's `Schema` in a model file. Its levels are saved with the encodings."""

import dataclasses

from widemargin.protocol.state import SavedState
from widemargin.readers.table import Notation, Schema
from widemargin.readers.tables.dates import ORDERS
from widemargin.readers.tables.numbers import MARKS
from widemargin.readers.tables.options import is_encoding

_TEXT_OR_NONE = (str, type(None))
_SECONDS_A_DAY = 86_400


def export_schema(schema: Schema) -> dict[str, object]:
    return {
        "names": list(schema.names),
        "kinds": dict(schema.kinds),
        "target": schema.target,
        "has_header": schema.has_header,
        "notations": {name: dataclasses.asdict(each) for name, each in schema.notations.items()},
        "unlabelled": list(schema.unlabelled),
        "sep": schema.sep,
        "encoding": schema.encoding,
    }


def restore_schema(state: SavedState) -> Schema:
    notations = state.value("notations", dict)
    encoding: str | None = state.value("encoding", _TEXT_OR_NONE)
    state.require(encoding is None or is_encoding(encoding), "the encoding is unknown")
    return Schema(
        tuple(state.texts("names")),
        state.value("kinds", dict),
        state.value("target", _TEXT_OR_NONE),
        state.value("has_header", bool),
        {name: _notation(SavedState(notations).value(name, dict)) for name in notations},
        unlabelled=tuple(state.texts("unlabelled")),
        sep=state.value("sep", _TEXT_OR_NONE),
        encoding=encoding,
    )


def _notation(saved: dict[str, object]) -> Notation:
    state = SavedState(dataclasses.asdict(Notation()) | saved)
    found = Notation(
        state.value("decimal", _TEXT_OR_NONE),
        state.value("is_grouped", bool),
        state.value("unit", str),
        state.value("largest", float),
        state.value("is_binary", bool),
        state.value("date_order", _TEXT_OR_NONE),
        state.value("last_year", int),
        state.value("zone", str),
        state.value("offsets", tuple),
        state.value("words", tuple),
        state.value("missing", tuple),
        state.value("filled", (float, type(None))),
        state.value("is_image", bool),
    )
    state.require(
        found.decimal in (None, *MARKS)
        and found.date_order in (None, *ORDERS)
        and 0 <= found.last_year <= 20_000
        and all(isinstance(each, int) and abs(each) <= 5 * _SECONDS_A_DAY for each in found.offsets)
        and all(isinstance(word, str) for word in found.words + found.missing)
        and 0 <= (found.filled or 0) <= 1,
        "a column's notation is not valid",
    )
    return found
