"""Data frames, dicts of columns and arrays as tables, by the same rules as files."""

import contextlib
import datetime
import decimal
import functools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from widemargin.readers.table import TEXT, Schema, Table, Texts
from widemargin.readers.tables import assembly, dates, marks, names
from widemargin.readers.tables.cells import Origin, Split, as_written
from widemargin.readers.tables.numbers import LEAST_CODE, spelled
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError

_UNTITLED = "text"
_FEW_ROWS = 16
_PLAIN_TYPES = {np.float64, np.int64, np.bool_, np.object_, str}
_NUMBER_TYPES = {float, int, bool, np.float64, np.int64, type(None)}

_names = functools.lru_cache(8)(names.unique_names)


def as_table(
    X: Any,
    schema: Schema | None = None,
    *,
    types: Mapping[str, str] | None = None,
    options: TableOptions = DETECTED,
) -> Table:
    """Learn the schema of `X`, with any `types` that are given; or apply a model's `schema` to it.

    Columns are matched by name, or by position if either side has no names. The target is left out.
    """
    if isinstance(X, Table):
        own = X.schema
        wanted = {} if schema is None or schema.kinds == own.kinds else schema.kinds
        if all(own.kinds.get(name) == kind or name == own.target for name, kind in wanted.items()):
            return X
        header = replace(own, names=tuple(X.columns))
        cells = StoredCells(list(X.columns.values()), X.lines)
    else:
        header, cells = _stored(X, schema)
    origin = Origin("X", header, options, is_frame=True)
    if schema is None:
        return assembly.learned_table(origin, cells, types=types)
    [(table, _)] = assembly.conformed_tables(origin, [cells], schema)
    return table


def is_line(X: Any) -> bool:
    """Whether X has one axis, and yet may be a table: as a row, or as a column of texts."""
    return bool(nw.dependencies.is_pandas_like_series(X)) or _is_texts(X)


def column_of(X: Any, position: int) -> Any:
    column = _columns(X)[1][position]
    if isinstance(column, list):
        return np.array(column, object)
    return column.to_native() if isinstance(column, nw.Series) else column


@dataclass(frozen=True)
class StoredCells:
    """Columns that carry their own types: narwhals series, arrays, lists, or a table's columns."""

    columns: Sequence[Any]
    lines: np.ndarray

    def texts(self, positions: Sequence[int]) -> list[Texts]:
        return [_written(self.columns[position]) for position in positions]

    def split(self, decimals: Mapping[int, str | None], may_be_codes: bool) -> list[Split]:
        return [_split(self.columns[position], may_be_codes) for position in decimals]


def _stored(X: Any, model: Schema | None) -> tuple[Schema, StoredCells]:
    titles, columns = _columns(X, model)
    lengths = {len(column) for column in columns}
    if len(lengths) != 1:
        raise InputError(f"X needs columns of one length, but has lengths {sorted(lengths)}.")
    found = _names(tuple(map(str, titles))) if titles else names.positions(len(columns))
    kinds = {
        name: TEXT
        for name, column in zip(found, columns, strict=True)
        if isinstance(column, nw.Series) and column.dtype in (nw.Categorical, nw.Enum)
    }
    cells = StoredCells(columns, np.arange(1, lengths.pop() + 1))
    return Schema(found, kinds, has_header=bool(titles)), cells


def _columns(X: Any, model: Schema | None = None) -> tuple[list[Any], list[Any]]:
    """The titles, if any, and the columns."""
    if model is not None and (row := _as_row(X, model)):
        return list(row), [[cell] for cell in row.values()]
    if _is_texts(X) or (model is not None and is_line(X)):
        title = getattr(X, "name", None) or _UNTITLED
        return [title] if model is None else [], [_one_column(title, X)]
    if nw.dependencies.is_pandas_like_dataframe(X):
        return X.columns.tolist(), _pandas_columns(X, model is not None)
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


def _as_row(X: Any, model: Schema) -> Mapping[Any, Any] | None:
    """For a model of one column, a series is that column unless its index names it."""
    if nw.dependencies.is_pandas_like_series(X):
        used = model.kinds.keys() - {model.target}
        is_row = len(used) > 1 or (model.has_header and used <= set(X.index))
        return dict(zip(X.index.tolist(), X.tolist(), strict=True)) if is_row else None
    return X if isinstance(X, Mapping) and all(map(_is_cell, X.values())) else None


def _is_cell(value: Any) -> bool:
    return isinstance(value, (str, bytes)) or not hasattr(value, "__len__")


def _is_texts(X: Any) -> bool:
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if not is_flat or isinstance(X, Table) or not len(X) or not _is_cell(next(iter(X))):
        return False
    cells = X if isinstance(X, list | tuple | np.ndarray) else _one_column("", X)
    filled = (cell for cell in cells if isinstance(cell, str) or _text(cell) is not None)
    return isinstance(next(filled, None), str) and all(isinstance(cell, str) for cell in filled)


