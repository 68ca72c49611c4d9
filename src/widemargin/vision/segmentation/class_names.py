"""The file in which a labelling tool names the values of its masks."""

import contextlib
import csv
import json
import re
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
_BLOCK_BYTES = 1 << 20


def find_class_names(folders: Iterable[Path]) -> ClassNames:
    """From the first of these folders that has such a file."""
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        if _FILE.fullmatch(path.name) and path.is_file():
            with streams.open_source(path) as source:
                text = b"".join(Decoder(source, _BLOCK_BYTES)).decode()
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
    lines = [line for line in map(str.strip, text.split("\n")) if not _NO_ENTRY.match(line)]
    rows = [cells for line in lines if (cells := _cells(line))]
    if entries := [row for row in rows if len(row) > 1 and any(map(_VALUE.fullmatch, row))]:
        return _by_value(entries)  # without any title or header
    return [cell for row in rows for cell in row]


def _cells(line: str) -> list[str]:
    """CVAT writes crop:0,255,0::, and CamVid has 0 255 0 before a tab and the name."""
    if re.search(":[0-9]+,", line):
        line = line.replace(":", ",")
    sep = next((each for each in "\t;|,:" if each in line), ",")
    first, *rest = next(csv.reader([line], delimiter=sep, skipinitialspace=True)) or [""]
    numbers = _LEADING_NUMBERS.match(first + " " * bool(rest))
    start = [*numbers[0].split(), first[numbers.end() :]] if numbers else [first]
    return [cell.strip() for cell in (*start, *rest) if cell.strip()]


def _by_value(rows: Sequence[Sequence[object]]) -> dict[int, str]:
    """A row has a name, and a number or a colour or both. A colour may take three cells."""
    names: dict[int, str] = {}
    for row in ([str(cell) for cell in row] for row in rows):
        values: list[object] = [cell for cell in row if _VALUE.fullmatch(cell)]
        [name, *_] = [cell for cell in row if cell not in values]
        if len(values) >= 3:
            values[-3:] = [tuple(int(str(cell)) for cell in values[-3:])]
        if not values:
            raise ValueError(name)
        names |= dict.fromkeys(map(value_of, values), name)
    return names
