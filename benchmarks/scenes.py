"""Scene-15: dense SIFT beside OpenCV's, `train` on the folder, and an SVM on Fisher vectors."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

FEATURES = {"scene15": "auto", "scene15-bow": "bow", "scene15-tenth": "auto"}
WORKLOADS = ("sift-256", *FEATURES, "scene15-linear")
# At step 8. OpenCV's keypoints of size 4 have cells of 6 pixels.
SIFTS = {"cells of 6, one scale": {"cell_size": 6, "n_scales": 1}, "the default 5 scales": {}}


def run(names: list[str], settings: Settings) -> None:
    with datasets.image_set(settings.data, "scene15") as folder:
        if "sift-256" in names:
            _sift_speed(folder, settings)
        if rows := [_train_and_test(name, folder, settings) for name in names if name in FEATURES]:
            header = ["Workload", "Images", "Features", "Their MB", "Train s", "Evaluate s"]
            print_table("From the shell", [*header, "Peak MB", "Cross-validated", "Test"], rows)
        if "scene15-linear" in names:
            _linear_speed(folder, settings)


def _sift_speed(folder: Path, settings: Settings) -> None:
    paths = sorted((folder / "train").glob("*/*.jpg"))[::50]
    images = [np.asarray(Image.open(path).convert("L").resize((256, 256))) for path in paths]
    entries = [(OURS, form) for form in SIFTS if settings.takes_part(OURS, "widemargin")]
    entries += [("opencv", "keypoints of size 4")] * settings.takes_part("opencv", "cv2")
    contestants = [
        Contestant(name, "sift", sift_time, (name, form, images)) for name, form in entries
    ]
    rows = [
        [*entry, f"{median(runs, 'ms'):.2f}", f"{runs[0]['count']:,}"]
        for entry, runs in zip(entries, race(contestants, settings), strict=True)
    ]
    header = ["Library", "Patches", "ms", "Descriptors"]
    print_table("SIFT at step 8 on 256 x 256 pixels, one thread", header, rows)


def sift_time(library: str, form: str, images: list[np.ndarray]) -> Run:
    if library == OURS:
        from widemargin.vision import DenseSIFT

        sift = DenseSIFT(8, n_jobs=1, **SIFTS[form])
        describe = lambda image: sift.transform([image])[0]  # noqa: E731
    else:
        import cv2

        cv2.setNumThreads(1)
        centres = range(12, 256 - 11, 8)  # where ours are
        sift, points = cv2.SIFT_create(), [cv2.KeyPoint(x, y, 4) for y in centres for x in centres]
        describe = lambda image: sift.compute(image, points)[1]  # noqa: E731
    count = len(describe(images[0]))
    seconds, _ = timed(lambda: [len(describe(image)) for image in images], at_least=0.3)
    return {"ms": 1000 * seconds / len(images), "count": count}


def _train_and_test(name: str, folder: Path, settings: Settings) -> list[str]:
    """One turn. "scene15-tenth" takes every tenth image, to show how memory grows."""
    with tempfile.TemporaryDirectory() as scratch:
        if name == "scene15-tenth":
            for path in sorted(folder.glob("*/*/*.jpg"))[::10]:
                (copy := scratch / path.relative_to(folder)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copy(path, copy)
            folder = Path(scratch)
        model, jobs = Path(scratch, "model.wm"), f"--jobs={settings.threads}"
        made = _command("train", folder / "train", "--features", FEATURES[name], "-o", model, jobs)
        tested = _command("evaluate", model, folder / "test", jobs)
    cut_short = ", cut short" * made["tuning"]["limit_reached"]
    return [
        name,
        f"{made['n']:,}",
        f"{made['features']}, {made['n_features']:,}",
        f"{4e-6 * made['n'] * made['n_features']:,.0f}",
        f"{made['wall']:.0f}",
        f"{tested['wall']:.0f}",
        f"{made['peak_mb']:,.0f}; {tested['peak_mb']:,.0f}",
        f"{made['tuning']['score']:.2%}{cut_short}",
        f"{tested['accuracy']:.2%}",
    ]


def _command(*words: Any) -> Run:
    command, start = [sys.executable, "-m", "widemargin", *map(str, words)], time.perf_counter()
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as child:
        output, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return json.loads(output) | {"wall": time.perf_counter() - start, "peak_mb": peak}


def _linear_speed(folder: Path, settings: Settings) -> None:
    peers = {OURS: "widemargin", "scikit-learn": "sklearn"}
    libraries = [name for name, module in peers.items() if settings.takes_part(name, module)]
    with tempfile.TemporaryDirectory() as scratch:
        _write_fisher_vectors(folder / "train", Path(scratch), settings.threads)
        contestants = [
            Contestant(name, "scene15-linear", linear_fit, (name, Path(scratch)))
            for name in libraries
        ]
        results = race(contestants, settings)
    rows = [
        [
            name,
            *(f"{median(runs, key):,.{n}f}" for key, n in (("fit", 1), ("peak_mb", 0), ("P", 4))),
        ]
        for name, runs in zip(libraries, results, strict=True)
    ]
    header = ["Library", "Fit s", "Peak MB", "Objective"]
    print_table("LinearSVC() on the Fisher vectors of the training folder", header, rows)


def _write_fisher_vectors(folder: Path, scratch: Path, threads: int) -> None:
    from widemargin.vision import DenseSIFT, FisherVector, load_image_folder

    paths, labels = load_image_folder(folder)
    fisher = FisherVector(descriptor=DenseSIFT(6, longest=400), n_jobs=threads)  # as `train` has it
    np.save(scratch / "X.npy", fisher.fit_transform(paths))
    np.save(scratch / "y.npy", labels)


def linear_fit(library: str, scratch: Path) -> Run:
    X, y = np.load(scratch / "X.npy"), np.load(scratch / "y.npy")
    if library == OURS:
        from widemargin import LinearSVC

        LinearSVC().fit(X[::10], y[::10])  # load the compiled code
    else:
        from sklearn.svm import LinearSVC
    fit, model = timed(lambda: LinearSVC().fit(X, y))
    scores = np.array([model.coef_ @ row for row in X]) + model.intercept_
    misses = np.maximum(0, 1 - np.where(y[:, None] == model.classes_, scores, -scores))
    penalty = (np.square(model.coef_).sum() + np.square(model.intercept_).sum()) / 2
    return {"fit": fit, "P": penalty + np.square(misses).sum()}
