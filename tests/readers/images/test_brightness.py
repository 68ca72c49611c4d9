import numpy as np
import pytest
from PIL import Image

import widemargin as wm
from tests.readers.images.deep_files import png16, tiff
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.images.decoding import (
    BrokenImageError,
    measure_brightness,
    read_image,
    survey_images,
)

SHADES = np.add.outer(np.arange(16) * 16, np.arange(16)).astype(np.uint8)
SHADES[:2, :2], SHADES[-2:, -2:] = 0, 255
RGB = np.dstack([SHADES, SHADES.T, 255 - SHADES])


def deepened(shades, white=4095):
    return np.rint(shades * (white / 255)).astype(np.uint16)


def read_together(images):
    brightness = measure_brightness(images, 2)
    return [read_image(image, brightness=brightness) for image in images]


def saved(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("u2", 0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)),
        (">u2", 0, 4095),
        ("u2", 29_000, 31_000),
        ("i2", -1024, 3071),
        ("i4", 0, 5_000_000),
        ("u4", 0, 2**32 - 1),
        ("f2", 0, 1),
        ("f4", 0, 330),
        ("f4", 290, 310),
        ("f4", -2.5, 3),
        ("f4", -90, -20),
        ("f4", 0, 1e-6),
        ("f8", 1e9, 1e9 + 1),
    ],
)
def test_any_unit_gives_the_same_shades_and_a_dark_image_stays_dark(tmp_path, dtype, black, white):
    shades = [SHADES, SHADES // 8, 255 - SHADES // 8]
    values = [black + each * ((white - black) / 255) for each in shades]
    arrays = [(each if "f" in dtype else np.rint(each)).astype(dtype) for each in values]
    np.testing.assert_array_equal(read_together(arrays), shades)
    if dtype in ("u2", "i2", "i4", "f4", "u4"):
        write = tiff if dtype == "u4" else saved
        paths = [write(tmp_path / f"{k}.tif", each) for k, each in enumerate(arrays)]
        np.testing.assert_array_equal(read_together(paths), shades)
    if dtype in ("u2", "i4", "f4"):
        np.testing.assert_array_equal(read_together(list(map(Image.fromarray, arrays))), shades)


@pytest.mark.parametrize(
    "widen", [np.int64, np.float32, lambda x: x / 255, lambda x: x / np.float32(255)]
)
def test_eight_bit_values_in_a_wider_type_are_kept_however_faint(widen):
    faint = 100 + SHADES // 64
    faint[5, 5] = 250
    np.testing.assert_array_equal(read_together([widen(faint)]), [faint])


def test_depths_can_be_mixed(tmp_path):
    files = [saved(tmp_path / "8.png", SHADES), png16(tmp_path / "12.png", deepened(SHADES))]
    for other in (SHADES / 255, SHADES * (4095 / 255), deepened(SHADES).astype(np.int32)):
        np.testing.assert_array_equal(read_together([*files, other]), [SHADES] * 3)


def test_a_scale_serves_the_same_values_in_another_type():
    counts = deepened(SHADES)
    for seen, new in [(counts, counts * 1.0), (counts * 1.0, counts), (counts, SHADES / 255)]:
        brightness = measure_brightness([seen], 1)
        np.testing.assert_array_equal(read_image(new, brightness=brightness), SHADES)


@pytest.mark.parametrize(
    ("where", "value", "shade"),
    [
        (np.s_[3:12:4, 7], 65_535, 255),
        (np.s_[4, 4], -1e9, 0),
        (np.s_[3:13], -9999, 0),
        (np.s_[4:8], np.finfo(np.float32).min, 0),
        (np.s_[4:8], np.nan, 0),
        (np.s_[4:8], np.inf, 255),
    ],
)
def test_hot_and_missing_pixels_change_only_themselves(tmp_path, where, value, shade):
    clean = (20 + SHADES * (7 / 255)).astype(np.float32)
    spoilt, expected = clean.copy(), SHADES.copy()
    spoilt[where], expected[where] = value, shade
    for form in (spoilt, saved(tmp_path / "a.tif", spoilt)):
        np.testing.assert_array_equal(read_together([clean, form]), [SHADES, expected])


def test_a_hot_pixel_does_not_deepen_a_camera_but_a_small_spot_counts():
    counts = deepened(SHADES)
    counts[8, 8] = 65_535
    assert measure_brightness([counts], 1).integers == (0, 4095)
    counts[8, 9] = 60_000
    assert measure_brightness([counts], 1).integers == (0, 65_535)


def test_an_image_without_values_is_refused_and_has_no_say(tmp_path):
    empty = np.full((4, 4), np.nan, np.float32)
    path = saved(tmp_path / "a.tif", empty)
    assert (
        measure_brightness([empty, path, tmp_path / "gone.png", np.zeros((4, 4))], 1)
        == Brightness()
    )
    with pytest.raises(BrokenImageError, match=r"a\.tif: all its pixels are NaN"):
        read_image(path)
    with pytest.raises(wm.InputError, match="all its pixels are NaN"):
        read_image(empty)


def test_new_values_outside_the_scale_are_clipped():
    brightness = measure_brightness([290 + SHADES * (20 / 255)], 1)
    row = np.array([[280.0, 290, 294, 310, 330]])
    assert read_image(row, brightness=brightness).tolist() == [[0, 0, 51, 255, 255]]
    with pytest.warns(UserWarning, match="from 290 to 310, but some images lie mostly outside"):
        assert read_image(row - 273, brightness=brightness).max() == 0
    with pytest.warns(UserWarning, match="almost no contrast"):
        read_image(SHADES / 255, brightness=measure_brightness([deepened(SHADES) * 1.0], 1))


WRITERS = {
    "png": png16,
    "tiff": tiff,
    "big-endian": lambda path, pixels: tiff(path, pixels, ">"),
    "deflated": lambda path, pixels: tiff(path, pixels, ">", deflate=True),
    "turned": lambda path, pixels: tiff(path, pixels[::-1, ::-1], orientation=3),
    "padded": lambda path, pixels: tiff(path, pixels, extra=0),
    "premultiplied": lambda path, pixels: tiff(path, pixels, extra=1),
    "array": lambda path, pixels: pixels,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_twelve_bit_colour_keeps_its_low_bits_with_or_without_alpha(tmp_path, write):
    for pixels in (deepened(RGB), np.dstack([deepened(RGB), np.full((16, 16), 65_535, np.uint16)])):
        np.testing.assert_array_equal(read_together([write(tmp_path / "a", pixels)]), [RGB])


@pytest.mark.parametrize("shades", [SHADES, RGB], ids=["grey", "colour"])
def test_alpha_has_its_own_scale_and_what_it_hides_has_no_say(tmp_path, shades):
    alpha = np.full((16, 16), 255, np.uint8)
    alpha[4:6], alpha[6:8] = 0, 51
    expected, colors = read_image(np.dstack([shades, alpha])), deepened(shades)
    colors[4:6] = 65_535
    forms = [
        np.dstack([colors, a]) for a in (alpha / 255, deepened(alpha), deepened(alpha, 65_535))
    ]
    for form in [*forms, png16(tmp_path / "a.png", forms[-1])]:
        np.testing.assert_array_equal(read_together([form]), [expected])


def test_premultiplied_colours_are_restored(tmp_path):
    pixels = np.dstack([deepened(RGB), np.full((16, 16), 65_535, np.uint16)])
    pixels[4:8] = pixels[4:8] // 3
    alpha = np.rint(pixels[..., 3] / 257).astype(np.uint8)
    [found] = read_together([tiff(tmp_path / "a.tif", pixels, extra=1)])
    np.testing.assert_allclose(found, read_image(np.dstack([RGB, alpha])).astype(int), atol=1)


def test_the_survey_sees_colour_in_few_bits(tmp_path):
    assert survey_images([png16(tmp_path / "a.png", RGB)], 1) == [(16, 16, True)]
