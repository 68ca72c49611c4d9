"""Any data file as batches of rows in the form that a model takes, in constant memory."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widemargin.readers import dataset, formats, npz, streams
from widemargin.readers.dataset import Expected
from widemargin.readers.images import folders as image_folders
from widemargin.readers.levels import Levels
from widemargin.readers.table import NUMBER, TEXT, Column, Schema, Table, Texts
from widemargin.readers.tables import assembly, marks, names
from widemargin.readers.tables.cells import Cells, Origin
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import spans

_BLOCKS_PER_BATCH = 4
_BATCH_IMAGES = 256  # a Fisher vector takes a third of a MB
_ARRAY_ROWS = 1 << 16
_NAMES_OF_A_TARGET = ("y", "target", "label", "class")


@dataclass(frozen=True)
class Reading:
    """How to read a file for a model.

    Attributes:
        truth: What the true values are, if they are wanted: TEXT for classes, or NUMBER.
        target: A table's column of true values, if it is not the one that training had.
        keep: Columns of a table to pass on as they were written.
    """

    table: TableOptions = DETECTED
    index_base: int | None = None
    n_jobs: int | None = None
    truth: str | None = None
    target: str | None = None
    keep: Sequence[str] = ()

    @property
    def table_flags(self) -> dict[str, object]:
        return {"--keep": self.keep or None, "--target": self.target}


@dataclass(frozen=True)
class Batch:
    """Consecutive rows.

    Attributes:
        X: A `Table` for a model of tables, paths for one of images, and otherwise a matrix.
        lines: Where each row is in the file, from 1.
        truth: Labels as written, or numbers with NaN where there is none.
        progress: The share of the file that has been read, or 0 if its size is unknown.
        errors: Why a row cannot be predicted, if any of the data's cannot. X lacks those rows.
    """

    X: Any
    lines: np.ndarray
    truth: Column | None = None
    kept: dict[str, Texts] = field(default_factory=dict)
    progress: float = 0.0
    errors: Texts | None = None


def read_batches(
    path: FilePath, expected: Expected, reading: Reading, more: Sequence[FilePath] = ()
) -> Iterator[Batch]:
    """Every row, in order. There is at least one. Only images may come from `more` paths."""
    if expected.takes_images:
        yield from _of_images([path, *more], reading)
        return
    if expected.takes_pixels and (not expected.n_features or image_folders.is_image_source(path)):
        raise InputError(
            "This model labels each pixel of an image. Use it with: widemargin segment MODEL "
            "IMAGES... -o DIR"
        )
    if image_folders.is_image_source(path):
        if expected.schema and expected.schema.images:
            raise InputError(
                f"The model was trained on a table. Give it one with the columns "
                f"{names.some(expected.schema.kinds)}, and the images' paths in it."
            )
        raise InputError(
            f"{image_folders.shown(path)} is a folder or an image, but the model was not trained "
            "on images. Give it a file like the one that it was trained on."
        )
    if more:
        raise InputError("Give one data file. Only a model of images takes several paths.")
    with streams.open_source(path) as source:
        is_table = expected.schema is not None or reading.table != DETECTED
        form = dataset.checked_format(source, reading.table, reading.index_base, is_table)
        if form in formats.TABLES:
            yield from _of_table(source, form, expected, reading)
            return
        dataset.refuse_flags(source.name, form, reading.table_flags)
        if form == formats.NPZ:
            yield from _of_npz(source, expected, reading.truth)
        elif expected.schema is None:
            yield from _of_svmlight(source, expected, reading)
        else:
            raise InputError(
                f"{source.name} is {form}, but the model was trained on a table. Give it one "
                f"with the columns {names.some(expected.schema.kinds)}."
            )


def _of_images(sources: Sequence[FilePath], reading: Reading) -> Iterator[Batch]:
    """True values are the names of folders. Where they are wanted, a broken image is skipped."""
    from widemargin.readers.images import decoding  # loads Pillow

    paths, labels = _listed_images(sources, reading)
    is_quantity = reading.truth == NUMBER
    truths: Column = (
        np.array(image_folders.numbers_of(sources[0], labels)) if is_quantity else _texts(labels)
    )
    found = decoding.survey_images(paths, thread_count(reading.n_jobs))
    decoding.warn_of_broken(found, "Skipped" if labels else "No prediction for")
    reasons = [f.reason if isinstance(f, decoding.BrokenImageError) else None for f in found]
    if labels and all(reasons):
        raise InputError(f"No image of {image_folders.shown(sources[0])} can be read.")
    has_errors = any(reasons) and not labels
    for rows in spans(len(paths), _BATCH_IMAGES):
        own, lines = np.array(paths[rows], object), np.arange(rows.start, rows.stop) + 1
        is_whole = np.array([reason is None for reason in reasons[rows]])
        progress = rows.stop / len(paths)
        if labels:
            yield Batch(own[is_whole], lines[is_whole], truths[rows][is_whole], progress=progress)
        else:
            errors = _texts(reasons[rows]) if has_errors else None
            yield Batch(own[is_whole], lines, None, {"path": _texts(paths[rows])}, progress, errors)


def _listed_images(sources: Sequence[FilePath], reading: Reading) -> tuple[list[str], list[str]]:
    """The paths, and their labels if true classes are wanted."""
    name = image_folders.shown(sources[0])
    exists = any(source == "-" or os.path.lexists(source) for source in sources)
    if exists and not any(map(image_folders.is_image_source, sources)):
        raise InputError(
            f"The model was trained on images, but {name} is not one. Give it image files, or a "
            "folder of them."
        )
    flags = reading.table_flags | {"--index-base": reading.index_base}
    dataset.refuse_for_images(name, reading.table, flags)
    if reading.truth is not None:
        return image_folders.list_classes(sources[0])
    found = image_folders.list_images(sources)
    image_folders.warn_of_left_out(found.unsupported, image_folders.UNSUPPORTED)
    return found.paths, []


def _texts(cells: Sequence[str | None]) -> Texts:
    codes = np.array([-1 if cell is None else row for row, cell in enumerate(cells)])
    return Texts(codes, np.array([cell or "" for cell in cells], object))


def _of_npz(source: streams.Source, expected: Expected, truth: str | None) -> Iterator[Batch]:
    X, y = npz.read_npz(source, truth is not None)
    if expected.schema is None and expected.width_for(X.shape[1]) not in (None, X.shape[1]):
        raise InputError(
            f"{source.name} has {X.shape[1]:,} features, but the model was trained on "
            f"{expected.n_features:,}. Give it the same columns, in the same order."
        )
    if truth == NUMBER and y.dtype.kind not in "biuf":
        raise InputError(
            f"{source.name} has labels such as {str(y[0])!r}, but regression needs numbers."
        )
    for rows in spans(len(X), _ARRAY_ROWS):
        found: Column | None = None if truth is None else y[rows]
        if truth == TEXT:
            values, codes = np.unique(y[rows], return_inverse=True)
            found = Texts(codes, np.array([str(value) for value in values.tolist()], object))
        lines = np.arange(rows.start, rows.stop) + 1
        yield Batch(X[rows], lines, found, progress=rows.stop / len(X))


def _of_svmlight(source: streams.Source, expected: Expected, reading: Reading) -> Iterator[Batch]:
    from widemargin.readers.svmlight import reader as svmlight

    need_labels = reading.truth is not None
    numbering = dataset.Numbering(source.name, expected, reading.index_base)
    if not numbering.is_settled:
        source = source.rereadable()
        with source.again() as ahead:
            for block in svmlight.row_blocks(ahead, reading.n_jobs, need_labels):
                numbering.note(svmlight.joined(ahead, [block], keep_spellings=False))
                if numbering.is_settled:
                    break
    blocks = svmlight.row_blocks(source, reading.n_jobs, need_labels)
    for group in svmlight.grouped(blocks, _BLOCKS_PER_BATCH):
        parsed = svmlight.joined(source, group, keep_spellings=reading.truth == TEXT)
        truth: Column | None = parsed.y if need_labels else None
        if reading.truth == TEXT:
            values, codes = np.unique(parsed.y, return_inverse=True)
            texts = [parsed.spellings.get(value, str(value)) for value in values.tolist()]
            truth = marks.recoded(codes, list(texts))
        lines = np.concatenate([block.row_lines() for block in group])
        yield Batch(numbering.columns(parsed), lines, truth, progress=source.progress())
    numbering.warn()


def _of_table(
    source: streams.Source, form: str, expected: Expected, reading: Reading
) -> Iterator[Batch]:
    from widemargin.readers.tables.reading import open_table  # loads Polars

    model = expected.schema or _schema_of_matrix(source.name, expected)
    origin, blocks = open_table(source, form, reading.table, model, every_row=reading.truth is None)
    if model.target is None or reading.target is not None:
        first = next(blocks)
        model = _with_target(origin, model, reading, _ends_with_truth(origin, first, expected))
        blocks = itertools.chain([first], blocks)
    tables = assembly.conformed_tables(origin, blocks, model, reading.truth, reading.keep)
    for table, kept in _in_small_pieces(tables) if model.images else tables:
        truth = None
        if reading.truth is not None:
            truth = (table.written if reading.truth == TEXT else table.columns)[str(model.target)]
        X = table if expected.schema else _matrix(origin, table, expected)
        yield Batch(X, table.lines, truth, kept, source.progress())


def _in_small_pieces(
    tables: Iterator[tuple[Table, dict[str, Texts]]],
) -> Iterator[tuple[Table, dict[str, Texts]]]:
    """Each has its own `memo`, so that the descriptors of its images go when it does."""
    for table, kept in tables:
        for rows in spans(len(table), _BATCH_IMAGES):
            piece = table[rows]
            fresh = {
                n: replace(c, memo={}) for n, c in piece.columns.items() if isinstance(c, Texts)
            }
            yield (
                replace(piece, columns={**piece.columns, **fresh}),
                {n: c[rows] for n, c in kept.items()},
            )


def _schema_of_matrix(name: str, expected: Expected) -> Schema:
    if expected.n_features is None or expected.n_features > names.MAX_COLUMNS:
        raise InputError(f"{name} is a table, but this model takes a LIBSVM or an npz file.")
    found = names.unique_names(expected.names or names.positions(expected.n_features))
    return Schema(found, dict.fromkeys(found, NUMBER), has_header=expected.names is not None)


def _ends_with_truth(origin: Origin, cells: Cells, expected: Expected) -> bool:
    """Whether the last column is named like a target, or holds the model's classes."""
    if names.loose(origin.header.names[-1]) in _NAMES_OF_A_TARGET:
        return True
    first, last = (cells.texts([place])[0] for place in (0, len(origin.header.names) - 1))
    has_ids = len(first.values) == len(first) and all(map(str.isdecimal, first.values))
    classes = Levels(list(expected.classes))
    return not has_ids and all(classes.find(text) >= 0 for text in last.values)


