"""The true boxes of images, as a detector learns from them."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from widemargin.protocol.types import ArrayLike
from widemargin.readers.annotations.entries import UNNAMED, Box
from widemargin.readers.annotations.folder import FORMATS, Export, Part, read_export
from widemargin.readers.images.folders import shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.limits import thread_count


class Annotation:
    """The objects in one image.

    Parameters
    ----------
    boxes : array-like of shape (objects, 4)
        x, y, width and height, in pixels from the top left of the upright image.
    labels : label or array-like of shape (objects,), default="object"
        Each one's class, which is kept as text.
    difficult : bool or array-like of shape (objects,), default=False
        Objects that count neither as found nor as missed, as in Pascal VOC.
    crowd : bool or array-like of shape (objects,), default=False
        Regions of many objects, within which no detection counts, as in COCO.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.vision.Annotation([(10, 20, 30, 60), (50, 20, 25, 55)], "person").labels.tolist()
    ['person', 'person']
    """

    def __init__(
        self,
        boxes: ArrayLike,
        labels: ArrayLike | str = UNNAMED,
        difficult: ArrayLike | bool = False,
        crowd: ArrayLike | bool = False,
    ) -> None:
        try:
            self.boxes = np.array(boxes, float).reshape(len(boxes), 4)
            self.labels, self.difficult, self.crowd = (
                np.broadcast_to(np.array(values, kind), len(self.boxes))
                for values, kind in ((labels, str), (difficult, bool), (crowd, bool))
            )
        except (ValueError, TypeError) as error:
            raise InputError(
                "An Annotation takes rows of x, y, width and height, with one label for all or "
                f"one for each: {error}."
            ) from error
        if not (np.isfinite(self.boxes).all() and (self.boxes[:, 2:] > 0).all()):
            raise InputError("A box must be four finite numbers, with a width and height above 0.")

    def __repr__(self) -> str:
        return f"Annotation({self.boxes.tolist()}, {self.labels.tolist()})"

    @classmethod
    def of(cls, boxes: Sequence[Box]) -> Self:
        columns = [
            [getattr(box, name) for box in boxes] for name in ("label", "difficult", "crowd")
        ]
        return cls([box[2:6] for box in boxes], *columns)

    @property
    def counted(self) -> np.ndarray:
        """Which boxes are objects that must be found."""
        return ~(self.difficult | self.crowd)

    def only(self, label: str) -> "Annotation":
        own = self.labels == label
        return Annotation(self.boxes[own], label, self.difficult[own], self.crowd[own])


def load_annotations(
    path: FilePath, *, part: Part = "train"
) -> tuple[np.ndarray, list[Annotation]]:
    """The images and boxes of a labelling tool's export: Pascal VOC, COCO, YOLO, or a CSV.

    A box with no area, and an image that is missing or broken, is skipped with a warning.

    Parameters
    ----------
    path : str or path
        A folder that holds the images and their annotations, or one COCO or CSV file in it.
    part : {"train", "test"}, default="train"
        Which to read, if the export is split. Without a test part, "test" is the validation part.

    Returns
    -------
    images : ndarray of shape (images,)
        The paths, sorted.
    annotations : list of Annotation
        The objects in each.

    Examples
    --------
    >>> import widemargin as wm
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("pets").mkdir()
    >>> Image.new("RGB", (80, 60)).save("pets/1.png")
    >>> _ = Path("pets/boxes.csv").write_text("path,x,y,width,height,label\\n1.png,5,9,40,30,cat")
    >>> wm.vision.load_annotations("pets")[1]
    [Annotation([[5.0, 9.0, 40.0, 30.0]], ['cat'])]
    """
    if part not in ("train", "test"):
        raise InputError(f"part must be 'train' or 'test'; got {part!r}.")
    return images_and_annotations(required_export(path, part, None))


def required_export(path: FilePath, part: Part, n_jobs: int | None) -> Export:
    if export := read_export(path, part, thread_count(n_jobs)):
        return export
    raise InputError(f"{shown(path)} has no annotations. Export the boxes as {FORMATS}.")


def images_and_annotations(export: Export) -> tuple[np.ndarray, list[Annotation]]:
    return np.array(list(export.boxes), object), list(map(Annotation.of, export.boxes.values()))
