"""A column of paths to images, and the folder that those start from.

A table says `images/a.jpg`, or only `a.jpg` or `a`, or has a path from another machine. One way of
reading it, the one that finds the most files, is used for the whole column.
"""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from widemargin.readers.images.folders import ENDINGS, PARTS, shown
from widemargin.readers.table import Texts
from widemargin.runtime.errors import InputError

_SAMPLE = 24
_MOST_FOLDERS = 200
_ADDED_ENDINGS = ("", ".jpg", ".png", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".JPG")
_WORD = re.compile("[a-z]+")


def names_images(column: Texts) -> bool:
    """Whether most cells end as the names of images do, and are no web addresses."""
    sample = _sample(column)
    count = sum(
        "." + cell.rpartition(".")[2].lower() in ENDINGS and "://" not in cell for cell in sample
    )
    return 2 * count > len(sample)


def located(column: Texts, table: str) -> Texts | None:
    """With paths that can be opened. None if few can. `table` is the path of the table's file."""
    sample, home = _sample(column), Path(table).parent
    if not sample:
        return column
    endings = _ADDED_ENDINGS[:1] if names_images(column) else _ADDED_ENDINGS
    best: tuple[int, Callable[[str], str]] = (0, str)
    for folders, kept in _ways(home):
        ways = {each: functools.partial(_path, each, kept, endings) for each in folders}
        counts = {f: sum(os.path.isfile(way(cell)) for cell in sample) for f, way in ways.items()}  # noqa: PTH113
        if (most := max(counts.values(), default=0)) > best[0]:
            leaders = [folder for folder, count in counts.items() if count == most]
            best = most, ways[_only(leaders, table, sample[0])]
        if 2 * best[0] > len(sample):
            break
    if not best[0]:
        return None
    return Texts(column.codes, np.array([best[1](cell) for cell in column.values], object))


def not_found(name: str, column: Texts, table: str) -> str:
    return (
        f"{table}: the images of column {name!r}, such as {shown(_sample(column)[0])}, are not in "
        "the table's folder, a folder inside it, or the working folder."
    )


def _sample(column: Texts) -> list[str]:
    return column.values[:: max(1, len(column.values) // _SAMPLE)].tolist()


def _ways(home: Path) -> Iterator[tuple[list[Path], int | None]]:
    """Folders that are equally likely, and how many of a path's last parts are kept."""
    yield [home], None
    yield [Path()], None
    children = _inside([home])
    grandchildren = _inside(children)
    for kept in (None, 3, 2):
        yield from (([home], kept), (children, kept), (grandchildren, kept))
    yield [home], 1  # in a folder inside, a bare name may well be another image's


def _inside(folders: list[Path]) -> list[Path]:
    found: list[Path] = []
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            found += sorted(folder / e.name for e in entries if e.name[0] != "." and e.is_dir())
        if len(found) > _MOST_FOLDERS:
            break
    return found[:_MOST_FOLDERS]


def _path(folder: Path, kept: int | None, endings: tuple[str, ...], cell: str) -> str:
    parts = PurePosixPath(cell.replace("\\", "/")).parts
    path = str(folder.joinpath(*parts[-kept if kept else 0 :]))
    if len(endings) == 1:
        return path
    return next((path + end for end in endings if os.path.isfile(path + end)), path)  # noqa: PTH113


def _only(folders: list[Path], table: str, cell: str) -> Path:
    """train/1.jpg and test/1.jpg are told apart by the name of the table, such as test.csv."""
    words = set(_WORD.findall(Path(table).stem.lower()))
    named = [each for each in folders if words & set(_WORD.findall(each.name.lower()))]
    if len(folders) > 1 and len(named) != 1:
        raise InputError(
            f"{table} names images such as {shown(cell)}, which both {shown(folders[0])} and "
            f"{shown(folders[1])} have. Put the folder's name in front of each."
        )
    folder = (named or folders)[0]
    if not named and any(kind.fullmatch(folder.name) for kind in PARTS):
        warnings.warn(f"The images of {table} are taken from {shown(folder)}.", stacklevel=3)
    return folder
