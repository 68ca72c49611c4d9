"""A sliding-window object detector."""

import functools
import math
from dataclasses import KW_ONLY
from typing import Annotated, Self

import numpy as np
from PIL import Image
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widemargin.models.linear.svc import LinearSVC
from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import check_labels, unchanged_on_failure
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike
from widemargin.readers.images.decoding import (
    MAX_PIXELS,
    ImageSource,
    Size,
    read_image,
)
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.solution import Certificate
from widemargin.vision.base import (
    ImageEstimator,
    check_images,
    check_size,
    saved_size,
    typical_size,
)
from widemargin.vision.descriptors.hog import HOG
from widemargin.vision.detection import boxes
from widemargin.vision.detection.mining import Miner
from widemargin.vision.detection.scanning import BLOCK, Window, level_of, padded, widths_between

BACKGROUND = "background"

_FEWEST_CELLS, _USUAL_CELLS, _MOST_CELLS = 36, 120, 4096  # in a window; Dalal and Triggs have 128
_SMALLEST = 0.7  # of the window's width, unless `min_width` is given


@declared
class Detector(ImageEstimator):
    """Finds one kind of object in images: HOG features under a linear SVM, at every place and size.

    `fit` takes crops of the object, each framed alike, and backgrounds that are free of it, which
    may be crops or whole images. It then mines the backgrounds for hard negatives. Training pushes
    the scores of objects above 1, and all others below -1.

    The parameters from `threshold` to `max_boxes` only affect detection, and may be set after
    fitting. Images are enlarged as `min_width` needs. A box is dropped if it shares more than
    `overlap` of the smaller one's area with a better box.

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
        "The (height, width) in pixels at which an object is described. None follows the crops' "
        "median shape, with about 120 cells.",
    ] = None
    _: KW_ONLY
    cell_size: Annotated[
        int | None, Bounds(at_least=2), "A HOG cell's side, and the window's step. None is 4 to 8."
    ] = None
    C: shared.Cost = 0.01
    mirror: Annotated[bool, "The mirror image is the object too. Turn it off for lettering."] = True
    rounds: Annotated[int, Bounds(at_least=0), "The most rounds of hard-negative mining."] = 5
    threshold: Annotated[float, "Boxes score above this."] = 0.0
    min_width: Annotated[
        float | None,
        Bounds(at_least=1),
        "The narrowest object, in pixels. None is 0.7 of the window's or the crops' lesser width.",
    ] = None
    max_width: Annotated[float | None, "The widest. None is as wide as the image allows."] = None
    scale_step: Annotated[float, Bounds(at_least=1.01), "The ratio between sizes tried."] = 1.1
    overlap: Annotated[float, Bounds(at_least=0, at_most=1), "The most that boxes share."] = 0.5
    max_boxes: Annotated[int, Bounds(at_least=1), "The most boxes for one image."] = 1000

    label_: str | int | float = saved("label", "The object's label in y.")
    window_: Size = saved("window", "The window's (height, width).", read=saved_size)
    cell_size_: int = saved("cell_size", "Its cells' side.")
    crop_size_: Size = saved("crop_size", "The crops' median (height, width).", read=saved_size)
    coef_: np.ndarray = saved("coef", "The weights, laid out as a row of `HOG`.", shape=(None,))
    intercept_: float = saved("intercept", "The score's constant.")
    certificate_: Certificate = saved("certificate", "Of the last SVM that was fitted.")
    n_negatives_: int = saved("n_negatives", "The negatives that mining kept for it.")
    n_rounds_: int = saved("n_rounds", "The rounds of mining that were run.")

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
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
            self.brightness_ = self._measure(images)
            miner = Miner(self, self._window(), self.mirror, self._least_width())
            svm = LinearSVC(C=self.C, penalize_intercept=False, warm_start=True, n_jobs=self.n_jobs)
            self.n_negatives_, self.n_rounds_ = miner.train(svm, objects, backgrounds, self.rounds)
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
        found = parallel_map(candidates, widths, self._threads)
        near = np.vstack([np.empty((0, 5)), *found])
        kept = boxes.suppress(near[near[:, 4] > self.threshold], self.overlap, self.max_boxes)
        return boxes.refined(kept, near)

    def predict(self, X: ArrayLike) -> list[np.ndarray]:
        """`detect` on each of a sequence of images, in threads."""
        check_is_fitted(self)
        return self._map(self.detect, check_images(X), "Detecting")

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

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        super()._import_state(state)
        cell = self.cell_size_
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
            f"object's; got {str(names)[:200]}. For several kinds, train a detector for each."
        )
    return objects[0], labels.codes == names.index(objects[0])
