"""Explicit feature maps: transformers that give a linear model a kernel's accuracy."""

from widemargin.maps.coordinates import AngleMap, PolarMap
from widemargin.maps.fourier import RandomFourierFeatures
from widemargin.maps.histograms import HellingerMap, HomogeneousKernelMap
from widemargin.maps.nystroem import Nystroem
from widemargin.maps.polynomials import PolynomialMap, PowerMap
from widemargin.maps.prototypes import PrototypeDistanceMap

__all__ = [
    "AngleMap",
    "HellingerMap",
    "HomogeneousKernelMap",
    "Nystroem",
    "PolarMap",
    "PolynomialMap",
    "PowerMap",
    "PrototypeDistanceMap",
    "RandomFourierFeatures",
]
