"""A folder of class folders as X and y."""

import numpy as np

from widemargin.readers.images.folders import list_classes
from widemargin.runtime.files import FilePath
from widemargin.vision.layouts import refuse_masks


def load_image_folder(folder: FilePath) -> tuple[np.ndarray, np.ndarray]:
    """The paths of the images in a folder of class folders, and the name of each one's folder.

    Nothing is decoded: the transformers of `widemargin.vision` take the paths as X. Hidden files
    and files that are not images are skipped. Images in no class folder or of an unsupported
    format, and folders without images, are skipped with a warning.

    Parameters
    ----------
    folder : str or path
        It holds one folder for each class, and those may hold further folders.

    Returns
    -------
    X : ndarray of shape (images,)
        The paths, sorted.
    y : ndarray of shape (images,)
        The name of each one's class folder.

    Raises
    ------
    InputError
        The folder holds the likes of `train` and `test`, or images and their masks.

    Examples
    --------
    >>> import widemargin as wm
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> for color in ("red", "blue"):
    ...     Path("colors", color).mkdir(parents=True)
    ...     Image.new("RGB", (8, 8), color).save(f"colors/{color}/1.png")
    >>> X, y = wm.vision.load_image_folder("colors")
    >>> y.tolist()
    ['blue', 'red']
    """
    refuse_masks(folder)
    paths, labels = list_classes(folder)
    return np.array(paths, object), np.array(labels)
