"""Which image files a folder or a list of paths stands for. Nothing is decoded here."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

FORMATS = "JPEG, PNG, PGM/PPM, BMP, TIFF or WebP"
UNSUPPORTED = f"image(s) that are not {FORMATS}"

ENDINGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"}
ENDINGS |= {".pbm", ".pgm", ".ppm", ".pnm"}
_UNSUPPORTED_ENDINGS = {".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".dcm"}
_UNSUPPORTED_ENDINGS |= {".dng", ".cr2", ".cr3", ".nef", ".arw"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_SPLIT = r"(.+[ _-])?({})([ _-]?(set|data|images|\d+))?"
_TRAINING = re.compile(_SPLIT.format("train|training"), re.IGNORECASE)
_HELD_OUT = re.compile(_SPLIT.format("test|testing|val|valid|validation|dev|eval"), re.IGNORECASE)
PARTS = _TRAINING, _HELD_OUT
_QUANTITY = re.compile(r"[+-]?([0-9]*\.?[0-9]+([eE][+-]?[0-9]{1,2})?|[0-9]+,(?![0-9]{3}$)[0-9]+)")
_SIGNATURES = {
    "JPEG": (b"\xff\xd8\xff",),
    "PNG": (b"\x89PNG\r\n\x1a\n",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "BMP": (b"BM",),
    "PPM": tuple(b"P%c%c" % (kind, space) for kind in b"123456" for space in b" \t\r\n"),
}


class ImageFiles(NamedTuple):
    """Paths in sorted order, and each one's class folder, or None if it is in none.

    `unsupported` holds pictures of other formats, such as GIF, so that they can be mentioned.
    """

    paths: list[str]
    labels: list[str | None]
    unsupported: list[str]


def list_images(sources: FilePath | Iterable[FilePath]) -> ImageFiles:
    """The images of files and folders, at any depth. A file given by name is always listed.

    The label of an image is the folder directly inside the given one that holds it.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    found = ImageFiles([], [], [])
    for source in [os.fspath(path) for path in given]:
        if not Path(source).is_dir():
            if not os.path.lexists(source):
                raise InputError(f"{shown(source)} does not exist. Check the path.")
            found.paths.append(source)
            found.labels.append(None)
            continue
        for path, label in _walk(source, None, frozenset()):
            if _is_listed(Path(path)):
                found.paths.append(path)
                found.labels.append(label)
            elif Path(path).suffix.lower() in _UNSUPPORTED_ENDINGS:
                found.unsupported.append(path)
    if not found.paths:
        others = (
            f" Convert files such as {shown(found.unsupported[0])}." if found.unsupported else ""
        )
        places = ", ".join(map(shown, given)) or "the empty list"
        raise InputError(f"There are no {FORMATS} images in {places}.{others}")
    return found


def list_classes(folder: FilePath) -> tuple[list[str], list[str]]:
    """The images in a folder's class folders, and their labels. It warns of what is left out."""
    if Path(folder).is_file():
        raise InputError(f"{shown(folder)} is a file. Give a folder with one folder per class.")
    found = list_images(folder)
    pairs = list(zip(found.paths, found.labels, strict=True))
    loose = [path for path, label in pairs if label is None]
    if len(loose) == len(pairs):
        raise InputError(
            f"The images in {shown(folder)} are not in class folders. Make one folder for each "
            "class inside it, and move each image into the folder of its class."
        )
    _refuse_splits(folder, found)
    labels = set(found.labels)
    empty = [
        entry.path
        for entry in _entries(os.fspath(folder))
        if _is_folder(entry) and _label(entry.name) not in labels
    ]
    warn_of_left_out(loose, "image(s) in no class folder")
    warn_of_left_out(found.unsupported, UNSUPPORTED)
    warn_of_left_out(empty, "folder(s) without images")
    paths = [path for path, label in pairs if label is not None]
    return paths, [label for label in found.labels if label is not None]


def numbers_of(folder: FilePath, labels: Sequence[str]) -> list[float]:
    """The names of folders as quantities. 2,5 has a decimal comma, but 2,500 may not."""
    for label in (label for label in labels if not _QUANTITY.fullmatch(label)):
        raise InputError(
            f"{shown(folder)} has a folder named {label!r}, but regression needs numbers. Name "
            "each folder by its number alone, such as 12 or 0.5, or give a table with a column of "
            "image paths and one of numbers."
        )
    return [float(label.replace(",", ".")) for label in labels]


def warn_of_left_out(paths: Sequence[str], what: str) -> None:
    if paths:
        warnings.warn(f"Left out {len(paths):,} {what}, such as {shown(paths[0])}.", stacklevel=4)


def _refuse_splits(folder: FilePath, found: ImageFiles) -> None:
    """Beside other classes, and with no folders of its own, `train` is taken for the vehicle."""
    names = sorted(set(filter(None, found.labels)))
    training, held_out = (list(filter(kind.fullmatch, names)) for kind in PARTS)
    if not (training and held_out):
        return
    pairs = zip(found.paths, found.labels, strict=True)
    places = {Path(path).parent for path, label in pairs if label == training[0]}
    if len(places) > 1 or len(training) + len(held_out) == len(names):
        first, second = (shown(Path(folder, each[0])) for each in (training, held_out))
        raise InputError(
            f"The folders in {shown(folder)} look like parts of a data set, not classes. Train on "
            f"{first} and evaluate on {second}. If they are classes, rename them."
        )


def is_image_source(path: FilePath) -> bool:
    """True of a folder, and of a file that is named as an image or starts like one."""
    path = Path(path)
    return path.is_dir() or path.suffix.lower() in ENDINGS or _starts_like_image(path)


def format_of(start: bytes) -> str | None:
    """The supported format that a file's first 12 bytes announce."""
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "WEBP"
    return next((name for name, marks in _SIGNATURES.items() if start.startswith(marks)), None)


def shown(path: FilePath) -> str:
    """A path for a message: control characters, and bytes that are not text, are escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in os.fspath(path))


def _walk(
    folder: str, label: str | None, above: frozenset[str]
) -> Iterator[tuple[str, str | None]]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from _walk(entry.path, label or _label(entry.name), above | {real})
        else:
            yield entry.path, label


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """In order, without the hidden ones."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {shown(folder)}: {error.strerror}.") from error
    return [e for e in entries if not (e.name.startswith(".") or e.name in _SYSTEM_FOLDERS)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry)  # noqa: PTH112  (false, not an error, for a link to itself)


def _label(name: str) -> str:
    """Valid text, which is the same whether the file system composes accents or not."""
    text = os.fsencode(name).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def _is_listed(path: Path) -> bool:
    ending = path.suffix.lower().strip()
    has_no_ending = not ending or ending[1:].isdecimal()
    return ending in ENDINGS or (has_no_ending and _starts_like_image(path))


def _starts_like_image(path: Path) -> bool:
    """BMP and PPM do not count: a text can start with their two letters."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return format_of(file.read(12)) not in (None, "BMP", "PPM")
    except OSError:
        return False
