"""Data frames, dicts of columns and arrays as tables, by the same rules as files."""

import datetime
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from widemargin.readers.table import TEXT, Column, Schema, Table, Texts
from widemargin.readers.tables import assembly, marks, names
from widemargin.readers.tables.kinds import as_written
from widemargin.readers.tables.numbers import LEAST_CODE, spelled
from widemargin.runtime.errors import InputError


def as_table(X: Any, schema: Schema | None = None) -> Table:
    """Type the columns of `X`, or give it the columns and kinds of a model's `schema`.

    Columns are matched by name, or by position if either side has no names. The target is left out.
    """
    if isinstance(X, Table):
        wanted = {} if schema is None else dict(schema.kinds)
        if all(X.schema.kinds.get(n) == k or n == X.schema.target for n, k in wanted.items()):
            return X
        header = replace(X.schema, names=tuple(X.columns))
        cells = StoredCells(list(X.columns.values()), X.lines)
    else:
        header, cells = _stored(X)
    origin = assembly.Origin("X", header)
    if schema is None:
        return assembly.guessed_table(origin, cells)
    [(table, _)] = assembly.conformed_tables(origin, [cells], schema)
    return table


@dataclass(frozen=True)
class StoredCells:
    """Columns that carry their own types: narwhals series, arrays, or a table's columns."""

    columns: Sequence[Any]
    lines: np.ndarray

    def texts(self, position: int) -> Texts:
        column = self.columns[position]
        if isinstance(column, Texts):
            return column
        if isinstance(column, nw.Series):
            if column.dtype.is_float() or column.dtype in (nw.Date, nw.Datetime):
                return as_written(_from_series(column))
            return _object_texts(column.to_list())
        if column.dtype.kind in "fM":
            return as_written(_from_array(column))
        return _object_texts(column.tolist())

    def values(self, wanted: Sequence[assembly.Wanted]) -> list[assembly.Values]:
        return [(self.typed(position, kind), None) for position, kind, _ in wanted]

    def typed(self, position: int, kind: str | None) -> Column:
        column = self.columns[position]
        if isinstance(column, Texts):
            return column
        values = _from_series(column) if isinstance(column, nw.Series) else _from_array(column)
        if kind is None and _is_whole(column) and (np.asarray(values) >= LEAST_CODE).all():
            return self.texts(position)
        return values

    def is_categorical(self, position: int) -> bool:
        column = self.columns[position]
        return isinstance(column, nw.Series) and column.dtype in (nw.Categorical, nw.Enum)


def _stored(X: Any) -> tuple[Schema, StoredCells]:
    titles, columns = _columns(X)
    lengths = {len(column) for column in columns}
    if len(lengths) != 1:
        raise InputError(f"X needs columns of one length, but has lengths {sorted(lengths)}.")
    has_header = any(isinstance(title, str) for title in titles)
    found = names.unique_names(map(str, titles)) if has_header else names.positions(len(columns))
    cells = StoredCells(columns, np.arange(1, lengths.pop() + 1))
    kinds = {name: TEXT for place, name in enumerate(found) if cells.is_categorical(place)}
    return Schema(found, kinds, has_header=has_header), cells


def _columns(X: Any) -> tuple[list[Any], list[Any]]:
    """The titles, if any, and the columns."""
    if nw.dependencies.is_pandas_like_dataframe(X):  # its titles may repeat, or be numbers
        frame = nw.from_native(X.set_axis(names.positions(X.shape[1]), axis=1), eager_only=True)
        return list(X.columns), list(frame.iter_columns())
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return frame.columns, list(frame.iter_columns())
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        X = {key: [row.get(key) for row in X] for key in {key: 0 for row in X for key in row}}
    if isinstance(X, Mapping):
        return list(X), [_one_column(title, column) for title, column in X.items()]
    if sp.issparse(X):
        raise InputError("X is a sparse matrix, where a table is needed. Pass X.toarray().")
    rows = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if rows.dtype.names and rows.ndim == 1:
        return list(rows.dtype.names), [rows[title] for title in rows.dtype.names]
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(
            f"X must have rows of equal length and at least one column, but its shape is "
            f"{rows.shape}. Reshape your data with X.reshape(-1, 1) if it is a single column."
        )
    return [], list(rows.T)


def _one_column(title: Any, column: Any) -> Any:
    column = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(column, nw.Series):
        return column
    column = column if isinstance(column, np.ndarray) else np.array(column, dtype=object)
    if column.ndim != 1:
        raise InputError(f"X[{title!r}] must be a sequence with one value for each row.")
    return column


def _is_whole(column: Any) -> bool:
    if not len(column):
        return False
    return column.dtype.is_integer() if isinstance(column, nw.Series) else column.dtype.kind in "iu"


def _from_series(series: Any) -> Column:
    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype == nw.Datetime or dtype == nw.Duration:
        return _from_array(series.to_numpy())
    if dtype.is_numeric() or dtype == nw.Boolean:
        return _from_array(series.cast(nw.Float64).to_numpy())
    return _from_objects(series.to_list())


def _from_array(array: np.ndarray) -> Column:
    kind = array.dtype.kind
    if kind == "c":
        raise InputError("Complex data not supported. Split it into real and imaginary columns.")
    if kind in "biuf":
        return np.ma.filled(array.astype(np.float64), np.nan)
    if kind == "M":
        return array.astype("datetime64[s]")
    if kind == "m":
        return array / np.timedelta64(1, "s")
    return _from_objects(array.tolist())


def _from_objects(cells: list[Any]) -> Column:
    if all(cell is None or isinstance(cell, float) for cell in cells):
        return np.array(cells, np.float64)
    return _object_texts(cells)


def _object_texts(cells: list[Any]) -> Texts:
    return marks.texts_of(cell if type(cell) is str else _text(cell) for cell in cells)


def _text(cell: Any) -> str | None:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return spelled(float(cell))
    if isinstance(cell, datetime.timedelta):
        return spelled(cell.total_seconds())
    return str(cell)
