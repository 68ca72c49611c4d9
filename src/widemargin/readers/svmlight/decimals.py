"""Compiled conversion between decimal text and float64, exact in both directions.

Reading rounds correctly. Short numbers take one exact product or quotient (Clinger, "How to read
floating point numbers accurately", 1990). The others are multiplied by a 128-bit power of ten
(Lemire, "Number parsing at a gigabyte per second", 2021). Writing tries 15, 16 and 17 digits, and
keeps the first that reads back as the same number.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from widemargin.runtime.jit import jit

_Words = Sequence[ir.Value]
_Intrinsic = tuple[Signature, Callable[..., ir.Value]]

LONGEST_NUMBER = 26  # bytes that `write_number` may need

ZERO, NINE, PLUS, MINUS, POINT, LOWER_E, UPPER_E = b"09+-.eE"
_LEAST_POWER, _GREATEST_POWER = -342, 342
_FULL = np.uint64(10**18)  # from here on, another digit could overflow 64 bits
_0, _1, _10 = np.uint64(0), np.uint64(1), np.uint64(10)  # Numba makes floats of mixed integers


def _leading_bits(power: int) -> tuple[int, int]:
    """The first 128 bits of 10**power, as two words, rounded as Lemire's proof needs."""
    five = 5 ** abs(power)
    if power >= 0:
        bits = five << 128
    else:
        width = five.bit_length()
        bits = (1 << (width + 127 if power >= -27 else 2 * width + 128)) // five + 1
    return divmod(bits >> (bits.bit_length() - 128), 1 << 64)


_POWERS = np.array([_leading_bits(p) for p in range(_LEAST_POWER, _GREATEST_POWER + 1)], np.uint64)
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@intrinsic
def _high_product(typing_context: Context, a: types.Type, b: types.Type) -> _Intrinsic:
    """The upper half of the 128-bit product of two unsigned words."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, words: _Words) -> ir.Value:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(word, wide) for word in words))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit


@intrinsic
def _leading_zeros(typing_context: Context, word: types.Type) -> _Intrinsic:
    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, words: _Words) -> ir.Value:
        return builder.ctlz(words[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit


@jit(inline=True)
def _binary_exponent(power: int) -> int:
    """floor(log2(10**power))."""
    return (217706 * power) >> 16


@jit(inline=True)
def _nearest_float(digits: np.uint64, power: int) -> float:
    """digits * 10**power, correctly rounded. NaN outside the range of normal numbers."""
    if digits <= np.uint64(1 << 53) and -22 <= power <= 22:
        if power < 0:
            return np.int64(digits) / _EXACT_POWERS[-power]
        return np.int64(digits) * _EXACT_POWERS[power]
    if digits == _0:
        return 0.0
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return math.nan
    zeros = _leading_zeros(digits)
    word = digits << np.uint64(zeros)
    upper, lower = _POWERS[power - _LEAST_POWER, 0], _POWERS[power - _LEAST_POWER, 1]
    carry = _high_product(word, lower)
    low = word * upper + carry
    high = _high_product(word, upper) + np.uint64(low < carry)
    top = np.int64(high >> np.uint64(63))
    spare = np.uint64(top + 9)
    mantissa: Any = np.int64(high >> spare)  # 53 bits, and one to round by
    if low <= _1 and -4 <= power <= 23 and mantissa & 3 == 1 and high >> spare << spare == high:
        mantissa -= 1  # an exact tie goes to the even neighbour
    exponent = _binary_exponent(power) + 63 + top - zeros + 1023
    if not 0 < exponent < 2046:
        return math.nan
    # The leading bit of the mantissa, and any carry out of it, add to the exponent.
    return np.int64(((exponent - 1) << 52) + ((mantissa + 1) >> 1)).view(np.float64)


@jit(inline=True)
def byte_at(text: np.ndarray, position: int) -> Any:
    """An unsigned position spares the test for a negative index."""
    return np.int64(text[np.uint64(position)])


@jit(inline=True)
def read_number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number that starts at `at`, and where it ends. `text` must end with a line break.

    NaN means that there is no number, or one of the few that need arbitrary precision.
    """
    byte = byte_at(text, at)
    sign = -1.0 if byte == MINUS else 1.0
    at += (byte == MINUS) | (byte == PLUS)
    start, point, power, digits, cut = at, -1, 0, _0, False
    while True:
        byte = byte_at(text, at)
        if ZERO <= byte <= NINE:
            if digits < _FULL:
                digits = digits * _10 + np.uint64(byte - ZERO)
            else:
                power += 1
                cut |= byte != ZERO
        elif byte == POINT and point < 0:
            point = at
        else:
            break
        at += 1
    if at - start == (point >= 0):
        return math.nan, at
    if point >= 0:
        power -= at - point - 1
    if (byte == LOWER_E) | (byte == UPPER_E):
        byte = byte_at(text, at + 1)
        direction = -1 if byte == MINUS else 1
        at += 1 + ((byte == MINUS) | (byte == PLUS))
        start, written = at, 0
        while ZERO <= byte_at(text, at) <= NINE:
            written = written * 10 + byte_at(text, at) - ZERO
            at += 1
        if not 0 < at - start < 10:
            return math.nan, at
        power += direction * written
    value = _nearest_float(digits, power)
    if cut and value != _nearest_float(digits + _1, power):
        return math.nan, at
    return sign * value, at


