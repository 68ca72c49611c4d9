"""A sheet of an xlsx workbook as rows of cells."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from widemargin.readers import npz, streams
from widemargin.readers.table import Schema
from widemargin.readers.tables import layout, names
from widemargin.readers.tables.assembly import Origin
from widemargin.readers.tables.options import TableOptions
from widemargin.readers.tables.rows import Rows
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory

_BYTES_PER_CELL = 64
_EXTENT = re.compile(rb'<dimension ref="[A-Z]+[0-9]+:([A-Z]{1,3})([0-9]{1,9})"')
_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\s[^<>]*?\bt=)"e"')


def open_workbook(
    source: streams.Source, options: TableOptions, model: Schema | None
) -> tuple[Origin, layout.Layout, Iterator[Rows]]:
    options.refuse(source.name, "a workbook", "sep", "encoding")
    title, rows = read_sheet(source, options.sheet)
    skipped = options.header if isinstance(options.header, int) else 0
    sample = rows.records(slice(skipped + layout.SAMPLE_ROWS))
    found = layout.find_layout(source.name, sample, options, model)
    origin = Origin(source.name, found.header, options, notes=[f"xlsx, sheet {title!r}"])
    return origin, found, iter([rows.where(rows.lines >= found.start)])


def read_sheet(source: streams.Source, wanted: str | None) -> tuple[str, Rows]:
    """A sheet's name, and its rows that are not blank."""
    file = source.seekable()
    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(source.name, archive)
            rewritten = _with_errors_as_text(archive)
        file.seek(0)
        book = fastexcel.read_excel(rewritten or file.read())
        sheet = _chosen_sheet(source.name, book, wanted)
        frame = _cells(book, sheet)
    except InputError:
        raise
    except (fastexcel.FastExcelError, *npz.DAMAGE) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source.name} is damaged ({cause}). Save it again.") from error
    rows = Rows.of(frame, np.arange(1, frame.height + 1))
    return sheet.name, rows.without_blanks() if frame.width else rows


def _check_size(name: str, archive: zipfile.ZipFile) -> None:
    """A sheet is held whole, with room for every cell up to its last."""
    needed = sum(member.file_size for member in archive.infolist())
    for member in filter(_is_sheet, archive.namelist()):
        with archive.open(member) as sheet:
            if extent := _EXTENT.search(sheet.read(4096)):
                width = sum((c - 64) * 26**i for i, c in enumerate(reversed(extent[1])))
                needed = max(needed, width * int(extent[2]) * _BYTES_PER_CELL)
    require_memory(needed, name, "Delete any stray cells far from the table, or save it as CSV")


def _is_sheet(member: str) -> bool:
    return member.startswith("xl/worksheets/") and member.endswith(".xml")


def _with_errors_as_text(archive: zipfile.ZipFile) -> bytes | None:
    """A copy in which cells such as #DIV/0! are text, if there are any. fastexcel drops them."""
    members = dict.fromkeys(archive.namelist())
    if not any(b't="e"' in archive.read(member) for member in filter(_is_sheet, members)):
        return None
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for member in members:
            content = archive.read(member)
            copy.writestr(
                member, _ERROR_CELL.sub(rb'\1"str"', content) if _is_sheet(member) else content
            )
    return buffer.getvalue()


def _load(book: Any, name: str, dtype: str) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _chosen_sheet(source: str, book: Any, wanted: str | None) -> Any:
    titles = book.sheet_names
    if wanted is not None:
        places = dict(zip(names.positions(len(titles)), titles, strict=True))
        known = places | {t.casefold(): t for t in titles} | {t: t for t in titles}
        if (title := known.get(wanted) or known.get(wanted.casefold())) is None:
            raise InputError(f"--sheet {wanted!r}: {source} has only {names.some(titles, 30)}.")
        return _load(book, title, "string")
    sheets = [_load(book, title, "string") for title in titles]
    if not sheets:
        raise InputError(f"{source} has no sheets. Save it again.")
    shown = [sheet for sheet in sheets if sheet.visible == "visible" and sheet.height > 1]
    tables = [sheet for sheet in shown if sheet.width > 1] or shown or sheets[:1]
    largest = max(tables, key=lambda sheet: sheet.height * sheet.width)
    if others := [sheet.name for sheet in tables if sheet is not largest]:
        warnings.warn(
            f"{source}: read its largest sheet, {largest.name!r}. To read another of "
            f"{names.some(others)}, add --sheet NAME.",
            stacklevel=2,
        )
    return largest


def _cells(book: Any, sheet: Any) -> pl.DataFrame:
    """Every cell as text. fastexcel rounds numbers that it spells, so those are spelled again."""
    texts, values = sheet.to_polars(), _load(book, sheet.name, "float").to_polars()
    columns = []
    for text, value in zip(texts, values, strict=True):
        is_rounded = (text.cast(pl.Float64, strict=False) != value).fill_null(False)
        columns.append(value.cast(pl.String).zip_with(is_rounded, text))
    return pl.DataFrame(columns)
