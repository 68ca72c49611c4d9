"""Blocks of cells in Polars, which casts the plain numbers and finds the distinct texts."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from widemargin.readers.frames import StoredCells
from widemargin.readers.table import Texts
from widemargin.readers.tables import marks, names, numbers
from widemargin.readers.tables.cells import Split
from widemargin.readers.tables.layout import Record

_SAMPLE_CELLS = 1 << 16
_SAMPLE_ROWS = 64
_FEW_CELLS = 2000  # Python is done with these before Polars has started


@dataclass(frozen=True)
class Rows:
    """Cells by position. Text is as written, with any spaces around it.

    Attributes:
        sizes: How many cells each row had before it was padded or cut to the frame's width.
        stored: The values of those cells of a sheet that are numbers, and elsewhere NaN.
    """

    frame: pl.DataFrame
    lines: np.ndarray
    sizes: np.ndarray
    stored: np.ndarray | None = None

    @classmethod
    def of(cls, frame: pl.DataFrame, lines: np.ndarray, sizes: Any = None) -> "Rows":
        frame.columns = list(names.positions(frame.width))
        return cls(
            frame, lines, np.broadcast_to(frame.width if sizes is None else sizes, len(lines))
        )

    @classmethod
    def joined(cls, blocks: Sequence["Rows"]) -> "Rows":
        stored = [block.stored for block in blocks if block.stored is not None]
        return cls(
            pl.concat([block.frame for block in blocks], how="vertical_relaxed", rechunk=False),
            np.concatenate([block.lines for block in blocks]),
            np.concatenate([block.sizes for block in blocks]),
            np.concatenate(stored) if stored else None,
        )

    def where(self, mask: np.ndarray) -> "Rows":
        if mask.all():
            return self
        stored = None if self.stored is None else self.stored[mask]
        return Rows(self.frame.filter(mask), self.lines[mask], self.sizes[mask], stored)

    def copied_where(self, mask: np.ndarray) -> "Rows":
        """Filtered text still points into all the text that it came from. This lets that go."""
        rows = self.where(mask)
        if rows is self:
            return self
        return replace(rows, frame=pl.read_ipc(rows.frame.write_ipc(None).getvalue()))

    def are_filled(self, first: int = 0) -> np.ndarray:
        """Which rows have anything in a column from the `first` on."""
        column = self.frame.to_series(first)
        if column.dtype == pl.String and not column.has_nulls() and str(column.min()) > " ~":
            return np.ones(len(column), bool)
        cells = self.frame[:, first:].with_columns(
            pl.col(pl.String).str.strip_chars().replace("", None)
        )
        return cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()

    def records(self, rows: Any) -> list[Record]:
        pairs = zip(self.lines[rows].tolist(), self.frame[rows].rows(), strict=True)
        return [Record(line, [(cell or "").strip() for cell in cells]) for line, cells in pairs]

    def texts(self, positions: Sequence[int]) -> list[Texts]:
        columns = [self.frame.to_series(position) for position in positions]
        spelled = iter(_distinct([column for column in columns if column.dtype == pl.String]))
        return [
            next(spelled) if column.dtype == pl.String else self._typed(column).texts([0])[0]
            for column in columns
        ]

    def split(self, decimals: Mapping[int, str | None], may_be_codes: bool) -> list[Split]:
        columns, found = self.frame.get_columns(), dict[int, Split]()
        for position in decimals:
            if columns[position].dtype != pl.String:
                [found[position]] = self._typed(columns[position]).split({0: None}, may_be_codes)
            elif self.stored is not None and not np.isnan(self.stored[:, position]).all():
                found[position] = _with_rest(columns[position], self.stored[:, position].copy())
        spelled = {position: mark for position, mark in decimals.items() if position not in found}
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
    for (position, mark), column in zip(used.items(), values, strict=True):
        typed = column.to_numpy(writable=True)
        is_long = may_be_codes and not mark and (typed >= numbers.LEAST_CODE).any()
        if not (is_long or column.name in codes):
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
    frame = pl.DataFrame(columns)
    found = frame.select(pl.all().drop_nulls().unique().sort().implode())
    levels = {column.name: column.item() for column in found}
    codes = frame.cast({name: pl.Enum(values) for name, values in levels.items()})
    codes = codes.select(pl.all().to_physical().cast(pl.Int32).fill_null(-1))
    return [
        marks.recoded(column.to_numpy(), [text.strip() for text in levels[column.name]])
        for column in codes
    ]
