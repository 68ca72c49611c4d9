"""Keeps the grower's compile time down."""

from widemargin.runtime.jit import Function, jit, with_options


def spliced(function: Function) -> Function:
    """A compiled helper with one caller, whose body Numba copies there before compiling.

    A helper that is called the usual way is optimised once alone, and again inside every function
    above it. The grower's calls are four deep, so that would double the wait on first use.
    """
    return with_options(jit(inline=True)(function), inline="always")
