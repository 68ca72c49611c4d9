"""A sheet of an xlsx workbook as rows of cells."""

import datetime
import io
import posixpath
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np

from widemargin.readers import npz, streams
from widemargin.readers.engine import pl
from widemargin.readers.table import Schema
from widemargin.readers.tables import layout, marks, names
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.options import TableOptions
from widemargin.readers.tables.rows import RowBlock
from widemargin.runtime.errors import InputError
from widemargin.runtime.memory import require_memory

_BYTES_PER_CELL = 64
_MOST_EMPTY_CELLS = 1 << 21
_SPARSEST = 50  # cells for each filled one
_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\s[^<>]*?\bt=)"e"')
_UNCALCULATED = re.compile(
    rb'<(\w+:|)c\s(?=[^<>]*?\b(r="\w+"))(?![^<>]*\bt="str")[^<>]*>\s*<\1f\b[^<>]*(?:/>|>[^<]*</\1f>)'
    rb"\s*(?:<\1v\s*/>|<\1v></\1v>)?\s*</\1c>"
)
_FILLED_CELL = re.compile(rb'\br="([A-Z]{1,3})([0-9]{1,9})"[^<>]*(?<!/)>(?!\s*</)')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,9}):([A-Z]{1,3})([0-9]{1,9})"')
_DAYS_ZERO = (datetime.datetime(1899, 12, 31), datetime.datetime(1904, 1, 1))


def open_workbook(
    source: streams.Source, options: TableOptions, model: Schema | None
) -> tuple[Origin, layout.Layout, Iterator[RowBlock]]:
    options.refuse(source.name, "a workbook", "sep", "encoding")
    title, rows = read_sheet(source, options.sheet)
    skipped = options.header if isinstance(options.header, int) else 0
    sample = [r for r in rows.records(slice(skipped + layout.SAMPLE_ROWS)) if any(r.cells)]
    found = layout.find_layout(source.name, sample, options, model)
    origin = Origin(source.name, found.header, options, notes=[f"xlsx, sheet {title!r}"])
    return origin, found, iter([rows.where(rows.lines >= found.start)])


def read_sheet(source: streams.Source, wanted: str | None) -> tuple[str, RowBlock]:
    """A sheet's name, and its rows that have any cell."""
    try:
        with zipfile.ZipFile(source.seekable()) as archive:
            book = _Book(source.name, archive)
            sheet = _chosen_sheet(source.name, book, wanted)
            rows = book.rows(sheet)
    except InputError:
        raise
    except (fastexcel.FastExcelError, ElementTree.ParseError, KeyError, *npz.DAMAGE) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source.name} is damaged ({cause}). Save it again.") from error
    has_cells = rows.frame.select(pl.all().is_not_null()).to_numpy().any(axis=1)
    return sheet.name, rows.where(np.asarray(has_cells))


