"""Number columns, all at once: fill the gaps, compress long tails, and scale.

A value x becomes (t(x) - centre) / spread. With long tails t(x) = asinh((x - origin) / knee),
which is straight near the origin and logarithmic far from it; elsewhere t(x) = x.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from widemargin.protocol.state import SavedState
from widemargin.runtime.muting import muted

LARGEST = 1e30  # of an encoded value, so that it fits float32

_SAMPLE_VALUES = 1 << 18
_FEWEST_TO_COMPRESS = 30
_FAR_FROM_NORMAL = 3.0  # an exponential distribution has 13, and a mild skew of 1 has about 1.5


@dataclass(frozen=True)
class NumberEncoding:
    """Each attribute has one value for each column.

    Attributes:
        fill: Stands for a missing value: the median.
        flagged: Whether an indicator of missing values follows the columns.
        knee: 0 in a column that is not compressed.
    """

    fill: np.ndarray
    flagged: np.ndarray
    origin: np.ndarray
    knee: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def learn(cls, columns: np.ndarray, scale: str, compress: bool, may_flag: np.ndarray) -> Self:
        """`columns` has one row for each column of the table."""
        gaps = ~np.isfinite(columns)
        fill = np.zeros(len(columns))
        whole = ~gaps.any(axis=1)
        fill[whole] = np.median(columns[whole], axis=1)
        for place in np.flatnonzero(~whole & ~gaps.all(axis=1)):
            fill[place] = np.median(columns[place, ~gaps[place]])
        values = np.where(gaps, fill[:, None], columns)
        origin, knee = _compression(values) if compress else np.zeros((2, len(columns)))
        _compress(values, origin, knee)
        return cls(fill, ~whole & may_flag, origin, knee, *_scaling(values, scale))

    @property
    def width(self) -> int:
        return len(self.fill) + int(self.flagged.sum())

    def encode(self, columns: np.ndarray, keep_gaps: bool) -> np.ndarray:
        """One row for each output feature."""
        gaps = ~np.isfinite(columns)
        values = np.where(gaps, np.nan if keep_gaps else self.fill[:, None], columns)
        with np.errstate(over="ignore"):
            _compress(values, self.origin, self.knee)
            values -= self.centre[:, None]
            values /= self.spread[:, None]
        return np.vstack([values.clip(-LARGEST, LARGEST, out=values), gaps[self.flagged]])

    def export(self) -> dict[str, object]:
        return dict(vars(self))

    @classmethod
    def restore(cls, state: SavedState, count: int) -> Self:
        kinds = {field.name: "b" if field.name == "flagged" else "f" for field in fields(cls)}
        encoding = cls(**{name: state.array(name, (count,), kind) for name, kind in kinds.items()})
        state.require((encoding.spread > 0).all(), "a column's spread is not positive")
        return encoding


def _compress(values: np.ndarray, origin: np.ndarray, knee: np.ndarray) -> None:
    if not len(compressed := np.flatnonzero(knee > 0)):
        return
    with np.errstate(over="ignore"):
        ratios = (values[compressed] - origin[compressed, None]) / knee[compressed, None]
    values[compressed] = np.arcsinh(ratios.clip(-1e300, 1e300))


def _compression(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the knee that bring each column nearest to normal, if it is far from that."""
    origin, knee = np.zeros((2, len(values)))
    if values.shape[1] < _FEWEST_TO_COMPRESS:
        return origin, knee
    # Order statistics from end to end, so that a lone outlier is among them.
    count = min(values.shape[1], max(200, _SAMPLE_VALUES // max(1, len(values))), 2000)
    sample = np.sort(values)[:, np.linspace(0, values.shape[1] - 1, count).round().astype(int)]
    before = _abnormality(sample)
    odd = np.flatnonzero(before > _FAR_FROM_NORMAL)
    sample, best = sample[odd], before[odd] / 1.25
    for start in (sample[:, 0], sample[:, -1], sample[:, count // 2]):
        distances = np.sort(abs(sample - start[:, None]))
        zeros = np.count_nonzero(distances == 0, axis=1)
        for share in (0.75, 0.25, 0.05):
            bend = distances[np.arange(len(odd)), zeros + (share * (count - zeros)).astype(int)]
            compressed = sample.copy()
            _compress(compressed, start, bend)
            after = _abnormality(compressed)
            wins = after < best
            origin[odd[wins]], knee[odd[wins]], best[wins] = start[wins], bend[wins], after[wins]
    return origin, knee


def _abnormality(values: np.ndarray) -> np.ndarray:
    """Jarque and Bera's measure, without its penalty on short tails."""
    centre, spread = _scaling(values, "standard", indicators=False)
    z = (values - centre[:, None]) / spread[:, None]
    squares = z * z
    return (squares * z).mean(axis=1) ** 2 + (((squares**2).mean(axis=1) - 3).clip(0) / 2) ** 2


def _scaling(
    values: np.ndarray, scale: str, indicators: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """With `indicators`, a column of two values spans 1, as a category's level does."""
    if scale == "none":
        return np.zeros(len(values)), np.ones(len(values))
    low, high = values.min(axis=1), values.max(axis=1)
    size = np.maximum(abs(low), abs(high))
    half = high / 2 - low / 2
    varies = half > 1e-15 * size
    if scale == "maxabs":
        return np.zeros(len(values)), np.where(size > 0, size, 1.0)
    centre, spread = low / 2 + high / 2, half
    if scale == "standard":  # in units of the range, so that 1e200 does not spoil the squares
        unit = np.where(varies, half, 1.0)
        with muted():
            inside = (values - centre[:, None]) / unit[:, None]
            centre, spread = centre + unit * inside.mean(axis=1), unit * inside.std(axis=1)
        if indicators:
            is_binary = ((values == low[:, None]) | (values == high[:, None])).all(axis=1)
            spread = np.where(is_binary, np.minimum(2 * half, 1e308), spread)
    # What never varied in training must not move a prediction.
    return centre, np.where(varies, spread, 1e308)
