"""Data in parts, or too large to hold: its files, the memory it needs, and a fair sample."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from widemargin.readers import dataset, formats, streams
from widemargin.readers.batches import Batch, Reading, read_batches
from widemargin.readers.dataset import Dataset, Expected
from widemargin.readers.images import folders as image_folders
from widemargin.readers.table import NUMBER, Table
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

_PART = re.compile(
    r"(?:.*\.(parquet|parq|pq|csv|tsv|txt|dat|svm|svmlight|libsvm)|part[-_][^.]*)(?:\.gz|\.bz2|\.xz)?"
)
# Bytes at the peak of reading a file whole and training on it: per byte of text, or per cell.
_GROWTH = {formats.DELIMITED: 6, formats.SVMLIGHT: 3, formats.PARQUET: 40}
_PACKING = 4
_MOST_GROWTH = 2000  # of any file, however well it is packed
_FEWEST_ROWS = 2000
_BLOCKS_AT_ONCE = 8

Block = TypeVar("Block")


class Limit(NamedTuple):
    """The most that a sample holds."""

    rows: float = np.inf
    values: float = np.inf


@dataclass(frozen=True)
class Parts:
    """The files of one data set, and how to read them."""

    name: str
    paths: tuple[str, ...]
    table: TableOptions = DETECTED
    index_base: int | None = None
    n_jobs: int | None = None
    types: Mapping[str, str] | None = None

    @classmethod
    def at(cls, path: FilePath, **options: Any) -> "Parts | None":
        """None for images, and for a pipe, which cannot be read twice."""
        if os.fspath(path) == "-":
            return None
        if Path(path).is_dir():
            paths = _parts_in(Path(path))
        else:
            is_data = Path(path).is_file() and not image_folders.is_image_source(path)
            paths = (os.fspath(path),) if is_data else ()
        return cls(os.fspath(path), paths, **options) if paths else None

    @property
    def is_folder(self) -> bool:
        return self.paths != (self.name,)

    @property
    def has_chunks(self) -> bool:
        with streams.open_source(self.paths[0]) as source:
            return self._format(source) in _GROWTH

    def exceeds(self, memory: float) -> bool:
        """Whether they can be read in chunks, and would need more bytes than this if read whole."""
        sizes = [Path(path).stat().st_size for path in self.paths]
        if _MOST_GROWTH * sum(sizes) < memory:
            return False
        with streams.open_source(self.paths[int(np.argmax(sizes))]) as source:
            form = self._format(source)
            units: float = max(sizes) * (1 if source.rest is source.packed else _PACKING)
            if form == formats.PARQUET:
                from widemargin.readers.tables.parquet import count_cells  # loads Polars

                units = count_cells(source)
        return _GROWTH.get(form, 0) * units * sum(sizes) / max(sizes) > memory

    def sample(
        self, limit: Limit, seed: int = 0, target: Sequence[str] = (), ignore: Sequence[str] = ()
    ) -> tuple[Dataset, int]:
        """Random rows in their order, from one pass over all; and how many rows there were."""
        with streams.open_source(self.paths[0]) as source:
            form = self._format(source)
        if form in formats.TABLES:
            return self._sample_table(limit, seed, target, ignore)
        dataset.refuse_flags(
            self.name, form, {"--target": target or None, "--ignore": ignore or None}
        )
        return self._sample_svmlight(limit, seed)

    def batches(self, sample: Dataset, truth: str) -> Iterator[Batch]:
        """Every row, in the form of the sample's. A LIBSVM file's labels always come as numbers."""
        if isinstance(sample.X, Table):
            expected = Expected(schema=sample.X.schema)
        else:
            expected, truth = Expected(sample.X.shape[1], sample.index_base), NUMBER
        reading = Reading(self.table, sample.index_base, self.n_jobs, truth)
        for path in self.paths:
            yield from read_batches(path, expected, reading)

    def _format(self, source: streams.Source) -> str:
        return dataset.checked_format(source, self.table, self.index_base, self.table != DETECTED)

    def _sources(self, forms: Sequence[str]) -> Iterator[tuple[streams.Source, str]]:
        for path in self.paths:
            with streams.open_source(path) as source:
                if (form := self._format(source)) not in forms:
                    raise InputError(
                        f"{source.name} is {form}. Parts and chunks are read from CSV, Parquet or "
                        "LIBSVM files, all of one kind."
                    )
                yield source, form

    def _sample_table(
        self, limit: Limit, seed: int, target: Sequence[str], ignore: Sequence[str]
    ) -> tuple[Dataset, int]:
        from widemargin.readers.tables import reading, rows  # loads Polars

        drawn = _Reservoir(
            limit, seed, rows.RowBlock.copied_where, lambda b: b.frame.width * len(b.lines)
        )
        first = None
        for source, form in self._sources(formats.TABLES):
            origin, blocks = reading.open_table(source, form, self.table)
            first = first or origin
            if sorted(origin.header.names) != sorted(first.header.names):
                raise InputError(
                    f"{origin.name} has other columns than {first.name}. Every part needs the same "
                    "header; move other files out of the folder."
                )
            order = [origin.header.names.index(name) for name in first.header.names]
            for block in blocks:
                frame = block.frame[:, order]
                frame.columns = block.frame.columns[: len(order)]  # blank ones may follow
                drawn.offer(replace(block, frame=frame), len(block.lines))
        assert first is not None
        origin = replace(first, name=self.name)
        table, notes = reading.table_of(origin, drawn.blocks, target, ignore, self.types)
        return Dataset(self.name, table, np.empty(0), notes=notes + self._notes()), drawn.offered

    def _sample_svmlight(self, limit: Limit, seed: int) -> tuple[Dataset, int]:
        from widemargin.readers.svmlight import reader as svmlight

        def take(part: svmlight.Parsed, mask: np.ndarray) -> svmlight.Parsed:
            return part._replace(X=part.X[mask], y=part.y[mask])

        drawn = _Reservoir(limit, seed, take, lambda part: part.X.nnz)
        spellings: dict[float, str] = {}
        for source, _ in self._sources([formats.SVMLIGHT]):
            for part in svmlight.parsed_parts(source, self.n_jobs, _BLOCKS_AT_ONCE, spellings):
                drawn.offer(part, len(part.y))
        parts = drawn.blocks
        width = max(part.X.shape[1] for part in parts)
        for part in parts:
            part.X.resize(part.X.shape[0], width)
        X, y = sp.vstack([p.X for p in parts], "csr"), np.concatenate([p.y for p in parts])
        parsed = svmlight.Parsed(X, y, spellings, any(p.has_index_zero for p in parts))
        sample = dataset.numbered(self.name, parsed, self.index_base)
        return replace(sample, notes=self._notes()), drawn.offered

    def _notes(self) -> tuple[str, ...]:
        return (f"{len(self.paths):,} parts",) if len(self.paths) > 1 else ()


class _Reservoir(Generic[Block]):
    """Every row gets a random key, and those below a level are held. It falls as rows come."""

    def __init__(
        self,
        limit: Limit,
        seed: int,
        take: Callable[[Block, np.ndarray], Block],
        size: Callable[[Block], int],
    ) -> None:
        self.blocks: list[Block] = []
        self.offered = 0
        self._keys: list[np.ndarray] = []
        self._limit, self._take, self._size = limit, take, size
        self._random, self._level = np.random.default_rng(seed), 1.0
        self._rows = self._values = 0

    def offer(self, block: Block, count: int) -> None:
        self.offered += count
        self._hold(block, self._random.random(count))
        while self._rows > self._limit.rows or (
            self._values > self._limit.values and self._rows > _FEWEST_ROWS
        ):
            held = list(zip(self.blocks, self._keys, strict=True))
            self.blocks, self._keys, self._rows, self._values = [], [], 0, 0
            self._level *= 0.7
            while held:
                self._hold(*held.pop(0))

    def _hold(self, block: Block, keys: np.ndarray) -> None:
        is_held = keys < self._level
        self.blocks.append(self._take(block, is_held))
        self._keys.append(keys[is_held])
        self._rows += len(self._keys[-1])
        self._values += self._size(self.blocks[-1])


def _parts_in(folder: Path) -> tuple[str, ...]:
    """The files of the commonest kind, or none if it holds an image. _SUCCESS is no part."""
    found: list[Path] = []
    for root, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._"]
        for path in (Path(root, name) for name in files if name[0] not in "._"):
            if image_folders.is_image_source(path):
                return ()
            found += [path] if path.is_file() and path.stat().st_size else []
    kinds = {path: match[1] for path in found if (match := _PART.fullmatch(path.name.lower()))}
    if not kinds:
        return ()
    counts = Counter(kinds.values())
    kind = max(counts, key=lambda kind: (counts[kind], kind != "txt", str(kind)))
    parts = sorted(path for path in kinds if kinds[path] == kind)
    if 2 * len(parts) < len(found) or (kind == "txt" and len(parts) == 1):
        return ()  # notes beside something else
    if others := sorted(set(found) - set(parts)):
        shown = image_folders.shown(others[0])
        warnings.warn(
            f"Left out {len(others):,} file(s) of another kind, as {shown}.", stacklevel=2
        )
    if any("=" in name for name in parts[0].relative_to(folder).parts[:-1]):
        warnings.warn(f"The values in the names of {folder}'s folders are not read.", stacklevel=2)
    return tuple(map(str, parts))
