"""`save` and `load`. docs/files.md describes the format."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.files import FilePath
from widemargin.storage import archive, objects, values
from widemargin.storage.libsvm.estimators import as_estimator
from widemargin.storage.libsvm.models import read_text_model
from widemargin.storage.migrations import MIGRATIONS

# What a constructor, or NumPy, raises when a manifest gives it nonsense.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: Any, path: FilePath) -> None:
    """Write a fitted model to one file, which holds data only and no code.

    The model is a widemargin estimator, or a `Pipeline` or `FeatureUnion` of those and of
    scikit-learn's common scalers and projections. An older file at `path` is replaced only once
    the new one is whole.

    Raises:
        ModelFileError: The model is not fitted, or holds something else, such as a callable kernel.
        InputError: `path` cannot be written.
    """
    if isinstance(model, str | os.PathLike):
        raise ModelFileError("save takes the model first and then the path: save(model, path).")
    arrays: list[np.ndarray] = []
    try:
        objects.check_model(model)
        archive.write_archive(path, values.encode(model, arrays), arrays)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot save the model: {error}.") from error


def load(path: FilePath) -> Any:
    """Read a model that `save` or `widemargin train` wrote. No code from the file is run.

    It also reads the model files of LIBSVM and LIBLINEAR, as estimators that predict as they do.

    Raises:
        ModelFileError: The file is missing, damaged, altered, too large, or from a newer format.
    """
    if os.access(path, os.R_OK) and Path(path).is_file() and (text := read_text_model(path)):
        return as_estimator(text)
    try:
        with archive.open_archive(path) as (manifest, read):
            try:
                for version in range(manifest["format_version"], archive.FORMAT_VERSION):
                    MIGRATIONS[version](manifest["model"])
                model = values.decode(manifest["model"], read)
                objects.check_model(model)
            except ModelFileError:
                raise
            except _MALFORMED as error:
                raise ModelFileError(f"its content is not valid ({error})") from error
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
    return model
