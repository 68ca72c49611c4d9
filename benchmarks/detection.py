"""Detection: blood cells from their annotations (BCCD), and the UIUC cars from crops.

On the cars, the peer is OpenCV's HOG with scikit-learn's SVM and hand-made mining.
A detection is right if it lies in the data set's ellipsoid around a car that is not yet found.
Recall at equal error is the recall among as many top detections as there are cars.
"""

import math
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed
from benchmarks.image_features import has_opencv_hog

WORKLOADS = ("bccd", "uiuc-cars")

CROP_WIDTH, ASPECT, THRESHOLD = 100, 0.4, -0.5
# Test images, their true boxes, and whether only the crops' own size is searched.
TESTS = {
    "one size, known": ("TestImages", "trueLocations.txt", True),
    "one size, all searched": ("TestImages", "trueLocations.txt", False),
    "several sizes": ("TestImages_Scale", "trueLocations_Scale.txt", False),
}
# Window (width, height), cell and step: the geometry of ours, and OpenCV's usual cells.
OPENCV = {"opencv-6px": ((102, 42), 6, 6), "opencv-8px": ((96, 40), 8, 4)}

Detect = Callable[[np.ndarray, bool], np.ndarray]


def run(names: list[str], settings: Settings) -> None:
    if "bccd" in names and settings.takes_part(OURS, "widemargin"):
        _run_cells(settings)
    if "uiuc-cars" in names:
        _run_cars(settings)


def _run_cells(settings: Settings) -> None:
    with datasets.image_set(settings.data, "bccd") as folder:
        (runs,) = race([Contestant(OURS, "bccd", cells, (folder, settings.threads))], settings)
    forms = dict.fromkeys(runs[0], ".3f") | {"Training, s": ".0f", "Images a second": ".1f"}
    rows = [[name, f"{median(runs, name):{forms[name]}}"] for name in forms if name != "peak_mb"]
    rows.append(["Peak memory, MB", f"{median(runs, 'peak_mb'):,.0f}"])
    print_table("BCCD", ["Figure", OURS], rows)


def cells(folder: Path, threads: int) -> Run:
    from widemargin.vision import Detector, load_annotations

    warnings.simplefilter("ignore")  # two boxes have no area
    detector, test = Detector(n_jobs=threads), load_annotations(folder / "test")
    detector.fit(test[0][:5], test[1][:5])  # load the compiled code, and then start afresh
    fit, _ = timed(lambda: detector.fit(*load_annotations(folder / "train")))
    seconds, _ = timed(lambda: detector.predict(test[0]))
    scores = detector.evaluate(*test)
    return {
        "Mean AP at overlap 0.5": scores.ap50,
        **{f"AP at overlap 0.5, {label}": each.ap50 for label, each in scores.classes.items()},
        "Mean AP over overlaps 0.5 to 0.95": scores.ap,
        "Mean AP at overlap 0.5, as training estimates it": detector.held_out_.ap50,
        "Training, s": fit,
        "Images a second": len(test[0]) / seconds,
    }


def _run_cars(settings: Settings) -> None:
    libraries = [OURS] * settings.takes_part(OURS, "widemargin")
    libraries += list(OPENCV) if has_opencv_hog(settings) else []
    with datasets.image_set(settings.data, "uiuc-cars") as folder:
        contestants = [
            Contestant(name, "uiuc-cars", train_and_test, (name, folder, settings.threads))
            for name in libraries
        ]
        results = dict(zip(libraries, race(contestants, settings), strict=True))
    rows = [
        [test, library, f"{median(runs, test):.1%}", f"{median(runs, f'{test} ms'):.2f}"]
        for test in TESTS
        for library, runs in results.items()
    ]
    print_table("UIUC cars", ["Test", "Library", "Recall at equal error", "ms per image"], rows)
    rows = [[library, f"{median(runs, 'fit'):.1f}"] for library, runs in results.items()]
    print_table("Training", ["Library", "s"], rows)


def train_and_test(library: str, folder: Path, threads: int) -> Run:
    cars, backgrounds = (_images(folder / "TrainImages" / name) for name in ("car", "background"))
    if library == OURS:
        _ours(cars[:5], backgrounds[:5], threads)  # load the compiled code
        fit, detect = timed(lambda: _ours(cars, backgrounds, threads))
    else:
        fit, detect = timed(lambda: _OpenCV(*OPENCV[library], threads).fit(cars, backgrounds))
    figures = {"fit": fit}
    for test, (name, truth, is_known) in TESTS.items():
        images = _images(folder / name)
        seconds, found = timed(lambda: [detect(image, is_known) for image in images], 0.5)  # noqa: B023
        figures[test] = recall_at_equal_error(found, true_boxes(folder / truth))
        figures[f"{test} ms"] = 1000 * seconds / len(images)
    return figures


