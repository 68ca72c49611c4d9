"""A sliding-window object detector."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal, Self, overload

import numpy as np
from PIL import Image
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import check_labels
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike
from widemargin.readers.annotations.folder import BACKGROUND
from widemargin.readers.images.decoding import (
    MAX_PIXELS,
    ImageSource,
    Size,
    read_image,
)
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map, single_threaded_blas
from widemargin.solvers.solution import Certificate
from widemargin.vision.base import (
    ImageEstimator,
    Images,
    check_images,
    check_size,
    saved_size,
    typical_size,
)
from widemargin.vision.descriptors.backbone import Backbone
from widemargin.vision.descriptors.hog import HOG
from widemargin.vision.detection import annotated, boxes
from widemargin.vision.detection.annotations import Annotation
from widemargin.vision.detection.cascade import Cascade, parts_of
from widemargin.vision.detection.crops import CropTraining
from widemargin.vision.detection.drawing import draw_boxes
from widemargin.vision.detection.mining import STEP, Miner
from widemargin.vision.detection.proposals import Search, Settings
from widemargin.vision.detection.scanning import (
    BLOCK,
    EDGES,
    MOST_CELLS,
    Window,
    level_of,
    padded,
    widths_between,
)
from widemargin.vision.detection.scenes import Scene
from widemargin.vision.detection.scoring import MOST_BOXES, Scores, score_class

_FEWEST_CELLS, _USUAL_CELLS = 36, 120  # in a window of crops; Dalal and Triggs have 128
_SMALLEST = 0.7  # of the window's width, unless `min_width` is given
_CROP_STEP, _CROP_OVERLAP = 1.1, 0.5
_FROM_CROPS = "From crops: "


def _of_crops(key: str, help: str, **more: Any) -> Any:
    return saved(key, _FROM_CROPS + help, if_unset="omit", **more)


@declared
class Detector(ImageEstimator):
    """Finds objects in images: HOG features under a linear SVM, at every place and size.

    From images and their annotations, it learns any number of classes. Each has windows that
    propose boxes, a ridge regression that corrects them, and a kernel SVM that rescores them. A
    fifth of the images are held out to score it, and to put the best threshold at 0.

    From crops of one object, each framed alike, and backgrounds that are free of it, it learns one
    window alone. Training pushes the scores of objects above 1, and all others below -1.

    The parameters from `threshold` to `max_boxes` only affect detection, and may be set after
    fitting. Images are enlarged as `min_width` needs. A box is dropped if it shares more than
    `overlap` of the smaller one's area with a better box of its class.

    Examples
    --------
    >>> import widemargin as wm
    >>> import numpy as np
    >>> radius = np.hypot(*np.mgrid[-15.5:16, -15.5:16])
    >>> ring = np.where(abs(radius - 11) < 2, 255, 0).astype(np.uint8)
    >>> noise = list(np.random.default_rng(0).integers(0, 60, (4, 96, 96), np.uint8))
    >>> detector = wm.vision.Detector().fit([ring, *noise[1:]], ["ring", *["background"] * 3])
    >>> scene = noise[0]
    >>> scene[20:52, 40:72] = ring
    >>> x, y, width, height, score = detector.detect(scene)[0]
    >>> round(x + width / 2), round(y + height / 2)
    (56, 36)
    """

    window: Annotated[
        int | Size | None,
        functools.partial(check_size, "window"),
        "The (height, width) in pixels at which an object is described. None follows the shapes "
        "of the crops or boxes.",
    ] = None
    _: KW_ONLY
    cell_size: Annotated[
        int | None, Bounds(at_least=2), "A HOG cell's side, and the window's step. None is 4 to 8."
    ] = None
    C: shared.Cost = 0.01
    mirror: Annotated[bool, "The mirror image is the object too. Turn it off for lettering."] = True
    rounds: Annotated[int, Bounds(at_least=0), "The most rounds of hard-negative mining."] = 5
    backbone: Annotated[
        str | None, "A pretrained network for the second stage, named as for `Backbone`."
    ] = None
    threshold: Annotated[float, "Boxes score above this."] = 0.0
    min_width: Annotated[
        float | None,
        Bounds(at_least=1),
        "The narrowest object, in pixels. None follows the boxes, or is 0.7 of the window's or "
        "the crops' lesser width.",
    ] = None
    max_width: Annotated[float | None, "The widest. None follows the boxes, or is any."] = None
    scale_step: Annotated[
        float | None,
        Bounds(at_least=1.01),
        "The ratio between sizes tried. None is 1.19, or 1.1 after crops.",
    ] = None
    overlap: Annotated[
        float | None,
        Bounds(at_least=0, at_most=1),
        "The most that boxes share. None is 0.5 after crops. After annotations, it is half of "
        "their union, and a box that lies within a better one loses some score.",
    ] = None
    max_boxes: Annotated[int, Bounds(at_least=1), "The most boxes for one image."] = 1000

    classes_: np.ndarray = fitted("The labels of the objects, as text.")
    held_out_: Scores = fitted("From annotations: `ap50`, `ap` and `classes`. It is not saved.")
    _cascades: list[Cascade] = fitted()
    _color: bool = saved("color", if_unset="omit")

    label_: str | int | float = _of_crops("label", "the object's label in y.")
    window_: Size = _of_crops("window", "the window's (height, width).", read=saved_size)
    cell_size_: int = _of_crops("cell_size", "its cells' side.")
    crop_size_: Size = _of_crops("crop_size", "their median (height, width).", read=saved_size)
    coef_: np.ndarray = _of_crops("coef", "the weights, as a row of `HOG`.", shape=(None,))
    intercept_: float = _of_crops("intercept", "the score's constant.")
    certificate_: Certificate = _of_crops("certificate", "of the last SVM that was fitted.")
    n_negatives_: int = _of_crops("n_negatives", "the negatives that mining kept for it.")
    n_rounds_: int = _of_crops("n_rounds", "the rounds of mining that were run.")

    def fit(self, X: ArrayLike, y: ArrayLike | Sequence[Annotation]) -> Self:
        """Learn from images X, and an `Annotation` of each.

        For crops, y has two labels: "background" (or 0, -1, False), and the object's.
        """
        with self._checked_fit():
            images = check_images(X)
            self._forget(*self._fitted_fields)
            self.brightness_ = self._measure(images)
            if isinstance(y, Sequence | np.ndarray) and any(map(_is_no_label, y)):
                self._fit_annotated(images, _checked_annotations(y, len(images)))
            else:
                self._fit_crops(images, y)
        return self

    @overload
    def detect(self, image: ImageSource) -> np.ndarray: ...
    @overload
    def detect(
        self, image: ImageSource, *, return_labels: Literal[True]
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def detect(self, image: ImageSource, *, return_labels: bool = False) -> Any:
        """One image's boxes, best first, as rows of x, y, width, height and score.

        They are in pixels from the top left of the upright image. After training on crops, they
        may cross its border. `return_labels` returns the boxes and an array of their classes.
        """
        by_class = self._by_class(image, self.threshold)
        found, labels = np.vstack(by_class), self.classes_.repeat(list(map(len, by_class)))
        best = np.argsort(-found[:, 4], kind="stable")[: self.max_boxes]
        return (found[best], labels[best]) if return_labels else found[best]

    def predict(self, X: ArrayLike) -> list[np.ndarray]:
        """`detect` on each of a sequence of images, in threads."""
        check_is_fitted(self)
        return self._map(self.detect, check_images(X), "Detecting")

    def evaluate(self, X: ArrayLike, y: Sequence[Annotation]) -> Scores:
        """Average precision as COCO defines it, whatever the threshold.

        The result has `ap50`, at an overlap of 0.5, and `ap`, the mean over overlaps up to 0.95.
        Its `classes` has the same for each label. A class that the detector lacks scores 0.
        """
        check_is_fitted(self)
        images, known = check_images(X), self.classes_.tolist()
        truths = _checked_annotations(y, len(images))

        def best(image: ImageSource) -> dict[str, np.ndarray]:
            by_class = zip(known, self._by_class(image, -math.inf), strict=True)
            return {label: found[:MOST_BOXES].copy() for label, found in by_class}

        found, scores = self._map(best, images, "Detecting"), {}
        for label in sorted(
            {*known, *(label for each in truths for label in each.labels.tolist())}
        ):
            own = {place: each.get(label, np.empty((0, 5))) for place, each in enumerate(found)}
            scores[label] = score_class(own, [each.only(label) for each in truths])
        return Scores(len(images), scores)

    def draw(
        self, image: ImageSource, found: np.ndarray | None = None, labels: ArrayLike | None = None
    ) -> Image.Image:
        """The image with these boxes and labels drawn on it, by default those of `detect`."""
        check_is_fitted(self)
        pixels = read_image(image, brightness=self.brightness_)
        if found is None:
            found, labels = self.detect(pixels, return_labels=True)
        found = np.reshape(found, (-1, 5))
        texts, colors = [f"{score:.2f}" for score in found[:, 4]], [0] * len(found)
        if labels is not None and len(self.classes_) > 1:
            texts = [f"{label} {text}" for label, text in zip(labels, texts, strict=True)]
            colors = np.searchsorted(self.classes_, np.asarray(labels, str)).tolist()
        return draw_boxes(pixels, found[:, :4], texts, colors)

    def glyphs(self, *, glyph_size: int = 21) -> Image.Image:
        """A picture of the edges that count in an object's favour, for each window in turn."""
        check_is_fitted(self)
        drawn = []
        for _, window, coef in self._windows():
            hog = HOG(window.size, cell_size=window.cell_size).fit([np.zeros(window.size)])
            edges = coef.reshape(window.shape)[..., :EDGES].ravel()
            drawn.append(hog.draw(edges, glyph_size=glyph_size))
        lefts = np.cumsum([0, *(each.width + glyph_size for each in drawn)]).tolist()
        picture = Image.new(drawn[0].mode, (lefts[-1] - glyph_size, max(x.height for x in drawn)))
        for each, left in zip(drawn, lefts, strict=False):
            picture.paste(each, (left, 0))
        return picture

    def _fit_annotated(self, images: Images, annotations: list[Annotation]) -> None:
        window = check_size("window", self.window)
        settings = Settings(window, self.cell_size, self.C, self.mirror, self.rounds)
        network = Backbone(self.backbone, n_jobs=1).fit(images[:1]) if self.backbone else None
        trained = annotated.train(self, images, annotations, settings, network)
        cascades, self._color, self.held_out_ = trained
        self.classes_, self._cascades = np.array(list(cascades)), list(cascades.values())

    def _fit_crops(self, images: Images, y: ArrayLike) -> None:
        if self.backbone:
            raise InputError(
                "A backbone needs annotated images, since crops train no second stage."
            )
        self.label_, is_object = _object_rows(y, len(images))
        objects, backgrounds = (
            [images[k] for k in np.flatnonzero(m).tolist()] for m in (is_object, ~is_object)
        )
        self.crop_size_ = typical_size(objects, math.isqrt(MAX_PIXELS))
        self.window_, self.cell_size_ = self._choose_window()
        miner = Miner(self._window(), self.mirror, self.C, self.n_jobs)
        training = CropTraining(self, miner, self._least_width())
        self.n_rounds_, svm = training.run(objects, backgrounds, self.rounds), miner.svm
        self.coef_, self.intercept_ = svm.coef_[0].astype(np.float32), float(svm.intercept_[0])
        self.certificate_, self.n_negatives_ = svm.certificate_, len(miner.negatives)
        self.classes_, self._cascades = np.array([str(self.label_)]), []

    def _by_class(self, image: ImageSource, threshold: float) -> list[np.ndarray]:
        check_is_fitted(self)
        self._check_parameters()
        if not self._cascades:
            return [self._scan(image, threshold)]
        scene = Scene(read_image(image, color=self._color, brightness=self.brightness_))
        search = Search(self.min_width, self.max_width, self.scale_step or STEP, self.max_boxes)

        def find(cascade: Cascade) -> np.ndarray:
            found = cascade.find(scene, search, self.overlap)
            return found[found[:, 4] > threshold]

        with single_threaded_blas():
            return parallel_map(find, self._cascades, self._threads)

    def _scan(self, image: ImageSource, threshold: float) -> np.ndarray:
        """With the one window that crops train."""
        picture = Image.fromarray(read_image(image, brightness=self.brightness_))
        window = self._window()
        weights = padded(self.coef_, window)

        def candidates(width: float) -> np.ndarray:
            level = level_of(picture, window, width)
            scores = level.scores(weights, self.intercept_)
            places = boxes.peaks(scores, threshold - boxes.VOTING_RANGE)
            return np.column_stack([level.boxes(*places), scores[places]])

        widths = self._widths((picture.height, picture.width))
        near = np.vstack([np.empty((0, 5)), *parallel_map(candidates, widths, self._threads)])
        overlap = _CROP_OVERLAP if self.overlap is None else self.overlap
        kept = boxes.suppress(near[near[:, 4] > threshold], overlap, self.max_boxes)
        return boxes.refined(kept, near)

    def _windows(self) -> list[tuple[str, Window, np.ndarray]]:
        """Each with its class and its weights."""
        labels = self.classes_.tolist()
        return [
            (label, template.window, template.coef)
            for label, cascade in zip(labels, self._cascades, strict=False)
            for template in cascade.finder.templates
        ] or [(labels[0], self._window(), self.coef_)]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.threshold != -math.inf:
            check_number("threshold", self.threshold)
        least = self.min_width or 1
        check_number("max_width", self.max_width, at_least=least, infinite=True, optional=True)

    def _choose_window(self) -> tuple[Size, int]:
        given = check_size("window", self.window)
        height, width = given or self.crop_size_
        cell = int(self.cell_size or np.clip(round(math.sqrt(height * width / _USUAL_CELLS)), 4, 8))
        cells = height * width / cell**2
        if given is None:
            cells = min(max(cells, _FEWEST_CELLS), _USUAL_CELLS)
        side = math.sqrt(height * width / cells)
        rows, columns = (max(BLOCK, round(length / side)) for length in (height, width))
        if rows * columns > MOST_CELLS:
            raise InputError(
                f"The window would have {rows * columns:,} cells, and the limit is "
                f"{MOST_CELLS:,}. Give a smaller window or a larger cell_size."
            )
        return (rows * cell, columns * cell), cell

    def _window(self) -> Window:
        rows, columns = (side // self.cell_size_ for side in self.window_)
        return Window((rows, columns), self.cell_size_, self.crop_size_)

    def _least_width(self) -> float:
        return _SMALLEST * min(self.window_[1], self.crop_size_[1])

    def _widths(self, image: Size) -> list[float]:
        """A given bound is itself tried; otherwise the crops' own width is."""
        asked = self.max_width or math.inf
        least = self.min_width or min(self._least_width(), asked)
        anchor = self.min_width or (asked if asked < math.inf else self.crop_size_[1])
        most = min(asked, self._window().widest(image))
        return widths_between(least, most, self.scale_step or _CROP_STEP, anchor)

    def _export_state(self) -> dict[str, Any]:
        cascades = [cascade.export() for cascade in self._cascades]
        more = {"classes": self.classes_.tolist(), "cascades": cascades} if cascades else {}
        return super()._export_state() | more

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        super()._import_state(state)
        if "cascades" in state:
            self.classes_, self._color = (
                np.array(state.texts("classes")),
                state.value("color", bool),
            )
            self._cascades = list(map(Cascade.restore, parts_of(state, "cascades")))
            state.require(len(self.classes_) == len(self._cascades), "a class has no cascade")
            return
        for field in self._fitted_fields.values():
            is_missing = field.help.startswith(_FROM_CROPS) and state.lacks(str(field.key))
            state.require(not is_missing, f"{field.key} is missing")
        self.classes_, self._cascades, cell = np.array([str(self.label_)]), [], self.cell_size_
        fits = cell >= 2 and all(side % cell == 0 and side >= BLOCK * cell for side in self.window_)
        state.require(fits, "a detector's window is not made of whole cells")
        state.require(len(self.coef_) == math.prod(self._window().shape), "coef has a wrong shape")
        state.require(math.isfinite(self.intercept_), "a detector's intercept is not finite")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _object_rows(y: ArrayLike, n_rows: int) -> tuple[str | float, np.ndarray]:
    """The object's label, and which rows have it."""
    labels = check_labels(y, n_rows, None, None)
    names = labels.classes.tolist()
    objects = [name for name in names if name not in (0, -1) and str(name).lower() != BACKGROUND]
    if len(objects) != 1:
        raise InputError(
            f"A detector learns one kind of object from two labels, {BACKGROUND!r} and the "
            f"object's; got {str(names)[:200]}. For several kinds, give annotated images."
        )
    return objects[0], labels.codes == names.index(objects[0])


def _is_no_label(target: Any) -> bool:
    return isinstance(target, Annotation | dict) or np.ndim(target) > 1


def _checked_annotations(y: Any, n_images: int) -> list[Annotation]:
    if len(y) != n_images or not all(isinstance(each, Annotation) for each in y):
        raise InputError(
            f"y must hold an Annotation for each of the {n_images:,} images. For an image without "
            "objects, give Annotation([])."
        )
    return list(y)
