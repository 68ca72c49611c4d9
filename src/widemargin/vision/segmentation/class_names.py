"""The file in which a labelling tool names the values of its masks."""

import contextlib
import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from widemargin.readers import streams
from widemargin.readers.images.folders import shown
from widemargin.readers.images.masks import value_of
from widemargin.readers.tables.text.decoding import Decoder
from widemargin.runtime.errors import InputError
from widemargin.vision.segmentation.legend import ClassNames

_FILE = re.compile(
    r"_?(classes|class_?(names|dict|map)|label_?(map|names|colou?rs)|legend)\.(txt|csv|json)",
    re.IGNORECASE,
)
_VALUE = re.compile(r"-?[0-9]+|#[0-9a-f]{6}|transparent", re.IGNORECASE)
_LEADING_NUMBERS = re.compile(r"(?:[0-9]+ +)+")
_NO_ENTRY = re.compile(r"#(?![0-9a-f]{6})|sep=.$|(name|class|label)s?$", re.IGNORECASE)
_CVAT = re.compile(":[0-9]+,[0-9]+,[0-9]+:")
_BGR = re.compile(r"\bb(lue)?,g(reen)?,r(ed)?\b", re.IGNORECASE)
_BLOCK_BYTES = 1 << 20


def find_class_names(folders: Iterable[Path]) -> ClassNames:
    """From the first of these folders that has such a file."""
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        if _FILE.fullmatch(path.name) and path.is_file():
            with streams.open_source(path) as source:
                text = unicodedata.normalize(
                    "NFC", b"".join(Decoder(source, _BLOCK_BYTES)).decode()
                )
            with contextlib.suppress(ValueError, TypeError, KeyError, csv.Error):
                return _from_json(text) if path.suffix.lower() == ".json" else _from_lines(text)
            raise InputError(
                f"{shown(path)} must give each class's value and name, as in 1,crop or "
                '#00ff00,crop or {"1": "crop"}, or list the names in the order of their values.'
            )
    return None


def _from_json(text: str) -> ClassNames:
    match json.loads(text):
        case [str(), *_] as names:
            return names
        case dict(pairs):
            return _by_value([[a, *b] if isinstance(b, list) else [a, b] for a, b in pairs.items()])
        case entries:  # as `segment` writes them
            return _by_value([[entry["value"], entry["label"]] for entry in entries])


def _from_lines(text: str) -> ClassNames:
    """CVAT writes crop:0,255,0::, and CamVid has 0 255 0 before a tab and the name."""
    lines = [line for line in map(str.strip, text.split("\n")) if not _NO_ENTRY.match(line)]
    lines = [line.replace(":", ",") if _CVAT.search(line) else line for line in lines]
    sep = max(",;\t|:", key=lambda each: sum(each in line for line in lines))
    rows = list(filter(None, map(_cells, csv.reader(lines, delimiter=sep, skipinitialspace=True))))
    entries = [row for row in rows if len(row) > 1 and any(map(_VALUE.fullmatch, row))]
    if not entries:
        return rows[0] if len(rows) == 1 else [f"{sep} ".join(row) for row in rows]
    if any(_BGR.search(",".join(row)) for row in rows):
        entries = [row[::-1] for row in entries]
    return _by_value(entries)  # without any title or header


def _cells(row: Sequence[str]) -> list[str]:
    cells = [_whole(cell.strip()) for cell in row if cell.strip()]
    if cells and (numbers := _LEADING_NUMBERS.match(cells[0] + " ")):
        rest = cells[0][numbers.end() :]
        if bool(rest) == (len(cells) == 1):
            cells[:1] = numbers[0].split() + [rest] * bool(rest)
    return cells


def _whole(cell: str) -> str:
    """A spreadsheet may write 2 as 2.0."""
    with contextlib.suppress(ValueError):
        return str(int(number)) if (number := float(cell)).is_integer() else cell
    return cell


def _by_value(rows: Sequence[Sequence[object]]) -> dict[int, str]:
    """A row has a name, and a number or a colour or both. A colour may take three cells."""
    names: dict[int, str] = {}
    for row in ([str(cell).strip() for cell in row] for row in rows):
        values: list[object] = [cell for cell in row if _VALUE.fullmatch(cell)]
        [name, *_] = [cell for cell in row if cell not in values]
        if len(values) >= 3:
            values[-3:] = [tuple(int(str(cell)) for cell in values[-3:])]
        if not values:
            raise ValueError(name)
        names |= dict.fromkeys(map(value_of, values), name)
    return names
