"""Polars, for every file that uses it, unless it would die of an illegal instruction.

Its usual build needs AVX2. It checks the processor before it loads that build, but only warns.
"""

import warnings

from widemargin.runtime.errors import MissingExtraError

_UNSUITED = "Missing required CPU features"

warnings.filterwarnings("error", _UNSUITED, RuntimeWarning, "polars")
try:
    import polars as pl
    from polars.io.plugins import register_io_source
except RuntimeWarning as warning:
    if not str(warning).startswith(_UNSUITED):
        raise
    raise MissingExtraError(
        "Reading and writing tables needs Polars, whose usual build does not run on a processor "
        'without AVX2. Run: pip install "polars[rtcompat]". On a Mac with Apple silicon, use a '
        "Python that is built for it, and not for Intel."
    ) from warning

__all__ = ["pl", "register_io_source"]
