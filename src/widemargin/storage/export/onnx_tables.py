"""A table's raw columns as ONNX inputs, and `TableEncoder`'s matrix from them."""

import contextlib

import numpy as np

from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.columns.numbers import LARGEST, NumberEncoding
from widemargin.preprocessing.columns.roles import CATEGORY
from widemargin.readers.levels import MISSING, TRUTHS, Levels
from widemargin.readers.table import NUMBER
from widemargin.readers.tables.marks import MISSING_MARKS
from widemargin.runtime.errors import ModelFileError
from widemargin.storage.export.onnx_graph import Graph, Value


def encoded_table(graph: Graph, encoder: TableEncoder) -> Value:
    """Each column in use is an input of its own name, of float64 or of text."""
    for name, role in encoder.roles.items():
        if role not in (NUMBER, CATEGORY):
            raise ModelFileError(
                f"its column {name!r} is {'a date' if role == 'date' else 'free text'}, and only "
                "numbers and categories are exported. Leave it out of training with --ignore"
            )
    is_number = {name: kind == NUMBER for name, kind in encoder.schema_.kinds.items()}
    inputs = {
        name: graph.input(name, np.float64 if is_number[name] else object, 1)
        for name in encoder.roles
    }
    blocks = []
    if numbers := [inputs[name] for name, role in encoder.roles.items() if role == NUMBER]:
        blocks += _numbers(graph.join(numbers), encoder.numbers_, encoder._keeps_gaps)
    for name, encoding in encoder.encodings_.items():
        indicators = _of_numbers if is_number[name] else _of_texts
        if encoder.codes:
            blocks.append(_code(indicators(inputs[name], encoding.known), encoding.width))
        elif encoding.levels:
            blocks.append(indicators(inputs[name], encoding.known))
    if not blocks:
        raise ModelFileError("none of its columns gives a feature")
    return graph.join(blocks).cast(np.float32).cast()  # the rounding that a tree's cuts saw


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
    """A graph cannot trim text or fold its case, so the usual other spellings are listed."""
    levels = known.names
    others = [*levels, *TRUTHS, "0", "1"] if known.truths else levels
    spellings = [form for text in others for form in (text.lower(), text.upper(), text.title())]
    spellings += [f"{text}.0" for text in others if text.lstrip("-").isdecimal()]
    places = {text: known.find(text) for text in spellings}
    places |= dict.fromkeys(sorted(MISSING_MARKS), known.find(MISSING))
    places |= {level: place for place, level in enumerate(levels)}
    places = {f" {text}": place for text, place in places.items()} | places
    return column.graph.look_up(column, places, -1).op("Equal", np.arange(len(levels))).cast()


def _of_numbers(column: Value, known: Levels) -> Value:
    levels = known.names
    values = np.full(len(levels), np.nan)
    for place, level in enumerate(levels):
        with contextlib.suppress(ValueError):
            values[place] = float(level)
    is_missing = 1.0 - _is_finite(column).cast()
    return column.op("Equal", values).cast() + is_missing * (1.0 * (np.array(levels) == MISSING))
