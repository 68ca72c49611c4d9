"""A folder of class folders as X and y."""

import numpy as np

from widemargin.readers.images.folders import list_classes
from widemargin.runtime.files import FilePath
from widemargin.vision.layouts import refuse_masks


def load_image_folder(folder: FilePath) -> tuple[np.ndarray, np.ndarray]:
    """The paths of the images in a folder of class folders, and the name of each one's folder.

    Nothing is decoded: the transformers of `widemargin.vision` take the paths as X. The order is
    sorted. Class folders may hold further folders. Hidden files and files that are not images are
    skipped; images in no class folder or of an unsupported format, and folders without images, are
    skipped with a warning. A folder that holds the likes of `train` and `test` is refused, and
    so is one of images and their masks.
    """
    refuse_masks(folder)
    return list_classes(folder)
