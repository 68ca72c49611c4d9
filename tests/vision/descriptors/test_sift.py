import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import widemargin as wm
from widemargin.vision import DenseSIFT, Descriptors


def picture(height, width, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 1.2)
    return (128 + 250 * noise).clip(0, 255).astype(np.uint8)


def naive_sift(grey, x, y, cell, root):
    """The patch centred at (x, y), where the top left pixel spans 0 to 1."""
    padded = np.pad(grey.astype(float), 1, "edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    ys, xs = np.indices(grey.shape) + 0.5
    values = np.zeros((4, 4, 8))
    for row, column, direction in np.ndindex(values.shape):
        apart = np.abs(np.angle((dx + 1j * dy) * np.exp(-1j * direction * np.pi / 4)))
        votes = np.hypot(dx, dy) * (1 - apart / (np.pi / 4)).clip(0)
        votes *= (1 - np.abs(ys - y - (row - 1.5) * cell) / cell).clip(0)
        votes *= (1 - np.abs(xs - x - (column - 1.5) * cell) / cell).clip(0)
        fall_off = np.exp(-((row - 1.5) ** 2 + (column - 1.5) ** 2) / 8)
        values[row, column, direction] = votes.sum() * fall_off
    clipped = np.minimum(values.ravel() / np.linalg.norm(values), 0.2)
    return np.sqrt(clipped / clipped.sum()) if root else clipped / np.linalg.norm(clipped)


@pytest.mark.parametrize(
    ("shape", "cell", "step", "root"),
    [
        ((24, 33), 4, 4, True),
        ((29, 26), 5, 3, False),
        ((33, 41), 6, 8, True),
        ((17, 22), 2, 7, False),
        ((3, 30), 4, 9, True),
        ((6, 1), 3, 1, False),
        ((5, 6), 1, 1, True),
    ],
)
def test_every_scale_matches_the_naive_twin(shape, cell, step, root):
    grey = picture(*shape)
    [found] = DenseSIFT(step, cell_size=cell, n_scales=2, root=root).transform([grey])
    smaller = tuple(round(side / 2**0.5) for side in shape[::-1])
    levels = [grey]
    if min(smaller) >= 4 * cell:
        shrunk = Image.fromarray(grey.astype(np.float32)).resize(smaller, Image.BILINEAR)
        levels.append(np.asarray(shrunk))
    expected, positions = [], []
    for level in levels:
        centres = []
        for side in level.shape:
            corners = np.arange(0, max(0, side - 4 * cell) + 1, step)
            centres.append(corners + (side - 4 * cell - corners[-1]) // 2 + 2 * cell)
        for y in centres[0]:
            for x in centres[1]:
                expected.append(naive_sift(level, x, y, cell, root))
                positions.append((x / level.shape[1], y / level.shape[0]))
    np.testing.assert_allclose(found**2, np.square(expected), atol=5e-6)
    np.testing.assert_allclose(found.positions, positions, atol=1e-6)


def test_mirroring_permutes_and_lighting_changes_nothing():
    grey = picture(32, 40) // 2
    plain, mirrored, lit = DenseSIFT(n_scales=1).transform([grey, grey[:, ::-1], 2 * grey + 1])
    turned = mirrored.reshape(5, 7, 4, 4, 8)[:, ::-1, :, ::-1][..., (4 - np.arange(8)) % 8]
    np.testing.assert_allclose(turned.reshape(plain.shape) ** 2, plain**2, atol=1e-6)
    np.testing.assert_allclose(lit, plain, atol=1e-6)


def test_blank_and_faint_patches_are_zero():
    ramp = np.tile(np.arange(40, dtype=np.uint8), (40, 1))  # 1 / 255 per pixel
    blanks = [np.full((40, 40), 7, np.uint8), np.zeros((1, 1, 3))]
    assert not any(found.any() for found in DenseSIFT(min_contrast=0).transform(blanks))
    assert not DenseSIFT(n_scales=1, min_contrast=0.004).transform([ramp])[0].any()
    assert DenseSIFT(n_scales=1, min_contrast=0.003).transform([ramp])[0].any(axis=1).all()


def test_a_huge_image_is_shrunk_first():
    huge = np.kron(picture(30, 40), np.ones((50, 50), np.uint8))
    [found] = DenseSIFT(longest=40, n_scales=1).transform([huge])
    assert found.shape == (4 * 7, 128)


def test_descriptors_keep_their_positions_only_as_a_whole():
    [found] = DenseSIFT().transform([picture(20, 30)])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).positions, found.positions)
    assert found[1:].positions is None
    assert type(found.sum()) is np.float32
    with pytest.raises(wm.InputError, match="positions of shape"):
        Descriptors(found, found.positions[1:])


@pytest.mark.parametrize("bad", [{"step": 0}, {"cell_size": 2.5}, {"min_contrast": -1}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(wm.InputError, match=next(iter(bad))):
        DenseSIFT(**bad).transform([picture(20, 20)])
