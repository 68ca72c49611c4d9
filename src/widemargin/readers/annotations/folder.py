"""A labelling tool's export, as the paths of its images and the boxes of each."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from widemargin.readers.annotations import coco, table, voc, yolo
from widemargin.readers.annotations.entries import UNNAMED, Box, Entry, tidy
from widemargin.readers.annotations.pairing import Images
from widemargin.readers.images.decoding import BrokenImageError, Size, survey_images
from widemargin.readers.images.folders import list_files, list_images, shown, warn_of_left_out
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

BACKGROUND = "background"
FORMATS = "Pascal VOC, COCO, YOLO or a CSV of boxes"

Part = Literal["train", "test"]

_YOLO = "YOLO"
_READERS = {"COCO": coco.read, "Pascal VOC": voc.read, _YOLO: yolo.read, "CSV": table.read}
_MOST_NAMED = 20


class Export(NamedTuple):
    """`boxes` has the images' paths, sorted. `part` is None unless the export has several."""

    format: str
    part: str | None
    boxes: dict[str, list[Box]]


def read_export(path: FilePath, part: Part, threads: int) -> Export | None:
    """None if there are no annotations. What cannot be used is named in a warning."""
    root, files = _root_and_files(Path(path))
    skipped: list[str] = []
    paths = _images_in(root)
    images, strays = Images(root, paths), list[str]()
    for form, read in _READERS.items():
        missing: list[str] = []
        if by_image := _paired(read(files, skipped), images, missing):
            break
        strays += missing * (form != _YOLO or not paths)  # any file of numbers looks like YOLO's
    else:
        _warn(skipped)
        if strays and not any(Path(each).parent.name.lower() == BACKGROUND for each in paths):
            raise InputError(f"These annotations have no image in {shown(root)}. {strays[0]}.")
        return None
    skipped += missing
    others = [path for path in paths if path not in by_image]
    by_image |= {path: [] for path in _without_objects(others, list(by_image), form)}
    is_table = form in ("COCO", "CSV")
    if is_table and Path(path).is_file():
        others = []  # they belong to other files
    tables = {p: own[0].file if own and is_table else None for p, own in by_image.items()}
    chosen, paths = _part(images.parts(tables, files), part)
    boxes = dict(_checked(paths, by_image, threads, skipped))
    if not any(boxes.values()):
        cause = f" {skipped[0]}." if skipped else ""
        raise InputError(f"The {form} annotations in {shown(path)} have no usable box.{cause}")
    _warn(skipped)
    warn_of_left_out([path for path in others if path not in by_image], "image(s) not annotated")
    return Export(form, chosen, boxes)


def _root_and_files(path: Path) -> tuple[Path, list[Path]]:
    """The folder that holds the images, and the files that may describe them."""
    if not path.exists():
        raise InputError(f"{shown(path)} does not exist. Check the path.")
    if path.suffix.lower() in (".yaml", ".yml"):
        path = path.parent
    root = path if path.is_dir() else path.parent
    files = list(map(Path, list_files(path))) if path.is_dir() else [path]
    if "images" in root.parts[-2:] and path.is_dir():  # YOLO's images/train has labels/train
        beside = Path(*root.parts[:-2], *(p.replace("images", "labels") for p in root.parts[-2:]))
        files += map(Path, list_files(beside) if beside.is_dir() else ())
    if not files or _images_in(root):
        return root, files
    above = Path(os.path.normpath(root / os.pardir))  # as from annotations/instances.json
    return above, [above / root.resolve().name / file.relative_to(root) for file in files]


def _images_in(folder: Path) -> list[str]:
    with contextlib.suppress(InputError):
        return list_images(folder).paths
    return []


def _paired(entries: Iterable[Entry], images: Images, skipped: list[str]) -> dict[str, list[Entry]]:
    by_image: dict[str, list[Entry]] = {}
    for entry in entries:
        found = images.matches(entry)
        if len(found) == 1:
            by_image.setdefault(found[0], []).append(entry)
        elif found:
            skipped.append(f"{entry.file}: its image could be {found[0]} or {found[1]}")
        else:
            name = entry.file.stem if entry.names[0] == entry.file.name else entry.names[0]
            skipped.append(f"{entry.file}: the image {name} is missing")
    return by_image


def _without_objects(others: list[str], annotated: list[str], form: str) -> list[str]:
    """YOLO writes no file for an image without objects. In other formats it was passed over."""
    homes = {Path(path).parent for path in annotated} if form == _YOLO else set()
    return [
        p for p in others if (home := Path(p).parent) in homes or home.name.lower() == BACKGROUND
    ]


def _part(parts: dict[str, str | None], wanted: Part) -> tuple[str | None, list[str]]:
    """Training never sees the validation part, so that it too can be used for an honest score."""
    names = set(parts.values())
    held_out = [name for name in ("test", "val") if name in names]
    if "train" not in names or not held_out:
        return None, sorted(parts)
    chosen = "train" if wanted == "train" else held_out[0]
    return chosen, sorted(path for path, name in parts.items() if (name or "train") == chosen)


def _checked(
    paths: list[str], entries: dict[str, list[Entry]], threads: int, skipped: list[str]
) -> Iterator[tuple[str, list[Box]]]:
    resized = []
    for path, facts in zip(paths, survey_images(paths, threads), strict=True):
        if isinstance(facts, BrokenImageError):
            skipped.append(f"{path}: {facts.reason}")
            continue
        size = facts.height, facts.width
        stated = {entry.size for entry in entries[path]} - {None, size}
        if size[::-1] in stated:
            skipped.append(f"{path}: its boxes were drawn with the image turned on its side")
            continue
        resized += [path] * bool(stated)
        boxes = [box for entry in entries[path] for box in _in_pixels(entry, size, skipped)]
        # One order and no repeats, so that every format gives the same detector.
        yield path, sorted({box[1:]: box for box in boxes}.values(), key=lambda box: box[1:])
    if resized:
        warnings.warn(
            f"{len(resized):,} image(s), such as {shown(resized[0])}, do not have the size that "
            "their annotations state. Their boxes are scaled to fit.",
            stacklevel=2,
        )


def _in_pixels(entry: Entry, size: Size, skipped: list[str]) -> Iterator[Box]:
    stated = (1, 1) if entry.is_relative else entry.size or size
    down, across = size[0] / stated[0], size[1] / stated[1]
    for box in entry.boxes:
        scaled = box.x * across, box.y * down, box.width * across, box.height * down
        x, y, width, height = (round(value, 2) + 0.0 for value in scaled)  # no -0.0
        if not all(map(math.isfinite, scaled)):
            skipped.append(f"{box.place}: a coordinate is missing, or is not a number")
        elif min(width, height) <= 0:
            skipped.append(f"{box.place}: the box has no area")
        elif min(x + width, y + height, size[1] - x, size[0] - y) <= 0:
            skipped.append(f"{box.place}: the box lies outside the image")
        else:
            label = tidy(box.label) or UNNAMED
            yield box._replace(label=label, x=x, y=y, width=width, height=height)


def _warn(skipped: Sequence[str]) -> None:
    for problem in skipped[:_MOST_NAMED]:
        warnings.warn(f"Skipped {shown(problem)}.", stacklevel=2)
    if len(skipped) > _MOST_NAMED:
        warnings.warn(f"Skipped {len(skipped) - _MOST_NAMED:,} more boxes or files.", stacklevel=2)
