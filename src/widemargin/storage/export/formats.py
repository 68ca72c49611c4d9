"""`export`. docs/export.md says what each format holds."""

import os
import warnings
from collections.abc import Iterable

from sklearn.base import BaseEstimator

from widemargin.inference.anatomy import all_parts, by_target
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.runtime.errors import InputError, ModelFileError
from widemargin.runtime.files import FilePath, atomic_write
from widemargin.storage.export.parts import cut_at_zero, take_apart
from widemargin.storage.export.sums import Sums, check_rounding
from widemargin.storage.export.text_models import to_liblinear, to_libsvm

_TITLES = {"onnx": "ONNX", "libsvm": "LIBSVM", "liblinear": "LIBLINEAR"}


def export(
    model: BaseEstimator, path: FilePath, to: str = "onnx", *, ranges: FilePath | None = None
) -> None:
    """Write a fitted model, with its preprocessing, for another program to run.

    Where that program will not behave quite as the model does, a warning says how.

    Parameters
    ----------
    model : estimator
        One of widemargin's linear models, kernel machines or trees, alone or in a `Pipeline`, or
        anything that `widemargin.load` returns for those.
    path : str or path
        The file to write.
    to : {'onnx', 'libsvm', 'liblinear'}, default='onnx'
        The format. 'onnx' needs the `onnx` extra.
    ranges : str, path or None, default=None
        With 'libsvm', also write the model's scaling here, for `svm-scale -r`. The model then
        expects scaled data.

    Raises
    ------
    ModelFileError
        The format cannot hold the model. The message says why, and what can.

    Examples
    --------
    >>> import widemargin as wm
    >>> from pathlib import Path
    >>> model = wm.SVC(gamma=0.5).fit([[0, 0], [1, 1]], [-1, 1])
    >>> wm.export(model, "svc.model", to="libsvm")
    >>> Path("svc.model").read_text().splitlines()[:3]
    ['svm_type c_svc', 'kernel_type rbf', 'gamma 0.5']
    """
    if isinstance(model, str | os.PathLike):
        raise InputError("export takes the model first and then the path: export(model, path).")
    if to not in _TITLES:
        raise InputError(f"to must be one of {', '.join(_TITLES)}; got {to!r}.")
    if ranges is not None and to != "libsvm":
        raise InputError(f"A range file is for LIBSVM only: in {_TITLES[to]} the model scales.")
    if ranges is not None and os.path.realpath(ranges) == os.path.realpath(path):
        raise InputError("The range file and the model need different names.")
    notes: list[str] = []
    scaling = None
    try:
        for step in (part for each in by_target(model).values() for part in all_parts(each)):
            if isinstance(step, TableEncoder) and step.images:
                raise ModelFileError(
                    f"its column {next(iter(step.images))!r} holds images, which only widemargin "
                    "can describe. To export the rest, train with that column ignored"
                )
        targets = {name: take_apart(each) for name, each in by_target(model).items()}
        for parts in targets.values():
            if isinstance(sums := parts.scores, Sums) and (error := sums.cancellation()):
                check_rounding(error, sums.unit(parts.task))
        if to == "onnx":
            from widemargin.storage.export.onnx_model import to_onnx

            blocks: Iterable[bytes] = [to_onnx(targets, notes)]
        elif len(targets) > 1:
            raise ModelFileError("it predicts several targets, and the format holds one. Use onnx")
        elif to == "libsvm":
            written, scaling = to_libsvm(cut_at_zero(parts), notes, ranges is not None)
            blocks = written.text_blocks()
        else:
            blocks = to_liblinear(cut_at_zero(parts), notes).text_blocks()
    except ModelFileError as error:
        raise ModelFileError(f"Cannot export to {_TITLES[to]}: {error}.") from error
    with atomic_write(path) as file:
        file.writelines(blocks)
        if scaling is not None and ranges is not None:
            with atomic_write(ranges) as range_file:
                scaling.write(range_file)
    for note in notes:
        warnings.warn(note, stacklevel=2)
