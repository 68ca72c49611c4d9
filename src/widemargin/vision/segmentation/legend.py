"""Which class each value of a mask stands for, and which values are no class."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin.readers.images import masks
from widemargin.readers.images.masks import COLOR, TRANSPARENT
from widemargin.runtime.errors import InputError
from widemargin.vision.segmentation import drawing
from widemargin.vision.segmentation.color_counts import MAX_LABELS
from widemargin.vision.segmentation.inventory import SAME_PAINT, SMALL_NUMBERS, Inventory

ClassNames: TypeAlias = Mapping[Any, str] | Sequence[str] | None

IGNORED = -1

_VOID = masks.value_of((224, 224, 192))  # the outlines in Pascal VOC's masks
_NO_CLASS = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}
_MOST_SHOWN = 8


class Legend(NamedTuple):
    """For each value of an `Inventory`, `codes` has its place in `classes`, or `IGNORED`."""

    stored: np.ndarray
    shown: np.ndarray
    codes: np.ndarray
    classes: np.ndarray

    @property
    def texts(self) -> list[str]:
        """The values, as a user would write them."""
        return _texts(self.stored)

    def colors(self, count: int) -> np.ndarray:
        """For the classes and any further labels: the masks' own, where those can be seen."""
        colors = drawing.palette(count)
        own = np.array([self.shown[self.codes == code][0] for code in range(len(self.classes))])
        if ((own >= COLOR) & (own != TRANSPARENT)).any():
            colors[: len(own)] = masks.colors_of(own)
        elif own[0] in (0, TRANSPARENT):
            colors = np.vstack([np.zeros((1, 3), np.uint8), colors[:-1]])
        return colors


def make_legend(
    found: Inventory,
    names: ClassNames,
    unlabelled: Sequence[object] | None,
    of_objects: bool = False,
) -> Legend:
    """The classes come in the order of their values. Values of one name are one class.

    With `of_objects`, the values above 1 number further objects of the class of 1.
    """
    texts, named = _texts(found.stored), _names(found, names, of_objects)
    is_ignored = _among(found, named, [each for each in unlabelled or () if each != ""])
    if unlabelled is None or (unlabelled and "" not in unlabelled):
        is_ignored |= _usually_ignored(found, named)
    if of_objects:
        warnings.warn(
            "The values of the masks seem to number the objects in each image, so all above 0 are "
            "taken as one class. If they are classes, name each in a file classes.txt.",
            stacklevel=4,
        )
        first = int(np.searchsorted(found.stored, 1))
        alike = [min(place, first) for place in range(len(texts))]
        texts, named = [texts[k] for k in alike], [named[k] for k in alike]
    missing = [texts[place] for place in np.flatnonzero(~is_ignored) if not named[place]]
    if names and missing:
        warnings.warn(f"The class names leave out the masks' {_some(missing)}.", stacklevel=4)
    labels = [name or text for name, text in zip(named, texts, strict=True)]
    order = np.argsort(found.stored != TRANSPARENT, kind="stable")  # which is then the background
    classes = list(dict.fromkeys(labels[place] for place in order if not is_ignored[place]))
    _check_count(classes, texts)
    codes = np.full(len(labels), IGNORED)
    codes[~is_ignored] = [classes.index(labels[place]) for place in np.flatnonzero(~is_ignored)]
    are_numbers = not any(named) and all(map(str.isdecimal, classes))
    return Legend(found.stored, found.shown, codes, np.array(classes, int if are_numbers else str))


def match_legend(
    model: Legend, found: Inventory, names: ClassNames, renames: Mapping[str, str]
) -> Legend:
    """For other masks, which may be saved in another way. New classes follow the model's.

    `renames` has the model's class for some of their values or names.
    """
    known, texts = list(map(str, model.classes)), _texts(found.stored)
    objects = model.codes[np.isin(model.stored, (1, 2, 3))].tolist()
    of_objects = len(known) == 2 and objects == [1, 1, 1]
    named = _names(found, names, of_objects)
    views = [(model.shown, found.shown), (model.stored, found.stored)]
    matches = max((_matches(*view, model.codes, found.is_blurred) for view in views), key=len)
    matches |= {place: known.index(name) for place, name in enumerate(named) if name in known}
    for old, label in renames.items():
        matches |= dict.fromkeys(np.flatnonzero(_among(found, named, [old])), known.index(label))
    is_ignored = _usually_ignored(found, named)
    if of_objects:  # these masks may have more of them
        is_object = (found.stored > 0) & (found.stored < COLOR) & ~is_ignored
        matches = dict.fromkeys(np.flatnonzero(is_object).tolist(), 1) | matches
    strange = [place for place in range(len(texts)) if place not in matches]
    unseen = [code for code in range(len(known)) if code not in matches.values()]
    if len(known) == len(texts) == 2 and len(strange) == len(unseen) == 1:  # as 255 for 1
        matches[strange.pop()] = unseen.pop()
    matches |= {place: IGNORED for place in strange if is_ignored[place]}
    new = {place: named[place] or texts[place] for place in strange if not is_ignored[place]}
    if new and unseen:
        raise InputError(
            f"These masks have {_some(list(new.values()))}, which the model does not know, and "
            f"lack its {_some([known[code] for code in unseen])}. Say which is which, with "
            "--map-label VALUE CLASS or a file of class names."
        )
    if new:
        what = _some(list(new.values()))
        warnings.warn(
            f"The model does not know {what}, so those pixels count as missed.", stacklevel=4
        )
    classes = list(dict.fromkeys([*known, *new.values()]))
    matches |= {place: classes.index(label) for place, label in new.items()}
    codes = np.array([matches[place] for place in range(len(texts))])
    return Legend(found.stored, found.shown, codes, np.array(classes))


