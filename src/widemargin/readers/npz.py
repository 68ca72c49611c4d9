"""NumPy arrays in a zip archive, read without pickle and without trusting their headers."""

import lzma
import math
import tokenize
import zipfile
import zlib

import numpy as np
from numpy.lib import format as npy

from widemargin.readers.streams import Source
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# What zipfile and NumPy raise on a damaged archive.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    tokenize.TokenError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    ValueError,
)

_HOW = "Save the data with numpy.savez(path, X=X, y=y)."


def read_array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """An array of numbers or text. Its header is checked before any memory is allocated."""
    size = archive.getinfo(member).file_size
    with archive.open(member) as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.kind == "O":
            raise InputError(
                f"{member} holds Python objects, which cannot be loaded safely; convert it with "
                "astype(float), astype(str) or, if it is sparse, toarray() before saving"
            )
        if dtype.kind not in "biufSU" or not dtype.itemsize:
            raise InputError(f"{member} holds {dtype}, which is neither real numbers nor text")
        if math.prod(shape) * dtype.itemsize != size - file.tell():
            raise InputError(f"{member} does not hold the {shape} array that its header promises")
        if size > 1 << 20 and size > available_memory():
            raise InputError(f"{member} needs {size / 1e9:.1f} GB, more than the free memory")
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def read_npz(source: Source, need_labels: bool) -> tuple[np.ndarray, np.ndarray]:
    """The matrix `X`, and the labels `y`, which are empty unless they are needed."""
    file = source.seekable()
    try:
        with zipfile.ZipFile(file) as archive:
            X = _features(read_array(archive, _member(archive, "X")))
            if not need_labels:
                return X, np.empty(0)
            return X, _labels(read_array(archive, _member(archive, "y")), len(X))
    except InputError as error:
        raise InputError(f"{source.name}: {error}. {_HOW}") from error
    except DAMAGE as error:
        raise InputError(f"{source.name} is damaged or cut short ({error}). {_HOW}") from error


def _member(archive: zipfile.ZipFile, array: str) -> str:
    members = archive.namelist()
    for member in (f"{array}.npy", f"{array.swapcase()}.npy"):
        if member in members:
            return member
    if "manifest.json" in members:
        raise InputError("it is a model, where data was expected")
    if "indptr.npy" in members:
        raise InputError("it is a sparse matrix with no labels; write_svmlight saves both")
    found = [member.removesuffix(".npy") for member in members[:10]]
    raise InputError(f"it has no array named {array}, only {found}")


def _features(X: np.ndarray) -> np.ndarray:
    if X.ndim != 2 or not X.size:
        raise InputError(f"X must have a row of features per sample, but its shape is {X.shape}")
    if X.dtype.kind in "SU":
        raise InputError("X holds text, not numbers")
    _check_finite("X", X)
    return X


def _labels(y: np.ndarray, n_rows: int) -> np.ndarray:
    if y.shape not in ((n_rows,), (n_rows, 1), (1, n_rows)):
        raise InputError(f"y must have one label for each of {n_rows} rows, but is {y.shape}")
    y = y.ravel()
    _check_finite("y", y)
    try:
        return np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else y
    except UnicodeDecodeError as error:
        raise InputError("y holds bytes that are not UTF-8; decode them before saving") from error


def _check_finite(name: str, array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        place = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        raise InputError(f"{name}[{', '.join(map(str, place))}] is {array[place]}; fill or drop it")
