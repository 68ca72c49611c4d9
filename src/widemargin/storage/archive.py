"""The container of a model file: a zip of `manifest.json` and numbered `.npy` arrays.

The zip's comment ends with the SHA-256 of every byte before it, so any change is noticed. That
guards against accidents only: whoever edits a file can seal it again, so its content is still
checked as it is decoded.
"""

import contextlib
import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from widemargin import __version__
from widemargin.readers import npz
from widemargin.runtime.errors import InputError, ModelFileError
from widemargin.runtime.files import FilePath, atomic_write
from widemargin.runtime.limits import available_memory

FORMAT = "widemargin-model"
FORMAT_VERSION = 2
MAX_MANIFEST_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 256 << 30

Manifest = dict[str, Any]

_MANIFEST = "manifest.json"
_SEAL = b"sha256:"
_DIGEST_BYTES = 64


def write_archive(path: FilePath, model: object, arrays: Sequence[np.ndarray]) -> None:
    """The same model always gives the same bytes. Nothing is compressed, for speed."""
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    manifest = json.dumps({**header, "model": model}, allow_nan=False).encode()
    _check_size(len(manifest), len(manifest) + sum(array.nbytes for array in arrays))
    with atomic_write(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
            for number, array in enumerate(arrays):
                member = zipfile.ZipInfo(_array_name(number))
                member.file_size = array.nbytes  # so that zipfile knows when to use 64-bit sizes
                with archive.open(member, "w") as stream:
                    np.lib.format.write_array(stream, array, allow_pickle=False)
            archive.comment = _SEAL + bytes(_DIGEST_BYTES)
        file.write(_digest(file))


@contextlib.contextmanager
def open_archive(path: FilePath) -> Iterator[tuple[Manifest, Callable[[int], np.ndarray]]]:
    """The manifest, and a function from numbers to arrays."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise ModelFileError(f"{error.strerror}. Check the path") from error
    with file:
        if not file.read(4).startswith(npz.ZIP_MAGIC):
            raise ModelFileError("it is not a widemargin model file, nor LIBSVM's or LIBLINEAR's")
        with _damage_reported():
            archive = zipfile.ZipFile(file)
            manifest = _read_manifest(archive)
            if _digest(file) != file.read():
                raise ValueError("its checksum does not match")
        unread = set(archive.namelist())

        def read(number: int) -> np.ndarray:
            with _damage_reported():
                unread.remove(_array_name(number))  # once each, so the size limit holds
                return npz.read_array(archive, _array_name(number))

        yield manifest, read


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    if _MANIFEST not in archive.namelist():
        raise ModelFileError(f"it has no {_MANIFEST}, so it is not a whole widemargin model file")
    size = archive.getinfo(_MANIFEST).file_size
    unpacked = sum(member.file_size for member in archive.infolist())
    _check_size(size, unpacked)
    if unpacked > available_memory():
        raise ModelFileError(f"it needs {unpacked / 1e9:.1f} GB, more than the free memory")
    with archive.open(_MANIFEST) as stream:
        manifest = json.loads(stream.read(size))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelFileError("it is not a widemargin model file")
    version = manifest["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError("its format version is not valid")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"it has format version {version}, and this widemargin reads up to {FORMAT_VERSION}. "
            "Upgrade to a newer widemargin"
        )
    return manifest


def _check_size(manifest: int, unpacked: int) -> None:
    if manifest > MAX_MANIFEST_BYTES:
        raise ModelFileError(f"its manifest is above the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    if unpacked > MAX_UNPACKED_BYTES:
        raise ModelFileError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


@contextlib.contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except ModelFileError:
        raise
    except (InputError, KeyError, *npz.DAMAGE) as error:
        raise ModelFileError(
            f"it is damaged, cut short or altered ({error}). Copy it again, or train again"
        ) from error


def _digest(file: IO[bytes]) -> bytes:
    """The hash of all but the file's last bytes, where it belongs. Leaves the file there."""
    left = file.seek(-_DIGEST_BYTES, os.SEEK_END)
    file.seek(0)
    digest = hashlib.sha256()
    while piece := file.read(min(left, 1 << 20)):
        digest.update(piece)
        left -= len(piece)
    return digest.hexdigest().encode()


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"
