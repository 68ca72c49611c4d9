"""Images: descriptors and encoders as transformers, and a detector."""

from widemargin.vision.backbone import Backbone
from widemargin.vision.colors import ColorHistogram
from widemargin.vision.detector import Detector
from widemargin.vision.fisher import FisherVector
from widemargin.vision.folders import load_image_folder
from widemargin.vision.hog import HOG
from widemargin.vision.pixels import Pixels
from widemargin.vision.segmenter import PixelClassifier
from widemargin.vision.sift import DenseSIFT, Descriptors
from widemargin.vision.words import BagOfWords

__all__ = [
    "HOG",
    "Backbone",
    "BagOfWords",
    "ColorHistogram",
    "DenseSIFT",
    "Descriptors",
    "Detector",
    "FisherVector",
    "PixelClassifier",
    "Pixels",
    "load_image_folder",
]
