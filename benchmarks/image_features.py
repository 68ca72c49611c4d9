"""HOG's speed beside its peers, and the accuracy of HOG and of a backbone under our SVMs."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

WORKLOADS = ("hog-256", "fashion-hog", "scene15-backbone")


def run(names: list[str], settings: Settings) -> None:
    if "hog-256" in names:
        _hog_speed(settings)
    rows = []
    for name, task, module in (
        ("fashion-hog", fashion_accuracy, "widemargin"),
        ("scene15-backbone", backbone_accuracy, "transformers"),
    ):
        if name in names and settings.takes_part(OURS, module):
            (runs,) = race([Contestant(OURS, name, task, (settings.data,))], settings)
            figures = [f"{median(runs, key):,.0f}" for key in ("features", "fit", "peak_mb")]
            rows.append([name, *figures, f"{median(runs, 'accuracy'):.2%}"])
    if rows:
        print_table("Accuracy", ["Workload", "Features s", "Fit s", "Peak MB", "Test"], rows)


def has_opencv_hog(settings: Settings) -> bool:
    """OpenCV 5 moved HOG out of its main package."""
    return settings.takes_part("opencv", "cv2") and hasattr(__import__("cv2"), "HOGDescriptor")


def _hog_speed(settings: Settings) -> None:
    takes_part = {
        OURS: settings.takes_part(OURS, "widemargin"),
        "opencv": has_opencv_hog(settings),
        "scikit-image": settings.takes_part("scikit-image", "skimage"),
    }
    with datasets.image_set(settings.data, "scene15") as folder:
        paths = sorted((folder / "train").glob("*/*.jpg"))[::30]
        grey = np.array([Image.open(path).convert("L").resize((256, 256)) for path in paths])
    forms = {"grey": grey, "colour": np.stack([grey, grey[::-1], grey[:, ::-1]], axis=-1)}
    libraries, rows = [name for name in takes_part if takes_part[name]], []
    for form, images in forms.items():
        contestants = [
            Contestant(name, f"hog-{form}", hog_time, (name, images)) for name in libraries
        ]
        for library, runs in zip(libraries, race(contestants, settings), strict=True):
            rows.append([form, library, f"{median(runs, 'ms'):.2f}", f"{runs[0]['values']:,}"])
    print_table("HOG of 256 x 256 pixels, one thread", ["Image", "Library", "ms", "Values"], rows)


def hog_time(library: str, images: np.ndarray) -> Run:
    """One call per image, with 8-pixel cells, 2 x 2 blocks, 9 bins and L2-Hys."""
    describe: Any
    if library == OURS:
        from widemargin.vision import HOG

        hog = HOG(n_jobs=1).fit(images)
        describe = lambda image: hog.transform([image])  # noqa: E731
    elif library == "opencv":
        import cv2

        cv2.setNumThreads(1)
        describe = cv2.HOGDescriptor((256, 256), (16, 16), (8, 8), (8, 8), 9).compute
    else:
        from skimage.feature import hog

        axis, images = (-1 if images.ndim == 4 else None), images[:10]
        describe = lambda image: hog(image, 9, (8, 8), (2, 2), channel_axis=axis)  # noqa: E731
    values = describe(images[0]).size
    seconds, _ = timed(lambda: [describe(image).size for image in images], at_least=0.4)
    return {"ms": 1000 * seconds / len(images), "values": values}


def fashion_accuracy(data: Path) -> Run:
    """The settings were chosen on 20,000 training images: 8,000 to fit and 12,000 to score."""
    from sklearn.pipeline import make_union

    import widemargin as wm

    X, y, X_test, y_test = datasets.load(data, "fashion")
    X, X_test = (np.rint(rows * 255).astype(np.uint8).reshape(-1, 28, 28) for rows in (X, X_test))
    features = make_union(
        wm.vision.HOG(cell_size=3, orientations=10, signed=True, sqrt=True, clip=1),
        wm.vision.Pixels(white=0.5),
    )
    return _accuracy(features, wm.SVC(C=10, gamma=0.0125), X, y, X_test, y_test)


def backbone_accuracy(data: Path) -> Run:
    """This downloads facebook/dinov2-small, 88 MB. C is cross-validated on the training folder."""
    import widemargin as wm

    search = wm.GridSearchCV(wm.LinearSVC(), {"C": [0.1, 0.3, 1, 3, 10]}, cv=5)
    with datasets.image_set(data, "scene15") as folder:
        train, test = (wm.vision.load_image_folder(folder / part) for part in ("train", "test"))
        return _accuracy(wm.vision.Backbone("facebook/dinov2-small"), search, *train, *test)


def _accuracy(features: Any, model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> Run:
    start = time.perf_counter()
    X, X_test = features.fit_transform(X), features.transform(X_test)
    described = time.perf_counter() - start
    fit, _ = timed(lambda: model.fit(X, y))
    return {"features": described, "fit": fit, "accuracy": model.score(X_test, y_test)}
