"""The labels of one batch of `partial_fit`."""

import numpy as np
from sklearn.utils import column_or_1d

from widemargin.protocol.inputs import Labels, check_labels, check_sample_weight
from widemargin.protocol.types import ArrayLike, ClassWeight, Weights
from widemargin.runtime.errors import InputError


def check_batch_labels(
    y: ArrayLike,
    n_rows: int,
    classes: ArrayLike | None,
    earlier: np.ndarray | None,
    sample_weight: Weights,
    class_weight: ClassWeight,
) -> Labels:
    """A batch may lack any class, so they are given apart: now, or `earlier`, or both alike."""
    if earlier is None and classes is None:
        raise InputError("classes must be passed on the first call to partial_fit.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        raise InputError(
            "class_weight='balanced' needs all the labels, which partial_fit never sees. "
            "Give a dict by label."
        )
    twice = np.repeat(column_or_1d(earlier if classes is None else classes), 2)
    if len(twice) == 0:
        raise InputError("classes is empty; give every label that can come.")
    known = check_labels(twice, len(twice), None, class_weight)
    if earlier is not None and not np.array_equal(earlier, known.classes):
        raise InputError(
            f"classes is {known.classes.tolist()}, but the model has {earlier.tolist()}. They "
            "cannot change; start a new model."
        )
    labels = column_or_1d(y, warn=True).tolist()
    if len(labels) != n_rows:
        raise InputError(f"X has {n_rows} rows, but y has {len(labels)}.")
    places = {label: code for code, label in enumerate(known.classes.tolist())}
    codes = np.array([places.get(label, -1) for label in labels])
    if codes.min() < 0:
        raise InputError(
            f"y holds {labels[codes.argmin()]!r}, which is not among the classes. Name "
            "every label in `classes` on the first call to partial_fit."
        )
    return known._replace(codes=codes, sample_weight=check_sample_weight(sample_weight, n_rows))
