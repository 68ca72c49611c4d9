"""The types of what estimators are given."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.runtime.types import Matrix


class ArrayLike(Protocol):
    """Rows or values as the user gives them: an array, a sparse matrix, a data frame or a list."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, key: Any, /) -> Any: ...


Samples: TypeAlias = Matrix | ArrayLike  # a kernel function may take any objects instead

# An array, or under some parameters one number. With Any, a caller that knows which need not ask.
Numbers: TypeAlias = np.ndarray | Any
Weights: TypeAlias = ArrayLike | float | None
ClassWeight: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None
Priors: TypeAlias = Literal["uniform"] | ArrayLike | Mapping[Any, float] | None
Costs: TypeAlias = ArrayLike | Mapping[Any, Mapping[Any, float]] | None
KernelLike: TypeAlias = str | Kernel | Callable[..., ArrayLike | float]
Seed: TypeAlias = int | np.random.RandomState | None
