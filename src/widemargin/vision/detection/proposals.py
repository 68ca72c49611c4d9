"""The first stage: linear windows, one for each shape of a class, that propose where it may be."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from widemargin.protocol.state import SavedState
from widemargin.readers.images.decoding import Size
from widemargin.runtime.errors import InputError
from widemargin.vision.base import saved_size
from widemargin.vision.detection import boxes
from widemargin.vision.detection.mining import STEP, Miner, Negatives, joined
from widemargin.vision.detection.scanning import (
    MOST_CELLS,
    Window,
    padded,
    tints_of,
    widths_between,
)
from widemargin.vision.detection.scenes import Scene, Scenes, is_clear

_MOST_SHAPES, _FEWEST_OF_SHAPE = 3, 8
_SHAPE_RATIO, _MOST_MISFITS = 1.6, 0.1  # at most this share of boxes is so far from its window's
_FEWEST_CELLS, _USUAL_CELLS = 25, 64  # over the object
_MOST_ENLARGED = 2  # unless the training boxes were as small
_SPARE = 1.2  # the sizes searched go this far past those of the boxes
_MOST_OBJECTS, _MOST_IMAGES = 800, 300
_FIRST_NEGATIVES, _IMAGES_PER_ROUND, _NEW_PER_ROUND = 1000, 30, 1500
_NEGATIVE_IOU = 0.3
# An image's best `_USUAL` boxes are proposed if they score above `_FLOOR`, and all above `_LIKELY`.
_USUAL, _FLOOR, _LIKELY = 50, -1.2, -0.5
_MOST_PROPOSALS, _PROPOSAL_IOU = 1000, 0.55
_PEAKS = 10  # windows that are kept for each proposal, until suppression


class Search(NamedTuple):
    """The widths to try. A bound that is None comes from the training boxes."""

    least: float | None = None
    most: float | None = None
    step: float = STEP
    most_boxes: int = 1000


@dataclass(frozen=True)
class Template:
    """A window with its weights.

    Attributes:
        ranges: The least and the most width of its objects: a row in pixels, and a row in shares
            of the square root of the image's area.
    """

    window: Window
    coef: np.ndarray
    intercept: float
    ranges: np.ndarray

    def scan(self, scene: Scene, search: Search) -> np.ndarray:
        weights, found = padded(self.coef, self.window), [np.empty((0, 5))]
        for width in _widths(scene, self.window, self.ranges, search):
            level = scene.level(self.window, width)
            scores = level.scores(weights, self.intercept)
            places = boxes.peaks(scores, _FLOOR)
            found.append(np.column_stack([level.boxes(*places), scores[places]]))
        return np.vstack(found)

    def export(self) -> dict[str, Any]:
        return vars(self) | {"window": self.window.inner, "cell_size": self.window.cell_size}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        inner, cell = saved_size(state, "window"), state.value("cell_size", int)
        state.require(2 <= cell <= 1024 and math.prod(inner) <= MOST_CELLS, "a window is too large")
        window, intercept = _window(inner, cell), state.value("intercept", float)
        ranges = state.array("ranges", (2, 2))
        state.require(ranges.min() > 0 and math.isfinite(intercept), "a window is damaged")
        return cls(window, state.array("coef", (math.prod(window.shape),)), intercept, ranges)


def propose(templates: list[Template], scene: Scene, search: Search) -> np.ndarray:
    """The best boxes with their scores, of which several may lie on one object."""
    found = np.vstack([template.scan(scene, search) for template in templates])
    best = np.argsort(-found[:, 4], kind="stable")
    found = found[best[: max(_PEAKS * _USUAL, np.count_nonzero(found[:, 4] > _LIKELY))]]
    found = boxes.suppress(found, 1, max(_MOST_PROPOSALS, search.most_boxes), iou=_PROPOSAL_IOU)
    return found[: max(_USUAL, np.count_nonzero(found[:, 4] > _LIKELY))]


class Settings(NamedTuple):
    """The detector's parameters that shape the training."""

    window: Size | None
    cell_size: int | None
    C: float
    mirror: bool
    rounds: int


