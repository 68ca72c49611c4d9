"""The folds that LIBSVM draws on Linux, so that -v gives the figure that it gave there."""

import collections
from collections.abc import Iterator

import numpy as np


def c_random() -> Iterator[int]:
    """glibc's rand() with its default seed: r[i] = r[i - 3] + r[i - 31], modulo 2^32."""
    seeds = [pow(16807, power, 2**31 - 1) for power in range(31)]
    recent = collections.deque(seeds[3:] + seeds[:3], maxlen=31)
    discarded = 310
    while True:
        recent.append((recent[0] + recent[-3]) % 2**32)
        if (discarded := discarded - 1) < 0:
            yield recent[-1] >> 1


def draw_folds(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """Each fold's rows. Each group, numbered from 0, is shuffled and dealt out evenly."""
    random, shares = c_random(), []
    for group in range(groups.max() + 1):
        rows = np.flatnonzero(groups == group).tolist()
        for place in range(len(rows)):
            other = place + next(random) % (len(rows) - place)
            rows[place], rows[other] = rows[other], rows[place]
        shares.append(np.split(np.array(rows), np.arange(1, count) * len(rows) // count))
    return [np.concatenate(fold) for fold in zip(*shares, strict=True)]
