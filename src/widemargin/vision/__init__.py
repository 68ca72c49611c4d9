"""Images: descriptors and encoders as transformers, and a detector."""

from widemargin.vision.folders import load_image_folder
from widemargin.vision.hog import HOG
from widemargin.vision.pixels import Pixels

__all__ = [
    "HOG",
    "Pixels",
    "load_image_folder",
]