@jit(inline=True)
def _digit_count(number: int) -> int:
    count = 1
    while number >= 10:
        number //= 10
        count += 1
    return count


@jit(inline=True)
def _write_digits(text: np.ndarray, at: int, number: int, decimals: int) -> int:
    """Write the non-negative number / 10**decimals with no exponent; return where it ends."""
    end = at + max(_digit_count(number), decimals + 1) + (decimals > 0)
    point = end - decimals - 1 if decimals else -1
    for position in range(end - 1, at - 1, -1):
        if position == point:
            text[position] = POINT
        else:
            text[position] = ZERO + number % 10
            number //= 10
    return end


@jit(inline=True)
def _short_decimal(value: float) -> tuple[int, int]:
    """Few digits, and a power of ten, that read back as this positive, finite number."""
    fraction, exponent = math.frexp(value)
    power = 17 - (((exponent - 1) * 78913) >> 18)  # value * 10**power has 18 or 19 digits
    word = np.uint64(fraction * 2.0**53) << np.uint64(11)
    high = _high_product(word, _POWERS[power - _LEAST_POWER, 0])
    full = int(np.int64(high >> np.uint64(63 - exponent - _binary_exponent(power))))
    dropped, unit = (4, 10_000) if full >= 10**18 else (3, 1000)
    digits = (full + unit // 2) // unit
    while unit > 1 and _nearest_float(np.uint64(digits), dropped - power) != value:
        dropped, unit = dropped - 1, unit // 10
        digits = (full + unit // 2) // unit
    while digits % 10 == 0:
        digits, dropped = digits // 10, dropped + 1
    return digits, dropped - power


@jit(inline=True)
def write_number(text: np.ndarray, at: int, value: float) -> int:
    """Write a finite number so that it reads back exactly; return where it ends."""
    if value < 0:
        text[at] = MINUS
        at, value = at + 1, -value
    if value < 1e16 and value == int(value):
        digits, decimals, exponent = int(value), 0, 0
    else:
        digits, power = _short_decimal(value)
        decimals = -power if 1e-4 <= value < 1e16 else _digit_count(digits) - 1
        exponent = power + decimals
    at = _write_digits(text, at, digits, decimals)
    if exponent == 0:
        return at
    text[at] = LOWER_E
    text[at + 1] = MINUS if exponent < 0 else PLUS
    return _write_digits(text, at + 2, abs(exponent), np.int64(0))  # type: ignore[arg-type]
