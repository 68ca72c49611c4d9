import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.vision.segmentation.pitch import FRAME, NAMES, TRUTH, write_patches

TRAIN = "--task segment --param density=gaussian --param levels=16"


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    """Runs a command beside `patches` and `frame.png`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    write_patches(Path("patches"))
    Image.fromarray(FRAME).save("frame.png")

    return command


def mask(path="out/frame-mask.png"):
    return np.asarray(Image.open(path))


def write_table(header, order):
    pairs = zip(FRAME.reshape(-1, 3)[:, order].tolist(), NAMES[TRUTH.ravel()], strict=True)
    rows = [",".join(map(str, [*color, label])) for color, label in pairs]
    Path("colors.csv").write_text("\n".join([header, *rows]).strip())


def test_from_patches_to_pictures(run):
    assert "widemargin segment model.wm" in run("train patches --task segment").out
    assert "25.0%" in run("segment model.wm frame.png -o out").out
    assert_array_equal(mask(), TRUTH)
    legend = json.loads(Path("out/legend.json").read_text())
    assert [entry["label"] for entry in legend] == NAMES.tolist()
    shown = Image.open("out/frame-mask.png").convert("RGB").getpixel((47, 0))
    assert f"#{bytes(shown).hex()}" == legend[3]["color"]
    assert Image.open("out/frame-overlay.png").size == (48, 30)
    assert "PixelClassifier" in run("inspect model.wm").out


def test_priors_and_costs(run):
    Path("priors.csv").write_text("floor,0.6\ngoal,0.3\nball,0.1\nsun,0\n")
    rows = [[a, *(str(int(a != b)) for b in NAMES), "-1" if a == "goal" else "9"] for a in NAMES]
    Path("costs.csv").write_text("\n".join(map(",".join, [["truth", *NAMES, "kick"], *rows])))
    run(f"train patches {TRAIN}")
    run("segment model.wm frame.png -o out --priors priors.csv")
    assert_array_equal(mask(), TRUTH % 3)
    run("segment model.wm frame.png -o out --costs costs.csv")
    assert_array_equal(mask(), np.where(TRUTH == 2, 4, TRUTH))
    run(f"train patches {TRAIN} --costs costs.csv")
    result = json.loads(run("segment model.wm frame.png -o out --json").out)
    assert result["images"][0]["shares"]["kick"] == 0.25
    write_table("R,G,B,label", [0, 1, 2])
    assert run("predict model.wm colors.csv").out.count("kick") == TRUTH.size / 4
    assert "widemargin segment" in run("predict model.wm frame.png", code=2).err


@pytest.mark.parametrize(
    ("header", "order", "flags", "warns"),
    [
        ("Blue,Green,Red,what", [2, 1, 0], "", False),
        ("", [2, 1, 0], "--param column_order=bgr", False),
        ("", [0, 1, 2], "", True),
    ],
)
def test_a_tables_columns(run, header, order, flags, warns):
    write_table(header, order)
    assert ("taken as red, green" in run(f"train colors.csv {TRAIN} {flags}").err) == warns
    run("segment model.wm frame.png -o out")
    assert_array_equal(mask(), TRUTH)
    assert json.loads(run("evaluate model.wm colors.csv --json").out)["accuracy"] == 1


def test_names_that_clash_and_broken_images(run):
    run(f"train patches {TRAIN}")
    for name in ("in/a/x.png", "in/b/x.png", "in/b/x.bmp", "in/a-x.png", "in/y.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(FRAME).save(name)
    Path("in/bad.jpg").write_bytes(b"\xff\xd8\xff")
    for _ in range(2):  # the second run does not take the results for inputs
        assert "in/bad.jpg" in run("segment model.wm in in/y.png -o in/out").err
        found = {path.name.removesuffix("-mask.png") for path in Path("in/out").glob("*-mask.png")}
        assert found == {"a-x", "a-x-2", "b-x-bmp", "b-x-png", "y"}
    assert "in/bad.jpg" in run("segment model.wm in/bad.jpg -o out", 2).err


def test_only_results_in_the_output_folder_are_passed_over(run):
    run(f"train patches {TRAIN}")
    run("segment model.wm patches -o patches/sun")
    assert Path("patches/sun/sun-patch-mask.png").exists()


def test_the_accuracy_is_that_on_new_patches(run):
    random = np.random.default_rng(0)
    for number, color in enumerate(random.integers(20, 236, (40, 3))):  # the classes mean nothing
        Path("chance", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        patch = random.normal(color, 4, (16, 16, 3)).astype(np.uint8)
        Image.fromarray(patch).save(f"chance/{'ab'[number % 2]}/{number}.png")
    line = "train chance --task segment --param density=kde --param levels=32 --json"
    assert json.loads(run(line).out)["accuracy"] < 0.8


def test_dark_rows_are_not_taken_for_shares_after_training_on_bytes(run):
    Path("t.csv").write_text(
        "R,G,B,y\n" + "".join(f"{v},{v},{v},{'ab'[v > 99]}\n" for v in range(256))
    )
    Path("new.csv").write_text("R,G,B\n1,1,1\n0,0,0\n")
    run(f"train t.csv {TRAIN}")
    assert run("predict model.wm new.csv").out.split()[1:] == ["a", "a"]


def test_no_input_is_overwritten(run):
    run(f"train patches {TRAIN}")
    Image.fromarray(FRAME).save("frame-mask.png")
    assert "overwrite an input" in run("segment model.wm frame.png frame-mask.png -o .", 2).err
    assert_array_equal(mask("frame-mask.png"), FRAME)
    assert "overwrite an input" in run(f"train patches {TRAIN} -o patches/sun/patch.png", 2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train patches --task segment --kernel rbf", "--kernel does not apply"),
        ("train patches --task segment --target x", "from a folder"),
        ("train patches --task segment --model svm", "no --model svm"),
        ("train patches --task segment --param depth=2", "no parameter 'depth'"),
        ("train frame.png --task segment", "one image"),
        ("train colors.csv --task segment", "line 3: column 'G' has 300"),
        ("train colors.csv --task segment --ignore G", "three colour columns"),
    ],
)
def test_mistakes_are_named(run, line, message):
    Path("colors.csv").write_text("R,G,B,label\n1,2,3,a\n4,300,6,b\n7,8,9,a\n")
    assert message in run(line, 2).err
