"""Every command's check before any work: its outputs can be written, and lose nothing."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from widemargin.readers.images.folders import is_image_source, list_images
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath, check_writable
from widemargin.runtime.muting import muted

_Identity = tuple[int, int]  # a file's device and number, which all of its names share


def check(
    outputs: Sequence[str | None], inputs: Iterable[str | None], pictures: Sequence[Path] = ()
) -> None:
    """None is an option that was not given, and "-" is standard output or standard input.

    An input may be a folder. `pictures` are further outputs, whose folder is checked by its maker.
    """
    files = [path for path in outputs if path is not None and path != "-"]
    for path in files:
        check_writable(path)
    written: list[FilePath] = [*files, *pictures]
    _refuse_shared(written, "-" in outputs)
    replaced = {_identity(path): os.fspath(path) for path in written}
    replaced[_identity(sys.stdout)] = "Standard output"
    replaced.pop(None, None)
    for source in _files_of(inputs) if replaced else ():
        if output := replaced.get(_identity(sys.stdin if source == "-" else source)):
            raise InputError(f"{output} would overwrite an input, {source}. Choose another name.")
    for path in files:
        if Path(path).is_file() and is_image_source(path):  # as after -o *.png
            raise InputError(f"{path} would overwrite an image. Choose another name.")


def _refuse_shared(paths: Sequence[FilePath], with_standard_output: bool) -> None:
    taken: dict[Any, FilePath] = {}
    if with_standard_output:
        taken[_identity(sys.stdout)] = "standard output"
    for path in paths:
        # Some file systems ignore case. A device, such as /dev/null, can take any number.
        place = _identity(path) if Path(path).exists() else os.path.realpath(path).casefold()
        if place is not None and place in taken:
            raise InputError(
                f"{path} would overwrite another output, {taken[place]}. Give them different names."
            )
        taken[place] = path


def _identity(file: FilePath | IO[str]) -> _Identity | None:
    """None unless it is a regular file."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # a stream may be closed or None
        facts = (
            Path(file).stat() if isinstance(file, str | os.PathLike) else os.fstat(file.fileno())
        )
        return (facts.st_dev, facts.st_ino) if stat.S_ISREG(facts.st_mode) else None
    return None


def _files_of(inputs: Iterable[str | None]) -> Iterator[str]:
    """A folder stands for the parts or images that are read from it, not for earlier results."""
    for source in filter(None, inputs):
        if source == "-" or not Path(source).is_dir():
            yield source
            continue
        from widemargin.readers.out_of_core.parts import Parts

        with muted():  # the reading itself gives the warnings
            parts = Parts.at(source)
        with contextlib.suppress(InputError):  # and the errors
            yield from parts.paths if parts else list_images(source).paths
