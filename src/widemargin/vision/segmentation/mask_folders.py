"""A folder of images and masks, as labelling tools export it: the pairs, and the classes' names."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from widemargin.readers.images import folders
from widemargin.readers.images.folders import shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.vision import layouts
from widemargin.vision.segmentation.class_names import find_class_names
from widemargin.vision.segmentation.legend import ClassNames

_SECOND_CHOICES = [
    {"object", "instance", "instances", "visualization", "viz", "overlay"},
    {"color", "colour"},
]

Key = Callable[[str], object]


class MaskFolder(NamedTuple):
    """`part` names the folders that were taken, if there are parts such as train and test."""

    images: list[str]
    masks: list[str]
    class_names: ClassNames
    part: str = ""


def has_masks(folder: FilePath) -> bool:
    return any(layouts.find_masks(folder))


def read_mask_folder(folder: FilePath, held_out: bool = False) -> MaskFolder:
    """Of a folder with parts, it gives the one to train on, or with `held_out` the one to test."""
    found = list(layouts.find_masks(folder))
    if not found:
        raise InputError(
            f"{shown(folder)} has no masks. It needs a folder named images, and one named masks "
            "with a PNG file of the same name for each image."
        )
    masks = sorted({path for each in found for path in each.masks})
    images = sorted({path for each in found for path in each.images}.difference(masks))
    part, is_taken = _part(folder, images, held_out)
    images, masks = (list(filter(is_taken, each)) for each in (images, masks))
    pairs = _pairs(folder, images, masks)
    if not pairs:
        raise InputError(
            f"No mask in {shown(folder)} is named like an image. The mask of images/a.jpg is "
            "masks/a.png, or masks/a_mask.png."
        )
    folders.warn_of_left_out(
        [path for path in images if path not in pairs], "image(s) with no mask"
    )
    used = {mask for own in pairs.values() for mask in own}
    folders.warn_of_left_out([path for path in masks if path not in used], "mask(s) with no image")
    chosen = [_only_mask(folder, image, pairs[image]) for image in sorted(pairs)]
    names = find_class_names(_homes(Path(folder), Path(chosen[0])))
    return MaskFolder(sorted(pairs), chosen, names, part)


def _part(
    top: FilePath, images: Sequence[str], held_out: bool
) -> tuple[str, Callable[[str], bool]]:
    def names(path: str) -> tuple[str, ...]:
        return Path(path).relative_to(top).parts[:-1]

    every = sorted({name for path in images for name in names(path)})
    training, others = (list(filter(kind.fullmatch, every)) for kind in folders.PARTS)
    if not (training and others):
        return "", lambda _: True
    tests = [name for name in others if "test" in name.lower()]
    taken = (tests or others) if held_out else training
    words = {word for name in taken for word in layouts.words_of(name) if _is_part(word)}
    return ", ".join(taken), lambda path: bool(words & set(layouts.words_of(" ".join(names(path)))))


def _is_part(word: str) -> bool:
    return any(kind.fullmatch(word) for kind in folders.PARTS)


def _pairs(top: FilePath, images: Sequence[str], masks: Sequence[str]) -> dict[str, list[str]]:
    """Each image's masks. A looser likeness of names counts where a closer one finds no image."""
    common = set[str]()
    for paths in (images, masks):  # such as leftImg8bit, or _L
        each = [set(layouts.words_of(Path(path).stem)) for path in paths]
        common |= {
            w for w in set.intersection(*each or [set()]) if len(each) > 1 or not w.isdigit()
        }

    def words(text: str) -> tuple[str, ...]:
        spare = common.union(*_SECOND_CHOICES)
        return tuple(word for word in layouts.naming_words(text) if word not in spare)

    def with_folders(key: Key) -> Key:
        return lambda path: (words(os.path.relpath(Path(path).parent, top)), key(path))

    names: list[Key] = [lambda path: Path(path).stem, lambda path: words(Path(path).stem)]
    pairs, left = defaultdict[str, list[str]](list), list(masks)
    for key in (each for name in names for each in (with_folders(name), name)):
        owners = defaultdict(list)
        for image in images:
            owners[key(image)].append(image)
        matched = {mask: own[0] for mask in left if len(own := owners[key(mask)]) == 1}
        for mask, image in matched.items():
            pairs[image].append(mask)
        left = [mask for mask in left if mask not in matched]
    return dict(pairs)


def _only_mask(top: FilePath, image: str, masks: list[str]) -> str:
    """Tools export a mask of the objects, and pictures to look at, beside that of the classes."""
    for words in _SECOND_CHOICES:
        plain = [m for m in masks if not words & set(layouts.words_of(os.path.relpath(m, top)))]
        masks = plain or masks
    if len(masks) > 1:
        raise InputError(
            f"{shown(image)} has several masks, {shown(masks[0])} and {shown(masks[1])}. Give it "
            "one, in which each class has its own value."
        )
    return masks[0]


def _homes(top: Path, mask: Path) -> list[Path]:
    """Where names may be: from the mask's folder up, and above a part such as train."""
    above = [top.resolve().parent] if _is_part(top.resolve().name) else []
    return [*mask.parents[: len(mask.relative_to(top).parts)], *above]
