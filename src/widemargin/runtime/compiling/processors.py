"""The processor that Numba compiles for, and the standard levels that a wheel is compiled for."""

import functools
from typing import NamedTuple

from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target


class Processor(NamedTuple):
    """As LLVM names them. `features` is a list such as "+avx2,-avx512f"."""

    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


_V3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2"
_V3 += ",+ssse3,+xsave"
_V4 = _V3 + ",+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
# The best first. Those of x86-64 are its ABI's levels; every aarch64 has the vectors of "generic".
_X86 = (Processor("x86-64-v4", _V4), Processor("x86-64-v3", _V3))
_ARM = (Processor("generic", ""),)
_LEVELS = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}


@functools.cache
def target() -> Processor:
    """The host, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES says otherwise."""
    return Processor(*cpu_target.target_context.codegen().magic_tuple()[1:])


def architecture() -> str:
    """That of this Python, which under emulation is not the machine's."""
    return cpu_target.target_context.codegen().magic_tuple()[0].partition("-")[0]


def levels() -> list[Processor]:
    """Those whose code both the host and the target can run, the best first."""
    both = target(), Processor("host", get_host_cpu_features())
    return [
        level
        for level in _LEVELS.get(architecture(), ())
        if all(each.has(need[1:]) for need in level.features.split(",") if need for each in both)
    ]
