import functools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import jaccard_score

import widemargin as wm
from tests.vision.segmentation.fields import NAMES, PAINTS, QUICK, field, fields
from widemargin.vision import Segmenter
from widemargin.vision.segmentation import filters, sampling

IMAGES, MASKS = fields(6)
NEW_IMAGES, NEW_MASKS = fields(3, start=50)
FIXTURES = Path(__file__).parents[2] / "fixtures" / "masks"


@functools.cache
def fitted(features):
    return Segmenter(features, class_names=NAMES, n_jobs=1, **QUICK).fit(IMAGES, MASKS)


def test_texture_is_chosen_where_colour_cannot_tell():
    model = fitted("auto")
    assert model.scores_["color"] < 0.7 < 0.9 < model.scores_[model.features_]
    found = np.ravel([model.segment(image) for image in NEW_IMAGES])
    expected = jaccard_score(np.ravel(NEW_MASKS), found, average=None)
    assert model.score(NEW_IMAGES, NEW_MASKS) == pytest.approx(expected.mean())
    assert_allclose(model.iou_, expected, atol=0.06)


def test_colour_is_kept_where_it_is_enough():
    model = Segmenter(**QUICK).fit(*fields(4, by_color=True))
    assert list(model.scores_) == [model.features_] == ["color"]
    image, mask = field(9, by_color=True)
    assert np.mean(model.predict(image) == mask) > 0.995


def test_what_lies_above_and_below_can_tell_classes_apart():
    """All the ground is alike, but for the side of a bright bar that it is on."""
    random, rows = np.random.default_rng(0), np.indices((64, 24))[0]
    places = [rows - bar for bar in random.integers(20, 44, 7)]
    images = [random.normal(80 + 120 * (abs(each) < 3), 5).astype(np.uint8) for each in places]
    masks = [np.where(abs(each) < 16, each > 0, -1) for each in places]
    model = Segmenter("texture", **QUICK).fit(images[2:], masks[2:])
    assert model.score(images[:2], masks[:2]) > 0.75  # guessing gives a third


def test_the_masks_values_and_the_threads_change_nothing():
    painted = [PAINTS[[2, 0, 1]][mask] for mask in MASKS]
    other = Segmenter("context", n_jobs=3, **QUICK).fit(IMAGES, painted)
    assert other.classes_.tolist() == ["#000000", "#00ff00", "#ff0000"]
    expected = fitted("context").predict_proba(NEW_IMAGES[0])
    assert_array_equal(other.predict_proba(NEW_IMAGES[0])[..., [2, 0, 1]], expected)


@pytest.mark.parametrize("features", ["color", "context"])
def test_priors_costs_and_saving(features, tmp_path):
    wm.save(fitted(features), tmp_path / "model.wm")
    model, image = wm.load(tmp_path / "model.wm"), NEW_IMAGES[0]
    assert_array_equal(model.predict(image), fitted(features).predict(image))
    before, priors = model.predict_proba(image), np.array([0.1, 0.2, 0.7])
    expected = before * priors / model.class_prior_
    expected /= expected.sum(axis=2, keepdims=True)
    assert_allclose(model.set_params(priors=priors).predict_proba(image), expected, atol=1e-5)
    costs = np.array([[0, 1, 4, 0.03], [2, 0, 1, 0.03], [9, 3, 0, 0.03]])
    actions = [*NAMES, "ask"]
    model.costs = {
        a: dict(zip(actions, row, strict=True)) for a, row in zip(NAMES, costs, strict=True)
    }
    assert np.mean(model.segment(image) == (expected @ costs).argmin(axis=2)) > 0.999
    assert "ask" in model.predict(image)


def test_copies_of_an_image_do_not_flatter_the_score():
    """Each picture has colours of its own, and masks that mean nothing for any other."""
    random, images, masks = np.random.default_rng(0), [], []
    for _ in range(9):
        mask = (ndimage.gaussian_filter(random.normal(size=(40, 40)), 3) > 0).astype(int)
        colors = random.integers(20, 236, (2, 3))[mask]
        images += [random.normal(colors, 4).astype(np.uint8)] * 3
        masks += [mask] * 3
    model = Segmenter("color", **QUICK).fit(images, masks)
    assert model.scores_["color"] < 0.6 < 0.8 < model.score(images, masks)


def test_one_partly_painted_image_is_enough():
    image, mask = field(0, by_color=True)
    strokes = np.where(np.indices(mask.shape)[0] % 5 == 0, mask, 255)
    assert Segmenter(**QUICK).fit([image], [strokes]).score(*fields(2, 7, by_color=True)) > 0.95
    with pytest.raises(wm.InputError, match="several different images"):
        Segmenter("context").fit([image], [strokes])


def test_large_images_are_filtered_smaller_and_labelled_whole():
    def doubled(arrays):
        return [each.repeat(2, 0).repeat(2, 1) for each in arrays]

    model = Segmenter("texture", max_pixels=MASKS[0].size, **QUICK)
    model.fit(doubled(IMAGES), doubled(MASKS))
    assert model.scale_ == 0.5
    assert model.score(doubled(NEW_IMAGES), doubled(NEW_MASKS)) > 0.88
    assert model.segment(np.zeros((1, 3), np.uint8)).shape == (1, 3)


def test_the_time_limit_leaves_a_model():
    with pytest.warns(ConvergenceWarning, match="nothing after color"):
        assert Segmenter(max_time=1e-9, **QUICK).fit(IMAGES, MASKS).features_ == "color"


def test_a_sample_of_the_images_has_every_class():
    counts = np.tile([9, 9, 0], (5000, 1))
    counts[[17, 4000], 2] = 1
    chosen = sampling.choose_images(counts, 1e6, seed=0)
    assert {17, 4000} < set(chosen)
    assert len(chosen) < 110


def test_filters_agree_with_scipys():
    image = IMAGES[0][:37, :51]
    planes = ndimage.convolve(image.mean(axis=2), np.outer([1, 2, 1], [1, 2, 1]) / 16)
    half = ndimage.convolve(planes, np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256)[::2, ::2]
    maps = filters.texture_maps(image)
    assert_allclose(maps[1].values[..., 0], half, rtol=1e-5)
    slopes = np.hypot(*np.gradient(half))[1:-1, 1:-1]
    assert_allclose(maps[1].values[1:-1, 1:-1, 3] ** 2, slopes, atol=1e-3)
    points = np.random.default_rng(0).uniform(-1, 52, (2, 99))
    expected = ndimage.map_coordinates(half, points / 2, order=1, mode="nearest")
    assert_allclose(filters.read_at(maps[1:2], *points)[:, 0], expected, rtol=1e-4)


@pytest.mark.parametrize("features", ["color", "context"])
def test_files_from_earlier_releases(features):
    model, stored = wm.load(FIXTURES / f"v2-{features}.wm"), np.load(FIXTURES / "v2.npz")
    assert_allclose(model.predict_proba(stored["image"]), stored[features], atol=2e-3)


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (IMAGES, MASKS[1:], "6 images, but 5 masks"),
        (IMAGES, None, "a list of their masks"),
        (IMAGES[0], MASKS[0], "a list of their masks"),
        (IMAGES, [mask * 0 for mask in MASKS], "one class"),
        (IMAGES, [mask / 3 for mask in MASKS], "fractions"),
        (IMAGES, IMAGES, "photograph"),
    ],
)
def test_mistakes_are_named(images, masks, message):
    with pytest.raises(wm.InputError, match=message):
        Segmenter().fit(images, masks)
