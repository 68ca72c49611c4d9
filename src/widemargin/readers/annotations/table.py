"""A table with a row for each box, in pixels from 0. A row with no box is an image without any."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from widemargin.readers import formats, streams
from widemargin.readers.annotations.entries import Box, Entry, number
from widemargin.readers.tables.layout import Record
from widemargin.readers.tables.numbers import proven_mark

# Each column's names, in lower case and without punctuation. An earlier one is preferred.
_NAMES = {
    "image": "path imagepath filepath filename imagename imagefile image img file imageid name",
    "label": "label labelname class classname category categoryname labels name classid cls type",
    "left": "xmin x1 left bboxx x x0",
    "top": "ymin y1 top bboxy y y0",
    "right": "xmax x2 right",
    "bottom": "ymax y2 bottom",
    "width": "bboxwidth boxwidth bboxw w width",
    "height": "bboxheight boxheight bboxh h height",
    "difficult": "difficult",
    "crowd": "iscrowd",
    "score": "score",
}
_UNTITLED = {"image": 0, "left": 1, "top": 2, "right": 3, "bottom": 4, "label": 5}  # RetinaNet's
_WANTED = "boxes need the columns path, and either x,y,width,height or xmin,ymin,xmax,ymax"
_ENDINGS = (".csv", ".tsv")
_HEADER_WITHIN = 20  # rows


def read(files: Sequence[Path], skipped: list[str]) -> Iterator[Entry]:
    """A table with scores holds what a detector found, and is read only if it alone is given."""
    from widemargin.readers.tables.reading import small_table  # loads Polars

    for file in (file for file in files if file.suffix.lower() in _ENDINGS):
        with streams.open_source(file) as source:
            if not source.head:
                continue
            separator, records = small_table(source, formats.DELIMITED, None)
        columns, rows = _layout(records)
        if not columns:
            skipped.append(f"{file}: {_WANTED}")
        if "score" in columns and len(files) > 1:
            continue
        entries: dict[str, Entry] = {}
        decimal = _decimal_mark(rows, separator)
        for row in rows:
            cells = {role: "".join(row.cells[at : at + 1]).strip() for role, at in columns.items()}
            place = f"{file}, line {row.line}"
            if name := cells["image"]:
                entry = entries.setdefault(name, Entry(file, [name]))
                if cells["left"] or cells["top"]:
                    entry.boxes.append(_box(f"{place} ({name})", cells, decimal))
            elif cells["left"]:
                skipped.append(f"{place}: it names no image")
        boxes = [box for entry in entries.values() for box in entry.boxes]
        are_shares = not any(max(box.width, box.height) > 1 for box in boxes)
        for entry in entries.values():
            entry.is_relative = are_shares
            yield entry


def _layout(records: list[Record]) -> tuple[dict[str, int], list[Record]]:
    """Each role's column, and the rows of data. Another kind of table has neither."""
    for count, record in enumerate(records[:_HEADER_WITHIN], 1):
        titles = [re.sub(r"[\W_]", "", cell).lower() for cell in record.cells]
        if {"x0", "x1"} <= set(titles):  # then x1 is the right edge
            titles = [{"x1": "x2", "y1": "y2"}.get(title, title) for title in titles]
        columns: dict[str, int] = {}
        for role, names in _NAMES.items():
            places = [titles.index(name) for name in names.split() if name in titles]
            if places := [place for place in places if place not in columns.values()]:
                columns[role] = places[0]
        has_extent = {"right", "bottom"} <= set(columns) or {"width", "height"} <= set(columns)
        if has_extent and {"image", "left", "top"} <= set(columns):
            return columns, [row for row in records[count:] if row.cells != record.cells]
    fits = [
        len(row.cells) == 6
        and [math.isnan(number(cell)) for cell in row.cells[:5]] == [True] + [False] * 4
        for row in records
    ]
    return (_UNTITLED, records) if any(fits) and (fits[0] or not records[0].cells[-1]) else ({}, [])


def _decimal_mark(rows: list[Record], separator: str | None) -> str | None:
    """The other mark then groups thousands. None if the table does not settle it."""
    marks = {proven_mark(cell) for cell in {cell.strip() for row in rows for cell in row.cells}}
    marks = marks - {None} or {"." if separator == "," else None}
    return marks.pop() if len(marks) == 1 else None


def _box(place: str, cells: dict[str, str], decimal: str | None) -> Box:
    values = {role: number(cell, decimal) for role, cell in cells.items()}
    x, y = values["left"], values["top"]
    if "right" in cells and "bottom" in cells:  # width and height are then the image's
        width, height = values["right"] - x, values["bottom"] - y
    else:
        width, height = values["width"], values["height"]
    difficult, crowd = (values.get(role, 0) > 0 for role in ("difficult", "crowd"))
    return Box(place, cells.get("label", ""), x, y, width, height, difficult, crowd)
