"""Keeps the grower's compile time down."""

from widemargin.runtime.jit import Function, jit


def spliced(function: Function) -> Function:
    """A compiled helper with one caller, whose body Numba copies there before compiling.

    A helper that is called the usual way is optimised once alone, and again inside every function
    above it. The grower's calls are four deep, so that would double the wait on first use.
    """
    compiled = jit(inline=True)(function)
    getattr(compiled, "targetoptions", {})["inline"] = "always"
    return compiled
