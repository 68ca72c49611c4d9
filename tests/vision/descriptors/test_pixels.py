import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline, make_union

import widemargin as wm
from widemargin.vision import Pixels

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 10, 14, 3), np.uint8)


def test_every_form_of_x_gives_the_same_rows(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    names = pd.Series(map(str, paths), index=range(6, 0, -1))
    forms = [IMAGES, IMAGES / 255, list(IMAGES), [*map(Image.fromarray, IMAGES)], paths]
    for X in [*forms, names, names.to_frame(), np.array(names, str)]:
        rows = Pixels(color=True, n_jobs=3).fit_transform(X)
        assert rows.dtype == np.float32
        np.testing.assert_allclose(rows, IMAGES.reshape(6, -1) / 255, rtol=1e-6)


def test_mixed_sizes_take_their_median_shape():
    images = [np.zeros((side, 2 * side), np.uint8) for side in (40, 50, 90)]
    assert Pixels().fit(images).size_ == (16, 32)


@pytest.mark.parametrize(
    ("X", "remedy"),
    [("a.png", "in a list"), (IMAGES[0], "in a list"), (np.zeros((5, 784)), "Reshape"), ([], "no")],
)
def test_what_is_not_a_sequence_of_images_is_refused(X, remedy):
    with pytest.raises(wm.InputError, match=remedy):
        Pixels().fit(X)


def test_a_union_is_saved(tmp_path):
    model = make_pipeline(make_union(Pixels(4), Pixels((2, 3), color=True))).fit(IMAGES)
    wm.save(model, tmp_path / "m.wm")
    loaded = wm.load(tmp_path / "m.wm")
    np.testing.assert_array_equal(loaded.transform(IMAGES), model.transform(IMAGES))
    assert len(loaded.get_feature_names_out()) == 16 + 18


def test_more_images_take_only_the_memory_of_their_features(tmp_path):
    Image.new("L", (300, 300)).save(tmp_path / "a.png")
    model, peaks = Pixels(300, n_jobs=1).fit([tmp_path / "a.png"]), []
    for count in (1, 5, 50):
        tracemalloc.start()
        size = model.transform([tmp_path / "a.png"] * count).nbytes
        peaks.append(tracemalloc.get_traced_memory()[1] - size)
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 300 * 300
