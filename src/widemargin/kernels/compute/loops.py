"""The compiled loops behind the built-in kernels, specialised for each formula.

The panel loop transposes a few rows of `b` into a panel that stays in the first-level cache, one
lane per row, and streams the rows of `a` past it. Sums stay in registers through the link and, for
a product, through the multiplication by the coefficients, so no kernel value reaches memory.
The steps that no formula changes are helpers, which Numba then translates only once.
"""

import functools
from collections.abc import Callable

import numpy as np

from widemargin.kernels.compute.formulas import Constants, Link, Term
from widemargin.kernels.compute.packed import vector_bytes
from widemargin.runtime.jit import jit
from widemargin.runtime.simd import (
    ALIGNMENT,
    Vector,
    item,
    lane_count,
    load,
    maximum,
    multiply_add,
    prefetch,
    store,
    total,
    zeros,
)
from widemargin.runtime.types import Arrays

PANEL_FEATURES = 96  # dense features per pass, so that a panel stays near the first-level cache
LINK_BYTES = 128
_ROWS_AHEAD = 4
_BRANCHLESS_UP_TO = 1024  # features; with few, adding zeros beats a mispredicted branch


def panel_bytes() -> int:
    """Eight registers: enough independent sums to hide an addition's latency."""
    return 4 * vector_bytes()


@functools.cache
def panel_loop(
    term: Term, link: Link, sparse: bool, expanded: bool, by_fours: bool = False
) -> Callable[..., None]:
    """The loop for one formula.

    `expanded` turns the sum of similarities into a distance. With `by_fours`, the term takes a + b
    for four features at a time, on narrower vectors, as it needs more registers for each.
    """
    size = panel_bytes() // 2 if by_fours else panel_bytes()

    @jit
    def loop(
        a: Arrays,
        a_rows: np.ndarray,
        b: Arrays,
        b_rows: np.ndarray,
        width: int,
        constants: Constants,
        work: np.ndarray,
        slots: np.ndarray,
        coef: np.ndarray,
        sums: np.ndarray,
        block: np.ndarray,
    ) -> None:
        """Add k(a, b) @ coef to `sums` if there are coefficients, else write k(a, b) to `block`.

        `work` holds four vectors (zeros, b's own terms, coefficients, a spare), then for wide dense
        rows a partial sum per row of `a`, then the panel. `slots` gives each sparse feature's place
        in `work`. It is all zeros on entry and on return.
        """
        a_values, a_indices, a_starts, a_own = a
        scale, offset, degree, tiny = constants
        zero = zeros(work, size)
        lanes = lane_count(zero)
        step = width if sparse else PANEL_FEATURES
        own_terms, partial = lanes, 4 * lanes
        panel = partial + (len(a_rows) * lanes if width > step else 0)
        store(work, 0, zero)

        for first in range(0, len(b_rows), lanes):
            rows = b_rows[first : first + lanes]
            _start_panel(b, rows, first, coef, work, zero)
            for begin in range(0, width, step):
                depth = step if step < width - begin else width - begin
                if sparse:
                    _scatter(b, rows, work, panel, slots, zero)
                else:
                    _transpose(
                        b, rows, width, begin, depth, work, panel, zero + 1 if by_fours else zero
                    )
                for i in range(len(a_rows)):
                    row = item(a_rows, i)
                    x = zero
                    if sparse:
                        for entry in range(item(a_starts, row), item(a_starts, row + 1)):
                            slot = item(slots, item(a_indices, entry))
                            if slot or width <= _BRANCHLESS_UP_TO:
                                column = load(work, slot, size)
                                x = term(x, item(a_values, entry), column, tiny)
                    else:
                        start = row * width + begin
                        for feature in range(0, depth, 4 if by_fours else 1):
                            at, to = start + feature, panel + feature * lanes
                            if by_fours:
                                x = term(
                                    x,
                                    item(a_values, at) + load(work, to, size),
                                    item(a_values, at + 1) + load(work, to + lanes, size),
                                    item(a_values, at + 2) + load(work, to + 2 * lanes, size),
                                    item(a_values, at + 3) + load(work, to + 3 * lanes, size),
                                )
                            else:
                                x = term(x, item(a_values, at), load(work, to, size), tiny)
                        if begin > 0:
                            x = x + load(work, partial + i * lanes, size)
                        if begin + depth < width:
                            store(work, partial + i * lanes, x)
                            continue
                    if expanded:
                        own = load(work, own_terms, size) + item(a_own, row)
                        x = maximum(0, multiply_add(x, -2, own))
                    x = link(x, scale, offset, degree)
                    _deliver(x, i, first, len(b_rows), work, len(coef) > 0, sums, block)
            if sparse:
                _clear_slots(b, rows, slots)

    return loop


