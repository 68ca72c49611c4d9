"""A label for every pixel, from its colour alone."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from PIL import Image
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.decision import rule
from widemargin.decision.scoring import mean_cost
from widemargin.decision.tables import cost_table
from widemargin.models.bayes.classifier import BayesClassifier
from widemargin.models.bayes.lookup import ByteTable
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_choice, check_resources
from widemargin.protocol.priors import possible_priors
from widemargin.protocol.state import SavedState
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import ImageSource, measure_brightness, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import parallel_map, single_threaded_blas, spans
from widemargin.vision.base import (
    brightness_state,
    check_images,
    saved_brightness,
    with_image_input,
)
from widemargin.vision.folders import load_image_folder
from widemargin.vision.segmentation import color_counts, masks
from widemargin.vision.segmentation.color_counts import ColorCounts, as_rgb, is_path

_ORDERS = tuple(map("".join, itertools.permutations("rgb")))
_LEVELS = (4, 8, 16, 32, 64, 128)
_FOR_THE_DENSITY = ("density", "covariance", "n_components", "bins", "bandwidth", "random_state")
_RESOURCES = ("max_time", "n_jobs", "verbose")
_TILE_VALUES = 1 << 16


class PixelClassifier(ClassifierMixin, BaseEstimator):
    """Learns each class's colours, and gives every pixel the label of least expected cost.

    The decision for each cell of the colour cube is kept in a table, so the time for a frame does
    not depend on the density. `priors` and `costs` may be changed on a fitted model.

    Args:
        density: "mixture", "histogram", "gaussian" or "kde", as in `BayesClassifier`.
        priors: None for each class's share of the training pixels, "uniform", or shares in the
            order of `classes_` or by label. A prior of 0 switches a class off.
        costs: `costs[truth][prediction]`, as in `CostSensitiveClassifier`.
        levels: The cells of the colour cube on each side: a power of two from 4 to 128.
        column_order: The order of a table's columns, such as "bgr", if their names do not tell.
            An image is always RGB.
        covariance, n_components, bins, bandwidth, max_time, random_state: As in `BayesClassifier`.
        n_jobs: Threads. By default, all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        actions_: What a mask's numbers stand for: `classes_`, then other predictions in `costs`.
        colors_: The colour of each of those in an overlay.
        class_prior_: The priors in use.
        class_count_: The training pixels of each class.
        brightness_: The scale of images that are not 8-bit.
        classifier_: The `BayesClassifier` with the densities.
    """

    _usually_bytes = False

    def __init__(
        self,
        density: str = "mixture",
        priors: Any = None,
        costs: Any = None,
        *,
        levels: int = 64,
        column_order: str = "rgb",
        covariance: str = "full",
        n_components: int | str = "auto",
        bins: int | str = "auto",
        bandwidth: Any = "auto",
        max_time: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.density = density
        self.priors = priors
        self.costs = costs
        self.levels = levels
        self.column_order = column_order
        self.covariance = covariance
        self.n_components = n_components
        self.bins = bins
        self.bandwidth = bandwidth
        self.max_time = max_time
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a folder of class folders, from patches and their labels, or from a table.

        A table has three colour columns, from 0 to 255 or floats from 0 to 1. Without y, its one
        other column holds the labels. Transparent pixels of a patch are left out.
        """
        if is_path(X):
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

    def _note_scale(self, X: Any) -> None:
        """Whether the training table went from 0 to 255, for later rows that do not show it."""
        values = _color_columns(X, "rgb")[0]
        values = values.toarray() if sp.issparse(values) else values
        self._usually_bytes = bool(np.asarray(values, np.float64).max() > 1)

    def _measure(self, X: Any) -> Brightness:
        check_resources(self)
        if _is_table(X):
            return Brightness()
        return measure_brightness(check_images(X), thread_count(self.n_jobs))

    def _count(
        self, X: Any, y: Any, brightness: Brightness, sample_weight: Any = None
    ) -> ColorCounts:
        """The first half of `fit`: each class's distinct colours, and their weights."""
        check_choice("levels", self.levels, _LEVELS)
        check_choice("column_order", self.column_order, _ORDERS)
        if not _is_table(X):
            threads = thread_count(self.n_jobs)
            return color_counts.count_patches(X, y, sample_weight, self.levels, brightness, threads)
        X, y = (X, y) if y is not None else _split_labels(X)
        rows = as_rgb(*_color_columns(X, self.column_order))
        return color_counts.count_rows(rows, y, sample_weight, self.levels)

    def _fit_counts(
        self, counts: ColorCounts, brightness: Brightness, column_order: str | None = None
    ) -> Self:
        """The second half of `fit`."""
        options = {name: getattr(self, name) for name in (*_FOR_THE_DENSITY, *_RESOURCES)}
        with unchanged_on_failure(self):
            classifier = BayesClassifier(**options).fit(*counts)
            self._adopt(classifier, self.levels, column_order or self.column_order)
            self.brightness_ = brightness
            self.__dict__.pop("feature_names_in_", None)
            self._table()
        return self

    def segment(self, image: ImageSource) -> np.ndarray:
        """A (height, width) mask of bytes: each pixel's place in `actions_`."""
        pixels = self._pixels(image)
        return self._decided(pixels.reshape(-1, 3)).astype(np.uint8).reshape(pixels.shape[:2])

    def overlay(self, image: ImageSource) -> Image.Image:
        """The image in grey, with each pixel tinted in its label's colour."""
        pixels = self._pixels(image)
        return masks.overlay_image(pixels, self.segment(pixels), self.colors_)

    def predict(self, X: Any) -> Any:
        """A label for each row of a table, or for each pixel of an image or of a list of them."""
        actions = self.actions_
        return self._for_each_pixel(X, lambda rows: actions.take(self._decided(rows)))

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, along a last axis. X is as for `predict`."""
        return self._for_each_pixel(
            X, lambda rows: self._posteriors(color_counts.cells_of(rows, self._levels))
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows or pixels labelled rightly. An image's y is one label, or a map."""
        found = self.predict(X)
        if _is_table(X):
            return 1 - mean_cost(y, found, self.classes_, None, sample_weight)
        found, y = ([found], [y]) if _is_image(X) else (found, y)
        shares = [np.mean(own == truth) for own, truth in zip(found, y, strict=True)]
        sizes = np.array([own.size for own in found])
        return float(np.average(shares, 0, sizes * (1 if sample_weight is None else sample_weight)))

    @property
    def actions_(self) -> np.ndarray:
        check_is_fitted(self)
        return cost_table(self.costs, self.classes_).actions

    @property
    def colors_(self) -> np.ndarray:
        return masks.palette(len(self.actions_))

    @property
    def class_prior_(self) -> np.ndarray:
        check_is_fitted(self)
        return possible_priors(self.priors, self.classes_, self.class_count_)

    def _adopt(self, classifier: BayesClassifier, levels: int, column_order: str) -> None:
        self.classifier_, self.column_order_, self._levels = classifier, column_order, levels
        self.classes_, self.class_count_ = classifier.classes_, classifier.class_count_
        self.n_features_in_, self._usually_bytes = 3, False
        self._made: dict[Any, Any] = {}  # tables, which are made on first use and never saved

    def _order_of(self, X: Any) -> str:
        return "".join(color_counts.color_columns(getattr(X, "columns", ())) or self.column_order)

    def _for_each_pixel(self, X: Any, answer: Callable[[np.ndarray], np.ndarray]) -> Any:
        check_is_fitted(self)
        if _is_table(X):
            return answer(as_rgb(*_color_columns(X, self.column_order_), self._usually_bytes))
        if _is_image(X):
            pixels = self._pixels(X)
            found = answer(pixels.reshape(-1, 3))
            return found.reshape(*pixels.shape[:2], *found.shape[1:])
        results = [self._for_each_pixel(self._pixels(x), answer) for x in check_images(X)]
        return np.array(results) if _is_stack(X) else results

    def _pixels(self, image: ImageSource) -> np.ndarray:
        check_is_fitted(self)
        return read_image(image, color=True, brightness=self.brightness_)

    def _decided(self, rows: np.ndarray) -> np.ndarray:
        return self._table().look_up(rows, thread_count(self.n_jobs))

    def _table(self) -> ByteTable:
        """The decisions under the present priors and costs."""
        priors, costs = self.class_prior_, cost_table(self.costs, self.classes_)
        key = priors.tobytes(), None if costs.values is None else costs.values.tobytes()
        known_key, table = self._made.get("decisions", (None, None))
        if key != known_key:
            color_counts.check_table_size(len(costs.actions), self._levels)
            self._log_likelihoods()  # before the threads need them

            def decide(cells: slice) -> np.ndarray:
                return rule.expected_costs(self._posteriors(cells), costs).argmin(axis=1)

            parts = spans(self._levels**3, _TILE_VALUES // len(costs.actions))
            table = ByteTable(np.tile(np.arange(256)[:, None] * self._levels // 256, 3))
            with single_threaded_blas():
                table.fill(np.concatenate(parallel_map(decide, parts, thread_count(self.n_jobs))))
            self._made["decisions"] = key, table
        return table

    def _posteriors(self, cells: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return softmax(self._log_likelihoods()[:, cells].T + np.log(self.class_prior_), axis=1)

    def _log_likelihoods(self) -> np.ndarray:
        """(classes, cells)"""
        if "likelihoods" not in self._made:
            self.classifier_.n_jobs = self.n_jobs
            centres = color_counts.centres_of(np.arange(self._levels**3), self._levels)
            self._made["likelihoods"] = self.classifier_.log_likelihood(centres).T
        return self._made["likelihoods"]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_made": {}} if "_made" in state else state

    def __sklearn_tags__(self) -> Any:
        return with_image_input(super().__sklearn_tags__())

    def _export_state(self) -> dict[str, Any]:
        return {
            "classifier": self.classifier_,
            "levels": self._levels,
            "column_order": self.column_order_,
            "usually_bytes": self._usually_bytes,
            **brightness_state(self.brightness_),
        }

    def _import_state(self, state: SavedState) -> None:
        classifier = state.value("classifier", BayesClassifier)
        state.require(getattr(classifier, "n_features_in_", 0) == 3, "it has no colour densities")
        levels, order = state.value("levels", int), state.value("column_order", str)
        state.require(levels in _LEVELS and order in _ORDERS, "its colour cube is not valid")
        self._adopt(classifier, levels, order)
        self.brightness_ = saved_brightness(state)
        self._usually_bytes = "usually_bytes" in state and state.value("usually_bytes", bool)
        color_counts.check_table_size(len(self.actions_), levels)


def _is_table(X: Any) -> bool:
    """A data frame but for one column of paths, or rows of three values and perhaps a label."""
    if hasattr(X, "columns") or sp.issparse(X):
        return bool(X.shape[1] > 1)
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple | np.ndarray):
        return np.shape(X[0]) in ((3,), (4,))
    return isinstance(X, np.ndarray) and X.shape[1:] in ((3,), (4,))


def _is_image(X: Any) -> bool:
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return not _is_stack(X)
    return is_path(X) or isinstance(X, Image.Image)


def _is_stack(X: Any) -> bool:
    return isinstance(X, np.ndarray) and (X.ndim > 3 or (X.ndim == 3 and X.shape[2] > 4))


def _color_columns(X: Any, order: str) -> tuple[Any, str]:
    """The three columns, and their order."""
    if named := color_counts.color_columns(getattr(X, "columns", ())):
        return X[list(named.values())], "".join(named)
    return X, order


def _split_labels(X: Any) -> tuple[Any, Any]:
    if np.shape(X)[1] != 4:
        raise InputError("Give the labels as y, or as the fourth column of the table.")
    if hasattr(X, "columns"):
        names = list((color_counts.color_columns(X.columns) or {}).values()) or list(X.columns)[:3]
        return X[names], X[next(name for name in X.columns if name not in names)]
    table = np.asarray(X)
    return table[:, :3], np.array(table[:, 3].tolist())