def _pandas_columns(X: Any, is_applied: bool) -> list[Any]:
    """A series costs more to make than a few cells to read, where those need no type of it."""
    columns: list[Any] = [None] * X.shape[1]
    if is_applied and len(X) <= _FEW_ROWS:
        types = [dtype.type for dtype in X.dtypes.tolist()]
        # A row with text in it keeps each cell's type, and is the quickest to get.
        rows = X.iloc[0].to_numpy()[None] if len(X) == 1 and str in types else X.to_numpy(object)
        pairs = zip(types, rows.T.tolist(), strict=True)
        columns = [cells if own in _PLAIN_TYPES else None for own, cells in pairs]
    if others := [place for place, cells in enumerate(columns) if cells is None]:
        rest = X if len(others) == len(columns) else X.iloc[:, others]
        rest = rest.set_axis(names.positions(len(others)), axis=1)  # titles may repeat
        for place, series in zip(others, nw.from_native(rest).iter_columns(), strict=True):
            columns[place] = series
    return columns


def _one_column(title: Any, column: Any) -> Any:
    if isinstance(column, list) and all(map(_is_cell, column[:1])):
        return column
    column = nw.from_native(column, series_only=True, pass_through=True)
    if isinstance(column, nw.Series):
        return column
    column = column if isinstance(column, np.ndarray) else np.array(column, dtype=object)
    if column.ndim != 1:
        raise InputError(f"X[{title!r}] must be a sequence with one value for each row.")
    return column


def _written(column: Any) -> Texts:
    if isinstance(column, Texts):
        return column
    if isinstance(column, list):
        return _object_texts(column)
    if isinstance(column, nw.Series):
        if not (column.dtype.is_float() or column.dtype in (nw.Date, nw.Datetime)):
            return _object_texts(column.to_list())
    elif column.dtype.kind not in "fM":
        return _object_texts(column.tolist())
    typed, texts, *_ = _split(column, False)
    if str(column.dtype).lower() == "float32":  # or 0.1 would be 0.10000000149
        typed = np.asarray(typed, np.float32).astype(str).astype(np.float64)
    return as_written(texts if typed is None else typed)  # type: ignore[arg-type]


def _split(column: Any, may_be_codes: bool) -> Split:
    if isinstance(column, Texts):
        return Split(texts=column)
    if isinstance(column, list):
        return _from_objects(column, may_be_codes)
    if isinstance(column, nw.Series):
        found, is_whole = _from_series(column), column.dtype.is_integer()
    else:
        found, is_whole = _from_array(column), column.dtype.kind in "iu"
    if (
        may_be_codes
        and is_whole
        and np.fmin.reduce(np.asarray(found.typed), initial=np.nan) >= LEAST_CODE
    ):
        return Split(texts=_written(column))  # float64 would merge them
    return found


def _from_series(series: Any) -> Split:
    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone:
        local, utc = (
            each.dt.replace_time_zone(None).to_numpy().astype("datetime64[s]")
            for each in (series, series.dt.convert_time_zone("UTC"))
        )
        offsets = dates.seconds_of(local) - dates.seconds_of(utc)
        return Split(local, offsets=offsets, zone=dtype.time_zone)
    is_arrow_integer = dtype.is_integer() and series.implementation.is_pyarrow()  # casts strictly
    if dtype in (nw.Date, nw.Datetime, nw.Duration) or is_arrow_integer:
        return _from_array(series.to_numpy())
    if dtype.is_numeric() or dtype == nw.Boolean:
        return _from_array(series.cast(nw.Float64).to_numpy())
    return _from_objects(series.to_list())


def _from_array(array: np.ndarray) -> Split:
    kind = array.dtype.kind
    if kind == "c":
        raise InputError("Complex data not supported. Split it into real and imaginary columns.")
    if kind in "biuf":
        return Split(np.ma.filled(array.astype(np.float64), np.nan))
    if kind == "M":
        return Split(array.astype("datetime64[s]"))
    if kind == "m":
        return Split(array / np.timedelta64(1, "s"), unit="s")
    return _from_objects(array.tolist())


def _from_objects(cells: list[Any], may_be_codes: bool = True) -> Split:
    """Integers and dates have one spelling, which loses nothing. A fraction must stay a number."""
    types = set(map(type, cells))
    if not may_be_codes and types <= _NUMBER_TYPES:
        with contextlib.suppress(OverflowError):
            return Split(np.array(cells, np.float64))
    if types <= {str, int, type(None)}:
        return Split(texts=_object_texts(cells))
    values = list(map(_quantity, cells))
    texts = _object_texts([c if v is None else None for c, v in zip(cells, values, strict=True)])
    typed = np.array(values, np.float64)
    if len(texts.values) and np.isnan(typed).all():
        return Split(texts=texts)
    return Split(typed, texts if len(texts.values) else None)


def _quantity(cell: Any) -> float | None:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    is_number = isinstance(cell, numbers.Real | decimal.Decimal)
    return float(cell) if is_number and not isinstance(cell, numbers.Integral) else None


def _object_texts(cells: list[Any]) -> Texts:
    return marks.texts_of(cell if type(cell) is str else _text(cell) for cell in cells)


def _text(cell: Any) -> str | None:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    value = None if isinstance(cell, decimal.Decimal) else _quantity(cell)
    return str(cell) if value is None else spelled(value)
