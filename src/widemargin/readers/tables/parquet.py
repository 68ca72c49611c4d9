"""A Parquet file as rows of cells, a slice at a time."""

import contextlib
from collections.abc import Iterator

import numpy as np
import polars as pl

from widemargin.readers import streams
from widemargin.readers.table import TEXT, Schema
from widemargin.readers.tables import assembly, names
from widemargin.readers.tables.options import TableOptions
from widemargin.readers.tables.rows import Rows
from widemargin.runtime.errors import InputError

_BATCH_CELLS = 1 << 19
_PANDAS_INDEX = "__index_level_"


def open_parquet(
    source: streams.Source, options: TableOptions
) -> tuple[assembly.Origin, Iterator[Rows]]:
    options.refuse(source.name, "a Parquet file", "sep", "encoding", "header", "sheet")
    file = source.seekable()
    with _refusing_damage(source.name):
        file.seek(0)
        scan = pl.scan_parquet(file)
        types = {n: t for n, t in scan.collect_schema().items() if not n.startswith(_PANDAS_INDEX)}
        height = scan.select(pl.len()).collect().item()
    if not height or not types:
        raise InputError(f"{source.name} has no rows of data.")
    found = names.unique_names(types)
    is_category = [isinstance(dtype, pl.Categorical | pl.Enum) for dtype in types.values()]
    kinds = {name: TEXT for name, chosen in zip(found, is_category, strict=True) if chosen}
    scan = scan.select(pl.exclude(f"^{_PANDAS_INDEX}.*$"))  # a name could pass for a pattern
    scan = scan.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))

    def rows() -> Iterator[Rows]:
        size = max(1024, _BATCH_CELLS // len(types))
        for start in range(0, height, size):
            with _refusing_damage(source.name):
                frame = scan.slice(start, size).collect()
            yield Rows.of(frame, np.arange(start + 1, start + frame.height + 1))

    return assembly.Origin(source.name, Schema(found, kinds), options, notes=["Parquet"]), rows()


def count_cells(source: streams.Source) -> int:
    with _refusing_damage(source.name):
        (file := source.seekable()).seek(0)
        scan = pl.scan_parquet(file)
        return int(scan.select(pl.len()).collect().item()) * len(scan.collect_schema())


@contextlib.contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is damaged or cut short ({cause}). Copy it again.") from error