class _Book:
    """fastexcel reads the cells. What it would lose or choke on is looked up in a sheet's XML."""

    def __init__(self, name: str, archive: zipfile.ZipFile) -> None:
        require_memory(3 * sum(m.file_size for m in archive.infolist()), name, "Save it as CSV")
        members = {member: archive.read(member) for member in archive.namelist()}
        links = ElementTree.fromstring(members["xl/_rels/workbook.xml.rels"])
        paths = {e.get("Id"): posixpath.join("/xl", e.get("Target", ""))[1:] for e in links}
        self._name, self._xml, self.shown = name, dict[str, bytes](), list[str]()
        for sheet in ElementTree.fromstring(members["xl/workbook.xml"]).findall(".//{*}sheet"):
            path = paths[next((v for key, v in sheet.items() if key.endswith("}id")), None)]
            self._xml[sheet.get("name", "")] = members[path] = _with_marks(members[path])
            self.shown += [sheet.get("name", "")] * (sheet.get("state", "visible") == "visible")
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for member, content in members.items():
                copy.writestr(member, content)
        self._reader, self._left = fastexcel.read_excel(buffer.getvalue()), dict[str, int]()
        self.titles = self._reader.sheet_names

    def size(self, title: str) -> tuple[bool, bool, int]:
        """Whether it has several rows, and several columns; and its filled cells."""
        cells = _FILLED_CELL.findall(self._xml[title])
        columns, rows = ({cell[axis] for cell in cells} for axis in range(2))
        return len(rows) > 1, len(columns) > 1, len(cells)

    def sheet(self, title: str) -> Any:
        """Its cells as text. It is held whole, with room for every cell up to its last."""
        if cells := _FILLED_CELL.findall(self._xml[title]):
            letters = sorted({column for column, _ in cells}, key=_column_number)
            height = max(int(row) for _, row in cells)
            self._left[title] = _column_number(letters[0])
            area = height * (_column_number(letters[-1]) + 1 - self._left[title])
            if area > _MOST_EMPTY_CELLS + _SPARSEST * len(cells):
                raise InputError(
                    f"{self._name}: sheet {title!r} is nearly empty, but reaches column "
                    f"{letters[-1].decode()} and row {height}. Delete the stray cells out there."
                )
            require_memory(area * _BYTES_PER_CELL, self._name, "Save it as CSV")
        return self._load(title, "string")

    def rows(self, sheet: Any) -> RowBlock:
        texts, lines = sheet.to_polars(), np.arange(1, sheet.height + 1)
        if not texts.width:
            return RowBlock.of(texts, lines)
        # Text may pass for a float, but only a number passes for a truth.
        floats, truths = (self._load(sheet.name, t).to_polars() for t in ("float", "boolean"))
        columns, stored = [], []
        for text, value, truth in zip(texts, floats, truths, strict=True):
            # fastexcel rounds the numbers that it spells.
            is_rounded = (text.cast(pl.Float64, strict=False) != value).fill_null(False)
            is_number = truth.is_not_null()
            text = value.cast(pl.String).zip_with(is_rounded & is_number, text)
            columns.append(_with_clocks(text))
            stored.append(np.where(is_number.to_numpy(), value.to_numpy(), np.nan))
        places = self._merged(sheet.name, texts.select(pl.all().is_not_null()).to_numpy().copy())
        cells = pl.concat(columns, rechunk=True)
        frame = pl.DataFrame({str(i): cells.gather(own) for i, own in enumerate(places.T)})
        return replace(RowBlock.of(frame, lines), stored=np.concatenate(stored)[places])

    def _load(self, title: str, dtype: Any) -> Any:
        return self._reader.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtype)

    def _merged(self, title: str, is_filled: np.ndarray) -> np.ndarray:
        """For each cell, the flat place of the one that it shows. A title stays one cell."""
        places = np.arange(is_filled.size).reshape(is_filled.shape, order="F")
        shift = self._left.get(title, 0)
        merges = sorted(_MERGED.findall(self._xml[title]), key=lambda merge: merge[0] != merge[2])
        for left, top, right, bottom in merges:
            first, last = (_column_number(letters) - shift for letters in (left, right))
            cells = np.s_[max(0, int(top) - 1) : int(bottom), max(0, first) : max(0, last + 1)]
            is_title = left != right and is_filled[cells[0]].sum() == 1
            if is_filled[cells][:1, :1].any() and not is_title:
                places[cells], is_filled[cells] = places[cells][0, 0], True
        return places


def _with_clocks(texts: pl.Series) -> pl.Series:
    """Times and durations come as dates in a calendar's first weeks. They become 30:15:00."""
    if not texts.str.contains(r"^(?:1899|190[04])-").any():
        return texts
    moments = texts.str.to_datetime("%F %T%.f", strict=False)
    for zero in _DAYS_ZERO:
        seconds = (moments - zero).dt.total_seconds()
        if seconds.is_between(0, 59 * 86_400).all():
            parts = (seconds // 3600, seconds // 60 % 60, seconds % 60)
            clocks = pl.concat_str(
                [part.cast(pl.String).str.zfill(2) for part in parts], separator=":"
            )
            return pl.select(clocks.fill_null(texts)).to_series()
    return texts


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _with_marks(xml: bytes) -> bytes:
    """Errors such as #DIV/0!, formulas without a value and empty texts, which fastexcel drops."""
    xml = xml.replace(b' t="inlineStr" />', b' t="str"><v>&#32;</v></c>')
    if b't="e"' in xml:
        xml = _ERROR_CELL.sub(rb'\1"str"', xml)
    marked = rb'<\1c \2 t="str"><\1v>' + marks.UNCALCULATED.encode() + rb"</\1v></\1c>"
    return _UNCALCULATED.sub(marked, xml) if re.search(rb"[<:]f\b", xml) else xml


def _chosen_sheet(source: str, book: _Book, wanted: str | None) -> Any:
    titles = book.titles
    if wanted is not None:
        places = dict(zip(names.positions(len(titles)), titles, strict=True))
        known = places | {t.casefold(): t for t in titles} | {t: t for t in titles}
        if (title := known.get(wanted) or known.get(wanted.casefold())) is None:
            raise InputError(f"--sheet {wanted!r}: {source} has only {names.some(titles, 30)}.")
        return book.sheet(title)
    if not titles:
        raise InputError(f"{source} has no sheets. Save it again.")
    shown = book.shown or titles
    sizes = {title: book.size(title) for title in shown} if len(shown) > 1 else {}
    largest = max(sizes, key=sizes.__getitem__, default=shown[0])
    rivals = [title for title, size in sizes.items() if size[0] and size[:2] == sizes[largest][:2]]
    if others := [title for title in rivals if title != largest]:
        warnings.warn(
            f"{source}: read its largest sheet, {largest!r}. To read another of "
            f"{names.some(others)}, add --sheet NAME.",
            stacklevel=2,
        )
    return book.sheet(largest)
