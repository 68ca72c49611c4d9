"""Telling a folder of images with their masks or boxes from one whose folders are classes."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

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


class Masked(NamedTuple):
    """Some images and their masks, not yet paired. `finding` says how they were told."""

    finding: str
    images: list[str]
    masks: list[str]


def refuse_masks(folder: FilePath) -> None:
    """Masks would be learnt as a class, or as examples of one."""
    for found in find_masks(folder):
        raise InputError(
            f"{found.finding}. To learn from masks, use train --task segment, or `Segmenter`. If "
            "these are classes, rename them."
        )


def find_masks(folder: FilePath) -> Iterator[Masked]:
    """Masks lie beside their images, or in a folder beside theirs.

    A class may well be named "mask", and numbered files pair up by chance. So it takes two of three
    signs: a folder named for images, one named for annotations, and pairs of a picture and a mask.
    """
    inside, siblings = defaultdict[Path, list[str]](list), defaultdict[Path, set[Path]](set)
    for path, files in _images_by_folder(folder).items():
        masks = {file for file in files if _is_annotation(file.rpartition(os.sep)[2])}
        if masks and _are_masks_of(rest := [f for f in files if f not in masks], sorted(masks)):
            finding = f"{shown(min(masks))} seems to be the mask of an image beside it"
            yield Masked(finding, rest, sorted(masks))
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
            finding = f"{shown(own)} seems to hold the masks of {shown(images)}"
            yield Masked(finding, inside[images], inside[own])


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
                    f"{shown(folder)} has annotations, such as {shown(path)}, and boxes are not "
                    "read. Cut each object out into a folder of crops, and put images without "
                    "it into a folder named background."
                )


def _names_one_of(path: Path, images: Sequence[str]) -> bool:
    text = path.read_bytes() if path.is_file() else b""
    step = max(1, len(images) // _PAIRS_OPENED)
    return any(os.fsencode(Path(image).name) in text for image in images[::step])


def _images_by_folder(top: FilePath) -> dict[Path, list[str]]:
    found = defaultdict(list)
    with contextlib.suppress(InputError):  # such as for a folder of tables
        for path in list_images(top).paths if Path(top).is_dir() else ():
            found[path.rpartition(os.sep)[0]].append(path)
    return {Path(folder): paths for folder, paths in found.items()}


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def naming_words(name: str) -> tuple[str, ...]:
    """Those that an image and its mask share."""
    return tuple(w for w in words_of(name) if not (_ANNOTATION.fullmatch(w) or _IMAGE.fullmatch(w)))


def _is_annotation(name: str) -> bool:
    return any(map(_ANNOTATION.fullmatch, words_of(name)))


def _is_plain(name: str) -> bool:
    """Whether the name says that these are images, and nothing of what they show."""
    words = [word for word in words_of(name) if not _FILLER.fullmatch(word)]
    return bool(words) and all(map(_IMAGE.fullmatch, words))


def _are_masks_of(images: Sequence[str], masks: Sequence[str]) -> bool:
    """Whether most have a namesake of their size among the images, and are flat where it is not."""
    namesakes = {naming_words(Path(path).stem): path for path in images}
    keys = {mask: naming_words(Path(mask).stem) for mask in masks}
    pairs = [(namesakes[key], mask) for mask, key in keys.items() if key in namesakes]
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
