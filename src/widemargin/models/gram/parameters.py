"""The parameters that the models on the whole Gram matrix share."""

from typing import Annotated

from widemargin.protocol import shared
from widemargin.protocol.parameters import Bounds

Kernel = Annotated[
    shared.Kernel,
    "A name, an object from `widemargin.kernels`, 'precomputed', or a function: of two batches, "
    "returning a block, or (slowly) of two samples, returning a number.",
]
Gamma = Annotated[
    float | str | None,
    "For a kernel given by name: a number, 'scale', or None or 'auto' for 1 / the features.",
]
Tol = Annotated[float, Bounds(above=0), "The residual, relative to the targets, at which to stop."]
CacheSize = Annotated[
    shared.CacheSize,
    "Megabytes for kernel values and factors. None is 30% of the available memory, up to 3 GB, or "
    "half of a GPU's. What does not fit is computed again as it is needed.",
]
RandomState = Annotated[shared.RandomState, "Seeds the random choices. None is a fixed seed."]