def train_templates(scenes: Scenes, settings: Settings) -> list[Template]:
    sides = scenes.all_objects()[:, 2:]
    shapes = _shapes(sides, settings.window)
    nearest = _nearest(sides, shapes)
    windows = [_fitting_window(sides[nearest == k], settings) for k in range(len(shapes))]
    miners = [Miner(each, settings.mirror, settings.C, scenes.owner.n_jobs) for each in windows]
    ranges = [_ranges(scenes, window, shapes, number) for number, window in enumerate(windows)]
    for number, miner in enumerate(miners):
        _first_fit(scenes, miner, shapes, number)
    for count in range(1, settings.rounds + 1):
        places = scenes.sample(_IMAGES_PER_ROUND, count)
        quota = _NEW_PER_ROUND // len(places)

        def hardest(place: int, scene: Scene, quota: int = quota) -> list[Negatives]:
            return [
                miner.hardest(
                    place,
                    (
                        (w, scene.level(miner.window, w))
                        for w in _widths(scene, miner.window, own, Search())
                    ),
                    quota,
                    lambda each: is_clear(each, scenes.truths[place], _NEGATIVE_IOU),
                )
                for miner, own in zip(miners, ranges, strict=True)
            ]

        found = zip(*scenes.map(hardest, places, f"hard negatives, round {count}"), strict=True)
        settled = [miner.learn(joined(own)) for miner, own in zip(miners, found, strict=True)]
        if all(settled):
            break
    return [
        Template(each.window, each.svm.coef_[0].astype("f4"), float(each.svm.intercept_[0]), own)
        for each, own in zip(miners, ranges, strict=True)
    ]


def _shapes(sides: np.ndarray, given: Size | None) -> np.ndarray:
    """The logarithms of the fewest ratios of width to height that suit nearly all the boxes."""
    ratios = np.log(sides[:, 0] / sides[:, 1])
    shapes = np.median(ratios, keepdims=True)
    for count in range(2, 2 if given else _MOST_SHAPES + 1):
        misfits = abs(ratios - shapes[_nearest(sides, shapes)]) > math.log(_SHAPE_RATIO)
        if misfits.mean() <= _MOST_MISFITS:
            break
        more = np.linspace(np.quantile(ratios, 0.05), np.quantile(ratios, 0.95), count)
        for _ in range(10):  # k-medians
            nearest = _nearest(sides, more)
            more = np.array([np.median(ratios[nearest == k]) for k in np.unique(nearest)])
        if np.bincount(_nearest(sides, more), minlength=count).min() >= _FEWEST_OF_SHAPE:
            shapes = more
    return shapes