@jit(inline=True)
def _start_panel(
    b: Arrays, rows: np.ndarray, first: int, coef: np.ndarray, work: np.ndarray, zero: Vector
) -> None:
    """Sets the lanes' own terms and coefficients."""
    lanes = lane_count(zero)
    store(work, lanes, zero)
    store(work, 2 * lanes, zero)
    for lane in range(len(rows)):
        work[lanes + lane] = item(b[3], item(rows, lane))
        if len(coef):
            work[2 * lanes + lane] = item(coef, first + lane)


@jit(inline=True)
def _transpose(
    b: Arrays,
    rows: np.ndarray,
    width: int,
    begin: int,
    depth: int,
    work: np.ndarray,
    panel: int,
    blank: Vector,
) -> None:
    lanes = lane_count(blank)
    for feature in range(depth if len(rows) < lanes else 0):
        store(work, panel + feature * lanes, blank)
    for lane in range(len(rows)):
        start = item(rows, lane) * width + begin
        for feature in range(depth):
            work[panel + feature * lanes + lane] = item(b[0], start + feature)


@jit(inline=True)
def _scatter(
    b: Arrays, rows: np.ndarray, work: np.ndarray, used: int, slots: np.ndarray, zero: Vector
) -> None:
    """Each feature that the rows have takes the next vector of the panel, from `used` on."""
    values, indices, starts, _ = b
    for lane in range(len(rows)):
        for entry in range(item(starts, item(rows, lane)), item(starts, item(rows, lane) + 1)):
            feature = item(indices, entry)
            if item(slots, feature) == 0:
                slots[feature] = used
                store(work, used, zero)
                used += lane_count(zero)
            work[item(slots, feature) + lane] = item(values, entry)


@jit(inline=True)
def _clear_slots(b: Arrays, rows: np.ndarray, slots: np.ndarray) -> None:
    _, indices, starts, _ = b
    for row in rows:
        for entry in range(item(starts, row), item(starts, row + 1)):
            slots[item(indices, entry)] = 0


@jit(inline=True)
def _deliver(
    x: Vector,
    i: int,
    first: int,
    columns: int,
    work: np.ndarray,
    is_product: bool,
    sums: np.ndarray,
    block: np.ndarray,
) -> None:
    """The kernel values of row i, from column `first` on."""
    lanes = lane_count(x)
    if is_product:
        sums[i] += total(x * load(work, 2 * lanes, x))
    elif first + lanes <= columns:
        # The hardware does not foresee these short writes, a whole row apart.
        soon, per_line = (i + _ROWS_AHEAD) * columns + first, lane_count(zeros(block, ALIGNMENT))
        for line in range(lanes // per_line + 1):
            prefetch(block, soon + line * per_line)
        store(block, i * columns + first, x)
    else:
        store(work, 3 * lanes, x)
        ragged = block[i * columns + first :]
        for lane in range(columns - first):
            ragged[lane] = item(work, 3 * lanes + lane)


@functools.cache
def link_loop(link: Link, expanded: bool) -> Callable[..., None]:
    """The loop that turns a block of inner products into kernel values, in place."""

    @jit
    def loop(
        block: np.ndarray,
        a_own: np.ndarray,
        b_own: np.ndarray,
        constants: Constants,
        spare: np.ndarray,
    ) -> None:
        """`block` is flat. `spare` has room for two vectors, and serves each row's ragged end."""
        scale, offset, degree, _ = constants
        lanes = lane_count(zeros(block, LINK_BYTES))
        columns = len(b_own)
        ragged = columns % lanes
        for lane in range(ragged):
            spare[lanes + lane] = item(b_own, columns - ragged + lane)
        for i in range(len(a_own)):
            for first in range(0, columns, lanes):
                start = i * columns + first
                whole = first + lanes <= columns
                if whole:
                    x, own = load(block, start, LINK_BYTES), load(b_own, first, LINK_BYTES)
                else:
                    for lane in range(ragged):
                        spare[lane] = item(block, start + lane)
                    x, own = load(spare, 0, LINK_BYTES), load(spare, lanes, LINK_BYTES)
                if expanded:
                    x = maximum(0, multiply_add(x, -2, own + item(a_own, i)))
                x = link(x, scale, offset, degree)
                if whole:
                    store(block, start, x)
                else:
                    store(spare, 0, x)
                    for lane in range(ragged):
                        block[start + lane] = item(spare, lane)

    return loop
