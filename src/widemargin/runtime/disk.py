"""Rows that stay on disk: in a temporary file of our own, or in the caller's memory map."""

import bisect
import contextlib
import mmap
import os
import shutil
import sys
import tempfile
import threading
import weakref
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix, issparse

_RESERVE = 64 << 20  # bytes of the disk that are left for everything else
_LONGEST_READ = 1 << 30  # bytes; macOS refuses a preadv of 2 GB
_JOBLIB = "joblib_memmapping_folder_"


class _Stored(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class DiskArray:
    """An array or sparse matrix in a temporary file. `array[start:stop]` reads those rows.

    The file has no name, so the system frees it however the process ends. `close` frees it sooner.
    """

    def __init__(self) -> None:
        self.bounds = [0]  # of the chunks, in rows
        self.nbytes = 0
        self._row_shape: tuple[int, ...] = ()
        self._chunks: list[list[_Stored]] = []
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._row_shape

    def __len__(self) -> int:
        return self.bounds[-1]

    def __repr__(self) -> str:
        return f"<DiskArray of shape {self.shape}, {self.nbytes / 1e6:,.1f} MB on disk>"

    def append(self, rows: Matrix) -> None:
        """Add a chunk: an array of numbers or text, or a CSR matrix."""
        if self._chunks and rows.shape[1:] != self._row_shape:
            raise InputError(f"Rows of shape {rows.shape[1:]} follow rows of {self._row_shape}.")
        parts = (rows.data, rows.indices, rows.indptr) if issparse(rows) else (rows,)
        require_disk(sum(part.nbytes for part in parts))
        self._chunks.append([self._write(np.ascontiguousarray(part)) for part in parts])
        self._row_shape = rows.shape[1:]
        self.bounds.append(len(self) + rows.shape[0])

    def __getitem__(self, rows: slice) -> Matrix:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise InputError("A DiskArray gives consecutive rows only, as in X[:1000].")
        start, stop, _ = rows.indices(len(self))
        first = min(bisect.bisect_right(self.bounds, start), len(self._chunks)) - 1
        pieces = []
        for place in range(first, max(bisect.bisect_left(self.bounds, stop), first + 1)):
            low, chunk = self.bounds[place], self._chunk(place)
            is_whole = start <= low and self.bounds[place + 1] <= stop
            pieces.append(chunk if is_whole else chunk[max(start - low, 0) : max(stop - low, 0)])
        if len(pieces) == 1:
            return pieces[0]
        if any(map(issparse, pieces)):
            return sp.vstack([sp.csr_matrix(piece) for piece in pieces], format="csr")
        return np.concatenate(pieces)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if self._row_shape:
            raise InputError(
                "This takes no rows on disk; the linear, ridge and landmark models do. To load "
                "them all into memory, pass X[:]."
            )
        return np.asarray(self[:], dtype)

    def _write(self, array: np.ndarray) -> _Stored:
        stored = _Stored(self.nbytes, array.shape, array.dtype)
        with self._lock:
            self._file.seek(self.nbytes)
            self.nbytes += self._file.write(array.reshape(-1).view(np.uint8).data)
            self._file.flush()
        return stored

    def _read(self, stored: _Stored) -> np.ndarray:
        array = np.empty(stored.shape, stored.dtype)
        rest, offset = array.reshape(-1).view(np.uint8).data, stored.offset
        if not hasattr(os, "preadv"):
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(rest)
            return array
        while rest:  # without the file's position, which forked processes share
            if not (count := os.preadv(self._file.fileno(), [rest[:_LONGEST_READ]], offset)):
                raise OSError("The temporary file of a DiskArray was cut short.")
            rest, offset = rest[count:], offset + count
        return array

    def _chunk(self, place: int) -> Matrix:
        parts = [self._read(stored) for stored in self._chunks[place]]
        if len(parts) == 1:
            return parts[0]
        return sp.csr_matrix(tuple(parts), (len(parts[2]) - 1, *self._row_shape))


def require_disk(needed: float) -> None:
    """Refuse to fill the disk of the temporary folder."""
    folder = tempfile.gettempdir()
    if needed + _RESERVE > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The rows need about {(needed + _RESERVE) / 1e9:,.1f} GB more in the temporary folder "
            f"{folder}, which has {free / 1e9:,.1f} GB free. Set TMPDIR to a folder with more room."
        )


def shared_map(array: object) -> mmap.mmap | None:
    """The map behind a `np.memmap` or a view of one, unless it holds changes of its own.

    Nor does the map count in which joblib passes an array to its workers: that array fits in
    memory, and its fit must not depend on `n_jobs`.
    """
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" or _JOBLIB in str(array.filename) else array.base
        array = array.base
    return None


def release_pages(array: Matrix) -> None:
    """Take mapped rows out of resident memory. Reading them again brings them back."""
    mapping = shared_map(array)
    if mapping is None or not array.size or sys.platform == "win32":
        return
    origin = byte_bounds(np.frombuffer(mapping, np.uint8))[0]
    low, high = (bound - origin for bound in byte_bounds(array))
    low -= low % mmap.PAGESIZE
    with contextlib.suppress(OSError):  # locked pages stay
        mapping.madvise(mmap.MADV_DONTNEED, low, high - low)
