"""svm-scale's range file: `y`, its limits and its range; `x`, its limits, and each feature's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from widemargin.readers import streams
from widemargin.runtime.errors import InputError, ModelFileError
from widemargin.runtime.files import FilePath
from widemargin.storage.libsvm import text


@dataclass(frozen=True, eq=False)
class Stretch:
    """Takes each column's `low` to `lower`, and its `high` to `upper`."""

    lower: float
    upper: float
    low: np.ndarray
    high: np.ndarray

    def __call__(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """In svm-scale's order of operations, so that the same values come out as zero."""
        low, high = self.low[columns], self.high[columns]
        with np.errstate(all="ignore"):
            scaled = self.lower + (self.upper - self.lower) * (values - low) / (high - low)
        return np.where(values == low, self.lower, np.where(values == high, self.upper, scaled))


@dataclass(frozen=True, eq=False)
class Ranges:
    """`features` holds the numbers of the columns of `x`, in order. All others become zero."""

    features: np.ndarray
    x: Stretch
    y: Stretch | None = None

    def write(self, file: IO[bytes]) -> None:
        if y := self.y:
            file.write(b"y\n%.17g %.17g\n%.17g %.17g\n" % (y.lower, y.upper, *y.low, *y.high))
        file.write(b"x\n%.17g %.17g\n" % (self.x.lower, self.x.upper))
        rows = zip(self.features.tolist(), self.x.low.tolist(), self.x.high.tolist(), strict=True)
        file.writelines(b"%d %.17g %.17g\n" % row for row in rows)


def read_ranges(path: FilePath) -> Ranges:
    try:
        with streams.open_source(path) as source:
            content = text.whole_text(source)
        return _parsed((number, line.split()) for number, line in text.numbered_lines(content))
    except ModelFileError as error:
        raise InputError(
            f"Cannot read the ranges in {path}: {error}. Give -r a file that svm-scale -s wrote."
        ) from error


def _parsed(lines: Iterator[tuple[int, list[bytes]]]) -> Ranges:
    def pair(after: int) -> list[float]:
        return text.numbers([next(lines, (after + 1, []))], 2, "the limits")[0].tolist()

    y = None
    number, words = next(lines, (1, []))
    if words == [b"y"]:
        (lower, upper), (low, high) = pair(number), pair(number + 1)
        y = Stretch(lower, upper, np.array([low]), np.array([high]))
        number, words = next(lines, (number + 3, []))
    if words != [b"x"]:
        text.fail(number, "expected a line with only x")
    lower, upper = pair(number)
    rows = list(lines)
    features, lows, highs = text.numbers(rows, 3, "a feature's index and range").T
    fits = (np.diff(features, prepend=-1) > 0) & (features % 1 == 0) & (features < text.MAX_INTEGER)
    if not fits.all():
        text.fail(rows[fits.argmin()][0], "the indices must be whole numbers that increase")
    varies = lows != highs
    x = Stretch(lower, upper, lows[varies], highs[varies])
    return Ranges(features[varies].astype(np.int64), x, y)
