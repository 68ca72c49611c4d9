"""Tables with a column of paths to images, and folders that are named by numbers."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

import widemargin as wm
from tests.auto.test_images import CLASSES, stripes
from widemargin.readers.dataset import read_dataset
from widemargin.vision import HOG

FIXTURES = Path(__file__).parents[1] / "fixtures" / "images"


def shop(folder, count, seed=0):
    """The price depends on the picture and on the size."""
    images, labels = stripes(count, 12, seed)
    Path(folder, "photos").mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"{folder}/photos/{number}.png")
    size = np.random.default_rng(seed).normal(size=count)
    photos = [f"photos/{number}.png" for number in range(count)]
    table = pd.DataFrame(
        {"photo": photos, "size": size, "price": 4 * (np.arange(count) % 3) + 3 * size}
    )
    table.to_csv(f"{folder}/items.csv", index=False)
    return table.assign(photo=[f"{folder}/{path}" for path in photos]), labels


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)

    return command


def test_pictures_and_columns_are_learned_together(run, monkeypatch):
    shop("old", 90)
    shop("new/week", 30, seed=1)
    described, describe = [], HOG._describe
    monkeypatch.setattr(HOG, "_describe", lambda *args: described.append(1) or describe(*args))
    assert "1 of images (photo)" in run("train old/items.csv --cv 2").out
    assert len(described) == 90
    assert json.loads(run("evaluate model.wm new/week/items.csv --json").out)["r2"] > 0.9
    assert len(described) == 90 + 30
    out = run("predict model.wm new/week/items.csv --explain 1 --keep photo").out
    rows = list(csv.DictReader(io.StringIO(out)))
    assert rows[0]["photo"] == "photos/0.png"
    assert {row["reason_1"] for row in rows} == {"photo", "size"}
    assert "'photo' holds images" in run("export model.wm --to onnx -o model.onnx", 2).err
    assert "trained on a table" in run("predict model.wm new/week/photos", 2).err
    Path("new/week/photos/3.png").unlink()
    assert "3.png" in run("predict model.wm new/week/items.csv").err
    shutil.rmtree("new/week/photos")
    assert "are not in the table's folder" in run("predict model.wm new/week/items.csv", 2).err


def test_a_frame_with_classes_gaps_and_many_levels(run):
    (table, labels), (new, truth) = shop("old", 60), shop("new", 12, seed=1)
    for each in (table, new):
        each["note"] = [
            " ".join(f"w{(7 * n + k) % 500}" for k in range(300)) for n in range(len(each))
        ]
    table.loc[5, "photo"] = None
    auto = wm.AutoClassifier("logistic", C=10, ignore="price", types={"note": "text"}).fit(
        table, labels
    )
    assert auto.best_estimator_[0].is_sparse
    assert auto.score(new, truth) == 1
    assert auto.predict(new.iloc[4].to_dict()).tolist() == [CLASSES[1]]


@pytest.mark.parametrize(
    ("cell", "types"),
    [
        ("photos/{}.png", None),
        ("shop/photos/{}.png", None),
        ("{}.png", None),
        (r".\photos\{}.png", None),
        (r"C:\Users\me\shop\photos\{}.png", None),
        ("{}", {"photo": "image"}),
    ],
)
def test_paths_as_people_write_them(run, cell, types):
    table = shop("shop", 6)[0]
    table.assign(photo=[cell.format(n) for n in range(6)]).to_csv("shop/items.csv", index=False)
    found = read_dataset("shop/items.csv", types=types).X.columns["photo"].tolist()
    assert list(map(Path, found)) == list(map(Path, table.photo))


def test_names_that_two_folders_have(run):
    table = shop("shop", 12)[0].assign(photo=[f"{n}.png" for n in range(12)])
    shutil.copytree("shop/photos", "shop/test")
    for name in ("items", "test"):
        table.to_csv(f"shop/{name}.csv", index=False)
    assert Path(read_dataset("shop/test.csv").X.columns["photo"].values[0]).parent.name == "test"
    with pytest.raises(wm.InputError, match="which both"):
        read_dataset("shop/items.csv")


def test_images_that_are_nowhere_are_pointed_out(run):
    shop("shop", 12)
    shutil.rmtree("shop/photos")
    assert "pictures are not used" in run("train shop/items.csv --model ridge --param alpha=1").err
    assert "are not in" in run("train shop/items.csv --type photo=image", 2).err


def test_copies_of_a_picture_share_a_fold(run):
    random, rows = np.random.default_rng(0), []
    for number in range(30):
        picture = ndimage.gaussian_filter(random.normal(size=(24, 24)), 1.5) * 200 + 128
        price = random.normal()
        for name in (f"{number}.png", f"{number}.jpg"):
            Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(name, quality=95)
            rows.append({"photo": name, "size": random.normal(), "price": price})
    scores = [
        wm.AutoRegressor("ridge", target="price", features="pixels", group=group)
        .fit(rows)
        .cv_scores_.mean()
        for group in (None, "none")
    ]
    assert scores[0] > 0.8 * np.std([row["price"] for row in rows]) > scores[1]


def test_a_file_from_an_earlier_release(run):
    stored = np.load(FIXTURES / "v2-table.npz")
    for number, image in enumerate(stored["images"]):
        Image.fromarray(image).save(f"{number}.png")
    rows = {"photo": ["0.png", "1.png", "2.png"], "size": [0.0, 1.0, 2.0]}
    assert_allclose(wm.load(FIXTURES / "v2-table.wm").predict(rows), stored["prices"], atol=1e-3)


def test_folders_that_are_named_by_numbers(run):
    random = np.random.default_rng(0)
    for part, names in {"train": ["-1", "0,5", "2", "3.5", "5"], "test": ["0", "4"]}.items():
        for name in names:
            Path(part, name).mkdir(parents=True)
            for number in range(4):
                shade = random.normal(70 + 25 * float(name.replace(",", ".")), 3, (8, 8))
                Image.fromarray(shade.astype(np.uint8)).save(f"{part}/{name}/{number}.png")
    run("train train --task regress --features pixels --model ridge --param alpha=0.01")
    assert json.loads(run("evaluate model.wm test --json --report page.html").out)["rmse"] < 0.2
    Path("train/2").rename("train/2 kg")
    assert "a folder named '2 kg'" in run("train train --task regress", 2).err
