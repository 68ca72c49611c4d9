"""Kernels as immutable values: `k(A, B)` is a block; `+`, `*` and `.on(columns)` combine them."""

from widemargin.kernels.base import Kernel
from widemargin.kernels.fisher import Fisher
from widemargin.kernels.standard import (
    RBF,
    AdditiveChi2,
    Angular,
    Cosine,
    ExpChi2,
    Exponential,
    Hellinger,
    Intersection,
    Laplacian,
    Linear,
    NegChi2,
    Polynomial,
    Sigmoid,
)
from widemargin.kernels.validity import check_kernel

__all__ = [
    "RBF",
    "AdditiveChi2",
    "Angular",
    "Cosine",
    "ExpChi2",
    "Exponential",
    "Fisher",
    "Hellinger",
    "Intersection",
    "Kernel",
    "Laplacian",
    "Linear",
    "NegChi2",
    "Polynomial",
    "Sigmoid",
    "check_kernel",
]
