"""A window's training from crops of the object, and from backgrounds that are free of it.

Small parts of the crops are mined too, or a part could outscore its whole.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.vision.base import ImageEstimator, Images
from widemargin.vision.detection.mining import NEW_PER_ROUND, STEP, Miner, Negatives, joined
from widemargin.vision.detection.scanning import Window, level_of, widths_between

_LONGEST_BACKGROUND = 1024
_LEAST_RANGE = 3  # of widths, so that a background no larger than the window is enlarged
_PART_WIDTHS = (0.42, 0.5, 0.6)  # of a crop's
_CROPS_FOR_PARTS, _PARTS_PER_CROP = 100, 10
_FEWEST_TO_CHECK, _CHECKED, _USELESS_AUC = 16, 200, 0.7

Item = TypeVar("Item")


@dataclass(frozen=True)
class CropTraining:
    """`owner` lends its brightness scale, its threads and its progress bar."""

    owner: ImageEstimator
    miner: Miner
    least_width: float

    def run(self, objects: Images, backgrounds: Images, rounds: int) -> int:
        """Fit, then mine and refit. Returns the number of rounds."""
        views = self.owner._map(
            lambda k: self._views(objects[k], k), range(len(objects)), "Objects"
        )
        self.miner.positives += [row for rows in views for row in rows]
        wholes = self.owner._map(self._whole, _spread(backgrounds, NEW_PER_ROUND), "Backgrounds")
        self.miner.learn({(index, 0.0, 0, 0): row for index, row in enumerate(wholes)})
        parts = _spread(objects, _CROPS_FOR_PARTS)
        done, is_settled = 0, False
        while done < rounds and not is_settled:
            done += 1
            is_settled = self.miner.learn(
                self._mine(backgrounds, parts, f"Hard negatives, round {done}")
            )
        if len(objects) >= _FEWEST_TO_CHECK:
            self._warn_if_useless(views, backgrounds)
        return done

    def _warn_if_useless(self, views: list[list[np.ndarray]], backgrounds: Images) -> None:
        """Crops give no AP, but half of them must stand out to the other half's SVM.

        Mined negatives will not do, since their scale and their blur tell them from any crop.
        """
        chosen = _spread(backgrounds, _CHECKED)

        def cut_like_crops(index: int) -> list[np.ndarray]:
            pixels, random = self._background(chosen[index]), np.random.default_rng(index)
            sides = np.minimum(self._window.crop_size, pixels.shape[:2])
            corners = random.integers(
                pixels.shape[:2] - sides + 1, size=(_CHECKED // len(chosen), 2)
            )
            cuts = (
                pixels[y : y + sides[0], x : x + sides[1]] for y, x in np.unique(corners, axis=0)
            )
            return [self._whole(self._jittered(self._crop(cut), random)) for cut in cuts]

        found = self.owner._map(cut_like_crops, range(len(chosen)), "Checking")
        groups = [own[1] for own in _spread(views, _CHECKED)], [row for own in found for row in own]
        if len(groups[1]) < _FEWEST_TO_CHECK:
            return
        X, is_object = np.vstack(groups), np.repeat([True, False], list(map(len, groups)))
        seen = np.concatenate([np.arange(len(rows)) < len(rows) / 2 for rows in groups])
        svm = (
            clone(self.miner.svm).set_params(class_weight="balanced").fit(X[seen], is_object[seen])
        )
        auc = roc_auc_score(is_object[~seen], svm.decision_function(X[~seen]))
        if auc < _USELESS_AUC:
            warnings.warn(
                "This detector is useless: it cannot tell held-out crops from the background "
                f"(ROC AUC {auc:.2f}). Check that the crops show one view, framed alike, and that "
                "no background contains the object. Or train on annotated images.",
                stacklevel=5,
            )

    @property
    def _window(self) -> Window:
        return self.miner.window

    def _crop(self, image: ImageSource) -> np.ndarray:
        return read_image(image, size=self._window.size, brightness=self.owner.brightness_)

    def _background(self, image: ImageSource) -> np.ndarray:
        return read_image(image, longest=_LONGEST_BACKGROUND, brightness=self.owner.brightness_)

    def _whole(self, image: ImageSource) -> np.ndarray:
        return self.miner.row(self._window.blocks(self._window.crop_cells(self._crop(image))))

    def _views(self, crop: ImageSource, seed: int) -> list[np.ndarray]:
        """A crop as it is, as a scan would meet it, and also cut by the image's border.

        Negatives are resampled and may have empty cells. If no object were like that, the SVM
        would learn to take these for signs of background.
        """
        pixels, random = self._crop(crop), np.random.default_rng(seed)
        cells = self._window.crop_cells(self._jittered(pixels, random))
        axis = int(random.random() * sum(self._window.grid) > self._window.grid[0])
        if margin := self._window.margin[axis]:
            from_border = np.moveaxis(cells, axis, 0)[:: random.choice([1, -1])]
            from_border[: random.integers(margin) + 1] = 0
        cut = self.miner.row(self._window.blocks(cells))
        return [self._whole(pixels), self._whole(self._jittered(pixels, random)), cut]

    def _jittered(self, pixels: np.ndarray, random: np.random.Generator) -> Image.Image:
        """Off by up to half a step between places, and half a step between levels."""
        size, pad = np.array(self._window.size[::-1]), max(self._window.size)
        centre = pad + size / 2 + random.uniform(-0.5, 0.5, 2) * self._window.cell_size
        half = size / 2 * random.uniform(0.95, 1.05)
        image = Image.fromarray(
            np.pad(pixels, [(pad, pad), (pad, pad), (0, 0)][: pixels.ndim], "symmetric")
        )
        box = (*(centre - half).tolist(), *(centre + half).tolist())
        return image.resize(self._window.size[::-1], Image.Resampling.BILINEAR, box)

    def _mine(self, backgrounds: Images, parts: Images, title: str) -> Negatives:
        def hardest(index: int) -> Negatives:
            if index < 0:
                image = Image.fromarray(self._crop(parts[index]))
                widths, quota = [share * image.width for share in _PART_WIDTHS], _PARTS_PER_CROP
            else:
                image = Image.fromarray(self._background(backgrounds[index]))
                widths, quota = self._widths(image), max(1, NEW_PER_ROUND // len(backgrounds))
            levels = ((width, level_of(image, self._window, width)) for width in widths)
            return self.miner.hardest(index, levels, quota)

        return joined(self.owner._map(hardest, range(-len(parts), len(backgrounds)), title))

    def _widths(self, image: Image.Image) -> list[float]:
        most = self._window.widest((image.height, image.width))
        least = max(min(self.least_width, most / _LEAST_RANGE), self.least_width / _LEAST_RANGE)
        return widths_between(least, most, STEP, self._window.crop_size[1])


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    return list(items[:: -(-len(items) // most)])
