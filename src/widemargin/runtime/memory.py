"""Refusing a job before it runs out of memory, and sizing caches to the memory that there is.

In a container, an allocation beyond the limit succeeds, and the process is killed when it fills it.
So anything whose size is not of the order of the input's own asks here first.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory, upper_bound

FEWER_ROWS = "Pass fewer rows at a time"

_ALWAYS_FITS = 1 << 24  # bytes; asking reads several files, which a small job would feel
_USUAL_CACHE, _LARGEST_CACHE = 0.3, 0.7  # shares of the free memory


class TooLargeError(InputError, MemoryError):
    """A job needs more memory than is free. It is raised before that memory is taken."""


def require_memory(
    needed: float, job: str, remedy: str, error: type[Exception] = TooLargeError
) -> None:
    """`needed` is the least that the job will take, in bytes, beside what is held already."""
    if needed > _ALWAYS_FITS and needed > upper_bound(free := available_memory()):
        raise error(
            f"{job} needs {in_words(needed)} of memory, but {in_words(free)} is free. {remedy}."
        )


def require_table(rows: int, width: int, bytes_each: int = 8, remedy: str = FEWER_ROWS) -> None:
    """For an array with `width` values for each row. `bytes_each` counts its copies too."""
    if (needed := int(rows) * int(width) * bytes_each) > _ALWAYS_FITS:
        require_memory(needed, f"A table of {rows:,} x {width:,} values", remedy)


def require_class_tables(rows: int, classes: int, copies: int) -> None:
    """For a fit that holds some arrays with a float64 for each row and class."""
    if (needed := 8 * copies * int(rows) * int(classes)) > _ALWAYS_FITS:
        job = f"Fitting {classes:,} classes on {rows:,} rows"
        require_memory(needed, job, "Use fewer rows, merge rare classes, or use a random forest")


def new_array(shape: tuple[int, ...], dtype: DTypeLike, remedy: str = FEWER_ROWS) -> np.ndarray:
    """`np.empty`, unless filling it would exhaust the memory."""
    require_table(shape[0], math.prod(map(int, shape[1:])), np.dtype(dtype).itemsize, remedy)
    return np.empty(shape, dtype)


def cache_budget(cache_size: float | None, most_by_default: float = math.inf) -> int:
    """Bytes for a `cache_size` in megabytes. It shrinks, so as to leave room for the rest."""
    if cache_size is None:
        return int(min(_USUAL_CACHE * available_memory(), most_by_default))
    wanted = cache_size * 2**20
    return int(
        wanted if wanted <= _ALWAYS_FITS else min(wanted, _LARGEST_CACHE * available_memory())
    )


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
