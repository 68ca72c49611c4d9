"""Telling a folder of images with their masks or boxes from one whose folders are classes."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NoReturn

import numpy as np

from widemargin.readers.images.decoding import BrokenImageError, preview
from widemargin.readers.images.folders import list_images, shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_ANNOTATION = re.compile(
    r"(mask|label|lbl|ann|anno|annot|annotation|seg|segmentation|gt|truth|groundtruth|trimap)s?"
    r"|segmentationclass|b?boxes"
)
_IMAGE = re.compile(r"(image|img|jpegimage|photo|picture|input|original)s?|rgb|raw")
_FILLER = re.compile(r"train(ing)?|tr|test|ts|val(id(ation)?)?|jpe?g|png|dir|data|set|left|bit|\d+")
_BOX_FILES = (".xml", ".txt", ".json", ".csv")
_FLAT = 0.7  # the share of a mask's pixels, at least, that equal their neighbour
_PAIRS_OPENED = 5


def refuse_masks(folder: FilePath) -> None:
    """Masks would be learnt as a class, or as examples of one.

    A class may well be named "mask", and numbered files pair up by chance. So it takes two of three
    signs: a folder named for images, one named for annotations, and pairs of a picture and a mask.
    """
    inside, siblings = defaultdict[Path, list[str]](list), defaultdict[Path, set[Path]](set)
    for path, files in _images_by_folder(folder).items():
        masks = {file for file in files if _is_annotation(file.rpartition(os.sep)[2])}
        if masks and _are_masks_of([file for file in files if file not in masks], sorted(masks)):
            _refuse(f"{shown(min(masks))} seems to be the mask of an image beside it")
        for above in (path, *path.parents)[: len(path.relative_to(folder).parts)]:
            inside[above] += files
            siblings[above.parent].add(above)
    for paths in siblings.values():
        plain = {path for path in paths if _is_plain(path.name)}
        marks = {path for path in paths if _is_annotation(path.name)}
        others = paths - plain - marks
        for images, own in sorted(product(plain, marks)) or sorted(
            (images, own)
            for images, own in [*product(plain, others), *product(others, marks)]
            if _are_masks_of(inside[images], inside[own])
        ):
            _refuse(f"{shown(own)} seems to hold the masks of {shown(images)}")


def refuse_boxes(folder: FilePath, crops: Sequence[str]) -> None:
    """Images that come with boxes are whole scenes, and would be learnt as crops."""
    stems, own = {Path(path).stem for path in crops}, []
    homes = {Path(path).parent for path in crops}  # whose names are the object's
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(root, name) for name in sorted(files)):
            if path.suffix.lower() not in _BOX_FILES:
                continue
            own += [path] * (path.stem in stems)
            names = [path.name, *([] if path.parent in homes else path.relative_to(folder).parts)]
            is_named = any(map(_is_annotation, names))
            if 2 * len(own) > len(stems) or (is_named and _names_one_of(path, crops)):
                raise InputError(
                    f"{shown(folder)} has annotations, such as {shown(path)}, in a format that is "
                    "not read. Export the boxes as Pascal VOC, COCO, YOLO or CSV."
                )


def _names_one_of(path: Path, images: Sequence[str]) -> bool:
    text = path.read_bytes() if path.is_file() else b""
    step = max(1, len(images) // _PAIRS_OPENED)
    return any(os.fsencode(Path(image).name) in text for image in images[::step])


def _refuse(finding: str) -> NoReturn:
    raise InputError(
        f"{finding}, and masks are not read. Give a folder with one folder for each class: of "
        "whole images to classify, of small patches for --task segment, or of crops and "
        "backgrounds for --task detect. If these are classes, rename them."
    )


def _images_by_folder(top: FilePath) -> dict[Path, list[str]]:
    found = defaultdict(list)
    with contextlib.suppress(InputError):  # such as for a folder of tables
        for path in list_images(top).paths if Path(top).is_dir() else ():
            found[path.rpartition(os.sep)[0]].append(path)
    return {Path(folder): paths for folder, paths in found.items()}


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_annotation(name: str) -> bool:
    return any(map(_ANNOTATION.fullmatch, _words(name)))


def _is_plain(name: str) -> bool:
    """Whether the name says that these are images, and nothing of what they show."""
    words = [word for word in _words(name) if not _FILLER.fullmatch(word)]
    return bool(words) and all(map(_IMAGE.fullmatch, words))


def _are_masks_of(images: Sequence[str], masks: Sequence[str]) -> bool:
    """Whether most have a namesake of their size among the images, and are flat where it is not."""

    def key(path: str) -> tuple[str, ...]:
        words = _words(Path(path).stem)
        return tuple(w for w in words if not (_ANNOTATION.fullmatch(w) or _IMAGE.fullmatch(w)))

    namesakes = {key(path): path for path in images}
    pairs = [(image, mask) for mask in masks if (image := namesakes.get(key(mask)))]
    if 2 * len(pairs) <= len(masks):
        return False
    sample = pairs[:: max(1, len(pairs) // _PAIRS_OPENED)]
    return 2 * sum(_is_mask_of(*pair) for pair in sample) > len(sample)


def _is_mask_of(image: str, mask: str) -> bool:
    try:
        pixels = [preview(path, color=False).reshape(-1) for path in (image, mask)]
    except BrokenImageError:
        return False
    flatness = [np.count_nonzero(each[1:] == each[:-1]) / len(each) for each in pixels]
    return len(pixels[0]) == len(pixels[1]) and bool(flatness[0] < _FLAT <= flatness[1])
