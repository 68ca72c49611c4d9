"""A sliding-window object detector."""

import functools
import math
from typing import Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.models.linear.svc import LinearSVC
from widemargin.protocol.inputs import check_labels, unchanged_on_failure
from widemargin.protocol.parameters import check_flags, check_number, check_resources
from widemargin.protocol.state import SavedState
from widemargin.readers.images.decoding import (
    MAX_PIXELS,
    ImageSource,
    Size,
    measure_brightness,
    read_image,
)
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.solution import Certificate
from widemargin.vision.base import (
    brightness_state,
    check_images,
    check_size,
    map_images,
    saved_brightness,
    saved_size,
    typical_size,
    with_image_input,
)
from widemargin.vision.descriptors.hog import HOG
from widemargin.vision.detection import boxes
from widemargin.vision.detection.mining import Trainer
from widemargin.vision.detection.scanning import BLOCK, Window, level_of, padded, widths_between

BACKGROUND = "background"

_FEWEST_CELLS, _USUAL_CELLS, _MOST_CELLS = 36, 120, 4096  # in a window; Dalal and Triggs have 128
_SMALLEST = 0.7  # of the window's width, unless `min_width` is given


class Detector(BaseEstimator):
    """Finds one kind of object in images: HOG features under a linear SVM, at every place and size.

    `fit` takes crops of the object, each framed alike, and backgrounds that are free of it, which
    may be crops or whole images. It then mines the backgrounds for hard negatives. The parameters
    from `threshold` to `max_boxes` only affect detection, and may be set after fitting.

    Args:
        window: The (height, width) in pixels at which an object is described. None follows the
            crops' median shape, with about 120 cells.
        cell_size: A HOG cell's side, and the step between windows. None is 4 to 8, by the crops.
        C: The SVM's cost of the squared hinge loss.
        mirror: Whether the object's mirror image is the object too. Turn it off for lettering.
        rounds: The most rounds of hard-negative mining.
        threshold: Boxes score above this. Training pushes objects above 1 and the rest below -1.
        min_width: The narrowest object to look for, in pixels. None is 0.7 of the window's width,
            or of the crops' if that is less. Images are enlarged as needed.
        max_width: The widest. None is as wide as the image allows.
        scale_step: The ratio between the sizes that are tried.
        overlap: A box is dropped if it shares more than this part of the smaller one's area with a
            better box.
        max_boxes: The most boxes for one image.
        n_jobs: Threads. None is all the cores that this process may use.
        verbose: Show progress.

    Attributes:
        label_: The object's label in y.
        window_: The window's (height, width).
        cell_size_: Its cells' side.
        crop_size_: The crops' median (height, width), which gives the boxes their shape.
        brightness_: The scale of images that are not 8-bit.
        coef_: The weights, laid out as a row of `HOG`.
        intercept_: The score's constant.
        certificate_: Of the last SVM, on the negatives that mining kept.
        n_negatives_: How many those are.
        n_rounds_: The rounds of mining that were run.
    """

    def __init__(
        self,
        window: int | Size | None = None,
        *,
        cell_size: int | None = None,
        C: float = 0.01,
        mirror: bool = True,
        rounds: int = 5,
        threshold: float = 0.0,
        min_width: float | None = None,
        max_width: float | None = None,
        scale_step: float = 1.1,
        overlap: float = 0.5,
        max_boxes: int = 1000,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.window = window
        self.cell_size = cell_size
        self.C = C
        self.mirror = mirror
        self.rounds = rounds
        self.threshold = threshold
        self.min_width = min_width
        self.max_width = max_width
        self.scale_step = scale_step
        self.overlap = overlap
        self.max_boxes = max_boxes
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from images X. y has two labels: "background" (or 0, -1, False), and the object."""
        self._check_parameters()
        images = check_images(X)
        label, is_object = _object_rows(y, len(images))
        objects, backgrounds = (
            [images[k] for k in np.flatnonzero(m).tolist()] for m in (is_object, ~is_object)
        )
        with unchanged_on_failure(self):
            self.label_, self.crop_size_ = label, typical_size(objects, math.isqrt(MAX_PIXELS))
            self.window_, self.cell_size_ = self._choose_window()
            self.brightness_ = measure_brightness(images, thread_count(self.n_jobs))
            each = functools.partial(map_images, self)
            trainer = Trainer(
                self._window(), self.mirror, self._least_width(), self.brightness_, each
            )
            svm = LinearSVC(C=self.C, penalize_intercept=False, warm_start=True, n_jobs=self.n_jobs)
            svm, self.n_negatives_, self.n_rounds_ = trainer.train(
                svm, objects, backgrounds, self.rounds
            )
            self.coef_, self.intercept_ = svm.coef_[0].astype(np.float32), float(svm.intercept_[0])
            self.certificate_ = svm.certificate_
        return self

    def detect(self, image: ImageSource) -> np.ndarray:
        """One image's boxes, best first, as rows of x, y, width, height and score.

        They are in pixels from the top left of the upright image, and may cross its border.
        """
        check_is_fitted(self)
        self._check_parameters()
        picture = Image.fromarray(read_image(image, brightness=self.brightness_))
        window = self._window()
        weights = padded(self.coef_, window)

        def candidates(width: float) -> np.ndarray:
            level = level_of(picture, window, width)
            scores = level.scores(weights, self.intercept_)
            places = boxes.peaks(scores, self.threshold - boxes.VOTING_RANGE)
            return np.column_stack([level.boxes(*places), scores[places]])

        widths = self._widths((picture.height, picture.width))
        found = parallel_map(candidates, widths, thread_count(self.n_jobs))
        near = np.vstack([np.empty((0, 5)), *found])
        kept = boxes.suppress(near[near[:, 4] > self.threshold], self.overlap, self.max_boxes)
        return boxes.refined(kept, near)

    def predict(self, X: Any) -> list[np.ndarray]:
        """`detect` on each of a sequence of images, in threads."""
        check_is_fitted(self)
        return map_images(self, self.detect, check_images(X), "Detecting")

    def draw(self, image: ImageSource, found: np.ndarray | None = None) -> Image.Image:
        """The image with these boxes drawn on it, by default those of `detect`."""
        check_is_fitted(self)
        pixels = read_image(image, brightness=self.brightness_)
        return boxes.draw_boxes(pixels, self.detect(pixels) if found is None else found)

    def glyphs(self, *, glyph_size: int = 21) -> Image.Image:
        """A picture of the edges that count in the object's favour."""
        check_is_fitted(self)
        hog = HOG(self.window_, cell_size=self.cell_size_).fit([np.zeros(self.window_)])
        return hog.draw(self.coef_, glyph_size=glyph_size)

    def _check_parameters(self) -> None:
        check_resources(self)
        check_size("window", self.window, optional=True)
        check_number("cell_size", self.cell_size, at_least=2, integer=True, optional=True)
        check_number("C", self.C, above=0)
        check_flags(self, "mirror")
        check_number("rounds", self.rounds, at_least=0, integer=True)
        if self.threshold != -math.inf:
            check_number("threshold", self.threshold)
        check_number("min_width", self.min_width, at_least=1, optional=True)
        least = self.min_width or 1
        check_number("max_width", self.max_width, at_least=least, infinite=True, optional=True)
        check_number("scale_step", self.scale_step, at_least=1.01)
        check_number("overlap", self.overlap, at_least=0, at_most=1)
        check_number("max_boxes", self.max_boxes, at_least=1, integer=True)

    def _choose_window(self) -> tuple[Size, int]:
        given = check_size("window", self.window, optional=True)
        height, width = given or self.crop_size_
        cell = int(self.cell_size or np.clip(round(math.sqrt(height * width / _USUAL_CELLS)), 4, 8))
        cells = height * width / cell**2
        if given is None:
            cells = min(max(cells, _FEWEST_CELLS), _USUAL_CELLS)
        side = math.sqrt(height * width / cells)
        rows, columns = (max(BLOCK, round(length / side)) for length in (height, width))
        if rows * columns > _MOST_CELLS:
            raise InputError(
                f"The window would have {rows * columns:,} cells, and the limit is "
                f"{_MOST_CELLS:,}. Give a smaller window or a larger cell_size."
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
        return widths_between(
            least, min(asked, self._window().widest(image)), self.scale_step, anchor
        )

    def _export_state(self) -> dict[str, Any]:
        return {
            "label": self.label_,
            "window": self.window_,
            "cell_size": self.cell_size_,
            "crop_size": self.crop_size_,
            "coef": self.coef_,
            "intercept": self.intercept_,
            "certificate": self.certificate_,
            "n_negatives": self.n_negatives_,
            "n_rounds": self.n_rounds_,
            **brightness_state(self.brightness_),
        }

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        self.label_ = state.value("label", (str, int, float))
        self.window_, self.crop_size_ = saved_size(state, "window"), saved_size(state, "crop_size")
        self.cell_size_ = cell = state.value("cell_size", int)
        fits = cell >= 2 and all(side % cell == 0 and side >= BLOCK * cell for side in self.window_)
        state.require(fits, "a detector's window is not made of whole cells")
        self.coef_ = state.array("coef", (math.prod(self._window().shape),))
        self.intercept_ = state.value("intercept", float)
        state.require(math.isfinite(self.intercept_), "a detector's intercept is not finite")
        self.certificate_ = state.value("certificate", Certificate)
        self.n_negatives_ = state.value("n_negatives", int)
        self.n_rounds_ = state.value("n_rounds", int)
        self.brightness_ = saved_brightness(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return with_image_input(tags)


def _object_rows(y: Any, n_rows: int) -> tuple[Any, np.ndarray]:
    """The object's label, and which rows have it."""
    labels = check_labels(y, n_rows, None, None)
    names = labels.classes.tolist()
    objects = [name for name in names if name not in (0, -1) and str(name).lower() != BACKGROUND]
    if len(objects) != 1:
        raise InputError(
            f"A detector learns one kind of object from two labels, {BACKGROUND!r} and the "
            f"object's; got {str(names)[:200]}. For several kinds, train a detector for each."
        )
    return objects[0], labels.codes == names.index(objects[0])