def _with_target(origin: Origin, model: Schema, reading: Reading, ends_with_truth: bool) -> Schema:
    """The model's schema, with the place of true values that it never saw in a table."""
    header, features = origin.header, [name for name in model.names if name != model.target]
    target = None
    if reading.target is not None:
        target = names.resolve_column(header, reading.target, "--target")
    if header.has_header and model.has_header:
        known = set(map(names.loose, features))
        spare = [name for name in header.names if names.loose(name) not in known]
        spare = [name for name in spare if name != names.UNNAMED_FIRST]
        if target is not None and names.loose(target) in map(names.loose, model.kinds):
            raise InputError(f"--target {target!r} is a column that the model predicts from.")
        if target is None and reading.truth is not None:
            if len(spare) != 1:
                others = f"Its other columns are {names.some(spare)}" if spare else "It has none"
                raise InputError(
                    f"Name the column of true values in {origin.name} with --target. {others}."
                )
            target = spare[0]
        return replace(model, target=target)
    columns = _features_by_position(origin, len(features), reading, target, ends_with_truth)
    if target is None and len(columns) > len(features):
        target = columns.pop()
    own = dict(zip(columns, features, strict=True))
    placed = {name: own.get(name, f"{name} ") for name in header.names}  # no real name ends so
    return replace(
        model, names=tuple(placed.values()), target=target and placed[target], has_header=False
    )


