import numpy as np
import pytest

import widemargin as wm
from widemargin.vision import HOG


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def gradients(image, sqrt=False):
    levels = np.atleast_3d(image / 255) ** (0.5 if sqrt else 1)
    padded = np.pad(levels, [(1, 1), (1, 1), (0, 0)], "edge")
    both = padded[1:-1, 2:] - padded[1:-1, :-2] + 1j * (padded[2:, 1:-1] - padded[:-2, 1:-1])
    is_longest = abs(both) >= abs(both).max(axis=2, keepdims=True) * (1 - 5e-5)
    return np.take_along_axis(both, is_longest.argmax(axis=2)[..., None], 2)[..., 0]


def naive_cells(image, hog):
    def tents(length):
        count = max(1, int(length / hog.cell_size + 0.5))
        centres = (np.arange(count) + 0.5) * length / count
        return np.array([np.interp(np.arange(length) + 0.5, centres, one) for one in np.eye(count)])

    gradient, period = gradients(image, hog.sqrt), np.pi * (2 if hog.signed else 1)
    centres = (np.arange(hog.orientations) + 0.5) * period / hog.orientations
    angle = np.angle(gradient)
    bins = [np.interp(angle, centres, one, period=period) for one in np.eye(hog.orientations)]
    down, across = map(tents, image.shape[:2])
    return np.einsum("ry,cx,kyx->rck", down, across, bins * abs(gradient), optimize=True)


def naive_hog(image, hog):
    cells, row = naive_cells(image, hog), []
    height, width = np.minimum(cells.shape[:2], hog.block_size)
    for y, x in np.ndindex(cells.shape[0] - height + 1, cells.shape[1] - width + 1):
        block = cells[y : y + height, x : x + width].ravel()
        block = np.minimum(block / np.sqrt(block @ block + 1e-6), hog.clip)
        row.extend(block / np.sqrt(block @ block + 1e-6))
    return row


@pytest.mark.parametrize("shape", [(32, 48), (37, 29, 3), (1, 1), (2, 50), (23, 2, 3)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cell_size": 5, "orientations": 12, "signed": True, "block_size": 3, "sqrt": True},
        {"cell_size": 1, "orientations": 1, "block_size": 1, "clip": 1},
    ],
)
def test_it_matches_its_naive_twin(shape, options):
    image, hog = noise(*shape), HOG(**options)
    np.testing.assert_allclose(hog.fit_transform([image])[0], naive_hog(image, hog), atol=3e-5)


@pytest.mark.parametrize("bins", [8, 9])
def test_votes_add_up_and_a_half_turn_changes_nothing(bins):
    y, x = np.mgrid[:32, :48]
    hog, cells = HOG((32, 48), orientations=bins).fit([x]), {}
    for degrees in (0, 178, 180):
        along = (x - 23.5) * np.cos(np.radians(degrees)) + (y - 15.5) * np.sin(np.radians(degrees))
        ramp = np.rint(128 + 4 * along).astype(np.uint8)
        cells[degrees] = hog.histograms(ramp)
        assert cells[degrees].sum() == pytest.approx(abs(gradients(ramp)).sum(), rel=1e-5)
    np.testing.assert_allclose(cells[0], cells[180], atol=1e-6)
    np.testing.assert_allclose(cells[0][..., 0], cells[0].sum(axis=2) / 2, rtol=1e-5)


@pytest.mark.parametrize("shape", [(32, 48), (37, 43, 3)])
def test_mirroring_permutes_it(shape):
    image = noise(*shape)
    plain, mirrored = HOG().fit_transform([image, image[:, ::-1]])
    blocks = plain.reshape(round(shape[0] / 8) - 1, -1, 2, 2, 9)
    np.testing.assert_allclose(blocks[:, ::-1, :, ::-1, ::-1].ravel(), mirrored, atol=1e-5)


def test_mixed_images_threads_and_saving(tmp_path):
    grey = noise(30, 40)
    images = [grey, np.dstack([grey] * 3), noise(50, 45, 3), np.zeros((20, 70))]
    hog = HOG(n_jobs=1).fit(images)
    rows = hog.transform(images)
    np.testing.assert_array_equal(rows[0], rows[1])
    assert not rows[3].any()
    wm.save(hog.set_params(n_jobs=3), tmp_path / "m.wm")
    np.testing.assert_array_equal(wm.load(tmp_path / "m.wm").transform(images), rows)
    with pytest.raises(wm.InputError, match="orientations"):
        hog.set_params(orientations=0).transform(images)


def test_glyphs_lie_along_the_edges():
    y, x = np.mgrid[:16, :16]
    rising_edges = ((x + y) * 8).astype(np.uint8)
    picture = np.asarray(HOG().fit([rising_edges]).glyphs(rising_edges, glyph_size=15))
    assert picture.shape == (30, 30)
    assert picture[4, 10] > 150
    assert picture[4, 4] == 0
