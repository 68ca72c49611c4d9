"""A Parquet file as rows of cells, a slice at a time."""

import contextlib
import os
import re
from collections.abc import Iterator

import numpy as np

from widemargin.readers import streams
from widemargin.readers.engine import pl
from widemargin.readers.table import TEXT, Schema
from widemargin.readers.tables import marks, names
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.options import TableOptions
from widemargin.readers.tables.rows import RowBlock
from widemargin.runtime.errors import InputError

_BATCH_CELLS = 1 << 19
_PANDAS_INDEX = "__index_level_"
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)")
_MOST_DIGITS = 38

# Otherwise Polars panics at a valid time zone such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def open_parquet(
    source: streams.Source, options: TableOptions
) -> tuple[Origin, Iterator[RowBlock]]:
    options.refuse(source.name, "a Parquet file", "sep", "encoding", "header", "sheet")
    file = source.seekable()
    with _explaining_failure(source):
        file.seek(0)
        scan = pl.scan_parquet(file)
        stored = scan.collect_schema()
        types = {n: t for n, t in stored.items() if not n.startswith(_PANDAS_INDEX)}
        height = scan.select(pl.len()).collect().item()
    if not height or not types:
        raise InputError(f"{source.name} has no rows of data.")
    found = names.unique_names(types)
    is_category = [isinstance(dtype, pl.Categorical | pl.Enum) for dtype in types.values()]
    kinds = {name: TEXT for name, chosen in zip(found, is_category, strict=True) if chosen}
    numbered = enumerate(stored.items())  # a name could pass for a pattern
    columns = [_readable(pl.nth(i), t).alias(str(i)) for i, (n, t) in numbered if n in types]

    def rows() -> Iterator[RowBlock]:
        size = max(1024, _BATCH_CELLS // len(types))
        for start in range(0, height, size):
            with _explaining_failure(source):
                frame = scan.slice(start, size).select(columns).collect()
            yield RowBlock.of(frame, np.arange(start + 1, start + frame.height + 1))

    return Origin(source.name, Schema(found, kinds), options, notes=["Parquet"]), rows()


def _readable(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    if isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > _MOST_DIGITS:
        return pl.repeat(marks.TOO_PRECISE, pl.len())
    if isinstance(dtype, pl.Datetime) and (zone := _OFFSET.fullmatch(dtype.time_zone or "")):
        minutes = int(zone[1] + "1") * (int(zone[2]) * 60 + int(zone[3]))
        utc = column.to_physical().cast(pl.Datetime(dtype.time_unit))
        return (utc + pl.duration(minutes=minutes)).dt.to_string("%FT%T") + zone[0]
    return column


def count_cells(source: streams.Source) -> int:
    with _explaining_failure(source):
        (file := source.seekable()).seek(0)
        scan = pl.scan_parquet(file)
        return int(scan.select(pl.len()).collect().item()) * len(scan.collect_schema())


@contextlib.contextmanager
def _explaining_failure(source: streams.Source) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        (file := source.seekable()).seek(-4, os.SEEK_END)
        if file.read() == b"PAR1":
            told = f"cannot be read ({cause}). Save it with plainer types, or as CSV"
        else:
            told = f"is damaged or cut short ({cause}). Copy it again"
        raise InputError(f"{source.name} {told}.") from error
