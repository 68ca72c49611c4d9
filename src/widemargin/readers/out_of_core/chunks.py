"""Rows parsed once into temporary binary files, on which a fit can make many passes."""

import contextlib
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from widemargin.readers.out_of_core.parts import Limit, Parts
from widemargin.readers.table import NUMBER, TEXT, Column, Table, Texts
from widemargin.runtime.disk import DiskArray, require_disk
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.forks import in_new_process, inherits
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix

_CHUNK_VALUES = 1 << 20
_GLANCE = Limit(10_000, 1_000_000)  # enough to tell the kinds of the columns

Arrays = Sequence[Matrix | ArrayLike]  # X, y and perhaps the rows' weights


def read_chunks(
    data: FilePath | Iterable[Arrays],
    *,
    target: str | None = None,
    ignore: Sequence[str] = (),
    n_jobs: int | None = None,
) -> tuple[DiskArray, ...]:
    """Data of any size as `X, y` on disk, for the linear, ridge and landmark models.

    They are kept in the temporary folder until they are no longer used, or the process ends.

    Parameters
    ----------
    data : str, path or iterable
        A CSV, Parquet or LIBSVM file, or a folder of such parts. A table's features must be
        numbers. Or any iterable of `(X, y)`, or of `(X, y, sample_weight)`.
    target : str or None, default=None
        A table's column of labels. None is the last.
    ignore : list of str, default=()
        A table's columns to leave out.
    n_jobs : int or None, default=None
        Threads for parsing. None is all the cores that may be used.

    Returns
    -------
    X, y : arrays on disk
        Pass them to `fit`. Batches with weights give the weights as a third array.

    Examples
    --------
    >>> import numpy as np
    >>> import widemargin as wm
    >>> blocks = np.random.default_rng(0).normal(size=(5, 100, 2))
    >>> X, y = wm.read_chunks((block, block @ [2, -1]) for block in blocks)
    >>> wm.Ridge().fit(X, y).coef_.round(1)
    array([ 2., -1.])
    """
    if not isinstance(data, str | os.PathLike):
        if target is not None or ignore:
            raise InputError("target and ignore are for the columns of a file.")
        return spill(data)
    given = (os.fspath(data), target, [ignore] if isinstance(ignore, str) else ignore, n_jobs)
    # Polars waits for ever for threads that a forked child does not have.
    found = in_new_process(_read, *given) if inherits("polars") else _read(*given)
    count = next(found)
    return spill(found, count)


def _read(
    path: str, target: str | None, ignore: Sequence[str], n_jobs: int | None
) -> Iterator[Any]:
    """The number of rows, and then their batches."""
    if (parts := Parts.at(path, n_jobs=n_jobs)) is None:
        raise InputError(f"{path} is no data file, and no folder of them.")
    sample, count = parts.sample(_GLANCE, 0, () if target is None else [target], ignore)
    yield count
    if not isinstance(sample.X, Table):
        yield from ((batch.X, batch.truth) for batch in parts.batches(sample, NUMBER))
        return
    kinds = dict(sample.X.schema.kinds)
    truth = NUMBER if kinds.pop(str(sample.X.schema.target)) == NUMBER else TEXT
    for name in (name for name, kind in kinds.items() if kind != NUMBER):
        raise InputError(
            f"Column {name!r} of {parts.name} holds {kinds[name]}, not numbers. Leave it out with "
            "ignore=, or use `widemargin train`, which encodes such columns."
        )
    for batch in parts.batches(sample, truth):
        assert batch.truth is not None
        yield _numbers(parts.name, batch.X, list(kinds), batch.truth)


def spill(batches: Iterable[Arrays], rows: int = 0) -> tuple[DiskArray, ...]:
    """Each place of the batches as one array. Given all the `rows`, it foresees a full disk."""
    with contextlib.ExitStack() as stack:
        arrays: list[DiskArray] = []
        for chunk in _even_chunks(batches):
            is_first = not arrays
            arrays = arrays or [DiskArray() for _ in chunk]
            for array, part in zip(arrays, chunk, strict=True):
                array.append(part)
            if is_first:
                for array in arrays:
                    stack.callback(array.close)
                require_disk(sum(a.nbytes for a in arrays) * (rows / len(arrays[0]) - 1))
        if not arrays:
            raise InputError("There are no rows to read.")
        stack.pop_all()
    return tuple(arrays)


def _even_chunks(batches: Iterable[Arrays]) -> Iterator[list[Matrix]]:
    """Small batches are joined and large ones are cut, to about `_CHUNK_VALUES`."""
    held: list[list[Matrix]] = []
    values = 0
    for batch in map(_checked, _under_one_header(batches)):
        count = batch[0].shape[0]
        for rows in spans(count, max(1, _CHUNK_VALUES * count // max(batch[0].size, count, 1))):
            held.append([part[rows].copy() for part in batch])  # its buffer may be filled again
            values += held[-1][0].size + rows.stop - rows.start
            if values >= _CHUNK_VALUES // 2:
                yield _joined(held)
                held, values = [], 0
    if held:
        yield _joined(held)


def _under_one_header(batches: Iterable[Arrays]) -> Iterator[Arrays]:
    """Frames are taken by position, so their columns must agree."""
    first: list[Hashable] = []
    for batch in batches:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise InputError("Each batch must be (X, y), or (X, y, sample_weight).")
        names = list(getattr(batch[0], "columns", first))
        if names != (first := first or names):
            raise InputError("Every batch needs the same columns, in the same order.")
        yield batch


def _joined(batches: list[list[Matrix]]) -> list[Matrix]:
    features, *others = zip(*batches, strict=True)
    if len({part.shape[1] for part in features}) > 1:
        raise InputError("Every batch needs the same number of features.")
    if any(map(sp.issparse, features)):
        X = sp.vstack([sp.csr_matrix(part) for part in features], "csr")
        X = X.toarray() if 2 * X.nnz > X.shape[0] * X.shape[1] else X
    else:
        X = np.concatenate(features)
    return [X, *map(np.concatenate, others)]


def _checked(batch: Arrays) -> list[Matrix]:
    X = sp.csr_matrix(batch[0]) if sp.issparse(batch[0]) else np.asarray(batch[0])
    others = [np.asarray(part) for part in batch[1:]]
    if X.ndim != 2 or any(part.shape[:1] != X.shape[:1] for part in others):
        raise InputError("In each batch, X must be a matrix with as many rows as y has.")
    return [X if X.dtype.kind in "biuf" else X.astype(np.float64), *map(_plain, others)]


def _plain(values: np.ndarray) -> np.ndarray:
    """Objects as text or numbers. Among text, NumPy would make a gap the word "nan"."""
    if values.dtype.kind != "O":
        return values
    plain = np.array(values.tolist())
    is_mixed = plain.dtype.kind == "U" and not all(isinstance(each, str) for each in values.flat)
    if is_mixed or plain.dtype.kind == "O":
        raise InputError("Some labels are missing, or of mixed types. Drop those rows.")
    return plain


def _numbers(name: str, table: Table, features: list[str], truth: Column) -> Arrays:
    X = np.column_stack([np.asarray(table.columns[column]) for column in features])
    is_blank = truth.codes < 0 if isinstance(truth, Texts) else np.isnan(truth)
    for row, place in np.argwhere(np.column_stack([np.isnan(X), is_blank]))[:1]:
        raise InputError(
            f"{name}, line {table.lines[row]}: {[*features, table.schema.target][place]!r} has no "
            "value. Fill it in, or use `widemargin train`, which deals with gaps."
        )
    return X, truth.values.astype(str)[truth.codes] if isinstance(truth, Texts) else truth
