import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from tests.vision.segmentation.fields import NAMES, PAINTS, fields, write

TRAIN = "--task segment --param n_samples=3000 --param features=color"


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    """Runs a command beside `data/train` and `data/test`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    for start, part in ((0, "train"), (50, "test")):
        images, masks = fields(4, start)
        write(f"data/{part}", images, [PAINTS[mask] for mask in masks])
    Path("data/classes.csv").write_text("#000000,soil\n#00ff00,crop\n#ff0000,weed\n")

    return command


def test_the_scores_are_those_of_the_masks_that_it_writes(run):
    assert "on held-out images" in run(f"train data/train {TRAIN}").out
    run("segment model.wm data/test/images -o out")
    found = np.ravel([Image.open(f"out/{number}-mask.png") for number in range(4)])
    truth = np.ravel(fields(4, 50)[1])
    expected = jaccard_score(truth, found, average=None)
    for folder in ("data/test", "data"):
        figures = json.loads(run(f"evaluate model.wm {folder} --json").out)
        assert figures["iou"] == pytest.approx(dict(zip(NAMES, expected, strict=True)))
        assert figures["mean_iou"] == pytest.approx(expected.mean())
        assert figures["accuracy"] == pytest.approx(np.mean(truth == found))
    assert Image.open("out/0-mask.png").getpalette()[:9] == PAINTS.ravel().tolist()
    assert f"{expected[2]:.3f}" in run("evaluate model.wm data/test").out
    assert json.loads(run("inspect model.wm --json").out)["classes"] == NAMES


def test_reports_show_overlays_and_keep_names_as_text(run):
    Path("data/classes.csv").write_text("#000000,soil\n#00ff00,<b>crop\n#ff0000,weed\n")
    run(f"train data {TRAIN} --report train.html")
    run("evaluate model.wm data --report test.html")
    for page in (Path(name).read_text() for name in ("train.html", "test.html")):
        assert page.count("data:image/jpeg") == 4 * 4
        assert "&lt;b&gt;crop" in page
        assert "<b>crop" not in page


def test_a_useless_model_is_called_so(run):
    assert "no use" not in run(f"train data/train {TRAIN}").err
    noise = np.random.default_rng(0).integers(0, 256, (4, 48, 64, 3), np.uint8)
    write("chance", noise, fields(4)[1])
    assert "of no use" in run(f"train chance {TRAIN}").err


def test_a_class_can_be_left_out(run):
    found = json.loads(run(f"train data/train {TRAIN} --unlabelled weed --json").out)
    assert found["classes"] == NAMES[:2]
    assert json.loads(run("evaluate model.wm data/test --json").out)["mean_iou"] > 0.99


def test_a_model_of_patches_is_scored_on_masks_by_name(run):
    for name, color in zip(NAMES, [(120, 80, 50), (60, 150, 60), (0, 0, 250)], strict=True):
        Path("patches", name).mkdir(parents=True)
        patch = np.random.default_rng(0).normal(size=(20, 20, 1)) * 20 + color
        Image.fromarray(patch.clip(0, 255).astype(np.uint8)).save(f"patches/{name}/1.png")
    run("train patches --task segment --param density=gaussian --param levels=16")
    iou = json.loads(run("evaluate model.wm data/test --json").out)["iou"]
    assert iou["weed"] < 0.1 < 0.7 < iou["soil"]


def test_mistakes_are_named(run):
    run(f"train data/train {TRAIN}")
    Path("table.csv").write_text("R,G,B\n1,2,3\n")
    for line, cause in {
        "train data/train": "--task segment",
        f"train data/train {TRAIN} --kernel rbf": "--kernel does not apply",
        f"train data/train {TRAIN} --param density=kde": "no parameter 'density'",
        f"train data/train {TRAIN} --unlabelled grass": "a colour such as",
        "evaluate model.wm data/test/images": "has no masks",
        "evaluate model.wm table.csv": "has no masks",
        "evaluate model.wm data/test --threshold 0.5": "--threshold does not apply",
        "evaluate model.wm data/test --map-label 0 sand": "'sand' is not among",
        "predict model.wm table.csv": "widemargin segment",
    }.items():
        assert cause in run(line, code=2).err
