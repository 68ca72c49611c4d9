"""CWFID: `Segmenter` with its defaults, and with each kind of features."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import jaccard_score

from benchmarks import datasets
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

FEATURES = {"cwfid": "auto", "cwfid-color": "color", "cwfid-texture": "texture"}
WORKLOADS = tuple(FEATURES)
CLASSES = {"#000000": "Soil", "#00ff00": "Crop", "#ff0000": "Weed"}


def run(names: list[str], settings: Settings) -> None:
    with datasets.image_set(settings.data, "cwfid") as folder:
        entries = [
            Contestant(OURS, name, train_and_test, (folder, FEATURES[name], settings.threads))
            for name in names
        ]
        results = race(entries, settings)
    scores = ["Held-out mean IoU", "Test mean IoU", *CLASSES.values()]
    rows = [
        [
            name,
            runs[0]["features"],
            f"{median(runs, 'fit'):.1f}",
            f"{median(runs, 'rate'):,.1f}",
            f"{median(runs, 'peak_mb'):,.0f}",
            *(f"{median(runs, score):.3f}" for score in scores),
        ]
        for name, runs in zip(names, results, strict=True)
    ]
    header = ["Workload", "Features", "Train s", "Frames/s", "Peak MB", *scores]
    print_table("CWFID, in frames of 648 x 483 pixels", header, rows)


def train_and_test(folder: Path, features: str, threads: int) -> Run:
    """scikit-learn scores the masks, as Pillow reads them."""
    from widemargin.vision import Segmenter

    paths = sorted((folder / "test" / "images").iterdir())
    frames = [np.asarray(Image.open(path)) for path in paths]
    masks = np.array([Image.open(folder / "test" / "masks" / f"{path.stem}.png") for path in paths])
    truth = (masks[..., 1] > 0) + 2 * (masks[..., 0] > 0)
    small = [frame[::8, ::8] for frame in frames[:3]]
    Segmenter(n_samples=1000).fit(small, truth[:3, ::8, ::8]).segment(small[0])  # loads code
    fit, model = timed(lambda: Segmenter(features, n_jobs=threads).fit(folder / "train"))
    assert model.classes_.tolist() == list(CLASSES)
    model.segment(frames[0])
    seconds, found = timed(lambda: [model.segment(frame) for frame in frames], at_least=0.5)
    iou = jaccard_score(truth.ravel(), np.ravel(found), average=None)
    return dict(zip(CLASSES.values(), iou, strict=True)) | {
        "features": model.features_,
        "fit": fit,
        "rate": len(frames) / seconds,
        "Held-out mean IoU": model.scores_[model.features_],
        "Test mean IoU": iou.mean(),
    }
