"""The penguin table, saved in the many ways that people keep tables."""

import bz2
import csv
import gzip
import io
import lzma
import re
from pathlib import Path

import polars as pl
import xlsxwriter

PATH = Path(__file__).parents[1] / "examples" / "penguins.csv"
HEADER, *ROWS = csv.reader(PATH.read_text().splitlines())


def text(rows=(HEADER, *ROWS), sep=",", end="\n", cell=str):
    return "".join(sep.join(map(cell, row)) + end for row in rows)


def continental(cell):
    """39.1 becomes 39,1 and 3750 becomes 3.750. The years stay."""
    return re.sub(r"^([3-6]|2(?!00))(\d{3})$", r"\1.\2", cell.replace(".", ","))


def missing_as(mark):
    return lambda cell: mark if cell == "NA" else cell


def workbook(sheets, top=0, left=0):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(top + number, left, row)
    return buffer.getvalue()


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FRAME = pl.read_csv(PATH, null_values="NA")
_CELLS = [HEADER, *FRAME.rows()]
_TITLE = [["Penguins of the Palmer archipelago"], ["Exported", "2024-01-31"], []]
FORMS = {
    "semicolons": text(sep=";"),
    "tabs": text(sep="\t"),
    "pipes": text(sep="|"),
    "spaces": text(sep=" "),
    "aligned": text(sep=" ", cell="{:>18}".format),
    "stray spaces": text(sep=" , "),
    "no-break spaces": text(cell="\xa0{}\xa0".format),
    "quoted": text(cell='"{}"'.format),
    "quoted after spaces": text(sep=", ", cell='"{}"'.format),
    "decimal commas": text(sep=";", cell=continental),
    "quoted decimal commas": text(cell=lambda cell: f'"{continental(cell)}"'),
    "thousands": text(cell=lambda cell: re.sub(r"^([3-6])(\d{3})$", r'"\1,\2"', cell)),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "CRLF translated twice": text(end="\r\r\n"),
    "no last line end": text().rstrip(),
    "trailing separators": text(end=",,\n"),
    "trailing separators below the header": text([HEADER]) + text(ROWS, end=",\n"),
    "blank rows": "\n" + text(end="\n\n") + ",,,,,,,\n  \n",
    "sep line": "sep=;\r\n" + text(sep=";", end="\r\n"),
    "title": text(_TITLE) + text(),
    "padded title": text([row + [""] * (8 - len(row)) for row in _TITLE]) + text(),
    "comments": "# penguins, measured\n" + text([HEADER, *ROWS[:9], ["# checked"], *ROWS[9:]]),
    "two header rows": ",,bill,bill,size,size,other,other\n" + text(),
    "index": text([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "row names of R": text([HEADER, *([f'"{i + 1}"', *row] for i, row in enumerate(ROWS))], " "),
    **{f"missing as {mark!r}": text(cell=missing_as(mark)) for mark in ("", "?", "-", ".", "NULL")},
    **{name: text().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "cp1252": ("Données des manchots\n" + text()).encode("cp1252"),
    **{pack.__name__: pack.compress(text().encode()) for pack in (gzip, bz2, lzma)},
    "xlsx": workbook({"Data": _CELLS}),
    "xlsx with a title": workbook({"Note": [["See Data"]], "Data": _TITLE + _CELLS}, 1, 2),
    "parquet": parquet(FRAME),
    "packed parquet": gzip.compress(parquet(FRAME.cast({"island": pl.Categorical}))),
}
# These give a warning that says what was skipped.
ANNOTATED = {
    "units": text([HEADER, ["", "", "mm", "mm", "mm", "g", "", ""], *ROWS]),
    "totals": text() + "Total,,15021.3,5865.7,68713,1437000,,\n",
    "notes": text() + "\nSource: Palmer Station\n344 rows in all,,,,,,,\n",
    "two files in one": text([HEADER, *ROWS[:99], HEADER, *ROWS[99:]]),
    "markdown": text([["", *row, ""] for row in (HEADER, ["---"] * 8, *ROWS)], " | "),
}


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def plain(table):
    """A table's columns as lists, with None for what is missing."""
    columns = {name: column.tolist() for name, column in table.columns.items()}
    return {name: [v if v == v else None for v in cells] for name, cells in columns.items()}
