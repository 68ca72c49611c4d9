import copy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import widemargin as wm
from tests.vision.detection.signs import SCENE, SIGNS, add_sign, clutter, crops_and_backgrounds
from widemargin.protocol.state import SavedState
from widemargin.vision import HOG, Detector
from widemargin.vision.detection.boxes import refined, suppress
from widemargin.vision.detection.scanning import Window, level_of, padded

X, Y = crops_and_backgrounds()


@pytest.fixture(scope="module")
def trained():
    return Detector(n_jobs=1).fit(X, Y)


@pytest.fixture
def detector(trained):
    return copy.copy(trained)


def test_it_finds_objects_of_all_sizes_and_across_the_border(detector):
    boxes = detector.detect(SCENE)
    assert len(boxes) == len(SIGNS)
    assert (np.diff(boxes[:, 4]) <= 0).all()
    for x, y, width in SIGNS:
        assert abs(boxes[:, :4] - (x, y, width, width * 2 / 3)).max(axis=1).min() < 0.15 * width
    assert boxes[:, 0].min() < 0
    assert detector.detect(np.zeros((1, 1))).shape == (0, 5)
    only = detector.set_params(min_width=62, max_width=62).detect(SCENE)
    assert_allclose(only[:, 2], [62], rtol=0.02)


@pytest.mark.parametrize("size", [(1, 1), (30, 41), (52, 75)])
def test_the_scan_scores_every_window_as_a_dot_product(size):
    window = Window((5, 6), 4, (20, 24))
    weights = np.random.default_rng(0).normal(size=np.prod(window.shape))
    level = level_of(clutter(*size, 1), window, 24)
    scores = level.scores(padded(weights, window), 0.5)
    naive = [level.features(*place) @ weights + 0.5 for place in np.ndindex(scores.shape)]
    assert_allclose(scores.ravel(), naive, atol=1e-4)


def test_a_windows_inside_is_the_hog_of_its_box():
    window, image = Window((7, 8), 4, (28, 32)), clutter(60, 80, 2)
    level = level_of(image, window, 32)
    ((x, y, width, height),) = level.boxes(np.array([4]), np.array([7]))
    row = HOG(cell_size=4, sqrt=True).fit_transform([image.crop((x, y, x + width, y + height))])
    scanned = level.features(4, 7).reshape(window.shape)
    assert_allclose(scanned[1:-1, 1:-1], row.reshape(window.shape)[1:-1, 1:-1], atol=1e-5)


def test_mirroring_learns_the_other_direction(detector):
    flipped = add_sign(clutter(60, 80, 5), 20, 20, 36, flipped=True)
    assert_allclose(detector.coef_, detector._window().symmetric(detector.coef_), atol=1e-5)
    one_way = Detector(mirror=False, threshold=-2).fit(X, Y)
    assert detector.detect(flipped)[0, 4] > one_way.detect(flipped)[0, 4] + 0.3


def test_mining_pushes_the_backgrounds_down(detector):
    unmined = Detector(rounds=0).fit(X, Y)
    assert sum(map(len, unmined.predict(X[18:]))) > 0
    assert sum(map(len, detector.predict(X[18:]))) == 0


def test_crops_with_nothing_in_common_are_called_useless(recwarn):
    Detector(rounds=1).fit(X, Y)
    assert not recwarn
    with pytest.warns(UserWarning, match="useless"):
        Detector(rounds=1).fit([clutter(24, 36, k) for k in range(18)] + X[18:], Y)


def test_threads_and_label_types_change_nothing(detector):
    other = Detector(n_jobs=3).fit(X, np.equal(Y, "sign"))
    assert_array_equal(other.coef_, detector.coef_)
    assert_array_equal(other.predict([SCENE, X[0]])[0], detector.detect(SCENE))
    with pytest.raises(wm.InputError, match="background"):
        other.fit(X, ["cat", "dog"] * 11)


def test_suppression_keeps_neighbours_and_drops_parts_and_repeats():
    best, neighbour = (0, 0, 10, 10, 3), (6, 0, 10, 10, 1)
    boxes = np.array([neighbour, (1, 1, 3, 3, 2), best, (2, 0, 10, 10, 2.5)])
    assert_array_equal(suppress(boxes, 0.5, 9), [best, neighbour])
    assert_array_equal(suppress(boxes, 0.5, 1), [best])


def test_pictures(detector):
    boxes = [(-5, 30, 45, 30, 1.0), (500, 0, 9, 9, 0.5)]
    drawn = np.asarray(detector.draw(Image.new("L", (80, 70)), boxes))
    assert drawn[59, :40, 1].all()
    assert not drawn[60:].any()
    assert not drawn[:, 40:].any()
    assert detector.glyphs(glyph_size=detector.cell_size_).size[::-1] == detector.window_


@pytest.mark.parametrize("change", [{"cell_size": 0}, {"window": (4, 4)}, {"coef": np.ones(7)}])
def test_a_saved_state_is_not_trusted(detector, change):
    with pytest.raises(wm.ModelFileError):
        Detector()._import_state(SavedState(detector._export_state() | change))


def test_files_from_earlier_releases_work_as_they_did():
    folder = Path(__file__).parents[2] / "fixtures" / "hog"
    old = np.load(folder / "v1.npz")
    assert_allclose(
        wm.load(folder / "v1-detector.wm").detect(old["scene"]), old["boxes"], atol=0.01
    )
    row = wm.load(folder / "v1-features.wm").transform([old["scene"]])
    assert_allclose(row, old["row"], atol=0.01)


def test_near_matches_refine_a_box():
    best, close, weak, far = (
        (0, 0, 10, 10, 2),
        (3, 0, 10, 10, 1.75),
        (1, 0, 9, 9, 1),
        (8, 0, 9, 9, 2),
    )
    result = refined(np.array([best], float), np.array([best, close, weak, far]))
    assert_allclose(result, [(1, 0, 10, 10, 2)])
