"""A label for every pixel, learned from images with masks."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widemargin.decision.tables import cost_table
from widemargin.models.perceptron import MLPClassifier
from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.priors import possible_priors, prior_values
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import Costs, Priors
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, spans
from widemargin.vision.base import ImageEstimator, check_images
from widemargin.vision.near_copies import find_near_copies
from widemargin.vision.segmentation import drawing, filters, fitting, passes, sampling, scores
from widemargin.vision.segmentation.color_counts import check_table_size
from widemargin.vision.segmentation.fitting import Features
from widemargin.vision.segmentation.legend import (
    IGNORED,
    ClassNames,
    Legend,
    make_legend,
    match_legend,
)
from widemargin.vision.segmentation.mask_folders import read_mask_folder
from widemargin.vision.segmentation.masked_images import MaskedImages
from widemargin.vision.segmentation.pixel_classifier import PixelClassifier, is_image

_TILE = 1 << 15  # pixels


class HeldOut(NamedTuple):
    """What a fit saw, and a model for each image that did not learn from it, if there are such."""

    data: MaskedImages
    n_given: int
    n_copies: int
    models: Sequence["Segmenter"]


@declared
class Segmenter(ImageEstimator):
    """Learns from images and their masks to give every pixel a class.

    It tries three kinds of features, and keeps the quickest that does about as well as any on
    held-out images. "color" is a `PixelClassifier`, which is quick enough for video. "texture" is a
    perceptron on filters of several scales. "context" adds a second one, which also sees what the
    first has found nearby.

    `priors` and `costs` are as in `PixelClassifier`, and may be changed on a fitted model.

    Examples
    --------
    >>> import widemargin as wm
    >>> import numpy as np
    >>> masks = [np.tri(24, k=k, dtype=int) for k in range(-3, 3)]
    >>> colors = np.array([[90, 150, 240], [30, 160, 40]], np.uint8)
    >>> model = wm.vision.Segmenter(class_names=["sky", "grass"])
    >>> model.fit([colors[mask] for mask in masks], masks).features_
    'color'
    >>> model.predict(colors[[[0, 1]]]).tolist()
    [['sky', 'grass']]
    """

    features: Annotated[Literal["auto"] | Features, "What a pixel is judged by."] = "auto"
    _: KW_ONLY
    class_names: Annotated[ClassNames, "By a mask's value, or in the order of the values."] = None
    unlabelled: Annotated[
        Sequence[object] | None, "Values that are no class, besides the usual. [] turns those off."
    ] = None
    priors: Annotated[Priors, "None is those with the best mean IoU on held-out images."] = None
    costs: Annotated[Costs, "`costs[truth][prediction]`, as in `CostSensitiveClassifier`."] = None
    n_samples: Annotated[int, Bounds(at_least=100), "About how many pixels are drawn."] = 200_000
    max_pixels: Annotated[
        int, Bounds(at_least=1), "Images shrink by the factor that leaves the median one this many."
    ] = 400_000
    max_time: Annotated[
        float | None, Bounds(above=0), "Seconds, after which no further features are tried."
    ] = None
    random_state: shared.RandomState = 0

    classes_: np.ndarray = saved(
        "classes", "The labels, in the order of the masks' values.", read=SavedState.classes
    )
    class_count_: np.ndarray = saved("counts", "The pixels of each.", read=SavedState.shares)
    features_: Features = saved("features", "Those that were chosen.")
    scores_: dict[str, float] = fitted("The held-out mean IoU of each kind of features tried.")
    confusion_: np.ndarray = saved(
        "confusion",
        "The held-out pixels, as estimated from the sample: true classes down, answers across.",
        shape=("classes", "classes"),
    )
    scale_: float = saved("scale", "The factor by which images shrink before they are filtered.")
    _power: float = saved("power")
    # These number the classes from the commonest, so that a fit does not depend on their values.
    _stages: list[Any] = saved("stages", read=lambda state, key: state.value(key, list))
    _legend: Legend = fitted()

    def fit(self, images: Any, masks: Any = None) -> Self:
        """Learn from images and a mask for each, or from a folder with `images` and `masks`.

        Both are paths, Pillow images or arrays. A mask has a number or a colour for each class.
        """
        images, masks, names = _pairs(images, masks, held_out=False)
        self._fit(images, masks, names)
        return self

    def _fit(self, images: Any, masks: Any, names: ClassNames) -> HeldOut:
        """`names` are those of a folder's own file."""
        with self._checked_fit(), self._monitored() as monitor:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            self.brightness_ = self._measure(check_images(images))
            given = MaskedImages.of(images, masks, self.brightness_, self._threads)
            self._legend = self._legend_of(given, self.class_names or names)
            self.classes_, counts = self._legend.classes, given.counts(self._legend, self._threads)
            area = float(np.median(np.prod(given.sizes, axis=1)))
            self.scale_ = min(1.0, math.sqrt(self.max_pixels / area))
            taken = sampling.choose_images(counts, area * self.scale_**2, seed)
            data, self.class_count_ = given.take(taken), np.maximum(counts[taken].sum(0), 1.0)
            self._check_rule()
            copies = find_near_copies(data.images, self.brightness_, self._threads)
            groups = np.arange(len(data)) if copies is None else copies
            folds = sampling.image_folds(counts[taken][:, self._order], groups, seed)
            by_fold = self._learn(self._examples(data, folds, seed), seed, monitor)
        models = [] if folds is None else [by_fold.get(fold, self) for fold in folds]
        return HeldOut(data, len(given), len(data) - len(np.unique(groups)), models)

    def _legend_of(self, data: MaskedImages, names: ClassNames) -> Legend:
        given = self.unlabelled
        given = [given] if isinstance(given, str | int | np.integer) else given
        of_objects = len(names or ()) <= 2 and data.number_objects()
        legend = make_legend(data.inventory, names, given, of_objects)
        return data.without_canvas(legend) if given is None and not names else legend

    def _examples(
        self, data: MaskedImages, folds: np.ndarray | None, seed: int
    ) -> fitting.Examples:
        order, counts = self._order, self.class_count_[self._order]
        codes = np.append(np.argsort(order), IGNORED)[self._legend.codes]
        legend, chances = (
            self._legend._replace(codes=codes),
            sampling.chances_of(counts, self.n_samples),
        )

        def draw(at: int) -> sampling.Sample:
            return sampling.draw(data.pixels(at), data.codes(at, legend), chances, [seed, at])

        samples = parallel_map(draw, range(len(data)), self._threads)
        priors = None if self.priors is None else prior_values(self.priors, self.classes_)[order]
        return fitting.Examples(data.pixels, samples, counts, chances, folds, self.scale_, priors)

    def _learn(self, examples: fitting.Examples, seed: int, monitor: Monitor) -> dict[int, Self]:
        """Returns a model for each fold, which did not learn from it."""
        tried, in_time = fitting.compare(examples, self.features, seed, self._threads, monitor)
        if not in_time:
            warnings.warn(
                f"Segmenter reached its time limit, and tried nothing after {tried[-1].features}. "
                "Allow more time for a better model.",
                ConvergenceWarning,
                stacklevel=4,
            )
        chosen, ranks = fitting.choose(tried, self.features), np.argsort(self._order)
        self._stages = fitting.refit(tried, chosen, self._threads)
        self.features_, self._power = chosen.features, chosen.power
        self.scores_ = {each.features: each.score for each in tried}
        self.confusion_ = chosen.confusion[np.ix_(ranks, ranks)]
        by_fold = {fold: copy.copy(self) for fold in chosen.by_fold}
        for fold, model in by_fold.items():
            model._stages = chosen.by_fold[fold]
        return by_fold

    def _check_rule(self) -> None:
        possible_priors(self.priors, self.classes_, self.class_count_)
        check_table_size(len(cost_table(self.costs, self.classes_).actions), 1)

    def segment(self, image: ImageSource) -> np.ndarray:
        """A (height, width) mask of bytes: each pixel's place in `actions_`."""
        pixels, order = self._pixels(image), self._order
        table = cost_table(self.costs, self.classes_)
        places = np.append(order, np.arange(len(order), len(table.actions))).astype(np.uint8)
        costs = None if table.values is None else table.values[np.ix_(order, places)]
        if self.features_ == fitting.COLOR:
            return places.take(self._by_color(costs).segment(pixels))

        def decide(logs: np.ndarray) -> np.ndarray:
            risks = -logs if costs is None else softmax(logs, axis=1) @ costs
            return places[risks.argmin(axis=1)]

        return self._by_filters(pixels, decide)

    def overlay(self, image: ImageSource) -> Image.Image:
        """The image in grey, with each pixel tinted in its label's colour."""
        pixels = self._pixels(image)
        return drawing.overlay_image(pixels, self.segment(pixels), self.colors_)

    def predict(self, X: Any) -> Any:
        """The label of each pixel of an image. For a sequence of images, a list of those."""
        if not is_image(X):
            return [self.actions_[self.segment(image)] for image in check_images(X)]
        return self.actions_[self.segment(X)]

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class under `class_prior_`, along a last axis."""
        if not is_image(X):
            return [self.predict_proba(self._pixels(image)) for image in check_images(X)]
        pixels, ranks = self._pixels(X), np.argsort(self._order)
        if self.features_ == fitting.COLOR:
            return self._by_color(None).predict_proba(pixels)[..., ranks]
        return self._by_filters(pixels, lambda logs: softmax(logs, axis=1)[:, ranks])

    def score(self, images: Any, masks: Any = None) -> float:
        """The mean over the classes of intersection over union. The input is as for `fit`."""
        check_is_fitted(self)
        images, masks, names = _pairs(images, masks, held_out=True)
        data = MaskedImages.of(images, masks, self.brightness_, self._threads)
        legend = match_legend(self._legend, data.inventory, names, {})
        tally = scores.tally([self] * len(data), data, legend, self._threads)
        return scores.mean_iou(tally.confusion)

    @property
    def iou_(self) -> np.ndarray:
        """Each class's intersection over union on the held-out pixels."""
        return scores.iou_of(self.confusion_)

    @property
    def actions_(self) -> np.ndarray:
        """What a mask's numbers stand for: `classes_`, then other predictions in `costs`."""
        check_is_fitted(self)
        return cost_table(self.costs, self.classes_).actions

    @property
    def colors_(self) -> np.ndarray:
        """The colour of each of `actions_` in an overlay: that of the masks, if they had one."""
        return self._legend.colors(len(self.actions_))

    @property
    def class_prior_(self) -> np.ndarray:
        """The priors in use. With `costs`, the default is each class's share of the pixels."""
        check_is_fitted(self)
        power = self._power if self.costs is None else 1
        return possible_priors(self.priors, self.classes_, self.class_count_**power)

    @property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.class_count_, kind="stable")

    def _pixels(self, image: ImageSource) -> np.ndarray:
        check_is_fitted(self)
        return read_image(image, color=True, brightness=self.brightness_)

    def _by_color(self, costs: np.ndarray | None) -> PixelClassifier:
        [model] = self._stages
        model.priors, model.n_jobs = self.class_prior_[self._order], self.n_jobs
        rows = [] if costs is None else [dict(enumerate(row)) for row in costs.tolist()]
        model.costs = dict(enumerate(rows)) or None
        return model

    def _by_filters(
        self, pixels: np.ndarray, answer: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`answer` gets some pixels' log posteriors, up to a term for each."""
        small, counts = passes.shrunk(pixels, self.scale_), self.class_count_[self._order]
        logs = passes.log_likelihoods(small, self._stages, counts / counts.sum(), self._threads)
        with np.errstate(divide="ignore"):
            priors = np.log(self.class_prior_[self._order], dtype=np.float32)
        height, width = pixels.shape[:2]

        def tile(part: slice) -> np.ndarray:
            if small is pixels:
                return answer(logs.reshape(height * width, -1)[part] + priors)
            places = np.divmod(np.arange(part.start, part.stop), width)
            rows, columns = map(passes.moved, places, pixels.shape, small.shape)
            return answer(filters.read_at([filters.Maps(0, logs)], rows, columns) + priors)

        found = np.concatenate(parallel_map(tile, spans(height * width, _TILE), self._threads))
        return found.reshape(height, width, *found.shape[1:])

    def _export_state(self) -> dict[str, Any]:
        values = dict(zip(Legend._fields[:3], self._legend, strict=False))
        return super()._export_state() | values | {"scores": self.scores_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        count, self.scores_ = len(self.classes_), state.value("scores", dict)
        stored, shown, codes = (state.array(key, ("values",), "i") for key in Legend._fields[:3])
        self._legend = Legend(stored, shown, codes, self.classes_)
        state.require({*codes, IGNORED} == set(range(IGNORED, count)), "a class has no value")
        are_scores = all(isinstance(score, float) for score in self.scores_.values())
        is_valid = 0 < self.scale_ <= 1 and 0 <= self._power <= 1 and self.class_count_.all()
        state.require(are_scores and is_valid, "its scores, scale or priors are not valid")
        expected: list[list[tuple[type, int]]] = [[(PixelClassifier, 3)]]
        if self.features_ != fitting.COLOR:
            rest = [filters.second_width(count)] * (self.features_ == fitting.CONTEXT)
            expected = [
                [(MLPClassifier, n) for n in (first, *rest)] for first in filters.FIRST_WIDTHS
            ]
        found = [(type(each), vars(each).get("n_features_in_")) for each in self._stages]
        state.require(found in expected, "its passes do not fit its features")
        for stage in self._stages:
            state.require(np.array_equal(stage.classes_, range(count)), "a pass has other classes")
        self._check_rule()


def _pairs(images: Any, masks: Any, held_out: bool) -> tuple[Any, Any, ClassNames]:
    if masks is None and isinstance(images, str | os.PathLike):
        return read_mask_folder(images, held_out)[:3]
    if masks is None or is_image(images):
        raise InputError(
            "Give a list of images and a list of their masks, or one folder that holds both."
        )
    return images, masks, None
