"""Training a window's linear SVM against every window of the backgrounds.

There are too many such windows to hold, but only those inside the margin shape the solution. So
the SVM is fitted, the backgrounds are scanned for the windows that violate its margin most, these
join the training set, easy ones leave it, and so on until few violators are left (Felzenszwalb,
Girshick, McAllester and Ramanan, "Object detection with discriminatively trained part-based
models", PAMI 2010). Small parts of the crops are mined too, or a part could outscore its whole.

Mirroring needs no second copy of the data. If every window comes with its mirror image, the optimal
weights are symmetric, and symmetric weights score a window as they score the mean of the two.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from widemargin.models.linear.svc import LinearSVC
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.threads import checkpoint
from widemargin.vision.base import ImageEstimator, Images
from widemargin.vision.detection.boxes import peaks
from widemargin.vision.detection.scanning import Window, level_of, padded, widths_between

_NEW_PER_ROUND = 5000
_LONGEST_BACKGROUND = 1024
_STEP = 2 ** (1 / 4)  # closer levels would yield near copies
_LEAST_RANGE = 3  # of widths, so that a background no larger than the window is enlarged
_PART_WIDTHS = (0.42, 0.5, 0.6)  # of a crop's
_CROPS_FOR_PARTS, _PARTS_PER_CROP = 100, 10
_EASY = -1.1  # a negative below this score has no loss, and room to spare
_SETTLED = 0.02  # mining ends when it finds under this share of the negatives in hand
_OBJECT_WEIGHT = 1000  # at least, in all, so that a few crops are not drowned by the negatives

Place = tuple[int, float, int, int]  # image (below 0 for a crop), level, row, column
Negatives = dict[Place, np.ndarray]


@dataclass(frozen=True)
class Miner:
    """`owner` lends its brightness scale, its threads and its progress bar."""

    owner: ImageEstimator
    window: Window
    mirror: bool
    least_width: float

    def train(
        self, svm: LinearSVC, objects: Images, backgrounds: Images, rounds: int
    ) -> tuple[int, int]:
        """Fit `svm`, then mine and refit. Returns the numbers of negatives and of rounds."""
        views = self.owner._map(
            lambda k: self._views(objects[k], k), range(len(objects)), "Objects"
        )
        positives = [row for rows in views for row in rows]
        wholes = self.owner._map(self._whole, _spread(backgrounds, _NEW_PER_ROUND), "Backgrounds")
        negatives = {(index, 0.0, 0, 0): row for index, row in enumerate(wholes)}
        scores, done = _fit(svm, positives, negatives), 0
        parts = _spread(objects, _CROPS_FOR_PARTS)
        while done < rounds:
            done += 1
            hard = self._mine(svm, backgrounds, parts, negatives, f"Hard negatives, round {done}")
            if not hard:
                break
            pairs = zip(negatives.items(), scores, strict=True)
            negatives = dict(item for item, score in pairs if score > _EASY) | hard
            scores = _fit(svm, positives, negatives)
            if len(hard) < _SETTLED * len(negatives):
                break
        return len(negatives), done

    def _row(self, features: np.ndarray) -> np.ndarray:
        return (self.window.symmetric(features) if self.mirror else features).reshape(-1)

    def _crop(self, image: ImageSource) -> np.ndarray:
        return read_image(image, size=self.window.size, brightness=self.owner.brightness_)

    def _whole(self, image: ImageSource) -> np.ndarray:
        return self._row(self.window.blocks(self.window.crop_cells(self._crop(image))))

    def _views(self, crop: ImageSource, seed: int) -> list[np.ndarray]:
        """A crop as it is, as a scan would meet it, and also cut by the image's border.

        Negatives are resampled and may have empty cells. If no object were like that, the SVM
        would learn to take these for signs of background.
        """
        pixels, random = self._crop(crop), np.random.default_rng(seed)
        cells = self.window.crop_cells(self._jittered(pixels, random))
        axis = int(random.random() * sum(self.window.grid) > self.window.grid[0])
        if margin := self.window.margin[axis]:
            from_border = np.moveaxis(cells, axis, 0)[:: random.choice([1, -1])]
            from_border[: random.integers(margin) + 1] = 0
        cut = self._row(self.window.blocks(cells))
        return [self._whole(pixels), self._whole(self._jittered(pixels, random)), cut]

    def _jittered(self, pixels: np.ndarray, random: np.random.Generator) -> Image.Image:
        """Off by up to half a step between places, and half a step between levels."""
        size, pad = np.array(self.window.size[::-1]), max(self.window.size)
        centre = pad + size / 2 + random.uniform(-0.5, 0.5, 2) * self.window.cell_size
        half = size / 2 * random.uniform(0.95, 1.05)
        image = Image.fromarray(
            np.pad(pixels, [(pad, pad), (pad, pad), (0, 0)][: pixels.ndim], "symmetric")
        )
        box = (*(centre - half).tolist(), *(centre + half).tolist())
        return image.resize(self.window.size[::-1], Image.Resampling.BILINEAR, box)

    def _mine(
        self, svm: LinearSVC, backgrounds: Images, parts: Images, held: Negatives, title: str
    ) -> Negatives:
        weights, intercept = padded(svm.coef_, self.window), float(svm.intercept_[0])

        def hardest(index: int) -> Negatives:
            if index < 0:
                image = Image.fromarray(self._crop(parts[index]))
                widths, quota = [share * image.width for share in _PART_WIDTHS], _PARTS_PER_CROP
            else:
                pixels = read_image(
                    backgrounds[index],
                    longest=_LONGEST_BACKGROUND,
                    brightness=self.owner.brightness_,
                )
                image = Image.fromarray(pixels)
                widths, quota = self._widths(image), max(1, _NEW_PER_ROUND // len(backgrounds))
            best: list[tuple[float, Place, np.ndarray]] = []
            for width in widths:
                checkpoint()
                level = level_of(image, self.window, width)
                scores = level.scores(weights, intercept)
                rows, columns = peaks(scores, best[-1][0] if len(best) == quota else -1)
                found = zip(scores[rows, columns], rows.tolist(), columns.tolist(), strict=True)
                new = sorted((score, (index, width, y, x)) for score, y, x in found)
                new = [(score, place) for score, place in new if place not in held][-quota:]
                best += [(score, place, level.features(*place[2:])) for score, place in new]
                best = sorted(best, key=lambda found: -found[0])[:quota]
            return {place: self._row(features) for _, place, features in best}

        found = self.owner._map(hardest, range(-len(parts), len(backgrounds)), title)
        return {place: row for negatives in found for place, row in negatives.items()}

    def _widths(self, image: Image.Image) -> list[float]:
        most = self.window.widest((image.height, image.width))
        least = max(min(self.least_width, most / _LEAST_RANGE), self.least_width / _LEAST_RANGE)
        return widths_between(least, most, _STEP, self.window.crop_size[1])


def _spread(images: Images, most: int) -> Images:
    return images[:: -(-len(images) // most)]


def _fit(svm: LinearSVC, positives: list[np.ndarray], negatives: Negatives) -> np.ndarray:
    """Returns the negatives' scores."""
    X = np.array([*positives, *negatives.values()])
    is_object = np.arange(len(X)) < len(positives)
    svm.fit(X, is_object, np.where(is_object, max(1, _OBJECT_WEIGHT / len(positives)), 1))
    return svm.decision_function(X[len(positives) :])
