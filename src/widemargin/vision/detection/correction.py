"""A ridge regression that moves a box onto the object in it.

It learns from true boxes that were moved at random. The offsets are those of Girshick, Donahue,
Darrell and Malik, "Rich feature hierarchies for accurate object detection and semantic
segmentation", CVPR 2014.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from widemargin.models.linear.ridge import Ridge
from widemargin.protocol.state import SavedState
from widemargin.readers.images.decoding import Size
from widemargin.vision.base import saved_size
from widemargin.vision.detection import boxes, patches
from widemargin.vision.detection.scanning import MOST_CELLS
from widemargin.vision.detection.scenes import Scene, Scenes

_ROWS, _MOST_PER_OBJECT, _MOST_IMAGES = 4000, 30, 300
_SPREAD = (0.1, 0.1, 0.16, 0.16)  # of the offsets that it learns to undo
_ALPHA = 50.0
_MOST_OFFSET = 0.7


@dataclass(frozen=True)
class Correction:
    """`grid` is that of the patches which it reads."""

    grid: Size
    coef: np.ndarray
    intercept: np.ndarray

    @classmethod
    def learned(cls, scenes: Scenes, mirror: bool) -> Self:
        grid = patches.grid_for(scenes.all_objects())
        places = [place for place in scenes.sample(_MOST_IMAGES) if len(scenes.objects(place))]
        each = min(_MOST_PER_OBJECT, _ROWS / sum(len(scenes.objects(place)) for place in places))

        def rows(place: int, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
            random, objects = np.random.default_rng(place), scenes.objects(place)
            objects = np.resize(random.permutation(objects), (int(each * len(objects)) + 1, 4))
            # Some nearly in place, since a box is corrected twice.
            off = random.normal(0, _SPREAD, objects.shape) * random.uniform(
                0.3, 1.5, (len(objects), 1)
            )
            moved = boxes.clipped(boxes.moved(objects, off), scene.size)
            cut, offsets = patches.cut(scene, moved, grid), boxes.offsets(moved, objects)
            if mirror:
                cut[1::2], offsets[1::2, 0] = cut[1::2, :, ::-1], -offsets[1::2, 0]
            return patches.layouts(cut), offsets.clip(-_MOST_OFFSET, _MOST_OFFSET)

        X, y = map(np.vstack, zip(*scenes.map(rows, places, "box correction"), strict=True))
        ridge = Ridge(alpha=_ALPHA, n_jobs=scenes.owner.n_jobs).fit(X, y)
        return cls(grid, ridge.coef_.astype(np.float32), np.asarray(ridge.intercept_, float))

    def apply(
        self, scene: Scene, found: np.ndarray, layouts: np.ndarray | None = None
    ) -> np.ndarray:
        """The corrected boxes. Give their `layouts` if those are at hand."""
        if layouts is None:
            layouts = patches.layouts(patches.cut(scene, found, self.grid))
        offsets = (layouts @ self.coef.T + self.intercept).clip(-_MOST_OFFSET, _MOST_OFFSET)
        return boxes.clipped(boxes.moved(found, offsets), scene.size)

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        rows, columns = grid = saved_size(state, "grid")
        is_even = all(side >= 4 and side % 2 == 0 for side in grid)
        state.require(is_even and rows * columns <= MOST_CELLS, "a patch's grid is not valid")
        coef = state.array("coef", (4, patches.layout_width(grid)))
        return cls(grid, coef, state.array("intercept", (4,)))
