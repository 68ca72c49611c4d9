from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import widemargin as wm
from widemargin.cli.main import main
from widemargin.train import detection


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*patterns):
    """Three files for each pattern: photographs, or after ! masks, or text that names an image."""
    random = np.random.default_rng(0)
    for pattern in patterns:
        for number in range(3):
            path = Path("data", pattern.lstrip("!").format(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix not in (".png", ".bmp"):
                path.write_text("0.png")
                continue
            mask = np.tri(16, k=number, dtype=np.uint8)
            photo = random.integers(0, 256, (16, 16, 3), np.uint8)
            Image.fromarray(mask if pattern[0] == "!" else photo).save(path)


@pytest.mark.parametrize(
    "layout",
    [
        "images/{}.png masks/m{}.png",
        "Img/{}.bmp !GroundTruth/{}.png",
        "JPEGImages/{}.png !SegmentationClass/{}.png",
        "train_images/{}.png !train_labels/{}.png",
        "train/images/{}.png !train/masks/{}.png test/images/{}.png !test/masks/{}.png",
        "images/train/{}.png !annotations/train/{}.png",
        "ill/images/{}.png !ill/masks/{}.png well/images/{}.png",
        "cells/c{}.bmp !masks/c{}_mask.png",
        "images/{}.png !Umrisse/{}.png",
        "ill/{}.png !ill/{}_mask.png well/{}.png",
    ],
)
def test_masks_are_not_taken_for_a_class(layout):
    make(*layout.split())
    with pytest.raises(wm.InputError, match="To learn from masks"):
        wm.vision.load_image_folder("data")


@pytest.mark.parametrize(
    "layout",
    [
        "mask/{}.png no_mask/{}.png",
        "masks/mask_{}.png helmets/{}.png",
        "mask_images/{}.png bare_images/{}.png",
        "label_0/{}.png !label_1/{}.png",
        "noise/{}.png !triangles/{}.png",
        "photos/p{}.png !drawings/d{}.png",
        "cat/images/{}.png cat/annotations/{}.xml dog/images/{}.png",
    ],
)
def test_classes_that_only_resemble_masks_are_classes(layout):
    make(*layout.split())
    assert len(set(wm.vision.load_image_folder("data/")[1])) == 2


@pytest.mark.parametrize("line", ["train", "train --task detect", "compare"])
def test_every_other_task_refuses_masks(line, capsys):
    make("images/{}.png", "!masks/{}.png")
    with pytest.raises(SystemExit, match="2"):
        main([*line.split(), "data"])
    assert "train --task segment" in capsys.readouterr().err


@pytest.mark.parametrize(
    "layout",
    [
        "JPEGImages/{}.png Annotations/{}.xml",
        "images/{}.png labels/{}.txt background/b{}.png",
        "car/{}.png car/{}.json background/b{}.png",
        "{}.png _annotations.coco.json background/b{}.png",
    ],
)
def test_scenes_with_boxes_are_not_taken_for_crops(layout):
    make(*layout.split())
    with pytest.raises(wm.InputError, match="boxes are not read"):
        detection.read_examples("data", 1)


def test_a_note_beside_crops_is_no_annotation():
    make("mask/{}.png", "mask/sources.txt", "background/b{}.png", "README.txt")
    assert detection.read_examples("data", 1).label == "mask"
