"""Blocks of cells in Polars, which casts the plain numbers and finds the distinct texts."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import narwhals as nw
import numpy as np

from widemargin.readers.engine import pl
from widemargin.readers.frames import StoredCells
from widemargin.readers.table import Texts
from widemargin.readers.tables import marks, names, numbers
from widemargin.readers.tables.cells import Split
from widemargin.readers.tables.layout import Record
from widemargin.runtime.errors import InputError

_TEXT = pl.String | pl.Categorical
_SAMPLE_CELLS = 1 << 16
_SAMPLE_ROWS = 64
_FEW_CELLS = 2000  # Python is done with these before Polars has started


@dataclass(frozen=True)
class RowBlock:
    """Cells by position. Text is as written, with any spaces around it.

    Attributes:
        sizes: How many cells each row had before it was padded or cut to the frame's width.
        stored: The values of those cells of a sheet that are numbers, and elsewhere NaN.
        pointed: The columns of numbers that were parsed from text with decimal points.
    """

    frame: pl.DataFrame
    lines: np.ndarray
    sizes: np.ndarray
    stored: np.ndarray | None = None
    pointed: Collection[int] = ()

    @classmethod
    def of(cls, frame: pl.DataFrame, lines: np.ndarray, sizes: Any = None) -> "RowBlock":
        frame.columns = list(names.positions(frame.width))
        return cls(
            frame, lines, np.broadcast_to(frame.width if sizes is None else sizes, len(lines))
        )

    @classmethod
    def joined(cls, blocks: Sequence["RowBlock"]) -> "RowBlock":
        if len(blocks) == 1:
            return blocks[0]
        stored = [block.stored for block in blocks if block.stored is not None]
        try:
            frame = pl.concat([block.frame for block in blocks], how="vertical_relaxed")
        except pl.exceptions.SchemaError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"The parts hold a column in different types ({cause}).") from error
        return cls(
            frame,
            np.concatenate([block.lines for block in blocks]),
            np.concatenate([block.sizes for block in blocks]),
            np.concatenate(stored) if stored else None,
        )

    def where(self, mask: np.ndarray) -> "RowBlock":
        if mask.all():
            return self
        stored = None if self.stored is None else self.stored[mask]
        frame = self.frame.filter(mask).cast({pl.Categorical: pl.String})  # a level may be gone
        return RowBlock(frame, self.lines[mask], self.sizes[mask], stored, self.pointed)

    def copied_where(self, mask: np.ndarray) -> "RowBlock":
        """Filtered text still points into all the text that it came from. This lets that go."""
        rows = self.where(mask)
        if rows is self:
            return self
        return replace(rows, frame=pl.read_ipc(rows.frame.write_ipc(None).getvalue()))

    def are_filled(self, first: int = 0) -> np.ndarray:
        """Which rows have anything in a column from the `first` on."""
        column, texts = self.frame.to_series(first), pl.col(pl.String, pl.Categorical)
        if not column.has_nulls() and (column.dtype.is_numeric() or str(column.min()) > " ~"):
            return np.ones(len(column), bool)
        stripped = texts.cast(pl.String).str.strip_chars().replace("", None)
        cells = self.frame[:, first:].with_columns(stripped)
        return cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()

    def holding(self, position: int, text: str) -> np.ndarray:
        """The rows that have this word in a column."""
        column = self.frame.to_series(position)
        if column.dtype.is_numeric():
            return np.empty(0, np.intp)
        stripped = column.cast(pl.String).str.strip_chars()
        return np.flatnonzero((stripped == text).fill_null(False).to_numpy())

    def records(self, rows: Any) -> list[Record]:
        pairs = zip(self.lines[rows].tolist(), self.frame[rows].rows(), strict=True)
        return [Record(n, ["" if c is None else str(c).strip() for c in row]) for n, row in pairs]

    def texts(self, positions: Sequence[int]) -> list[Texts]:
        columns = [self.frame.to_series(position) for position in positions]
        spelled = iter(_distinct([column for column in columns if isinstance(column.dtype, _TEXT)]))
        return [
            next(spelled) if isinstance(column.dtype, _TEXT) else self._typed(column).texts([0])[0]
            for column in columns
        ]

    def split(self, decimals: Mapping[int, str | None], may_be_codes: bool) -> list[Split]:
        columns = self.frame.get_columns()
        floats = [position for position in decimals if columns[position].dtype == pl.Float64]
        by_column = self.frame[:, floats].to_numpy().T if floats else ()  # Polars 1.34 needs one
        found = {
            position: Split(values, mark="." if position in self.pointed else None)
            for position, values in zip(floats, by_column, strict=True)
        }
        for position in decimals.keys() - found.keys():
            if not isinstance(columns[position].dtype, _TEXT):
                [found[position]] = self._typed(columns[position]).split({0: None}, may_be_codes)
            elif self.stored is not None and not np.isnan(self.stored[:, position]).all():
                found[position] = _with_rest(columns[position], self.stored[:, position].copy())
        spelled = {
            p: m for p, m in decimals.items() if p not in found and columns[p].dtype == pl.String
        }
        found |= _plain_numbers(self.frame, spelled, may_be_codes)
        others = [position for position in decimals if position not in found]
        found |= {p: Split(texts=t) for p, t in zip(others, self.texts(others), strict=True)}
        return [found[position] for position in decimals]

    def _typed(self, column: pl.Series) -> StoredCells:
        return StoredCells([nw.from_native(column, series_only=True)], self.lines)


def _plain_numbers(
    frame: pl.DataFrame, decimals: Mapping[int, str | None], may_be_codes: bool
) -> dict[int, Split]:
    """The columns that have such numbers in a sample, cast as the sample shows.

    Without proof of a decimal mark only whole numbers are cast. Other cells stay text.
    """
    count = max(4, min(_SAMPLE_ROWS, _SAMPLE_CELLS // frame.width))
    sample = frame[np.arange(0, frame.height, frame.height // count + 1)].get_columns()
    casts, used = {}, {}
    for position, expected in decimals.items():
        written = [cell for cell in sample[position].to_list() if cell]
        cells = [cell.strip() for cell in written]
        proofs = list(itertools.islice(filter(None, map(numbers.proven_mark, cells)), 3))
        mark = proofs[0] if len({*proofs, expected} - {None}) == 1 and proofs else None
        if not mark and not any(cell.lstrip("-").isdecimal() for cell in cells):
            continue
        column = pl.nth(position) if cells == written else pl.nth(position).str.strip_chars()
        if mark == ",":
            pointed = column.str.replace(",", ".", literal=True)
            column = pl.when(~column.str.contains(".", literal=True)).then(pointed)
        casts[position], used[position] = column, mark
    texts = frame.select(column.alias(str(position)) for position, column in casts.items())
    whole = [str(position) for position, mark in used.items() if not mark]
    values = texts.cast(dict.fromkeys(whole, pl.Int64), strict=False).cast(pl.Float64, strict=False)
    codes = set()
    if may_be_codes and whole:
        digits = pl.col(whole)
        has_zeros = texts.select((digits.str.starts_with("0") & (digits.str.len_bytes() > 1)).any())
        codes = {name for name in whole if has_zeros[name].item()}
    found = {}
    for (position, mark), series in zip(used.items(), values, strict=True):
        typed = series.to_numpy(writable=True)
        is_long = may_be_codes and not mark and (typed >= numbers.LEAST_CODE).any()
        if not (is_long or series.name in codes):
            found[position] = _with_rest(frame.to_series(position), typed)._replace(mark=mark)
    return found


def _with_rest(column: pl.Series, typed: np.ndarray) -> Split:
    """These numbers, and the text of the column's other cells."""
    rows = np.flatnonzero(~np.isfinite(typed))
    if len(rows) == column.null_count():
        return Split(typed)
    [rest], codes = _distinct([column.gather(rows)]), np.full(len(typed), -1, np.int32)
    codes[rows], typed[rows] = rest.codes, np.nan
    if len(rows) == len(typed):
        return Split(texts=rest)
    return Split(typed, Texts(codes, rest.values) if len(rest.values) else None)


def _distinct(columns: Sequence[pl.Series]) -> list[Texts]:
    """Columns of text of one length, stripped."""
    if not columns or len(columns[0]) < _FEW_CELLS:
        return [marks.texts_of(column.to_list()) for column in columns]
    casts: Any = {column.name: own_levels() for column in columns if column.dtype == pl.String}
    frame = pl.DataFrame(columns).cast(casts)
    levels = [marks.texts_of([*cast(pl.Categorical, t).categories, None]) for t in frame.dtypes]
    codes = frame.select(
        pl.lit(own.codes).gather(pl.nth(i).to_physical().fill_null(len(own) - 1)).alias(str(i))
        for i, own in enumerate(levels)
    )
    return [Texts(c.to_numpy(), own.values) for c, own in zip(codes, levels, strict=True)]


def own_levels() -> pl.Categorical:
    """A type whose levels are those of one column, and go when it goes."""
    return pl.Categorical(pl.Categories.random())