def _nearest(sides: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    return abs(np.log(sides[:, :1] / sides[:, 1:]) - shapes).argmin(axis=1)


def _fitting_window(sides: np.ndarray, settings: Settings) -> Window:
    """Small objects get few cells, since enlarging the image adds time and no detail."""
    small = np.quantile(sides.prod(axis=1), 0.1)
    cells = np.clip(small / 6**2, _FEWEST_CELLS, _USUAL_CELLS)
    cell = settings.cell_size or int(np.clip(round(math.sqrt(small / cells)), 4, 6))
    width = math.sqrt(cells * np.median(sides[:, 0] / sides[:, 1]))
    grid = np.divide(settings.window, cell) if settings.window else (cells / width, width)
    rows, columns = (int(np.clip(round(side), 2, math.isqrt(MOST_CELLS))) for side in grid)
    return _window((rows, columns), cell)


def _window(inner: Size, cell: int) -> Window:
    rows, columns = inner[0] + 2, inner[1] + 2
    return Window((rows, columns), cell, (rows * cell, columns * cell), context=1, tinted=True)


def _ranges(scenes: Scenes, window: Window, shapes: np.ndarray, number: int) -> np.ndarray:
    """A template's `ranges`. A few tiny boxes would make every scan slow."""
    widths = [_framed(scenes.objects(p), window, shapes, number)[:, 2] for p in scenes.places]
    sides = [math.sqrt(math.prod(scenes.sizes[place])) for place in scenes.places]
    both = [np.concatenate(widths), np.concatenate(list(map(np.divide, widths, sides)))]
    return np.quantile(both, [0.01, 1], axis=1).T * [1 / _SPARE, _SPARE]


def _first_fit(scenes: Scenes, miner: Miner, shapes: np.ndarray, number: int) -> None:
    """On the objects, as they are and as a scan would meet them, and on boxes at random."""
    window = miner.window
    framed = {p: _framed(scenes.objects(p), window, shapes, number) for p in scenes.places.tolist()}
    order = scenes.sample(len(framed))
    places = sorted(order, key=lambda place: not len(framed[place]))[:_MOST_IMAGES]
    sides = np.vstack([framed[place] for place in places])[:, 2:]

    def rows(place: int, scene: Scene) -> tuple[list[np.ndarray], Negatives]:
        random, objects = np.random.default_rng(place), framed[place]
        objects = objects[random.random(len(objects)) < _MOST_OBJECTS / len(sides)]
        off = random.uniform(-0.5, 0.5, (len(objects), 3)) / (*window.inner[::-1], 6)
        objects = np.vstack([objects, boxes.moved(objects, off[:, [0, 1, 2, 2]])])
        count = min(_FIRST_NEGATIVES // len(places), 100)
        others = boxes.around(random.random((count, 2)) * scene.size, random.choice(sides, count))
        others = others[is_clear(others, scenes.truths[place], _NEGATIVE_IOU)]
        negatives = {(place, 0.0, k, 0): _row(miner, scene, box) for k, box in enumerate(others)}
        return [_row(miner, scene, box) for box in objects], negatives

    positives, negatives = zip(*scenes.map(rows, places, "objects"), strict=True)
    if not any(negatives):
        raise InputError(
            f"The boxes of {scenes.label!r} cover their images, which leaves nothing to tell them "
            "from. Add images without any."
        )
    miner.positives += [row for own in positives for row in own]
    miner.learn(joined(negatives))


def _framed(objects: np.ndarray, window: Window, shapes: np.ndarray, number: int) -> np.ndarray:
    """The objects of one shape, each as a box of its own area and of the window's proportions."""
    objects = objects[_nearest(objects[:, 2:], shapes) == number]
    cells = np.sqrt(boxes.areas(objects) / math.prod(window.inner))
    return boxes.around(boxes.centres(objects), np.outer(cells, window.inner[::-1]))


def _row(miner: Miner, scene: Scene, box: np.ndarray) -> np.ndarray:
    """The window around a box as a scan meets it, with empty cells past the image's border."""
    window = miner.window
    pitch = box[2] / window.inner[1]
    start = box[:2] - window.context * pitch
    frame = np.array([[*start, *np.multiply(window.grid[::-1], pitch)]])
    cells = window.crop_cells(scene.cut(frame, window.size)[0])
    tints = tints_of(scene.cut(frame, window.grid)[0])
    x, y = (start[axis] + pitch * (np.arange(window.grid[1 - axis]) + 0.5) for axis in (0, 1))
    is_outside = ((y < 0) | (y > scene.size[1]))[:, None] | (x < 0) | (x > scene.size[0])
    cells[is_outside] = tints[is_outside] = 0
    return miner.row(window.blocks(cells, tints))


def _widths(scene: Scene, window: Window, ranges: np.ndarray, search: Search) -> list[float]:
    """In an image of another size, objects may keep their pixels or their share, so try both."""
    widths, scaled = ranges[0], ranges[1] * math.sqrt(math.prod(scene.size))
    least = min(widths[0], max(scaled[0], window.inner[1] * window.cell_size / _MOST_ENLARGED))
    least = search.least or min(least, search.most or least)
    most = min(search.most or max(widths[1], scaled[1], least), window.widest(scene.size[::-1]))
    return widths_between(least, most, search.step, least)
