import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import widemargin as wm
from tests.vision.segmentation.pitch import FRAME, NAMES, PATCHES, TRUTH, write_patches
from widemargin.vision import PixelClassifier
from widemargin.vision.segmentation import drawing
from widemargin.vision.segmentation.color_counts import color_columns

ROWS = np.concatenate([patch.reshape(-1, 3) for patch in PATCHES])
LABELS = NAMES.repeat([patch.size // 3 for patch in PATCHES])
ANY_COLORS = np.random.default_rng(0).integers(0, 256, (3000, 3), np.uint8)


def small(density="gaussian", **options):
    return PixelClassifier(density, levels=32, **options)


@pytest.mark.parametrize("density", ["histogram", "gaussian", "kde", "mixture"])
def test_the_table_is_the_bayes_rule_on_each_cells_centre(density):
    model = small(density).fit(PATCHES, NAMES)
    twin = wm.BayesClassifier(density).fit(ROWS // 8 * 8 + 4, LABELS)
    assert_allclose(
        model.predict_proba(ANY_COLORS), twin.predict_proba(ANY_COLORS // 8 * 8 + 4), atol=1e-9
    )
    assert_array_equal(model.predict(ANY_COLORS), twin.predict(ANY_COLORS // 8 * 8 + 4))
    assert model.score(FRAME, NAMES[TRUTH]) > 0.99


def test_every_form_of_the_data_gives_the_same_model(tmp_path):
    expected = small().fit(PATCHES, NAMES).predict_proba(FRAME)
    named = pd.DataFrame({"kind": LABELS, "Blue": ROWS[:, 2], "G": ROWS[:, 1], "red": ROWS[:, 0]})
    for model in (
        small().fit(write_patches(tmp_path)),
        small().fit(ROWS, LABELS),
        small().fit(ROWS / 255, LABELS),
        small().fit(np.column_stack([ROWS, np.searchsorted(NAMES, LABELS)]).tolist()),
        small().fit(named),
        small(column_order="gbr").fit(ROWS[:, [1, 2, 0]], LABELS),
    ):
        assert_array_equal(model.predict_proba(FRAME), expected)
    assert_array_equal(model.predict(named), model.predict(ROWS[:, [1, 2, 0]]))


def test_predictions_have_the_shape_of_the_input(tmp_path):
    model = small().fit(PATCHES, NAMES)
    Image.fromarray(FRAME).save(tmp_path / "frame.png")
    assert_array_equal(model.segment(tmp_path / "frame.png"), TRUTH)
    assert_array_equal(model.predict(FRAME[::-1, ::2]), NAMES[TRUTH[::-1, ::2]])
    assert_array_equal(model.predict(np.array([FRAME, FRAME])), NAMES[[TRUTH, TRUTH]])
    assert [labels.shape for labels in model.predict([FRAME, FRAME[:5, :9, 0]])] == [
        (30, 48),
        (5, 9),
    ]
    assert model.score(PATCHES, NAMES) == 1


def test_priors_and_costs_change_with_no_refit():
    model = small(priors="uniform").fit(PATCHES, NAMES)
    assert_array_equal(model.segment(FRAME), TRUTH)
    model.priors = {"floor": 0.6, "goal": 0.3, "ball": 0.1, "sun": 0}
    assert_array_equal(model.segment(FRAME), TRUTH % 3)
    model.priors = None
    model.costs = {a: {b: float(a != b) for b in NAMES} | {"unsure": 0.01} for a in NAMES}
    is_unsure = model.predict_proba(ANY_COLORS).max(axis=1) < 0.99
    assert is_unsure.any()
    assert_array_equal(model.predict(ANY_COLORS) == "unsure", is_unsure)
    model.costs["ball"]["unsure"] = -1
    assert_array_equal(model.segment(FRAME), np.where(TRUTH == 0, 4, TRUTH))


def test_transparent_pixels_and_broken_files_are_left_out(tmp_path):
    folder = write_patches(tmp_path)
    expected = small().fit(folder).class_count_
    cutout = np.zeros((10, 10, 4), np.uint8)
    cutout[:2] = (230, 120, 30, 255)
    Image.fromarray(cutout).save(folder / "ball" / "cutout.png")
    (folder / "goal" / "broken.png").write_bytes(b"no picture")
    with pytest.warns(UserWarning, match="broken.png"):
        assert_array_equal(small().fit(folder).class_count_ - expected, [20, 0, 0, 0])
    with pytest.raises(wm.InputError, match="'b' has no pixels"):
        small().fit([cutout, cutout[5:]], ["a", "b"])


def test_flat_patches_and_a_class_of_no_weight():
    patches = [np.full((5, 5, 3), grey, np.uint8) for grey in (0, 100, 255)]
    model = PixelClassifier(levels=16).fit(patches, [1, 2, 3], [1, 0, 1])
    assert model.classes_.tolist() == [1, 2, 3]
    assert model.predict([[0, 0, 0], [100, 100, 100], [200, 200, 200]]).tolist() == [1, 1, 3]


def test_saves_loads_and_pickles(tmp_path):
    model = small("histogram", costs=1 - np.eye(4), column_order="bgr").fit(PATCHES, NAMES)
    wm.save(model, tmp_path / "model.wm")
    for copy in (wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(ANY_COLORS), model.predict(ANY_COLORS))


def test_pictures():
    model = small().fit(PATCHES, NAMES)
    overlay = np.asarray(model.overlay(FRAME), float)
    tints = model.colors_[TRUTH].astype(float)
    assert_allclose(np.diff(overlay), 0.55 * np.diff(tints), atol=1.5)  # the rest is grey
    assert len(np.unique(drawing.palette(256), axis=0)) == 256


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["id", "B", " g", "Red"], "bgr"),
        (["mean_r", "mean_g", "mean_b"], "rgb"),
        (["R", "G", "B", "r_squared"], "rgb"),
        (["r1", "r2", "g", "b"], ""),
        (["1", "2", "3"], ""),
    ],
)
def test_color_columns(names, expected):
    assert "".join(color_columns(names) or "") == expected


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 0, 0], [0, 256, 0]], [0, 1], "row 1, column 1"),
        ([[0, np.nan, 0], [0, 0, 0]], [0, 1], "row 0, column 1"),
        (ROWS, None, "labels"),
        (PATCHES, ["a"] * 4, "one class"),
        (ROWS[:900], np.arange(900) % 300, "a mask can hold 256"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(wm.InputError, match=message):
        small().fit(X, y)
