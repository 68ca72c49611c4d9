import copy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from scipy.ndimage import map_coordinates

import widemargin as wm
from tests.vision.detection.signs import clutter
from tests.vision.detection.toys import RED, toy_scene, toy_scenes
from tests.vision.test_near_copies import photos
from widemargin.protocol.state import SavedState
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import read_image
from widemargin.vision import Annotation, Detector
from widemargin.vision.descriptors import networks
from widemargin.vision.detection import annotated, boxes
from widemargin.vision.detection.scenes import Scene

UNSEEN = toy_scenes(range(100, 108))


@pytest.fixture(scope="module")
def trained():
    return Detector(rounds=2, n_jobs=1).fit(*toy_scenes(range(16)))


def balls(count):
    images, annotations = toy_scenes(range(count))
    return images, [each.only("ball") for each in annotations]


def test_it_learns_classes_by_colour_and_in_several_shapes_with_tight_boxes(trained):
    scores = trained.evaluate(*UNSEEN)
    assert [label for label, _, _ in trained._windows()] == ["ball", "bar", "bar"]
    for each in scores.classes.values():
        assert each.ap50 > 0.95
        assert each.ap > 0.65
        assert min(each.at(trained.threshold)) > 0.85
    assert trained.held_out_.n_images == 3
    assert trained.held_out_.ap50 == pytest.approx(scores.ap50, abs=0.1)
    assert trained.glyphs().width > trained.glyphs().height


def test_objects_that_overlap_are_both_found(trained):
    image, true = clutter(70, 200, 0).convert("RGB"), np.array([(60, 20, 30, 30), (78, 22, 30, 30)])
    for x, y, side, _ in true.tolist():
        ImageDraw.Draw(image).ellipse((x, y, x + side, y + side), RED, outline="black")
    found, labels = copy.copy(trained).set_params(threshold=-1).detect(image, return_labels=True)
    assert boxes.ious(true, found[labels == "ball"][:2]).max(axis=1).min() > 0.6


def test_an_image_of_twice_the_size_gives_boxes_of_twice_the_size(trained):
    image, truth = toy_scene(100)
    found = trained.detect(Image.fromarray(image).resize((400, 140)))
    assert boxes.ious(2 * truth.boxes, found).max(axis=1).min() > 0.7
    assert trained.detect(np.zeros((1, 1), np.uint8)).shape == (0, 5)


def test_a_saved_detector_finds_the_same(trained, tmp_path):
    wm.save(trained, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm").set_params(n_jobs=3)
    assert_array_equal(loaded.detect(UNSEEN[0][0]), trained.detect(UNSEEN[0][0]))
    folder = Path(__file__).parents[2] / "fixtures" / "hog"
    old = np.load(folder / "v2.npz")
    assert_allclose(wm.load(folder / "v2-cascade.wm").detect(old["scene"]), old["boxes"], atol=0.02)


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("templates", {"window": (3, 3)}),
        ("templates", {"ranges": np.zeros((2, 2))}),
        ("correction", {"grid": (5, 5)}),
        ("rescorer", {"means": []}),
        ("rescorer", {"svm": wm.SVC()}),
    ],
)
def test_a_saved_cascade_is_not_trusted(trained, part, change):
    state = trained._export_state()
    saved = state["cascades"][0][part]
    (saved[0] if part == "templates" else saved).update(change)
    with pytest.raises(wm.ModelFileError):
        Detector()._import_state(SavedState(state))


def test_threads_change_nothing_and_one_image_cannot_be_scored():
    with pytest.warns(UserWarning, match="not known how well"):
        one, three = (Detector(rounds=1, n_jobs=n).fit(*balls(2)) for n in (1, 3))
    assert_array_equal(one.detect(UNSEEN[0][0]), three.detect(UNSEEN[0][0]))


def test_a_network_may_stand_in_for_colour(monkeypatch, tmp_path):
    class Network:
        def embed(self, pixels):
            return pixels.mean(axis=(0, 1), dtype=np.float32) + 1

    monkeypatch.setattr(networks, "resolve", lambda name, _: (name, "0" * 40))
    monkeypatch.setattr(networks, "load_network", lambda *_: Network())
    monkeypatch.setattr(networks, "single_threaded_torch", lambda: np.errstate())
    wm.save(Detector(rounds=1, backbone="means").fit(*balls(5)), tmp_path / "model.wm")
    detector = wm.load(tmp_path / "model.wm")
    assert detector._cascades[0].rescorer.axes[1].shape[0] == 3
    assert detector.evaluate(*UNSEEN).classes["ball"].ap50 > 0.9


def test_copies_are_not_held_out_from_each_other():
    thumbnails = [read_image(x, color=False, size=(32, 32)) for x in photos(20, 6)]
    thumbnails[19] = thumbnails[0][:, ::-1]
    names = [f"{k}.jpg" for k in range(20)]
    names[1], names[4] = "a_jpg.rf.01ab.jpg", "a_jpg.rf.7f.jpg"
    owner = Detector()
    owner.brightness_ = Brightness()
    groups = annotated._groups(owner, names, thumbnails)
    assert (groups[0], groups[1], len(set(groups))) == (groups[19], groups[4], 18)
    truths = [Annotation([(0, 0, 5, 5)], "rare" if k == 18 else "usual") for k in range(20)]
    assert annotated._held_out(groups, truths, ["usual"])[18]
    is_held = annotated._held_out(groups, truths, ["rare", "usual"])
    assert is_held.any()
    assert not is_held[18]


def test_a_patch_is_the_bilinear_interpolation_of_its_box():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    (patch,) = Scene(read_image(pixels)).cut(np.array([[-4.3, 7.5, 24, 18]]), (12, 20))
    y, x, channel = np.mgrid[:12, :20, :3]
    places = [7.5 + (y + 0.5) * 1.5 - 0.5, -4.3 + (x + 0.5) * 1.2 - 0.5, channel]
    assert_allclose(patch, map_coordinates(pixels / 1, places, order=1, mode="nearest"), atol=0.51)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Annotation([(0, 0, 5)]), "rows of x, y"),
        (lambda: Annotation([(0, 0, 5, 0)]), "above 0"),
        (lambda: Detector().fit(UNSEEN[0], UNSEEN[1][:2]), "for each of the 8"),
        (lambda: Detector().fit(UNSEEN[0], [Annotation([])] * 8), "no box"),
        (lambda: Detector().fit(UNSEEN[0], [each.boxes for each in UNSEEN[1]]), "Annotation"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(wm.InputError, match=cause):
        make()
