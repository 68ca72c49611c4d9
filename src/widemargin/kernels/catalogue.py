"""Kernels by name, for estimators, the command line and the model file."""

import dataclasses

from widemargin.kernels import standard
from widemargin.kernels.base import Kernel, OnColumns, Product, Scaled, Sum
from widemargin.kernels.external import FunctionKernel, Precomputed
from widemargin.kernels.fisher import Fisher
from widemargin.runtime.errors import InputError

BY_NAME: dict[str, type[Kernel]] = {**standard.BY_NAME, "precomputed": Precomputed}
_UNNAMED: list[type[Kernel]] = [Fisher, Sum, Product, Scaled, OnColumns]
SAVEABLE: dict[str, type[Kernel]] = {k.__name__: k for k in (*BY_NAME.values(), *_UNNAMED)}


def as_kernel(kernel: object, **parameters: object) -> Kernel:
    """The kernel that an estimator's `kernel` stands for.

    A name takes whichever of `parameters` (gamma, degree, coef0) it has. An object ignores them.
    """
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in BY_NAME:
        names = {field.name for field in dataclasses.fields(BY_NAME[kernel])}
        return BY_NAME[kernel](**{name: parameters[name] for name in names & parameters.keys()})
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        raise InputError(
            f"kernel is the class {kernel.__name__}; pass {kernel.__name__}() instead."
        )
    if callable(kernel):
        return FunctionKernel(kernel)
    raise InputError(
        f"kernel must be one of {', '.join(BY_NAME)}, a kernel object or a function of two "
        f"batches; got {kernel!r}."
    )
