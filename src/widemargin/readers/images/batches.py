"""Image files and folders as batches of paths, for a model that decodes them itself."""

import os
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from widemargin.readers.batches import Batch, Reading
from widemargin.readers.dataset import read_class_folders, refuse_for_images
from widemargin.readers.images import folders as image_folders
from widemargin.readers.images.decoding import BrokenImageError, survey_images, warn_of_broken
from widemargin.readers.table import NUMBER, Texts
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import spans

_BATCH_IMAGES = 256  # a Fisher vector takes a third of a MB


def read_image_batches(sources: Sequence[FilePath], reading: Reading) -> Iterator[Batch]:
    """True classes are the names of folders. Where they are wanted, a broken image is skipped."""
    _refuse_others(sources, reading)
    if reading.truth is None:
        paths, labels = _listed(sources), []
    else:
        data = read_class_folders(sources[0])
        paths, labels = data.X.tolist(), data.y.tolist()
    found = survey_images(paths, thread_count(reading.n_jobs))
    warn_of_broken(found, "Skipped" if labels else "No prediction for")
    reasons = [each.reason if isinstance(each, BrokenImageError) else None for each in found]
    if labels and all(reasons):
        raise InputError(f"No image of {image_folders.shown(sources[0])} can be read.")
    has_errors = any(reasons) and not labels
    for rows in spans(len(paths), _BATCH_IMAGES):
        own, lines = np.array(paths[rows], object), np.arange(rows.start, rows.stop) + 1
        is_whole = np.array([reason is None for reason in reasons[rows]])
        progress = rows.stop / len(paths)
        if labels:
            truth = _texts(labels[rows])[is_whole]
            yield Batch(own[is_whole], lines[is_whole], truth, progress=progress)
        else:
            errors = _texts(reasons[rows]) if has_errors else None
            yield Batch(own[is_whole], lines, None, {"path": _texts(paths[rows])}, progress, errors)


def _listed(sources: Sequence[FilePath]) -> list[str]:
    paths, _, unsupported = image_folders.list_images(sources)
    if unsupported:
        warnings.warn(
            f"Left out {len(unsupported):,} image(s) that are not {image_folders.FORMATS}, such "
            f"as {image_folders.shown(unsupported[0])}.",
            stacklevel=3,
        )
    return paths


def _refuse_others(sources: Sequence[FilePath], reading: Reading) -> None:
    name = image_folders.shown(sources[0])
    exists = any(source == "-" or os.path.lexists(source) for source in sources)
    if exists and not any(map(image_folders.is_image_source, sources)):
        raise InputError(
            f"The model was trained on images, but {name} is not one. Give it image files, or a "
            "folder of them."
        )
    given = {"--keep": reading.keep or None, "--target": reading.target}
    refuse_for_images(name, reading.table, given | {"--index-base": reading.index_base})
    if reading.truth == NUMBER:
        raise InputError("This model predicts a number, but folders hold classes. Use predict.")


def _texts(cells: Sequence[str | None]) -> Texts:
    codes = np.array([-1 if cell is None else row for row, cell in enumerate(cells)])
    return Texts(codes, np.array([cell or "" for cell in cells], object))
