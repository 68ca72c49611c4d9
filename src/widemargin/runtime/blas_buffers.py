"""A way round a slow start in OpenBLAS, for work that is all float32 products of middling width.

Up to about 300 columns, its AVX2 loop runs at a third of its speed on some processors until a wider
product has been through the same buffer. The likely cause is that it prefetches from pages of the
buffer that nothing has touched. Callers that run at once have a buffer each.
"""

import functools

import numpy as np

from widemargin.runtime.threads import parallel_map, single_threaded_blas


@functools.cache
def warm_up(threads: int) -> None:
    """A few milliseconds of wide products on each thread, once in a process."""
    left, right = np.ones((64, 384), np.float32), np.ones((384, 1024), np.float32)
    with single_threaded_blas():
        parallel_map(lambda _: (left @ right).size, range(3 * threads), threads)
