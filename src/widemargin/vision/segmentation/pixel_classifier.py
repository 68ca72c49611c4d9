"""A label for every pixel, from its colour alone."""

import itertools
import os
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.decision import rule
from widemargin.decision.scoring import mean_cost
from widemargin.decision.tables import cost_table
from widemargin.models.bayes.classifier import BayesClassifier
from widemargin.models.bayes.lookup import ByteTable
from widemargin.protocol import shared
from widemargin.protocol.abilities import is_frame, shape_of
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_choice
from widemargin.protocol.priors import possible_priors
from widemargin.protocol.state import SavedState, cache, fitted, saved
from widemargin.protocol.types import ArrayLike, Costs, Priors, Weights
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.runtime.types import issparse
from widemargin.vision.base import (
    ImageEstimator,
    check_images,
)
from widemargin.vision.folders import load_image_folder
from widemargin.vision.segmentation import color_counts, drawing
from widemargin.vision.segmentation.color_counts import ColorCounts, as_rgb, count_patches

_ORDERS = tuple(map("".join, itertools.permutations("rgb")))
_Levels = Literal[4, 8, 16, 32, 64, 128]
_AS_IN_BAYES = "As in `BayesClassifier`."
_FOR_THE_TABLE = ("priors", "costs", "levels", "column_order")  # the rest are the density's
_TILE_VALUES = 1 << 16


