"""Telling images from tables, in whatever form they come from Python. It needs no Pillow."""

import contextlib
import os
from typing import Any

import numpy as np

from widemargin.protocol.abilities import shape_of
from widemargin.readers.images.folders import is_image_source
from widemargin.runtime.errors import InputError

_LOOKED_AT = 8


def as_images(X: Any) -> np.ndarray | None:
    """An array with an image, or its path, at each first index. None if X holds something else."""
    if _is_image(X) and not isinstance(X, np.ndarray):
        raise InputError(
            "X is one image or folder, but must be a sequence of images. For a folder of class "
            "folders, use X, y = widemargin.vision.load_image_folder(folder)."
        )
    if not isinstance(X, list | tuple):
        if not hasattr(X, "__array__") or len(shape_of(X)) in (0, 2):
            return None
        X = np.asarray(X)
        if X.ndim > 2:
            return X
    count = sum(map(_is_image, X[:_LOOKED_AT]))
    texts = sum(isinstance(item, str) and bool(item) for item in X[:_LOOKED_AT])
    if not count or 2 * count < texts:  # a stray text may end in .jpg
        return None
    return np.fromiter(X, object, len(X))


def _is_image(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        with contextlib.suppress(OSError, ValueError):  # a text may be no name of a file at all
            return bool(item) and is_image_source(item)
    return hasattr(type(item), "getbands") or (isinstance(item, np.ndarray) and item.ndim > 1)
