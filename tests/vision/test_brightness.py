"""Every model of images learns one scale, saves it, and then only applies it."""

import base64
import contextlib
import io
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import widemargin as wm
from tests.readers.images.deep_files import png16
from tests.vision.detection.signs import SCENE, crops_and_backgrounds
from widemargin.cli.main import main
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import ModelFileError
from widemargin.vision.base import saved_brightness
from widemargin.vision.descriptors import networks

FIXTURES = Path(__file__).parents[1] / "fixtures" / "images"
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 20, 24, 3), np.uint8)
IMAGES[0] //= 8


def kelvin(image):
    return (200 + np.asarray(image) * (130 / 255)).astype(np.float32)


def counts(image):
    return np.rint(np.asarray(image) * (4095 / 255)).astype(np.uint16)


def reloaded(model, folder):
    wm.save(model, folder / "model.wm")
    return wm.load(folder / "model.wm")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        out, err = capsys.readouterr()
        assert exit.value.code == 0, err
        return out

    return run


@pytest.mark.parametrize("deepen", [kelvin, counts])
@pytest.mark.parametrize(
    "transformer",
    [
        wm.vision.Pixels(color=True),
        wm.vision.HOG(),
        wm.vision.ColorHistogram(),
        wm.vision.DenseSIFT(),
        wm.vision.BagOfWords(4, random_state=0),
        wm.vision.FisherVector(2, n_dimensions=3, random_state=0),
    ],
    ids=lambda transformer: type(transformer).__name__,
)
def test_a_deep_image_alone_is_described_like_its_eight_bit_twin(tmp_path, transformer, deepen):
    expected = clone(transformer).fit(IMAGES).transform(IMAGES)
    model = reloaded(clone(transformer).fit(deepen(IMAGES)), tmp_path)
    np.testing.assert_array_equal(model.transform(deepen(IMAGES)), expected)
    np.testing.assert_array_equal(model.transform(deepen(IMAGES[:1])), expected[:1])
    np.testing.assert_array_equal(model.transform(IMAGES[:1]), expected[:1])


def test_a_network_is_given_the_eight_bit_twin(tmp_path, monkeypatch):
    network = SimpleNamespace(embed=lambda pixels: pixels[:4, :4].ravel())
    monkeypatch.setattr(networks, "resolve", lambda name, revision: (name, "0" * 40))
    monkeypatch.setattr(networks, "load_network", lambda source, revision: network)
    monkeypatch.setattr(networks, "single_threaded_torch", contextlib.nullcontext)
    model = reloaded(wm.vision.Backbone(normalize=False).fit(kelvin(IMAGES)), tmp_path)
    np.testing.assert_array_equal(model.transform(kelvin(IMAGES[:1])), [network.embed(IMAGES[0])])


def test_a_detector(tmp_path, run):
    X, y = crops_and_backgrounds()
    plain = wm.vision.Detector(rounds=1).fit(X, y)
    deep = reloaded(clone(plain).fit(list(map(counts, X)), y), tmp_path)
    assert len(plain.detect(SCENE))
    np.testing.assert_array_equal(deep.detect(counts(SCENE)), plain.detect(SCENE))
    np.testing.assert_array_equal(deep.draw(counts(SCENE)), plain.draw(SCENE))
    Image.fromarray(np.asarray(SCENE)).save("scene.png")
    expected = run("detect model.wm scene.png")
    png16(tmp_path / "scene.png", counts(SCENE))
    assert run("detect model.wm scene.png") == expected


def test_a_segmenter(tmp_path, run):
    dark, light = IMAGES[1:4] // 4, 255 - IMAGES[4:7] // 4
    for label, patches in {"dark": dark, "light": light}.items():
        Path("patches", label).mkdir(parents=True)
        for number, patch in enumerate(patches):
            png16(Path("patches", label, f"{number}.png"), counts(patch))
    run("train patches --task segment --param density=gaussian")
    scene, expected = counts(np.vstack([dark[0], light[0]])), np.repeat([0, 1], 20 * 24)
    png16(tmp_path / "scene.png", scene)
    run("segment model.wm scene.png -o out")
    with Image.open("out/scene-mask.png") as mask:
        np.testing.assert_array_equal(np.ravel(mask), expected)
    model = wm.vision.PixelClassifier("gaussian").fit(kelvin([*dark, *light]), [0, 0, 0, 1, 1, 1])
    found = reloaded(model, tmp_path).predict([kelvin(dark[0]), kelvin(light[0])])
    np.testing.assert_array_equal(np.ravel(found), expected)


def test_a_folder_of_floats_from_training_to_the_report(run):
    random = np.random.default_rng(0)
    for label, level in {"cool": 300, "warm": 330}.items():
        Path("frames", label).mkdir(parents=True)
        for number in range(8):
            frame = random.uniform(level - 3, level + 3, (12, 12)).astype(np.float32)
            Image.fromarray(frame).save(f"frames/{label}/{number}.tif")
    assert "black at 297" in run("train frames --features pixels --model ridge --param alpha=1")
    assert run("predict model.wm frames/warm/0.tif").split()[-1].endswith(",warm")
    Path("frames/cool/0.tif").rename("frames/warm/wrong.tif")
    run("evaluate model.wm frames --report page.html")
    found = re.findall(r'data:image/png;base64,([^"]+)', Path("page.html").read_text("utf-8"))
    pictures = [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]
    [shown] = [picture for picture in pictures if picture.size == (12, 12)]
    assert 30 < np.max(shown) < 50  # 6 of 36 degrees


@pytest.mark.filterwarnings("ignore:The model has no brightness scale")
def test_a_file_without_a_scale_reads_each_image_as_its_release_did():
    model = wm.load(FIXTURES / "v1-12-bit.wm")
    with np.load(FIXTURES / "v1-12-bit.npz") as kept:
        images = [kept[name] for name in kept if name != "rows"]
        np.testing.assert_array_equal(model.transform(images), kept["rows"])


@pytest.mark.parametrize("ends", [[1.0, 1.0], [0.0, np.inf], [0.0]])
def test_a_saved_scale_is_checked(ends):
    with pytest.raises(ModelFileError, match="float_range"):
        saved_brightness(SavedState({"float_range": np.array(ends)}))