@declared
class PixelClassifier(ClassifierMixin, ImageEstimator):
    """Learns each class's colours, and gives every pixel the label of least expected cost.

    The decision for each cell of the colour cube is kept in a table, so the time for a frame does
    not depend on the density. `priors` and `costs` may be changed on a fitted model.

    Priors are "uniform", or shares in the order of `classes_` or by label. A prior of 0 switches
    a class off. `column_order` is for a table whose names do not tell; an image is always RGB.

    Examples
    --------
    >>> import widemargin as wm
    >>> import numpy as np
    >>> colors = [[30, 160, 40], [50, 140, 60], [90, 150, 240], [120, 180, 250]]
    >>> model = wm.vision.PixelClassifier("gaussian").fit(colors, ["grass", "grass", "sky", "sky"])
    >>> image = np.array([[[105, 165, 245], [40, 150, 50]]], np.uint8)
    >>> model.predict(image).tolist()
    [['sky', 'grass']]
    >>> model.segment(image)
    array([[1, 0]], dtype=uint8)
    """

    density: Annotated[str, "'mixture', 'histogram', 'gaussian' or 'kde'."] = "mixture"
    priors: Annotated[Priors, "None is each class's share of the training pixels."] = None
    costs: Annotated[Costs, "`costs[truth][prediction]`, as in `CostSensitiveClassifier`."] = None
    _: KW_ONLY
    levels: Annotated[_Levels, "The cells of the colour cube on each side."] = 64
    column_order: Annotated[str, "The order of a table's columns, such as 'bgr'."] = "rgb"
    covariance: Annotated[str, _AS_IN_BAYES] = "full"
    n_components: Annotated[int | str, _AS_IN_BAYES] = "auto"
    bins: Annotated[int | str, _AS_IN_BAYES] = "auto"
    bandwidth: Annotated[str | float | ArrayLike, _AS_IN_BAYES] = "auto"
    max_time: shared.MaxTime = None
    random_state: shared.RandomState = 0

    classifier_: BayesClassifier = saved("classifier", "The model that has the densities.")
    _levels: int = saved("levels")
    column_order_: str = saved("column_order", "The order of the training table's columns.")
    _usually_bytes: bool = saved("usually_bytes", if_unset="omit")
    classes_: np.ndarray = fitted("The labels, sorted.")
    class_count_: np.ndarray = fitted("The training pixels of each class.")
    n_features_in_: int = fitted("3, for the colours.")
    _tables: dict[str, Any] = cache()

    def fit(self, X: Any, y: ArrayLike | None = None, sample_weight: Weights = None) -> Self:
        """Learn from a folder of class folders, from patches and their labels, or from a table.

        A table has three colour columns, from 0 to 255 or floats from 0 to 1. Without y, its one
        other column holds the labels. Transparent pixels of a patch are left out.
        """
        if isinstance(X, str | os.PathLike):
            if y is not None:
                raise InputError("A folder's labels are its class folders, so leave y out.")
            X, y = load_image_folder(X)
        brightness = self._measure(X)
        self._fit_counts(
            self._count(X, y, brightness, sample_weight), brightness, self._order_of(X)
        )
        if _is_table(X):
            self._note_scale(X if y is not None else _split_labels(X)[0])
        return self

    def _note_scale(self, X: ArrayLike) -> None:
        """Whether the training table went from 0 to 255, for later rows that do not show it."""
        values = _color_columns(X, "rgb")[0]
        values = values.toarray() if issparse(values) else values
        self._usually_bytes = bool(np.asarray(values, np.float64).max() > 1)

    def _measure(self, X: ArrayLike) -> Brightness:
        self._check_parameters()
        check_choice("column_order", self.column_order, _ORDERS)
        return Brightness() if _is_table(X) else super()._measure(check_images(X))

    def _count(
        self, X: ArrayLike, y: Any, brightness: Brightness, sample_weight: Weights = None
    ) -> ColorCounts:
        """The first half of `fit`: each class's distinct colours, and their weights."""
        if not _is_table(X):
            return count_patches(X, y, sample_weight, self.levels, brightness, self._threads)
        X, y = (X, y) if y is not None else _split_labels(X)
        rows = as_rgb(*_color_columns(X, self.column_order))
        return color_counts.count_rows(rows, y, sample_weight, self.levels)

    def _fit_counts(
        self, counts: ColorCounts, brightness: Brightness, column_order: str | None = None
    ) -> Self:
        """The second half of `fit`."""
        options = {k: v for k, v in self.get_params(deep=False).items() if k not in _FOR_THE_TABLE}
        with unchanged_on_failure(self):
            self._adopt(BayesClassifier(**options).fit(*counts))
            self._levels, self.column_order_ = self.levels, column_order or self.column_order
            self.brightness_, self._usually_bytes = brightness, False
            self._forget("feature_names_in_")
            self._table()
        return self

    def segment(self, image: ImageSource) -> np.ndarray:
        """A (height, width) mask of bytes: each pixel's place in `actions_`."""
        pixels = self._pixels(image)
        return self._decided(pixels.reshape(-1, 3)).astype(np.uint8).reshape(pixels.shape[:2])

    def overlay(self, image: ImageSource) -> Image.Image:
        """The image in grey, with each pixel tinted in its label's colour."""
        pixels = self._pixels(image)
        return drawing.overlay_image(pixels, self.segment(pixels), self.colors_)

    def predict(self, X: Any) -> Any:
        """A label for each row of a table, or for each pixel of an image or of a list of them."""
        actions = self.actions_
        return self._for_each_pixel(X, lambda rows: actions.take(self._decided(rows)))

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, along a last axis. X is as for `predict`."""
        return self._for_each_pixel(
            X, lambda rows: self._posteriors(color_counts.cells_of(rows, self._levels))
        )

    def score(self, X: Any, y: Any, sample_weight: Weights = None) -> float:
        """The share of rows or pixels labelled rightly. An image's y is one label, or a map."""
        found = self.predict(X)
        if _is_table(X):
            return 1 - mean_cost(y, found, self.classes_, None, sample_weight)
        found, y = ([found], [y]) if is_image(X) else (found, y)
        shares = [np.mean(own == truth) for own, truth in zip(found, y, strict=True)]
        sizes = np.array([own.size for own in found])
        return float(
            np.average(shares, 0, sizes * np.asarray(1 if sample_weight is None else sample_weight))
        )

    @property
    def actions_(self) -> np.ndarray:
        """What a mask's numbers stand for: `classes_`, then other predictions in `costs`."""
        check_is_fitted(self)
        return cost_table(self.costs, self.classes_).actions

    @property
    def colors_(self) -> np.ndarray:
        """The colour of each of `actions_` in an overlay."""
        return drawing.palette(len(self.actions_))

    @property
    def class_prior_(self) -> np.ndarray:
        """The priors in use."""
        check_is_fitted(self)
        return possible_priors(self.priors, self.classes_, self.class_count_)

    def _adopt(self, classifier: BayesClassifier) -> None:
        self.classifier_, self.n_features_in_, self._tables = classifier, 3, {}
        self.classes_, self.class_count_ = classifier.classes_, classifier.class_count_

    def _order_of(self, X: ArrayLike) -> str:
        return "".join(_named_colors(X) or self.column_order)

    def _for_each_pixel(self, X: Any, answer: Callable[[np.ndarray], np.ndarray]) -> Any:
        check_is_fitted(self)
        if _is_table(X):
            return answer(as_rgb(*_color_columns(X, self.column_order_), self._usually_bytes))
        if is_image(X):
            pixels = self._pixels(X)
            found = answer(pixels.reshape(-1, 3))
            return found.reshape(*pixels.shape[:2], *found.shape[1:])
        results = [self._for_each_pixel(self._pixels(x), answer) for x in check_images(X)]
        return np.array(results) if _is_stack(X) else results

    def _pixels(self, image: ImageSource) -> np.ndarray:
        check_is_fitted(self)
        return read_image(image, color=True, brightness=self.brightness_)

    def _decided(self, rows: np.ndarray) -> np.ndarray:
        return self._table().look_up(rows, self._threads)

    def _table(self) -> ByteTable:
        """The decisions under the present priors and costs."""
        priors, costs = self.class_prior_, cost_table(self.costs, self.classes_)
        key = priors.tobytes(), None if costs.values is None else costs.values.tobytes()
        known_key, table = self._tables.get("decisions", (None, None))
        if key != known_key:
            color_counts.check_table_size(len(costs.actions), self._levels)
            self._log_likelihoods()  # before the threads need them

            def decide(cells: slice) -> np.ndarray:
                return rule.expected_costs(self._posteriors(cells), costs).argmin(axis=1)

            parts = spans(self._levels**3, _TILE_VALUES // len(costs.actions))
            table = ByteTable(np.tile(np.arange(256)[:, None] * self._levels // 256, 3))
            with single_threaded_blas():
                table.fill(np.concatenate(parallel_map(decide, parts, self._threads)))
            self._tables["decisions"] = key, table
        return table

    def _posteriors(self, cells: slice | np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return softmax(self._log_likelihoods()[:, cells].T + np.log(self.class_prior_), axis=1)

    def _log_likelihoods(self) -> np.ndarray:
        """(classes, cells)"""
        if "likelihoods" not in self._tables:
            self.classifier_.n_jobs = self.n_jobs
            centres = color_counts.centres_of(np.arange(self._levels**3), self._levels)
            self._tables["likelihoods"] = self.classifier_.log_likelihood(centres).T
        return self._tables["likelihoods"]

    def _import_state(self, state: SavedState) -> None:
        self._usually_bytes = False
        super()._import_state(state)
        is_valid = self._levels in get_args(_Levels) and self.column_order_ in _ORDERS
        state.require(is_valid, "its colour cube is not valid")
        state.require(self.classifier_.n_features_in_ == 3, "it has no colour densities")
        self._adopt(self.classifier_)
        color_counts.check_table_size(len(self.actions_), self._levels)


def _is_table(X: object) -> bool:
    """A data frame but for one column of paths, or rows of three values and perhaps a label."""
    if is_frame(X) or issparse(X):
        return bool(X.shape[1] > 1)
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple | np.ndarray):
        return np.shape(X[0]) in ((3,), (4,))
    return isinstance(X, np.ndarray) and X.shape[1:] in ((3,), (4,))


def is_image(X: object) -> bool:
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return not _is_stack(X)
    return isinstance(X, str | os.PathLike | Image.Image)


def _is_stack(X: object) -> bool:
    return isinstance(X, np.ndarray) and (X.ndim > 3 or (X.ndim == 3 and X.shape[2] > 4))


def _named_colors(X: object) -> dict[str, str] | None:
    return color_counts.color_columns(X.columns) if is_frame(X) else None


def _color_columns(X: ArrayLike, order: str) -> tuple[ArrayLike, str]:
    """The three columns, and their order."""
    if named := _named_colors(X):
        return X[list(named.values())], "".join(named)
    return X, order


def _split_labels(X: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    if (shape_of(X) or np.asarray(X).shape)[1] != 4:
        raise InputError("Give the labels as y, or as the fourth column of the table.")
    if is_frame(X):
        names = list((_named_colors(X) or {}).values()) or list(X.columns)[:3]
        return X[names], X[next(name for name in X.columns if name not in names)]
    table = np.asarray(X)
    return table[:, :3], np.array(table[:, 3].tolist())
