"""The LIBSVM / svmlight reader: blocks of lines are parsed on all cores, then joined."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.readers import streams
from widemargin.readers.svmlight_parser import MAX_FEATURE_INDEX, Rows, label_text, parse_block
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import parallel_map

_BLOCK_BYTES = 1 << 19
_BLOCKS_PER_THREAD = 8
_MOST_SPELLINGS = 10_000  # above any number of classes
_ZERO_BASED_COMMENT = b"# Column indices are zero-based"  # scikit-learn's writer may say so
_QUERY = re.compile(rb"\S*[ \t]+qid:([^\s#]+)")
_FORM = "A line of a LIBSVM file looks like '+1 3:0.5 7:-2'."


class TextBlock(NamedTuple):
    """Whole lines, the rows in them, and the number of the first line."""

    text: bytes
    rows: Rows
    line: int


class Parsed(NamedTuple):
    """A file as it was written: feature i is column i, whatever the numbering starts from."""

    X: sp.csr_matrix
    y: np.ndarray
    spellings: dict[float, str]
    has_index_zero: bool
    queries: np.ndarray | None = None  # if spellings were kept, and every row has a `qid:`

    def columns(self, base: int, n_features: int | None) -> tuple[sp.csr_matrix, int]:
        """X from feature `base` on, at this width, and the count of non-zero values left out.

        The arrays of `self.X` are reused, so this can be called only once.
        """
        X = self.X
        width = max(X.shape[1] - base, 0) if n_features is None else n_features
        data, indices, indptr, lost = X.data, X.indices, X.indptr, 0
        indices -= base
        if X.shape[1] - base > width or (base and self.has_index_zero):
            outside = np.flatnonzero((indices < 0) | (indices >= width))
            lost = int(np.count_nonzero(data[outside]))
            indptr = indptr - np.searchsorted(outside, indptr).astype(indptr.dtype)
            data, indices = np.delete(data, outside), np.delete(indices, outside)
        X = sp.csr_matrix((data, indices, indptr), shape=(X.shape[0], width))
        X.has_canonical_format = True
        return X, lost


def read_svmlight(
    path: FilePath,
    *,
    n_features: int | None = None,
    dtype: Any = np.float64,
    zero_based: bool | Literal["auto"] = "auto",
    n_jobs: int | None = None,
) -> tuple[sp.csr_matrix, np.ndarray]:
    """Read a LIBSVM / svmlight file as a CSR matrix `X` and float64 labels `y`.

    Args:
        path: A file, or "-" for standard input. It may be packed with gzip, bzip2 or xz.
        n_features: The width of `X`; by default, up to the highest index. For a test file, give
            the training width: features beyond it are left out, with a warning.
        dtype: float64 or float32, the type of `X`.
        zero_based: Whether the first feature is number 0 or 1. "auto" means 1 unless the file has
            an index 0. Give True for the test file of a zero-based training file, as it may
            happen to have none.
        n_jobs: The number of threads; by default, all cores.

    Raises:
        InputError: The file cannot be read. The message names the first bad line.
    """
    if zero_based not in (True, False, "auto"):
        raise InputError(f"zero_based must be True, False or 'auto'; got {zero_based!r}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64; got {np.dtype(dtype)}.")
    if n_features is not None and not (
        isinstance(n_features, Integral) and 0 < n_features <= MAX_FEATURE_INDEX + 1
    ):
        raise InputError(
            f"n_features must be a whole number from 1 to {MAX_FEATURE_INDEX + 1:,}; "
            f"got {n_features!r}."
        )
    with streams.open_source(path) as source:
        parsed = parse(source, dtype=dtype, n_jobs=n_jobs)
    from_zero = parsed.has_index_zero if zero_based == "auto" else zero_based
    if parsed.has_index_zero and not from_zero:
        raise InputError(f"{source.name} numbers its features from 0, but zero_based is False.")
    X, lost = parsed.columns(0 if from_zero else 1, n_features)
    if lost:
        message = f"{source.name}: left out {lost:,} values beyond n_features={n_features}."
        warnings.warn(message, stacklevel=2)
    return X, parsed.y


def parse(
    source: streams.Source,
    *,
    dtype: Any = np.float64,
    n_jobs: int | None = None,
    need_labels: bool = True,
    keep_spellings: bool = False,
) -> Parsed:
    """The whole file. `keep_spellings` notes how each label was first written."""
    blocks = row_blocks(source, dtype, thread_count(n_jobs), need_labels)
    return joined(
        source, itertools.chain([first_with_rows(source, blocks)], blocks), keep_spellings
    )


def parsed_parts(
    source: streams.Source, n_jobs: int | None, blocks_each: int, spellings: dict[float, str]
) -> Iterator[Parsed]:
    """The file, a few blocks at a time. New labels are added to `spellings`."""
    blocks = row_blocks(source, np.float64, thread_count(n_jobs), need_labels=True)
    blocks = itertools.chain([first_with_rows(source, blocks)], blocks)
    while group := list(itertools.islice(blocks, blocks_each)):
        part = joined(source, group, len(spellings) < _MOST_SPELLINGS)
        spellings |= part.spellings | spellings
        yield part._replace(spellings={})


def first_with_rows(source: streams.Source, blocks: Iterator[TextBlock]) -> TextBlock:
    for block in blocks:
        if len(block.rows.labels):
            return block
    raise InputError(f"{source.name} has no rows of data. {_FORM}")


def lines_of(text: bytes, rows: Rows, line: int) -> np.ndarray:
    """The line of each row of a block."""
    breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == text[-1])
    return line + np.searchsorted(breaks, rows.starts)


def joined(source: streams.Source, parts: Iterable[TextBlock], keep_spellings: bool) -> Parsed:
    blocks, queries, spellings = [], list[bytes](), dict[float, str]()
    for text, rows, _ in parts:
        blocks.append(rows)
        if keep_spellings and len(rows.starts) and _QUERY.match(text, rows.starts[0]):
            matches = (_QUERY.match(text, start) for start in rows.starts.tolist())
            queries += [match[1] for match in matches if match]
        if keep_spellings and len(spellings) < _MOST_SPELLINGS:
            labels, firsts = np.unique(rows.labels, return_index=True)
            for label, start in zip(labels.tolist(), rows.starts[firsts].tolist(), strict=True):
                if label not in spellings and not np.isnan(label):
                    spellings[label] = label_text(text, start)
    y = np.concatenate([rows.labels for rows in blocks])
    indptr = np.concatenate([[0], *(np.diff(rows.indptr) for rows in blocks)]).cumsum()
    indices = np.concatenate([rows.indices for rows in blocks])
    values = np.concatenate([rows.values for rows in blocks])
    X = sp.csr_matrix((values, indices, indptr), shape=(len(y), indices.max(initial=0) + 1))
    has_zero = indices.min(initial=1) == 0 or _ZERO_BASED_COMMENT in source.head
    return Parsed(
        X, y, spellings, bool(has_zero), np.array(queries) if len(queries) == len(y) else None
    )


def row_blocks(
    source: streams.Source, dtype: Any, threads: int, need_labels: bool
) -> Iterator[TextBlock]:
    """Each block's text and rows, in order. Memory does not grow with the file."""
    largest = float(np.finfo(dtype).max)
    texts = streams.line_blocks(source, _BLOCK_BYTES)
    line = 1
    while True:
        batch, too_long = [], False
        try:
            for text in itertools.islice(texts, threads * _BLOCKS_PER_THREAD):
                batch.append(text)
        except streams.LongLineError:
            too_long = True
        blocks = parallel_map(lambda text: parse_block(text, largest, need_labels), batch, threads)
        for text, (rows, lines, problem) in zip(batch, blocks, strict=True):
            line += lines
            if problem:
                raise InputError(f"{source.name}, line {line}: {problem}. {_FORM}")
            values = rows.values.astype(dtype, copy=False)
            yield TextBlock(text, rows._replace(values=values), line - lines)
        if too_long:
            limit = f"the limit of {streams.MAX_LINE_BYTES >> 20} MiB"
            raise InputError(f"{source.name}, line {line}: it is longer than {limit}. {_FORM}")
        if not batch:
            return
