"""A table's raw columns as ONNX inputs, and `TableEncoder`'s matrix from them."""

import contextlib
import functools

import numpy as np

from widemargin.preprocessing.columns.contrasts import parts_of
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.columns.numbers import LARGEST, NumberEncoding
from widemargin.preprocessing.columns.roles import CATEGORY
from widemargin.readers.levels import MISSING, TRUTHS, Levels
from widemargin.readers.table import DATE, NUMBER
from widemargin.readers.tables.marks import MISSING_MARKS
from widemargin.runtime.errors import ModelFileError
from widemargin.storage.export.onnx_dates import date_parts_of, forms_read
from widemargin.storage.export.onnx_graph import Graph, Value
from widemargin.storage.export.onnx_texts import tf_idf

_SPELLINGS = (
    "The ONNX model knows a category's levels as they were in training, and in lower, upper and "
    "title case. Other spellings, as with spaces around them, count as unknown levels."
)


def encoded_table(graph: Graph, encoder: TableEncoder) -> Value:
    """Each column in use is an input of its own name, of float64 or of text."""
    schema, roles = encoder.schema_, encoder.roles
    is_number = {name: kind == NUMBER for name, kind in schema.kinds.items()}
    inputs = {
        name: graph.input(name, np.float64 if is_number[name] else object, 1) for name in roles
    }
    numbers, blocks = [], []
    for name, role in roles.items():
        if role == NUMBER:
            numbers.append(inputs[name])
        elif role == DATE:
            read = functools.partial(date_parts_of, inputs[name], name, schema.notation(name))
            numbers.append(graph.once((name, schema.notation(name)), read))
            graph.notes.append(forms_read(name, schema.notation(name)))
        elif role == CATEGORY and not is_number[name]:
            graph.notes.append(_SPELLINGS)
    if numbers:  # with the rounding that a tree's cuts saw
        encoded = _numbers(graph.join(numbers), encoder.numbers_, encoder._keeps_gaps)
        if len(encoder.contrasts):
            firsts, seconds, signs = parts_of(encoder.contrasts)
            encoded.append(encoded[0].take(firsts) + encoded[0].take(seconds) * (1.0 * signs))
        blocks += [block.rounded() for block in encoded]

    def indicators(name: str) -> Value:
        known = encoder.encodings_[name].known
        return (_of_numbers if is_number[name] else _of_texts)(inputs[name], known)

    blocks += [_code(indicators(name), encoder.encodings_[name].width) for name in encoder._coded]
    for name, encoding in encoder._spread_out.items():
        if encoding.width and roles[name] == CATEGORY:
            blocks.append(indicators(name))
        elif encoding.width:
            blocks.append(tf_idf(inputs[name], encoding, schema.notation(name)))
    if not blocks:
        raise ModelFileError("none of its columns gives a feature")
    return graph.join(blocks) if len(blocks) > 1 else blocks[0]


def _code(indicators: Value, count: int) -> Value:
    from_one = indicators @ np.arange(1.0, count + 1)[:, None]
    return (from_one > 0.0).where(from_one - 1.0, np.nan)


def _is_finite(values: Value) -> Value:
    return values.op("Abs") < np.inf


def _numbers(X: Value, encoding: NumberEncoding, keep_gaps: bool) -> list[Value]:
    is_known, is_compressed = _is_finite(X), encoding.knee > 0
    X = is_known.where(X, encoding.fill)
    if is_compressed.any():
        ratios = (X - encoding.origin) / np.where(is_compressed, encoding.knee, 1.0)
        X = X.graph.op("Where", is_compressed, _asinh(ratios), X)
    X = ((X - encoding.centre) / encoding.spread).clip(-LARGEST, LARGEST)
    blocks = [is_known.where(X, np.nan) if keep_gaps else X]
    if encoding.flagged.any():
        blocks.append(1.0 - is_known.cast().take(np.flatnonzero(encoding.flagged)))
    return blocks


def _asinh(values: Value) -> Value:
    """The runtime has Asinh for float32 only."""
    sizes = values.op("Abs").op("Min", 1e150)
    return values.op("Sign") * (sizes + (sizes * sizes + 1.0).op("Sqrt")).op("Log")


def _of_texts(column: Value, known: Levels) -> Value:
    """The usual other spellings are listed, which needs no operator from outside the standard."""
    levels = known.names
    others = [*levels, *TRUTHS, "0", "1"] if known.truths else levels
    spellings = [form for text in others for form in (text.lower(), text.upper(), text.title())]
    spellings += [f"{text}.0" for text in others if text.lstrip("-").isdecimal()]
    places = {text: known.find(text) for text in spellings}
    places |= dict.fromkeys(sorted(MISSING_MARKS), known.find(MISSING))
    places |= {level: place for place, level in enumerate(levels)}
    places = {f" {text}": place for text, place in places.items()} | places
    return column.look_up(places, -1).op("Equal", np.arange(len(levels))).cast()


def _of_numbers(column: Value, known: Levels) -> Value:
    levels = known.names
    values = np.full(len(levels), np.nan)
    for place, level in enumerate(levels):
        with contextlib.suppress(ValueError):
            values[place] = float(level)
    is_missing = 1.0 - _is_finite(column).cast()
    return column.op("Equal", values).cast() + is_missing * (1.0 * (np.array(levels) == MISSING))
