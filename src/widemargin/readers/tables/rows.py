"""Blocks of cells in Polars, and which of their rows are data."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from widemargin.readers.frames import StoredCells
from widemargin.readers.table import DATE, Texts
from widemargin.readers.tables import assembly, marks, names, numbers
from widemargin.readers.tables.layout import Layout, Record, is_quantity
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans

_LONGEST_FOOTER = 30
_GROUP_CELLS = 1 << 16
_TOTAL = re.compile(
    r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|average|mean|\u5408\u8ba1):?", re.I
)
_PADDED = re.compile(r"\n0[0-9]")
_WORD = re.compile(r"[^\W\d]{2}")
_MARKS = sorted(marks.MISSING_MARKS - marks.ERROR_MARKS)


@dataclass(frozen=True)
class Rows:
    """Cells by position. Text is stripped, and null if blank.

    Attributes:
        sizes: How many cells each row had before it was padded or cut to the frame's width.
    """

    frame: pl.DataFrame
    lines: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(
        cls, frame: pl.DataFrame, lines: np.ndarray, sizes: Any = None, is_stripped: bool = False
    ) -> "Rows":
        if not is_stripped:
            stripped = pl.col(pl.String).str.strip_chars()
            frame = frame.with_columns(pl.when(stripped != "").then(stripped).name.keep())
        frame.columns = list(names.positions(frame.width))
        return cls(frame, lines, np.full(len(lines), frame.width) if sizes is None else sizes)

    @classmethod
    def joined(cls, blocks: Sequence["Rows"]) -> "Rows":
        return cls(
            pl.concat([block.frame for block in blocks], how="vertical_relaxed"),
            np.concatenate([block.lines for block in blocks]),
            np.concatenate([block.sizes for block in blocks]),
        )

    def where(self, mask: np.ndarray) -> "Rows":
        if mask.all():
            return self
        return Rows(self.frame.filter(mask), self.lines[mask], self.sizes[mask])

    def copied_where(self, mask: np.ndarray) -> "Rows":
        """Filtered text still points into all the text that it came from. This lets that go."""
        rows = self.where(mask)
        if rows is self:
            return self
        return Rows(pl.read_ipc(rows.frame.write_ipc(None).getvalue()), rows.lines, rows.sizes)

    def without_blanks(self) -> "Rows":
        if not all(self.frame.null_count().row(0)):
            return self
        return self.where(self._test(pl.any_horizontal(pl.all().is_not_null())))

    def records(self, rows: slice) -> list[Record]:
        pairs = zip(self.lines[rows].tolist(), self.frame[rows].rows(), strict=True)
        return [Record(line, [cell or "" for cell in cells]) for line, cells in pairs]

    def texts(self, position: int) -> Texts:
        column = self.frame.to_series(position)
        if column.dtype != pl.String:
            return self._stored(column).texts(0)
        values = column.drop_nulls().unique().sort()
        codes = column.cast(pl.Enum(values)).to_physical().cast(pl.Int32).fill_null(-1)
        return Texts(codes.to_numpy(), np.array(values.to_list(), dtype=object))

    def values(self, wanted: Sequence[assembly.Wanted]) -> list[assembly.Values]:
        columns, found = self.frame.get_columns(), dict[int, assembly.Values]()
        spelled = [w for w in wanted if columns[w.position].dtype == pl.String and w.kind != DATE]
        first = self.frame.row(0)
        spelled = [w for w in spelled if not _is_word(first[w.position])]
        for group in spans(len(spelled), _GROUP_CELLS // len(self.lines) + 1):
            found |= _plain_numbers(columns, spelled[group])
        for position, kind, _ in wanted:
            if columns[position].dtype != pl.String:
                found[position] = self._stored(columns[position]).typed(0, kind), None
        return [found.get(w.position) or (self.texts(w.position), None) for w in wanted]

    def _stored(self, column: pl.Series) -> StoredCells:
        return StoredCells([nw.from_native(column, series_only=True)], self.lines)

    def _test(self, condition: Any) -> np.ndarray:
        return self.frame.select(condition.fill_null(False)).to_series().to_numpy()


def _is_word(cell: str | None) -> bool:
    return bool(cell and cell not in marks.MISSING_MARKS and _WORD.search(cell))


def _plain_numbers(
    columns: Sequence[pl.Series], wanted: Sequence[assembly.Wanted]
) -> dict[int, assembly.Values]:
    """The quick way, for those columns whose cells are missing marks or numbers with no frills.

    The columns are laid end to end, since in a wide table Polars' cost is per call.
    """
    frame = pl.DataFrame([columns[position] for position, *_ in wanted])
    texts = frame.select(pl.all().str.join("\n")).row(0)
    cells = digits = pl.concat(frame.get_columns())
    if any("," in text for text in texts):
        digits = cells.str.replace(",", ".", literal=True)
    values = digits.cast(pl.Float64, strict=False).to_numpy()
    is_fine = np.isfinite(values)
    if len(others := np.flatnonzero(~is_fine)):
        is_fine[others] = cells.gather(others).is_in(_MARKS).fill_null(True).to_numpy()
    found: dict[int, assembly.Values] = {}
    for place, rows in enumerate(spans(len(values), frame.height)):
        (position, kind, decimal), text = wanted[place], texts[place]
        if not is_fine[rows].all() or (kind is None and _may_be_code(text, values[rows])):
            continue
        used = [mark for mark in ".," if mark in text]
        if used and not decimal:
            proofs = (numbers.decimal_evidence([cell])[0] for cell in text[:5000].split("\n")[:-1])
            decimal = next(filter(None, proofs), None)
        if used in ([], [decimal]):
            found[position] = values[rows].copy(), decimal
    return found


def _may_be_code(text: str, values: np.ndarray) -> bool:
    return bool(_PADDED.search(f"\n{text}") or (values >= numbers.LEAST_CODE).any())


def data_rows(origin: assembly.Origin, layout: Layout, blocks: Iterable[Rows]) -> Iterator[Rows]:
    """The blocks without blank rows, repeated headers and a footer. A ragged row is refused."""
    held, repeats = None, 0
    for block in blocks:
        block = block.without_blanks()
        if layout.titles:
            is_data = ~_is_header(block, layout.titles.cells)
            block, repeats = block.where(is_data), repeats + int((~is_data).sum())
        if held is not None and min(len(block.lines), len(held.lines)) <= _LONGEST_FOOTER:
            block = Rows.joined([held, block])
        elif held is not None:
            yield _checked(origin, layout, held)
        held = block
    if held is None or not len((held := _without_footer(origin, held)).lines):
        raise assembly.no_rows(origin.name)
    if repeats:
        message = f"{origin.name}: skipped {repeats:,} more of its header among the rows."
        warnings.warn(message, stacklevel=2)
    yield _checked(origin, layout, held)


def warn_skipped(origin: assembly.Origin, records: Sequence[Record], what: str) -> None:
    if records:
        first, last = records[0].line, records[-1].line
        where = f"{origin.place} {first}" if first == last else f"{origin.place}s {first} to {last}"
        cells = names.some([cell for record in records for cell in record.cells if cell], 3)
        warnings.warn(f"{origin.name}: skipped {where}, {what}: {cells}.", stacklevel=2)


def _is_header(block: Rows, titles: list[str]) -> np.ndarray:
    words = [(place, title) for place, title in enumerate(titles) if title][:20]
    if len(words) < 2 or all(is_quantity(title) for _, title in words):
        return np.zeros(len(block.lines), bool)
    if not (block.frame.to_series(words[-1][0]) == words[-1][1]).any():
        return np.zeros(len(block.lines), bool)
    cells = [pl.nth(place).str.strip_chars_start("\ufeff") == title for place, title in words[:1]]
    return block._test(pl.all_horizontal(*cells, *(pl.nth(p) == title for p, title in words[1:])))


def _checked(origin: assembly.Origin, layout: Layout, block: Rows) -> Rows:
    count = len(layout.header.names)
    sizes = block.sizes
    if block.frame.width > count:
        overflows = block._test(pl.any_horizontal(pl.nth(range(count, layout.width)).is_not_null()))
        sizes = np.where(overflows | (sizes > layout.width), sizes, np.minimum(sizes, count))
    if len(ragged := np.flatnonzero(sizes != count)):
        size = int(sizes[ragged[0]])
        remedy = (
            "Put quotes around a cell that holds the separator, and name every column"
            if size > count
            else "Add the missing cells, even if blank"
        )
        raise InputError(
            f"{origin.name}, {origin.place} {block.lines[ragged[0]]}: it has {size:,} "
            f"cell{'s' * (size != 1)}, but the table has {count:,} columns. {remedy}; or set "
            "--sep or --header if they were misjudged."
        )
    return block


def _without_footer(origin: assembly.Origin, block: Rows) -> Rows:
    """Totals and notes after the last row of data."""
    tail = block.records(slice(-_LONGEST_FOOTER, None))
    end, count = len(block.lines), len(origin.header.names)
    while end > 1 and tail and _is_footer(block, end - 1, tail[-1].cells, count):
        tail.pop()
        end -= 1
    if end < len(block.lines):
        warn_skipped(origin, block.records(slice(end, None)), "below the data")
    return block.where(np.arange(len(block.lines)) < end)


def _is_footer(block: Rows, row: int, cells: list[str], count: int) -> bool:
    filled = [cell for cell in cells if cell]
    column = block.frame.to_series(cells.index(filled[0]))
    if is_quantity(filled[0]) or count == 1:
        return False
    if _TOTAL.fullmatch(filled[0]):
        rest = all(is_quantity(cell) or marks.is_no_quantity(cell) for cell in filled[1:])
        return rest and (column == filled[0]).sum() == 1
    if (column == filled[0]).sum() > 1:
        return False
    is_prose = " " in filled[0] or filled[0].endswith(":")
    if block.sizes[row] < count:
        return len(filled) == 1 or (is_prose and not any(map(numbers.is_number, filled[2:])))
    is_apart = block.lines[row] > block.lines[row - 1] + 1
    is_worded = filled[0].count(" ") > 2 or ":" in filled[0]
    return len(filled) == 1 and count > 2 and (is_apart or is_worded)