def _matches(
    known: np.ndarray, values: np.ndarray, codes: np.ndarray, is_blurred: bool
) -> dict[int, int]:
    """The code of each of the values that is known, by its place."""
    offsets = masks.colors_of(values)[:, None] - masks.colors_of(known)
    distances = np.where(values[:, None] == known, -1, np.linalg.norm(offsets, axis=2))
    # Either side may have come from JPEG, but exact numbers that are near each other differ.
    larger, reach = np.maximum.outer(values, known), SAME_PAINT / (1 if is_blurred else 8)
    are_near = (distances <= reach) & (larger != TRANSPARENT) & (is_blurred | (larger >= COLOR))
    distances[(distances >= 0) & ~are_near] = np.inf
    return {
        place: int(codes[own.argmin()])
        for place, own in enumerate(distances)
        if np.isfinite(own).any()
    }


def _names(found: Inventory, names: ClassNames, of_objects: bool) -> list[str | None]:
    stored, shown = found.stored.tolist(), found.shown.tolist()
    if isinstance(names, str):
        raise InputError("class_names must be a list, or a dict from a mask's value to its name.")
    if names is None or isinstance(names, Mapping):
        given = {masks.value_of(value): str(name) for value, name in (names or {}).items()}
        return [given.get(a, given.get(b)) for a, b in zip(stored, shown, strict=True)]
    listed, numbers = list(map(str, names)), [value for value in stored if 0 <= value < 255]
    last = 1 if of_objects else max(numbers, default=0)
    if last == len(listed) and stored[-1] < COLOR:  # it names the objects alone
        listed.insert(0, "background")
    is_spread = len(stored) == len(listed) and len(stored) < stored[-1] < COLOR  # as 0 and 255
    is_spread = is_spread and (len(stored) == 2 or not _has_spare_255(found.stored))
    by_value = dict(zip(stored, listed, strict=True) if is_spread else enumerate(listed))
    return [by_value.get(value) for value in stored]


def _usually_ignored(found: Inventory, named: Sequence[str | None]) -> np.ndarray:
    values, has_name = found.stored, np.array([name is not None for name in named])
    is_void = (values < 0) | (values == _VOID)
    is_void |= np.isin(values, (255, 65535)) & _has_spare_255(values)
    is_void &= ~has_name
    is_void |= [str(name).strip("_").lower() in _NO_CLASS for name in named]
    is_clear = (found.shown == TRANSPARENT) & ~has_name
    # Beside a single paint, what is left clear is the background.
    return is_void | (is_clear & (np.count_nonzero(~(is_void | is_clear)) > 1))


def _has_spare_255(values: np.ndarray) -> bool:
    """It is a class in 0 and 255, or in 0, 128 and 255, but not after classes that are counted."""
    others = values[(values >= 0) & (values != 255) & (values != 65535) & (values != TRANSPARENT)]
    if len(others) < 2 or others.max() >= COLOR:
        return False
    return bool(others.max() < SMALL_NUMBERS or np.diff(others).min() == 1)


def _among(found: Inventory, named: Sequence[str | None], given: Sequence[object]) -> np.ndarray:
    """Which values are given, by themselves or by their names."""
    values = [masks.value_of(each) for each in given if each not in named]
    for absent in set(values) - {*found.stored.tolist(), *found.shown.tolist()}:
        warnings.warn(
            f"No mask has {masks.text_of(absent)}. They have {_some(_texts(found.stored))}.",
            stacklevel=5,
        )
    by_name = [name is not None and name in given for name in named]
    return np.isin(found.stored, values) | np.isin(found.shown, values) | by_name


def _check_count(classes: Sequence[str], texts: Sequence[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"The masks hold {_some(texts)}, which leaves {'one class' if classes else 'no class'}."
            " A segmenter needs two, so paint some of the background too."
        )
    if len(classes) > MAX_LABELS:
        raise InputError(
            f"The masks hold {len(classes):,} different values, and there can be {MAX_LABELS} "
            "classes. Give each class one value, the same in every mask."
        )


def _texts(values: np.ndarray) -> list[str]:
    has_colors = bool(((values >= COLOR) & (values != TRANSPARENT)).any())
    return [masks.text_of(value, has_colors) for value in values.tolist()]


def _some(texts: Sequence[str]) -> str:
    return ", ".join(texts[:_MOST_SHOWN]) + ", ..." * (len(texts) > _MOST_SHOWN)
