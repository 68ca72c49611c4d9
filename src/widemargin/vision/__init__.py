"""Images: descriptors and encoders as transformers, and a detector."""

from widemargin.vision.descriptors.backbone import Backbone
from widemargin.vision.descriptors.colors import ColorHistogram
from widemargin.vision.descriptors.fisher import FisherVector
from widemargin.vision.descriptors.hog import HOG
from widemargin.vision.descriptors.pixels import Pixels
from widemargin.vision.descriptors.sift import DenseSIFT, Descriptors
from widemargin.vision.descriptors.words import BagOfWords
from widemargin.vision.detection.detector import Detector
from widemargin.vision.folders import load_image_folder
from widemargin.vision.segmentation.pixel_classifier import PixelClassifier
from widemargin.vision.segmentation.segmenter import Segmenter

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
    "Segmenter",
    "load_image_folder",
]
