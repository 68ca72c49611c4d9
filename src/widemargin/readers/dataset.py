"""Any supported data file as features and labels. The content decides the format."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widemargin.readers import formats, npz, streams
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath


@dataclass(frozen=True)
class Dataset:
    """What a file held.

    Attributes:
        X: A matrix, or a `Table`, which holds its target too.
        y: Empty for a table, and where labels were not asked for.
        index_base: The number of the first feature, for a format that numbers them.
        spellings: How the file wrote each numeric label, such as "+1".
        notes: A few words each on how a table was read.
    """

    name: str
    X: Any
    y: np.ndarray
    index_base: int | None = None
    spellings: dict[Any, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expected:
    """The columns that a model was trained on. The base is None if they were never numbered."""

    n_features: int | None = None
    index_base: int | None = None


def read_dataset(
    path: FilePath,
    expected: Expected | None = None,
    *,
    index_base: int | None = None,
    need_labels: bool = True,
    n_jobs: int | None = None,
    table: TableOptions = DETECTED,
    target: str | None = None,
    ignore: Sequence[str] = (),
    written: Sequence[str] = (),
) -> Dataset:
    """Read a file to train on, or one with the `expected` columns. `index_base` overrules.

    A table's target is by default its last column. That and the `written` columns are also given
    as the file spelled them.
    """
    expected = expected or Expected()
    with streams.open_source(path) as source:
        form = checked_format(source, table, index_base, prefer_table=table != DETECTED)
        if form in formats.TABLES:
            from widemargin.readers.tables.reading import read_table  # loads Polars

            X, notes = read_table(source, form, table, target, ignore, written, need_labels)
            return Dataset(source.name, X, np.empty(0), notes=notes)
        if target is not None or ignore or written:
            flag = "--target" if target is not None else "--ignore" if ignore else "A column's name"
            raise InputError(f"{flag} does not apply to {source.name}, which is {form}.")
        if form == formats.NPZ:
            return _from_npz(source, expected, need_labels)
        return _from_svmlight(source, expected, index_base, need_labels, n_jobs)


def checked_format(
    source: streams.Source, table: TableOptions, index_base: int | None, prefer_table: bool
) -> str:
    """The file's format. Options that belong to another are refused."""
    form = formats.identify(source, prefer_table)
    if form not in formats.TABLES:
        table.refuse(source.name, form)
    if form != formats.SVMLIGHT and index_base is not None:
        raise InputError(f"--index-base is for LIBSVM files, but {source.name} is not one.")
    return form


def _from_npz(source: streams.Source, expected: Expected, need_labels: bool) -> Dataset:
    X, y = npz.read_npz(source, need_labels)
    if expected.n_features not in (None, X.shape[1]):
        raise InputError(
            f"{source.name} has {X.shape[1]:,} features, but the model was trained on "
            f"{expected.n_features:,}. Give it the same columns, in the same order."
        )
    return Dataset(source.name, X, np.empty(0) if y is None else y)


def _from_svmlight(
    source: streams.Source,
    expected: Expected,
    base: int | None,
    need_labels: bool,
    n_jobs: int | None,
) -> Dataset:
    from widemargin.readers import svmlight  # npz files need no compiler

    parsed = svmlight.parse(source, n_jobs=n_jobs, need_labels=need_labels, keep_spellings=True)
    highest = parsed.X.shape[1] - 1
    if base is None:
        base = _index_base(source.name, parsed.has_index_zero, highest, expected)
    X, lost = parsed.columns(base, expected.n_features)
    if not X.shape[1]:
        raise InputError(f"{source.name} has labels but no features, such as 3:0.5 after a label.")
    if lost:
        last = base + X.shape[1] - 1
        shifted = base == 0 and not parsed.has_index_zero and highest == last + 1
        warnings.warn(
            f"{source.name}: ignored {lost:,} values of features outside {base} to {last}."
            + (" If this file numbers its features from 1, add --index-base 1." if shifted else ""),
            stacklevel=2,
        )
    return Dataset(source.name, X, parsed.y if need_labels else np.empty(0), base, parsed.spellings)


def _index_base(name: str, has_zero: bool, highest: int, expected: Expected) -> int:
    """The training file's base, unless this file shows that it counts otherwise.

    The absence of index 0 proves nothing. Its presence, after training without it, is either a
    rare feature that the training file lacked, or another numbering. The highest index tells.
    """
    if expected.index_base is None or expected.n_features is None:
        return 0 if has_zero else 1
    if expected.index_base == 0 or not has_zero or highest >= expected.n_features:
        return expected.index_base
    counts = f"{name} has features 0 to {highest}, and the model has 1 to {expected.n_features}"
    if highest < expected.n_features - 1:
        raise InputError(
            f"{counts}. Add --index-base 0 if its feature 0 is the model's feature 1, or "
            "--index-base 1 if both files use the same numbers."
        )
    warnings.warn(
        f"{counts}, so it is read as zero-based. If both files use the same numbers, add "
        "--index-base 1.",
        stacklevel=2,
    )
    return 0