def _features_by_position(
    origin: Origin, count: int, reading: Reading, target: str | None, ends_with_truth: bool
) -> list[str]:
    """The columns that are features, and after them perhaps one of true values."""
    columns = [name for name in origin.header.names if name not in (target, names.UNNAMED_FIRST)]
    if len(columns) > count:
        kept = [names.resolve_column(origin.header, text, "--keep") for text in reading.keep]
        columns = [name for name in columns if name not in kept]
    if target is None and len(columns) == count + 1:
        if not (ends_with_truth or reading.truth):
            raise InputError(
                f"{origin.name} has {count + 1:,} columns, but the model was trained on {count:,} "
                f"features. Name the other one, as in --keep {columns[0]!r} or --keep "
                f"{columns[-1]!r}."
            )
        if not ends_with_truth:
            warnings.warn(
                f"{origin.name}: its last column, {columns[-1]!r}, is taken for the true values. "
                "If another is the one that is not a feature, name it with --target.",
                stacklevel=2,
            )
    elif len(columns) != count or (target is None and reading.truth):
        raise InputError(
            f"{origin.name} has {len(origin.header.names):,} columns, but the model was trained "
            f"on {count:,} features. Give it the same columns in the same order"
            + (", and then the true values." if reading.truth else ".")
        )
    return columns


def _matrix(origin: Origin, table: Table, expected: Expected) -> np.ndarray:
    features = [name for name in table.columns if name != table.schema.target]
    X = np.column_stack([np.asarray(table.columns[name]) for name in features])
    if not expected.takes_missing and np.isnan(X).any():
        row, column = np.argwhere(np.isnan(X))[0]
        raise InputError(
            f"{origin.name}, {origin.place} {table.lines[row]}: feature {features[column]!r} has "
            "no number, and this model cannot fill gaps. Fill it in, or train on the table with "
            "widemargin train."
        )
    return X
