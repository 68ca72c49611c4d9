"""YOLO: a text file for each image, with a line for each object.

A line has the class's number from 0, and the box's centre, width and height in shares of the
image's sides. A polygon's corners may stand in place of the box. The names are in another file.
"""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from widemargin.readers.annotations.entries import Box, Entry, number, read_text
from widemargin.runtime.errors import InputError

_OBJECT = re.compile(r"^\s*\d+(\.0*)?([ \t,]+[-+.,\deE]+){4}", re.MULTILINE)
_LIST = re.compile(r"(classes|labels)\.txt|[^.].*\.(names|labels)")
_LEVELS_UP = 3  # from labels/train/1.txt or train/labels/1.txt to data.yaml
_MOST_OUTSIDE = 1.5  # a share; a larger value was meant as pixels


def read(files: Sequence[Path], skipped: list[str]) -> Iterator[Entry]:
    """Files without objects are left out, since an image with no file has none either."""
    names_in = functools.cache(_names)
    for file in (file for file in files if file.suffix.lower() == ".txt"):
        if not _OBJECT.search(text := read_text(file)):
            continue
        entry, names = Entry(file, [file.name], is_relative=True), names_in(file.parent)
        for count, line in enumerate(text.split("\n"), 1):
            if line := line.partition("#")[0].strip():
                place = f"{file}, line {count}"
                box = _box(place, line, names)
                if isinstance(box, str):
                    skipped.append(f"{place}: {box}")
                else:
                    entry.boxes.append(box)
        yield entry


def _box(place: str, line: str, names: dict[int, str]) -> Box | str:
    """The box, or what is wrong with the line."""
    code, *values = map(number, re.split(r",?\s+" if " " in line or "\t" in line else ",", line))
    if len(values) < 4 or not code.is_integer():
        return "it is not a class's number with x, y, width and height"
    if names and code not in names:
        return f"class {code:.0f} is not among the {len(names)} names, which count from 0"
    if len(values) < 6 or len(values) % 2:  # a confidence or key points may follow
        x, y, width, height = values[:4]
        x, y = x - width / 2, y - height / 2
    else:
        x, y = min(values[::2]), min(values[1::2])
        width, height = max(values[::2]) - x, max(values[1::2]) - y
    if max(values[:4]) > _MOST_OUTSIDE:
        return "YOLO's coordinates are shares of the image, from 0 to 1, and these are not"
    return Box(place, names.get(int(code), f"{code:.0f}"), x, y, width, height)


def _names(folder: Path) -> dict[int, str]:
    """From the nearest file that lists them. Without one, a class is called by its number."""
    for above in (folder, *folder.resolve().parents)[:_LEVELS_UP]:
        files = sorted(above.iterdir()) if os.access(above, os.R_OK) else []
        for file in (file for file in files if file.suffix.lower() in (".yaml", ".yml")):
            if re.search(r"^\s*names\s*:", text := read_text(file), re.MULTILINE):
                return _yaml_names(file, text)
        for file in (file for file in files if _LIST.fullmatch(file.name.lower())):
            return dict(enumerate(filter(None, map(str.strip, read_text(file).split("\n")))))
    return {}


def _yaml_names(file: Path, text: str) -> dict[int, str]:
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # all text, so "no" is not False
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {int(code): str(name) for code, name in pairs}
    except (yaml.YAMLError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read the names of the classes in {file}: {error}") from error
