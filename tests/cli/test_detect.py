import csv
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from tests.vision.detection.signs import SCENE, SIGNS, crops_and_backgrounds
from tests.vision.detection.toys import toy_scene

HEADER = "path,x,y,width,height,score,label\n"


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    """Runs a command beside `signs`, `scene.png` and `model.wm`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    for index, (image, label) in enumerate(zip(*crops_and_backgrounds(), strict=True)):
        Path("signs", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"signs/{label}/{index}.png")
    Image.fromarray(SCENE).save("scene.png")
    shutil.copy(Path(__file__).parents[1] / "fixtures/hog/v1-detector.wm", "model.wm")

    return command


def test_from_crops_to_drawn_boxes(run):
    Path("signs/sign/bad.jpg").write_text("no image")
    trained = run("train signs --task detect -o new.wm --param mirror=false --features hog")
    assert "bad.jpg" in trained.err
    assert "18 crops, 4 backgrounds; 1 broken" in trained.out
    assert "Finds        sign" in run("inspect new.wm").out
    shutil.copy("scene.png", "=1+1,a.png")
    found = run("detect new.wm signs/sign/bad.jpg =1+1,a.png --draw out")
    assert found.out.startswith(HEADER)
    assert "bad.jpg" in found.err
    rows = list(csv.DictReader(found.out.splitlines()))
    assert [row["path"] for row in rows] == ["'=1+1,a.png"] * len(SIGNS)
    assert sorted(int(row["x"]) for row in rows) == pytest.approx([-6, 20, 30, 80], abs=6)
    assert Image.open("out/=1+1,a-boxes.png").size == (160, 110)


def write_scenes(folder, seeds, label, shuffled=False):
    Path(folder).mkdir(parents=True)
    rows = ["path,x,y,width,height,label"]
    for seed in seeds:
        Image.fromarray(toy_scene(seed)[0]).save(f"{folder}/{seed}.png")
        box = toy_scene(seed + 1000 * shuffled)[1].boxes[0]
        rows.append(f"{seed}.png,{','.join(map(str, box))},{label}")
    Path(folder, "boxes.csv").write_text("\n".join(rows))


def test_from_annotations_to_scores_boxes_and_reports(run):
    write_scenes("toys/train", range(6), "=<i>ball")
    write_scenes("toys/test", range(10, 14), "=<i>ball")
    trained = run("train toys --task detect -o new.wm --param rounds=1 --report train.html")
    assert "6 images with 6 boxes (CSV), from its train part" in trained.out
    assert "on 1 held-out image" in trained.out
    assert "useless" not in trained.out + trained.err
    assert "=<i>ball" in run("inspect new.wm").out
    scores = json.loads(run("evaluate new.wm toys --json --threshold -9 --report test.html").out)
    assert (scores["n"], scores["classes"]["=<i>ball"]["recall"]) == (4, 1)
    assert scores["ap"] <= scores["ap50"] > 0.9
    for page in (Path("train.html").read_text(), Path("test.html").read_text()):
        assert "=&lt;i&gt;ball" in page
        assert "<i>ball" not in page
    assert "data:image/jpeg" in page
    assert run("detect new.wm toys/test/10.png --draw out").out.endswith(",'=<i>ball\n")


def test_a_useless_detector_is_called_so(run):
    write_scenes("toys", range(10), "ball", shuffled=True)
    trained = run("train toys --task detect --param rounds=0")
    assert "This detector is useless" in trained.out
    assert "useless for ball" in trained.err


def test_a_detector_of_crops_is_scored_too(run):
    rows = [f"scene.png,{x},{y},{width},{width * 2 / 3},arrow" for x, y, width in SIGNS]
    Path("true.csv").write_text("\n".join(["path,x,y,width,height,label", *rows]))
    assert "--map-label" in run("evaluate model.wm true.csv", 2).err
    assert "1.000 at overlap 0.5" in run("evaluate model.wm true.csv --map-label arrow sign").out


def test_crops_may_lie_beside_the_background_folder(run):
    for path in Path("signs/sign").iterdir():
        path.rename(Path("signs", path.name))
    facts = json.loads(run("train signs --task detect --json --param rounds=0").out)
    assert (facts["label"], facts["n_objects"], facts["n_rounds"]) == ("object", 18, 0)


def test_other_formats_and_no_boxes(run):
    for name, read in (("b.jsonl", pl.read_ndjson), ("b.parquet", pl.read_parquet)):
        run(f"detect model.wm scene.png -o {name}")
        assert read(name).dtypes == [pl.String, *[pl.Int64] * 4, pl.Float64, pl.String]
        run(f"detect model.wm scene.png --threshold 9 -o {name}")
    assert not Path("b.jsonl").read_text()
    assert run("detect model.wm scene.png --threshold 9").out == HEADER


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train signs/sign --task detect", "folder named background"),
        ("train scene.png --task detect", "is a file"),
        ("train signs --task detect --kernel rbf", "--kernel does not apply"),
        ("train signs --task detect --param depth=3", "no parameter 'depth'"),
        ("train signs --task detect --features backbone", "needs annotated images"),
        ("evaluate model.wm signs", "has no annotations"),
        ("evaluate model.wm signs --interval 0.9", "does not apply to a detector"),
        ("predict model.wm scene.png", "widemargin detect"),
        ("detect model.wm model.wm", "not JPEG"),
        ("detect model.wm scene.png -o scene.png", "overwrite"),
        ("detect model.wm scene.png --threshold nan", "threshold"),
    ],
)
def test_mistakes_are_named(run, line, cause):
    printed = run(line, 2)
    assert cause in printed.err
    assert not printed.out