def true_boxes(path: Path) -> list[list[tuple[int, ...]]]:
    """Each image's cars as (row, column) or (row, column, width)."""
    lines = [line for line in path.read_text().splitlines() if line.strip()]
    return [
        [tuple(map(int, car.split(","))) for car in re.findall(r"\((.*?)\)", line)]
        for line in lines
    ]


def recall_at_equal_error(found: list[np.ndarray], truth: list[list[tuple[int, ...]]]) -> float:
    cars, seen = sum(map(len, truth)), set()
    ranked = sorted((-box[4], image, *box[:4]) for image, rows in enumerate(found) for box in rows)
    for _, image, x, y, width, height in ranked[:cars]:
        for car in truth[image]:
            w = car[2] if len(car) == 3 else CROP_WIDTH
            down = (y + height / 2 - car[0] - ASPECT * w / 2) / ASPECT
            offset = math.hypot(down, x + width / 2 - car[1] - w / 2, (width - w) * (len(car) == 3))
            if offset <= w / 4 and (image, car) not in seen:
                seen.add((image, car))
                break
    return len(seen) / cars


def _images(folder: Path) -> list[np.ndarray]:
    paths = sorted(folder.glob("*.pgm"), key=lambda path: int(path.stem.split("-")[1]))
    return [np.asarray(Image.open(path)) for path in paths]


def _ours(cars: list[np.ndarray], backgrounds: list[np.ndarray], threads: int) -> Detect:
    from widemargin.vision import Detector

    detector = Detector(threshold=THRESHOLD, n_jobs=threads)
    detector.fit(cars + backgrounds, [1] * len(cars) + [0] * len(backgrounds))

    def detect(image: np.ndarray, is_known: bool) -> np.ndarray:
        detector.min_width = detector.max_width = CROP_WIDTH if is_known else None
        return detector.detect(image)

    return detect


class _OpenCV:
    """Our pyramid's sizes, C and suppression around OpenCV's scan. Boxes are not averaged."""

    def __init__(self, window: tuple[int, int], cell: int, step: int, threads: int) -> None:
        import cv2

        cv2.setNumThreads(threads)
        self.cv2, self.window, self.step, self.padding = cv2, window, step, (3 * cell, cell)
        self.hog = cv2.HOGDescriptor(window, (2 * cell,) * 2, (cell,) * 2, (cell,) * 2, 9)

    def fit(self, cars: list[np.ndarray], backgrounds: list[np.ndarray]) -> Detect:
        from sklearn.svm import LinearSVC

        rows = [self._row(view) for crop in cars + backgrounds for view in (crop, crop[:, ::-1])]
        for mines in (True, True, False):
            svm = LinearSVC(C=0.01, intercept_scaling=10)
            svm.fit(np.array(rows), np.arange(len(rows)) < 2 * len(cars))
            self.hog.setSVMDetector(np.append(svm.coef_, svm.intercept_).astype(np.float32))
            for image in backgrounds if mines else ():
                boxes = self._scan(image, [50, 59, 71, 84, 100], -1)
                padded = np.pad(image, CROP_WIDTH, "reflect")
                for x, y, w, h, _ in np.rint(boxes[np.argsort(-boxes[:, 4])[:4]]).astype(int):
                    rows.append(self._row(padded[CROP_WIDTH + y :, CROP_WIDTH + x :][:h, :w]))
        return self.detect

    def detect(self, image: np.ndarray, is_known: bool) -> np.ndarray:
        from widemargin.vision.detection.boxes import suppress

        widths = [CROP_WIDTH * 1.1**k for k in ([0] if is_known else range(-3, 20))]
        return suppress(self._scan(image, widths, THRESHOLD), 0.5, 1000)

    def _row(self, crop: np.ndarray) -> np.ndarray:
        return self.hog.compute(self.cv2.resize(crop, self.window)).ravel()

    def _scan(self, image: np.ndarray, widths: list[Any], threshold: float) -> np.ndarray:
        boxes = [np.empty((0, 5))]
        for width in widths:
            scale = np.divide(self.window, (width, ASPECT * width))
            size = np.rint(image.shape[::-1] * scale).astype(int)
            if (size + np.multiply(self.padding, 2) < self.window).any():
                break
            level, (x, y) = self.cv2.resize(image, size.tolist()), self.padding
            # Its own padding fails unless the step is a power of two.
            level = self.cv2.copyMakeBorder(level, y, y, x, x, self.cv2.BORDER_REFLECT_101)
            places, scores = self.hog.detect(level, threshold, (self.step,) * 2, (0, 0))
            if len(places):
                sizes = np.tile((width, ASPECT * width), (len(places), 1))
                boxes.append(np.column_stack([(places - self.padding) / scale, sizes, scores]))
        return np.vstack(boxes)
