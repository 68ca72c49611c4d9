"""Files of costs and of priors: small tables, in any form, whose labels stay as written."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widemargin.readers import formats, streams
from widemargin.readers.frames import StoredCells
from widemargin.readers.table import NUMBER, Schema
from widemargin.readers.tables import marks, names, numbers
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.columns import ColumnReader
from widemargin.readers.tables.layout import Record, usual_width
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

_COSTS = (
    "A cost file has a header such as truth,good,bad with the predictions, and then a row such as "
    "bad,5,0 for each true label."
)
_PRIORS = "A prior file has a row such as bad,0.05 for each label."


def read_costs(path: FilePath, options: TableOptions = DETECTED) -> dict[str, dict[str, float]]:
    """`costs[truth][prediction]`. The cost of a right answer may be blank, and is then left out.

    The file need not have the form of the data that `options` describe. Their decimal mark and
    encoding are used only where it does not show its own.
    """
    name, sep, records = _records(path, options, _COSTS)
    width = usual_width(records)[0]
    start = next((i for i, record in enumerate(records) if _filled(record) >= width - 1), 0)
    start += _is_caption(records[start:], width)
    header, *rows = records[start:]
    predictions = header.cells[1:] if len(header.cells) == width else header.cells
    if not rows or not all(predictions):
        raise InputError(f"{name} lacks a prediction's name in its header, or rows. {_COSTS}")
    _check_distinct(name, predictions, "column")
    _check_rows(name, rows, len(predictions) + 1, _COSTS)
    cells = [
        (row.cells[0], prediction, cell, row.line)
        for row in rows
        for prediction, cell in zip(predictions, row.cells[1:], strict=True)
        if cell not in ("", "-")
    ]
    costs: dict[str, dict[str, float]] = {row.cells[0]: {} for row in rows}
    values = _numbers(name, sep, options, [(cell, line) for *_, cell, line in cells], _COSTS)
    for (truth, prediction, *_), value in zip(cells, values, strict=True):
        costs[truth][prediction] = value
    return costs


def read_priors(path: FilePath, options: TableOptions = DETECTED) -> dict[str, float]:
    """Each label's share or count, from two columns or from two rows. `options` as for costs."""
    name, sep, rows = _records(path, options, _PRIORS)
    first, second = [[], *(row.cells for row in rows)][-2:]
    is_fraction = [any(mark in cell for mark in ".,%") for cell in (*first[:2], second[0])]
    is_across = len(second) > 2 or is_fraction == [False, False, True]
    if len(rows) > 1 and (is_across or (len(rows) == 2 and not numbers.is_number(first[1]))):
        pairs = list(zip(first, second, strict=False))[not numbers.is_number(second[0]) :]
        if len(first) != len(second) or not pairs:
            raise InputError(f"{name} does not have one number for each label. {_PRIORS}")
        rows = [Record(rows[-1].line, list(pair)) for pair in pairs]
    else:
        start = next((i for i, row in enumerate(rows) if numbers.is_number(row.cells[1])), 0)
        has_header = start == 0 and not rows[0].cells[0]  # as pandas writes a series
        rows = rows[start + has_header :]
    _check_rows(name, rows, 2, _PRIORS)
    values = _numbers(name, sep, options, [(row.cells[1], row.line) for row in rows], _PRIORS)
    return {row.cells[0]: value for row, value in zip(rows, values, strict=True)}


def _records(
    path: FilePath, options: TableOptions, how: str
) -> tuple[str, str | None, list[Record]]:
    """The file's name, its separator, and its rows of two cells or more, without blank margins."""
    from widemargin.readers.tables.reading import small_table  # loads Polars

    with streams.open_source(path) as source:
        if (form := formats.identify(source, prefer_table=True)) not in formats.TABLES:
            raise InputError(f"{source.name} is {form}, not a table. {how}")
        sep, records = small_table(source, form, options.encoding)
    records = [r for r in records if _filled(r) > 1 and not r.cells[0].startswith("# ")]
    records = [record for record in records if "".join(record.cells).strip("-:")]
    if not records:
        raise InputError(f"{source.name} has no table in it. {how}")
    used = [place for record in records for place, cell in enumerate(record.cells) if cell]
    return source.name, sep, [Record(r.line, r.cells[min(used) : max(used) + 1]) for r in records]


def _filled(record: Record) -> int:
    return sum(map(bool, record.cells))


def _is_caption(records: Sequence[Record], width: int) -> bool:
    """Whether the first row stands above the header, as in ,predicted,predicted."""
    if len(records) < 3:
        return False
    below = records[1].cells
    return not any(map(numbers.is_number, below[1:])) and _filled(records[1]) >= width - 1


def _check_distinct(name: str, labels: Sequence[str], part: str) -> None:
    if len(set(labels)) < len(labels):
        twice = next(label for place, label in enumerate(labels) if label in labels[:place])
        raise InputError(f"{name} has more than one {part} for {twice!r}. Keep one.")


def _check_rows(name: str, rows: Sequence[Record], width: int, how: str) -> None:
    for line, cells, _ in rows:
        if len(cells) != width or not cells[0]:
            raise InputError(
                f"{name}, line {line}: it needs a label and {width - 1:,} numbers, but has "
                f"{names.some(cells)}. {how}"
            )
    _check_distinct(name, [row.cells[0] for row in rows], "row")


def _numbers(
    name: str, sep: str | None, options: TableOptions, cells: Sequence[tuple[str, int]], how: str
) -> list[float]:
    texts = [marks.tidy(text) for text, _ in cells]
    is_number = [numbers.is_number(text) for text in texts]
    if all(is_number):
        decimal = next(filter(None, map(numbers.proven_mark, texts)), options.decimal)
        header, given = Schema(("value",), {}), replace(DETECTED, decimal=decimal)
        column = StoredCells([marks.texts_of(texts)], np.array([line for _, line in cells]))
        origin = Origin(name, header, given, "line", sep)
        columns, _ = ColumnReader(origin, {"value": 0}, None).learn(column, {"value": NUMBER}, ())
        is_number = np.isfinite(values := np.asarray(columns["value"])).tolist()
    if not all(is_number):
        text, line = cells[is_number.index(False)]
        raise InputError(f"{name}, line {line}: {text!r} is not a number like the others. {how}")
    return values.tolist()
