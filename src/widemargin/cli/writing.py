"""Batches of results, written as CSV, JSON Lines or Parquet in constant memory."""

import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import IO

import numpy as np

from widemargin.cli import printing
from widemargin.readers.engine import pl, register_io_source
from widemargin.readers.table import Texts
from widemargin.runtime.files import atomic_write

_ROW_GROUP = 1 << 16
_FORMULA = r"^([\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_NUMBER = r"^[+-]?([0-9]+([.,][0-9]+)*\.?|\.[0-9]+)([eE][+-]?[0-9]+)?%?$"
# A spreadsheet may split at a semicolon or a tab too, and start a new cell after it.
_NEEDS_QUOTES = r'^$|[",;\t\r\n]'
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True, eq=False)
class Labels(Texts):
    """Predicted labels. Outside CSV they are numbers or booleans, if that keeps their spelling."""

    kind: type = str


def label_kind(texts: Sequence[str], values: Sequence[object]) -> type:
    """The `Labels.kind` of labels with these texts, which a model holds as these values."""
    if all(isinstance(value, bool) for value in values):
        return bool
    if any(isinstance(value, str) for value in values):
        return str
    if all(map(_INTEGER.fullmatch, texts)):
        return int
    return float if all(map(_JSON_NUMBER.fullmatch, texts)) else str


def _kind_of(column: Texts) -> type:
    return column.kind if isinstance(column, Labels) else str


Columns = Mapping[str, Texts | np.ndarray]


def write(output: str, form: str, batches: Iterable[Columns]) -> None:
    """Write to a file, which appears only when it is whole, or to standard output for "-"."""
    with atomic_write(output) if output != "-" else nullcontext(sys.stdout.buffer) as file:
        if form == "parquet":
            _write_parquet(file, batches)
            return
        is_shown = output == "-" and sys.stdout.isatty()
        for lines in _json_lines(batches) if form == "jsonl" else _csv_lines(batches, is_shown):
            file.write(lines.str.join("\n").item().encode() + b"\n" * bool(len(lines)))
            file.flush()


def _strings(texts: Iterable[str]) -> pl.Series:
    try:
        return pl.Series(texts := list(texts), dtype=pl.String)
    except UnicodeError:  # NumPy's strings may hold halves of characters
        return pl.Series([text.encode(errors="replace").decode() for text in texts])


def _expanded(values: pl.Series, codes: np.ndarray) -> pl.Series:
    return values.extend_constant(None, 1).gather(np.where(codes < 0, len(values), codes))


def _joined(cells: Sequence[pl.Series], separator: str) -> pl.Series:
    return pl.select(pl.concat_str(cells, separator=separator)).to_series()


def _csv_lines(batches: Iterable[Columns], is_shown: bool) -> Iterator[pl.Series]:
    """Text that a spreadsheet would run gets an apostrophe in front.

    Polars's own writer leaves `x;=1+1` unquoted, unless it is told to quote every text.
    """
    has_told = False

    def cells_of(texts: Iterable[str]) -> pl.Series:
        nonlocal has_told
        cells = _strings(map(printing.printable, texts) if is_shown else texts)
        is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
        if is_formula.any() and not has_told:
            has_told = True
            printing.notify(
                "note",
                f"a spreadsheet would run text such as {cells.filter(is_formula)[0][:40]!r} as a "
                "formula, so the CSV has an apostrophe before it. Use -o FILE.jsonl for the "
                "exact text.",
            )
        cells = ("'" + cells).zip_with(is_formula, cells)
        quoted = '"' + cells.str.replace_all('"', '""', literal=True) + '"'
        return quoted.zip_with(cells.str.contains(_NEEDS_QUOTES), cells)

    for number, columns in enumerate(batches):
        if not number:
            yield cells_of(columns).str.join(",")
        cells = [
            _expanded(cells_of(column.values), column.codes)
            if isinstance(column, Texts)
            else pl.Series(column, nan_to_null=True).cast(pl.String)
            for column in columns.values()
        ]
        yield _joined([cell.fill_null("") for cell in cells], ",")


def _json_lines(batches: Iterable[Columns]) -> Iterator[pl.Series]:
    for columns in batches:
        cells = [
            f"{json.dumps(name)}: " + _json_values(column).fill_null("null")
            for name, column in columns.items()
        ]
        yield "{" + _joined(cells, ", ") + "}"


def _json_values(column: Texts | np.ndarray) -> pl.Series:
    if not isinstance(column, Texts):
        if column.dtype.kind == "i":
            return pl.Series(column).cast(pl.String)
        finite = np.where(np.isfinite(column), column, np.nan)
        return pl.Series(finite, nan_to_null=True).cast(pl.String)
    spell = json.dumps if _kind_of(column) is str else str.lower
    return _expanded(_strings(map(spell, column.values)), column.codes)


def _write_parquet(file: IO[bytes], batches: Iterable[Columns]) -> None:
    """Polars cannot append to a Parquet file, so the batches wait on disk, under no name."""
    with tempfile.TemporaryFile() as spool:
        sizes = []
        for columns in batches:
            frame = pl.DataFrame({name: _typed(column) for name, column in columns.items()})
            sizes.append(spool.write(frame.write_ipc_stream(None, compression="lz4").getbuffer()))

        def frames(*_: object) -> Iterator[pl.DataFrame]:
            spool.seek(0)
            return (pl.read_ipc_stream(spool.read(size)) for size in sizes)

        source = register_io_source(frames, schema=frame.schema)
        source.sink_parquet(file, row_group_size=_ROW_GROUP)


def _typed(column: Texts | np.ndarray) -> pl.Series:
    if not isinstance(column, Texts):
        number = pl.Int64 if column.dtype.kind == "i" else pl.Float64
        return pl.Series(column, dtype=number, nan_to_null=True)
    values, kind = _strings(column.values), _kind_of(column)
    return _expanded(values == "True" if kind is bool else values.cast(kind), column.codes)
