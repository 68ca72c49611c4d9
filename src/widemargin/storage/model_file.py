"""`save` and `load`. docs/files.md describes the format."""

import os
import zipfile
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.files import FilePath
from widemargin.storage import archive, objects, values
from widemargin.storage.migrations import MIGRATIONS

# What a constructor, or NumPy, raises when a manifest gives it nonsense.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: BaseEstimator, path: FilePath) -> None:
    """Write a fitted model to one file, which holds data only and no code.

    Parameters
    ----------
    model : estimator
        A widemargin estimator, or a `Pipeline` or `FeatureUnion` of those and of scikit-learn's
        common scalers and projections.
    path : str or path
        An older file there is replaced only once the new one is whole.

    Raises
    ------
    ModelFileError
        The model is not fitted, or holds something else, such as a callable kernel.
    InputError
        `path` cannot be written.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.save(wm.SVC(C=10).fit([[0, 0], [1, 1]], ["no", "yes"]), "model.wm")
    >>> wm.load("model.wm")
    SVC(C=10)
    """
    if isinstance(model, str | os.PathLike):
        raise ModelFileError("save takes the model first and then the path: save(model, path).")
    arrays: list[np.ndarray] = []
    try:
        objects.check_model(model)
        archive.write_archive(path, values.encode(model, arrays), arrays)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot save the model: {error}.") from error


def load(path: FilePath) -> BaseEstimator:
    """Read a model that `save` or `widemargin train` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
        A widemargin model file, or a model file of LIBSVM or LIBLINEAR.

    Returns
    -------
    estimator
        The fitted model. One from LIBSVM or LIBLINEAR predicts as that tool does.

    Raises
    ------
    ModelFileError
        The file is missing, damaged, altered, too large, or from a newer format.

    Examples
    --------
    >>> import widemargin as wm
    >>> wm.save(wm.SVC().fit([[0, 0], [1, 1]], ["no", "yes"]), "model.wm")
    >>> wm.load("model.wm").predict([[0.9, 0.8]]).tolist()
    ['yes']
    """
    if os.access(path, os.R_OK) and Path(path).is_file() and not zipfile.is_zipfile(path):
        from widemargin.storage.libsvm.estimators import as_estimator
        from widemargin.storage.libsvm.models import read_text_model

        if text := read_text_model(path):
            return as_estimator(text)
    try:
        with archive.open_archive(path) as (manifest, read):
            try:
                for version in range(manifest["format_version"], archive.FORMAT_VERSION):
                    MIGRATIONS[version](manifest["model"], read)
                model = values.decode(manifest["model"], read)
                objects.check_model(model)
            except ModelFileError:
                raise
            except _MALFORMED as error:
                raise ModelFileError(f"its content is not valid ({error})") from error
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
    return model
