"""From class folders of patches, or a table of colours, to a `PixelClassifier`."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from widemargin.readers.images.brightness import Brightness
from widemargin.readers.table import NUMBER, Table, kind_of
from widemargin.readers.tables.names import some
from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.train.examples import Examples
from widemargin.vision.segmentation.color_counts import ColorCounts, color_columns, is_color_value
from widemargin.vision.segmentation.pixel_classifier import PixelClassifier

_FOLDS = 5  # one of which is held out
_SET_BY_FLAGS = {"costs", "max_time", "n_jobs", "random_state", "verbose"}


class Trained(NamedTuple):
    """`accuracy` is by pixels and without costs, on `held_out` that a second fit did not see."""

    model: PixelClassifier
    n_colors: int
    accuracy: float | None
    held_out: str = "colours"


def new_model(parameters: Mapping[str, Any], **settings: Any) -> PixelClassifier:
    known = sorted(PixelClassifier().get_params().keys() - _SET_BY_FLAGS)
    if unknown := [name for name in parameters if name not in known]:
        raise InputError(
            f"--task segment has no parameter {some(unknown)}. It has {', '.join(known)}."
        )
    return PixelClassifier(**parameters, **settings)


def train_on_patches(model: PixelClassifier, paths: Any, labels: Any) -> Trained:
    """A patch's pixels are alike, so whole patches are held out if every class has several."""
    brightness = model._measure(paths)
    counts = model._count(paths, labels, brightness)
    random, is_held = np.random.default_rng(model.random_state), np.zeros(len(paths), bool)
    for label in np.unique(labels):
        is_held[random.permutation(np.flatnonzero(labels == label))[::_FOLDS]] = True
    parts = None
    if np.array_equal(np.unique(labels[~is_held]), np.unique(labels)):
        with muted(), contextlib.suppress(InputError):  # a class's share may be all broken
            parts = [
                model._count(paths[rows], labels[rows], brightness) for rows in (~is_held, is_held)
            ]
    return _trained(model, counts, brightness, parts)


def train_on_table(model: PixelClassifier, examples: Examples, has_order: bool) -> Trained:
    """Without colours for names, the columns are in the model's order, which `has_order` means."""
    X, names = examples.X, None
    if isinstance(X, Table):
        named = color_columns(list(X.columns))
        names = list(named.values() if named else X.columns)
        if named and has_order and model.column_order != "".join(named):
            raise InputError(
                f"column_order={model.column_order} contradicts the columns {some(names)}."
            )
        if named:
            model.column_order, has_order = "".join(named), True
        _check_width(examples.name, len(names))
        X = np.column_stack([_color_column(examples.name, X, name) for name in names])
    _check_width(examples.name, X.shape[1])
    if not has_order:
        warnings.warn(
            f"{examples.name} does not name its colour columns, so they were taken as red, green "
            "and blue. If they are in OpenCV's order, add --param column_order=bgr.",
            stacklevel=2,
        )
    brightness = model._measure(X)
    trained = _trained(model, model._count(X, examples.y, brightness, examples.weights), brightness)
    model._note_scale(X)
    if names and examples.table.schema.has_header:
        model.feature_names_in_ = np.array(names, object)
    return trained


def _check_width(name: str, width: int) -> None:
    if width != 3:
        raise InputError(
            f"--task segment needs three colour columns and a label, but {name} has {width:,} "
            "columns beside its label. Name them R, G and B, or leave out others with --ignore."
        )


def _color_column(source: str, table: Table, name: str) -> np.ndarray:
    column = table.columns[name]
    if not isinstance(column, np.ndarray) or kind_of(column) != NUMBER:
        raise InputError(
            f"{source}: column {name!r} holds {kind_of(column)}, but a colour is a number from 0 "
            "to 255. If these are the labels, name the column with --target."
        )
    for row in np.flatnonzero(~is_color_value(column))[:1]:
        found = "no number" if np.isnan(column[row]) else f"{column[row]:g}"
        raise InputError(
            f"{source}, line {table.lines[row]}: column {name!r} has {found}, but a colour is a "
            "number from 0 to 255."
        )
    return column


def _trained(
    model: PixelClassifier,
    counts: ColorCounts,
    brightness: Brightness,
    patches: list[ColorCounts] | None = None,
) -> Trained:
    """`patches` are the counts of those that are kept, and of those that are held out."""
    model._fit_counts(counts, brightness)
    colors = np.unique(counts.colors @ [1 << 16, 1 << 8, 1], return_inverse=True)[1]
    n_colors = int(colors.max()) + 1
    is_held = (np.random.default_rng(model.random_state).permutation(n_colors) % _FOLDS == 0)[
        colors
    ]
    kept, held = patches or (
        ColorCounts(*(part[rows] for part in counts)) for rows in (~is_held, is_held)
    )
    if min(len(np.unique(part.labels)) for part in (kept, held)) < len(model.classes_):
        return Trained(model, n_colors, None)
    judge = clone(model.classifier_).set_params(priors=model.priors).fit(*kept)
    return Trained(model, n_colors, float(judge.score(*held)), "patches" if patches else "colours")
